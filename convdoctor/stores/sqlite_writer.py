"""Applying patches to a SQLite database in one transaction."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from convdoctor.errors import StoreInUse, WriteFailed
from convdoctor.model.changes import RowPatch
from convdoctor.stores import disk, locks
from convdoctor.stores.database import Database, quoted
from convdoctor.stores.sqlite import Sqlite, bound, connect, equal_to, lenient_text
from convdoctor.stores.sqlite_foreign_keys import ForeignKeyWatch
from convdoctor.stores.sqlite_triggers import TriggerWatch
from convdoctor.stores.view import View
from convdoctor.stores.writer import DatabaseWriter, changed_columns, forbidden_by_database

_WAL_USERS_BYTE = 128
"""Every connection to a WAL database holds a shared lock on this byte of the `-shm` file."""


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise StoreInUse(name, "is locked by another program", "Stop it, then run the command again.") from None
        cause = f"SQLite refused the write: {error}"
        if isinstance(error, sqlite3.IntegrityError):
            raise forbidden_by_database(name, cause) from None
        advice = "Check the free space, and the permissions of the file and its folder."
        raise WriteFailed(name, cause, advice) from None


def copy_database(address: str, path: Path) -> None:
    """Copy a whole database into one file. Copying the main file alone would miss what is only in the `-wal` file."""
    disk.write_new(path, [])
    with _explained(str(path)), closing(connect(address, "mode=ro")) as source:
        with closing(connect(str(path.resolve()), "mode=rw")) as copy:
            source.backup(copy)
        disk.sync_file(path)


class SqliteWriter(DatabaseWriter):
    def __init__(self, database: Database, copy: str | None = None, restoring: bool = False) -> None:
        """If a `copy` of the database is given, the patches are written there instead."""
        self._restoring = restoring
        super().__init__(database)
        self._path = copy or self.address
        self._connection: sqlite3.Connection | None = None
        self._staged = database

    def holders(self) -> list[str]:
        return locks.holders([self.address]) or self._wal_users()

    def _wal_users(self) -> list[str]:
        """Find the users of a WAL database even if their processes are hidden from us, as in another container."""
        self.database.close()
        if not Path(self.address + "-shm").exists():
            return []
        found = locks.byte_range_holder(Path(self.address + "-shm"), _WAL_USERS_BYTE)
        return [found] if found else []

    def _execute(self, sql: str, parameters: list[Any] | None = None) -> sqlite3.Cursor:
        assert self._connection
        with _explained(self.name):
            return self._connection.execute(sql, parameters or [])

    def begin(self) -> None:
        self.database.close()
        with _explained(self.name):
            self._connection = connect(self._path, "mode=rw")
        self._connection.text_factory = lenient_text
        self._execute("PRAGMA synchronous = EXTRA")
        # A cascade would delete rows that no patch names, and that undo could not bring back.
        self._execute("PRAGMA foreign_keys = OFF")
        self._execute("PRAGMA fullfsync = ON")  # on macOS, fsync stops at the drive's cache
        self._execute("BEGIN IMMEDIATE")
        self._staged = Sqlite(self.name, self.address, self._connection)
        self.number_new_rows(self._staged)

    def _next_numbers(self, table: str, column: str, how_many: int) -> Sequence[int]:
        first = self._staged.highest_used(self._staged.tables[table], column) + 1
        return range(first, first + how_many)

    def back_up(self, path: Path) -> None:
        copy_database(self.address, path)  # a second connection: backing up the one with the lock never ends

    def stage(self, view: View) -> None:
        staged = view.databases[self.address] = self._staged
        assert self._connection
        foreign_keys = ForeignKeyWatch(self._connection, staged, self.patches)
        triggers = self._triggers()
        patched = {patch.table for patch in self.patches}
        watch = TriggerWatch(self._execute, [t for t in staged.tables.values() if triggers or t.name in patched])
        self.apply(staged)
        self._notes = watch.side_effects(self.patches).accept(self.name)
        self._rebuild_search_indexes(triggers)
        foreign_keys.check(self.database.patches, self._restoring)

    def _triggers(self) -> list[str]:
        """Return the SQL of the triggers on the patched tables."""
        patched = {patch.table.lower() for patch in self.patches}
        listed = self._execute("SELECT tbl_name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        return [sql for table, sql in listed if table.lower() in patched]

    def _rebuild_search_indexes(self, triggers: list[str]) -> None:
        """A full-text index that reads its text from a patched table is corrupt unless a trigger kept it in step."""
        listing = "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%fts%'"
        for name, sql in self._execute(listing).fetchall():
            content = re.search(r"""\bcontent\s*=\s*(?:['"\[`](.+?)['"\]`]|(\w+))\s*[,)]""", sql, re.IGNORECASE)
            table = (content[1] or content[2]).lower() if content else None
            events = {self._event(patch) for patch in self.patches if patch.table.lower() == table}
            heads = [re.split(r"(?i)\bBEGIN\b", text)[0] for text in triggers if name.lower() in text.lower()]
            if not all(any(re.search(rf"(?i)\b{event}\b", head) for head in heads) for event in events):
                self._execute(f"INSERT INTO {quoted(name)} ({quoted(name)}) VALUES ('rebuild')")

    def _event(self, patch: RowPatch) -> str:
        if not patch.before or not patch.after:
            return "DELETE" if patch.before else "INSERT"
        # The undo of a run in journal format 1 may change keys, which no index's trigger expects.
        return "RENUMBER" if changed_columns(patch).keys() & self._staged.tables[patch.table].key else "UPDATE"

    def _insert(self, table: str, row: Mapping[str, Any]) -> None:
        placeholders, values = zip(*map(bound, row.values()), strict=True)
        columns = ", ".join(map(quoted, row))
        self._execute(f"INSERT INTO {quoted(table)} ({columns}) VALUES ({', '.join(placeholders)})", list(values))

    def _update(self, table: str, key: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        (assignments, new), (condition, old) = equal_to(values, "=", ", "), equal_to(key)
        self._execute(f"UPDATE {quoted(table)} SET {assignments} WHERE {condition}", new + old)

    def _delete(self, table: str, key: Mapping[str, Any]) -> None:
        condition, parameters = equal_to(key)
        self._execute(f"DELETE FROM {quoted(table)} WHERE {condition}", parameters)

    def commit(self) -> None:
        self._execute("COMMIT")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()  # rolls back what was not committed
            self._connection = None


def roll_back_hot_journal(address: str) -> None:
    """A writer killed in mid-commit leaves a journal, which only a connection that may write can roll back."""
    if Path(address + "-journal").exists():
        with _explained(address), closing(connect(address, "mode=rw")) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
