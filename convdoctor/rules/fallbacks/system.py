"""Steps 3 and 8: there is one system prompt, at the start, and then none at all."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import (
    REMOVE,
    AsText,
    Drop,
    Edit,
    Fix,
    Insert,
    SetKey,
    SetOption,
    as_labelled_user_message,
    labelled_as_instructions,
)
from convdoctor.model.losses import texts_in
from convdoctor.model.messages import Message
from convdoctor.model.window import INSTRUCTION_ROLES, preamble_length
from convdoctor.rules.roles.system import extended_prompt, prompt_key
from convdoctor.rules.rule import Hit
from convdoctor.rules.store import damage_hits


def _leading(conversation: Conversation) -> list[Message]:
    """Return the leading system and developer messages, if all of them are stored and hold only text."""
    leading = conversation.messages[: preamble_length(conversation.messages)]
    return leading if all(map(_is_stored_text, leading)) else []


def _is_stored_text(message: Message) -> bool:
    return bool(message.slots and message.parts) and all(part.kind == "text" for part in message.parts)


def leading_messages(conversation: Conversation) -> Iterator[Hit]:
    leading = _leading(conversation)
    if not leading:
        return
    first, *others = leading
    if _has_prompt_setting(conversation) and len(leading) < len(conversation.messages):
        if option := extended_prompt(conversation, _text_of(leading)):
            fix = Fix("move their text into the request's system prompt", [option, *map(Drop, leading)])
            yield Hit(first, "the history starts with system messages", [fix])
        return
    if others:
        last_block = first.parts[-1]
        joined = AsText(last_block, f"{last_block.text}\n\n{_text_of(others)}")
        fix = Fix("join them into one", [joined, *map(Drop, others)])
        yield Hit(others[0], "the history starts with several system messages", [fix])
    if first.role == "developer":
        fix = Fix("make it a system message", [SetKey(first, "role", "system")])
        yield Hit(first, "this message has the role developer", [fix])


def _has_prompt_setting(conversation: Conversation) -> bool:
    """The Responses API takes a system prompt in either place, so messages move only to join `instructions`."""
    key = prompt_key(conversation)
    if key is None or conversation.settings_at is None:
        return False
    return conversation.dialect != "responses" or bool(conversation.settings.get(key))


def _text_of(messages: list[Message]) -> str:
    return "\n\n".join(message.text for message in messages)


def later_messages(conversation: Conversation) -> Iterator[Hit]:
    yield from damage_hits("one-system-prompt", conversation)
    for message in conversation.messages[1:]:
        if message.role in INSTRUCTION_ROLES and _is_stored_text(message):
            yield Hit(message, f"this {message.role} message is not the first", _as_user_message(message))


def _as_user_message(message: Message) -> list[Fix]:
    description = "make it a labelled user message"
    in_place = as_labelled_user_message(message)
    replaced: list[Edit] = [Insert(message, "user", [labelled_as_instructions(message.text)]), Drop(message)]
    return [Fix(description, in_place), Fix(description, replaced)]


def whole_prompt(conversation: Conversation) -> Iterator[Hit]:
    leading = _leading(conversation)
    texts = [message.text for message in leading]
    removals: list[Edit] = list(map(Drop, leading))
    key = prompt_key(conversation)
    if key and conversation.settings_at and conversation.settings.get(key):
        texts[:0] = texts_in(conversation.settings[key])
        removals.append(SetOption(key, REMOVE))
    asked = (part for message in conversation.messages if message.role == "user" for part in message.of("text"))
    question = next((part for part in asked if part.slot), None)
    if not texts or question is None:
        return
    prompt = "\n\n".join(texts)
    joined = AsText(question, f"{labelled_as_instructions(prompt)}\n\n{question.text}")
    fix = Fix("put its text at the start of the first user message", [joined, *removals])
    yield Hit(leading[0] if leading else question, "the history has a system prompt", [fix])
