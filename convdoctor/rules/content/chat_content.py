"""How a Chat message that makes or answers calls says that it has no text."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, SetKey
from convdoctor.model.messages import Form, Message
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.rule import NEVER, Hit, Rule, Verdicts


def _without_content(conversation: Conversation, *forms: Form) -> Iterator[Message]:
    for message in conversation.messages if conversation.dialect == "chat" else ():
        if message.form in forms and message.parts:
            first = message.parts[0]
            bare_result = first.kind == "result" and first.blank and not first.children and first.content is None
            if bare_result or all(part.kind == "call" for part in message.parts):
                yield message


def _as_string(message: Message) -> list[Fix]:
    return [Fix('set the content to ""', [SetKey(message, "content", "")])]


def find_empty_array(conversation: Conversation) -> Iterator[Hit]:
    for message in _without_content(conversation, "list"):
        if stored_as_sent(conversation, message):
            yield Hit(message, f"the content of this {message.role} message is an empty list", _as_string(message))


def find_null(conversation: Conversation) -> Iterator[Hit]:
    for message in _without_content(conversation, "null", "absent"):
        yield Hit(message, f"the content of this {message.role} message is {message.form}", _as_string(message))


EMPTY_ARRAY = Rule(
    "empty-content-array",
    "A message that makes or answers calls has an empty list as its content.",
    "OpenAI Chat is reported to reject `content: []` even beside calls. Mistral accepts it in recorded traffic.",
    'The content becomes "".',
    find_empty_array,
    Verdicts(rejects=("openai+dialect:chat",), accepts=("mistral",), warns=("unknown-target",), otherwise=None),
    errors=(r"content:? (is an )?empty array", r"\[\] is too short\W{0,3} messages\.\d+\.content"),
)

NULL = Rule(
    "null-content",
    "A message that makes calls has null content.",
    "This is how OpenAI itself writes a turn of calls, and OpenAI, DeepSeek and llama.cpp take it. Ollama and older "
    "LM Studio are reported to reject it, so it is a finding only once the server has complained.",
    'The content becomes "".',
    find_null,
    NEVER,
    errors=(
        r"content type: (<|&lt;|u003c)?nil",
        r"objects (with|must have) a content field",
        r"content field must be a string or an array",
        r"missing field content",
    ),
)
