"""Hermes Agent: Chat Completions messages in the columns of a SQLite table. Mirrors 0.19.0 (schema 22)."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.databases import DatabaseHost
from convdoctor.hostkit.host import folder_from
from convdoctor.hostkit.transcript import OnWire, Step, Transcript, TranscriptStep
from convdoctor.hosts.hermes import converters, responses
from convdoctor.hosts.hermes.cures import fixes_for
from convdoctor.hosts.hermes.routes import SPEAKS, stored_route
from convdoctor.hosts.hermes.rows import calls_of, is_active, message_of, patches_for
from convdoctor.hosts.hermes.sending import (
    answer_unanswered_ids,
    drop_internal_keys,
    drop_repeated_ids,
    drop_results_outside_their_turn,
    loaded,
    merge_turns,
    name_unnamed_calls,
    replace_lone_surrogates,
    reset_broken_arguments,
)
from convdoctor.model.changes import Change, Cut, Patch
from convdoctor.model.conversation import Conversation, Damage, Demand
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Kind, Message, Part
from convdoctor.model.records import dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.locks import process_named
from convdoctor.stores.view import View
from convdoctor.support.system import IS_WINDOWS
from convdoctor.syntax.jsontext import try_loads

_RECOVERS: tuple[Kind, ...] = ("reasoning",)
"""Hermes retries without the thinking that Anthropic has rejected."""
_DEMANDS: tuple[Demand, ...] = ("unique-call-ids",)
"""Hermes drops a call that repeats an id. This makes that loss a warning, whatever the provider would accept."""


class _Stored(NamedTuple):
    session: Row
    rows: list[Row]
    active: list[RowRecord]


class Hermes(DatabaseHost[_Stored]):
    name = "hermes"
    requires: ClassVar = {
        "sessions": ("id", "source", "parent_session_id", "started_at", "message_count"),
        "messages": ("id", "session_id", "role", "content", "tool_call_id", "tool_calls", "tool_name", "timestamp"),
    }
    conversations_by = ("sessions", "started_at")  # Not the id, so that workers' shares are in the report's order.
    owns_database = True
    tables = ("messages",)
    speaks = SPEAKS
    heals_since = "0.19"
    sending = (
        replace_lone_surrogates,
        reset_broken_arguments,
        name_unnamed_calls,
        TranscriptStep(drop_internal_keys),
        drop_results_outside_their_turn,
        merge_turns,
        answer_unanswered_ids,
        drop_repeated_ids,
        Step(converters.make_ids_plain, only=("anthropic",)),
        Step(converters.fill_empty_for_anthropic, only=("anthropic",)),
        Step(converters.drop_old_screenshots, only=("anthropic",)),
        Step(converters.flatten_for_bedrock, only=("bedrock",)),
        Step(converters.fill_empty_for_bedrock, only=("bedrock",)),
        Step(converters.start_with_user, only=("bedrock",)),
        TranscriptStep(responses.drop_foreign_reasoning),
        Step(responses.drop_repeated_reasoning, only=("responses",)),
        TranscriptStep(responses.drop_item_ids),
    )

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        homes = [folder_from("HERMES_HOME", ".hermes")]
        if IS_WINDOWS and not os.environ.get("HERMES_HOME"):
            homes.append(folder_from("LOCALAPPDATA", "AppData", "Local") / "hermes")
        return [path for home in homes for path in (home / "state.db", *sorted(home.glob("profiles/*/state.db")))]

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """List the matching ids. As in Hermes, a compressed session's id stands for the session that continues it."""
        sessions = _sessions(view.database(self.store))
        latest = _continuations(sessions)
        named = [prefix] if prefix in sessions else [id for id in sessions if id.startswith(prefix)]
        return list(dict.fromkeys(latest.get(id, id) for id in named))

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        database = view.database(self.store)
        sessions = _sessions(database)
        latest = _continuations(sessions)
        continued = set(latest.values())
        for id, session in sessions.items():
            is_wanted = id not in latest if only is None else id in only
            if is_wanted and (not self.share or self.share.holds(session["started_at"])):
                rows = list(database.rows("messages", {"session_id": session["id"]}, ["id"]))
                conversation = self._conversation(database, session, rows)
                conversation.about.compacted |= id in continued
                conversation.about.secondary = _is_delegate(session)
                yield conversation

    def _conversation(self, database: Database, session: Row, rows: list[Row]) -> Conversation:
        records = [RowRecord(database, "messages", row, message_of(row)) for row in rows if is_active(row)]
        transcript = self.transcript(str(session["id"]))
        transcript.state = _Stored(session, rows, records)
        route = transcript.goes_to(stored_route(session, rows, self.options.model))
        transcript.messages = loaded(records, route)
        transcript.grouped_as = "chat"
        transcript.left_out(_inactive_messages(database, rows))
        transcript.damage = [_unreadable_calls(record) for record in records if calls_of(record.row) is None]
        if last_reply := next((row for row in reversed(rows) if row["role"] == "assistant"), None):
            transcript.replied(last_reply["timestamp"])

        transcript.behaviour.host_fixes = fixes_for(transcript.messages)
        if self.healing_steps(transcript):
            transcript.behaviour.demands = _DEMANDS
        if route.dialect == "anthropic":
            transcript.behaviour.recovers = _RECOVERS
        transcript.about.compacted = any(row.get("compacted") for row in rows)
        transcript.about.project = string(session.get("cwd")) or None
        transcript.about.updated = rows[-1]["timestamp"] if rows else session["started_at"]
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        route = transcript.route
        if route.dialect == "anthropic":
            messages = converters.with_latest_thinking(messages, route)
        elif route.dialect == "responses":
            messages = responses.with_items(messages)
        if prompt := string(transcript.state.session.get("system_prompt")):
            messages = [Message("system", [Part("text", content=prompt)], form="string"), *messages]
        return OnWire(messages, is_grouped=route.dialect == "chat")

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        stored = self.state_of(conversation)
        changes = responses.with_copied_content(responses.with_unsent_copies(changes, stored.active))
        return patches_for(view.database(self.store), stored.session, stored.rows, changes)

    def writer(self, conversation: str) -> str | None:
        pid_file = Path(self.store).with_name("gateway.pid")
        try:
            record = try_loads(pid_file.read_bytes())
        except OSError:
            record = None
        pid = dig(record, ("pid",)) or record
        if type(pid) is int and pid > 0 and (process := process_named(pid, pid_file)):
            return f"the Hermes gateway, {process}"
        with View() as view:
            database = view.database(self.store)
            locks = database.tables.get("compression_locks")
            if locks and locks.has("session_id", "expires_at"):
                expiry = dig(database.first(locks.name, {"session_id": conversation}), ("expires_at",))
                if isinstance(expiry, int | float) and expiry > time.time():
                    return "Hermes, which is compressing this session"
        return None

    def is_stopped(self, conversation: str) -> bool:
        """Tell whether the session has ended. Hermes clears `ended_at` when it resumes a session."""
        with View() as view:
            return bool(dig(view.database(self.store).first("sessions", {"id": conversation}), ("ended_at",)))

    def advice(self, conversation: Conversation) -> str | None:
        return "Restart Hermes, and its gateway if one is running: they keep the history in memory."

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        folder = Path(self.store).absolute().parent
        profile = ["--profile", folder.name] if folder.parent.name == "profiles" else []
        return ["hermes", *profile, "--resume", conversation.id]


def _sessions(database: Database) -> dict[str, Row]:
    return {str(row["id"]): row for row in database.rows("sessions", order=["started_at", "id"])}


def _inactive_messages(database: Database, rows: Sequence[Row]) -> Iterator[Message]:
    for row in rows:
        if not is_active(row):
            message = CHAT.read(RowRecord(database, "messages", row, message_of(row)))
            message.time = row["timestamp"]
            yield message


def _is_delegate(session: Row) -> bool:
    return session["source"] == "tool" or bool(dig(try_loads(session.get("model_config")), ("_delegate_from",)))


def _continuations(sessions: dict[str, Row]) -> dict[str, str]:
    """Map each compressed session to the last session that continues it. Hermes resumes only that one."""
    following: dict[str, str] = {}
    ranked = sorted(sessions.items(), key=lambda s: (s[1].get("end_reason") == "compression", not s[1].get("ended_at")))
    for id, session in ranked:
        parent = str(session["parent_session_id"])
        branched = dig(try_loads(session.get("model_config")), ("_branched_from",))
        if dig(sessions, (parent, "end_reason")) == "compression" and not branched and not _is_delegate(session):
            following[parent] = id
    latest: dict[str, str] = {}
    for start in following:
        chain: set[str] = set()
        id = start
        while id in following and id not in chain and id not in latest:
            chain.add(id)
            id = following[id]
        if id not in chain:  # A cycle has no last session.
            latest |= dict.fromkeys(chain, latest.get(id, id))
    return latest


def _unreadable_calls(record: RowRecord) -> Damage:
    fix = Fix(
        "move that cell to the quarantine and keep the row's text", [Mend(changes=[Cut(record, ("tool_calls",))])]
    )
    problem = "its tool_calls column is not a JSON list, so Hermes leaves out the calls and their results"
    return Damage("unreadable", "lossy", record.locate(), problem, fix)
