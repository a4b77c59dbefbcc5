"""The base for hosts that keep tables. It reads SQLite and PostgreSQL alike."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import ClassVar, Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Host, State
from convdoctor.options import Options
from convdoctor.stores.conditions import Range
from convdoctor.stores.database import Database
from convdoctor.stores.view import View


class DatabaseHost(Host[State]):
    """A host that is known by the names of its tables and columns."""

    medium = "database"
    requires: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Its tables, each with the columns that tell it from another program's."""
    conversations_by: ClassVar[tuple[str, str] | None] = None
    """The table and column that list its conversations."""
    schema = ""
    """The prefix of its tables' names. It is empty, except in a PostgreSQL schema other than `public`."""
    share: Range | None = None
    """The values of `conversations_by` that this copy of the host reads, after `split`."""

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        for schema in [""] if cls.owns_database else database.schemas:
            if cls.requires and database.has_tables(cls.requires, schema):
                host = cls(database.name, options)
                host.schema = schema
                host.tables = [schema + name for name in cls.tables or cls.requires]
                return host
        cls.explain_if_named(database, options)
        return None

    @classmethod
    def required_columns(cls) -> Mapping[str, Sequence[str]]:
        return cls.requires

    @classmethod
    def missing_from(cls, database: Database, schema: str) -> list[str]:
        """Describe the required tables and columns that a schema lacks."""
        missing = []
        for name, columns in cls.required_columns().items():
            if table := database.tables.get(schema + name):
                missing += [f"the column {table.name}.{each}" for each in columns if each not in table.all_columns]
            else:
                missing.append(f"the table {schema}{name}")
        return missing

    @classmethod
    def explain_if_named(cls, database: Database, options: Options) -> None:
        """Raise an error that says what the database lacks, if the user named this plug-in with `--host`."""
        if not cls.is_plugin or options.host != cls.name:
            return
        names = cls.required_columns()
        schema = max(database.schemas, key=lambda each: sum(each + n in database.tables for n in names), default="")
        if missing := cls.missing_from(database, schema):
            cause = f"is not a store of {cls.name}, because it lacks {', '.join(dict.fromkeys(missing))}"
            advice = "Compare the plug-in's `layout` and `requires` with the database's tables."
            raise UnrecognisedStore(database.name, cause, advice)

    def database_in(self, view: View) -> Database:
        return view.database(self.store)

    def table(self, name: str) -> str:
        """Return the name by which the database knows one of the host's tables."""
        return self.schema + name

    def listing(self, database: Database) -> tuple[str, str] | None:
        """Return the table and the column whose values are the conversations' ids, if there is one."""
        return self.conversations_by and (self.table(self.conversations_by[0]), self.conversations_by[1])

    def ids(self, view: View, prefix: str = "") -> list[str]:
        database = self.database_in(view)
        listing = self.listing(database)
        return database.values(*listing, prefix) if listing else super().ids(view, prefix)

    def split(self, view: View, count: int) -> Sequence[Self]:
        """Divide the conversations into ranges. A host that sets `conversations_by` must read only its `share`."""
        database = self.database_in(view)
        listing = self.listing(database)
        values = database.sorted_values(*listing) if listing else []
        count = min(count, len(values) // self.worth_a_worker)
        if count < 2:
            return [self]
        boundaries = [values[len(values) * number // count] for number in range(1, count)]
        copies = []
        for low, high in pairwise([None, *boundaries, None]):
            host = copy.copy(self)
            host.share = Range(low, high)
            copies.append(host)
        return copies

    def in_share(self, column: str) -> dict[str, Range]:
        """Return the condition that keeps a query to this copy's conversations."""
        return {column: self.share} if self.share else {}


def ids_in_column(database: Database, table: str, column: str, id_prefix: str, start: str) -> list[str]:
    """Return the ids that begin with `start`, where an id is `id_prefix` followed by a value of the column."""
    if not start.startswith(id_prefix) and not id_prefix.startswith(start):
        return []
    return [id_prefix + value for value in database.values(table, column, start[len(id_prefix) :])]


def without_prefix(ids: Collection[str], id_prefix: str) -> set[str]:
    """Return the ids that have the prefix, without it."""
    return {id.removeprefix(id_prefix) for id in ids if id.startswith(id_prefix)}
