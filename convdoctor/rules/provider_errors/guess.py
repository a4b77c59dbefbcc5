"""Pointing at a record from an error that no rule explains. A guess has no fix."""

from __future__ import annotations

import re

from convdoctor.dialects.variants import dialect_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import every_part, message_at, quoted
from convdoctor.rules.rule import Clue, Hit

_SAYS_MISSING = r"missing|required|mustnotbenull"


def guess(conversation: Conversation, clue: Clue) -> list[Hit]:
    """Yield at most one hit, by an id that the error quotes, or else by its position, or else by the field that it
    names.
    """
    if clue.history is False:
        return []
    found = _by_id(conversation, clue) or _by_position(conversation, clue) or _by_field(conversation, clue)
    return [Hit(found[0], f"this record is a guess: {found[1]}", max_severity="note")] if found else []


def _by_id(conversation: Conversation, clue: Clue) -> tuple[Part | Message, str] | None:
    for id in clue.ids:
        items = (message for message in conversation.messages if message.extra and message.extra.get("id") == id)
        if subject := next((part for part in every_part(conversation) if part.id == id), None) or next(items, None):
            return subject, f"the error quotes its id {quoted(id)}"
    return None


def _by_position(conversation: Conversation, clue: Clue) -> tuple[Part | Message, str] | None:
    if not (message := message_at(conversation, clue.position)):
        return None
    if clue.block is not None and clue.block < len(message.parts):
        return message.parts[clue.block], f"the error names block {clue.block} of message {clue.position}"
    return message, f"the error names message {clue.position}"


def _by_field(conversation: Conversation, clue: Clue) -> tuple[Message, str] | None:
    if not clue.field or clue.position is not None:
        return None
    render, name = dialect_of(conversation).render, quoted(clue.field)
    stored = [message for message in conversation.messages if message.slots]
    values = {message: _values_under(render(message), clue.field) for message in stored}
    if blank := next((message for message in stored if any(value in (None, "") for value in values[message])), None):
        return blank, f"the error names the field {name}, which is empty here"
    if re.search(_SAYS_MISSING, squashed(clue.text)):
        # A new conversation passes, so a plain question is the least likely to lack anything.
        lacking = [message for message in stored if not values[message]]
        first = next((message for message in lacking if message.role in ("assistant", "tool", "other")), None)
        return (
            (first, f"the error says that the field {name} is missing, and this is the first reply without it")
            if first
            else None
        )
    holders = [message for message in stored if values[message]]
    if holders and len(holders) < len(stored):
        return holders[0], f"the error names the field {name}, and this is the first record that has it"
    return None


def _values_under(value: Json, key: str) -> list[Json]:
    """Collect the values of this key at any depth."""
    found, pending = [], [value]
    for item in pending:
        if isinstance(item, dict):
            found += [item[key]] if key in item else []
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return found
