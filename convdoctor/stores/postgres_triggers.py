"""Counting what a PostgreSQL transaction really changed, triggers and cascades included."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from convdoctor.errors import WriteFailed
from convdoctor.model.changes import RowPatch
from convdoctor.stores.postgres import Postgres
from convdoctor.stores.side_effects import SideEffects

_COUNTS = """
SELECT CASE n.nspname WHEN 'public' THEN c.relname::text ELSE n.nspname || '.' || c.relname END,
       sum(s.n_tup_ins)::int, sum(s.n_tup_upd)::int, sum(s.n_tup_del)::int
FROM pg_stat_xact_user_tables s JOIN pg_class c ON c.oid = coalesce(pg_partition_root(s.relid), s.relid)
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE s.n_tup_ins + s.n_tup_upd + s.n_tup_del > 0 AND c.relpersistence <> 't' GROUP BY 1
"""
# A row that we can see although its transaction is still open is our own, or one of our subtransactions'.
_WRITTEN_BY_US = """
SELECT count(*) FROM {table}
WHERE CASE WHEN age(xmin) <= 0 THEN txid_status(txid_current() - age(xmin)) = 'in progress' ELSE false END
"""
_HAS_TRIGGERS = "SELECT 1 FROM pg_trigger WHERE tgrelid = $1::text::regclass AND NOT tgisinternal LIMIT 1"


class ChangeCount:
    """Counts changed rows.

    Make it before the first write, since a pooled connection's counters may not start at zero.
    """

    def __init__(self, execute: Callable[..., list[tuple[Any, ...]]], database: Postgres) -> None:
        self._execute = execute
        self._database = database
        self._start = self._counts()

    def _counts(self) -> Counter[tuple[str, str]]:
        parents = {own: name for name, relation in self._database.relations.items() for own in relation.partitions}
        counts = Counter[tuple[str, str]]()
        for name, *numbers in self._execute(_COUNTS):
            for event, number in zip(("insert", "update", "delete"), numbers, strict=True):
                counts[parents.get(name, name), event] += number
        return counts

    def side_effects(self, patches: Sequence[RowPatch]) -> SideEffects:
        seen = self._counts() - self._start
        if not seen:
            self._check_no_trigger({patch.table for patch in patches})
        expected = Counter(
            (p.table, "update" if p.before and p.after else "delete" if p.before else "insert") for p in patches
        )
        effects = SideEffects()
        kinds = {"insert": effects.added, "update": effects.overwritten, "delete": effects.deleted}
        for (table, event), number in (seen - expected).items():
            if not self._is_search_index(table):
                kinds[event][table] = number
        for table in {patch.table for patch in patches} & effects.overwritten.keys():
            own = self._rows_left(table, patches)
            ((written,),) = self._execute(_WRITTEN_BY_US.format(table=self._database.relations[table].sql))
            effects.overwritten[table], effects.touched[table] = written - own - effects.added[table], own
        return effects

    def _rows_left(self, table: str, patches: Sequence[RowPatch]) -> int:
        key_of, rows = self._database.tables[table].key_of, set[object]()
        for patch in patches:
            if patch.table == table:
                rows.discard(key_of(patch.before) if patch.before else None)
                rows.update([key_of(patch.after)] if patch.after else [])
        return len(rows)

    def _is_search_index(self, name: str) -> bool:
        """Tell whether the table holds nothing but ids and search vectors."""
        table = self._database.tables.get(name)
        types = {kind for column, kind in table.columns.items() if column not in table.key} if table else set()
        return "TSVECTOR" in types and types <= {"TSVECTOR", "INTEGER", "BIGINT", "UUID"}

    def _check_no_trigger(self, tables: set[str]) -> None:
        if any(self._execute(_HAS_TRIGGERS, [self._database.relations[table].sql]) for table in tables):
            cause = "the server counts no changes, so what its triggers do cannot be checked"
            raise WriteFailed(self._database.name, cause, "Turn on track_counts.")
