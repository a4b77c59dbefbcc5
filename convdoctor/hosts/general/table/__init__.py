"""Message tables of an unknown program: a column for each field, or a JSON message or conversation in each row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, repeat
from typing import Any, Self, cast

from convdoctor.dialects.histories import (
    ROLES,
    conversation_at,
    conversation_of,
    history_path,
    is_message,
    stored_dialect,
)
from convdoctor.errors import ConvdoctorError, ConversationsNotChecked, NotUnderstood
from convdoctor.formats.understanding import is_ordinary
from convdoctor.hostkit.column_guessing import guess_layout, tenant_columns
from convdoctor.hostkit.json_rows import json_in, unreadable_row
from convdoctor.hostkit.layouts import Layout
from convdoctor.hostkit.tables import Session, SessionReader, TablesHost
from convdoctor.hosts.general.guessing.checks import Refusals, accept
from convdoctor.hosts.general.guessing.habits import apply_habits
from convdoctor.hosts.general.guessing.message_lists import MessageList, is_request_body
from convdoctor.hosts.general.guessing.replies import credit_last_reply
from convdoctor.hosts.general.guessing.writing import JsonLayout, check_types_are_kept, within_layout
from convdoctor.hosts.general.table.cells import record_of
from convdoctor.hosts.general.table.checks import TableChecks
from convdoctor.hosts.general.table.tool_output import ToolOutput
from convdoctor.hosts.general.table.writing import StoredRows
from convdoctor.model.changes import Change, Cut, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Moment, Slot
from convdoctor.model.records import dig
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord, Table
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import why_invalid

_NOT_DELETED = (None, 0, "", "0", "f", "false", "False")


@dataclass(slots=True)
class _State:
    rows: StoredRows
    json_layout: JsonLayout | None
    """The program's own keys in the JSON of its cells, if it has any."""
    tool_output: ToolOutput | None = None
    """It is built when the first change is requested."""


class MessageTables(TablesHost[_State]):
    name = "table"
    may_have_tenants = True

    def __init__(self, store: str, options: Options, layouts: Sequence[Layout], several: bool = False) -> None:
        """With `several`, an id begins with its table's name."""
        super().__init__(store, options)
        self.layouts = layouts
        self.tables = [layout.table for layout in layouts]
        self.ids_name_the_table = several

    @classmethod
    def claim(
        cls, database: Database, tables: Sequence[Table], options: Options
    ) -> tuple[Self | None, dict[str, ConvdoctorError]]:
        """Return a host for the tables that hold messages, and the refusal of each that is only partly understood."""
        layouts = _guess_layouts(database, tables, options)
        has_several = len(layouts) > 1
        refusals: dict[str, ConvdoctorError] = {}
        if has_several:  # A wrong guess at one layout would refuse the whole store, so each is tried alone first.
            for layout in layouts:
                if refusal := cls(database.name, options, [layout])._refusal_of_whole_table(database):
                    refusals[layout.table] = refusal
        understood = [layout for layout in layouts if layout.table not in refusals]
        return cls(database.name, options, understood, has_several) if understood else None, refusals

    def _refusal_of_whole_table(self, database: Database) -> NotUnderstood | None:
        try:
            for _ in self.read_tables(database, None, Refusals(database.name)):
                pass
        except ConversationsNotChecked:
            return None
        except NotUnderstood as refusal:
            return refusal
        return None

    def thread_column(self, database: Database, layout: Layout) -> str | None:
        """Return the conversation column. If each row holds a whole conversation, that is a column of its key."""
        if column := layout.columns.get("message"):
            cells = database.rows(layout.table, columns=[column], limit=10)
            values = [json_in(row[column]) for row in cells]
            if histories := [(value, path) for value in values if (path := history_path(value)) is not None]:
                value, path = histories[0]
                if not (path and is_request_body(dig(value, path[:-1]))):  # A request holds all that was sent.
                    TableChecks(database, layout).check_one_row_per_thread()
                table = database.tables[layout.table]
                tenants = tenant_columns(table, layout.columns).certain
                return next((column for column in table.key if column not in tenants), next(iter(table.key), None))
        return layout.columns.get("conversation")

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        return self.read_tables(view.database(self.store), only, Refusals(self.store))

    def reader_for(self, database: Database, layout: Layout) -> SessionReader:
        checks = TableChecks(database, layout)
        checks.check_message_column()
        return partial(self._conversation, checks)

    def _conversation(self, checks: TableChecks, session: Session) -> Conversation:
        stored = StoredRows(session.database, session.layout, session.rows, self.options.removal_asked)
        records, damage = _decode_rows(stored, checks)
        if len(records) == 1 and (path := history_path(records[0].value)) is not None:
            conversation = conversation_at(session.id, records[0], path, self.options)
            accept(MessageList(conversation, session.database.name, records[0].value, path), self.options)
        else:
            conversation = self._from_message_rows(session, checks, records)
        if "time" not in session.layout.columns and not conversation.about.updated:
            conversation.about.updated = _last_update(session.rows, checks.update_column)
        conversation.about.guessed = True
        conversation.damage += damage
        conversation.host_state = _State(stored, cast(JsonLayout | None, conversation.host_state))
        return conversation

    def _from_message_rows(self, session: Session, checks: TableChecks, records: list[RowRecord]) -> Conversation:
        """Read rows that each hold one message, and check that their layout is understood."""
        columns = session.layout.columns
        is_json = "message" in columns
        notes: list[RowRecord] = []
        if not is_json:
            checks.check_roles(records)
            records, notes = _messages_and_notes(records)
        values = [record.value for record in records]
        rows = [record.row for record in records]
        dialect = stored_dialect(values, self.options)
        slots = map(Slot, records, repeat(()), repeat(dialect))
        conversation = conversation_of(session.id, dialect, map(dialect.decode, values, slots))

        unusual = list(filterfalse(is_ordinary, values))
        if is_json:
            checks.check_kinds([value for value in unusual if not is_message(value)], len(records))
        checks.check_rows(conversation, rows, values, unusual)
        if notes:
            conversation.damage.append(_notes_not_checked(notes))
        _add_times_and_model(conversation, rows, session.layout)

        if is_json and unusual:
            accept(MessageList(conversation, session.database.name), self.options)
            rows = [message.slots[0].record.row for message in cast(Any, conversation.messages)]  # Some may be gone.
        if checks.has_own_columns and not conversation.about.guessed:
            credit_last_reply(conversation, rows, self.options)
        apply_habits(conversation, rows, self.options.error)
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        state = self.state_of(conversation)
        state.tool_output = state.tool_output or ToolOutput(conversation, self.options.removal_asked)
        changes = state.tool_output.kept_from_the_user(changes)
        state.rows.check(conversation, changes)
        if state.rows.column:
            check_types_are_kept(changes)
            changes = within_layout(conversation, state.json_layout, changes)
        else:
            check_types_are_kept([change for change in changes if len(change.path) > 1])
        return state.rows.patches(changes)


def _guess_layouts(database: Database, tables: Sequence[Table], options: Options) -> list[Layout]:
    if options.columns and not options.table:
        tables = [table for table in tables if table.has(*set(options.columns.values()) - set(table.hidden))]
    layouts = [layout for table in tables if (layout := guess_layout(database, table, options.columns))]
    names = {layout.table for layout in layouts}
    # A table that inherits from another is read through that one.
    return [layout for layout in layouts if names.isdisjoint(database.ancestors_of(layout.table))]


def _decode_rows(stored: StoredRows, checks: TableChecks) -> tuple[list[RowRecord], list[Damage]]:
    """Decode the rows that are neither deleted nor empty, and report those whose JSON is broken."""
    database = stored.database
    table = stored.layout.table
    column = stored.column
    rows = stored.rows
    if deleted := stored.layout.columns.get("deleted"):
        rows = [row for row in rows if row[deleted] in _NOT_DELETED]
    records = []
    damage = []
    unreadable = []
    for row in rows:
        try:
            if column:
                record = record_of(database, table, row, column)
            else:
                record = RowRecord(database, table, row, stored.fields.message(row))
            if record.value or record.value not in (None, []):
                records.append(record)
        except (ValueError, TypeError) as error:
            unreadable.append(row)
            damage.append(_unreadable(stored, RowRecord(database, table, row, None), error))
    if unreadable:
        checks.check_unreadable(unreadable, len(stored.rows))
    return records, damage


def _messages_and_notes(records: list[RowRecord]) -> tuple[list[RowRecord], list[RowRecord]]:
    """Separate the rows with an unknown role, which are the application's own notes, from the messages."""
    notes = [record for record in records if record.value["role"] not in ROLES]
    if not notes:
        return records, []
    return [record for record in records if record.value["role"] in ROLES], notes


def _notes_not_checked(notes: list[RowRecord]) -> Damage:
    roles = ", ".join(sorted({record.value["role"] for record in notes}))
    problem = f"rows of the role {roles} are treated as the application's own notes, and were not checked"
    return Damage("malformed", "harmless", notes[0].locate(), problem)


def _add_times_and_model(conversation: Conversation, rows: list[Row], layout: Layout) -> None:
    if time := layout.time:
        for message, row in zip(conversation.messages, rows, strict=True):
            message.time = row[time]
    if model := layout.columns.get("model"):
        conversation.model = next((str(row[model]) for row in reversed(rows) if row[model]), None)


def _unreadable(stored: StoredRows, record: RowRecord, error: Exception) -> Damage:
    layout = stored.layout
    column = layout.columns.get("message") or layout.columns["tool_calls"]
    reason = why_invalid(error) if isinstance(error, ValueError) else "it is not text"
    problem = f"its {column} column is not valid JSON ({reason})"
    if "message" not in layout.columns and record.row[layout.columns["content"]]:
        clear = Mend(changes=[Cut(record, ("tool_calls",))])
        fix = Fix("move that cell to the quarantine and keep the row's text", [clear])
        return Damage("unreadable", "fatal", record.locate(), problem, fix)
    return unreadable_row(record, problem, "fatal", partial(stored.patches, [Cut(record, ())]))


def _last_update(rows: list[Row], column: str | None) -> Moment:
    """Return the latest of the stored values. It is not converted, since its zone may be unknown."""
    times = {time: row[column] for row in rows if (time := moment(row[column]))} if column else {}
    return times[max(times)] if times else None
