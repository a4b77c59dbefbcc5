"""LangChain's `SQLChatMessageHistory`. Mirrors langchain-community 0.4.2.

Every row of a session is loaded in the order of its id and sent. Nothing is healed, and one bad row stops the load.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from convdoctor.formats.langchain.messages import ROLES, LangChainMessages
from convdoctor.formats.langchain.sending import conversation_on, route_of
from convdoctor.hostkit.databases import RowsHost, Session, SessionTable
from convdoctor.hostkit.json_rows import JsonColumn, RowCodec
from convdoctor.model.changes import ChangeTree, Put
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, Record
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord, Table
from convdoctor.syntax.jsontext import try_loads

_SAMPLE_ROWS = 20
_TIME_COLUMNS = ("created_at", "timestamp")
"""The stock table has none, but an application's own may."""
_SESSION_WORDS = ("session", "conversation", "thread", "chat", "user")


class LangChainSql(RowsHost):
    name = "langchain-sql"
    message_path = ("data",)

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[SessionTable]:
        tables = [table for table in database.tables.values() if options.table in (None, table.name)]
        return [layout for table in tables if (layout := _layout_of(database, table))]

    def is_record(self, value: Json) -> bool:
        return _is_envelope(value)

    def why_unread(self, session: Session, undecoded: int) -> str | None:
        values = (try_loads(row[session.table.message]) for row in session.rows)
        if any(type(value) is dict and "content" in value and not _is_envelope(value) for value in values):
            return "it mixes Python's messages with the flat ones that LangChain.js and n8n write"
        return "most of its rows are not LangChain messages" if undecoded * 2 > len(session.rows) else None

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        for record in records:
            if record.value["type"] in ROLES:  # the loader goes by the outer type, and old rows have no other
                record.value["data"]["type"] = record.value["type"]
        route = route_of([record.value["data"] for record in records], self.options)
        shape = LangChainMessages(route.dialect)
        conversation = conversation_on(route, id, [shape.read(record, self.message_path) for record in records])
        conversation.behaviour.open_call = "sent"
        return conversation

    def record_for(self, neighbour: Record, message: Json) -> Json:
        return {"type": message["type"], "data": message}

    def codec(self, table: SessionTable) -> RowCodec:
        return _Envelopes(table.message)

    def advice(self, conversation: Conversation) -> str:
        return "LangChain reads the history again for every turn, so the application needs no restart."


def _is_envelope(value: Json) -> bool:
    return type(value) is dict and type(value.get("type")) is str and type(value.get("data")) is dict


def _holds_messages(sample: list[Row], column: str) -> bool:
    values = (try_loads(row[column]) for row in sample)
    return any(_is_envelope(v) and v["type"] in ("human", "ai", "tool") and "content" in v["data"] for v in values)


def _layout_of(database: Database, table: Table) -> SessionTable | None:
    numbered = len(table.key) == 1 and "INT" in table.columns.get(table.key[0], "")
    order = next(iter(table.key if numbered else table.hidden), None)
    if order is None:
        return None
    sample = list(database.rows(table.name, limit=_SAMPLE_ROWS))
    message = next((column for column in table.columns if _holds_messages(sample, column)), None)
    if message is None and table.name == "message_store" and list(table.columns) == ["id", "session_id", "message"]:
        message = None if any(try_loads(row["message"]) for row in sample) else "message"
    others = [column for column in table.columns if column not in (message, order)]
    named = (column for word in _SESSION_WORDS for column in others if word in column.lower())
    session = next(named, others[0] if len(others) == 1 else None)
    time = next((column for column in _TIME_COLUMNS if table.has(column)), None)
    return SessionTable(table.name, session, message, order, time) if message and session else None


class _Envelopes(JsonColumn):
    """The type is stored twice: around the message and in it."""

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if (data := tree.below.get("data")) and data.replaced:
            tree.take(Put(record, ("type",), data.value["type"]))
        return super().edited(record, tree)
