"""Reading PostgreSQL databases, in a read-only transaction. Cells are values that JSON can hold, or bytes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta, timezone, tzinfo
from functools import cached_property, partial
from itertools import count, repeat
from typing import Any

from convdoctor.errors import StoreInUse, UnreadableStore, WriteFailed
from convdoctor.model.changes import RowPatch
from convdoctor.stores.addresses import DATABASES_REACHED
from convdoctor.stores.conditions import CONDITIONS
from convdoctor.stores.database import Database, Key, Reference, Row, Table, Unreadable, quoted
from convdoctor.stores.postgres_catalog import ROW_ORDER, Column, Relation, read_catalog
from convdoctor.stores.postgres_connection import Connection, connect, is_lock_conflict, reason

_PLACE_ON_DISK = "((t.ctid::text::point)[0] * 65536 + (t.ctid::text::point)[1])::bigint"
_cursor_numbers = count()

# Our own transactions run in UTC, and `reset_val` is the zone that the application's sessions start with.
_UTC_OFFSET = """SELECT extract(epoch FROM (now() AT TIME ZONE reset_val) - (now() AT TIME ZONE 'UTC'))::int
FROM pg_settings WHERE name = 'TimeZone'"""
_VIEWS = """SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"""
_TYPE_NAMES = "SELECT format_type(oid, NULL) FROM unnest($1::oid[]) WITH ORDINALITY t(oid, rank) ORDER BY rank"
_IDENTITY = "SELECT system_identifier, current_database() FROM pg_control_system()"


class Postgres(Database):
    def __init__(self, name: str, address: str, url: str, connection: Connection | None = None) -> None:
        """If a `connection` is given, this reads what its open transaction has written."""
        super().__init__(name, address)
        self._url = url
        self._connection = connection
        self._borrowed = connection is not None

    def for_writing(self) -> tuple[Connection, Postgres]:
        """Return a new connection, and the database as seen through it."""
        connection = connect(self.name, self._url, read_only=False)
        return connection, Postgres(self.name, self.address, self._url, connection)

    def query(self, sql: str, parameters: Sequence[Any] = (), streamed: bool = False) -> Iterator[tuple[Any, ...]]:
        if self._connection is None:
            self._connection = connect(self.name, self._url, read_only=True)
        import psycopg

        try:
            name = f"convdoctor_{next(_cursor_numbers)}"
            with self._connection.cursor(name) if streamed else self._connection.cursor() as cursor:
                cursor.execute(sql, parameters or None)
                while rows := cursor.fetchmany(1000):
                    yield from rows
        except (psycopg.Error, UnicodeError) as error:
            self.close()
            if is_lock_conflict(error):
                raise StoreInUse(self.name, "is locked by another program", "Try again when it has finished.") from None
            raise UnreadableStore(self.name, f"cannot be read ({reason(error)})", "Check the server's log.") from None

    @cached_property
    def identity(self) -> str | None:
        """What identifies this database under any role, host name or port. None if the server does not tell."""
        try:
            ((cluster, database),) = self.query(_IDENTITY)
        except UnreadableStore:
            return None
        return f"{cluster}/{database}"

    @cached_property
    def relations(self) -> dict[str, Relation]:
        if self.identity and not self._borrowed:
            DATABASES_REACHED[self.identity] = self.address
        return read_catalog(self.query)

    def _read_tables(self) -> Iterable[Table]:
        return [relation.table(name) for name, relation in self.relations.items() if relation.is_granted]

    def set_aside_unreadable(self) -> list[Unreadable]:
        """Find the unreadable tables. Only a query shows a failing row policy, or an unlogged table on a standby."""
        unreadable = []
        for name, relation in self.relations.items():
            if not relation.is_granted:
                advice = "Grant this user USAGE on its schema and SELECT on all its columns."
                unreadable.append(Unreadable(relation.table(name), "may not be read by this user", advice))
                continue
            try:
                list(self.rows(name, limit=1))
            except (UnreadableStore, StoreInUse) as error:
                unreadable.append(Unreadable(self.tables.pop(name), error.cause, error.next_step))
        return unreadable

    def time_zone(self) -> tzinfo:
        ((seconds,),) = self.query(_UTC_OFFSET)
        return timezone(timedelta(seconds=seconds))

    def ancestors_of(self, table: str) -> Collection[str]:
        return self.relations[table].ancestors

    def _stored(self, table: str, column: str) -> str:
        return f"t.{quoted(column)}" if column in self.relations[table].columns else _PLACE_ON_DISK

    def _read(self, table: str, column: str) -> str:
        described = self.relations[table].columns.get(column)
        return described.reading(self._stored(table, column)) if described else _PLACE_ON_DISK

    def condition(self, table: str, where: Mapping[str, Any], parameters: list[Any]) -> str:
        """Build a WHERE condition for a table with the alias `t`, and append its values to `parameters`."""
        terms = []
        for name, value in where.items():
            column, stored = self.relations[table].columns.get(name), self._stored(table, name)
            if value is None:
                terms.append(f"{stored} IS NULL")
            elif isinstance(value, CONDITIONS):
                terms.append(value.sql(stored, partial(_placeholder, column, parameters)))
            else:
                given = _placeholder(column, parameters, value)
                terms.append(f"{stored}::text = {given}::text" if column and column.is_json else f"{stored} = {given}")
        return " AND ".join(terms) or "true"

    def _select(
        self, table: Table, columns: Sequence[str], where: Mapping[str, Any], order: Sequence[str], tail: str = ""
    ) -> Iterator[Row]:
        terms = [
            self._stored(table.name, term.removesuffix(" DESC")) + (" DESC" if term.endswith(" DESC") else "")
            for term in order
        ]
        ordering = f"ORDER BY {', '.join(terms)}" if terms else ""
        return self._rows(table.name, "SELECT", columns, where, f"{ordering} {tail}", _is_wide(where) and not tail)

    def _rows(
        self, table: str, verb: str, columns: Sequence[str], where: Mapping[str, Any], tail: str, streamed: bool
    ) -> Iterator[Row]:
        relation, parameters = self.relations[table], list[Any]()
        wanted = ", ".join(self._read(table, column) for column in columns)
        sql = f"{verb} {wanted} FROM {relation.sql} t WHERE {self.condition(table, where, parameters)} {tail}"
        return self._as_rows(table, columns, self.query(sql, parameters, streamed))

    def _as_rows(self, table: str, columns: Sequence[str], found: Iterable[tuple[Any, ...]]) -> Iterator[Row]:
        json_columns = [c for c in self.relations[table].columns.values() if c.is_json and c.name in columns]
        rows: Iterator[Row] = map(dict, map(zip, repeat(columns), found))
        return map(partial(_with_cells, json_columns), rows) if json_columns else rows

    def _distinct(self, table: Table, columns: Sequence[str], where: Mapping[str, Any]) -> list[Key]:
        rows = self._rows(table.name, "SELECT DISTINCT", columns, where, "ORDER BY 1", streamed=False)
        return [tuple(row[column] for column in columns) for row in rows]

    def _newest(
        self, table: Table, columns: Sequence[str], by: Sequence[str], order: str, where: Mapping[str, Any]
    ) -> Iterator[Row]:
        groups = ", ".join(self._stored(table.name, column) for column in by)
        ordering = f"ORDER BY {groups}, {self._stored(table.name, order)} DESC"
        return self._rows(table.name, f"SELECT DISTINCT ON ({groups})", columns, where, ordering, _is_wide(where))

    def _with_keys(
        self, table: Table, columns: Sequence[str], by: Sequence[str], keys: Sequence[Key], size_of: str | None = None
    ) -> Iterator[Row]:
        name, relation = table.name, self.relations[table.name]
        wanted = ", ".join(
            f"octet_length({self._read(name, c)})" if c == size_of else self._read(name, c) for c in columns
        )
        arrays = ", ".join(f"${number}::text[]" for number in range(1, len(by) + 1))
        joint = " AND ".join(f"t.{quoted(c)} = k.{quoted(c)}::{relation.columns[c].type}" for c in by)
        # OFFSET keeps it one index lookup for each key, where the planner might read the whole table for each batch.
        lookup = f"SELECT {wanted} FROM {relation.sql} t WHERE {joint} OFFSET 0"
        sql = f"SELECT r.* FROM unnest({arrays}) k({', '.join(map(quoted, by))}), LATERAL ({lookup}) r"
        texts = [[None if value is None else str(value) for value in values] for values in zip(*keys, strict=True)]
        return self._as_rows(name, columns, self.query(sql, texts))

    def sorted_values(self, table: str, column: str) -> list[Any]:
        """Sort by the column's own type. `distinct` sorts by its text."""
        stored, relation = self._stored(table, column), self.relations[table].sql
        sql = f"SELECT {self._read(table, column)} FROM {relation} t WHERE {stored} IS NOT NULL GROUP BY {stored}"
        return [value for (value,) in self.query(f"{sql} ORDER BY {stored}")]

    @cached_property
    def views(self) -> Mapping[str, str]:
        """Each view's name in SQL, by the name that people give it."""
        return {
            name if schema == "public" else f"{schema}.{name}": f"{quoted(schema)}.{quoted(name)}"
            for schema, name in self.query(_VIEWS)
        }

    def query_of(self, name: str) -> str:
        return f"SELECT * FROM {self.views.get(name) or self.relations[name].sql}"

    def _columns_of_query(self, name: str, subquery: str) -> dict[str, str]:
        # With a parameter, the server takes only one statement. So the user's SQL cannot end ours and begin another.
        sql = f"SELECT * FROM {subquery} t LIMIT $1"
        list(self.query(sql, [0]))  # This connects, and turns a failure into our own error.
        assert self._connection is not None
        described = self._connection.execute(sql, [0]).description or []
        types = [kind for (kind,) in self.query(_TYPE_NAMES, [[column.type_code for column in described]])]
        columns = {
            column.name: Column(column.name, kind, kind, False, False, None, True)
            for column, kind in zip(described, types, strict=True)
        }
        if name:
            self.relations[name] = Relation(subquery, columns, [], [], [], [])
        return {column.name: column.type.upper() for column in columns.values()}

    def _keys_where(self, table: Table, condition: str, where: Mapping[str, Any]) -> Iterable[Key]:
        parameters: list[Any] = []
        source = f"SELECT * FROM {self.relations[table.name].sql} AS {_alias(table)} WHERE {condition}"
        wanted = ", ".join(self._read(table.name, column) for column in table.key)
        sql = f"SELECT {wanted} FROM ({source}) t WHERE {self.condition(table.name, where, parameters)}"
        parameters.append(True)  # See `_columns_of_query`.
        return self.query(f"{sql} AND ${len(parameters)}::boolean", parameters)

    def _is_true(self, table: Table, condition: str, row: Row) -> bool:
        parameters: list[Any] = []
        values = ", ".join(
            f"({_placeholder(column, parameters, row.get(name))})::{column.declared} AS {quoted(name)}"
            for name, column in self.relations[table.name].columns.items()
        )
        return bool(
            list(self.query(f"SELECT 1 FROM (SELECT {values}) AS {_alias(table)} WHERE {condition}", parameters))
        )

    def highest_used(self, table: Table, column: str) -> int:
        relation = self.relations[table.name]
        ((highest,),) = self.query(f"SELECT max({self._stored(table.name, column)}) FROM {relation.sql} t")
        return max(highest or 0, self.last_drawn(table.name, column) or 0)

    def last_drawn(self, table: str, column: str) -> int | None:
        """Return the number that the column's sequence last gave, if it has one that we may see."""
        described = self.relations[table].columns.get(column)
        if not described or not described.sequence:
            return None
        sql = (
            "SELECT coalesce(pg_sequence_last_value($1::oid::regclass), 0) "
            "WHERE has_sequence_privilege($1::oid, 'SELECT, USAGE')"
        )
        return max((number for (number,) in self.query(sql, [described.sequence])), default=None)

    def is_counted(self, table: str, column: str) -> bool:
        described = self.relations[table].columns.get(column)
        return bool(described and described.sequence)

    def hidden_rows(self, table: str) -> bool:
        if self.tables[table].query:
            return False
        return list(self.query("SELECT row_security_active($1::text)", [self.relations[table].sql])) == [(True,)]

    def references_to(self, table: str) -> list[Reference]:
        keys = self.relations[table].referrers
        return [Reference(k.child, k.columns[0], k.to_columns[0]) for k in keys if k.child and len(k.columns) == 1]

    def unique_columns(self, table: str) -> set[str]:
        return {columns[0] for columns in self.relations[table].unique if len(columns) == 1}

    def patch(self, patches: Iterable[RowPatch]) -> None:
        """Lay patches in the form in which they will read back, since the server reformats JSON, times and UUIDs."""
        super().patch(map(self._as_stored, patches))

    def lay(self, patches: Sequence[RowPatch]) -> None:
        super().lay([])
        super().patch(patches)

    def _as_stored(self, patch: RowPatch) -> RowPatch:
        if patch.table not in self.relations:
            return patch
        before, after = patch.before or {}, patch.after or {}
        if before and after and self.tables[patch.table].hidden and before.get(ROW_ORDER) != after.get(ROW_ORDER):
            cause = f"no column of {patch.table} gives the order of its rows"
            raise WriteFailed(self.name, cause, "Name one with --column order=NAME.")
        return patch._replace(
            before=patch.before and self._respelt(patch.table, before),
            after=patch.after and self._respelt(patch.table, after),
        )

    def _respelt(self, table: str, row: Mapping[str, Any]) -> Row:
        columns = [c for c in self.relations[table].columns.values() if not c.is_plain and row.get(c.name) is not None]
        if not columns:
            return dict(row)
        wanted = ", ".join(column.reading(column.writing(f"${i}")) for i, column in enumerate(columns, 1))
        try:
            (values,) = self.query(f"SELECT {wanted}", [column.parameter(row[column.name]) for column in columns])
        except UnreadableStore as error:
            cause = error.cause.replace("cannot be read", f"table {table} cannot hold the repaired row")
            raise WriteFailed(self.name, cause, "Try --quarantine.") from None
        pairs = zip(columns, values, strict=True)
        return {**row, **{column.name: column.cell(text) if column.is_json else text for column, text in pairs}}

    def close(self) -> None:
        if self._connection is not None and not self._borrowed:
            self._connection.close()
            self._connection = None


def _alias(table: Table) -> str:
    """Return the name by which a user's condition refers to its table."""
    return quoted(table.name.rpartition(".")[2])


def _with_cells(json_columns: Sequence[Column], row: Row) -> Row:
    for column in json_columns:
        row[column.name] = column.cell(row[column.name])
    return row


def _placeholder(column: Column | None, parameters: list[Any], value: Any) -> str:
    parameters.append(column.parameter(value) if column else value)
    return column.writing(f"${len(parameters)}") if column else f"${len(parameters)}"


def _is_wide(where: Mapping[str, Any]) -> bool:
    """Tell whether the condition may choose more rows than should be in memory at once."""
    return not where or any(isinstance(value, CONDITIONS) for value in where.values())
