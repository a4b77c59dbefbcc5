"""Resolving a place, as a user types it for `--record` and `--around`, to messages or parts."""

from __future__ import annotations

import os
import re

from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Location


def at_place(conversation: Conversation, place: str) -> list[Part | Message]:
    """Return the messages or parts at a line or key (`14`), `file:14`, `table:14`, a JSON pointer, both, or a call's
    id.
    """
    messages = conversation.whole or conversation.messages
    if part := _part_with_id(messages, place):
        return [part]
    record, pointer = _split(place)
    found: list[Part | Message] = []
    for message in messages:
        locations = [slot.record.locate(slot.path) for slot in message.slots]
        if locations and all(_within(location, record, pointer) for location in locations):
            found.append(message)
            continue
        for part in message.parts:
            inside = [item for item in (part, *part.children) if _within(item.locate(), record, pointer)]
            found += inside[:1] if part in inside else inside
    return found or (_part_with_field(messages, record, pointer) if pointer else _message_on_line(messages, record))


def damage_at(conversation: Conversation, place: str) -> Damage | None:
    """Return the damage at this place, for a record that is not sent because it cannot be read."""
    record, pointer = _split(place)
    return next((damage for damage in conversation.damage if not pointer and _is_record(damage.location, record)), None)


def _split(place: str) -> tuple[str, str]:
    if place.startswith("/") and not re.search(r":\S+( /|$)", place):
        return "", place
    found = re.fullmatch(r"(.*:[^:/ ]*|[^:/ ]+) ?(/[^:]*)?", place)
    return (found[1], found[2] or "") if found else (place, "")


def _is_record(location: Location, record: str) -> bool:
    if not record:
        return True
    if location.table and f":{record}".endswith(f":{location.table}:{location.key}"):  # The key may hold a colon.
        return True
    where, _, key = record.rpartition(":")
    if key != str(location.key if location.table else location.line or ""):
        return False
    if location.table:
        return not where or where.rpartition(":")[2] == location.table
    return not where or os.path.realpath(location.file or "").endswith(os.path.normpath(where).lstrip("."))


def _within(location: Location | None, record: str, pointer: str) -> bool:
    if location is None or not _is_record(location, record):
        return False
    return f"{location.pointer or ''}/".startswith(f"{pointer}/")


def _part_with_field(messages: list[Message], record: str, pointer: str) -> list[Part | Message]:
    """Return the part that has the field to which the pointer leads."""
    for message in messages:
        for part in message.parts:
            at = part.locate()
            if at and at.pointer and _is_record(at, record) and pointer.startswith(f"{at.pointer}/"):
                return [part]
    return []


def _message_on_line(messages: list[Message], record: str) -> list[Part | Message]:
    """Return the message of a JSON document that includes this line."""
    where, _, line = record.rpartition(":")
    if line.isdecimal():
        for message in messages:
            for slot in message.slots:
                first = slot.record.locate(slot.path)
                last = (first.line or 0) + (slot.record.verbatim(slot.path) or b"").count(b"\n")
                if first.line and first.line <= int(line) <= last and _is_record(first, f"{where}:{first.line}"):
                    return [message]
    return []


def _part_with_id(messages: list[Message], id: str) -> Part | None:
    parts = [part for message in messages for part in message.parts if part.id == id]
    calls = [part for part in parts if part.kind == "call"]
    if len(calls) > 1:
        places = ", ".join(location.place for call in calls[:5] if (location := call.locate()))
        advice = f"Give the place of the one that you mean, as `convdoctor show` prints it. The first are at {places}."
        raise UsageError(id, f"is the id of {len(calls)} calls", advice)
    return parts[0] if parts else None
