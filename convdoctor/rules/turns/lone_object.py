"""A message's content is a string or a list of blocks, never a single object."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.changes import Moved
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Set, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.rules.fixes import is_in_memory, stored_as_sent
from convdoctor.rules.rule import NEVER, Hit, Rule, Verdicts

_DATA = Verdicts(rejects=("anthropic", "openai", "deepseek", "mistral"), otherwise=None)
"""Chat templates print any value."""


def find(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect == "gemini":
        return
    for message in conversation.messages:
        if message.form == "object" and stored_as_sent(conversation, message):
            slot = message.slots[0]
            wrapping = SetKey(message, "content", [Moved(slot.record, (*slot.path, "content"))])
            problem = f"the content of this {message.role} message is one block, not a list of blocks"
            yield Hit(message, problem, [Fix("put the block in a list", [wrapping], keeps_content=True)])
    for part in (*conversation.parts("text"), *conversation.parts("opaque"), *conversation.parts("result")):
        if part.is_unloaded or type(part.content) is not dict:
            continue
        message = conversation.message_of(part)
        is_content = len(message.parts) == 1 and part.path == ("content",) and message.form != "object"
        if is_content or (part.kind == "result" and not part.children and "content" in part.fields):
            yield from _data_hit(conversation, message, part)


def _data_hit(conversation: Conversation, message: Message, part: Part) -> Iterator[Hit]:
    """Report content that is an object but no block.

    That counts only in a request, since a host may convert it to text.
    """
    if part.altered or not stored_as_sent(conversation, part):
        return
    edit = Set(part, "content", part.text) if "content" in part.fields else SetKey(message, "content", part.text)
    is_request = is_in_memory(part) or "model" in conversation.settings
    what = "tool result" if part.kind == "result" else f"{message.role} message"
    problem = f"the content of this {what} is an object, not a string or a list of blocks"
    yield Hit(
        part,
        problem,
        [Fix("write the object as JSON text", [edit], keeps_content=True)],
        _DATA if is_request else NEVER,
    )


RULE = Rule(
    "content-not-a-list",
    "A message's content is one object, not a string or a list of blocks.",
    "The host left out the list around a single block, or stored a tool's return value without converting it. "
    "Anthropic, OpenAI, Bedrock, DeepSeek and Ollama reject a block without a list in recorded traffic. Gemini "
    "accepts one object as `parts`.",
    "A block is put in a list. Any other object is written as JSON text. Nothing is lost.",
    find,
    errors=(
        r"content: input should be a valid list",
        r"(content|output): expected one of a string or (an )?array of objects, but got an object",
        r"content: expected type: jsonarray, found: jsonobject",
        r"invalid message content type: map",
        r"did not match any variant of untagged enum chatcompletionrequestcontent",
        r"invalid type: map, expected a (string|sequence)",
    ),
)
