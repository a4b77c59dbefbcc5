"""Whether the rows that an undo puts back come before the rows that were added since.

A program that numbers its rows gives the positions of removed rows to its next turns.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias

from convdoctor.errors import StoreChanged
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import TablesHost
from convdoctor.model.changes import RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Part
from convdoctor.stores.conditions import sort_key
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.view import View

RowName: TypeAlias = tuple[object, object]
"""A row's table and key, as a location has them."""


def rows_after(conversation: Conversation, part_count: int) -> set[RowName]:
    """Name the rows that hold the parts after the first `part_count`, and none of those first parts."""
    earlier: set[RowName] = set()
    later: set[RowName] = set()
    for index, rows in enumerate(_rows_of_each_part(conversation)):
        (earlier if index < part_count else later).update(rows)
    return later - earlier


def check_positions(view: View, host: Host, id: str, patches: Sequence[RowPatch], later: Collection[RowName]) -> None:
    """Compare the values of the column that orders the rows, if the host names one. The view shows the undo."""
    if not isinstance(host, TablesHost):
        return
    database = host.database_in(view)
    for layout in host.layouts:
        if not layout.order or not (restored := _rows_put_back(layout, patches)):
            continue
        column = layout.order[0]
        if (later or len(restored) > 1) and _loses_its_rowid(database, layout, restored):
            cause = f"other rows have taken the {column} that gave the removed rows of {layout.table} their order"
            raise StoreChanged(host.store, cause)
        sessions = host.sessions(database, layout, [id]) if later else ()
        added = [row for each in sessions for row in each.rows if _name(database, layout.table, row) in later]
        last = max(sort_key(row.get(column)) for row in restored)
        for row in added:
            if row not in restored and sort_key(row[column]) <= last:
                cause = (
                    f"turns that were added since have taken the places of the removed rows ({column} {row[column]} "
                    f"in {layout.table}), so old and new turns would be mixed"
                )
                raise StoreChanged(host.store, cause)


def check_order_of_turns(
    view: View, restored: Conversation, patches: Sequence[RowPatch], later: Collection[RowName]
) -> None:
    """Check the order in which the host would send the rows. This works for any host of a database."""
    inserts = [patch for patch in patches if patch.before is None] if later else []
    put_back = {_name(view.databases[patch.address], patch.table, dict(patch.after or {})) for patch in inserts}
    has_seen_later_row = False
    for rows in _rows_of_each_part(restored) if put_back else ():
        if not rows.isdisjoint(later):
            has_seen_later_row = True
        elif has_seen_later_row and not rows.isdisjoint(put_back):
            cause = "the removed rows would come after turns that were added since"
            raise StoreChanged(view.databases[inserts[0].address].name, cause)


def _rows_put_back(layout: TableLayout, patches: Sequence[RowPatch]) -> list[Row]:
    """List the rows that are inserted, or are moved back to their old position."""
    column = layout.order[0]
    return [
        dict(patch.after)
        for patch in patches
        if patch.table == layout.table and patch.after
        if patch.before is None or patch.before.get(column) != patch.after.get(column)
    ]


def _loses_its_rowid(database: Database, layout: TableLayout, restored: Sequence[Row]) -> bool:
    """Tell whether SQLite's `rowid` is the order, and a restored row would get a new one because its own is taken."""
    table, column = database.tables[layout.table], layout.order[0]
    if column not in table.hidden or column in table.key:
        return False
    return any(len(list(database.rows(table.name, {column: row.get(column)}))) > 1 for row in restored)


def _rows_of_each_part(conversation: Conversation) -> list[set[RowName]]:
    messages = conversation.whole or conversation.messages
    return [_rows_of(part) for message in messages for part in message.parts if part.slot]


def _rows_of(part: Part) -> set[RowName]:
    """A part may be in a side table, while the row of its message has the position."""
    assert part.slot
    locations = (part.locate(), part.slot.record.locate(part.slot.path))
    return {(location.table, location.key) for location in locations if location and location.table}


def _name(database: Database, table: str, row: Row) -> RowName:
    location = RowRecord(database, table, row, None).locate()
    return location.table, location.key
