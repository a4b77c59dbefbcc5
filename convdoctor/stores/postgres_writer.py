"""Applying patches to a PostgreSQL database in one transaction.

Other connections are no reason to refuse, since a server always has some. Their writes wait for the table's lock.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from convdoctor.errors import StoreInUse, WriteFailed
from convdoctor.stores import disk
from convdoctor.stores.database import Database
from convdoctor.stores.postgres import Postgres
from convdoctor.stores.postgres_catalog import ForeignKey, quoted
from convdoctor.stores.postgres_connection import Connection, is_lock_conflict, reason
from convdoctor.stores.view import View
from convdoctor.stores.writer import DatabaseWriter, changed_columns


class PostgresWriter(DatabaseWriter):
    backup_suffix = ".jsonl"

    def __init__(self, database: Database) -> None:
        assert isinstance(database, Postgres)
        super().__init__(database)
        self._planned = self._staged = database
        self._connection: Connection | None = None
        self._tables = sorted({patch.table for patch in self.patches} & database.relations.keys())
        self._lifted: list[ForeignKey] = []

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
            advice = "Check the server's log."
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                advice = "Connect as the table's owner."
            elif isinstance(error, psycopg.IntegrityError | psycopg.DataError):
                advice = "One of the database's own constraints forbids this repair; try --quarantine."
            raise WriteFailed(self.name, f"PostgreSQL refused the write: {reason(error)}", advice) from None

    def begin(self) -> None:
        self._planned.close()
        self._connection, self._staged = self._planned.for_writing()
        for table in self._tables:
            self._execute(f"LOCK TABLE {self._planned.relations[table].sql} IN SHARE ROW EXCLUSIVE MODE")

    def back_up(self, path: Path) -> None:
        disk.write_new(path, self._affected_rows())

    def _affected_rows(self) -> Iterator[bytes]:
        """One line a row, in the form that `json_populate_record` takes."""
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
        """The conversations that are patched. A table with no column for those is one conversation, or a side table."""
        relations = self._planned.relations
        is_side_table = any(key.child == table != other for other in self._tables for key in relations[other].referrers)
        by = self._planned.grouped_by.get(table)
        columns = [by] if by else self._planned.tables[table].key if is_side_table else []
        rows = [row for patch in self.patches if patch.table == table and (row := patch.before or patch.after)]
        values = dict.fromkeys(tuple(row.get(column) for column in columns) for row in rows)
        return [dict(zip(columns, value, strict=True)) for value in values]

    def stage(self, view: View) -> None:
        view.databases[self.address] = self._staged
        restoring = [statement for table in self._tables for statement in self._allow_renumbering(table)]
        self.apply(self._staged)
        self._execute("SET CONSTRAINTS ALL IMMEDIATE")
        for statement in restoring:
            self._execute(statement)
        for table in self._tables:
            self._advance_sequences(table)

    def _allow_renumbering(self, table: str) -> list[str]:
        """Lift what forbids a row to change its id, and return the statements that put it back.

        Schema changes are part of the transaction, so nobody sees them, and a failure leaves none.
        """
        relation, restoring = self._planned.relations[table], []
        updates = [patch for patch in self.patches if patch.table == table and patch.before and patch.after]
        changed = {column for patch in updates for column in changed_columns(patch)}
        for column in relation.columns.values():
            if column.always_generated and column.name in changed:
                alter = f"ALTER TABLE {relation.sql} ALTER COLUMN {quoted(column.name)} SET GENERATED"
                self._execute(f"{alter} BY DEFAULT")
                restoring.append(f"{alter} ALWAYS")
        for key in relation.referrers:
            if key.child in self._tables and changed.intersection(key.to_columns):
                self._execute(f"ALTER TABLE {key.child_sql} DROP CONSTRAINT {quoted(key.name)}")
                restoring.append(f"ALTER TABLE {key.child_sql} ADD CONSTRAINT {quoted(key.name)} {key.definition}")
                self._lifted.append(key)
        return restoring

    def _advance_sequences(self, table: str) -> None:
        """The host's next insert must not draw a number that the repair has used."""
        rows = [changed_columns(patch) for patch in self.patches if patch.table == table]
        for column in self._planned.relations[table].columns.values():
            used = [row[column.name] for row in rows if type(row.get(column.name)) is int]
            if not column.sequence or not used or max(used) <= (self._staged.last_drawn(table, column.name) or 0):
                continue
            sequence, highest = "$1::oid::regclass", max(used)
            if self._execute("SELECT has_sequence_privilege($1::oid, 'UPDATE')", [column.sequence]) == [(True,)]:
                sql = f"SELECT setval({sequence}, greatest($2::bigint, nextval({sequence})))"
            else:  # a role that may only draw numbers
                sql = f"SELECT count(nextval({sequence})) FROM generate_series(nextval({sequence}), $2::bigint - 1)"
            self._execute(sql, [column.sequence, highest])

    def _given(self, table: str, values: Mapping[str, Any], parameters: list[Any]) -> dict[str, str]:
        """An expression for each column that is stored. The values are appended to `parameters`."""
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
            cause = f"a change to one row of {table} reached {rows}"
            raise WriteFailed(self.name, cause, "Check the table's key, triggers and row policies.")

    def _check_unreferenced(self, table: str, key: Mapping[str, Any], columns: Collection[str]) -> None:
        """A cascade would change rows that no patch names, and that undo could not bring back."""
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
                cause = f"a row of {foreign.child_sql} refers to a row that would go or change its id"
                raise WriteFailed(self.name, cause, "Remove that reference, then run the command again.")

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
