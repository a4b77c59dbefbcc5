"""Checking that a write to SQLite breaks no foreign key, and tracing a broken one to its patch.

The writer turns SQLite's own enforcement off, because a cascade would delete rows that undo could not bring back.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from convdoctor.errors import RowsRefused
from convdoctor.model.changes import RowPatch
from convdoctor.stores.database import Database, Key, quoted


class _ForeignKey(NamedTuple):
    child: str
    columns: tuple[str, ...]
    parent: str
    to_columns: tuple[str, ...]


class ForeignKeyWatch:
    """Create this before the patches are applied, and call `check` afterwards."""

    def __init__(self, connection: sqlite3.Connection, database: Database, patches: Sequence[RowPatch]) -> None:
        import sqlite_utils

        self._schema = sqlite_utils.Database(connection, recursive_triggers=False, execute_plugins=False)
        self._connection = connection
        self._database = database
        self._patches = patches
        patched = {patch.table for patch in patches}
        self._dangling = {key: self._dangling_values(key) for key in self._keys() if patched & {key.child, key.parent}}

    def check(self, planned: Sequence[RowPatch], is_undo: bool) -> None:
        """Raise `RowsRefused` if more references dangle than before. `planned` has the plan's form of each patch."""
        refusals = []
        for key, before in self._dangling.items():
            broken = self._dangling_values(key) - before
            if is_undo:  # A row that comes back may have dangled before.
                restored = (patch for patch in self._patches if patch.table == key.child and patch.before is None)
                broken -= Counter(_values(patch.after, key.columns) for patch in restored)
            if broken:
                refusals.append(self._refusal(key, broken, planned))
        if refusals:
            refusals[0].refusals = refusals[1:]
            raise refusals[0]

    def _refusal(self, key: _ForeignKey, broken: Counter[Key], planned: Sequence[RowPatch]) -> RowsRefused:
        removed, added = [], []
        for patch, own in zip(self._patches, planned, strict=True):
            if patch.table == key.parent and _values(patch.before, key.to_columns) in broken:
                removed.append(own)
            elif patch.table == key.child and _values(patch.after, key.columns) in broken:
                added.append(own)
        if added and not removed:
            cause = f"a row of {key.child} would refer to a row of {key.parent} that does not exist"
            refusal = RowsRefused(self._database.name, cause, "Restore that row, then run the command again.")
        else:
            cause = f"a row of {key.child} refers to a row of {key.parent} that would be deleted or changed"
            refusal = RowsRefused(self._database.name, cause, "Remove that reference, then run the command again.")
        refusal.patches = removed + added
        return refusal

    def _keys(self) -> Iterator[_ForeignKey]:
        tables = {name.lower(): table for name, table in self._database.tables.items() if not table.query}
        for child in tables.values():
            for key in self._schema.table(child.name).foreign_keys:
                if not (parent := tables.get(key.other_table.lower())):
                    continue
                spelt = {column.lower(): column for column in parent.columns}
                referred = tuple(spelt.get(str(name).lower(), "") for name in key.other_columns)
                if not all(referred):  # A key that names no columns refers to the primary key.
                    referred = parent.key
                if len(referred) == len(key.columns):
                    yield _ForeignKey(child.name, tuple(key.columns), parent.name, referred)

    def _dangling_values(self, key: _ForeignKey) -> Counter[Key]:
        own = [f"c.{quoted(column)}" for column in key.columns]
        is_set = " AND ".join(f"{column} IS NOT NULL" for column in own)
        joint = " AND ".join(f"p.{quoted(to)} = {column}" for to, column in zip(key.to_columns, own, strict=True))
        sql = (
            f"SELECT {', '.join(own)} FROM {quoted(key.child)} c LEFT JOIN {quoted(key.parent)} p ON {joint} "
            f"WHERE {is_set} AND p.{quoted(key.to_columns[0])} IS NULL"
        )
        try:
            return Counter(tuple(map(str, values)) for values in self._connection.execute(sql))
        except sqlite3.OperationalError:
            return Counter()  # The key needs a collation that only its program has.


def _values(row: Mapping[str, Any] | None, columns: Sequence[str]) -> Key:
    """Return the values as text, because the two columns of a key may have different types."""
    return tuple(str(row.get(column)) for column in columns) if row else ()
