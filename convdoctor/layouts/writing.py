"""Turning the changes of projected messages into changes of the store's own records, within what a layout allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from convdoctor.errors import Declined
from convdoctor.layouts.building import Builder, only_text
from convdoctor.layouts.copying import check_no_copy_is_left
from convdoctor.layouts.edits import Edits, nested
from convdoctor.layouts.pieces import items_in
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.rewriting import Rewriter
from convdoctor.layouts.stored import Projected, StoredMessage
from convdoctor.model.changes import Add, Change, Cut, Moved, RecordChanges, Spawn, by_record, resolve
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.stores.database import RowRecord

_AMONG_OTHER_VALUES = "each message is stored in a list with other values, which the layout does not describe"


class Writer:
    """Writes one conversation."""

    def __init__(self, projector: Projector, messages: Sequence[Projected], is_tried: bool) -> None:
        self._layout = projector.layout
        self._messages = messages
        self._positions = {message: index for index, message in enumerate(messages)}
        self.builder = Builder(projector, messages, is_tried)

    def stored_changes(self, changes: Sequence[Change]) -> list[Change]:
        edits: dict[Record, Edits] = {}
        whole: list[Change] = []
        entries = {record: entry for record, entry in by_record(changes).items() if isinstance(record, Projected)}
        entries = {message: self._out_of_shared_record(message, entry) for message, entry in entries.items()}
        removed = {message for message, entry in entries.items() if entry.tree.cut}
        for message, entry in sorted(entries.items(), key=lambda pair: self._positions[pair[0]]):
            record = message.stored.source.record
            own = edits.setdefault(record, Edits(record))
            whole += self._new_messages(message, entry, own)
            if message in removed:
                whole += self._removal(message, removed, own)
            elif entry.tree.edited:
                Rewriter(self._layout.message, self.builder, message, own).apply(entry.tree)
        for own in edits.values():
            if own.renamed:
                check_no_copy_is_left(own, self._places_of_ids(entries))
        return [*whole, *(change for own in edits.values() for change in own.changes())]

    def _is_among_results(self, message: Projected) -> bool:
        """Tell whether its stored message holds several results and nothing else."""
        return message.stored.count > 1 and all(sibling.result for sibling in self._siblings(message))

    def _out_of_shared_record(self, message: Projected, entry: RecordChanges) -> RecordChanges:
        """A result that gets another role cannot stay with the other results, so it becomes a new message."""
        if entry.tree.cut or not entry.tree.edited or not self._is_among_results(message):
            return entry
        new = entry.tree.apply(message.value)
        if new.get("role") == "tool":
            return entry
        removal = by_record([Cut(message, ())])[message]
        return removal._replace(before=entry.before, after=[new, *entry.after])

    def _siblings(self, message: Projected) -> Sequence[Projected]:
        """Return all the messages that are made of the same stored one."""
        start = self._positions[message] - message.number
        return self._messages[start : start + message.stored.count]

    def _places_of_ids(self, messages: Iterable[Projected]) -> set[JsonPath]:
        """Two calls may share an id, and then only one of them is renamed."""
        places: set[JsonPath] = set()
        for message in (sibling for each in messages for sibling in self._siblings(each)):
            places.update(piece.found["id"][0] for piece in message.pieces if "id" in piece.found)
            copies = (copy for items in self._layout.message.copies for copy in items_in(message.stored, items, "call"))
            places.update(copy.found["id"][0] for copy in copies if "id" in copy.found)
            if (calls_at := message.stored.as_sent.get("tool_calls")) is not None:
                calls = message.value.get("tool_calls") or ()
                places.update((*message.stored.path, *calls_at, index, "id") for index in range(len(calls)))
        return places

    def _removal(self, message: Projected, removed: set[Projected], edits: Edits) -> list[Change]:
        siblings = self._siblings(message)
        rewriter = Rewriter(self._layout.message, self.builder, message, edits)
        if removed.issuperset(siblings):
            self._layout.check_may_change_records()
            rewriter.remove_copies()
            return [Cut(edits.record, self._holder(message.stored))] if message is siblings[0] else []
        is_inside_call = message.result is not None and not self._layout.message.results
        if not (is_inside_call and message.result and edits.is_cut(message.result.at)):
            rewriter.remove_all()
        return []

    def _holder(self, stored: StoredMessage) -> JsonPath:
        """Return the list item that is or wraps a stored message, or () if that is the whole record."""
        path = stored.path
        each = self._layout.message.each
        if each and each.location is None:
            if each.steps is None and not isinstance(path[-1], int):
                raise Declined("the layout does not show which record holds only this message")
            path = path[: len(path) - each.steps_after_last_list]
        while path and not isinstance(path[-1], int):
            if each and each.location is None:
                raise Declined("the messages are the values of an object, so none can be added or taken out")
            path = path[:-1]
        neighbours = dig(stored.source.record.value, path[:-1]) if path else ()
        if len(set(map(type, neighbours))) > 1:
            raise Declined(_AMONG_OTHER_VALUES)
        return path

    def _new_messages(self, beside: Projected, entry: RecordChanges, edits: Edits) -> list[Change]:
        changes: list[Change] = []
        for value, is_before in [*((each, True) for each in entry.before), *((each, False) for each in entry.after)]:
            before = is_before
            if self._answer_inside_call(beside, value, edits):
                continue
            self._layout.check_may_change_records()
            if beside is not self._siblings(beside)[0 if before else -1]:
                if not self._is_among_results(beside):
                    raise Declined("the store keeps several messages in one record there, so none can go between them")
                before = False
            holder = self._holder(beside.stored)
            new = self._stored_value(value, beside, holder)
            if holder:
                changes.append(Add(edits.record, (*holder[:-1], int(holder[-1]) + (not before)), new))
            else:
                changes.append(Spawn(edits.record, (), new, before))
        return changes

    def _stored_value(self, value: Json, beside: Projected, holder: JsonPath) -> Json:
        if not (isinstance(value, Moved) and isinstance(value.record, Projected)):
            wrapped_at = beside.stored.path[len(holder) :]
            if any(isinstance(step, int) for step in wrapped_at):
                raise Declined(_AMONG_OTHER_VALUES)
            new = self.builder.new_message(resolve(value))
            is_row = not beside.stored.path and isinstance(beside.origin, RowRecord)  # `RowWriter` completes a row.
            return nested(wrapped_at, new if is_row else self.builder.like_other_messages(new))
        stored = value.record.stored
        if stored.count > 1:
            raise Declined("the store keeps this in one record with other messages, so it cannot be moved alone")
        return Moved(stored.source.record, self._holder(stored))

    def _answer_inside_call(self, beside: Projected, value: Json, edits: Edits) -> bool:
        """Store a new result with its call, if that is where the layout keeps results."""
        calls = self._layout.message.calls
        if not calls or "result" not in calls.fields or dig(value, ("role",)) != "tool":
            return False
        for call in (call for message in self._siblings(beside) for call in message.calls):
            if call.value("id") == value["tool_call_id"]:
                self.builder.add_text(edits, call.at, calls.fields["result"], only_text(value["content"]))
                for key, constant in self._layout.write.new_result.items():
                    edits.put((*call.at, key), constant)
                return True
        return False
