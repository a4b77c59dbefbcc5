"""Guessing the layout of a message table from its columns and contents, whatever they are called."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from convdoctor.dialects.histories import ROLES, THREAD_KEYS, history_path, is_message
from convdoctor.errors import UsageError
from convdoctor.hostkit.json_rows import json_in
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.stores.database import Database, Row, Table

AUTHOR = "(agent|user)_?id"

# Each field has patterns for its usual column names, the likeliest first. A field with none is never guessed by name.
FIELDS: dict[str, tuple[str, ...]] = {
    "role": ("role", "(message|msg|chat|author|sender)_?role", "sender|author|speaker"),
    "content": ("content", "content_?(json|text)", "text|body|(message|msg)_?(content|text|body)", "message|msg"),
    "tool_calls": ("tool_?calls", "(tool|function)_?calls?(_?json|_?data)?|calls"),
    "tool_call_id": ("tool_?call_?id", "(call|tool_?use|tool)_?id"),
    "name": ("tool_?name", "name"),
    "reasoning_content": ("reasoning_content",),
    "message": (),
    "conversation": (*THREAD_KEYS, AUTHOR),
    "order": ("seq|sequence|position|order|ordinal|idx|(message|msg)_?(index|idx|order)|seq(uence)?_?(no|num|number)",),
    "time": (
        "created_?at",
        "timestamp|ts|created|time|(sent|inserted)_?at",
        "created?_?(on|time|timestamp)|(date|time)_?created",
    ),
    "model": ("model",),
    "deleted": ("(is_?)?deleted|deleted_?at",),
    "tenant": (),
    "author": (),
}
MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "name", "reasoning_content")
ROLE_NAMES = {
    "human": "user",
    **dict.fromkeys(("ai", "bot", "model", "agent", "chatbot", "gpt", "llm"), "assistant"),
    **dict.fromkeys(("tool_result", "tool_response", "tool_output"), "tool"),
}
SAMPLE_ROWS = 50

_ID_SUFFIX = "_?(id|uuid|key|slug|name|code)"
_TENANT = f"(tenant|org|organi[sz]ation)({_ID_SUFFIX})?|(workspace|realm){_ID_SUFFIX}"
_TENANT_OR_AUTHOR = (
    "(account|company|customer|team|project|workspace|namespace|app|application|site|shop|store|merchant|business)"
    f"({_ID_SUFFIX})?"
)
_MESSAGE_ID = "((message|msg)_?)?(id|uuid|uid)"


class TenantColumns(NamedTuple):
    """The columns that may say which tenant a row belongs to, by the kind of evidence. A column may be in several."""

    given: tuple[str, ...]
    by_name: tuple[str, ...]
    by_key: tuple[str, ...]
    """The primary key shows that a conversation id is unique only together with these."""
    possible: tuple[str, ...]
    """Their names fit a tenant, but also the author of a single message."""

    @property
    def certain(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.given, *self.by_name, *self.by_key)))

    @property
    def all(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.certain, *self.possible)))


CellTest: TypeAlias = Callable[[str, Sequence[Row]], bool]
"""Given a column and some rows, it tells whether that column holds the messages of the host that asks."""


def guess_layout(database: Database, table: Table, given: Mapping[str, str]) -> TableLayout | None:
    """Guess the layout of a table of an unknown program. `given` holds the columns that `--column` names."""
    _check_given(database, table, given)
    sample = list(database.rows(table.name, limit=SAMPLE_ROWS))
    columns = _columns_by_name(table, given)
    if given.keys().isdisjoint({"message", "role", "content"}):
        columns |= _message_column(table, sample, lambda column, rows: holds_messages(row[column] for row in rows))
    if "message" not in columns and not _has_fields(columns, sample, is_given="role" in given):
        return None
    return _completed(table, columns, sample, given)


def guess_columns(table: Table, sample: list[Row], given: Mapping[str, str]) -> TableLayout:
    """Guess what can be guessed of a table, whether or not it is known to hold messages."""
    return _completed(table, _columns_by_name(table, given), sample, given)


def guess_json_layout(database: Database, table: Table, holds_own_messages: CellTest) -> TableLayout | None:
    """Guess the layout of a table in which a known framework's messages are JSON, under names that its user chose."""
    sample = list(database.rows(table.name, limit=SAMPLE_ROWS))
    message = _message_column(table, sample, holds_own_messages)
    if not message:
        return None
    return _completed(table, _columns_by_name(table, message), sample, message)


def _columns_by_name(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    free = [column for column in table.columns if column not in given.values()]
    columns = {}
    for field, patterns in FIELDS.items():
        if column := given.get(field) or column_like(patterns, free):
            columns[field] = column
    return columns


def _message_column(table: Table, sample: Sequence[Row], holds: CellTest) -> dict[str, str]:
    for column in table.columns:
        if holds(column, sample):
            return {"message": column}
    return {}


def _completed(table: Table, columns: dict[str, str], sample: list[Row], given: Mapping[str, str]) -> TableLayout:
    """Correct the guesses from names by the table's key and its rows, and add the order."""
    if "message" in columns and columns.get("content") == columns["message"]:
        del columns["content"]
    is_by_author = "conversation" not in given and re.fullmatch(AUTHOR, columns.get("conversation", "").lower())
    if is_by_author and any(row[columns["conversation"]] is None for row in sample):
        del columns["conversation"]  # The column names each message's author, and not its thread.
    key = table.key
    if len(key) > 2:
        tenants = tenant_columns(table, columns).all
        key = tuple(column for column in key if column not in tenants)
    if len(key) == 2 and "INT" in table.columns[key[1]]:  # The key is a thread and a position in it.
        thread, place = key
        if columns.setdefault("conversation", thread) == thread:
            columns.setdefault("order", place)
    return TableLayout(table.name, columns, _order(table, columns, sample, is_given="order" in given))


def tenant_columns(table: Table, columns: Mapping[str, str]) -> TenantColumns:
    """Find the columns that may name a tenant. `columns` holds the fields that are already known."""
    free = [column for column in table.columns if column not in columns.values()]
    possible = _named(_TENANT_OR_AUTHOR, free)
    by_key = []
    if (thread := columns.get("conversation", "")) in table.key:
        leading = table.key[: table.key.index(thread)]
        scoping = {*leading, *possible} - set(_named(_MESSAGE_ID, leading))
        by_key = [column for column in table.key if column in free and column in scoping]
    given = [column for column in table.columns if column == columns.get("tenant")]
    return TenantColumns(tuple(given), _named(_TENANT, free), tuple(by_key), possible)


def _named(pattern: str, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(column for column in columns if re.fullmatch(pattern, column.lower()))


def column_like(patterns: Sequence[str], columns: Sequence[str]) -> str | None:
    return next((c for pattern in patterns for c in columns if re.fullmatch(pattern, c.lower())), None)


def _check_given(database: Database, table: Table, given: Mapping[str, str]) -> None:
    for field, column in given.items():
        if field not in FIELDS:
            raise UsageError("--column", f"there is no field {field}", f"The fields are {', '.join(FIELDS)}.")
        if column not in (*table.columns, *table.hidden):
            cause = f"table {table.name} has no column {column}"
            raise UsageError(database.name, cause, f"Its columns are {', '.join(table.columns)}.")


def holds_messages(cells: Iterable[object]) -> bool:
    values = [json_in(cell) for cell in cells if cell and cell != "[]"]
    found = sum(is_message(value) or history_path(value) is not None for value in values)
    return found > 0 and 2 * found >= len(values)


def role_of(cell: object) -> str:
    name = str(cell).lower()
    return ROLE_NAMES.get(name, name)


def _has_fields(columns: Mapping[str, str], sample: list[Row], is_given: bool) -> bool:
    if "role" not in columns or "content" not in columns:
        return False
    roles = [role_of(row[columns["role"]]) for row in sample]
    if is_given or not roles:
        return is_given or columns["role"].lower() == "role"
    # A table of accounts also has the role `user`, but it has unknown roles too, and seldom `assistant`.
    known = sum(role in ROLES for role in roles)
    return known == len(roles) or (2 * known >= len(roles) and "assistant" in roles)


def _order(table: Table, columns: Mapping[str, str], sample: list[Row], is_given: bool) -> tuple[str, ...]:
    """Choose the columns that sort a conversation's rows. A repair sets the first of them in a new row."""
    integer_key = len(table.key) == 1 and "INT" in table.columns.get(table.key[0], "")
    insertion = table.key if integer_key else table.hidden or _key_within_conversation(table, columns)
    if "order" in columns and (is_given or all(type(row[columns["order"]]) is int for row in sample)):
        return tuple(dict.fromkeys((columns["order"], *insertion)))
    if "time" in columns and not integer_key and table.key != table.hidden:
        return (columns["time"], *insertion)
    return insertion


def _key_within_conversation(table: Table, columns: Mapping[str, str]) -> tuple[str, ...]:
    """Return the key without the columns of the tenant and the conversation, which must never count as an order."""
    fixed = {columns.get("conversation"), *tenant_columns(table, columns).all}
    return tuple(column for column in table.key if column not in fixed) or table.key
