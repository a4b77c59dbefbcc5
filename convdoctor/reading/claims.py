"""Sharing out a database's tables among the hosts that read them. What is left must not look like conversations."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.errors import HEAL_ON_THE_WIRE, ConvdoctorError, NotUnderstood, UnrecognisedStore, UsageError
from convdoctor.formats.checkpoints.savers import savers_in
from convdoctor.hostkit.host import Host
from convdoctor.hosts import hosts_for_database
from convdoctor.hosts.general.table import MessageTables
from convdoctor.hosts.general.table.lookalikes import looks_like_conversations, may_hold_conversations, program_in
from convdoctor.hosts.general.unread import TABLES, refuse_side_file, unread
from convdoctor.options import Options
from convdoctor.reading import plugins
from convdoctor.stores.database import Database, Table, Unreadable

_NAME_THE_COLUMNS = (
    "If a table has a row for each message, name it and its columns: --table NAME --column role=NAME "
    "--column content=NAME, or --column message=NAME for a column of JSON messages. "
    "Further fields are tool_calls, tool_call_id, conversation and order. "
    f"Otherwise, {HEAL_ON_THE_WIRE}"
)


def stores_in(database: Database, options: Options, host_name: str | None) -> list[Host | ConvdoctorError]:
    """A store for each host that claims tables, and a failure for each table of conversations that none reads."""
    unreadable = database.set_aside_unreadable()
    if named := [each for each in unreadable if each.table.name.lower() == (options.table or "").lower()]:
        return [_unreadable(database, named[0])]
    asked = _tables_asked_for(database, options)
    failures: list[ConvdoctorError] = []
    hosts: list[Host] = []
    taken: set[str] = set()

    def take(found: Host | None) -> None:
        if found and taken.isdisjoint(found.tables) and (not options.table or found.reads_table(options.table)):
            hosts.append(found)
            taken.update(found.tables)

    name = host_name or ("table" if options.columns else None)
    for plugin in plugins.plugin_hosts("database", name):
        take(plugins.asked(plugin, lambda host: host.for_database(database, options)))
    for host in hosts_for_database(database.tables, name):
        take(host.for_database(database, options))
    for saver in savers_in(database):
        if name == MessageTables.name and not set(saver.tables).isdisjoint(asked):
            cause = f"holds LangGraph's checkpoints in {', '.join(saver.tables)}, which are no table of messages"
            failures.append(NotUnderstood(database.name, cause, "Scan it without naming a host or columns."))
        taken.update(saver.tables)
    for program, names in _tables_of_unread_programs(database):
        if concerned := [name for name in names if name in asked and name not in taken]:
            failures.append(unread(database.name, program, concerned if len(names) < len(database.tables) else ()))
        taken.update(names)
    left = [database.tables[name] for name in asked if name not in taken]
    in_json = not any(host.owns_database for host in hosts)
    if host_name in (None, MessageTables.name):
        general, refusals = MessageTables.claim(database, left if in_json else _with_roles(left), options)
        if general:
            refuse_side_file(database.name)
            hosts.append(general)
        failures += refusals.values()
        seen = {*refusals, *(general.tables if general else ())}
        left = [table for table in left if seen.isdisjoint([table.name, *database.ancestors_of(table.name)])]
    if not (host_name or options.table) or not (hosts or failures):
        lookalikes = [table for table in left if looks_like_conversations(database, table, in_json, not hosts)]
        failures += [_not_read(database, table) for table in lookalikes]
    failures += [_hidden(database, name) for host in hosts for name in host.tables if database.hidden_rows(name)]
    if not options.table:
        # With --host, only the same tables in another schema matter.
        own = {_bare(name) for host in hosts for name in host.tables} if host_name not in (None, "table") else None

        def matters(table: Table) -> bool:
            return may_hold_conversations(table) and (not own or _bare(table.name) in own)

        failures += [_unreadable(database, each) for each in unreadable if matters(each.table)]
        failures += [_hidden(database, t.name) for t in left if matters(t) and database.hidden_rows(t.name)]
    return [*hosts, *failures] or [_unrecognised(database, host_name)]


def _tables_asked_for(database: Database, options: Options) -> list[str]:
    if not options.table:
        return list(database.tables)
    if named := [name for name in database.tables if name.lower() == options.table.lower()]:
        return named
    listed = ", ".join(database.tables) or "none"
    raise UsageError(database.name, f"has no table {options.table}", f"Its tables are: {listed}.")


def _bare(table: str) -> str:
    return table.rpartition(".")[2]


def _with_roles(tables: list[Table]) -> list[Table]:
    return [table for table in tables if table.has("role")]


def _tables_of_unread_programs(database: Database) -> Iterator[tuple[str, list[str]]]:
    """Told by the names of tables and columns, in whichever schema, or else by the messages in a table's cells."""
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
