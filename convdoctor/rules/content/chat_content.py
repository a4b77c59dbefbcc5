"""A Chat message's content has a form that the server accepts: a string, a list or null."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, SetKey
from convdoctor.model.messages import Form, Message
from convdoctor.rules.content.keys import keys_with_content
from convdoctor.rules.fixes import message_at, stored_as_sent
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts


def _without_content(conversation: Conversation, *forms: Form) -> Iterator[Message]:
    if conversation.dialect != "chat":
        return
    for message in conversation.messages:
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


def suspect_list(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Servers differ by role, so where the error names a message only those of its role are changed."""
    named = message_at(conversation, clue.position)
    if conversation.dialect != "chat":
        return
    for message in conversation.messages:
        if message.form != "list" or (named and message.role != named.role):
            continue
        blocks = message.parts[0].children if message.role == "tool" else message.content_parts
        if all(block.kind == "text" and not keys_with_content(block.extra or {}) for block in blocks):
            text = "\n\n".join(block.text for block in blocks)
            fix = Fix("join its text into one string", [SetKey(message, "content", text)])
            fixes = [fix] if stored_as_sent(conversation, message) else []  # another shape may take no string there
            yield Hit(message, f"the content of this {message.role} message is a list", fixes)


EMPTY_ARRAY = Rule(
    "empty-content-array",
    "A message with tool calls or a tool result has an empty list as its content.",
    "OpenAI's Chat Completions API is reported to reject `content: []`, even in a message with tool calls. Mistral "
    "accepts it in recorded traffic.",
    'The content becomes "".',
    find_empty_array,
    Verdicts(rejects=("openai+dialect:chat",), accepts=("mistral",), warns=("unknown-target",), otherwise=None),
    errors=(r"content:? (is an )?empty array", r"\[\] is too short\W{0,3} messages\.\d+\.content"),
)

NULL = Rule(
    "null-content",
    "A message with tool calls has null content.",
    "OpenAI itself returns tool calls in this form, and OpenAI, DeepSeek and llama.cpp accept it. Ollama, DashScope "
    "and older LM Studio are reported to reject it. convdoctor reports it only if the server's error names it.",
    'The content becomes "".',
    find_null,
    NEVER,
    errors=(
        r"content type: (<|&lt;|u003c)?nil",
        r"objects (with|must have) a content field",
        r"content field must be a string or an array",
        r"missing field content",
        r"(messages?|prompt) must (contain|have) content(?!or)",
        r"content field is (a )?required",
    ),
)

NOT_STRING = Rule(
    "content-not-string",
    "A message's content is a list of blocks, but the server accepts only a string.",
    "OpenAI accepts both forms. Groq and some other compatible servers are reported to require a string for some "
    "roles or models. convdoctor reports it only if the server's error names it.",
    "Content that is all text is joined into one string. Nothing is lost.",
    verdicts=NEVER,
    errors=(r"content:? (value )?must be a string(?!,?or)", r"unmarshal array into \S{0,60}content of type string"),
    suspect=suspect_list,
    removable=False,
)
