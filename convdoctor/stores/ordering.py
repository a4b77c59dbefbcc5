"""Inserting, moving and deleting the rows of a conversation whose order is given by a column.

We cannot know what refers to a row. So no key ever changes, and neither does the position of a row that the fix does
not move. A row is put only where an unused value already sorts correctly. Anything else is declined, and a fix in place
is tried next.
"""

from __future__ import annotations

import re
import uuid
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from convdoctor.errors import Declined
from convdoctor.model.changes import RowPatch
from convdoctor.stores.conditions import Range
from convdoctor.stores.database import Database, Key, Reference, Row

_MOST_GAPS_TRIED = 20


class PlannedRow(NamedTuple):
    """A row of the conversation as it is to be. `row` is None for a new one; `values` are the columns to set."""

    row: Row | None
    values: Mapping[str, Any]


class Reordering:
    """Makes the patches that turn one conversation's rows into a new sequence."""

    def __init__(
        self, database: Database, table: str, column: str, owned: Sequence[str] = (), may_delete: bool = True
    ) -> None:
        """`column` gives the order. Rows of the `owned` tables that refer to a deleted row are deleted with it."""
        self.database = database
        self.table = table
        self.column = column
        self.owned = owned
        self.may_delete = may_delete

    def patches(self, rows: Sequence[Row], wanted: Sequence[PlannedRow]) -> list[RowPatch]:
        key = self.database.tables[self.table].key
        if not key:
            raise Declined(f"table {self.table} has no primary key to tell its rows apart")
        kept = {id(item.row) for item in wanted}
        patches = [patch for row in rows if id(row) not in kept for patch in self._delete(row)]
        for (row, values), position in zip(wanted, self._positions(rows, wanted), strict=True):
            if row is None:
                patches.append(self.database.insert(self.table, self._new_row(values, position)))
                continue
            if any(column in values and values[column] != row[column] for column in key):
                raise Declined(f"the key of a row of {self.table} would change")
            if position is not row[self.column]:
                values = {**values, self.column: position}
            if any(row.get(column) != value for column, value in values.items()):
                patches.append(self.database.update(self.table, row, values))
        return patches

    def _positions(self, rows: Sequence[Row], wanted: Sequence[PlannedRow]) -> list[Any]:
        """Choose each row's position.

        Rows that stay in order keep theirs, and others get an unused one between neighbours.
        """
        rank = {id(row): index for index, row in enumerate(rows)}
        stays = _longest_rising([rank.get(id(item.row), -1) for item in wanted])
        positions = [item.row[self.column] if item.row and i in stays else None for i, item in enumerate(wanted)]
        waiting: list[int] = []
        for index in range(len(wanted) + 1):
            if index < len(wanted) and index not in stays:
                waiting.append(index)
            elif waiting:
                if any(wanted[i].row for i in waiting) and self._identifies_rows:
                    raise Declined(f"a row cannot move, since {self.column} both orders and identifies rows")
                low = positions[waiting[0] - 1] if waiting[0] else None
                high = positions[index] if index < len(wanted) else None
                for i in waiting:
                    low = positions[i] = self._free_position(low, high, at_end=index == len(wanted))
                waiting = []
        return positions

    @cached_property
    def _is_counter(self) -> bool:
        """Whether the column numbers the rows of all conversations together."""
        table = self.database.tables[self.table]
        unique = (self.column,) in (table.key, table.hidden) or self.column in self.database.unique_columns(self.table)
        return unique or self.database.is_counted(self.table, self.column)

    @property
    def _identifies_rows(self) -> bool:
        referred = any(reference.to_column == self.column for reference in self._references)
        return referred or self._is_counter or self.column in self.database.tables[self.table].key

    def _free_position(self, low: Any, high: Any, at_end: bool) -> Any:
        if self._is_counter and at_end and type(low) is int:
            return self.database.fresh_integer(self.table, self.column)
        if self._is_counter and type(high) is int and (gap := self._unused_number(low or 0, high)):
            return gap
        try:
            middle = _midpoint(low, high)
            fits = (low is None or low < middle) and (middle < high if high is not None else at_end)
            if fits and not self._is_counter and not (type(middle) is int and middle < 0):
                return middle
        except (TypeError, ValueError):
            pass
        raise Declined(f"no free value of {self.column} is between those of the neighbouring rows")

    def _unused_number(self, low: int, high: int) -> int | None:
        """Find a number that a deleted row has left.

        Never take one from a sequence, whose gaps may be open transactions.
        """
        database = self.database
        places = [(self.table, self.column)]
        places += [(each.table, each.column) for each in self._references if each.to_column == self.column]
        if database.is_counted(self.table, self.column):
            return None
        numbers = range(low + 1, high)[:_MOST_GAPS_TRIED]
        taken: set[Key] = set()
        if numbers and not database.patches:  # One query then rules out most of them.
            among = {self.column: Range(numbers.start, numbers.stop)}
            taken.update(database.distinct(self.table, [self.column], among))
        for number in numbers:
            if (number,) not in taken and not any(database.first(t, {c: number}) for t, c in places):
                return number
        return None

    @cached_property
    def _references(self) -> list[Reference]:
        return list(dict.fromkeys([*self.database.references_to(self.table), *self._undeclared_references()]))

    def _undeclared_references(self) -> Iterator[Reference]:
        """Find columns such as `messageId` and `parent_id`, which home-made schemas use as undeclared foreign keys."""
        key = self.database.tables[self.table].key
        stem = re.escape(self.table.rpartition(".")[2].removesuffix("s"))
        if len(key) != 1:
            return
        for other in self.database.tables.values():
            words = "parent|prev(ious)?|reply_?to" if other.name == self.table else rf"\w*(message|msg|{stem})s?"
            for column, declared in other.columns.items():
                same_type = ("INT" in declared) == (
                    "INT" in self.database.tables[self.table].columns.get(key[0], "INT")
                )
                if same_type and re.fullmatch(rf"({words})(_?message)?_?id", column, re.IGNORECASE):
                    yield Reference(other.name, column, key[0])

    def _delete(self, row: Row) -> list[RowPatch]:
        if not self.may_delete:
            raise Declined("a row of an unknown program's table is deleted only with --quarantine or --record")
        patches = []
        for reference in self._references:
            value = row.get(reference.to_column)
            if value is not None:
                for child in self.database.rows(reference.table, {reference.column: value}):
                    if reference.table not in self.owned:
                        raise Declined(f"a row of {reference.table} refers to the row that would be deleted")
                    patches.append(
                        self.database.delete(reference.table, child, "is removed with the row that it describes")
                    )
        return [*patches, self.database.delete(self.table, row)]

    def _new_row(self, values: Mapping[str, Any], position: Any) -> Row:
        """Complete a new row. `values` are mostly copied from a neighbour, so give new values to the unique columns."""
        table = self.database.tables[self.table]
        row = {**values, self.column: position}
        single_key = table.key if len(table.key) == 1 else ()
        for column in {*single_key, *table.hidden, *self.database.unique_columns(self.table)} - {self.column}:
            old = row.get(column)
            if type(old) is int or column in table.hidden or "INT" in table.columns[column]:
                row[column] = self.database.fresh_integer(self.table, column)
            elif old is not None or column in single_key:
                row[column] = uuid.uuid4().hex if isinstance(old, str) and "-" not in old else str(uuid.uuid4())
        return row


def _longest_rising(ranks: Sequence[int]) -> set[int]:
    """Return indexes of a longest run of stored rows that is already in order."""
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
    """Return a position between two others, or just beyond the only one given, in the same format."""
    sample = high if low is None else low
    if isinstance(sample, str):
        start, end = (value and datetime.fromisoformat(value) for value in (low, high))
        text = _midpoint(start, end).isoformat(sample[10:11] or " ", "microseconds")
        return text.replace("+00:00", "Z") if sample.endswith("Z") else text
    if all(type(value) is int for value in (low, high) if value is not None):
        return high - 1 if low is None else low + 1
    step = timedelta(milliseconds=1) if isinstance(sample, datetime) else 0.001
    if low is None or high is None:
        return high - step if low is None else low + step
    return low + (high - low) / 2
