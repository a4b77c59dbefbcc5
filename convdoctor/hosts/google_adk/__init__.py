"""Google ADK's `DatabaseSessionService` and `SqliteSessionService`. Mirrors google-adk 2.17.1 and 1.25.1.

A row of `events` holds one event, whose `content` is in Gemini's layout with snake_case keys, whatever the provider.
"""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self
from urllib.parse import unquote

from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.healing import answer_open_calls
from convdoctor.hostkit.json_rows import JsonColumn, edited_cell, row_patches
from convdoctor.hostkit.routes import Speaks
from convdoctor.hostkit.table_layouts import SessionTable, TableLayout
from convdoctor.hostkit.tables import RowsHost, Session
from convdoctor.hostkit.transcript import OnWire, Step, Transcript, TranscriptStep
from convdoctor.hosts.google_adk.events import why_unread
from convdoctor.hosts.google_adk.sending import (
    drop_empty_text,
    drop_open_calls,
    fill,
    on_wire,
    put_results_behind_calls,
    replace_invalid_ids,
)
from convdoctor.model.changes import Change, ChangeTree, Cut, Moved, Patch, Put, RowPatch, Spawn
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import Json
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.stores.database import Database, RowRecord
from convdoctor.stores.ordering import Reordering
from convdoctor.stores.view import View

_KEPT_IN_A_NEW_EVENT = ("invocation_id", "author", "branch", "node_info", "timestamp")


class GoogleAdk(RowsHost):
    name = "google-adk"
    requires: ClassVar = {
        "events": ("id", "app_name", "user_id", "session_id", "invocation_id", "timestamp", "event_data"),
        "sessions": ("app_name", "user_id", "id", "update_time"),
    }
    has_reliable_times = True
    speaks = Speaks()
    sending = (
        Step(put_results_behind_calls, is_routine=True),  # A long-running tool sends late and repeated results.
        Step(drop_empty_text, only=("anthropic",), is_routine=True),
        Step(replace_invalid_ids, only=("anthropic",), is_routine=True),
        TranscriptStep(drop_open_calls),
        Step(answer_open_calls("Error: Missing tool result."), only=("chat",)),  # LiteLLM's adapter does this.
    )

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[SessionTable]:
        for schema in database.schemas:
            if database.has_tables(cls.requires, schema):
                table = database.tables[f"{schema}events"]
                # The SQLite service, whose times are numbers, sorts events of the same time in the order of insertion.
                tie = "rowid" if table.columns["timestamp"] == "REAL" and "rowid" in table.hidden else "id"
                return [SessionTable(table.name, "session_id", "event_data", "timestamp", "timestamp", (tie,))]
        return []

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        """Claim the state tables too. They hold whatever an application put there, which may look like messages."""
        if host := super().for_database(database, options):
            states = [host.table("app_states"), host.table("user_states")]
            host.tables = [*host.tables, *(name for name in states if name in database.tables)]
        return host

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """Match the prefix against the whole id, and against the session id alone."""
        keys = view.database(self.store).distinct(self.table("sessions"), ["app_name", "user_id", "id"])
        return [id for key in keys if (id := _id_of(*key)).startswith(prefix) or key[2].startswith(prefix)]

    def listing(self, database: Database) -> tuple[str, str]:
        return self.table("sessions"), "id"

    def sessions(self, database: Database, layout: TableLayout, only: Collection[str] | None) -> Iterator[Session]:
        """Split the rows of a session id by application and user, since it is unique only within those."""
        session_ids = None if only is None else {unquote(id.rpartition("/")[2]) for id in only}
        for group in super().sessions(database, layout, session_ids):
            rows_by_id = defaultdict(list)
            for row in group.rows:
                rows_by_id[_id_of(row["app_name"], row["user_id"], row["session_id"])].append(row)
            for id, rows in rows_by_id.items():
                if only is None or id in only:
                    yield Session(id, database, layout, rows)

    def conversation_in(self, session: Session, records: Sequence[RowRecord]) -> Conversation:
        if why := why_unread(records):
            raise not_understood(self.store, why)
        transcript = self.transcript(session.id)
        fill(transcript, records)
        transcript.about.owner = session.rows[0]["user_id"]
        transcript.about.project = session.rows[0]["app_name"]
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_wire(messages, transcript.route)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        if any(isinstance(change, Spawn) and isinstance(change.value, Moved) for change in changes):
            raise Declined("an event cannot be moved, because events are ordered by their time")
        return self.patches(self.state_of(conversation), list(map(_keeping_the_event, changes)))

    def patches(self, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        codec = _Events("event_data")
        reordering = Reordering(session.database, session.layout.table, "timestamp")
        patches = row_patches(reordering, session.rows, changes, codec)
        return [codec.with_own_time(patch) if patch.before is None else patch for patch in patches]

    def advice(self, conversation: Conversation) -> str:
        return "ADK reads the session again for every run, so the application needs no restart."


def _keeping_the_event(change: Change) -> Change:
    """Remove only an event's content in place of the whole event, because a rewind needs its changes of state."""
    if isinstance(change, Cut) and not change.path:
        return Cut(change.record, ("content",))
    return change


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
        inherited = {key: neighbour.value[key] for key in _KEPT_IN_A_NEW_EVENT if key in neighbour.value}
        return {**super().created(neighbour, {"content": message, **inherited, "id": id}), "id": id}

    def with_own_time(self, insert: RowPatch) -> RowPatch:
        """Write a new row's time into its JSON.

        The column may hold local time, so the JSON gets the neighbour's time plus the difference between the columns.
        """
        row = dict(insert.after or {})
        neighbour = self._neighbours[row["id"]]
        own_column = moment(row["timestamp"])
        neighbours_column = moment(neighbour.row["timestamp"])
        neighbours_time = neighbour.value.get("timestamp")
        if not (own_column and neighbours_column and isinstance(neighbours_time, int | float)):
            raise Declined("the neighbouring event has no time, so a new event cannot be placed beside it")
        time = row["timestamp"]
        if type(time) is not float:
            time = neighbours_time + (own_column - neighbours_column).total_seconds()
        tree = ChangeTree()
        tree.take(Put(neighbour, ("timestamp",), time))
        return insert._replace(after={**row, self.column: edited_cell(row[self.column], tree)})
