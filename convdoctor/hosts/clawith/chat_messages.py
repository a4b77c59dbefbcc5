"""Clawith's `chat_messages` table. Mirrors the web chat of v1.8.3-beta.2, and the window's fault that v1.9.0 fixes.

Every row is valid. The host expands a `tool_call` row into a call and a result, then keeps the last N messages,
which can cut between the two.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from convdoctor.dialects.chat import Chat
from convdoctor.errors import Declined, NotUnderstood
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.json_rows import edited_cell
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import Session, SessionReader, TablesHost
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hosts.clawith.runs import COMMANDS
from convdoctor.model.changes import Change, ChangeTree, Patch, Put, RecordChanges, by_record, resolve
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import exact_float, to_text
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.ordering import PlannedRow, Reordering
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

DEFAULT_WINDOW = 100
RESULT_LENGTH = 500
"""The host sends this many characters of a tool's output."""

_COLUMNS = ("id", "agent_id", "user_id", "role", "content", "conversation_id", "created_at")
_FAILURE_MARKS = ("[LLM Error] ", "[LLM call error] ")
_CUT_MENDED_IN = (1, 9)
CHECKPOINTS_SINCE = (1, 11)
_CALL, _RESULT = ("call",), ("result",)
"""Where the two messages of a `tool_call` row lie in its record. A row of text is its record."""


class _Expanded(Chat):
    """The chat messages that the host makes of a row."""

    makes_ids = True

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind == "result" and isinstance(slot.record, RowRecord) and part.size == RESULT_LENGTH:
            output = _output(try_loads(slot.record.row["content"]))
            if len(output) > RESULT_LENGTH:  # Keep the whole output, and not only the part that was sent.
                text = text.removesuffix(part.text.rstrip("\n")) + output
        return super().as_text(slot, part, role, text)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        raise Declined(f"the host makes the {key} key itself")


_SHAPE = _Expanded()


class ChatMessages(TablesHost[Session]):
    name = "clawith"
    open_call = "unknown"

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[TableLayout]:
        """Other programs have a `chat_messages` too, so the columns decide."""
        for name, table in database.tables.items():
            if name.rpartition(".")[2] != "chat_messages" or not table.has(*_COLUMNS):
                continue
            is_own = _table_of_windows(database, name) or table.has("participant_id", "thinking")
            if (is_own or options.host == cls.name) and options.table in (None, name):
                # Clawith has no tie-break. Rows of one time are taken in the order of insertion, where that is known.
                order = ("created_at", *(table.hidden or ["id"]))
                return [TableLayout(name, {"conversation": "conversation_id"}, order)]
        return []

    def ids(self, view: View, prefix: str = "") -> list[str]:
        agents_of: dict[str, list[Any]] = {}
        for thread, agent in view.database(self.store).distinct(self.layouts[0].table, ["conversation_id", "agent_id"]):
            agents_of.setdefault(str(thread), []).append(agent)
        names = (_name(thread, agent, len(agents)) for thread, agents in agents_of.items() for agent in agents)
        return [name for name in names if name.startswith(prefix)]

    def sessions(self, database: Database, layout: TableLayout, only: Collection[str] | None) -> Iterator[Session]:
        """Split the rows of a conversation id by agent."""
        threads = None if only is None else {*only, *(name.rpartition("@")[0] for name in only if "@" in name)}
        for thread in super().sessions(database, layout, threads):
            by_agent: dict[Any, list[Row]] = {}
            for row in thread.rows:
                by_agent.setdefault(row["agent_id"], []).append(row)
            for agent, rows in by_agent.items():
                name = _name(thread.id, agent, len(by_agent))
                if only is None or name in only:
                    yield Session(name, database, layout, rows)

    def reader_for(self, database: Database, layout: TableLayout) -> SessionReader:
        version = version_of(self.options.host_version)
        sends_checkpoints = version >= CHECKPOINTS_SINCE if version else COMMANDS in database.tables
        if sends_checkpoints:
            cause = f"Clawith 1.11 and later send checkpoints, not {layout.table}, and this database has none"
            raise NotUnderstood(self.store, cause, "Scan the database that LANGGRAPH_CHECKPOINT_DATABASE_URL names.")
        return partial(self._conversation, _windows_by_agent(database, layout.table))

    def _conversation(self, windows: dict[Any, int], session: Session) -> Conversation:
        window = windows.get(session.rows[0]["agent_id"], DEFAULT_WINDOW)
        transcript = self.transcript(session.id)
        transcript.goes_to(Route("", "", "chat"))
        transcript.grouped_as = "chat"
        transcript.state = session
        records = [RowRecord(session.database, session.layout.table, row, _expand(row)) for row in session.rows]
        loaded = records[-(self.options.window or window) :]
        transcript.damage = [_skipped_row(record) for record in loaded if record.value is None]
        if transcript.damage:  # A skipped row still takes up a place among the rows that are loaded.
            records = loaded
        transcript.messages = [message for record in records for message in _messages_in(record)]
        _note_last_turns(transcript)
        if version := version_of(transcript.version):
            transcript.behaviour.window_cut = "splits" if version < _CUT_MENDED_IN else "mended"
        else:
            transcript.behaviour.window_cut = "may-split"
        conversation = transcript.conversation()
        conversation.window = window
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        entries = {id(r.row): (r, entry) for r, entry in by_record(changes).items() if isinstance(r, RowRecord)}
        wanted: list[PlannedRow] = []
        session = self.state_of(conversation)
        for row in session.rows:
            wanted += _planned_rows(*entries[id(row)]) if id(row) in entries else [PlannedRow(row, {})]
        return Reordering(view.database(self.store), session.layout.table, "created_at").patches(session.rows, wanted)

    def advice(self, conversation: Conversation) -> str:
        return (
            "Reconnect the chat: an open socket keeps the old history in memory. The lasting cure is in the host: "
            "before v1.9.0, Clawith's window can cut another tool call from its result as the conversation grows."
        )


def _name(thread: str, agent: Any, agents: int) -> str:
    """Agents share conversation ids such as the default, `web`."""
    return thread if agents == 1 else f"{thread}@{_hyphenated(agent)}"


def _hyphenated(key: Any) -> str:
    """SQLite holds a UUID as 32 digits."""
    return re.sub(r"^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$", r"\1-\2-\3-\4-\5", str(key))


def _table_of_windows(database: Database, messages_table: str) -> str | None:
    name = messages_table.removesuffix("chat_messages") + "agents"
    return name if name in database.tables and database.tables[name].has("id", "context_window_size") else None


def _windows_by_agent(database: Database, messages_table: str) -> dict[Any, int]:
    table = _table_of_windows(database, messages_table)
    if not table:
        return {}
    sizes = database.distinct(table, ["id", "context_window_size"])
    return {agent: size for agent, size in sizes if isinstance(size, int) and size > 0}


def _skipped_row(record: RowRecord) -> Damage:
    problem = "this tool_call row holds no JSON object, so the host skips it"
    return Damage("unreadable", "lossy", record.locate(), problem)


def _messages_in(record: RowRecord) -> Iterator[Message]:
    if record.value is None:
        return
    paths = (_CALL, _RESULT) if record.row["role"] == "tool_call" else ((),)
    for path in paths:
        message = _SHAPE.read(record, path)
        message.time = record.row["created_at"]
        yield message


def _output(stored: Json) -> str:
    return str(stored.get("result", ""))


def _expand(row: Row) -> Json:
    """Return the row's message, or its call and result. Return None for a row that the host skips."""
    content = row["content"]
    if row["role"] != "tool_call":
        text = content.decode("utf-8", "replace") if isinstance(content, bytes) else content
        return {"role": row["role"], "content": text}
    if not isinstance(stored := try_loads(content), dict):
        return None
    call_id = f"call_{_hyphenated(row['id'])}"
    function = {
        "name": stored.get("name", "unknown"),
        "arguments": to_text(stored.get("args", {})),
    }
    call = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": call_id, "type": "function", "function": function}],
    }
    if stored.get("reasoning_content"):
        call["reasoning_content"] = stored["reasoning_content"]
    result = {"role": "tool", "tool_call_id": call_id, "content": _output(stored)[:RESULT_LENGTH]}
    return {"call": call, "result": result}


def _is_failure(message: Message) -> bool:
    return message.role == "assistant" and message.text.startswith(_FAILURE_MARKS)


def _note_last_turns(transcript: Transcript) -> None:
    """Note the last real reply and the failures since. A failed turn is stored as a reply that holds the error."""
    replies = [message for message in reversed(transcript.messages) if message.role == "assistant"]
    failures = list(takewhile(_is_failure, replies))
    if len(replies) > len(failures):
        transcript.replied(replies[len(failures)].time)
    for failure in reversed(failures):
        transcript.failed(failure.text.partition("] ")[2], failure.time, failure.slots[0].record, is_rejection=True)


def _planned_rows(record: RowRecord, changes: RecordChanges) -> list[PlannedRow]:
    def new(message: Json) -> PlannedRow:
        return PlannedRow(None, {**record.row, **_text_cells(resolve(message)), **_cleared(record.row)})

    cells = _cells(record, changes)
    own = [] if cells is None else [PlannedRow(record.row, cells)]
    return [*map(new, changes.before), *own, *map(new, changes.after)]


def _cleared(row: Row) -> Row:
    return {"thinking": None} if "thinking" in row else {}


def _text_cells(message: Json) -> Row:
    text = message.get("content")
    if message.get("role") not in ("user", "assistant", "system") or message.get("tool_calls") or type(text) is not str:
        raise Declined("a row holds either text, or one call together with its result")
    # PostgreSQL's text holds neither NUL nor half a surrogate pair, though the JSON of a tool's output can.
    return {"role": message["role"], "content": re.sub("[\0\ud800-\udfff]", "\ufffd", text)}


def _cells(record: RowRecord, changes: RecordChanges) -> Row | None:
    """Return the row's new cells, or None if it is removed."""
    if changes.tree.cut:
        return None
    if not changes.tree.edited:
        return {}
    value = changes.tree.apply(record.value)
    if record.row["role"] != "tool_call":
        return _text_cells(value)
    call, result = value["call"], value["result"]
    if not call.get("tool_calls") and result.get("role") != "tool":
        cells = _text_cells({"role": "assistant", "content": f"{call['content']}\n{result['content']}"})
        if "thinking" in record.row and not record.row["thinking"] and isinstance(call.get("reasoning_content"), str):
            cells["thinking"] = _text_cells({"role": "assistant", "content": call["reasoning_content"]})["content"]
        return cells
    return {"content": _edited_call(record, call, result)}


def _edited_call(record: RowRecord, call: Json, result: Json) -> str | bytes:
    old_call = dig(record.value, ("call", "tool_calls", 0))
    old_result = record.value["result"]
    new_call = dig(call, ("tool_calls", 0))
    if not new_call or call["content"] or result.get("role") != "tool":
        raise Declined("one row holds both the call and its result, so they can only become text together")
    if {new_call["id"], result["tool_call_id"]} != {old_call["id"]}:
        raise Declined("the host makes the call's id from the row's")
    old, new = old_call["function"], new_call["function"]
    tree = ChangeTree()
    if new["name"] != old["name"]:
        tree.take(Put(record, ("name",), new["name"]))
    if new["arguments"] != old["arguments"]:
        tree.take(Put(record, ("args",), json.loads(new["arguments"], parse_float=exact_float)))
    if result["content"] != old_result["content"]:
        unsent = _output(try_loads(record.row["content"]))[RESULT_LENGTH:]
        tree.take(Put(record, ("result",), result["content"] + unsent))
    return edited_cell(record.row["content"], tree)
