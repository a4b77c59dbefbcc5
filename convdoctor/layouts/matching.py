"""Checking a layout against a database, and choosing how its rows are fetched."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from convdoctor.errors import UnreadableStore
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.layouts.model import Join, Layout
from convdoctor.layouts.parsing import mistake
from convdoctor.layouts.rows import whole_column
from convdoctor.stores.database import Database, Table

_QUERY_NAME = "query"


class Matched(NamedTuple):
    layout: Layout
    """The same layout, with the tables' names as the database knows them."""
    table: TableLayout
    query: str | None


def match_tables(database: Database, layout: Layout, schema: str) -> Matched:
    table, query = _source(database, layout, schema)
    joins = {name: _join(database, layout, name, table, schema) for name in layout.joins}
    layout = replace(layout, joins=joins)
    for key, column in _columns_named(layout):
        _check_name(layout, key, "column", column, table.all_columns, table.name)
    for key, path in layout.paths_into_records():
        if name := next(iter(path.names), None):
            _check_name(layout, key, "column", name, [*table.all_columns, *joins], table.name)
    _check_joined_columns(database, layout)
    is_one_message = not (layout.message.each or layout.message.json)
    if is_one_message and table.key and layout.conversation == table.key:
        raise mistake(layout.source_name, "conversation", "is the table's key, so each message would be a conversation")
    if layout.where and not query:
        _check_sql(layout, "where", lambda: database.check_condition(table.name, layout.where or ""))
    columns = {"conversation": layout.conversation[-1]} if layout.conversation else {}
    if time := whole_column(next(iter(layout.facts["time"].paths), None)) if "time" in layout.facts else None:
        columns["time"] = time
    if layout.deleted:
        columns["deleted"] = layout.deleted
    return Matched(layout, TableLayout(table.name, columns, _order(layout, table)), query)


def find_table(database: Database, name: str) -> str | None:
    """Return the name of a table or view as the database spells it."""
    return next((known for known in (*database.tables, *database.views) if known.lower() == name.lower()), None)


def _source(database: Database, layout: Layout, schema: str) -> tuple[Table, str | None]:
    if layout.table:
        name = find_table(database, schema + layout.table)
        if name is None:
            _check_name(layout, "table", "table or view", layout.table, [*database.tables, *database.views])
        assert name is not None
        if name not in database.views and database.tables[name].key:
            return database.tables[name], None
        query = database.query_of(name)
        alias = name.rpartition(".")[2]
    else:
        name = alias = _QUERY_NAME
        query = layout.query or ""
    if name in database.tables and not database.tables[name].query:
        name += " (read only)"
    if layout.where:
        query = database.filtered(query, alias, layout.where)
    key = "query" if layout.query else "where" if layout.where else "table"
    _check_sql(layout, key, lambda: database.add_query(name, query, layout.order))
    return database.tables[name], query


def _check_sql(layout: Layout, key: str, run: object) -> None:
    try:
        run()  # type: ignore[operator]
    except UnreadableStore as error:
        reason = error.cause.removeprefix("cannot be read ")
        raise mistake(layout.source_name, key, f"the database does not take this SQL {reason}") from None


def _join(database: Database, layout: Layout, name: str, table: Table, schema: str) -> Join:
    join, key = layout.joins[name], f"join.{name}"
    if name in table.columns:
        raise mistake(layout.source_name, key, f"{table.name} has a column of that name, so the join needs another")
    found = find_table(database, schema + join.table) or join.table
    _check_name(layout, f"{key}.table", "table", found, database.tables)
    joined = database.tables[found]
    _check_name(layout, f"{key}.on", "column", join.column, table.all_columns, table.name)
    for own_key, column in (("on", join.own_column), *(("order", column) for column in join.order)):
        _check_name(layout, f"{key}.{own_key}", "column", column, joined.all_columns, found)
    return join._replace(table=found, order=tuple(dict.fromkeys((*join.order, *_insertion_order(joined)))))


def _check_joined_columns(database: Database, layout: Layout) -> None:
    """Check the paths that go to a column of a joined table, directly or from one of its rows."""
    if layout.message.each:
        return
    named = [(key, path.names) for key, path in layout.paths_into_records()]
    for kind, items in layout.items():
        for each in items.each.paths:
            fields = [(name, path) for name, field in items.fields.items() for path in field.paths]
            named += [(f"message.{kind}.{name}", [*each.names, *path.names]) for name, path in fields]
    for key, names in named:
        join = layout.joins.get(names[0] or "") if names else None
        if join and len(names) > 2 and names[2]:
            _check_name(layout, key, "column", names[2], database.tables[join.table].all_columns, join.table)


def _columns_named(layout: Layout) -> Iterator[tuple[str, str]]:
    yield from (("conversation", column) for column in layout.conversation)
    yield from (("order", column) for column in layout.order)
    yield from (("write.remove", column) for column in layout.write.remove)
    if layout.deleted:
        yield "deleted", layout.deleted
    if not layout.message.each:
        yield from (("write.new", column) for column in layout.write.new)


def _check_name(layout: Layout, key: str, what: str, name: str, valid: Collection[str], owner: str = "") -> None:
    if name not in valid:
        problem = f"{owner or 'the database'} has no {what} {name}"
        if what == "column" and name.partition(".")[0] in valid:
            raise mistake(layout.source_name, key, f"{problem}. A path into a cell begins with $, as in $.{name}")
        raise mistake(layout.source_name, key, problem, name, valid)


def _insertion_order(table: Table) -> tuple[str, ...]:
    has_integer_key = len(table.key) == 1 and "INT" in table.columns.get(table.key[0], "")
    return table.key if has_integer_key else table.hidden or table.key


def _order(layout: Layout, table: Table) -> tuple[str, ...]:
    """Rows that the layout's order does not tell apart are read in the order of their insertion."""
    if table.query and not layout.order:
        raise mistake(layout.source_name, "order", "is missing, and these rows have no order of their own")
    ties = [] if table.query else [name for name in _insertion_order(table) if name not in layout.conversation]
    return tuple(dict.fromkeys((*layout.order, *ties)))
