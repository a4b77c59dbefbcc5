"""Tables whose rows belong to a message. One that holds calls and is not read makes a conversation not understood."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from convdoctor.formats.thread_keys import is_named
from convdoctor.layouts.model import Join, Layout
from convdoctor.stores.database import Database, Row

TABLE_OF_CALLS = r"(.*[._])?(tool|function)_?(call|use|result|output|response|invocation|execution)s?"


def tables_linked_to(database: Database, table: str) -> list[Join]:
    """Find them by a foreign key, or by a column with a name like `message_id`."""
    links = {each.table: (each.column, each.to_column) for each in database.references_to(table)}
    for other in database.tables.values() if "id" in database.tables[table].columns else ():
        if column := next((name for name in other.columns if is_named(r"(message|msg)_?id", name)), None):
            links.setdefault(other.name, (column, "id"))
    return [Join(name, *columns, ()) for name, columns in links.items() if name != table and name in database.tables]


class UnreadCalls:
    """The messages that have rows in a table of calls which the layout does not join."""

    def __init__(self, database: Database, layout: Layout, table: str) -> None:
        joined = {join.table for join in layout.joins.values()}
        has_any = any(is_named(TABLE_OF_CALLS, name) for name in database.tables.keys() - joined)
        links = tables_linked_to(database, table) if has_any and not database.tables[table].query else ()
        self._links: list[tuple[Join, set[Any]]] = [
            (link, {value for (value,) in database.distinct(link.table, [link.own_column])} - {None})
            for link in links
            if link.table not in joined and is_named(TABLE_OF_CALLS, link.table)
        ]

    def __bool__(self) -> bool:
        return bool(self._links)

    def table_of(self, rows: Iterable[Row]) -> str | None:
        """Return the table that has calls of one of these rows."""
        found = (link.table for row in rows for link, values in self._links if row.get(link.column) in values)
        return next(found, None)
