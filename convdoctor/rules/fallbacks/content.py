"""Step 1, for content: text is a string of printable characters, and nothing is blank."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from convdoctor.dialects.variants import dialect_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Drop, Edit, Fix, Set, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, dig
from convdoctor.rules.content import chat_content
from convdoctor.rules.content.empty import is_empty
from convdoctor.rules.content.keys import keys_with_content
from convdoctor.rules.fixes import every_part
from convdoctor.rules.rule import Hit
from convdoctor.syntax.jsontext import try_loads

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_TOKEN = re.compile(r"<\|[\w.-]{1,40}\|>")
"""A chat template's own token, such as `<|channel|>`."""
_TAKE_STRINGS = ("chat", "anthropic", "responses")


def control_characters(conversation: Conversation) -> Iterator[Hit]:
    return _escaping(every_part(conversation), _CONTROL, "this text holds control characters")


def leaked_tokens(conversation: Conversation) -> Iterator[Hit]:
    """In a reply, a template's token is one that the server failed to parse. Elsewhere it is usually meant."""
    replies = (message for message in conversation.messages if message.role == "assistant")
    texts = (part for message in replies for part in message.of("text"))
    return _escaping(texts, _TOKEN, "this reply holds a chat template's tokens")


def all_tokens(conversation: Conversation) -> Iterator[Hit]:
    return _escaping(every_part(conversation), _TOKEN, "this text holds a chat template's tokens")


def _escaping(parts: Iterable[Part], pattern: re.Pattern[str], problem: str) -> Iterator[Hit]:
    for part in parts:
        if part.kind in ("text", "call", "result") and part.slot and not part.altered:
            value = part.content
            if "json_text" in part.fields and isinstance(value, str):
                if "\\" not in value and not pattern.search(value):
                    continue
                value = try_loads(value)
            if (escaped := _escaped(value, pattern)) != value:
                fix = Fix("write them as visible text", [Set(part, "content", escaped)], keeps_content=True)
                yield Hit(part, problem, [fix])


def _escaped(value: Json, pattern: re.Pattern[str]) -> Json:
    if isinstance(value, str):
        return pattern.sub(_visible, value)
    if isinstance(value, dict):
        return {key: _escaped(item, pattern) for key, item in value.items()}
    return [_escaped(item, pattern) for item in value] if isinstance(value, list) else value


def _visible(match: re.Match[str]) -> str:
    found = match[0]
    return f"\\x{ord(found):02x}" if len(found) == 1 else f"< {found[1:-1]} >"


def values_as_text(conversation: Conversation) -> Iterator[Hit]:
    """Find a number or a truth value where text belongs."""
    if conversation.behaviour.is_verbatim:
        for part in (*conversation.parts("text"), *conversation.parts("result")):
            if isinstance(part.content, int | float):
                yield Hit(
                    part, "this content is not text", [Fix("write it as text", [Set(part, "content", part.text)])]
                )


def refusals(conversation: Conversation) -> Iterator[Hit]:
    """Only OpenAI defines the key in which its models decline."""
    for message in conversation.messages if conversation.dialect == "chat" else ():
        refusal = dig(message.extra, ("refusal",))
        if refusal and isinstance(refusal, str) and message.form != "list":
            text = message.text if refusal in message.text else f"{message.text}\n\n{refusal}".lstrip()
            edits = [SetKey(message, "content", text), SetKey(message, "refusal", REMOVE)]
            yield Hit(message, "this reply has a refusal in a key", [Fix("move it into the content", edits)])


def blank_blocks(conversation: Conversation) -> Iterator[Hit]:
    """Find blank text beside other content. A message or result that has nothing else is left to another pass."""
    for message in conversation.messages:
        if len(message.parts) > 1 and not is_empty(conversation, message):
            yield from _blank_among(message.parts)
        for part in message.parts:
            if part.children and not part.blank:
                yield from _blank_among(part.children)


def _blank_among(parts: Sequence[Part]) -> Iterator[Hit]:
    for part in parts:
        if part.blank and part.slot and not part.signature and _are_plain_text([part]):
            yield Hit(part, "this text block is blank", [Fix("remove the block", [Drop(part)])])


def blank_results(conversation: Conversation) -> Iterator[Hit]:
    for result in conversation.parts("result"):
        if result.blank and result.slot:
            fix = Fix("put the words [no output] in it", [Set(result, "content", "[no output]")])
            yield Hit(result, "this tool result is blank", [fix])


def null_beside_calls(conversation: Conversation) -> Iterator[Hit]:
    if conversation.behaviour.is_verbatim:
        yield from chat_content.find_null(conversation)


def forms_of_a_variant(conversation: Conversation) -> Iterator[Hit]:
    """Find content that Ollama, Cohere or Gemini's Interactions takes only in another form."""
    dialect = dialect_of(conversation)
    if not dialect.variant:
        return
    for message in conversation.messages:
        if message.role == "other":
            continue
        stored, own = message.slots[0].value, dialect.in_own_form(message)
        changed = [key for key in {**stored, **own} if own.get(key) != stored.get(key)]
        if edits := [SetKey(message, key, own.get(key, REMOVE)) for key in changed]:
            fix = Fix("write it in this API's own form", edits, keeps_content=True)
            yield Hit(message, "this content has a form that the API does not take", [fix])


def lists_of_text(conversation: Conversation) -> Iterator[Hit]:
    """Join a list of plain text blocks into a string. A host's own store is left alone, since its loader may mind."""
    if not conversation.behaviour.is_verbatim or conversation.dialect not in _TAKE_STRINGS:
        return
    if dialect_of(conversation).variant not in ("", "cohere"):  # The other variants have one form for text.
        return
    # The markers move with every turn, so joining only the unmarked messages would change the cached prefix.
    if any(part.extra and "cache_control" in part.extra for part in every_part(conversation)):
        return
    for message in conversation.messages:
        edits: list[Edit] = [Set(part, "content", _joined(part.children)) for part in message.parts if _is_text(part)]
        if message.form == "list":
            edits += _plain_content(conversation, message)
        if edits:
            yield Hit(message, "this message has a list of text blocks", [Fix("write its text plainly", edits)])


def _is_text(result: Part) -> bool:
    return result.kind == "result" and _are_plain_text(result.children)


def _plain_content(conversation: Conversation, message: Message) -> list[Edit]:
    blocks = [part for part in message.parts if part.path[:1] == ("content",)]
    # A Responses item with an id is one that the provider wrote, and it must keep the form that it had.
    if _are_plain_text(blocks) and not dig(message.extra, ("id",)):
        return [SetKey(message, "content", _joined(blocks))]
    if conversation.dialect != "responses":
        return []
    wanted = "output_text" if message.role == "assistant" else "input_text"
    return [AsText(part, part.text) for part in blocks if part.kind == "text" and part.raw.get("type") != wanted]


def _are_plain_text(blocks: Sequence[Part]) -> bool:
    return bool(blocks) and all(part.kind == "text" and not keys_with_content(part.extra or {}) for part in blocks)


def _joined(blocks: Sequence[Part]) -> str:
    return "\n\n".join(part.text for part in blocks)
