"""Recognising a message table by its columns and contents, whatever it is called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from convdoctor.errors import UsageError
from convdoctor.hosts.wire import ROLES, history_path, is_message
from convdoctor.stores.database import Database, Row, Table
from convdoctor.syntax.jsontext import try_loads

# Each field with the column names that it goes by, the likeliest first.
FIELDS: dict[str, tuple[str, ...]] = {
    "role": ("role", "message_role", "msg_role", "author_role", "sender", "author", "speaker"),
    "content": ("content", "content_json", "text", "body", "message_content", "message_text", "message", "msg"),
    "tool_calls": ("tool_calls", "tool_calls_json", "toolcalls", "calls", "function_calls"),
    "tool_call_id": ("tool_call_id", "toolcallid", "call_id", "tool_use_id"),
    "name": ("tool_name", "name"),
    "reasoning_content": ("reasoning_content",),
    "message": (),
    "conversation": (
        "conversation_id", "session_id", "thread_id", "chat_id", "conv_id", "conversationid", "sessionid", "threadid",
        "chatid", "conversation", "session", "thread", "chat", "session_key", "dialog_id", "channel_id", "user_id",
    ),
    "order": ("seq", "sequence", "position", "ordinal", "idx", "message_index", "seq_no", "sequence_number"),
    "time": ("created_at", "createdat", "timestamp", "ts", "created", "time", "sent_at"),
    "model": ("model",),
}  # fmt: skip
ROLE_NAMES = {"human": "user", "ai": "assistant", "bot": "assistant", "model": "assistant"}
_SAMPLE_ROWS = 50


class Layout(NamedTuple):
    table: str
    columns: Mapping[str, str]
    """By field. With `message`, that column holds a message or a whole conversation as JSON."""
    order: tuple[str, ...]


def layout_of(database: Database, table: Table, given: Mapping[str, str]) -> Layout | None:
    _check_given(database, table, given)
    by_name = {column.lower(): column for column in table.columns if column not in given.values()}
    guessed = {field: next((by_name[n] for n in names if n in by_name), None) for field, names in FIELDS.items()}
    columns = {field: column for field, column in {**guessed, **given}.items() if column}
    sample = list(database.rows(table.name, limit=_SAMPLE_ROWS))
    told = given.keys() & {"message", "role", "content"}
    if not told and (column := next((c for c in table.columns if _holds_messages(sample, c)), None)):
        columns["message"] = column
    if "message" not in columns and not _has_fields(columns, sample, trusted="role" in given):
        return None
    if "message" in columns and columns.get("content") == columns["message"]:
        del columns["content"]
    by_user = "conversation" not in given and columns.get("conversation", "").lower() == "user_id"
    if by_user and any(row[columns["conversation"]] is None for row in sample):
        del columns["conversation"]  # it names each message's author, not its thread
    return Layout(table.name, columns, _order(table, columns, sample, trusted="order" in given))


def _check_given(database: Database, table: Table, given: Mapping[str, str]) -> None:
    for field, column in given.items():
        if field not in FIELDS:
            raise UsageError("--column", f"there is no field {field}", f"The fields are {', '.join(FIELDS)}.")
        if column not in (*table.columns, *table.hidden):
            cause = f"table {table.name} has no column {column}"
            raise UsageError(database.name, cause, f"Its columns are {', '.join(table.columns)}.")


def _holds_messages(sample: list[Row], column: str) -> bool:
    values = [try_loads(row[column]) for row in sample if row[column]]
    found = sum(is_message(value) or history_path(value) is not None for value in values)
    return found > 0 and 2 * found >= len(values)


def role_of(cell: object) -> str:
    name = str(cell).lower()
    return ROLE_NAMES.get(name, name)


def _has_fields(columns: Mapping[str, str], sample: list[Row], trusted: bool) -> bool:
    if "role" not in columns or "content" not in columns:
        return False
    roles = [role_of(row[columns["role"]]) for row in sample]
    if trusted or not roles:
        return trusted or columns["role"].lower() == "role"
    # A table of accounts has the role `user` too, but seldom `assistant`, and others beside.
    known = sum(role in ROLES for role in roles)
    return known == len(roles) or (2 * known >= len(roles) and "assistant" in roles)


def _order(table: Table, columns: Mapping[str, str], sample: list[Row], trusted: bool) -> tuple[str, ...]:
    integer_key = len(table.key) == 1 and "INT" in table.columns.get(table.key[0], "")
    insertion = table.key if integer_key else table.hidden or table.key
    if "order" in columns and (trusted or all(type(row[columns["order"]]) is int for row in sample)):
        return tuple(dict.fromkeys((columns["order"], *insertion)))
    if "time" in columns and not integer_key and table.key != table.hidden:
        return (columns["time"], *insertion)
    return insertion
