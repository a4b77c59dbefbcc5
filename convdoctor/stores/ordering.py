"""Inserting, moving and deleting rows whose order is given by a column, even a dense integer key."""

from __future__ import annotations

import uuid
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

from convdoctor.errors import Declined
from convdoctor.model.changes import RowPatch
from convdoctor.stores.database import Database, Reference, Row


class Placed(NamedTuple):
    """A row of the conversation as it is to be. `row` is None for a new one; `values` are the columns to set."""

    row: Row | None
    values: Mapping[str, Any]


class Reordering:
    """Makes the patches that turn one conversation's rows into a new sequence. Other conversations keep their ids."""

    def __init__(
        self, database: Database, table: str, column: str, owned: Sequence[str] = (), undeclared: bool = False
    ) -> None:
        """`column` gives the order. Rows of the `owned` tables that refer to a deleted row are deleted with it.

        With `undeclared`, columns such as `message_id` count as foreign keys, as home-made schemas mean them.
        """
        self.undeclared = undeclared
        self.database, self.table, self.column, self.owned = database, table, column, owned
        self._references: list[Reference] | None = None

    def patches(self, rows: Sequence[Row], wanted: Sequence[Placed]) -> list[RowPatch]:
        if not self.database.tables[self.table].key:
            raise Declined(f"table {self.table} has no primary key to tell its rows apart")
        kept = {id(item.row) for item in wanted}
        patches = [patch for row in rows if id(row) not in kept for patch in self._delete(row)]
        positions = self._positions(rows, wanted)
        moves: list[tuple[Row, Any]] = []
        for (row, values), position in zip(wanted, positions, strict=True):
            if row is not None and any(row.get(column) != value for column, value in values.items()):
                patches.append(self.database.update(self.table, row, values))
            if row is not None and row[self.column] != position:
                moves.append(({**row, **values}, position))
        patches += self._moves(moves)
        new = [(item.values, at) for item, at in zip(wanted, positions, strict=True) if item.row is None]
        return patches + [self.database.insert(self.table, self._new_row(values, at)) for values, at in new]

    def shifted(self, first: int, by: int) -> list[RowPatch]:
        """Move every row from position `first` on, whichever conversation it belongs to."""
        rows = self.database.rows(self.table, order=[self.column], descending=True)
        later = list(takewhile(lambda row: row[self.column] >= first, rows))
        return [patch for row in later for patch in self._move(row, row[self.column] + by)]

    def _positions(self, rows: Sequence[Row], wanted: Sequence[Placed]) -> list[Any]:
        rank = {id(row): index for index, row in enumerate(rows)}
        ranks = [rank.get(id(item.row), -1) for item in wanted]
        held = [item.row[self.column] for item in wanted if item.row is not None]
        if -1 not in ranks and ranks == sorted(ranks):
            return held
        if all(type(value) is int for value in held):
            if len(set(held)) < len(held):
                raise Declined(f"rows share a value of {self.column}, so their order is not certain")
            fresh = [self.database.fresh_integer(self.table, self.column) for _ in range(len(wanted) - len(held))]
            return sorted(held) + fresh
        return self._times_between(wanted, ranks)

    def _times_between(self, wanted: Sequence[Placed], ranks: list[int]) -> list[Any]:
        """Rows that keep their order keep their times. A new or moved one gets a time between its neighbours'."""
        positions: list[Any] = [None] * len(wanted)
        following: list[Any] = [None] * len(wanted)
        above = None
        stays = _longest_rising(ranks)
        for index in reversed(range(len(wanted))):
            following[index] = above
            if index in stays and (row := wanted[index].row) is not None:
                positions[index] = above = row[self.column]
        for index, position in enumerate(positions):
            if position is None:
                positions[index] = self._between(positions[index - 1] if index else None, following[index])
        return positions

    def _between(self, low: Any, high: Any) -> Any:
        try:
            middle = _midpoint(low, high)
            if (low is None or low < middle) and (high is None or middle < high):
                return middle
        except (TypeError, ValueError):
            pass
        raise Declined(f"no value of {self.column} lies between those of the neighbouring rows")

    def _moves(self, moves: list[tuple[Row, Any]]) -> list[RowPatch]:
        """Move each row once its place is free. A ring of moves is opened by parking one row."""
        at = {row[self.column]: (row, target) for row, target in moves}
        if len(at) < len(moves) or not all(type(target) is int for _, target in moves):
            return [patch for row, target in moves for patch in self._move(row, target)]
        patches: list[RowPatch] = []
        while at:
            start = next(iter(at))
            chain = [at.pop(start)]
            while chain[-1][1] in at:
                chain.append(at.pop(chain[-1][1]))
            if chain[-1][1] == start:
                # Undo parks it there again, so it must be a number that no later row will get.
                parked = -abs(self.database.fresh_integer(self.table, self.column))
                patches += self._move(chain[0][0], parked, children=False)
                chain[0] = ({**chain[0][0], self.column: parked}, chain[0][1])
            for row, target in reversed(chain):
                patches += self._move(row, target, children=False)
        return patches + [patch for row, target in moves for patch in self._followers(row, target)]

    def _move(self, row: Row, target: Any, children: bool = True) -> list[RowPatch]:
        note = f"changes {self.column} to keep the rows in order"
        moved = self.database.update(self.table, row, {self.column: target}, note)
        return [moved, *(self._followers(row, target) if children else ())]

    def _children(self, row: Row) -> list[tuple[Reference, Row]]:
        if self._references is None:
            declared = self.database.references_to(self.table)
            self._references = list(dict.fromkeys([*declared, *(self._implied() if self.undeclared else ())]))
        return [
            (reference, child)
            for reference in self._references
            if row.get(reference.to_column) is not None
            for child in self.database.rows(reference.table, {reference.column: row[reference.to_column]})
        ]

    def _implied(self) -> Iterator[Reference]:
        """Integer columns of other tables that are named for this one's rows, and hold nothing but their ids."""
        database, key = self.database, self.database.tables[self.table].key
        names = {f"{name}_id" for name in ("message", "msg", self.table.lower(), self.table.lower().removesuffix("s"))}
        for other in database.tables.values() if len(key) == 1 else ():
            for column in (c for c, kind in other.columns.items() if c.lower() in names and "INT" in kind):
                values = [value for (value,) in database.distinct(other.name, [column])[:200] if value is not None]
                if other.name != self.table and all(database.first(self.table, {key[0]: v}) for v in values):
                    yield Reference(other.name, column, key[0])

    def _followers(self, row: Row, target: Any) -> list[RowPatch]:
        """Rows that refer to a renumbered one go on referring to it."""
        patches = []
        for reference, child in self._children(row):
            if reference.to_column != self.column:
                continue
            if reference.table == self.table or reference.column in self.database.tables[reference.table].key:
                raise Declined(f"rows of {reference.table} are identified by the ids that would have to change")
            note = f"follows the new {self.column} of the row that it refers to"
            patches.append(self.database.update(reference.table, child, {reference.column: target}, note))
        return patches

    def _delete(self, row: Row) -> list[RowPatch]:
        patches = []
        for reference, child in self._children(row):
            if reference.table not in self.owned:
                raise Declined(f"a row of {reference.table} refers to the row that would be deleted")
            patches.append(self.database.delete(reference.table, child, "goes with the row that it describes"))
        return [*patches, self.database.delete(self.table, row)]

    def _new_row(self, values: Mapping[str, Any], position: Any) -> Row:
        """`values` are mostly a neighbour's, so whatever must be unique is made anew."""
        table = self.database.tables[self.table]
        row = {**values, self.column: position}
        single_key = table.key if len(table.key) == 1 else ()
        for column in {*single_key, *table.hidden, *self.database.unique_columns(self.table)} - {self.column}:
            old = row.get(column)
            if type(old) is int or column in table.hidden:
                row[column] = self.database.fresh_integer(self.table, column)
            elif old is not None or column in single_key:
                row[column] = uuid.uuid4().hex if isinstance(old, str) and "-" not in old else str(uuid.uuid4())
        return row


def _longest_rising(ranks: Sequence[int]) -> set[int]:
    """Indexes of a longest run of stored rows that is already in order."""
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for index, rank in enumerate(ranks):
        if rank >= 0:
            length = bisect_left(ends, rank, key=ranks.__getitem__)
            previous[index] = ends[length - 1] if length else None
            ends[length : length + 1] = [index]
    rising, last = set(), ends[-1] if ends else None
    while last is not None:
        rising.add(last)
        last = previous[last]
    return rising


def _midpoint(low: Any, high: Any) -> Any:
    """Between two times, or a millisecond beyond the only one given, written as they are."""
    sample = high if low is None else low
    if isinstance(sample, str):
        start, end = (value and datetime.fromisoformat(value) for value in (low, high))
        text = _midpoint(start, end).isoformat(sample[10:11] or " ", "microseconds")
        return text.replace("+00:00", "Z") if sample.endswith("Z") else text
    step = timedelta(milliseconds=1) if isinstance(sample, datetime) else 0.001
    if low is None or high is None:
        return high - step if low is None else low + step
    return low + (high - low) / 2
