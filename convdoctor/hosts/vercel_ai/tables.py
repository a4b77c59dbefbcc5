"""Chats in a table: a row for each chat or for each message, whose `role` may have a column of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.column_guessing import SAMPLE_ROWS, column_like, guess_json_layout
from convdoctor.hostkit.json_rows import JsonColumn, edited_cell, row_patches
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import RowsHost, Session
from convdoctor.hosts.vercel_ai.recognising import are_own, why_unread
from convdoctor.hosts.vercel_ai.sending import AiSdkHost, message_at
from convdoctor.hosts.vercel_ai.shapes import with_results_in_calls
from convdoctor.model.changes import Change, ChangeTree, RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord, Table
from convdoctor.stores.ordering import Reordering
from convdoctor.syntax.jsontext import try_loads

_MESSAGE_COLUMNS = ("parts", "content", "message", "messages", "data")
_CHAT = "(chat|conversation|thread|session)"
_OWNER = "(user|owner)_?id"


class ChatTables(AiSdkHost[Session], RowsHost):
    may_have_tenants = True
    has_reliable_times = True

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[TableLayout]:
        tables = [table for table in database.tables.values() if options.table in (None, table.name)]
        return [layout for table in tables if (layout := _layout_of(database, table, options.host == cls.name))]

    def read_session(self, session: Session) -> Conversation:
        layout = session.layout
        records = [_record(session.database, layout, row) for row in session.rows]
        places = [(record, path, value) for record in records for path, value in _messages_in(record.value)]
        if why := why_unread([value for _, _, value in places]):
            raise not_understood(self.store, why)
        messages = [message_at(record, path, record.row.get(layout.time or "")) for record, path, _ in places]
        conversation = self.conversation_from(session.id, messages)
        conversation.about.owner = _owner(session)
        conversation.host_state = session
        return conversation

    def patches(self, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        layout = session.layout
        reordering = Reordering(session.database, layout.table, layout.order[0], may_delete=self.options.removal_asked)
        return row_patches(reordering, session.rows, with_results_in_calls(changes), _Cells(layout.message))


class _Cells(JsonColumn):
    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if record.column:  # The whole message is in one cell.
            return super().edited(record, tree)
        if tree.replaced or not tree.below.keys() <= {"role", self.column}:
            raise Declined("only the role and the parts of this message can be changed")
        cells = {str(key): node.apply(record.value[key]) for key, node in tree.below.items()}
        if self.column not in cells:
            return cells
        stored = record.row[self.column]
        is_json = try_loads(stored) == record.value[self.column]
        if is_json:
            cells[self.column] = edited_cell(stored, tree.below[self.column])
        elif type(cells[self.column]) is not str:
            raise Declined("this message is stored as plain text")
        return cells

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        raise Declined("convdoctor does not add rows to a table that the application designed")


def _is_split(column: str, row: Row) -> bool:
    """Tell whether the column holds only the content of a message, whose role is in another column."""
    return column in ("parts", "content") and "role" in row


def _value(column: str, row: Row) -> Json:
    value = try_loads(row[column])
    if not _is_split(column, row):
        return value
    is_text = column == "content" and type(value) not in (list, str)
    return {"role": row["role"], column: row[column] if is_text else value}


def _record(database: Database, layout: TableLayout, row: Row) -> RowRecord:
    column = layout.message
    return RowRecord(database, layout.table, row, _value(column, row), None if _is_split(column, row) else column)


def _messages_in(value: Json) -> list[tuple[JsonPath, Json]]:
    return [((index,), item) for index, item in enumerate(value)] if type(value) is list else [((), value)]


def _holds_own_messages(column: str, sample: Sequence[Row], host_is_named: bool) -> bool:
    if column not in _MESSAGE_COLUMNS:
        return False
    values = (_value(column, row) for row in sample)
    messages = [message for value in values for _, message in _messages_in(value) if type(message) is dict]
    if column == "parts":  # The message's id is in another column.
        messages = [{"id": None, **message} for message in messages]
    return are_own(messages) or (host_is_named and bool(messages) and not why_unread(messages))


def _layout_of(database: Database, table: Table, host_is_named: bool) -> TableLayout | None:
    if not table.key or not any(map(table.has, _MESSAGE_COLUMNS)):
        return None
    guess = guess_json_layout(database, table, partial(_holds_own_messages, host_is_named=host_is_named))
    if not guess:
        return None
    sample = database.rows(table.name, limit=SAMPLE_ROWS)
    if any(type(_value(guess.message, row)) is list for row in sample):
        return _layout_of_whole_chats(table, guess.message)
    has_order = "order" in guess.columns or guess.time or "INT" in table.columns.get(table.key[-1], "")
    return guess if guess.thread and has_order else None


def _layout_of_whole_chats(table: Table, message_column: str) -> TableLayout | None:
    if len(table.key) > 1:
        return None
    columns = {"conversation": table.key[0], "message": message_column}
    if time := column_like(["updated_?at"], list(table.columns)):
        columns["time"] = time
    return TableLayout(table.name, columns, table.key)


def _owner(session: Session) -> str | None:
    """Return the user's id from the row itself, or from the table of chats that it refers to."""
    database, row = session.database, session.rows[0]
    table = database.tables[session.layout.table]
    if column := column_like([_OWNER], list(table.columns)):
        return None if row[column] is None else str(row[column])
    schema = table.name[: table.name.rfind(".") + 1]
    for chats in database.tables.values():
        is_parent = re.fullmatch(f"{re.escape(schema)}{_CHAT}s?", chats.name, re.IGNORECASE) and chats.key == ("id",)
        if is_parent and (column := column_like([_OWNER], list(chats.columns))):
            where = {"id": row[session.layout.columns["conversation"]]}
            found = database.rows(chats.name, where, columns=[column], limit=1)
            return next((str(chat[column]) for chat in found if chat[column] is not None), None)
    return None
