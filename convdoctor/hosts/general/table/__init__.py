"""Message tables of an unknown program: a column for each field, or a JSON message or conversation in each row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from operator import attrgetter
from typing import Self, cast

from convdoctor.dialects.histories import (
    ROLES,
    conversation_at,
    history_path,
    is_message,
)
from convdoctor.dialects.histories import conversation_of as conversation_of
from convdoctor.dialects.histories import stored_dialect as stored_dialect
from convdoctor.errors import ConvdoctorError, ConversationsNotChecked, Declined, NotUnderstood
from convdoctor.formats.thread_keys import is_named, parent_link
from convdoctor.formats.understanding import is_ordinary, says_it_is_a_call, unusual_among, was_turned_into_text
from convdoctor.hostkit.column_guessing import guess_layout, tenant_columns
from convdoctor.hostkit.json_rows import json_in
from convdoctor.hostkit.json_rows import unreadable_row as unreadable_row
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import Session, SessionReader
from convdoctor.hostkit.tables import TablesHost as TablesHost
from convdoctor.hosts.general.guessing.checks import Refusals, accept
from convdoctor.hosts.general.guessing.message_lists import MessageList, is_request_body
from convdoctor.hosts.general.table.as_layout import layout_of_columns
from convdoctor.hosts.general.table.checks import TableChecks
from convdoctor.layouts.habits import apply_habits
from convdoctor.layouts.host import State
from convdoctor.layouts.model import Layout
from convdoctor.layouts.own_keys import JsonLayout, changes_the_list, check_types_are_kept, within_layout
from convdoctor.layouts.replies import credit_last_reply
from convdoctor.layouts.stored import Projected, values_of
from convdoctor.layouts.tables import LayoutTables, TableReader
from convdoctor.layouts.tool_output import ToolOutput as ToolOutput
from convdoctor.model.changes import Change, by_record
from convdoctor.model.changes import Cut as Cut
from convdoctor.model.changes import Patch as Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix as Fix
from convdoctor.model.edits import Mend as Mend
from convdoctor.model.messages import Moment
from convdoctor.model.messages import Slot as Slot
from convdoctor.model.records import Record, dig
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord, Table
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import why_invalid as why_invalid

_COUNTER = r"(num|n|total)_(messages|msgs)|(messages?|msg)_(count|index|offset)"


class MessageTables(LayoutTables):
    """The layout is guessed once for each table. Since it is only a guess, each conversation is checked against it."""

    name = "table"
    guesses_layout = True
    may_have_tenants = True

    def __init__(self, store: str, options: Options, layouts: Sequence[TableLayout], several: bool = False) -> None:
        """With `several`, an id begins with its table's name."""
        super().__init__(store, options)
        self.layouts = layouts
        self.tables = [layout.table for layout in layouts]
        self.ids_name_the_table = several
        self.use(layout_of_columns(layouts[0]))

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
        if not understood:
            return None, refusals
        host = cls(database.name, options, understood, has_several)
        if query := database.tables[understood[0].table].query:
            host.read_through(query)
        return host, refusals

    def _refusal_of_whole_table(self, database: Database) -> NotUnderstood | None:
        try:
            for _ in self.read_tables(database, None, Refusals(database.name)):
                pass
        except ConversationsNotChecked:
            return None
        except NotUnderstood as refusal:
            return refusal
        return None

    def thread_column(self, database: Database, layout: TableLayout) -> str | None:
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

    def layout_for(self, database: Database, table: TableLayout) -> Layout:
        return layout_of_columns(table)

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        return self.read_tables(self.database_in(view), only, Refusals(self.store))

    def reader_for(self, database: Database, layout: TableLayout) -> SessionReader:
        checks = TableChecks(database, layout)
        checks.check_message_column()
        return partial(self._checked, checks, TableReader(layout_of_columns(layout), database, layout.table))

    def _checked(self, checks: TableChecks, reader: TableReader, session: Session) -> Conversation:
        sources, undecoded = reader.decoder.sources(session)
        if undecoded:
            checks.check_unreadable([each.record.row for each in undecoded], len(session.rows))
        messages: list[Projected] = []
        if cell := reader.history_in(sources):
            path = history_path(cell.value) or ()
            conversation = conversation_at(session.id, cell, path, self.options)
            accept(MessageList(conversation, session.database.name, cell.value, path), self.options)
        else:
            messages = reader.projector.projected(
                reader.projector.stored_messages(sources), reader.content_decoder(session)
            )
            conversation = self._from_message_rows(session, checks, reader.layout, messages)
        self.check_side_tables(reader, conversation)
        if "time" not in session.layout.columns and not conversation.about.updated:
            conversation.about.updated = _last_update(session.rows, checks.update_column)
        conversation.about.guessed = True
        own_keys = cast(JsonLayout | None, conversation.host_state)
        conversation.host_state = _State(reader.projector, messages, rows=session.rows, own_keys=own_keys)
        self.prepare_writing(reader, session, conversation, undecoded)
        return conversation

    def _from_message_rows(
        self, session: Session, checks: TableChecks, layout: Layout, messages: list[Projected]
    ) -> Conversation:
        """Read rows that each hold one message, and check that their layout is understood."""
        is_json = layout.message.json is not None
        notes: list[Projected] = []
        if not is_json:
            checks.check_roles(messages)
            messages, notes = _messages_and_notes(messages)
        values = values_of(messages)
        rows = _rows_of(messages)
        conversation = self.decoded(session.id, layout, messages)

        unusual = list(filterfalse(is_ordinary, values))
        if is_json:
            checks.check_kinds([value for value in unusual if not is_message(value)], len(messages))
        checks.check_rows(conversation, rows, values, unusual_among(unusual) if unusual else [])
        if notes:
            conversation.damage.append(_notes_not_checked(notes))
        if model := session.layout.columns.get("model"):
            conversation.model = next((str(row[model]) for row in reversed(rows) if row[model]), None)

        if is_json and unusual:
            has_threads = "conversation" in session.layout.columns
            accept(MessageList(conversation, session.database.name, has_thread_column=has_threads), self.options)
            rows = [_row_of(message.slots[0].record) for message in conversation.messages]  # Some may be gone.
        if checks.has_own_columns and not conversation.about.guessed:
            credit_last_reply(conversation, rows, self.options)
        apply_habits(conversation, rows, self.options.error)
        return conversation

    def within_limits(self, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Change]:
        """The program is not known, so nothing is written that it may not expect."""
        changes = super().within_limits(conversation, changes)
        state = cast(_State, self.state_of(conversation))
        if state.fixed_by is None:
            state.fixed_by = _what_fixes_the_list(state.rows)
        if state.fixed_by and changes_the_list(conversation, changes):
            raise Declined(f"{state.fixed_by} refers to the messages as they are, so none can be added or taken out")
        _check_marked_rows_stay_calls(changes)
        if state.projector.layout.message.json:
            check_types_are_kept(changes)
            return within_layout(conversation, state.own_keys, changes)
        check_types_are_kept([change for change in changes if len(change.path) > 1])
        return changes


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class _State(State):
    rows: list[Row]
    own_keys: JsonLayout | None
    """The program's own keys in the JSON of its cells, if it has any."""
    fixed_by: str | None = None


def _row_of(message: Record) -> Row:
    return cast(RowRecord, message.origin).row


def _rows_of(messages: Sequence[Projected]) -> list[Row]:
    return list(map(attrgetter("stored.source.row"), messages))


def _what_fixes_the_list(rows: list[Row]) -> str:
    counters = (name for name in rows[0] if is_named(_COUNTER, name) and len(rows) == 1)
    return parent_link(rows) or next(counters, "")


def _check_marked_rows_stay_calls(changes: Sequence[Change]) -> None:
    for record, entry in by_record(changes).items():
        if isinstance(record, Projected) and entry.tree.edited and not entry.tree.cut:
            kind = next((name for name, cell in _row_of(record).items() if says_it_is_a_call(name, cell)), None)
            if kind and was_turned_into_text(dig(entry.tree.apply(record.value), ("content",))):
                raise Declined(f"{kind} marks this row as a tool's call or result, so it cannot become text")


def _guess_layouts(database: Database, tables: Sequence[Table], options: Options) -> list[TableLayout]:
    if options.columns and not options.table:
        tables = [table for table in tables if table.has(*set(options.columns.values()) - set(table.hidden))]
    layouts = [layout for table in tables if (layout := guess_layout(database, table, options.columns))]
    names = {layout.table for layout in layouts}
    # A table that inherits from another is read through that one.
    return [layout for layout in layouts if names.isdisjoint(database.ancestors_of(layout.table))]


def _messages_and_notes(records: list[Projected]) -> tuple[list[Projected], list[Projected]]:
    """Separate the rows with an unknown role, which are the application's own notes, from the messages."""
    notes = [record for record in records if record.value["role"] not in ROLES]
    if not notes:
        return records, []
    return [record for record in records if record.value["role"] in ROLES], notes


def _notes_not_checked(notes: list[Projected]) -> Damage:
    roles = ", ".join(sorted({record.value["role"] for record in notes}))
    problem = f"rows of the role {roles} are treated as the application's own notes, and were not checked"
    return Damage("malformed", "harmless", notes[0].locate(), problem)


def _last_update(rows: list[Row], column: str | None) -> Moment:
    """Return the latest of the stored values. It is not converted, since its zone may be unknown."""
    times = {time: row[column] for row in rows if (time := moment(row[column]))} if column else {}
    return times[max(times)] if times else None
