"""Which table holds the messages, which columns tell conversations apart, and which sort their rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from convdoctor.stores.database import Table


class TableLayout(NamedTuple):
    table: str
    columns: Mapping[str, str]
    """The column of each field. With the field `message`, that column holds a message or a conversation as JSON."""
    order: tuple[str, ...]
    """The columns by which a conversation's rows are sorted."""

    @property
    def message(self) -> str:
        return self.columns["message"]

    @property
    def thread(self) -> str | None:
        """The column that tells conversations apart. Without one, the table is a single conversation."""
        return self.columns.get("conversation")

    @property
    def time(self) -> str | None:
        return self.columns.get("time")


class SessionTable(NamedTuple):
    """The short way to describe a table that has a JSON message in each row."""

    name: str
    session: str
    message: str
    order: str
    time: str | None = None
    ties: tuple[str, ...] = ()
    """The columns that order rows which have the same value of `order`."""
    tenant: str | None = None
    """The column that says which tenant a row belongs to, if its name does not show that."""

    def layout_of(self, table: Table) -> TableLayout:
        columns = {"conversation": self.session, "message": self.message}
        if self.time:
            columns["time"] = self.time
        if self.tenant:
            columns["tenant"] = self.tenant
        ties = [column for column in self.ties if column in table.all_columns]
        return TableLayout(table.name, columns, (self.order, *ties))
