"""Keeping tool output out of the user's messages. An application shows those to its customer as their own words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from convdoctor.dialects.shape import add_message, shape_of
from convdoctor.errors import HEAL_ON_THE_WIRE, Declined
from convdoctor.model.changes import Add, Change, Cut, Moved, Put, Spawn, by_record
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, Record, dig

Place: TypeAlias = tuple[Record, JsonPath]

_NEXT_STEP = f"--quarantine takes it out instead, and {HEAL_ON_THE_WIRE.rstrip('.')}"
_BECOMES_THE_USERS = f"a tool's output would become part of a user's message, which the customer may see; {_NEXT_STEP}"
_IS_LOST = f"a tool's output would be taken out; {_NEXT_STEP}"


class ToolOutput:
    """One conversation's results, indexed once because a repair asks about each of its fixes."""

    def __init__(self, conversation: Conversation, may_remove: bool) -> None:
        # The conversation holds this object. A reference back would keep both in memory until a collection.
        results = [part for part in conversation.stored_parts if part.kind == "result"]
        self._slots = {(part.slot.record, part.slot.path): part.slot for part in results if part.slot}
        self._inner_places = {_place(child) for result in results for child in result.children}
        orphans = () if may_remove else conversation.pairing.orphans
        self._orphan_places = {_place(result) for result in orphans if not result.blank}

    def kept_from_the_user(self, changes: Sequence[Change]) -> list[Change]:
        """Return the changes, with each result that becomes text given to the assistant. Raises `Declined`."""
        if not self._slots:
            return list(changes)
        self._check_nothing_moves_to_the_user(changes)
        self._check_no_orphan_is_removed(changes)
        depth = len(next(iter(self._slots))[1])  # All messages are at the same depth in their records.
        others: list[Change] = []
        by_slot: dict[Slot, list[Change]] = defaultdict(list)
        for change in changes:
            is_inside = isinstance(change, Put) or (not isinstance(change, Spawn) and len(change.path) > depth)
            slot = self._slots.get((change.record, change.path[:depth])) if is_inside else None
            (by_slot[slot] if slot else others).append(change)
        return [*(change for slot, own in by_slot.items() for change in _given_to_assistant(slot, own)), *others]

    def _check_nothing_moves_to_the_user(self, changes: Sequence[Change]) -> None:
        """Decline a new user's message that takes something from inside a result, such as an image."""
        for change in changes:
            is_new_user_message = isinstance(change, Spawn | Add) and dig(change.value, ("role",)) == "user"
            if is_new_user_message and not self._inner_places.isdisjoint(_moved_by(change)):
                raise Declined(_BECOMES_THE_USERS)

    def _check_no_orphan_is_removed(self, changes: Sequence[Change]) -> None:
        """Decline to remove a result that has no call, which is the next fix when it cannot be kept as text."""
        cut = {(change.record, change.path) for change in changes if isinstance(change, Cut)}
        removed = cut.difference(*map(_moved_by, changes))
        if removed and not self._orphan_places.isdisjoint(removed):
            raise Declined(_IS_LOST)


def _place(part: Part) -> Place | None:
    return (part.slot.record, part.slot.path + part.path) if part.slot else None


def _moved_by(change: Change) -> Iterator[Place]:
    values: list[Json] = [] if isinstance(change, Cut) else [change.value]
    for value in values:
        if isinstance(value, Moved):
            yield value.record, value.path
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value


def _given_to_assistant(slot: Slot, changes: list[Change]) -> list[Change]:
    """Rewrite the changes inside one message, if they turn one of its results into a user's text."""
    changed = by_record(changes)[slot.record].tree.at(slot.path).apply(slot.value)
    before = slot.shape.decode(slot.value, slot)
    after = slot.shape.decode(changed, Slot(Record(changed), (), slot.shape))
    new_parts = _added_parts(before, after)
    result_paths = {slot.path + result.path for result in before.of("result")}
    replaced_paths = {change.path for change in changes if isinstance(change, Put)}
    replaces_result = not replaced_paths.isdisjoint({*result_paths, (*slot.path, "role")})
    if not (replaces_result and new_parts and after.role == "user"):
        return changes
    if any(part.kind != "text" for part in new_parts):
        raise Declined(_BECOMES_THE_USERS)  # An assistant's message cannot hold media.
    reply = shape_of(slot).text_message("assistant", "\n\n".join(part.text for part in new_parts))
    if len(new_parts) == len(after.parts):
        return _as_reply(slot, changes, reply)
    # The message holds other parts too, so the text needs a message of its own. Results must follow their calls.
    kept = [Cut(c.record, c.path) if isinstance(c, Put) and c.path in result_paths else c for c in changes]
    return [*kept, add_message(slot, reply, before=not after.of("result"))]


def _added_parts(before: Message, after: Message) -> list[Part]:
    held = [(part.kind, part.content) for part in before.parts]
    return [part for part in after.parts if part.kind != "result" and (part.kind, part.content) not in held]


def _as_reply(slot: Slot, changes: list[Change], reply: Json) -> list[Change]:
    """Make the whole message the assistant's."""
    if any(change.path == slot.path for change in changes):
        return [Put(slot.record, slot.path, reply)]
    role_path = (*slot.path, "role")
    return [*(change for change in changes if change.path != role_path), Put(slot.record, role_path, reply["role"])]
