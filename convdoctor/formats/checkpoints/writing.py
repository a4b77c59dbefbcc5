"""Turning changes to messages into patches of their cells. Checkpoint ids, versions and parents are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from convdoctor.dialects.shape import Shape
from convdoctor.formats.checkpoints.cells import Cell, StoredMessage
from convdoctor.formats.checkpoints.checkpoint import Checkpoint
from convdoctor.formats.checkpoints.threads import History
from convdoctor.formats.langchain.calls import invalid_calls, stored_id
from convdoctor.model.changes import Add, Change, ChangeTree, Cut, Put, RecordChanges, RowPatch, by_record, resolve
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Record

CANCELLED = "the unfinished step is cancelled, so that no tool runs again"


class Cancellation(NamedTuple):
    """What keeps the unfinished step from running calls that the repair has answered."""

    changes: Sequence[Put | Cut] = ()
    patches: Sequence[RowPatch] = ()


class Channel(NamedTuple):
    """The stored form of one conversation, as it is needed for writing."""

    checkpoint: Checkpoint
    history: History
    shape: Shape
    cancel_step: Callable[[], Cancellation]
    """It is called when a repair closes the final calls, and raises `Declined` if the run can still answer them."""

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        by_message = by_record(changes)
        trees: dict[Cell, ChangeTree] = defaultdict(ChangeTree)
        for message, what in by_message.items():
            assert isinstance(message, StoredMessage)
            self._change(trees, message, what)
        notes: dict[Cell, str] = {}
        cancellation = self.cancel_step() if self._closes_final_calls(by_message) else Cancellation()
        for change in cancellation.changes:
            assert isinstance(change.record, Cell)
            trees[change.record].take(change)
            notes[change.record] = CANCELLED
        return [*(cell.patch(tree, notes.get(cell, "")) for cell, tree in trees.items()), *cancellation.patches]

    def _change(self, trees: dict[Cell, ChangeTree], message: StoredMessage, what: RecordChanges) -> None:
        versions = [*self.history.earlier.get(message, ()), message]
        first = versions[0]
        for offset, values in enumerate((what.before, what.after)):
            for value in values:
                trees[first.cell].take(
                    Add(first.cell, (*first.within, first.index + offset), first.stored_alike(value))
                )
        tree = what.tree
        cell = message.cell
        at = (*message.within, message.index)
        if tree.cut:
            for version in versions:  # An earlier version would otherwise come back.
                trees[version.cell].take(Cut(version.cell, (*version.within, version.index)))
        elif tree.replaced or (tree.edited and message.inner is None):
            trees[cell].take(Put(cell, at, message.stored_alike(tree.apply(message.value))))
        elif tree.edited and message.inner is not None:
            path = at + message.inner
            trees[cell].at(path[:-1]).below[path[-1]] = tree

    def _closes_final_calls(self, changed: Mapping[Record, RecordChanges]) -> bool:
        """Tell whether the history ends on open calls, and the changes close them."""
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
