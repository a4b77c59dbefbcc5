"""From changes of messages to patches of the cells that hold them. Ids, versions and parents stay as they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from convdoctor.dialects.shape import Shape
from convdoctor.formats.checkpoints.cells import Cell, StoredMessage
from convdoctor.formats.checkpoints.threads import History
from convdoctor.formats.langchain.calls import invalid_calls, stored_id
from convdoctor.model.changes import Add, Change, ChangeTree, Cut, Put, RecordChanges, RowPatch, by_record, resolve
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Record

CALLED_OFF = "the unfinished step is called off, so that no tool runs again"


class CallOff(NamedTuple):
    """What keeps the unfinished step from running calls that the repair has answered."""

    changes: Sequence[Put | Cut] = ()
    patches: Sequence[RowPatch] = ()


class Channel(NamedTuple):
    history: History
    shape: Shape
    call_off: Callable[[], CallOff]
    """Asked when a repair closes the calls at the very end. Raises `Declined` if the run can still answer them."""

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        by_message = by_record(changes)
        trees: dict[Cell, ChangeTree] = defaultdict(ChangeTree)
        for message, what in by_message.items():
            assert isinstance(message, StoredMessage)
            self._change(trees, message, what)
        notes: dict[Cell, str] = {}
        call_off = self.call_off() if self._settles_last_turn(by_message) else CallOff()
        for change in call_off.changes:
            assert isinstance(change.record, Cell)
            trees[change.record].take(change)
            notes[change.record] = CALLED_OFF
        return [*(cell.patch(tree, notes.get(cell, "")) for cell, tree in trees.items()), *call_off.patches]

    def _change(self, trees: dict[Cell, ChangeTree], message: StoredMessage, what: RecordChanges) -> None:
        versions = [*self.history.earlier.get(message, ()), message]
        first = versions[0]
        for offset, values in enumerate((what.before, what.after)):
            for value in values:
                trees[first.cell].take(
                    Add(first.cell, (*first.within, first.index + offset), first.stored_alike(value))
                )
        tree, cell, at = what.tree, message.cell, (*message.within, message.index)
        if tree.cut:
            for version in versions:  # an earlier one would otherwise come back
                trees[version.cell].take(Cut(version.cell, (*version.within, version.index)))
        elif tree.replaced or (tree.edited and message.inner is None):
            trees[cell].take(Put(cell, at, message.stored_alike(tree.apply(message.value))))
        elif tree.edited and message.inner is not None:
            path = at + message.inner
            trees[cell].at(path[:-1]).below[path[-1]] = tree

    def _settles_last_turn(self, changed: Mapping[Record, RecordChanges]) -> bool:
        """Whether the history ends on open calls, and no longer will."""
        turn: list[StoredMessage] = []
        for message in reversed(self.history.messages):
            turn.insert(0, message)
            if not self.shape.read(message).of("result"):
                break
        if changed.keys().isdisjoint(turn) or not self._has_open_call([message.value for message in turn]):
            return False
        after: list[Json] = []
        for message in turn:
            tree, ahead, behind = changed.get(message) or (ChangeTree(), [], [])
            after += [*map(resolve, ahead), *([] if tree.cut else [tree.apply(message.value)]), *map(resolve, behind)]
        return not self._has_open_call(after)

    def _has_open_call(self, values: list[Json]) -> bool:
        pairing = pair([self.shape.read(Record(value)) for value in values], "chat")
        never_run = {call.field("id") for value in values for call in invalid_calls(value)}
        calls = (call for exchange in pairing.exchanges for call in exchange.calls if stored_id(call) not in never_run)
        return any(call not in pairing.result_of for call in calls)
