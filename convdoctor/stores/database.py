"""Tables and rows of any SQL database, with the patches of a planned repair laid over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from convdoctor.model.changes import RowPatch
from convdoctor.model.records import Json, JsonPath, Location, Record, dig, pointer_to
from convdoctor.stores.conditions import CONDITIONS, OneOf, sort_key
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import try_loads

Row: TypeAlias = dict[str, Any]
Key: TypeAlias = tuple[Any, ...]

_NAMES_A_QUERY = 500


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Table(NamedTuple):
    name: str
    columns: dict[str, str]
    """Each column's declared type, in upper case."""
    key: tuple[str, ...]
    """What identifies a row. Empty if nothing does, and then the table cannot be written."""
    hidden: tuple[str, ...] = ()
    """Undeclared columns that rows carry too: SQLite's `rowid`, which gives the order of insertion."""
    query: str = ""
    """The SQL that gives the rows, if this is no table of the database. Such rows cannot be written."""

    @property
    def all_columns(self) -> tuple[str, ...]:
        return (*self.columns, *self.hidden)

    def has(self, *columns: str) -> bool:
        return all(column in self.columns for column in columns)

    def key_of(self, row: Mapping[str, Any]) -> Key:
        return tuple(row[column] for column in self.key)


class Reference(NamedTuple):
    """A foreign key of one column."""

    table: str
    column: str
    to_column: str


class Unreadable(NamedTuple):
    """A table that exists, but whose rows cannot be read."""

    table: Table
    cause: str
    next_step: str


class Database(ABC):
    """A database.

    Hosts read it only through these methods, so that they see a plan's patches before they are written.
    """

    def __init__(self, name: str, address: str) -> None:
        self.name = name
        """The name to show to people. It never holds a password."""
        self.address = address
        self.patches: list[RowPatch] = []
        self._overlay: dict[str, dict[Key, Row | None]] = {}
        self._indexes: dict[tuple[str, tuple[str, ...]], dict[Key, list[Row]]] = {}
        self.backup_scope: dict[str, Sequence[str]] = {}
        """Columns for each table. A PostgreSQL backup holds the rows that agree with a patched row in these columns."""
        self.advisory_lock_of: dict[str, Callable[[Mapping[str, Any]], int]] = {}
        """For each table whose host takes an advisory lock while it writes, a function from a row to that lock's
        number.
        """
        self.provisional: dict[tuple[str, str], range] = {}
        """The temporary numbers of planned rows, by table and column.

        The database gives them real ones when it writes.
        """

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in self._read_tables()}

    @abstractmethod
    def _read_tables(self) -> Iterable[Table]: ...

    @abstractmethod
    def _select(
        self, table: Table, columns: Sequence[str], where: Mapping[str, Any], order: Sequence[str], tail: str = ""
    ) -> Iterator[Row]:
        """Yield rows as they are stored, without patches.

        An order column may end in ` DESC`. `tail` is a LIMIT clause.
        """

    @abstractmethod
    def _distinct(self, table: Table, columns: Sequence[str], where: Mapping[str, Any]) -> list[Key]: ...

    @abstractmethod
    def _newest(
        self, table: Table, columns: Sequence[str], by: Sequence[str], order: str, where: Mapping[str, Any]
    ) -> Iterator[Row]:
        """Do what `newest` does, without patches."""

    @abstractmethod
    def _with_keys(
        self, table: Table, columns: Sequence[str], by: Sequence[str], keys: Sequence[Key], size_of: str | None = None
    ) -> Iterator[Row]:
        """Fetch the stored rows in one query.

        In place of the cell `size_of`, each row has that cell's size in bytes.
        """

    @abstractmethod
    def highest_used(self, table: Table, column: str) -> int:
        """Return the largest integer that the column holds or, where the database counts, has ever held."""

    @abstractmethod
    def references_to(self, table: str) -> list[Reference]: ...

    @abstractmethod
    def unique_columns(self, table: str) -> set[str]:
        """Return columns that are unique by themselves."""

    @property
    @abstractmethod
    def views(self) -> Collection[str]:
        """The names of the views. They are read only if they are named, through `add_query`."""

    @abstractmethod
    def query_of(self, name: str) -> str:
        """Return the SQL that selects all of a table or a view."""

    def filtered(self, query: str, alias: str, condition: str) -> str:
        """Return a query with a user's condition added. The line breaks end any comment in either."""
        return f"SELECT * FROM (\n{query}\n) AS {quoted(alias)} WHERE (\n{condition}\n)"

    def add_query(self, name: str, query: str, order: Sequence[str]) -> None:
        """Let the rows of a query be read like a table. It runs only as a subquery, so it cannot write."""
        if name not in self.tables or self.tables[name].query != query:
            columns = self._columns_of_query(name, f"(\n{query}\n)")
            key = ("id",) if "id" in columns else tuple(column for column in order if column in columns)
            self.tables[name] = Table(name, columns, key, query=query)

    @abstractmethod
    def _columns_of_query(self, name: str, subquery: str) -> dict[str, str]: ...

    def check_condition(self, table: str, condition: str) -> None:
        """Raise `UnreadableStore` if the database does not take a user's condition on this table."""
        query = self.filtered(self.query_of(table), table.rpartition(".")[2], condition)
        self._columns_of_query("", f"(\n{query}\n)")

    def keys_failing(self, table: str, condition: str, where: Mapping[str, Any]) -> set[Key]:
        """Return the keys of those rows of `where` for which a user's SQL condition is not true."""
        schema = self.tables[table]
        failing = f"NOT coalesce((\n{condition}\n), false)"
        keys = set(self._keys_where(schema, failing, where)).difference(self._overlay.get(table, ()))
        return keys | {
            schema.key_of(row) for row in self._changed(schema, where) if self._is_true(schema, failing, row)
        }

    @abstractmethod
    def _keys_where(self, table: Table, condition: str, where: Mapping[str, Any]) -> Iterable[Key]: ...

    @abstractmethod
    def _is_true(self, table: Table, condition: str, row: Row) -> bool:
        """Evaluate a condition for a row that is only planned."""

    def is_counted(self, table: str, column: str) -> bool:
        """Tell whether a sequence gives the column its values."""
        return False

    def set_aside_unreadable(self) -> list[Unreadable]:
        """Take the tables that cannot be read out of `tables`, and return them."""
        return []

    def time_zone(self) -> tzinfo:
        """Return the zone in which the database fills in the current time."""
        return UTC

    def ancestors_of(self, table: str) -> Collection[str]:
        """Return the tables that it inherits from, which give its rows too."""
        return ()

    def hidden_rows(self, table: str) -> bool:
        """Tell whether a policy may keep some of the table's rows from us."""
        return False

    @abstractmethod
    def close(self) -> None:
        """Give the connection back. Reading again reconnects."""

    def rows(
        self,
        table: str,
        where: Mapping[str, Any] | None = None,
        order: Sequence[str] = (),
        *,
        columns: Sequence[str] | None = None,
        descending: bool = False,
        limit: int | None = None,
    ) -> Iterator[Row]:
        """Yield rows whose columns equal the values in `where`, or meet its `OneOf` and `Range` conditions.

        Rows that are to be patched need their key among `columns`.
        """
        schema, where = self.tables[table], where or {}
        wanted = list(columns or (*schema.columns, *schema.hidden))
        ordering = [f"{column} DESC" for column in order] if descending else order
        if table not in self._overlay:
            return self._select(schema, wanted, where, ordering, "" if limit is None else f"LIMIT {limit:d}")
        wanted = list(dict.fromkeys([*wanted, *schema.key, *order]))
        if limit is None:
            stored = list(self._select(schema, wanted, where, order))
        else:  # each patch may hide one stored row
            stored = list(self._select(schema, wanted, where, ordering, f"LIMIT {limit + len(self._overlay[table]):d}"))
            stored = stored[::-1] if descending else stored
        rows = self._patched(schema, stored, self._changed(schema, where), order)
        return iter((rows[::-1] if descending else rows)[:limit])

    def first(self, table: str, where: Mapping[str, Any] | None = None) -> Row | None:
        return next(self.rows(table, where, limit=1), None)

    def distinct(self, table: str, columns: Sequence[str], where: Mapping[str, Any] | None = None) -> list[Key]:
        """List the distinct values as they are stored.

        Patches do not matter, since a repair adds and removes no conversation.
        """
        return self._distinct(self.tables[table], columns, where or {})

    def sorted_values(self, table: str, column: str) -> list[Any]:
        """Return the column's values except NULL, in the order that a `Range` uses."""
        return [value for (value,) in self.distinct(table, [column]) if value is not None]

    def groups(
        self,
        table: str,
        by: str,
        order: Sequence[str],
        only: Collection[str] | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> Iterator[tuple[Any, list[Row]]]:
        """Yield the rows of each value of `by`, with one group in memory at a time. `only` holds values as text."""
        schema, where = self.tables[table], where or {}
        self.backup_scope[table] = [by]
        for condition in [where] if only is None else self.among(table, by, only, where):
            stored = self._select(schema, schema.all_columns, condition, [by, *order])
            for value, rows in groupby(stored, itemgetter(by)):
                if only is None or str(value) in only:
                    yield value, self._patched(schema, rows, self._changed(schema, {**where, by: value}), order)

    def among(
        self, table: str, column: str, names: Collection[str], where: Mapping[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Build conditions that together choose the rows whose `column` is one of `names`.

        Each needs a query of its own.
        """
        schema, where = self.tables[table], where or {}
        if _is_text(schema, column) and "None" not in names and all(map(str.isprintable, names)):
            values: list[Any] = sorted(names)
        else:
            values = [value for (value,) in self._distinct(schema, [column], {}) if str(value) in names]
        if None in values:
            values.remove(None)
            yield {**where, column: None}
        for start in range(0, len(values), _NAMES_A_QUERY):
            yield {**where, column: OneOf(values[start : start + _NAMES_A_QUERY])}

    def with_keys(self, table: str, by: Sequence[str], keys: Sequence[Key]) -> Iterator[Row]:
        """Yield the rows whose columns `by` hold one of `keys`, in no order. One query serves hundreds of keys."""
        schema, overlay = self.tables[table], self._overlay.get(table)
        columns = list(dict.fromkeys([*schema.columns, *schema.key]))
        for start in range(0, len(keys), _NAMES_A_QUERY):
            stored = self._with_keys(schema, columns, by, keys[start : start + _NAMES_A_QUERY])
            yield from (row for row in stored if schema.key_of(row) not in overlay) if overlay else stored
        if overlay:
            for key in keys:
                yield from self._changed(schema, dict(zip(by, key, strict=True)))

    def sizes(self, table: str, by: Sequence[str], keys: Sequence[Key], column: str) -> dict[Key, int]:
        """Return the stored size in bytes of the binary `column` for each of `keys`, without fetching the cells."""
        pages = (keys[start : start + _NAMES_A_QUERY] for start in range(0, len(keys), _NAMES_A_QUERY))
        rows = (row for page in pages for row in self._with_keys(self.tables[table], [*by, column], by, page, column))
        return {tuple(row[name] for name in by): row[column] or 0 for row in rows}

    def newest(
        self,
        table: str,
        by: Sequence[str],
        order: str,
        where: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[Row]:
        """For each value of `by`, in order, yield the row with the highest `order`. It takes one query."""
        schema, where = self.tables[table], where or {}
        patched = {tuple(map(row.get, by)) for p in self.patches if p.table == table and (row := p.before or p.after)}
        for row in self._newest(schema, columns or schema.all_columns, by, order, where):
            if patched and tuple(map(row.get, by)) in patched:
                group = {**where, **{column: row[column] for column in by}}
                yield from self.rows(table, group, [order], columns=columns, descending=True, limit=1)
            else:
                yield row

    @property
    def schemas(self) -> list[str]:
        """What the tables' names begin with: `NAME.` for a PostgreSQL schema other than `public`, else nothing."""
        return list(dict.fromkeys(name[: name.rfind(".") + 1] for name in self.tables))

    def has_tables(self, columns_by_table: Mapping[str, Sequence[str]], schema: str = "") -> bool:
        for name, columns in columns_by_table.items():
            table = self.tables.get(schema + name)
            if table is None or not table.has(*columns):
                return False
        return True

    def values(self, table: str, column: str, prefix: str = "") -> list[str]:
        """Return `[prefix]` if the column has that value, and otherwise all its values that begin with it, as text."""
        if prefix and self._holds(self.tables[table], column, prefix):
            return [prefix]
        return [str(value) for (value,) in self.distinct(table, [column]) if str(value).startswith(prefix)]

    def _holds(self, table: Table, column: str, text: str) -> bool:
        return _is_text(table, column) and any(self._select(table, [column], {column: text}, (), "LIMIT 1"))

    def _changed(self, table: Table, where: Mapping[str, Any]) -> list[Row]:
        """Find the patched rows that match.

        They are indexed, since a repair of thousands of conversations asks for each.
        """
        conditions = {column: value for column, value in where.items() if isinstance(value, CONDITIONS)}
        if conditions:
            rows = self._changed(table, {column: where[column] for column in where if column not in conditions})
            return [row for row in rows if all(each.holds(row.get(c)) for c, each in conditions.items())]
        columns = tuple(where)
        if (table.name, columns) not in self._indexes:
            index = self._indexes[table.name, columns] = {}
            for row in filter(None, self._overlay.get(table.name, {}).values()):
                index.setdefault(tuple(map(row.get, columns)), []).append(row)
        return self._indexes[table.name, columns].get(tuple(where.values()), [])

    def _patched(self, table: Table, stored: Iterable[Row], changed: list[Row], order: Sequence[str]) -> list[Row]:
        if not (overlay := self._overlay.get(table.name)):
            return list(stored)
        rows = [row for row in stored if table.key_of(row) not in overlay] + changed
        return sorted(rows, key=lambda row: [sort_key(row.get(column)) for column in order]) if changed else rows

    def patch(self, patches: Iterable[RowPatch]) -> None:
        """Lay patches over the rows, one after another. An update's `after` holds every column."""
        self._indexes.clear()
        for patch in patches:
            table = self.tables[patch.table]
            overlay = self._overlay.setdefault(patch.table, {})
            if patch.before is not None:
                overlay[table.key_of(patch.before)] = None
            if patch.after is not None:
                overlay[table.key_of(patch.after)] = dict.fromkeys([*table.columns, *table.hidden]) | dict(patch.after)
            self.patches.append(patch)

    def lay(self, patches: Sequence[RowPatch]) -> None:
        self.patches = []
        self._overlay = {}
        self.patch(patches)

    def fresh_integer(self, table: str, column: str) -> int:
        """Return a temporary value for a counter. The writer replaces it once it has the database's lock."""
        given = self.provisional.get((table, column))
        number = given.stop if given else self.highest_used(self.tables[table], column) + 1
        self.provisional[table, column] = range(given.start if given else number, number + 1)
        return number

    def update(self, table: str, row: Mapping[str, Any], values: Mapping[str, Any], note: str = "") -> RowPatch:
        return RowPatch(self.address, table, row, {**row, **values}, note)

    def delete(self, table: str, row: Mapping[str, Any], note: str = "") -> RowPatch:
        return RowPatch(self.address, table, row, None, note)

    def insert(self, table: str, row: Mapping[str, Any], note: str = "") -> RowPatch:
        """Make the patch that inserts a row.

        `row` must hold its key, and the columns that it lacks take their defaults.
        """
        return RowPatch(self.address, table, None, row, note)


def _is_text(table: Table, column: str) -> bool:
    return any(word in table.columns.get(column, "") for word in ("TEXT", "CHAR"))


def cell_bytes(cell: str | bytes) -> bytes:
    """Return a cell's bytes. Text that is not UTF-8 was read with surrogate escapes, and so gets its old bytes back."""
    return cell if isinstance(cell, bytes) else cell.encode("utf-8", "surrogateescape")


def like_cell(cell: object, text: bytes) -> str | bytes:
    """Convert new JSON text to the type of the cell that it replaces."""
    return text if isinstance(cell, bytes) else text.decode("utf-8", "surrogateescape")


class RowRecord(Record):
    """A row as a record. Its value is the JSON in `column`, or else whatever the host makes of the whole row."""

    __slots__ = ("column", "database", "row", "table")

    def __init__(self, database: Database, table: str, row: Row, value: Json, column: str | None = None) -> None:
        self.database = database
        self.table = table
        self.row = row
        self._value = value
        self.column = column

    def locate(self, path: JsonPath = ()) -> Location:
        key = self.database.tables[self.table].key_of(self.row)
        shown = key[0] if len(key) == 1 and isinstance(key[0], int) else "|".join(map(str, key))
        return Location(self.database.name, None, self.table, shown, pointer_to(path))

    def verbatim(self, path: JsonPath) -> bytes | None:
        cell = self.row[self.column] if self.column else None
        # A host may have put something else in the value than the cell holds.
        if isinstance(cell, str | bytes) and dig(try_loads(cell), path) == dig(self._value, path):
            return JsonText(cell_bytes(cell)).at(path)
        return None
