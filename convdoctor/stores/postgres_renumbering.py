"""Undoing a run in journal format 1 that renumbered rows. No repair changes a key, so nothing else needs this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.model.changes import RowPatch
from convdoctor.stores.database import quoted
from convdoctor.stores.postgres import Postgres
from convdoctor.stores.postgres_catalog import ForeignKey
from convdoctor.stores.writer import changed_columns


class Allowance(NamedTuple):
    """Statements that allow keys to change, and then forbid it again. Other transactions never see their effect."""

    lifting: list[str]
    restoring: list[str]
    lifted: list[ForeignKey]


def allowance_for(database: Postgres, patches: Sequence[RowPatch]) -> Allowance:
    allowance, tables = Allowance([], [], []), {patch.table for patch in patches}
    for table in sorted(tables & database.relations.keys()):
        relation = database.relations[table]
        changed = {c for patch in patches if patch.table == table and patch.before for c in changed_columns(patch)}
        if changed.isdisjoint(database.tables[table].key):
            continue
        for column in relation.columns.values():
            if column.always_generated and column.name in changed:
                alter = f"ALTER TABLE {relation.sql} ALTER COLUMN {quoted(column.name)} SET GENERATED"
                allowance.lifting.append(f"{alter} BY DEFAULT")
                allowance.restoring.append(f"{alter} ALWAYS")
        for key in relation.referrers:
            if key.child in tables and changed.intersection(key.to_columns):
                alter = f"ALTER TABLE {key.child_sql} {{}} CONSTRAINT {quoted(key.name)}"
                allowance.lifting.append(alter.replace("{}", "DROP", 1))
                allowance.restoring.append(f"{alter.replace('{}', 'ADD', 1)} {key.definition}")
                allowance.lifted.append(key)
    return allowance
