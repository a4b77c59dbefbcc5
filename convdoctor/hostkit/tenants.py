"""Keeping apart the rows of tenants that share a message table and use the same conversation id.

Such an id becomes one conversation for each tenant, with the id `TENANT/ID`. Every other id stays as it is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from convdoctor.errors import NotUnderstood, not_understood
from convdoctor.hostkit.column_guessing import FIELDS, column_like, role_of, tenant_columns
from convdoctor.hostkit.json_rows import json_in
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.model.records import dig
from convdoctor.stores.database import Database, Row

_MOST_IDS_NAMED = 8

RowsByTenant: TypeAlias = dict[str | None, list[Row]]


class TenantRows(NamedTuple):
    """The rows of one conversation, or the reason why they cannot be read as one."""

    id: str
    rows: list[Row]
    refusal: NotUnderstood | None = None


class _Meaning(Enum):
    """What it means that a column has several values under one conversation id."""

    TENANTS = auto()
    AUTHORS = auto()
    UNCLEAR = auto()


class _UnclearColumn(Exception):
    def __init__(self, column: str) -> None:
        self.column = column


def tenant_or_author_step(column: str, table: str, host: str) -> str:
    """Say how to settle whether a column names tenants or authors."""
    host_option = "" if host == "table" else f"--host {host} "
    return (
        f"If each value of {column} has conversations of its own, give {host_option}--table {table} "
        f"--column tenant={column}. If it only describes single messages, as their author does, give "
        f"{host_option}--table {table} --column author={column}."
    )


class Tenants:
    """The columns of one table that may name a tenant, and the conversations that they tell apart."""

    def __init__(
        self, database: Database, layout: TableLayout, thread: str | None, given: Mapping[str, str], host: str
    ) -> None:
        """`thread` is the conversation column, `given` holds the `--column` options, and `host` is a host's name."""
        self._database = database
        self._layout = layout
        self.thread_column = thread
        self._host = host
        named = {field: given[field] for field in ("tenant", "author") if field in given}
        fields = {**layout.columns, **named, "conversation": thread or ""}
        self._found = tenant_columns(database.tables[layout.table], fields)
        self.columns = self._found.all

    def may_be_shared(self) -> list[str]:
        """List the conversation ids whose rows differ in one of the columns."""
        if not self.thread_column:
            return []
        seen: set[str] = set()
        shared: dict[str, None] = {}
        for thread, *_ in self._database.distinct(self._layout.table, [self.thread_column, *self.columns]):
            if str(thread) in seen:
                shared[str(thread)] = None
            seen.add(str(thread))
        return list(shared)

    def conversations(self, thread: str, rows: list[Row], wanted: Collection[str] | None = None) -> list[TenantRows]:
        """Divide the rows that have the conversation id `thread`. Return all conversations, or those `wanted`."""
        try:
            found = [TenantRows(self._id(labels, thread), own) for labels, own in self._split(rows, self.columns)]
        except _UnclearColumn as unclear:
            refusal = self._unclear(unclear.column)
            return [TenantRows(id, rows, refusal) for id in wanted or [thread]]
        if len(found) > 1 and not self.thread_column:
            why = f"table {self._layout.table} holds the rows of several tenants, and has no known conversation column"
            step = "Give --column conversation=NAME. If each tenant has one conversation, name the tenant's column."
            return [TenantRows(thread, rows, not_understood(self._database.name, why, step))]
        if wanted is None:
            return found
        return [each for id in wanted if (each := self._select(id, thread, rows, found))]

    def possible_ids(self, rows: list[Row]) -> list[str]:
        """List the ids that can name the conversation of these rows, the most specific first."""
        if not rows or not self.thread_column:
            return []
        labels = self._labels_of(rows)
        choices = (choice for count in range(len(labels), -1, -1) for choice in combinations(labels, count))
        return list(dict.fromkeys(self._id(list(choice), str(rows[0][self.thread_column])) for choice in choices))

    def _split(self, rows: list[Row], columns: Sequence[str]) -> Iterator[tuple[list[str], list[Row]]]:
        """Yield each tenant's rows, with its values in the columns that were needed to tell it from the others."""
        for position, column in enumerate(columns):
            if all(row[column] == rows[0][column] for row in rows):
                continue
            groups: RowsByTenant = {}
            for row in rows:
                groups.setdefault(None if row[column] is None else str(row[column]), []).append(row)
            meaning = self._meaning(column, groups)
            if meaning is _Meaning.UNCLEAR:
                raise _UnclearColumn(column)
            if meaning is _Meaning.TENANTS:
                for tenant in sorted(groups, key=_label):
                    for labels, own in self._split(groups[tenant], columns[position + 1 :]):
                        yield [_label(tenant), *labels], own
                return
        yield [], rows

    def _meaning(self, column: str, groups: RowsByTenant) -> _Meaning:
        """Decide by the column's name, the table's key, and who speaks in the rows of each value."""
        is_named_tenant = column in self._found.by_name
        is_in_key = column in self._found.by_key
        if column in self._found.given or (is_named_tenant and is_in_key):
            return _Meaning.TENANTS
        roles = [set(map(self._role, rows)) for rows in groups.values()]
        if not any("user" in own for own in roles):
            roles = []  # A plug-in's table may have its own words for the roles, and then they prove nothing.
        prompts_share_one_value = sum("user" in own for own in roles) == 1
        if None in groups and len(groups) == 2 and prompts_share_one_value:
            return _Meaning.AUTHORS  # There is a single value, which the program stores with only some rows.
        if _replies_never_match_prompts(roles):
            return _Meaning.UNCLEAR if is_named_tenant else _Meaning.AUTHORS
        if None not in groups and (is_named_tenant or is_in_key or self._each_starts_again(groups)):
            return _Meaning.TENANTS
        # Each value may have a dialogue of its own. So does each member of a group chat, if a reply names who asked.
        return _Meaning.AUTHORS if prompts_share_one_value and not is_named_tenant else _Meaning.UNCLEAR

    def _each_starts_again(self, groups: RowsByTenant) -> bool:
        """Tell whether every group begins with the same sequence number, or with a system prompt of its own."""
        first_rows = [rows[0] for rows in groups.values()]
        position = self._layout.columns.get("order")
        if not position and self._layout.order and first_rows[0][self._layout.order[0]] in (0, 1):
            position = self._layout.order[0]  # It counts rows, and so is no time that happens to be the same.
        if position and first_rows[0][position] is not None and len({row[position] for row in first_rows}) == 1:
            return True
        return all(self._role(row) == "system" for row in first_rows)

    def _role(self, row: Row) -> str:
        columns = self._layout.columns
        if "role" in columns:
            return role_of(row[columns["role"]])
        message = json_in(row[columns["message"]])
        role = dig(message, ("role",)) or dig(message, ("type",))
        return role_of(role or row.get(self._likely_role_column))

    @cached_property
    def _likely_role_column(self) -> str:
        return column_like(FIELDS["role"], list(self._database.tables[self._layout.table].columns)) or ""

    def _id(self, labels: list[str], thread: str) -> str:
        if not labels:
            return thread
        tenant = "/".join(labels)
        while f"{tenant}/{thread}" in self._stored_ids_with_slash:  # A stored id must keep its meaning.
            tenant += "~"
        return f"{tenant}/{thread}"

    @cached_property
    def _stored_ids_with_slash(self) -> set[str]:
        stored = self._database.values(self._layout.table, self.thread_column) if self.thread_column else []
        return {id for id in stored if "/" in id}

    def _select(self, id: str, thread: str, rows: list[Row], found: list[TenantRows]) -> TenantRows | None:
        """Find the conversation that an id means. `TENANT/ID` works even if no other tenant uses the id any longer."""
        if exact := next((each for each in found if each.id == id), None):
            return exact
        if id != thread:
            if id in self._stored_ids_with_slash:
                return None
            labels = set(id.removesuffix(f"/{thread}").split("/"))
            found = [each for each in found if labels.issubset(self._labels_of(each.rows))]
        if len(found) > 1:
            ids = ", ".join(each.id for each in found[:_MOST_IDS_NAMED])
            why = f"{len(found)} tenants use this id, for the conversations {ids}"
            return TenantRows(id, rows, not_understood(self._database.name, why, "Give one of those ids."))
        return found[0]._replace(id=id) if found else None

    def _labels_of(self, rows: list[Row]) -> list[str]:
        """Return the values that all these rows share in the columns."""
        values = ({_label(row[column]) for row in rows} for column in self.columns)
        return [label for own in values if len(own) == 1 for label in own]

    def _unclear(self, column: str) -> NotUnderstood:
        table = self._layout.table
        why = f"its rows in table {table} differ in {column}, so they may be the conversations of several tenants"
        return not_understood(self._database.name, why, tenant_or_author_step(column, table, self._host))


def by_stored_id(ids: Collection[str]) -> dict[str, list[str]]:
    """Group ids under each stored conversation id that they may refer to: the id itself, and what follows a slash."""
    grouped: dict[str, list[str]] = {}
    for id in sorted(ids):
        pieces = id.split("/")
        for start in range(len(pieces)):
            grouped.setdefault("/".join(pieces[start:]), []).append(id)
    return grouped


def _replies_never_match_prompts(roles: list[set[str]]) -> bool:
    """Tell whether there are replies, and none has the same value as a prompt. `roles` holds those of each value."""
    with_replies = [own for own in roles if "assistant" in own]
    return bool(with_replies) and not any("user" in own for own in with_replies)


def _label(tenant: Any) -> str:
    """Write a tenant for an id, with slashes and other special characters percent-encoded."""
    return "NULL" if tenant is None else quote(str(tenant), safe="@", errors="surrogateescape")
