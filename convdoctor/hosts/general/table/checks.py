"""Refusing tables whose layout is only partly understood, where a repair could damage sound rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from convdoctor.dialects.histories import ROLES
from convdoctor.errors import HEAL_ON_THE_WIRE, not_understood
from convdoctor.formats.thread_keys import TIME, TURN, is_named, why_not_one_list, why_threads_are_nested
from convdoctor.formats.understanding import (
    CALLS_UNKNOWN,
    check_results_are_stored,
    is_call_role,
    was_turned_into_text,
    why_blocks_are_unknown,
    why_calls_are_unread,
    why_fields_are_unknown,
    why_guess_fails,
    why_not_understood,
    why_partner_is_elsewhere,
)
from convdoctor.hostkit.column_guessing import AUTHOR, SAMPLE_ROWS, holds_messages, tenant_columns
from convdoctor.hostkit.json_rows import json_in
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tenants import tenant_or_author_step
from convdoctor.layouts.cells import text_of
from convdoctor.layouts.side_tables import TABLE_OF_CALLS
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, Record, dig
from convdoctor.stores.database import Database, Row

_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12}", re.IGNORECASE)
_CHANGES_WHAT_IS_SENT = r".*(summary|compact|checkpoint|reset|clear).*"
_NAME_THE_THREAD = f"If it does, name it: --column conversation=NAME. Otherwise, {HEAL_ON_THE_WIRE}"


class TableChecks:
    def __init__(self, database: Database, layout: TableLayout) -> None:
        self.database = database
        self.layout = layout
        self.columns = layout.columns
        self.table = database.tables[layout.table]
        self._tenants = tenant_columns(self.table, self.columns).certain
        mapped = {*self.columns.values(), *layout.order, *(name for name in self._tenants if name in self.table.key)}
        self._unmapped = [name for name in self.table.columns if name not in mapped]
        self._tables_of_calls = [n for n in database.tables if n != layout.table and is_named(TABLE_OF_CALLS, n)]
        self.has_own_columns = any(not is_named(f"(.*_)?u*id|{TURN}|{TIME}", name) for name in self._unmapped)
        """The rows hold more than a message with its ids, run and time, so the program converts them before sending."""
        self.update_column = next((n for n in self._unmapped if is_named("(updated|modified)(_(at|on))?", n)), None)
        """It tells when a conversation last changed, but not the order of its rows."""

    def refuse(self, cause: str | None, next_step: str = "") -> None:
        if cause:
            raise not_understood(self.database.name, f"in table {self.layout.table} {cause}", next_step)

    def check_unreadable(self, unreadable: Sequence[Row], total: int) -> None:
        """Refuse cells that are not damaged but in another encoding, and a column that mostly holds no JSON."""
        column = self.columns.get("message") or self.columns["tool_calls"]
        for cell in (row[column] for row in unreadable):
            if isinstance(cell, bytes) and not re.match(rb'\s*(\{\s*"|\[\s*\{)|\0*$', cell):
                self.refuse(f"{column} holds binary data that is neither JSON nor SQLite's JSONB")
            if str(text_of(cell)).startswith(("[{'", "{'")):
                kept = "it keeps messages in a layout that is not known" if "message" in self.columns else CALLS_UNKNOWN
                self.refuse(f"{kept} ({column} holds Python literals)")
        if len(unreadable) > 1 and 2 * len(unreadable) > total:
            self.refuse(f"{len(unreadable)} of {total} cells of {column} are not JSON")

    def check_roles(self, records: Sequence[Record]) -> None:
        others = [record.value["role"] for record in records if record.value["role"] not in ROLES]
        if role := next(filter(is_call_role, others), None):
            self.refuse(f"{CALLS_UNKNOWN} (rows of the role {role})")
        if role := next((role for role in others if is_named(_CHANGES_WHAT_IS_SENT, role)), None):
            self.refuse(f"rows of the role {role} seem to decide which messages are sent")
        if 2 * len(others) > len(records) > 1:
            self.refuse(f"most rows have a role that is not known ({', '.join(sorted(set(others))[:5])})")

    def check_message_column(self) -> None:
        """Refuse a message column that mostly holds something else, even if the user named it."""
        if column := self.columns.get("message"):
            rows = self.database.rows(self.table.name, columns=[column], limit=SAMPLE_ROWS)
            cells = [row[column] for row in rows if row[column]]
            if len(cells) > 1 and not holds_messages(cells):
                self.refuse(f"most cells of {column} do not read as messages")

    def check_kinds(self, others: Sequence[Json], total: int) -> None:
        """Refuse the cells that are no message, `others`, unless they have a type as Responses items do."""
        if any(not isinstance(dig(value, ("type",)), str) for value in others) or 0 < total == len(others):
            self.refuse(f"{len(others)} of a conversation's {total} rows do not read as messages")

    def check_one_row_per_thread(self) -> None:
        """Refuse a table in which several rows of one thread each hold a list. They may be turns or snapshots."""
        column = self.columns.get("conversation")
        if column and not is_named(AUTHOR, column) and (column,) != self.table.key:
            rows = self.database.rows(self.table.name, columns=[column, *self._tenants])
            threads = [tuple(str(row[name]) for name in (column, *self._tenants)) for row in rows if row[column]]
            if len(set(threads)) < len(threads):
                self.refuse(f"several rows of one {column} hold lists of messages, and how they join is not known")

    def check_rows(self, conversation: Conversation, rows: list[Row], values: list[Json], unusual: list[Json]) -> None:
        """Run the checks of one conversation. `rows` and `values` have one item for each of its messages."""
        if "message" not in self.columns:
            self._check_call_columns(conversation)
            self.refuse(_why_content_is_unknown(values))
            self.refuse(why_calls_are_unread(conversation.messages, values))
        self.refuse(why_not_understood(conversation, unusual, is_request=False))
        check_results_are_stored(conversation, self.database.name)
        self.refuse(why_guess_fails(conversation))
        decoded = self._check_other_columns(conversation, rows) if self._unmapped else [{}] * len(rows)
        self.refuse(why_partner_is_elsewhere(conversation.messages, map(list, zip(values, decoded, strict=True))))
        self._check_tables_of_calls(conversation)
        self._check_order(rows)

    def _check_call_columns(self, conversation: Conversation) -> None:
        uses_tools = any(m.role == "tool" or "tool_calls" in m.slots[0].value for m in conversation.messages)
        if uses_tools and not {"tool_calls", "tool_call_id"} <= self.columns.keys():
            advice = (
                f"The columns of {self.table.name} are {', '.join(self.table.columns)}. If one holds the calls as a "
                "JSON list and one the id that a result answers, give --column tool_calls=NAME "
                f"--column tool_call_id=NAME. Otherwise, {HEAL_ON_THE_WIRE}"
            )
            self.refuse(CALLS_UNKNOWN, advice)

    def _check_other_columns(self, conversation: Conversation, rows: list[Row]) -> list[dict[str, Json]]:
        """Check the columns that are no field of a message, and return their text and JSON for each row."""
        decoded = []
        others = [{name: row[name] for name in self._unmapped} for row in rows]
        for message, own in zip(conversation.messages, others, strict=True):
            cells = {name: json_in(cell) or cell for name, cell in own.items() if isinstance(cell, str | bytes)}
            has_calls = any(part.kind in ("call", "result") for part in message.parts)
            if cause := why_fields_are_unknown(cells, has_calls):
                self.refuse(why_fields_are_unknown(cells, True) if was_turned_into_text(message.text) else cause)
            decoded.append(cells)
        others = [{**own, **cells} for own, cells in zip(others, decoded, strict=True)]
        explained = self.table.key if len(self.table.key) == 1 else ()
        if found := why_not_one_list(conversation.messages, others, explained):
            self.refuse(found.cause, self._next_step_for(found.thread_field))
        if "conversation" not in self.columns:
            self.refuse(why_threads_are_nested(conversation.messages, others))
        return decoded

    def _next_step_for(self, thread_column: str | None) -> str:
        """Say what to do about a column that seems to divide a conversation's rows into threads."""
        if not thread_column:
            return ""
        if "conversation" not in self.columns:
            return _NAME_THE_THREAD
        return tenant_or_author_step(thread_column, self.table.name, "table")

    def _check_tables_of_calls(self, conversation: Conversation) -> None:
        """Refuse a conversation that has only calls or only results, if another table may hold the rest."""
        for name in self._tables_of_calls:
            kinds = {part.kind for message in conversation.messages for part in message.parts}
            if ("call" in kinds) != ("result" in kinds) and self.database.first(name):
                self.refuse(f"{CALLS_UNKNOWN} (table {name})")

    def _check_order(self, rows: Sequence[Row]) -> None:
        *leading, last = self.layout.order or ("",)
        if not (last and rows and _RANDOM_UUID.fullmatch(str(rows[0][last]))):
            return
        for first, second in pairwise(rows):
            if all(first[name] == second[name] for name in leading):
                self.refuse(f"nothing but the random {last} tells the order of some rows")


def _why_content_is_unknown(values: Sequence[Json]) -> str | None:
    """Object to a content column that is mostly JSON, or in which a reply holds calls. Other JSON is just text."""
    said = [(value["role"], value["content"]) for value in values if value["role"] != "tool" and value["content"]]
    parsed = [(role, value) for role, text in said if isinstance(text, str) and (value := json_in(text))]
    for role, value in parsed:
        if role == "assistant" and (cause := _why_reply_is_no_text(value)):
            return cause
    if 2 * len(parsed) > len(said) and {"user", "assistant"} <= {role for role, _ in parsed}:
        return "the content column holds JSON in a layout that is not known"
    return None


def _why_reply_is_no_text(content: Json) -> str | None:
    if isinstance(content, list):
        return why_blocks_are_unknown(content, is_request=False)
    calls = {key: item for key, item in content.items() if key in ("tool_calls", "toolCalls", "parts")}
    if cause := why_fields_are_unknown(calls, has_calls=False):
        return cause
    return "the content column holds whole messages" if content.get("role") == "assistant" else None
