"""Message tables of no known host: a column for each field, a JSON message a row, or a JSON conversation a row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import filterfalse, repeat
from typing import Any, NamedTuple, Self, cast

from convdoctor.dialects.histories import (
    ROLES,
    conversation_at,
    conversation_of,
    history_path,
    is_message,
    stored_dialect,
)
from convdoctor.errors import ConvdoctorError, NotUnderstood
from convdoctor.hostkit.databases import DatabaseHost
from convdoctor.hostkit.guessing.documents import Stored, check_understood, within_layout
from convdoctor.hostkit.guessing.habits import apply_habits
from convdoctor.hostkit.guessing.understanding import is_ordinary
from convdoctor.hostkit.guessing.writing import check_types_are_kept
from convdoctor.hostkit.json_rows import unreadable_row
from convdoctor.hosts.table.cells import json_in, record_of
from convdoctor.hosts.table.checks import TableChecks
from convdoctor.hosts.table.layout import Layout, layout_of
from convdoctor.hosts.table.writing import StoredRows
from convdoctor.model.changes import Change, Cut, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Slot
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord, Table
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import why_invalid

_NOT_DELETED = (None, 0, "", "0", "f", "false", "False")


class _State(NamedTuple):
    rows: StoredRows
    in_cells: Stored | None
    """Where the messages are JSON: what lies around them there."""


class MessageTables(DatabaseHost[_State]):
    name = "table"
    guessed = True

    def __init__(self, store: str, options: Options, layouts: Sequence[Layout], several: bool = False) -> None:
        """With `several`, an id begins with its table's name."""
        super().__init__(store, options)
        self.layouts, self.tables, self._several = layouts, [layout.table for layout in layouts], several

    @classmethod
    def claim(
        cls, database: Database, tables: Sequence[Table], options: Options
    ) -> tuple[Self | None, dict[str, ConvdoctorError]]:
        """The store of those tables that hold messages, and the refusal of each that is only partly understood."""
        if options.columns and not options.table:
            tables = [t for t in tables if t.has(*set(options.columns.values()) - set(t.hidden))]
        layouts = [layout for table in tables if (layout := layout_of(database, table, options.columns))]
        refusals: dict[str, ConvdoctorError] = {}
        # Reading refuses a whole store, so one of several tables is tried beforehand, lest it take the others along.
        for layout in layouts if len(layouts) > 1 else ():
            try:
                for _ in cls(database.name, options, [layout])._read(database, None):
                    pass
            except NotUnderstood as refusal:
                refusals[layout.table] = refusal
        understood = [layout for layout in layouts if layout.table not in refusals]
        return cls(database.name, options, understood, len(layouts) > 1) if understood else None, refusals

    def _prefix(self, layout: Layout) -> str:
        return f"{layout.table}/" if self._several else ""

    def _thread_column(self, database: Database, layout: Layout) -> str | None:
        """Where each row is a whole conversation, its key is the thread."""
        if column := layout.columns.get("message"):
            cells = database.rows(layout.table, columns=[column], limit=10)
            if histories := [value for row in cells if history_path(value := json_in(row[column])) is not None]:
                if isinstance(histories[0], list):
                    TableChecks(database, layout).check_one_row_a_thread()
                return next(iter(database.tables[layout.table].key), None)
        return layout.columns.get("conversation")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        database, found = view.database(self.store), []
        for layout in self.layouts:
            column, lead = self._thread_column(database, layout), self._prefix(layout)
            values = database.values(layout.table, column, prefix.removeprefix(lead)) if column else None
            found += [layout.table] if values is None else [lead + value for value in values]
        return [name for name in found if name.startswith(prefix)]

    def split(self, view: View, count: int) -> Sequence[Self]:
        database, layout = view.database(self.store), self.layouts[0]
        column = self._thread_column(database, layout) if len(self.layouts) == 1 else None
        return self.split_at(database.sorted_values(layout.table, column), count) if column else [self]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        return self._read(view.database(self.store), only)

    def _read(self, database: Database, only: Collection[str] | None) -> Iterator[Conversation]:
        for layout in self.layouts:
            column, lead = self._thread_column(database, layout), self._prefix(layout)
            checks = TableChecks(database, layout)
            checks.check_message_column()
            if column:
                wanted = None if only is None else {name[len(lead) :] for name in only if name.startswith(lead)}
                for thread, rows in database.groups(layout.table, column, layout.order, wanted, self.in_share(column)):
                    yield self._conversation(f"{lead}{thread}", checks, rows)
            elif (only is None or layout.table in only) and database.first(layout.table):
                yield self._conversation(layout.table, checks, list(database.rows(layout.table, order=layout.order)))

    def _conversation(self, name: str, checks: TableChecks, rows: list[Row]) -> Conversation:
        database, layout = checks.database, checks.layout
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
        in_cells, given = None, self.options.error
        if len(records) == 1 and (path := history_path(records[0].value)) is not None:
            conversation = conversation_at(name, records[0], path, self.options)
            in_cells = check_understood(conversation, database.name, records[0].value, path, given).host_state
        else:
            conversation, unusual = self._of_messages(name, checks, records)
            if column:
                checked = check_understood(conversation, database.name, None, (), given) if unusual else None
                in_cells = checked.host_state if checked else Stored(guessed=False)
            apply_habits(conversation, [m.slots[0].record.row for m in cast(Any, conversation.messages)], given)
        conversation.damage += damage
        conversation.host_state = _State(stored, cast(Stored | None, in_cells))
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
