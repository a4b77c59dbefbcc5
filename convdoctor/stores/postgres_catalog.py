"""What PostgreSQL's catalog says about tables, and how their cells become plain values and back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from convdoctor.stores.database import Table, quoted

Query: TypeAlias = Callable[[str], Iterable[Sequence[Any]]]

ROW_ORDER = "rowid"
"""A hidden column: where the row lies on disk. It is the order of insertion until a row is updated."""

_INTEGERS = ("smallint", "integer", "bigint")
_PLAIN = (*_INTEGERS, "boolean", "real", "double precision", "bytea", "text", "character varying")

_COLUMNS = """
SELECT c.oid, n.nspname, c.relname, a.attname,
       format_type(CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END, NULL),
       format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attidentity = 'a',
       coalesce(
           (SELECT min(s.oid) FROM pg_depend d JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S'
            WHERE d.classid = 'pg_class'::regclass AND d.refobjid = c.oid AND d.refobjsubid = a.attnum),
           (SELECT min(s.oid) FROM pg_attrdef f
            JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
            JOIN pg_class s ON s.oid = d.refobjid AND s.relkind = 'S'
            WHERE f.adrelid = c.oid AND f.adnum = a.attnum)),
       has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
JOIN pg_type t ON t.oid = a.atttypid
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
ORDER BY n.nspname <> 'public', n.nspname, c.relname, a.attnum
"""
_NAMES = """ARRAY(SELECT a.attname::text FROM unnest({numbers}) WITH ORDINALITY k(number, rank)
JOIN pg_attribute a ON a.attrelid = {table} AND a.attnum = k.number ORDER BY k.rank)"""
_UNIQUE = f"""
SELECT indrelid, {_NAMES.format(numbers="(indkey::int2[])[0:indnkeyatts - 1]", table="indrelid")} FROM pg_index
WHERE indisunique AND indpred IS NULL AND indexprs IS NULL ORDER BY NOT indisprimary, indnkeyatts, indexrelid
"""
_FOREIGN_KEYS = f"""
SELECT confrelid, conrelid, conrelid::regclass::text, conname, pg_get_constraintdef(oid),
       {_NAMES.format(numbers="conkey", table="conrelid")}, {_NAMES.format(numbers="confkey", table="confrelid")}
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
"""
_INHERITANCE = "SELECT inhrelid, inhparent FROM pg_inherits ORDER BY inhrelid, inhseqno"


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return False
    return True


class Column(NamedTuple):
    """A column. Numbers, booleans, text and bytes are read as such, and every other type is read as text."""

    name: str
    type: str
    """The underlying type, without a length."""
    declared: str
    not_null: bool
    always_generated: bool
    sequence: int | None
    is_granted: bool
    """The user may read it, by a grant on the table or on the column."""

    @property
    def is_plain(self) -> bool:
        return self.type in _PLAIN

    @property
    def is_json(self) -> bool:
        return self.type in ("json", "jsonb")

    @property
    def _is_json_array(self) -> bool:
        return self.type in ("json[]", "jsonb[]")

    def reading(self, expression: str) -> str:
        if self._is_json_array:
            return f"to_json({expression})::text"
        return expression if self.is_plain else f"({expression})::text"

    def writing(self, placeholder: str) -> str:
        if not self._is_json_array:
            return placeholder if self.is_plain else f"{placeholder}::text::{self.declared}"
        items = f"ARRAY(SELECT json_array_elements({placeholder}::text::json))::{self.type}"
        return f"CASE WHEN {placeholder}::text IS NOT NULL THEN {items} END"

    def cell(self, text: str | None) -> str | None:
        """Convert a value to a cell.

        A JSON string loses its quotes unless it would then look like JSON. See `parameter`.
        """
        if text is None or not text.startswith('"'):
            return text
        bare: str = json.loads(text)
        return bare if self.parameter(bare) == text else text

    def parameter(self, cell: Any) -> Any:
        if self.is_json and isinstance(cell, str) and not _is_json(cell):
            return json.dumps(cell, ensure_ascii=False)
        return cell if self.is_plain or cell is None else str(cell)


class ForeignKey(NamedTuple):
    child: str | None
    """The table's name among those that can be read."""
    child_sql: str
    name: str
    definition: str
    columns: list[str]
    to_columns: list[str]


class Relation(NamedTuple):
    sql: str
    columns: dict[str, Column]
    unique: list[list[str]]
    """The unique keys, with the primary key first."""
    referrers: list[ForeignKey]
    ancestors: list[str]
    """The tables that it inherits from, the nearest first."""
    partitions: list[str]
    """The tables that inherit from it and add no column. They are read and written through it alone."""

    @property
    def is_granted(self) -> bool:
        return all(column.is_granted for column in self.columns.values())

    def table(self, name: str) -> Table:
        counters = [[column.name] for column in self.columns.values() if column.sequence]
        certain = {column.name for column in self.columns.values() if column.not_null}
        key = next((tuple(names) for names in self.unique + counters if certain.issuperset(names)), ())
        has_order = any(self.columns[column].type in _INTEGERS for column in key)
        hidden = () if has_order or ROW_ORDER in self.columns else (ROW_ORDER,)
        return Table(name, {column.name: column.type.upper() for column in self.columns.values()}, key, hidden)


def read_catalog(query: Query) -> dict[str, Relation]:
    """Read the tables, by name. A name is `schema.table`, except in the schema `public`."""
    names: dict[int, str] = {}
    relations: dict[int, Relation] = {}
    for oid, schema, table, column, *facts in query(_COLUMNS):
        if oid not in relations:
            names[oid] = table if schema == "public" else f"{schema}.{table}"
            relations[oid] = Relation(f"{quoted(schema)}.{quoted(table)}", {}, [], [], [], [])
        relations[oid].columns[column] = Column(column, *facts)
    for oid, columns in query(_UNIQUE):
        if oid in relations:
            relations[oid].unique.append(columns)
    read_through = _note_inheritance(query, names, relations)
    for parent, child, *facts in query(_FOREIGN_KEYS):
        if parent in relations:
            is_read = child in relations and relations[child].is_granted and child not in read_through
            foreign_key = ForeignKey(names[child] if is_read else None, *facts)
            relations[read_through.get(parent) or parent].referrers.append(foreign_key)
    return {names[oid]: relation for oid, relation in relations.items() if oid not in read_through}


def _note_inheritance(query: Query, names: dict[int, str], relations: dict[int, Relation]) -> dict[int, int]:
    """Fill in `ancestors` and `partitions`. Return each partition with the table that it is read through."""
    parents: dict[int, list[int]] = {}
    for child, parent in query(_INHERITANCE):
        if child in relations and parent in relations:
            parents.setdefault(child, []).append(parent)
    read_through = {}
    for child in parents:
        ancestors = list(parents[child])
        for ancestor in ancestors:
            ancestors += parents.get(ancestor, ())
        relations[child].ancestors.extend(names[ancestor] for ancestor in ancestors)
        columns = relations[child].columns.keys()
        alike = [oid for oid in ancestors if relations[oid].is_granted and relations[oid].columns.keys() == columns]
        if alike:
            read_through[child] = alike[-1]
            relations[alike[-1]].partitions.append(names[child])
    return read_through
