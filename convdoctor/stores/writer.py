"""The steps by which one file or database takes its patches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from convdoctor.errors import HEAL_ON_THE_WIRE, ChangeForbidden, ConvdoctorError, RowsRefused, StoreChanged
from convdoctor.model.changes import Patch, RowPatch
from convdoctor.stores.database import Database
from convdoctor.stores.view import View


class Writer(ABC):
    """Writes one store.

    The methods are called in this order: `begin`, `back_up`, `stage`, `commit`, `settle`. `clear_up` and `close` are
    always called last. The store is untouched until `commit`, which changes it all at once or not at all.
    """

    name: str
    address: str
    patches: Sequence[Patch]
    backup_suffix = ""
    may_fail_halfway = False
    """A `commit` that raises may still have taken effect, as when a server's answer is lost."""

    def holders(self) -> list[str]:
        """Return the processes that visibly use the store."""
        return []

    def work_beside_holders(self, they_only_append: bool) -> bool:
        """For `--force`, arrange to write so that nothing that those processes write is lost.

        Return False if that fails.
        """
        return True

    @abstractmethod
    def begin(self) -> None:
        """Take the store's own write lock, and check that the plan still applies."""

    @abstractmethod
    def back_up(self, path: Path) -> None:
        """Write a durable, owner-only backup to a new file."""

    @abstractmethod
    def stage(self, view: View) -> None:
        """Prepare the new state, and make `view` read it."""

    @abstractmethod
    def commit(self) -> None: ...

    def settle(self, keep_in: Path) -> list[str]:
        """Make the commit durable, and save in `keep_in` what raced with it. Returns what the user must be told."""
        return []

    @abstractmethod
    def close(self) -> None:
        """Release everything, and discard what was staged but not committed."""

    def close_files(self) -> None:  # noqa: B027 - only a file has any
        """Close what is open until it is needed again, so that any number of files can be written in one run."""

    def clear_up(self) -> None:  # noqa: B027 - only a file leaves anything
        """Remove any copy of the old content from beside the store. If that fails, recovery does it."""

    def leave_for_recovery(self) -> None:  # noqa: B027 - only a file leaves anything
        """Make `close` keep whatever shows that nothing was committed.

        This is called if the journal could not be closed.
        """

    def facts(self) -> dict[str, Any]:
        """Return what the journal needs beside the patches, to recover and to undo."""
        return {}


def forbidden_by_database(name: str, cause: str) -> ChangeForbidden:
    advice = (
        "A constraint or trigger forbids this change. If the bad rows may be deleted instead, "
        "`repair --quarantine --conversation ID` does that and keeps them for undo."
    )
    return ChangeForbidden(name, cause, f"{advice} {HEAL_ON_THE_WIRE}")


class DatabaseWriter(Writer):
    """Applies row patches in one transaction, each on the condition that the row is still as it was read."""

    patches: Sequence[RowPatch]
    may_fail_halfway = True

    def __init__(self, database: Database) -> None:
        self.database = database
        self.patches = database.patches
        self.name = database.name
        self.address = database.address
        self.conversations: Sequence[Sequence[int]] = ()
        """For each conversation, the indexes of its patches."""
        self._notes: list[str] = []

    @abstractmethod
    def _next_numbers(self, table: str, column: str, how_many: int) -> Sequence[int]:
        """Draw values for a counter from the database itself, within the transaction."""

    def number_new_rows(self, staged: Database) -> None:
        """Replace the plan's stand-ins: the host may have drawn those numbers since."""
        for (table, column), given in self.database.provisional.items():
            rows = [patch.after for patch in self.patches if patch.table == table and not patch.before and patch.after]
            used = sorted({row[column] for row in rows if type(row.get(column)) is int and row[column] in given})
            if not used or (column in staged.tables[table].hidden and column not in staged.tables[table].key):
                continue
            real = dict(zip(used, self._next_numbers(table, column, len(used)), strict=True))
            users = [(r.table, r.column) for r in staged.references_to(table) if r.to_column == column]
            for name, field in [(table, column), *users]:
                self.patches = [_with_numbers(p, field, real) if p.table == name else p for p in self.patches]

    def settle(self, keep_in: Path) -> list[str]:
        return self._notes

    @abstractmethod
    def _execute(self, sql: str) -> object: ...

    @abstractmethod
    def _insert(self, table: str, row: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _update(self, table: str, key: Mapping[str, Any], values: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _delete(self, table: str, key: Mapping[str, Any]) -> None: ...

    def _run_deferred_checks(self) -> None:
        """Run the constraints and triggers that would otherwise wait for the commit."""

    def apply(self, staged: Database) -> None:
        """Apply the patches. `staged` reads through the open transaction."""
        self._execute("SAVEPOINT before_patches")
        try:
            self._apply_some(staged, range(len(self.patches)))
        except (RowsRefused, StoreChanged) as error:
            with suppress(ConvdoctorError):  # A trigger of SQLite's may have ended the whole transaction.
                error.refusals = self._try_each_conversation(staged)
            raise

    def _apply_some(self, staged: Database, indexes: Iterable[int]) -> None:
        for index in indexes:
            try:
                self._apply_one(staged, self.patches[index])
            except (RowsRefused, StoreChanged) as error:
                error.patches = [self.database.patches[index]]  # This is the plan's patch, without the real keys.
                raise
        self._run_deferred_checks()

    def _try_each_conversation(self, staged: Database) -> list[ConvdoctorError]:
        """Find all the conversations that fail, so that one more attempt is enough for the others."""
        refusals: list[ConvdoctorError] = []
        for indexes in self.conversations:
            self._execute("ROLLBACK TO before_patches")
            try:
                self._apply_some(staged, indexes)
            except (RowsRefused, StoreChanged) as error:
                error.patches = [self.database.patches[index] for index in indexes]
                refusals.append(error)
        return refusals

    def _apply_one(self, staged: Database, patch: RowPatch) -> None:
        if mismatch := why_stale(staged, patch):
            raise StoreChanged(self.name, mismatch, "Run the command again.")
        if patch.before is None:
            self._insert(patch.table, _insertable(staged, patch.table, patch.after or {}))
        elif patch.after is None:
            self._delete(patch.table, _key(staged, patch.table, patch.before))
        elif values := changed_columns(patch):
            self._update(patch.table, _key(staged, patch.table, patch.before), values)


def _with_numbers(patch: RowPatch, column: str, real: Mapping[int, int]) -> RowPatch:
    before, after = (
        {**row, column: real[row[column]]} if row and row.get(column) in real else row
        for row in (patch.before, patch.after)
    )
    return patch._replace(before=before, after=after)


def _key(database: Database, table: str, row: Mapping[str, Any]) -> dict[str, Any]:
    return {column: row[column] for column in database.tables[table].key}


def _insertable(database: Database, table: str, row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values to insert. A row gets its old `rowid` back, unless another has taken it since."""
    hidden = database.tables[table].hidden
    taken = {column for column in hidden if column in row and database.first(table, {column: row[column]})}
    return {column: value for column, value in row.items() if column not in taken}


def changed_columns(patch: RowPatch) -> dict[str, Any]:
    before = patch.before or {}
    return {
        column: value
        for column, value in (patch.after or {}).items()
        if column not in before or differ(before[column], value) or type(before[column]) is not type(value)
    }


def differ(one: object, other: object) -> bool:
    """Compare two values, counting NaN as equal to itself."""
    return one != other and (one == one or other == other)


def why_stale(database: Database, patch: RowPatch) -> str | None:
    """Return the reason why the database is not in the state that `patch` starts from, or None if it is.

    An update checks only the columns that it changes, because a trigger may have touched the others.
    """
    table = database.tables.get(patch.table)
    if table is None or not table.has(*{*(patch.before or ()), *(patch.after or ())} - set(table.hidden)):
        return f"table {patch.table} no longer has the same columns"
    old_key = _key(database, patch.table, patch.before) if patch.before else None
    new_key = _key(database, patch.table, patch.after) if patch.after else None
    if new_key and new_key != old_key and database.first(patch.table, new_key):
        return f"another row of {patch.table} has taken the key {'|'.join(map(str, new_key.values()))}"
    if patch.before is None or old_key is None:
        return None
    row = database.first(patch.table, old_key)
    checked = changed_columns(patch) if patch.after else set(patch.before) - set(table.hidden)
    if row is None or any(differ(row[column], patch.before.get(column)) for column in checked):
        return f"row {'|'.join(map(str, old_key.values()))} of {patch.table} has changed"
    return None
