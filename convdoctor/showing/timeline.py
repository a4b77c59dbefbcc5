"""Putting messages in display order, and selecting those that `--last` or `--around` asks for."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.model.lookup import at_place
from convdoctor.model.messages import Message, Part
from convdoctor.model.pairing import pair
from convdoctor.model.records import Location
from convdoctor.model.shown import Cut, Fate, Shorthand
from convdoctor.model.times import moment
from convdoctor.model.window import cut_index, preamble_length

NEIGHBOURS = 3
"""Messages shown on each side of a place."""
_LONG_KEY = 24


class Row(NamedTuple):
    message: Message
    fate: Fate
    cuts: tuple[Cut, ...] = ()


def outside_window(conversation: Conversation) -> list[Message]:
    whole = conversation.whole
    return whole[preamble_length(whole) : cut_index(whole, conversation.window - 1)] if conversation.window else []


def _record_locations(conversation: Conversation) -> list[Location]:
    """Return one location in each record that is sent."""
    slots = {slot.record: slot for message in conversation.whole or conversation.messages for slot in message.slots}
    return [slot.record.locate(slot.path) for slot in slots.values()]


def shorthand(conversation: Conversation) -> Shorthand:
    locations = _record_locations(conversation)
    files = {location.file for location in locations}
    return Shorthand(files.pop() if len(files) == 1 else None, _row_with_message_list(locations))


def _row_with_message_list(locations: list[Location]) -> str | None:
    """Return the row that holds the list of messages, if a pointer alone cannot mean another row."""
    pointed = [
        (location.place.removesuffix(location.pointer), location.pointer)
        for location in locations
        if location.table and location.pointer
    ]
    holder, pointer = next((entry for entry in pointed if entry[1].rpartition("/")[2].isdigit()), ("", "/"))
    root = pointer.split("/")[1]
    shared = any(record != holder and other.split("/")[1] == root for record, other in pointed)
    return None if shared or len(holder) < _LONG_KEY else holder


class Timeline:
    """The rows of the display.

    A message that has only results gets none, because each result is shown beside its call.
    """

    def __init__(self, conversation: Conversation, unsent: bool) -> None:
        self.conversation = conversation
        self._all = unsent
        pairing, outside = conversation.pairing, outside_window(conversation)
        self.result_of = {call: result for call, result in pairing.result_of.items() if result not in pairing.misplaced}
        rows = _sent_rows(conversation, bool(outside))
        if unsent:
            start = preamble_length(conversation.messages)
            rows[start:start] = [Row(message, "outside-window") for message in outside]
            left_out = [*conversation.about.unsent, *_dropped_by_host(conversation)]
            for messages in (outside, left_out):
                self.result_of |= pair(messages, "responses").result_of  # the dialect that is least strict about order
            rows = _interleaved([Row(message, "unsent") for message in left_out], rows)
        self.beside_call = set(self.result_of.values())
        self.absorbed: dict[Part, Message] = {}
        self.rows: list[Row] = []
        for row in rows:
            parts = row.message.parts
            if parts and self.beside_call.issuperset(parts) and not row.cuts:
                self.absorbed[parts[0]] = row.message
            else:
                self.rows.append(row)

    def span(self, last: int | None, sought: int | None) -> tuple[int, int]:
        if sought is not None:
            return max(0, sought - NEIGHBOURS), min(len(self.rows), sought + NEIGHBOURS + 1)
        return max(0, len(self.rows) - last) if last else 0, len(self.rows)

    def index_of(self, place: str) -> int:
        messages = [*(row.message for row in self.rows), *self.absorbed.values()]
        found = at_place(replace(self.conversation, messages=messages, whole=[]), place)
        if (index := self.first_with(found)) is not None:
            return index
        if place.isascii() and place.isdigit() and (near := self._after_damage(int(place))) is not None:
            return near
        more = "" if self._all else ", and --all adds the records that are not sent"
        raise UsageError("--around", f"there is no message at {place}", f"`convdoctor show` prints each place{more}.")

    def first_with(self, subjects: Iterable[object]) -> int | None:
        """Return the index of the first row that shows one of these messages or parts."""
        targets = {
            id(s) for subject in subjects for s in (subject, *(subject.parts if isinstance(subject, Message) else ()))
        }
        for index, row in enumerate(self.rows):
            own = [part for part in row.message.parts if part not in self.beside_call]
            parts = [*own, *(self.result_of[part] for part in own if part in self.result_of)]
            if id(row.message) in targets or any(id(p) in targets for part in parts for p in (part, *part.children)):
                return index
        return None

    def _after_damage(self, line: int) -> int | None:
        """Return the index of the row nearest to an unreadable line, which holds no message itself."""
        if not self.rows or all(damage.location.line != line for damage in self.conversation.damage):
            return None
        locations = (row.message.locate() for row in self.rows)
        return next((i for i, at in enumerate(locations) if at and (at.line or 0) >= line), len(self.rows) - 1)


def _sent_rows(conversation: Conversation, window_cuts: bool) -> list[Row]:
    rows = [Row(message, "sent") for message in conversation.messages]
    marks: dict[Cut, bool] = {"compaction": conversation.about.compacted, "window": window_cuts}
    if rows and (cuts := tuple(cut for cut, holds in marks.items() if holds)):
        first = min(preamble_length(conversation.messages), len(rows) - 1)
        rows[first] = rows[first]._replace(cuts=cuts)
    return rows


def _dropped_by_host(conversation: Conversation) -> list[Message]:
    """Return what the host drops from the live history by itself."""
    if not conversation.unhealed:
        return []
    known = [*conversation.stored_parts, *(part for message in conversation.about.unsent for part in message.parts)]
    kept = {(part.slot.record, part.slot.path, part.path) for part in known if part.slot}
    dropped = []
    for message in conversation.unhealed:
        if parts := [p for p in message.parts if p.slot and (p.slot.record, p.slot.path, p.path) not in kept]:
            dropped.append(message.with_parts(parts))
    return dropped


def _interleaved(unsent: list[Row], sent: list[Row]) -> list[Row]:
    """Merge the rows in stored order if there is one, or else by time. Failing both, put what is not sent first."""
    if not unsent:
        return sent
    stored = [row.message for row in (*unsent, *sent) if row.message.slots]
    one_file = len({location.file for message in stored if (location := message.locate())}) == 1
    orders: Sequence[Callable[[Message], Any]] = (_stored_order, _time) if one_file else (_time,)
    for order in orders:
        keys = {message: order(message) for message in stored}
        if None not in keys.values() and len(set(keys.values())) > 1:
            following = max(keys.values())
            for row in reversed([*unsent, *sent]):  # a made-up message keeps to the stored one after it
                following = keys.setdefault(row.message, following)
            unsent = sorted(unsent, key=lambda row: keys[row.message])
            return list(heapq.merge(unsent, sent, key=lambda row: keys[row.message]))
    return [*unsent, *sent]


def _stored_order(message: Message) -> int | None:
    location = message.locate()
    return None if location is None else location.key if isinstance(location.key, int) else location.line


def _time(message: Message) -> Any:
    return moment(message.time)
