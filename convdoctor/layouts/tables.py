"""Reading and repairing a table, a view or a query through a layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Self
from urllib.parse import quote

from convdoctor.dialects.histories import history_path
from convdoctor.errors import Declined, not_understood
from convdoctor.formats.understanding import CALLS_UNKNOWN, was_turned_into_text
from convdoctor.hostkit.host import check_mostly_readable
from convdoctor.hostkit.json_rows import unreadable_row
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import Session, SessionReader, TablesHost
from convdoctor.hostkit.tenants import by_stored_id
from convdoctor.layouts.cells import CellRecord, ContentColumn, DecodedRow
from convdoctor.layouts.host import LayoutHost, State
from convdoctor.layouts.misreading import why_rows_are_of_several
from convdoctor.layouts.model import Layout
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.row_writing import RowWriter
from convdoctor.layouts.rows import JoinedSession, RowDecoder, Undecoded, whole_column
from convdoctor.layouts.side_tables import UnreadCalls
from convdoctor.layouts.stored import Source
from convdoctor.model.changes import Change, Cut, Patch, RowPatch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json
from convdoctor.options import Options
from convdoctor.stores.conditions import OneOf
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import why_invalid

_JOIN_IT = "Join that table in the layout. If its rows are not sent, also name the join in message.ignore."
_ROWS_A_JOIN = 10_000
"""Joined rows are fetched for many conversations at once, since their table may have no index for it."""


class TableReader:
    """What is worked out once for a table."""

    def __init__(self, layout: Layout, database: Database, table: str) -> None:
        self.layout = layout
        self.projector = Projector(layout)
        self.decoder = RowDecoder(layout, database.tables[table])
        self.unread_calls = UnreadCalls(database, layout, table)

    def role_of(self, row: Json) -> str:
        field = self.layout.message.role
        found = field.first(row) if field and not field.always else None
        return self.projector.role_meant(found[1] if found else field and field.always)

    def history_in(self, sources: Sequence[Source]) -> CellRecord | None:
        """Return the cell, if the conversation is one row whose JSON is a list of messages or a request."""
        column = self.decoder.message_column
        if column is None or len(sources) != 1 or history_path(sources[0].value[column]) is None:
            return None
        record = sources[0].record
        assert isinstance(record, DecodedRow)
        return CellRecord(record.database, record.table, record.row, record.value[column], column)

    def content_decoder(self, session: Session) -> Any:
        column = self.decoder.content_column
        return ContentColumn(column, session.rows).decoded if column else None


class LayoutTables(LayoutHost, TablesHost[State]):
    medium = "database"
    _query: str | None = None
    """The SQL that gives the rows, if they are not those of a table that can be written."""

    @classmethod
    def with_layout(cls, database: Database, options: Options, layout: Layout, schema: str = "") -> Self:
        """Raises `UsageError` if the layout names what the database does not have."""
        from convdoctor.layouts.matching import match_tables

        found = match_tables(database, layout, schema)
        host = cls(database.name, options)
        host.use(found.layout)
        host.layouts = [found.table]
        host.tables = [found.table.table, *(join.table for join in found.layout.joins.values())]
        if found.query:
            host.read_through(found.query)
        return host

    def read_through(self, query: str) -> None:
        self._query = query
        vars(self)["read_only"] = True

    def database_in(self, view: View) -> Database:
        database = view.database(self.store)
        if self._query:
            database.add_query(self.layouts[0].table, self._query, self.layouts[0].order)
        return database

    def layout_for(self, database: Database, table: TableLayout) -> Layout:
        return self.described_by

    def ids(self, view: View, prefix: str = "") -> list[str]:
        columns = self._key_columns()
        if len(columns) < 2:
            return super().ids(view, prefix)
        keys = self.database_in(view).distinct(self.layouts[0].table, columns)
        return [id for key in keys if (id := _id_of(key)).startswith(prefix)]

    def _key_columns(self) -> Sequence[str]:
        return self.described_by.conversation

    def sessions(self, database: Database, layout: TableLayout, only: Collection[str] | None) -> Iterable[Session]:
        columns = self._key_columns()
        if len(columns) < 2:
            sessions = super().sessions(database, layout, only)
        else:
            by_last_column = super().sessions(database, layout, None if only is None else by_stored_id(only))
            divided = (each for session in by_last_column for each in _divided(session, columns))
            sessions = (session for session in divided if only is None or session.id in only)
        described = self.layout_for(database, layout)
        has_filter = described.where and not self._query
        return (
            self._completed(database, described, sessions, only is None) if has_filter or described.joins else sessions
        )

    def _completed(
        self, database: Database, layout: Layout, sessions: Iterable[Session], is_all: bool
    ) -> Iterator[Session]:
        """Add the joined rows to each conversation, and the keys of the rows that `where` leaves out."""
        table, thread = self.layouts[0].table, self.layouts[0].thread
        where = None if self._query else layout.where
        unsent = database.keys_failing(table, where, self.in_share(thread or "")) if where and is_all else set()
        for batch in _batches(sessions):
            rows = list(chain.from_iterable(session.rows for session in batch))
            if where and not is_all:
                threads = {row[thread] for row in rows} if thread else {None}
                scope = {} if not thread or None in threads else {thread: OneOf(threads)}
                unsent = database.keys_failing(table, where, scope)
            joined = {name: _joined_rows(database, layout, name, rows) for name in layout.joins}
            for session in batch:
                yield JoinedSession(session.id, database, session.layout, session.rows, unsent, joined)

    def reader_for(self, database: Database, layout: TableLayout) -> SessionReader:
        return partial(self._conversation, TableReader(self.layout_for(database, layout), database, layout.table))

    def _conversation(self, reader: TableReader, session: Session) -> Conversation | None:
        sources, undecoded = reader.decoder.sources(session)
        check_mostly_readable(self, unreadable=len(undecoded), readable=max(len(sources), 1))
        if not sources and not undecoded:
            return None
        if reader.layout.text and (cause := why_rows_are_of_several(reader.layout, session.rows)):
            raise not_understood(self.store, cause, "Add it, or use a query that leaves that column out.")
        if cell := reader.history_in(sources):
            conversation = self.history_at(session.id, cell, history_path(cell.value) or ())
            conversation.host_state = State(reader.projector, ())
            self.add_facts(reader.projector, sources, conversation)
        else:
            conversation = self.conversation_from(
                session.id, reader.projector, sources, reader.content_decoder(session)
            )
        if not self.is_shipped:
            self.check_side_tables(reader, conversation, _JOIN_IT)
        self.prepare_writing(reader, session, conversation, undecoded)
        return conversation

    def check_side_tables(self, reader: TableReader, conversation: Conversation, next_step: str = "") -> None:
        """A table that only repeats the calls which are read, such as a log of their timings, is harmless."""
        if not reader.unread_calls or any(message.of("call") for message in conversation.messages):
            return
        if any(was_turned_into_text(message.text) for message in conversation.messages):
            return
        records = (slot.record.origin for message in conversation.messages for slot in message.slots)
        if table := reader.unread_calls.table_of(each.row for each in records if isinstance(each, RowRecord)):
            raise not_understood(self.store, f"{CALLS_UNKNOWN} (table {table})", next_step)

    def prepare_writing(
        self, reader: TableReader, session: Session, conversation: Conversation, undecoded: Sequence[Undecoded]
    ) -> None:
        may_delete = bool(reader.layout.text) or self.options.removal_asked
        new_writer = partial(RowWriter, reader.layout, session, reader.decoder, reader.role_of, may_delete)
        self.state_of(conversation).store = new_writer
        decoder = reader.decoder
        conversation.behaviour.is_valid_unicode = bool(decoder.message_column) and not decoder.has_met_unusual_json
        damage = [_unreadable(reader, new_writer, each) for each in undecoded]
        conversation.damage += [each._replace(fix=None) if self.read_only else each for each in damage]

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        stored = self.stored_changes(conversation, changes)
        return self._row_writer(conversation).patches(stored)

    def as_stored(self, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Change]:
        if self.described_by.write.remove:
            with suppress(Declined):  # Writing will decline it too, and give the reason.
                stored, writer = self.stored_changes(conversation, changes), self._row_writer(conversation)
                return [each for change in stored for each in writer.with_soft_removal(change)]
        return super().as_stored(conversation, changes)

    def _row_writer(self, conversation: Conversation) -> RowWriter:
        state = self.state_of(conversation)
        if not isinstance(state.store, RowWriter):  # Only a repair needs one, and a scan does not pay for it.
            state.store = state.store()
        assert isinstance(state.store, RowWriter)
        return state.store

    def only_read(self) -> Declined:
        if self._query and self.described_by.write.allow != "nothing":
            return Declined("a view, or a table without a primary key, cannot be written")
        return super().only_read()


def _id_of(key: Sequence[Any]) -> str:
    """Join the values with slashes. Only the last may hold a slash of its own, so no two keys give one id."""
    return "/".join([*(quote(str(value), safe="@:", errors="surrogateescape") for value in key[:-1]), str(key[-1])])


def _divided(session: Session, columns: Sequence[str]) -> Iterator[Session]:
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in session.rows:
        groups[tuple(row[column] for column in columns)].append(row)
    for key, rows in groups.items():
        yield Session(_id_of(key), session.database, session.layout, rows)


def _batches(sessions: Iterable[Session]) -> Iterator[list[Session]]:
    batch: list[Session] = []
    size = 0
    for session in sessions:
        batch.append(session)
        size += len(session.rows)
        if size >= _ROWS_A_JOIN:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _joined_rows(database: Database, layout: Layout, name: str, rows: Sequence[Row]) -> dict[Any, list[Row]]:
    join = layout.joins[name]
    links = list({row[join.column] for row in rows} - {None})
    found: dict[Any, list[Row]] = defaultdict(list)
    for start in range(0, len(links), _ROWS_A_JOIN):
        condition = OneOf(set(links[start : start + _ROWS_A_JOIN]))
        for row in database.rows(join.table, {join.own_column: condition}, join.order):
            found[row[join.own_column]].append(row)
    return found


def _unreadable(reader: TableReader, new_writer: Any, found: Undecoded) -> Damage:
    record, column, error = found
    reason = why_invalid(error) if isinstance(error, ValueError) else "it is not text"
    problem = f"its {column} column is not valid JSON ({reason})"
    content = reader.decoder.content_column
    if content and record.row[content] and column == whole_column(reader.layout.message.as_sent.get("tool_calls")):
        fix = Fix(
            "move that cell to the quarantine and keep the row's text",
            lambda: [Mend(new_writer().patches([Cut(record, (column,))]))],
        )
        return Damage("unreadable", "fatal", record.locate(), problem, fix)

    def removal() -> list[RowPatch]:
        reader.layout.check_may_change_records()
        return new_writer().patches([Cut(record, ())])  # type: ignore[no-any-return]

    return unreadable_row(record, problem, "fatal", removal)
