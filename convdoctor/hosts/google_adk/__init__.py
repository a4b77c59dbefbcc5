"""Google ADK's `DatabaseSessionService` and `SqliteSessionService`. Mirrors google-adk 2.17.1 and 1.25.1.

A row of `events` holds one event, whose `content` is Gemini's in snake_case, whatever the provider.
"""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import unquote

from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.column_guessing import column_like as column_like
from convdoctor.hostkit.column_guessing import guess_json_layout as guess_json_layout
from convdoctor.hostkit.databases import DatabaseHost as DatabaseHost
from convdoctor.hostkit.host import Unchecked as Unchecked
from convdoctor.hostkit.json_rows import JsonColumn, edited_cell, row_patches
from convdoctor.hostkit.json_rows import json_records as json_records
from convdoctor.hostkit.layouts import Layout, SessionTable
from convdoctor.hostkit.recency import updated_since as updated_since
from convdoctor.hostkit.tables import RowsHost, Session
from convdoctor.model.changes import Change, ChangeTree, Cut, Moved, Patch, Put, RowPatch, Spawn
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.stores.database import Database, RowRecord
from convdoctor.stores.database import Row as Row
from convdoctor.stores.ordering import Reordering
from convdoctor.stores.view import View

_KEPT_IN_A_NEW_EVENT = ("invocation_id", "author", "branch", "node_info", "timestamp")


class GoogleAdk(RowsHost):
    name = "google-adk"
    requires = {  # noqa: RUF012
        "events": ("id", "app_name", "user_id", "session_id", "invocation_id", "timestamp", "event_data"),
        "sessions": ("app_name", "user_id", "id", "update_time"),
    }
    has_reliable_times = True

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[SessionTable]:
        for schema in database.schemas:
            if database.has_tables(cls.requires, schema):
                table = database.tables[f"{schema}events"]
                # The SQLite service, whose times are numbers, keeps ties in the order of insertion.
                tie = "rowid" if table.columns["timestamp"] == "REAL" and "rowid" in table.hidden else "id"
                return [SessionTable(table.name, "session_id", "event_data", "timestamp", "timestamp", (tie,))]
        return []

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        """The state tables hold whatever an application put there, which may look like messages."""
        if host := super().for_database(database, options):
            states = [host.table("app_states"), host.table("user_states")]
            host.tables = [*host.tables, *(name for name in states if name in database.tables)]
        return host

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """A conversation is also found by its session id alone."""
        keys = view.database(self.store).distinct(self.table("sessions"), ["app_name", "user_id", "id"])
        return [id for key in keys if (id := _id_of(*key)).startswith(prefix) or key[2].startswith(prefix)]

    def listing(self, database: Database) -> tuple[str, str]:
        return self.table("sessions"), "id"

    def sessions(self, database: Database, layout: Layout, only: Collection[str] | None) -> Iterator[Session]:
        """A session id is unique only within one application and user."""
        session_ids = None if only is None else {unquote(id.rpartition("/")[2]) for id in only}
        for group in super().sessions(database, layout, session_ids):
            rows_by_id = defaultdict(list)
            for row in group.rows:
                rows_by_id[_id_of(row["app_name"], row["user_id"], row["session_id"])].append(row)
            for id, rows in rows_by_id.items():
                if only is None or id in only:
                    yield Session(id, database, layout, rows)

    def conversation_in(self, session: Session, records: Sequence[RowRecord]) -> Conversation:
        from convdoctor.hosts.google_adk.sending import conversation_of, why_unread

        if why := why_unread(records):
            raise not_understood(self.store, why)
        conversation = conversation_of(session.id, records, self.options)
        conversation.about.owner = session.rows[0]["user_id"]
        conversation.about.project = session.rows[0]["app_name"]
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        """An event stays when its content goes: a rewind needs the changes of state that it records."""
        kept = [Cut(c.record, ("content",)) if isinstance(c, Cut) and not c.path else c for c in changes]
        if any(isinstance(change, Spawn) and isinstance(change.value, Moved) for change in changes):
            raise Declined("an event cannot move, since its time gives its place")
        return self.patches(self.state_of(conversation), kept)

    def patches(self, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        codec = _Events("event_data")
        patches = row_patches(
            Reordering(session.database, session.layout.table, "timestamp"), session.rows, changes, codec
        )
        return [codec.with_own_time(patch) if patch.before is None else patch for patch in patches]

    def advice(self, conversation: Conversation) -> str:
        return "ADK reads the session again for every run, so the application needs no restart."


def _id_of(*key: str) -> str:
    return "/".join(piece.replace("%", "%25").replace("/", "%2F") for piece in key)


class _Events(JsonColumn):
    """An event's id and time are stored twice: in their columns and in its JSON."""

    def __init__(self, column: str) -> None:
        super().__init__(column)
        self._neighbours: dict[str, RowRecord] = {}

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        id = str(uuid.uuid4())
        self._neighbours[id] = neighbour
        event = {
            "content": message,
            **{key: neighbour.value[key] for key in _KEPT_IN_A_NEW_EVENT if key in neighbour.value},
        }
        return {**super().created(neighbour, {**event, "id": id}), "id": id}

    def with_own_time(self, insert: RowPatch) -> RowPatch:
        """The column may hold local time, so the JSON gets the neighbour's time plus the columns' difference."""
        row = dict(insert.after or {})
        neighbour = self._neighbours[row["id"]]
        own, other, stored = (
            moment(row["timestamp"]),
            moment(neighbour.row["timestamp"]),
            neighbour.value.get("timestamp"),
        )
        if not (own and other and isinstance(stored, int | float)):
            raise Declined("the neighbouring event has no time that a new one could follow")
        time = row["timestamp"] if type(row["timestamp"]) is float else stored + (own - other).total_seconds()
        (tree := ChangeTree()).take(Put(neighbour, ("timestamp",), time))
        return insert._replace(after={**row, self.column: edited_cell(row[self.column], tree)})
