"""Watching what a SQLite database's own triggers do during our transaction."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from convdoctor.model.changes import RowPatch
from convdoctor.stores.database import Key, Table, quoted
from convdoctor.stores.side_effects import SideEffects


class TriggerWatch:
    """Temporary triggers log every changed row. They belong to our connection alone, and leave the schema as it is."""

    def __init__(self, execute: Callable[[str], sqlite3.Cursor], tables: Sequence[Table]) -> None:
        self._execute = execute
        self._tables = tables
        self._width = max((len(table.key) for table in tables), default=1)
        execute(f"CREATE TEMP TABLE convdoctor_log (n, event, {', '.join(f'k{i}' for i in range(self._width))})")
        for number, table in enumerate(tables):
            old, new = (", ".join(f"{side}.{quoted(c)}" for c in table.columns) for side in ("OLD", "NEW"))
            self._log(number, "INSERT", "NEW")
            self._log(number, "DELETE", "OLD")
            self._log(number, "UPDATE", "OLD", f"WHEN ({old}) IS NOT ({new})")
        self._sizes = self._counted()

    def _log(self, number: int, event: str, side: str, condition: str = "") -> None:
        table = self._tables[number]
        key = [f"{side}.{quoted(column)}" for column in table.key] + ["NULL"] * (self._width - len(table.key))
        self._execute(
            f"CREATE TEMP TRIGGER convdoctor_{number}_{event} AFTER {event} ON main.{quoted(table.name)} {condition} "
            f"BEGIN INSERT INTO convdoctor_log VALUES ({number}, '{event}', {', '.join(key)}); END"
        )

    def _counted(self) -> dict[str, int]:
        return {
            t.name: self._execute(f"SELECT count(*) FROM main.{quoted(t.name)}").fetchone()[0] for t in self._tables
        }

    def side_effects(self, patches: Sequence[RowPatch]) -> SideEffects:
        by_name = {table.name: table for table in self._tables}
        expected: Counter[tuple[str, str, Key]] = Counter()
        for patch in patches:
            event = "INSERT" if patch.before is None else "DELETE" if patch.after is None else "UPDATE"
            expected[patch.table, event, by_name[patch.table].key_of(patch.before or patch.after or {})] += 1
        ours = {(name, key) for name, _, key in expected}
        effects, growth = SideEffects(), Counter[str]()
        added: set[tuple[str, Key]] = set()
        for (name, event, key), times in self._logged().items():
            growth[name] += times * {"INSERT": 1, "DELETE": -1, "UPDATE": 0}[event]
            if times <= expected[name, event, key] or (name, key) in added:
                continue
            if event == "INSERT":
                effects.added[name] += 1
                added.add((name, key))
            elif event == "DELETE":
                effects.deleted[name] += 1
            else:
                (effects.touched if (name, key) in ours else effects.overwritten)[name] += 1
        for name, size in self._counted().items():  # OR REPLACE removes a row without firing any trigger
            effects.overwritten[name] += self._sizes[name] + growth[name] - size
        return effects

    def _logged(self) -> Counter[tuple[str, str, Key]]:
        rows: list[Any] = self._execute("SELECT * FROM convdoctor_log").fetchall()
        return Counter((self._tables[n].name, event, tuple(key[: len(self._tables[n].key)])) for n, event, *key in rows)
