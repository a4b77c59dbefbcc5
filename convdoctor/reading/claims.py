"""Sharing out a database's tables among the hosts that read them. What is left must not look like conversations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.errors import (
    DESCRIBE_THE_LAYOUT,
    ConvdoctorError,
    NotUnderstood,
    UnrecognisedStore,
    UsageError,
)
from convdoctor.formats.checkpoints.savers import savers_in
from convdoctor.hostkit.host import Host
from convdoctor.hosts import hosts_for_database
from convdoctor.hosts.general.table import MessageTables
from convdoctor.hosts.general.table.lookalikes import looks_like_conversations, may_hold_conversations, program_in
from convdoctor.hosts.general.unread import TABLES, refuse_side_file, unread
from convdoctor.layouts.model import Layout
from convdoctor.layouts.tables import LayoutTables
from convdoctor.options import Options
from convdoctor.reading import plugins
from convdoctor.stores.database import Database, Table, Unreadable

_NAME_THE_COLUMNS = f"If a table has a column for each field, --table and --column name them. {DESCRIBE_THE_LAYOUT}"


def stores_in(database: Database, options: Options, host_name: str | None) -> list[Host | ConvdoctorError]:
    """Return a store for each host that claims tables, and a failure for each table of messages that none reads."""
    unreadable = database.set_aside_unreadable()
    layout = _layout_for(database, options, unreadable)
    named_table = layout.table if layout else options.table
    for each in unreadable:
        if each.table.name.lower() == (named_table or "").lower():
            return [_unreadable(database, each)]
    if layout:
        host = LayoutTables.with_layout(database, options, layout)
        return [host, *(_hidden(database, name) for name in host.tables if database.hidden_rows(name))]
    claims = _Claims(database, options, host_name)
    claims.ask_known_hosts()
    claims.set_aside_checkpoints()
    claims.refuse_unread_programs()
    claims.ask_general_host()
    claims.refuse_lookalikes()
    claims.report_hidden_tables(unreadable)
    return [*claims.hosts, *claims.failures] or [_unrecognised(database, host_name)]


def _layout_for(database: Database, options: Options, unreadable: Sequence[Unreadable]) -> Layout | None:
    """A project's configured layout is for some of its stores, and the others are read as usual."""
    if not options.has_layout:
        return None
    from convdoctor.layouts.loading import given_layout

    layout = given_layout(options)
    if "layout" not in options.configured:
        if layout.file:
            cause = f"is a database, and {layout.source_name} describes a file"
            raise UnrecognisedStore(database.name, cause, "Check both names.")
        return layout
    names = [*database.tables, *database.views, *(each.table.name for each in unreadable)]
    return layout if layout.query or (layout.table or "").lower() in map(str.lower, names) else None


class _Claims:
    """Each method deals with some of the tables that the earlier ones have left."""

    def __init__(self, database: Database, options: Options, host_name: str | None) -> None:
        self._database = database
        self._options = options
        self._host_name = host_name
        self._wanted_host = host_name or (MessageTables.name if options.columns else None)
        self._asked = tables_asked_for(database, options)
        self._taken: set[str] = set()
        self.hosts: list[Host] = []
        self.failures: list[ConvdoctorError] = []

    @property
    def _left(self) -> list[Table]:
        return [self._database.tables[name] for name in self._asked if name not in self._taken]

    @property
    def _json_may_hold_messages(self) -> bool:
        """In a program's own database, messages in the JSON of other tables are only its logs and indexes."""
        return not any(host.owns_database for host in self.hosts)

    def ask_known_hosts(self) -> None:
        database, options = self._database, self._options
        for plugin in plugins.plugin_hosts("database", self._wanted_host):
            self._take(plugins.asked(plugin, lambda host: host.for_database(database, options)))
        for host in hosts_for_database(database.tables, self._wanted_host):
            self._take(host.for_database(database, options))

    def _take(self, host: Host | None) -> None:
        table = self._options.table
        if host and self._taken.isdisjoint(host.tables) and (not table or host.reads_table(table)):
            self.hosts.append(host)
            self._taken.update(host.tables)

    def set_aside_checkpoints(self) -> None:
        for saver in savers_in(self._database):
            if self._wanted_host == MessageTables.name and not set(saver.tables).isdisjoint(self._asked):
                cause = f"holds LangGraph's checkpoints in {', '.join(saver.tables)}, which are not tables of messages"
                advice = "Scan it without naming a host or columns."
                self.failures.append(NotUnderstood(self._database.name, cause, advice))
            self._taken.update(saver.tables)

    def refuse_unread_programs(self) -> None:
        database = self._database
        for program, names in _tables_of_unread_programs(database):
            if concerned := [name for name in names if name in self._asked and name not in self._taken]:
                has_other_tables = len(names) < len(database.tables)
                self.failures.append(unread(database.name, program, concerned if has_other_tables else ()))
            self._taken.update(names)

    def ask_general_host(self) -> None:
        if self._host_name not in (None, MessageTables.name):
            return
        database, left = self._database, self._left
        candidates = left if self._json_may_hold_messages else [table for table in left if table.has("role")]
        host, refusals = MessageTables.claim(database, candidates, self._options)
        self.failures += refusals.values()
        claimed = set(refusals)
        if host:
            refuse_side_file(database.name)
            self.hosts.append(host)
            claimed.update(host.tables)
        for table in left:  # A partition is read with its parent.
            if not claimed.isdisjoint([table.name, *database.ancestors_of(table.name)]):
                self._taken.add(table.name)

    def refuse_lookalikes(self) -> None:
        was_narrowed = self._host_name or self._options.table
        if was_narrowed and (self.hosts or self.failures):
            return
        for table in self._left:
            if looks_like_conversations(self._database, table, self._json_may_hold_messages, not self.hosts):
                self.failures.append(_not_read(self._database, table))

    def report_hidden_tables(self, unreadable: Sequence[Unreadable]) -> None:
        """Report the tables that this user cannot read, or of which row-level security may hide rows."""
        database = self._database
        read = [name for host in self.hosts for name in host.tables]
        self.failures += [_hidden(database, name) for name in read if database.hidden_rows(name)]
        if self._options.table:
            return
        self.failures += [_unreadable(database, each) for each in unreadable if self._matters(each.table)]
        hidden = [table for table in self._left if self._matters(table) and database.hidden_rows(table.name)]
        self.failures += [_hidden(database, table.name) for table in hidden]

    def _matters(self, table: Table) -> bool:
        """With `--host`, only that host's tables in another schema matter."""
        if not may_hold_conversations(table):
            return False
        if self._host_name in (None, MessageTables.name) or not self.hosts:
            return True
        return any(_bare(table.name) == _bare(name) for host in self.hosts for name in host.tables)


def tables_asked_for(database: Database, options: Options) -> list[str]:
    if not options.table:
        return list(database.tables)
    if named := [name for name in database.tables if name.lower() == options.table.lower()]:
        return named
    if view := next((name for name in database.views if name.lower() == options.table.lower()), None):
        database.add_query(view, database.query_of(view), ())
        return [view]
    listed = ", ".join(database.tables) or "none"
    raise UsageError(database.name, f"has no table {options.table}", f"Its tables are: {listed}.")


def _bare(table: str) -> str:
    return table.rpartition(".")[2]


def _tables_of_unread_programs(database: Database) -> Iterator[tuple[str, list[str]]]:
    """Find the tables of programs that are not read, by their names and columns or else by the messages in them."""
    left = {name: _bare(name) for name in database.tables}
    for layout in TABLES:
        fitting = {
            bare
            for name, bare in left.items()
            if bare in layout.columns and database.tables[name].has(*layout.columns[bare].split())
        }
        if fitting == layout.columns.keys():
            names = [name for name, bare in left.items() if bare in fitting]
            left = {name: bare for name, bare in left.items() if name not in names}
            yield layout.program, names
    for name in left:
        if program := program_in(database, database.tables[name]):
            yield program, [name]


def _described(table: Table) -> str:
    return f"{table.name}({', '.join(table.columns)})"


def _not_read(database: Database, table: Table) -> NotUnderstood:
    cause = f"table {_described(table)} looks like conversations, in a layout that is not known, and was not checked"
    return NotUnderstood(database.name, cause, _NAME_THE_COLUMNS)


def _unreadable(database: Database, found: Unreadable) -> NotUnderstood:
    cause = f"table {found.table.name} may hold conversations, and was not checked because it {found.cause}"
    return NotUnderstood(database.name, cause, f"{found.next_step} To check one other table alone, add --table NAME.")


def _hidden(database: Database, table: str) -> NotUnderstood:
    cause = f"row-level security may hide rows of {table} from this user, and those were not checked"
    return NotUnderstood(database.name, cause, "Connect as a user who may see every row.")


def _unrecognised(database: Database, host_name: str | None) -> ConvdoctorError:
    if hidden := next((name for name in database.tables if database.hidden_rows(name)), None):
        return _hidden(database, hidden)
    tables = "".join(f"\n  {_described(table)}" for table in database.tables.values())
    advice = f"Its tables are:{tables or ' none.'}\n{_NAME_THE_COLUMNS}"
    return UnrecognisedStore(database.name, f"no table is recognised as holding {host_name or 'chat'} messages", advice)
