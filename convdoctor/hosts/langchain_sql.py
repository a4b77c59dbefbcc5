"""LangChain's `SQLChatMessageHistory`. Mirrors langchain-community 0.4.2.

Every row of a session is loaded in the order of its id and sent. One bad row stops the whole session from loading.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from convdoctor.errors import not_understood
from convdoctor.formats.langchain.messages import ROLES, LangChainMessages
from convdoctor.formats.langchain.sending import INTEGRATION_STEPS, SPEAKS, on_wire, stored_route
from convdoctor.hostkit.column_guessing import column_like, guess_json_layout
from convdoctor.hostkit.json_rows import JsonColumn, RowCodec
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import RowsHost, Session
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.model.changes import ChangeTree, Put
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Record
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord, Table
from convdoctor.syntax.jsontext import try_loads

_SESSION_WORDS = ("session", "conversation", "thread", "chat", "user")


class LangChainSql(RowsHost):
    name = "langchain-sql"
    may_have_tenants = True
    message_path = ("data",)
    speaks = SPEAKS
    sending = INTEGRATION_STEPS

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[TableLayout]:
        tables = [table for table in database.tables.values() if options.table in (None, table.name)]
        return [layout for table in tables if (layout := _layout_of(database, table))]

    def is_record(self, value: Json) -> bool:
        return _is_envelope(value)

    def check_undecoded_rows(self, session: Session, count: int) -> None:
        values = (try_loads(row[session.layout.message]) for row in session.rows)
        if any(type(value) is dict and "content" in value and not _is_envelope(value) for value in values):
            why = "it mixes Python's messages with the flat ones that LangChain.js and n8n write"
            raise not_understood(self.store, why)
        super().check_undecoded_rows(session, count)

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        for record in records:
            if record.value["type"] in ROLES:  # The loader uses the outer type, and old rows have no inner one.
                record.value["data"]["type"] = record.value["type"]
        transcript = self.transcript(id)
        route = transcript.goes_to(stored_route([record.value["data"] for record in records]))
        shape = LangChainMessages(route.dialect)
        transcript.messages = [shape.read(record, self.message_path) for record in records]
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_wire(messages, transcript.route.dialect)

    def record_for(self, neighbour: Record, message: Json) -> Json:
        return {"type": message["type"], "data": message}

    def codec(self, layout: TableLayout) -> RowCodec:
        return _Envelopes(layout.message)

    def advice(self, conversation: Conversation) -> str:
        return "LangChain reads the history again for every turn, so the application needs no restart."


def _is_envelope(value: Json) -> bool:
    return type(value) is dict and type(value.get("type")) is str and type(value.get("data")) is dict


def _holds_messages(column: str, sample: Sequence[Row]) -> bool:
    values = (try_loads(row[column]) for row in sample)
    return any(_is_envelope(v) and v["type"] in ("human", "ai", "tool") and "content" in v["data"] for v in values)


def _is_unused_stock_column(column: str, sample: Sequence[Row]) -> bool:
    return column == "message" and not any(try_loads(row[column]) for row in sample)


def _layout_of(database: Database, table: Table) -> TableLayout | None:
    """LangChain always sorts by the integer key, whatever other columns the table has."""
    has_integer_key = len(table.key) == 1 and "INT" in table.columns.get(table.key[0], "")
    order = (table.key if has_integer_key else table.hidden)[:1]
    if not order:
        return None
    guess = guess_json_layout(database, table, _holds_messages)
    if not guess and table.name == "message_store" and list(table.columns) == ["id", "session_id", "message"]:
        guess = guess_json_layout(database, table, _is_unused_stock_column)
    if not guess:
        return None
    others = [column for column in table.columns if column not in (guess.message, *order)]
    thread = guess.thread or _session_column(others)
    return TableLayout(table.name, {**guess.columns, "conversation": thread}, order) if thread else None


def _session_column(columns: list[str]) -> str | None:
    """Guess the session's column when it has no usual name. `session_id_field_name` can be any name."""
    if len(columns) == 1:
        return columns[0]
    return column_like([f".*{word}.*" for word in _SESSION_WORDS], columns)


class _Envelopes(JsonColumn):
    """The type is stored twice: around the message and in it."""

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if (data := tree.below.get("data")) and data.replaced:
            tree.take(Put(record, ("type",), data.value["type"]))
        return super().edited(record, tree)
