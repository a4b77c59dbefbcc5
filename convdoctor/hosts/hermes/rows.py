"""A Chat Completions message in the columns of Hermes's `messages` table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.hostkit.json_rows import edited_cell, row_patches
from convdoctor.model.changes import Change, ChangeTree, Cut, Moved, Put, RowPatch, Spawn, resolve
from convdoctor.model.records import Json, Record, dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.ordering import Reordering
from convdoctor.syntax.jsontext import Style, dumps, try_loads

_JSON_PREFIX = "\0json:"
"""The prefix of content that is a list of blocks."""
_PYTHON_STYLE = Style(", ", ": ", ascii=True)
THINKING = "reasoning_details"
REASONING_ITEMS = "codex_reasoning_items"
MESSAGE_ITEMS = "codex_message_items"
_LIST_COLUMNS = (THINKING, REASONING_ITEMS, MESSAGE_ITEMS)
"""Columns in which a reply keeps lists of the provider's own blocks or items."""
_COLUMNS = {"name": "tool_name"} | {key: key for key in ("role", "tool_calls", "tool_call_id", "active")}
_THOUGHT_COLUMNS = ("reasoning_content", "reasoning")
"""The first of these that is filled is sent as `reasoning_content`."""


def is_active(row: Row) -> bool:
    return bool(row.get("active", 1) == 1)


def calls_of(row: Row) -> list[Json] | None:
    """Return the row's calls, or None if the cell cannot be read."""
    calls = try_loads(row["tool_calls"], default=row["tool_calls"])
    if isinstance(calls, list):
        return calls
    return None if calls else []


def _is_overridden(row: Row) -> bool:
    return bool(row.get("api_content")) and row["role"] in ("user", "assistant")


def message_of(row: Row) -> dict[str, Json]:
    content = row["api_content"] if _is_overridden(row) else row["content"]
    if isinstance(content, bytes):
        content = content.decode("utf-8", "surrogateescape")
    if isinstance(content, str) and content.startswith(_JSON_PREFIX) and not _is_overridden(row):
        content = try_loads(content[len(_JSON_PREFIX) :], default=content)
    message = {"role": string(row["role"]), "content": content}
    if calls := calls_of(row):
        message["tool_calls"] = calls
    if row["role"] == "tool":
        message["tool_call_id"] = row["tool_call_id"]
    if row["role"] == "assistant":
        for column in _LIST_COLUMNS:
            if row.get(column) and isinstance(items := try_loads(row[column]), list):
                message[column] = items
    return message


def items_of(record: Record, column: str) -> list[tuple[int, dict[str, Json]]]:
    """Return the objects in one of the `_LIST_COLUMNS` columns, with their indexes."""
    return [(index, item) for index, item in enumerate(record.value.get(column, ())) if isinstance(item, dict)]


class Columns:
    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        row = record.row
        if tree.replaced:
            return _cells(row, resolve(tree.value))
        values: dict[str, Any] = {}
        for key, node in tree.below.items():
            if key == "content":
                values |= _content_cells(row, _cell(_new_value(node)) if _is_whole(node) else _spliced(record, node))
            elif key in _LIST_COLUMNS:
                is_emptied = _is_whole(node) or not node.apply(record.value[key])
                values[key] = None if is_emptied else edited_cell(row[key], node)
            else:
                values |= _other_cells(record, str(key), node)
        if "content" in values and row.get(MESSAGE_ITEMS):
            values[MESSAGE_ITEMS] = None  # It is a copy of the old content, and would be sent instead of the new.
        if values.get("role", "tool") != "tool":
            values["tool_name"] = None
        return values

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        row = {key: neighbour.row[key] for key in ("session_id", "timestamp")}
        flags = {key: value for key, value in {"active": 1, "compacted": 0}.items() if key in neighbour.row}
        return {**row, **flags, **_cells(neighbour.row, resolve(message))}


def _is_whole(change: ChangeTree) -> bool:
    return change.cut or change.replaced


def _new_value(change: ChangeTree) -> Json:
    return None if change.cut else resolve(change.value)


def _other_cells(record: RowRecord, key: str, change: ChangeTree) -> dict[str, Any]:
    row = record.row
    if key == "reasoning_content" and key in row:
        return dict.fromkeys(row.keys() & _THOUGHT_COLUMNS) if change.cut else {key: _new_value(change)}
    if key not in _COLUMNS:
        raise Declined(f"Hermes makes the {key} key itself; it is not stored")
    column = _COLUMNS[key]
    if _is_whole(change):
        return {column: _cell(_new_value(change), "")}
    return {column: edited_cell(row[column], _with_call_ids(record, change))}


def _cell(value: Json, prefix: str = _JSON_PREFIX) -> Any:
    return prefix + dumps(value, _PYTHON_STYLE).decode() if isinstance(value, list | dict) else value


def _cells(row: Row, message: dict[str, Json]) -> dict[str, Any]:
    cells = {column: _cell(message.get(key), "") for key, column in _COLUMNS.items() if key != "active"}
    return {
        **cells,
        "content": _cell(message.get("content")),
        **({"api_content": None} if "api_content" in row else {}),
    }


def _spliced(record: RowRecord, tree: ChangeTree) -> str:
    cell = record.row["content"]
    if _is_overridden(record.row) or not isinstance(cell, str):
        raise Declined("the content of this row is not a list of blocks")
    return _JSON_PREFIX + str(edited_cell(cell[len(_JSON_PREFIX) :], tree))


def _content_cells(row: Row, cell: Any) -> dict[str, Any]:
    """Hermes sends `api_content` in place of `content`, but falls back on `content` when it merges messages."""
    if not _is_overridden(row):
        return {"content": cell}
    return {"content": cell, "api_content": cell if cell and not str(cell).startswith(_JSON_PREFIX) else None}


def _with_call_ids(record: RowRecord, calls: ChangeTree) -> ChangeTree:
    """Change `call_id` together with `id`, because Hermes pairs by `call_id` where a call has one."""
    for index, call in calls.below.items():
        if "id" in call.below and dig(record.value, ("tool_calls", index, "call_id")) is not None:
            call.below["call_id"] = call.below["id"]
    return calls


def patches_for(database: Database, session: Row, rows: Sequence[Row], changes: Sequence[Change]) -> list[RowPatch]:
    """Deactivate a removed row, as Hermes itself does. Its triggers keep the search indexes up to date."""
    moved = {change.value.record for change in changes if isinstance(change, Spawn) and isinstance(change.value, Moved)}
    if database.tables["messages"].has("active"):
        changes = [
            Put(c.record, ("active",), 0) if isinstance(c, Cut) and not c.path and c.record not in moved else c
            for c in changes
        ]
    patches = row_patches(Reordering(database, "messages", "id"), rows, changes, Columns())
    return patches + _counters(database, session, patches)


def _counters(database: Database, session: Row, patches: Sequence[RowPatch]) -> list[RowPatch]:
    messages = calls = 0
    for patch in patches:
        for row, sign in ((patch.before, -1), (patch.after, 1)):
            if patch.table == "messages" and row and is_active(dict(row)):
                messages += sign
                calls += sign * len(calls_of(dict(row)) or ())
    # Hermes's clean-up deletes a session whose message count is 0, together with its inactive rows.
    counts = (("message_count", messages, 1), ("tool_call_count", calls, 0))
    values = {key: max(session[key] + by, least) for key, by, least in counts if by and type(session.get(key)) is int}
    if all(session[key] == value for key, value in values.items()):
        return []
    return [database.update("sessions", session, values, "keeps the session's counters right")]
