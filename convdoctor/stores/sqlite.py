"""Reading SQLite databases without changing them."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from convdoctor.errors import ConvdoctorError, StoreChanged, StoreInUse, UnreadableStore
from convdoctor.stores.conditions import CONDITIONS
from convdoctor.stores.database import Database, Key, Reference, Row, Table, quoted

BUSY_SECONDS = 5.0
_NOT_A_DATABASE = ("SQLITE_NOTADB", "SQLITE_CANTOPEN")

_ROWS_A_BATCH = 16
"""It is small, since one row may hold a whole conversation."""


def _source(table: Table) -> str:
    return f"(\n{table.query}\n)" if table.query else quoted(table.name)


def connect(address: str, mode: str) -> sqlite3.Connection:
    """Connect through a `file:` URI with the query `mode`, so that a mistyped path is never created."""
    # SQLite takes no host in a URI, so that of a network path on Windows goes into the path.
    uri = re.sub("^file://(?!/)", "file:////", f"{Path(address).as_uri()}?{mode}")
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=BUSY_SECONDS)
    if sqlite3.sqlite_version_info < (3, 43):  # schemas written by a newer SQLite call it in CHECK constraints
        connection.create_function("octet_length", 1, _octet_length, deterministic=True)
    return connection


def opens_as_database(path: str) -> bool:
    return _probe(path, "immutable=1") not in _NOT_A_DATABASE


def _probe(path: str, mode: str) -> str | None:
    """Return the name of the error that reading the header gives, if any."""
    try:
        with closing(connect(os.path.abspath(path), mode)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorname
    return None


def _octet_length(value: object) -> int | None:
    return None if value is None else len(value if isinstance(value, bytes) else str(value).encode())


def lenient_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def bound(value: Any) -> tuple[str, Any]:
    """Return a placeholder and its parameter. Text that is not UTF-8 goes back as the bytes it was, still as TEXT."""
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            try:
                return "CAST(? AS TEXT)", value.encode("utf-8", "surrogateescape")
            except UnicodeEncodeError:
                return "CAST(? AS TEXT)", value.encode("utf-8", "surrogatepass")
    return "?", value


def equal_to(values: Mapping[str, Any], operator: str = "IS", joint: str = " AND ") -> tuple[str, list[Any]]:
    parameters: list[Any] = []

    def placeholder(value: Any) -> str:
        text, parameter = bound(value)
        parameters.append(parameter)
        return text

    terms = [
        value.sql(quoted(column), placeholder)
        if isinstance(value, CONDITIONS)
        else f"{quoted(column)} {operator} {placeholder(value)}"
        for column, value in values.items()
    ]
    return joint.join(terms) or "1", parameters


class Sqlite(Database):
    def __init__(self, name: str, address: str, connection: sqlite3.Connection | None = None) -> None:
        """Given a `connection`, this reads what that one's open transaction has written."""
        super().__init__(name, address)
        self._connection = connection
        self._borrowed = connection is not None
        self._cleanup = ExitStack()
        self._unlocked_state: tuple[int, int] | None = None
        self._schema_answers: dict[tuple[str, str], list[tuple[Any, ...]]] = {}

    def _read_mode(self) -> str:
        """Choose how to open the file.

        Opening a closed WAL database read-only leaves side files, and fails in a read-only folder. With no `-wal` file
        nobody has it open and the main file is whole, so it can be read as immutable.
        """
        self._unlocked_state = None
        # Only a WAL database refuses to open without locks.
        if os.path.exists(self.address + "-wal") or _probe(self.address, "mode=ro&nolock=1") != "SQLITE_CANTOPEN":
            return "mode=ro"
        self._unlocked_state = self._file_state()
        return "immutable=1"

    def _file_state(self) -> tuple[int, int]:
        stat = os.stat(self.address)
        return stat.st_size, stat.st_mtime_ns

    def _check_still_immutable(self) -> None:
        """An immutable read takes no lock, so a host that starts meanwhile can change pages beneath it."""
        if self._unlocked_state and self._unlocked_state != self._file_state():
            raise StoreChanged(self.name, "was written to while it was being read", "Run the command again.")

    def _connect(self) -> sqlite3.Connection:
        connection = connect(self.address, self._read_mode())
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
                raise
            return self._connect_to_copy()
        return connection

    def _connect_to_copy(self) -> sqlite3.Connection:
        """Read a private copy of a database whose writer died during a commit, because rolling that back is a write."""
        import shutil
        import tempfile

        copy = os.path.join(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "copy")
        for suffix in ("", "-journal"):
            shutil.copyfile(self.address + suffix, copy + suffix)
        return connect(copy, "mode=rw")

    def _query(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[tuple[Any, ...]]:
        return chain.from_iterable(self._batches(sql, parameters))

    def _batches(self, sql: str, parameters: Sequence[Any]) -> Iterator[list[tuple[Any, ...]]]:
        """Fetch a few rows at a time. Resuming a generator for each row slows the scan of a large table."""
        try:
            if self._connection is None:
                self._connection = self._connect()
            cursor = self._connection.execute(sql, parameters)
            while True:
                rows: list[tuple[Any, ...]] = []
                try:
                    rows.extend(islice(cursor, _ROWS_A_BATCH))  # The rows before an error stay in the list.
                except sqlite3.OperationalError as error:
                    if "Could not decode" not in str(error) or self._connection.text_factory is lenient_text:
                        raise
                    self._connection.text_factory = lenient_text  # slower, so only once a cell needs it
                else:
                    if not rows:
                        self._check_still_immutable()
                        return
                yield rows
        except (sqlite3.Error, OSError, UnicodeError) as error:
            if isinstance(error, sqlite3.Error):
                self._check_still_immutable()
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> ConvdoctorError:
        if "locked" in str(error):
            return StoreInUse(self.name, "is locked by another program", "Try again when that has finished.")
        if "malformed" in str(error) or "not a database" in str(error):
            advice = "Restore a backup, or salvage a copy with the `.recover` command of `sqlite3`."
            return UnreadableStore(self.name, f"is a damaged SQLite database ({error})", advice)
        return UnreadableStore(self.name, f"cannot be read ({error})", "Check the permissions of it and its folder.")

    def _read_tables(self) -> Iterable[Table]:
        listed = list(self._query("SELECT name, coalesce(sql, '') FROM sqlite_master WHERE type = 'table'"))
        virtual = tuple(f"{name}_" for name, sql in listed if sql.upper().startswith("CREATE VIRTUAL"))
        for name, sql in listed:
            if f"{name}_" in virtual or name.startswith("sqlite_"):
                continue
            if name.startswith(virtual) and name.endswith(("_content", "_data", "_idx", "_docsize", "_config")):
                continue  # a search index's own storage
            info = list(self._query("SELECT name, upper(type), pk FROM pragma_table_info(?)", [name]))
            columns = {column: declared for column, declared, _ in info}
            key = tuple(column for column, _, rank in sorted(info, key=lambda item: item[2]) if rank)
            has_rowid = "WITHOUT" not in sql.rpartition(")")[2].upper() and "rowid" not in map(str.lower, columns)
            aliased = len(key) == 1 and columns[key[0]] == "INTEGER"
            hidden = ("rowid",) if has_rowid and not aliased else ()
            yield Table(name, columns, key or hidden, hidden)

    def _select(
        self, table: Table, columns: Sequence[str], where: Mapping[str, Any], order: Sequence[str], tail: str = ""
    ) -> Iterator[Row]:
        condition, parameters = equal_to(where)
        terms = [quoted(c.removesuffix(" DESC")) + (" DESC" if c.endswith(" DESC") else "") for c in order]
        ordering = f"ORDER BY {', '.join(terms)}" if terms else ""
        sql = f"SELECT {', '.join(map(quoted, columns))} FROM {_source(table)} WHERE {condition} {ordering} {tail}"
        return map(dict, map(zip, repeat(columns), self._query(sql, parameters)))

    def _distinct(self, table: Table, columns: Sequence[str], where: Mapping[str, Any]) -> list[Key]:
        condition, parameters = equal_to(where)
        sql = f"SELECT DISTINCT {', '.join(map(quoted, columns))} FROM {_source(table)} WHERE {condition}"
        return list(self._query(f"{sql} ORDER BY 1", parameters))

    def _newest(
        self, table: Table, columns: Sequence[str], by: Sequence[str], order: str, where: Mapping[str, Any]
    ) -> Iterator[Row]:
        """Beside `max`, SQLite takes the other columns from the row that has the maximum."""
        (condition, parameters), groups = equal_to(where), ", ".join(map(quoted, by))
        sql = (
            f"SELECT {', '.join(map(quoted, columns))}, max({quoted(order)}) FROM {_source(table)} "
            f"WHERE {condition} GROUP BY {groups} ORDER BY {groups}"
        )
        return map(dict, map(zip, repeat(columns), self._query(sql, parameters)))

    def _with_keys(
        self, table: Table, columns: Sequence[str], by: Sequence[str], keys: Sequence[Key], size_of: str | None = None
    ) -> Iterator[Row]:
        given = [[bound(value) for value in key] for key in keys]
        values = ", ".join(f"({', '.join(placeholder for placeholder, _ in key)})" for key in given)
        wanted = ", ".join(f"length(t.{quoted(c)})" if c == size_of else f"t.{quoted(c)}" for c in columns)
        joint = " AND ".join(f"t.{quoted(column)} IS k.column{number}" for number, column in enumerate(by, 1))
        sql = f"SELECT {wanted} FROM (VALUES {values}) k CROSS JOIN {_source(table)} t ON {joint}"
        rows = self._query(sql, [parameter for key in given for _, parameter in key])
        return map(dict, map(zip, repeat(columns), rows))

    @cached_property
    def views(self) -> Collection[str]:
        return [name for (name,) in self._query("SELECT name FROM sqlite_master WHERE type = 'view'")]

    def query_of(self, name: str) -> str:
        return f"SELECT * FROM {quoted(name)}"

    def _columns_of_query(self, name: str, subquery: str) -> dict[str, str]:
        sql = f"SELECT * FROM {subquery} LIMIT 0"
        list(self._query(sql))  # This connects, and turns a failure into our own error.
        assert self._connection is not None
        return {column[0]: "" for column in self._connection.execute(sql).description}

    def _keys_where(self, table: Table, condition: str, where: Mapping[str, Any]) -> Iterable[Key]:
        scope, parameters = equal_to(where)
        sql = f"SELECT {', '.join(map(quoted, table.key))} FROM {_source(table)} WHERE {scope} AND {condition}"
        return self._query(sql, parameters)

    def _is_true(self, table: Table, condition: str, row: Row) -> bool:
        cells = {column: bound(row.get(column)) for column in table.all_columns}
        values = ", ".join(f"{placeholder} AS {quoted(column)}" for column, (placeholder, _) in cells.items())
        sql = f"SELECT 1 FROM (SELECT {values}) AS {quoted(table.name)} WHERE {condition}"
        return bool(list(self._query(sql, [parameter for _, parameter in cells.values()])))

    def highest_used(self, table: Table, column: str) -> int:
        name = quoted(column)
        sql = f"SELECT max({name}) FROM {_source(table)} WHERE typeof({name}) = 'integer'"
        found = list(self._query(sql))
        if table.key == (column,) and list(self._query("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'")):
            found += self._query("SELECT seq FROM sqlite_sequence WHERE name = ?", [table.name])
        return max(int(value or 0) for (value,) in found)

    def references_to(self, table: str) -> list[Reference]:
        sql = (
            'SELECT m.name, f."from", f."to" FROM sqlite_master m, pragma_foreign_key_list(m.name) f '
            "WHERE m.type = 'table' AND lower(f.\"table\") = lower(?) GROUP BY m.name, f.id HAVING count(*) = 1"
        )
        key = self.tables[table].key
        return [Reference(child, column, to or key[0]) for child, column, to in self._about_table(sql, table)]

    def unique_columns(self, table: str) -> set[str]:
        sql = (
            "SELECT min(i.name) FROM pragma_index_list(?) l, pragma_index_info(l.name) i "
            'WHERE l."unique" GROUP BY l.name HAVING count(*) = 1'
        )
        return {column for (column,) in self._about_table(sql, table) if column}

    def _about_table(self, sql: str, table: str) -> list[tuple[Any, ...]]:
        """Ask about the schema only once, since a repair needs the answer for every conversation."""
        if (sql, table) not in self._schema_answers:
            self._schema_answers[sql, table] = list(self._query(sql, [table]))
        return self._schema_answers[sql, table]

    def close(self) -> None:
        if self._connection is not None and not self._borrowed:
            self._connection.close()
            self._connection = None
            self._cleanup.close()
