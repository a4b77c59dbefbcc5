"""LangChain.js's `PostgresChatMessageHistory`, which n8n's memory uses. Mirrors @langchain/core 1.5.1.

A row holds one flat message. Nothing is healed, and one row of a type that the loader does not know stops the load.
"""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects import ANTHROPIC
from convdoctor.errors import not_understood
from convdoctor.formats.langchain.messages import LangChainMessages, role_by_keys, role_of
from convdoctor.formats.langchain.reasoning import RAW_OUTPUT
from convdoctor.formats.langchain.sending import SPEAKS, on_wire, stored_route
from convdoctor.hostkit.table_layouts import SessionTable
from convdoctor.hostkit.tables import RowsHost, Session
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database, RowRecord, Table
from convdoctor.syntax.jsontext import try_loads

_STOCK_TABLES = ("langchain_chat_histories", "n8n_chat_histories")
_REQUIRED_KEY = {
    "human": "type", "ai": "type", "system": "type", "tool": "tool_call_id", "function": "name", "generic": "role",
}  # fmt: skip
"""The types that load, each with the key that the loader insists on."""
_TYPE_OF_ROLE = {"user": "human", "assistant": "ai", "system": "system", "developer": "system", "tool": "tool"}


class _FlatMessages(LangChainMessages):
    """A reply from the Responses API is sent as its raw `output` while it has one, so every edit removes that copy."""

    def sends_invalid_calls(self, reply: dict[str, Json]) -> bool:
        return self.dialect == "responses" and bool(dig(reply, RAW_OUTPUT))

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        return super().set(slot, part, field, value) + _cut_raw_output(slot)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        return super().set_key(slot, path, key, value) + _cut_raw_output(slot)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        return super().drop(slot, part) + _cut_raw_output(slot)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        return super().as_text(slot, part, role, text) + _cut_raw_output(slot)


def _cut_raw_output(slot: Slot) -> list[Change]:
    return [Cut(slot.record, slot.path + RAW_OUTPUT)] if dig(slot.value, RAW_OUTPUT) else []


class LangChainJs(RowsHost):
    name = "langchain-js"
    may_have_tenants = True
    has_reliable_times = True
    speaks = SPEAKS

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[SessionTable]:
        """The stock table has no times, but people add a `created_at` column."""
        return [
            SessionTable(table.name, "session_id", "message", "id", "created_at" if table.has("created_at") else None)
            for table in database.tables.values()
            if table.has("id", "session_id", "message") and _holds_flat_messages(database, table)
        ]

    def conversation_in(self, session: Session, records: Sequence[RowRecord]) -> Conversation:
        transcript = self.transcript(session.id)
        transcript.damage = [_unloadable(record) for record in records if not _loads(record.value)]
        route = transcript.goes_to(stored_route([record.value for record in records]))
        shape = _FlatMessages(route.dialect)
        for record in records:
            message = shape.read(record)
            message.time = record.row.get("created_at")
            transcript.messages.append(message)
        last = records[-1].value if records else {}
        # Calls that could not be parsed are never run.
        transcript.about.has_stopped = bool(last.get("invalid_tool_calls")) and not last.get("tool_calls")
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        dialect = transcript.route.dialect
        if self.options.window and dialect == "anthropic" and all(message.role != "system" for message in messages):
            # The window counts rows, so neighbours are not merged. Anthropic takes them as one turn anyway.
            return OnWire([sent for message in messages for sent in ANTHROPIC.arrange([message])], is_grouped=True)
        return on_wire(messages, dialect)

    def is_record(self, value: Json) -> bool:
        return type(value) is dict and not _is_nested(value)

    def check_undecoded_rows(self, session: Session, count: int) -> None:
        if any(_is_nested(try_loads(row["message"])) for row in session.rows):
            why = "it mixes flat messages with the nested ones that LangChain for Python writes"
            raise not_understood(self.store, why)
        super().check_undecoded_rows(session, count)

    def advice(self, conversation: Conversation) -> str:
        advice = "The history is read again for every turn, so nothing needs a restart."
        if conversation.window:
            advice += " The window may later split another exchange. The lasting cure is to trim only whole exchanges."
        return advice


def _is_nested(value: Json) -> bool:
    return type(value) is dict and type(value.get("data")) is dict and "content" not in value


def _holds_flat_messages(database: Database, table: Table) -> bool:
    if table.name.rpartition(".")[2] in _STOCK_TABLES:
        return True
    sample = (try_loads(row["message"]) for row in database.rows(table.name, columns=["message"], limit=20))
    return any(type(value) is dict and _loads(value) and "additional_kwargs" in value for value in sample)


def _loads(message: dict[str, Json]) -> bool:
    kind = message.get("type")
    return type(kind) is str and kind in _REQUIRED_KEY and _REQUIRED_KEY[kind] in message


def _unloadable(record: Record) -> Damage:
    """Report a row that does not load. Its value gets the corrected type, so that its neighbours are judged right."""
    message = record.value
    kind = message.get("type")
    if type(kind) is str and kind in _REQUIRED_KEY:
        problem = f"this {kind} message has no {_REQUIRED_KEY[kind]}"
    else:
        problem = f'LangChain.js knows no message type "{kind}"' if kind else "this message has no type"
    meant = "ai" if "tool_calls" in message else _TYPE_OF_ROLE.get(role_by_keys(message) or role_of(message) or "")
    changes: list[Change] = [Cut(record, ())]
    description = "move the row to the quarantine"
    if meant and "content" in message:
        if not _loads({**message, "type": meant}):  # It is a result that names no call.
            meant = "human"
        changes = [Put(record, ("type",), meant)]
        description = f'set its type to "{meant}"'
        message["type"] = meant
    fix = Fix(description, [Mend(changes=changes)])
    return Damage("malformed", "fatal", record.locate(), f"{problem}, so the conversation does not load", fix)
