"""Message tables of no known host: a column for each field, a JSON message a row, or a JSON conversation a row."""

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
from convdoctor.hostkit.databases import DatabaseHost as DatabaseHost
from convdoctor.hostkit.json_rows import json_in, unreadable_row
from convdoctor.hostkit.layouts import Layout
from convdoctor.hostkit.tables import Session, SessionReader, TablesHost
from convdoctor.hosts.general.guessing.documents import Stored, check_understood, is_request_body, within_layout
from convdoctor.hosts.general.guessing.habits import apply_habits
from convdoctor.hosts.general.guessing.refusals import Refusals
from convdoctor.hosts.general.guessing.replies import credit_last_reply
from convdoctor.hosts.general.guessing.writing import check_types_are_kept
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
    in_cells: Stored | None
    """Where the messages are JSON: what lies around them there."""
    tool_output: ToolOutput | None = None
    """Made when the first change is asked for."""


class MessageTables(TablesHost[_State]):
    name = "table"
    may_have_tenants = True
    guessed = True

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
        """The store of those tables that hold messages, and the refusal of each that is only partly understood."""
        if options.columns and not options.table:
            tables = [t for t in tables if t.has(*set(options.columns.values()) - set(t.hidden))]
        layouts = [layout for table in tables if (layout := guess_layout(database, table, options.columns))]
        names = {layout.table for layout in layouts}
        layouts = [layout for layout in layouts if names.isdisjoint(database.ancestors_of(layout.table))]
        refusals: dict[str, ConvdoctorError] = {}
        # A wrong guess at a layout refuses the whole store, so each of several tables is tried by itself first.
        for layout in layouts if len(layouts) > 1 else ():
            try:
                for _ in cls(database.name, options, [layout]).read_tables(database, None, Refusals(database.name)):
                    pass
            except ConversationsNotChecked:
                continue
            except NotUnderstood as refusal:
                refusals[layout.table] = refusal
        understood = [layout for layout in layouts if layout.table not in refusals]
        return cls(database.name, options, understood, len(layouts) > 1) if understood else None, refusals

    def thread_column(self, database: Database, layout: Layout) -> str | None:
        """Where each row is a whole conversation, its key is the thread."""
        if column := layout.columns.get("message"):
            cells = database.rows(layout.table, columns=[column], limit=10)
            values = [json_in(row[column]) for row in cells]
            if histories := [(value, path) for value in values if (path := history_path(value)) is not None]:
                value, path = histories[0]
                if not (path and is_request_body(dig(value, path[:-1]))):  # a request holds all that was sent
                    TableChecks(database, layout).check_one_row_a_thread()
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
        name, database, layout, rows = session.id, session.database, session.layout, session.rows
        stored = StoredRows(database, layout, rows, self.options.removal_asked)
        column, deleted = stored.column, layout.columns.get("deleted")
        records, damage, unreadable = [], [], []
        for row in (row for row in rows if row[deleted] in _NOT_DELETED) if deleted else rows:
            try:
                if column:
                    record = record_of(database, layout.table, row, column)
                else:
                    record = RowRecord(database, layout.table, row, stored.fields.message(row))
                if record.value or record.value not in (None, []):
                    records.append(record)
            except (ValueError, TypeError) as error:
                unreadable.append(row)
                damage.append(_unreadable(stored, RowRecord(database, layout.table, row, None), error))
        if unreadable:
            checks.check_unreadable(unreadable, len(rows))
        in_cells, options = None, self.options
        if len(records) == 1 and (path := history_path(records[0].value)) is not None:
            conversation = conversation_at(name, records[0], path, self.options)
            check_understood(conversation, database.name, records[0].value, path, options)
            in_cells = cast(Stored, conversation.host_state)
        else:
            conversation, unusual = self._of_messages(name, checks, records)
            if column:
                checked = check_understood(conversation, database.name, None, (), options) if unusual else None
                in_cells = cast(Stored, checked.host_state) if checked else Stored(guessed=False)
            own_rows = [message.slots[0].record.row for message in cast(Any, conversation.messages)]
            if checks.has_own_columns and not (in_cells and in_cells.guessed):
                credit_last_reply(conversation, own_rows, options)
            apply_habits(conversation, own_rows, options.error)
        if "time" not in layout.columns and not conversation.about.updated:
            conversation.about.updated = _last_update(rows, checks.update_column)
        conversation.damage += damage
        conversation.host_state = _State(stored, in_cells)
        return conversation

    def _of_messages(self, name: str, checks: TableChecks, records: list[RowRecord]) -> tuple[Conversation, bool]:
        """Also whether any message is not ordinary."""
        columns = checks.layout.columns
        others: list[RowRecord] = []
        if "message" not in columns:
            checks.check_roles(records)
            others = [record for record in records if record.value["role"] not in ROLES]
            records = [record for record in records if record.value["role"] in ROLES] if others else records
        values = [record.value for record in records]
        dialect = stored_dialect(values, self.options)
        slots = map(Slot, records, repeat(()), repeat(dialect))
        conversation = conversation_of(name, dialect, map(dialect.decode, values, slots))
        unusual = list(filterfalse(is_ordinary, values))
        if "message" in columns:
            checks.check_kinds([value for value in unusual if not is_message(value)], len(records))
        checks.check_rows(conversation, [record.row for record in records], values, unusual)
        if others:
            roles = ", ".join(sorted({record.value["role"] for record in others}))
            problem = f"rows of the role {roles} are taken for the application's own notes, and were not checked"
            conversation.damage.append(Damage("malformed", "harmless", others[0].locate(), problem))
        if time := columns.get("time"):
            for message, record in zip(conversation.messages, records, strict=True):
                message.time = record.row[time]
        if model := columns.get("model"):
            conversation.model = next((str(r.row[model]) for r in reversed(records) if r.row[model]), None)
        return conversation, bool(unusual)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        state = self.state_of(conversation)
        state.tool_output = state.tool_output or ToolOutput(conversation, self.options.removal_asked)
        changes = state.tool_output.kept_from_the_user(changes)
        state.rows.check(conversation, changes)
        if state.in_cells:
            check_types_are_kept(changes)
            changes = within_layout(conversation, state.in_cells, changes)
        else:
            check_types_are_kept([change for change in changes if len(change.path) > 1])
        return state.rows.patches(changes)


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
