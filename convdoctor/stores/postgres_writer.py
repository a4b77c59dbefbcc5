"""Applying patches to a PostgreSQL database in one transaction.

Other connections are no reason to refuse, since a server always has some. Only the patched rows are locked.
"""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from convdoctor.errors import RowsLocked, RowsRefused, StoreInUse, WriteFailed
from convdoctor.model.changes import RowPatch
from convdoctor.stores import disk
from convdoctor.stores.database import Database, quoted
from convdoctor.stores.postgres import Postgres
from convdoctor.stores.postgres_catalog import ForeignKey
from convdoctor.stores.postgres_connection import Connection, is_lock_conflict, reason
from convdoctor.stores.postgres_renumbering import allowance_for
from convdoctor.stores.postgres_triggers import ChangeCount
from convdoctor.stores.view import View
from convdoctor.stores.writer import DatabaseWriter, forbidden_by_database

_BUSY_SECONDS = 1


class PostgresWriter(DatabaseWriter):
    backup_suffix = ".jsonl"

    def __init__(self, database: Database) -> None:
        assert isinstance(database, Postgres)
        super().__init__(database)
        self._planned = self._staged = database
        self._connection: Connection | None = None
        self._tables = sorted({patch.table for patch in self.patches} & database.relations.keys())
        self._lifted: list[ForeignKey] = []

    def facts(self) -> dict[str, Any]:
        return {"identity": self._planned.identity}

    def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        import psycopg

        assert self._connection
        try:
            cursor = self._connection.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else []
        except (psycopg.Error, UnicodeError) as error:
            if is_lock_conflict(error):
                advice = "Stop it, then run the command again."
                raise StoreInUse(self.name, "is locked by another program's transaction", advice) from None
            cause = f"PostgreSQL refused the write: {reason(error)}"
            is_from_trigger = isinstance(error, psycopg.Error) and "PL/pgSQL" in (error.diag.context or "")
            if is_from_trigger or isinstance(error, psycopg.IntegrityError | psycopg.DataError):
                raise forbidden_by_database(self.name, cause) from None
            if isinstance(error, psycopg.errors.InsufficientPrivilege):  # a row policy's check gives this too
                raise RowsRefused(self.name, cause, "Connect as the table's owner.") from None
            raise WriteFailed(self.name, cause, "Check the server's log.") from None

    def begin(self) -> None:
        self._planned.close()
        self._connection, self._staged = self._planned.for_writing()
        # Waiting for each row in turn would hold up the conversations that are already locked for that much longer.
        busy, deadline = list(self.patches), time.monotonic() + _BUSY_SECONDS
        while (busy := [patch for patch in busy if not self._lock(patch)]) and time.monotonic() < deadline:
            time.sleep(0.05)
        if busy := [patch for patch in busy if self._is_held_by_another(patch)]:
            error = RowsLocked(self.name, "is locked by another program's transaction", "Try again when it has ended.")
            error.patches = busy
            raise error
        self.number_new_rows(self._staged)

    def _is_held_by_another(self, patch: RowPatch) -> bool:
        """A row that a policy hides from updates is skipped like a locked one, but only a lock makes NOWAIT fail."""
        self._execute("SAVEPOINT before_lock")
        try:
            if not self._take_advisory_lock(patch):
                return True
            self._lock_row(patch, "NOWAIT")
        except StoreInUse:
            self._execute("ROLLBACK TO before_lock")
            return True
        return False

    def _lock(self, patch: RowPatch) -> bool:
        """Take the host's advisory lock and the row's, until the transaction ends. False if another holds either."""
        return self._take_advisory_lock(patch) and self._lock_row(patch, "SKIP LOCKED")

    def _take_advisory_lock(self, patch: RowPatch) -> bool:
        lock_of = self._planned.advisory_lock_of.get(patch.table)
        if lock_of is None:
            return True
        number = lock_of(patch.before or patch.after or {})
        return self._execute("SELECT pg_try_advisory_xact_lock($1::bigint)", [number]) == [(True,)]

    def _lock_row(self, patch: RowPatch, if_held: str) -> bool:
        if not patch.before or patch.table not in self._tables:
            return True
        parameters: list[Any] = []
        key = {column: patch.before.get(column) for column in self._planned.tables[patch.table].key}
        condition = self._staged.condition(patch.table, key, parameters)
        select = f"SELECT 1 FROM {self._staged.relations[patch.table].sql} t WHERE {condition}"
        locked = self._execute(f"{select} FOR {'NO KEY UPDATE' if patch.after else 'UPDATE'} {if_held}", parameters)
        return bool(locked) or not self._execute(select, parameters)  # a row that is gone is reported as a change

    def _next_numbers(self, table: str, column: str, how_many: int) -> Sequence[int]:
        if self._staged.is_counted(table, column):
            sequence = self._staged.relations[table].columns[column].sequence
            drawn = self._execute(
                "SELECT nextval($1::oid::regclass) FROM generate_series(1, $2::int)", [sequence, how_many]
            )
            return sorted(number for (number,) in drawn)
        first = self._staged.highest_used(self._staged.tables[table], column) + 1
        return range(first, first + how_many)

    def back_up(self, path: Path) -> None:
        disk.write_new(path, self._affected_rows())

    def _affected_rows(self) -> Iterator[bytes]:
        """Yield one line for each row, in the form that `json_populate_record` takes."""
        for table in self._tables:
            for where in self._scopes(table):
                parameters: list[Any] = []
                condition = self._staged.condition(table, where, parameters)
                sql = f"SELECT row_to_json(t.*)::text FROM {self._staged.relations[table].sql} t WHERE {condition}"
                for (row,) in self._staged.query(sql, parameters, streamed=True):
                    # A json column keeps its line breaks, which can only lie between values.
                    row = row.replace("\r", " ").replace("\n", " ")
                    yield f'{{"table":{json.dumps(table)},"row":{row}}}\n'.encode()

    def _scopes(self, table: str) -> list[dict[str, Any]]:
        """Return a condition for each patched conversation.

        A table without a column for that is one, or is a side table.
        """
        relations = self._planned.relations
        is_side_table = any(key.child == table != other for other in self._tables for key in relations[other].referrers)
        columns = self._planned.backup_scope.get(table) or (self._planned.tables[table].key if is_side_table else ())
        rows = [row for patch in self.patches if patch.table == table and (row := patch.before or patch.after)]
        values = dict.fromkeys(tuple(row.get(column) for column in columns) for row in rows)
        return [dict(zip(columns, value, strict=True)) for value in values]

    def stage(self, view: View) -> None:
        view.databases[self.address] = self._staged
        allowance = allowance_for(self._staged, self.patches)
        self._lifted = allowance.lifted
        for statement in allowance.lifting:
            self._execute(statement)
        changes = ChangeCount(self._execute, self._staged)
        self.apply(self._staged)
        self._notes = changes.side_effects(self.patches).accept(self.name)
        for statement in allowance.restoring:
            self._execute(statement)

    def _run_deferred_checks(self) -> None:
        self._execute("SET CONSTRAINTS ALL IMMEDIATE")

    def _given(self, table: str, values: Mapping[str, Any], parameters: list[Any]) -> dict[str, str]:
        """Return an expression for each column that is stored. The values are appended to `parameters`."""
        expressions = {}
        for column in self._staged.relations[table].columns.values():
            if column.name in values:
                parameters.append(column.parameter(values[column.name]))
                expressions[quoted(column.name)] = column.writing(f"${len(parameters)}")
        return expressions

    def _insert(self, table: str, row: Mapping[str, Any]) -> None:
        parameters: list[Any] = []
        given = self._given(table, row, parameters)
        into = f"{self._staged.relations[table].sql} ({', '.join(given)})"
        self._execute(f"INSERT INTO {into} OVERRIDING SYSTEM VALUE VALUES ({', '.join(given.values())})", parameters)

    def _update(self, table: str, key: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        self._check_unreferenced(table, key, values)
        parameters: list[Any] = []
        assignments = ", ".join(map(" = ".join, self._given(table, values, parameters).items()))
        self._on_one_row(f"UPDATE {self._staged.relations[table].sql} t SET {assignments}", table, key, parameters)

    def _delete(self, table: str, key: Mapping[str, Any]) -> None:
        self._check_unreferenced(table, key, self._staged.relations[table].columns)
        self._on_one_row(f"DELETE FROM {self._staged.relations[table].sql} t", table, key, [])

    def _on_one_row(self, statement: str, table: str, key: Mapping[str, Any], parameters: list[Any]) -> None:
        condition = self._staged.condition(table, key, parameters)
        if (rows := len(self._execute(f"{statement} WHERE {condition} RETURNING 1", parameters))) != 1:
            cause = f"a change to one row of {table} affected {rows} rows"
            raise RowsRefused(self.name, cause, "Check the table's key, triggers and row policies.")

    def _check_unreferenced(self, table: str, key: Mapping[str, Any], columns: Collection[str]) -> None:
        """Refuse to change a row that another refers to, because undo could not bring back what a cascade changes."""
        relation = self._staged.relations[table]
        for foreign in relation.referrers:
            lifted = any((foreign.child, foreign.name) == (other.child, other.name) for other in self._lifted)
            if lifted or set(foreign.to_columns).isdisjoint(columns):
                continue
            pairs = zip(foreign.columns, foreign.to_columns, strict=True)
            joint = " AND ".join(f"c.{quoted(own)} = t.{quoted(other)}" for own, other in pairs)
            parameters: list[Any] = []
            condition = self._staged.condition(table, key, parameters)
            sql = f"SELECT 1 FROM {relation.sql} t JOIN {foreign.child_sql} c ON {joint} WHERE {condition} LIMIT 1"
            if self._execute(sql, parameters):
                cause = f"a row of {foreign.child_sql} refers to a row that would be deleted or changed"
                raise RowsRefused(self.name, cause, "Remove that reference, then run the command again.")

    def commit(self) -> None:
        try:
            self._execute("COMMIT")
        except WriteFailed as error:
            if self._connection and self._connection.broken:
                error.written = "The connection broke during the commit, so scan the store to see whether it changed."
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()  # rolls back what was not committed
            self._connection = None
