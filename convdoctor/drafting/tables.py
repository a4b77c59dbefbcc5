"""The layouts that could describe a database's messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from convdoctor.dialects.histories import ROLES
from convdoctor.drafting.document import Document
from convdoctor.drafting.messages import message_drafts, role_place
from convdoctor.errors import UnrecognisedStore
from convdoctor.formats.thread_keys import is_named
from convdoctor.hostkit.column_guessing import MESSAGE_FIELDS, column_like, guess_columns, role_of, tenant_columns
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hosts.general.table import MessageTables
from convdoctor.hosts.general.table.checks import TableChecks
from convdoctor.layouts.cells import json_of
from convdoctor.layouts.paths import Path
from convdoctor.layouts.side_tables import tables_linked_to
from convdoctor.model.records import Json
from convdoctor.options import Options
from convdoctor.reading.claims import tables_asked_for
from convdoctor.stores.conditions import OneOf
from convdoctor.stores.database import Database, Row, Table

_ROWS_TO_CHOOSE_BY = 50
_ROWS_TO_DRAFT_FROM = 500


def guessed_document(database: Database, host: MessageTables) -> Document:
    """Write out the guess by which a table is read."""
    found, *others = host.layouts
    top = _source_keys(database, found)
    paths = {field: Path.of_column(column).text for field, column in found.columns.items()}
    if "message" in paths:
        message = {"json": paths["message"]}
        if thread := host.thread_column(database, found):
            top["conversation"] = [*top["conversation"][:-1], thread]
    else:
        message = {field: paths[field] for field in MESSAGE_FIELDS if field in paths}
        top["roles"] = _roles(database, found)
    if not TableChecks(database, found).has_own_columns:
        top["exact"] = True
    document = Document(top, message, allow="records")
    if others:
        names = ", ".join(layout.table for layout in others)
        document.remarks.append(f"These tables hold messages too, and --table chooses one: {names}.")
    return document


def _roles(database: Database, found: TableLayout) -> dict[str, str]:
    """The guess takes a row of an unknown role for a note of the application."""
    stored = [str(role) for (role,) in database.distinct(found.table, [found.columns["role"]])]
    meant = {role: role_of(role) if role_of(role) in ROLES else "skip" for role in sorted(stored)}
    return {role: meaning for role, meaning in meant.items() if meaning != role.lower()}


def _source_keys(database: Database, found: TableLayout) -> dict[str, Any]:
    table = database.tables[found.table]
    tenants = tenant_columns(table, found.columns).certain
    facts = {name: Path.of_column(found.columns[name]).text for name in ("time", "model") if name in found.columns}
    return {
        "table": table.name,
        "conversation": [*tenants, found.thread] if found.thread else [],
        "order": [column for column in found.order if column not in table.hidden],
        "deleted": found.columns.get("deleted"),
        **facts,
    }


def drafted_documents(database: Database, options: Options) -> Iterator[Document]:
    table = _likeliest_table(database, options)
    rows = list(database.rows(table.name, limit=_ROWS_TO_DRAFT_FROM))
    top = _source_keys(database, guess_columns(table, rows, _likely_columns(database, table, rows, options)))
    parent = column_like([r"parent(_?(message|msg))?(_?(id|uuid))?"], list(table.columns))
    if parent and (id := column_like([r"((message|msg)_?)?(id|uuid)"], list(table.columns))):
        top |= {"id": id, "parent": parent}
    joins = _joins(database, table)
    records = _with_joined_rows(database, joins, [_decoded(row) for row in rows])
    explained = {*top["conversation"], *top["order"], *(value for value in top.values() if isinstance(value, str))}
    for draft in message_drafts(records, are_rows=True):
        document = Document.of_draft(top, draft, explained | set(table.hidden))
        document.joins = dict(joins)
        _look_up_answered_calls(database, table, document)
        if not top["conversation"]:
            if draft.start.steps:
                document.top["conversation"] = list(table.key)
            else:
                document.remarks.append(
                    'All rows are read as one conversation, unless you add conversation = "COLUMN".'
                )
        yield document


def _likeliest_table(database: Database, options: Options) -> Table:
    def rank(table: Table) -> tuple[bool, bool, int]:
        role = role_place([_decoded(row) for row in database.rows(table.name, limit=_ROWS_TO_CHOOSE_BY)])
        is_named_so = is_named(r".*(message|msg|chat|turn|histor|conversation).*", table.name)
        return role is not None, is_named_so, len(role.values) if role else 0

    tables = [database.tables[name] for name in tables_asked_for(database, options)]
    if not tables:
        raise UnrecognisedStore(database.name, "has no table that can be read", "Check the name.")
    return max(tables, key=rank)


def _decoded(row: Row) -> dict[str, Json]:
    values = dict(row)
    for name, cell in row.items():
        with suppress(ValueError, TypeError):
            if isinstance(value := json_of(cell), dict | list):
                values[name] = value
    return values


def _likely_columns(database: Database, table: Table, rows: list[Row], options: Options) -> dict[str, str]:
    """A draft is checked by a person, so it may go by weaker signs than the guess does."""
    guessed = guess_columns(table, rows, options.columns).columns
    references = [each for name in database.tables if name != table.name for each in database.references_to(name)]
    threads = [each.column for each in references if each.table == table.name]
    threads += [name for name in table.columns if is_named(r"(.*_)?key", name) and (name,) != table.key]
    orders = [name for name in table.columns if is_named(r"(.*_)?(index|idx|seq|position|no|number)", name)]
    likely = {"conversation": threads, "order": orders}
    return {field: names[0] for field, names in likely.items() if names and field not in guessed} | dict(
        options.columns
    )


def _joins(database: Database, table: Table) -> dict[str, Any]:
    """Join the tables whose rows belong to a message and may be sent with it."""
    joins = {}
    for link in tables_linked_to(database, table.name):
        alias = link.table.rpartition(".")[2]
        if is_named(r".*(tool|call|part|block|attachment|file).*", alias):
            name = f"{alias}_rows" if alias in table.columns else alias
            joins[name] = {"table": link.table, "on": {link.own_column: link.column}}
    return joins


def _look_up_answered_calls(database: Database, table: Table, document: Document) -> None:
    """A result may refer to the row of its call, and not to the id that the provider knows."""
    calls = document.message.get("calls", {})
    join = next((join for alias, join in document.joins.items() if calls.get("each") == f"$.{alias}[*]"), None)
    for reference in database.references_to(join["table"]) if join else ():
        if join and reference.table == table.name and calls["id"].isidentifier():
            document.joins["answered"] = {"table": join["table"], "on": {reference.to_column: reference.column}}
            document.message["tool_call_id"] = f"$.answered[0].{calls['id']}"
            document.unexplained = [each for each in document.unexplained if each[0] != reference.column]


def _with_joined_rows(database: Database, joins: dict[str, Any], records: Sequence[dict[str, Json]]) -> list[Json]:
    for alias, join in joins.items():
        ((own_column, column),) = join["on"].items()
        by_link = {record[column]: record for record in records if record[column] is not None}
        for row in database.rows(join["table"], {own_column: OneOf(set(by_link))}):
            if record := by_link.get(row[own_column]):
                record.setdefault(alias, []).append(_decoded(row))
    return list(records)
