"""The one way to read rows: find the tables, then read them one conversation at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Self

from convdoctor.errors import ConvdoctorError, NotUnderstood
from convdoctor.hostkit.databases import DatabaseHost, ids_in_column, without_prefix
from convdoctor.hostkit.host import State, Unchecked, check_mostly_readable
from convdoctor.hostkit.json_rows import JsonColumn, RowCodec, json_records, row_patches
from convdoctor.hostkit.messages import MessageHost
from convdoctor.hostkit.plugin_errors import plugin_failure
from convdoctor.hostkit.recency import updated_since
from convdoctor.hostkit.table_layouts import SessionTable, TableLayout
from convdoctor.hostkit.tenants import Tenants, by_stored_id
from convdoctor.model.changes import Change, Patch, RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Record
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.nested import in_outer_records
from convdoctor.stores.ordering import Reordering
from convdoctor.stores.view import View


@dataclass(slots=True, eq=False)
class Session:
    """The rows of one conversation, in order."""

    id: str
    database: Database
    layout: TableLayout
    rows: list[Row]
    refusal: NotUnderstood | None = field(default=None, kw_only=True)
    """Why the rows cannot be read as one conversation, if they cannot."""


SessionReader = Callable[[Session], Conversation | None]


class TablesHost(DatabaseHost[State]):
    """A host whose tables are described by layouts. Only one conversation's rows are in memory at a time."""

    layout: ClassVar[SessionTable]
    layouts: Sequence[TableLayout] = ()
    """The layouts that were found in this store."""
    ids_name_the_table = False
    """Conversations in different tables may have the same id, so each id then begins with `TABLE/`."""
    has_reliable_times: ClassVar[bool] = False
    """Every row has a time in the same format, so that a query can apply `--since`."""

    @property
    def may_have_tenants(self) -> bool:
        """Users design the table, so it may have a column for tenants, whose conversations must be kept apart."""
        return self.is_plugin

    @property
    def hides_tool_output(self) -> bool:
        return self.is_plugin

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[SessionTable | TableLayout]:
        """Find `layout` in each schema. Override this for a program whose users choose the names."""
        schemas = (schema for schema in database.schemas if not cls.missing_from(database, schema))
        return [cls.layout._replace(name=schema + cls.layout.name) for schema in schemas]

    @classmethod
    def required_columns(cls) -> Mapping[str, Sequence[str]]:
        if not hasattr(cls, "layout"):
            return cls.requires
        layout = cls.layout
        own = filter(None, (layout.session, layout.message, layout.order, layout.time, layout.tenant))
        return {**cls.requires, layout.name: [*cls.requires.get(layout.name, ()), *own]}

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        layouts = []
        for found in cls.layouts_in(database, options):
            layout = found if isinstance(found, TableLayout) else found.layout_of(database.tables[found.name])
            if options.table in (None, layout.table):
                layouts.append(layout)
        if not layouts:
            cls.explain_if_named(database, options)
            return None
        host = cls(database.name, options)
        host.schema = layouts[0].table[: layouts[0].table.rfind(".") + 1]
        host.layouts = layouts
        host.ids_name_the_table = len(layouts) > 1
        host.tables = list(dict.fromkeys([*(layout.table for layout in layouts), *map(host.table, cls.requires)]))
        return host

    def thread_column(self, database: Database, layout: TableLayout) -> str | None:
        return layout.thread

    def _id_prefix(self, layout: TableLayout) -> str:
        return f"{layout.table}/" if self.ids_name_the_table else ""

    def ids(self, view: View, prefix: str = "") -> list[str]:
        database = self.database_in(view)
        found = []
        for layout in self.layouts:
            if column := self.thread_column(database, layout):
                stored = ids_in_column(database, layout.table, column, self._id_prefix(layout), prefix)
                tenants = None if prefix in stored else self._tenants(database, layout, column)
                found += self._ids_by_tenant(database, layout, tenants, stored, prefix) if tenants else stored
            elif layout.table.startswith(prefix):
                found.append(layout.table)
        return found

    def other_ids(self, view: View, ids: Collection[str]) -> dict[str, list[str]]:
        database = self.database_in(view)
        found = {}
        for layout in self.layouts:
            column = self.thread_column(database, layout)
            if column and (tenants := self._tenants(database, layout, column)):
                for session in self.sessions(database, layout, ids):
                    all_ids = [self._id_prefix(layout) + id for id in tenants.possible_ids(session.rows)]
                    found[session.id] = [id for id in all_ids if id != session.id]
        return found

    def _tenants(self, database: Database, layout: TableLayout, thread_column: str | None) -> Tenants | None:
        if not self.may_have_tenants:
            return None
        tenants = Tenants(database, layout, thread_column, self.options.columns, self.name)
        return tenants if tenants.columns else None

    def _ids_by_tenant(
        self, database: Database, layout: TableLayout, tenants: Tenants, stored: list[str], prefix: str
    ) -> list[str]:
        """Replace each id that tenants share by their own ids. `stored` holds the stored ids that have the prefix."""
        if "/" in prefix and any(self.sessions(database, layout, [prefix])):
            return [prefix]
        id_prefix = self._id_prefix(layout)
        own_ids = {id: [id] for id in stored}
        for thread, rows in self._rows_by_thread(database, layout, tenants.thread_column, tenants.may_be_shared()):
            ids = [id_prefix + each.id for each in tenants.conversations(thread, rows)]
            fits_stored_id = id_prefix + thread in own_ids
            own_ids[id_prefix + thread] = [id for id in ids if fits_stored_id or id.startswith(prefix)]
        return [id for ids in own_ids.values() for id in ids]

    def listing(self, database: Database) -> tuple[str, str] | None:
        if len(self.layouts) == 1 and (column := self.thread_column(database, self.layouts[0])):
            return self.layouts[0].table, column
        return None

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        return self.read_tables(self.database_in(view), only, Unchecked(self.store))

    def read_tables(
        self, database: Database, only: Collection[str] | None, unchecked: Unchecked
    ) -> Iterator[Conversation]:
        for layout in self.layouts:
            read_session = self.reader_for(database, layout)
            for session in self.sessions(database, layout, only):
                try:
                    if session.refusal:
                        raise session.refusal
                    conversation = read_session(session)
                except NotUnderstood as refusal:
                    unchecked.refuse(session.id, refusal)
                    continue
                except Exception as error:
                    if not self.is_plugin or isinstance(error, ConvdoctorError):
                        raise
                    failure = plugin_failure(self.name, self.store, error)
                    unchecked.add(session.id, failure.cause, failure.next_step)
                    continue
                if conversation:
                    unchecked.accept(conversation)
                    yield conversation
        unchecked.raise_if_any()

    def sessions(self, database: Database, layout: TableLayout, only: Collection[str] | None) -> Iterable[Session]:
        """Yield the rows of each conversation in a table, or of those whose ids are in `only`."""
        column = self.thread_column(database, layout)
        id_prefix = self._id_prefix(layout) if column else ""
        ids = None if only is None else without_prefix(only, id_prefix)
        tenants = self._tenants(database, layout, column)
        if tenants is None:
            for thread, rows in self._rows_by_thread(database, layout, column, ids):
                yield Session(id_prefix + thread, database, layout, rows)
            return
        wanted = None if ids is None else by_stored_id(ids)
        for thread, rows in self._rows_by_thread(database, layout, column, wanted):
            for each in tenants.conversations(thread, rows, wanted[thread] if wanted else None):
                yield Session(id_prefix + each.id, database, layout, each.rows, refusal=each.refusal)

    def _rows_by_thread(
        self, database: Database, layout: TableLayout, column: str | None, threads: Collection[str] | None
    ) -> Iterator[tuple[str, list[Row]]]:
        """Yield each value of the thread column with its rows. Without that column, the table's name stands for it."""
        if column is None:
            if (threads is None or layout.table in threads) and database.first(layout.table):
                yield layout.table, list(database.rows(layout.table, order=layout.order))
            return
        if threads is None and self.has_reliable_times and layout.time:
            threads = updated_since(database, layout.table, column, layout.time, self.options.since)
        for thread, rows in database.groups(layout.table, column, layout.order, threads, self.in_share(column)):
            yield str(thread), rows

    def reader_for(self, database: Database, layout: TableLayout) -> SessionReader:
        """Override this instead of `read_session` if there is work to do once for each table."""
        return self.read_session

    def read_session(self, session: Session) -> Conversation | None:
        """Return the conversation of these rows, or None if they are none. Raise `NotUnderstood` to refuse it."""
        raise NotImplementedError


class RowsHost(TablesHost[Session], MessageHost[Session]):
    """A host with a JSON message in each row."""

    def read_session(self, session: Session) -> Conversation | None:
        layout = session.layout
        records, damage = json_records(
            session.database,
            layout.table,
            layout.message,
            session.rows,
            self.is_record,
            self.bad_record,
            partial(self.patches, session),
        )
        if damage:
            self.check_undecoded_rows(session, len(damage))
        conversation = self.conversation_in(session, records)
        self.add_damage(conversation, damage)
        conversation.host_state = session
        if layout.time and not conversation.about.updated:
            conversation.about.updated = session.rows[-1][layout.time]
        return conversation

    def conversation_in(self, session: Session, records: Sequence[RowRecord]) -> Conversation:
        """Override this instead of `conversation_of` to read other tables too, through `session.database`."""
        return self.conversation_of(session.id, records)

    def is_record(self, value: Json) -> bool:
        """Tell whether the program can load a row that holds this JSON."""
        return type(value) is dict

    def check_undecoded_rows(self, session: Session, count: int) -> None:
        """Refuse the conversation if the rows that did not decode may be sound rows in another layout."""
        check_mostly_readable(self, unreadable=count, readable=len(session.rows) - count)

    def message_in(self, record: Record) -> Message | None:
        message = super().message_in(record)
        time_column = self.layouts[0].time
        if message and time_column and not message.time and isinstance(record, RowRecord):
            message.time = record.row.get(time_column)
        return message

    def codec(self, layout: TableLayout) -> RowCodec:
        """Return what turns a changed or new message into cells. Override this if other columns must change too."""
        return JsonColumn(layout.message)

    def patches(self, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        reordering = Reordering(session.database, session.layout.table, session.layout.order[0])
        changes = self.in_records(in_outer_records(changes))
        return row_patches(reordering, session.rows, changes, self.codec(session.layout))

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return self.patches(self.state_of(conversation), changes)
