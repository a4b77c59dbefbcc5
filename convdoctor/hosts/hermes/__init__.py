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
from convdoctor.hostkit.host import folder_from, version_of
from convdoctor.hosts.hermes.cures import cures_for
from convdoctor.hosts.hermes.routes import PROVIDERS, route_of
from convdoctor.hosts.hermes.rows import calls_of, is_active, message_of, patches_for
from convdoctor.hosts.hermes.sending import each_mended, healed, in_turns, loaded
from convdoctor.hosts.hermes.to_anthropic import for_anthropic
from convdoctor.hosts.hermes.to_bedrock import for_bedrock
from convdoctor.hosts.hermes.to_responses import for_responses, with_copied_content, with_unsent_copies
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

_HEALS_SINCE = (0, 19)
_RECOVERS: tuple[Kind, ...] = ("reasoning",)
"""It retries without the thinking that Anthropic has rejected."""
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
    conversations_by = ("sessions", "started_at")  # not the id, so that the shares are in the order of the report
    owns_database = True
    tables = ("messages",)

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        homes = [folder_from("HERMES_HOME", ".hermes")]
        if IS_WINDOWS and not os.environ.get("HERMES_HOME"):
            homes.append(folder_from("LOCALAPPDATA", "AppData", "Local") / "hermes")
        return [path for home in homes for path in (home / "state.db", *sorted(home.glob("profiles/*/state.db")))]

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """As in Hermes, the id of a session that was compressed stands for the one that continues it."""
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
        route, prompt = route_of(session, rows, self.options), string(session.get("system_prompt"))
        records = [RowRecord(database, "messages", row, message_of(row)) for row in rows if is_active(row)]
        stored = loaded(records, route)
        mended = each_mended(stored, route)
        sent, unhealed = healed(mended), in_turns(stored)
        conversation = route.conversation(str(session["id"]), [], PROVIDERS.get(route.provider))
        conversation.grouped_as_dialect = "chat"
        conversation.behaviour.host_fixes, conversation.behaviour.demands = cures_for(in_turns(mended), sent), _DEMANDS
        if route.dialect == "anthropic":
            sent = for_anthropic(sent, route)
            conversation.behaviour.recovers = _RECOVERS
        elif route.dialect == "bedrock":
            sent = for_bedrock(sent)
        elif route.dialect == "responses":
            sent, unhealed = for_responses(sent, route), for_responses(unhealed, route, mends=False)
        system = [Message("system", [Part("text", content=prompt)], form="string")] if prompt else []
        conversation.messages, conversation.unhealed = system + sent, system + unhealed
        conversation.about.host_version = self.options.host_version
        if (version_of(self.options.host_version) or _HEALS_SINCE) < _HEALS_SINCE:
            conversation.messages, conversation.unhealed, conversation.behaviour.demands = system + unhealed, None, ()
        conversation.damage = [_unreadable_calls(record) for record in records if calls_of(record.row) is None]
        conversation.behaviour.open_call, conversation.host_state = "sent", _Stored(session, rows, records)
        conversation.about.compacted = any(row.get("compacted") for row in rows)
        conversation.about.project = string(session.get("cwd")) or None
        conversation.about.updated = rows[-1]["timestamp"] if rows else session["started_at"]
        replies = (row for row in reversed(rows) if row["role"] == "assistant")
        conversation.about.last_worked = next((reply["timestamp"] for reply in replies), None)
        if self.options.unsent:
            for row in (row for row in rows if not is_active(row)):
                conversation.about.unsent.append(CHAT.read(RowRecord(database, "messages", row, message_of(row))))
                conversation.about.unsent[-1].time = row["timestamp"]
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        stored = self.state_of(conversation)
        changes = with_copied_content(with_unsent_copies(changes, stored.active))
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
        """Hermes clears a session's end when it resumes it."""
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


def _is_delegate(session: Row) -> bool:
    return session["source"] == "tool" or bool(dig(try_loads(session.get("model_config")), ("_delegate_from",)))


def _continuations(sessions: dict[str, Row]) -> dict[str, str]:
    """For each session that compression ended, the last of those that continue it. Only that one is resumed."""
    following: dict[str, str] = {}
    ranked = sorted(sessions.items(), key=lambda s: (s[1].get("end_reason") == "compression", not s[1].get("ended_at")))
    for id, session in ranked:
        parent = str(session["parent_session_id"])
        branched = dig(try_loads(session.get("model_config")), ("_branched_from",))
        if dig(sessions, (parent, "end_reason")) == "compression" and not branched and not _is_delegate(session):
            following[parent] = id
    latest: dict[str, str] = {}
    for start in following:
        chain, id = dict[str, None](), start
        while id in following and id not in chain and id not in latest:
            chain[id], id = None, following[id]
        if id not in chain:  # a ring has no last one
            latest |= dict.fromkeys(chain, latest.get(id, id))
    return latest


def _unreadable_calls(record: RowRecord) -> Damage:
    fix = Fix(
        "move that cell to the quarantine and keep the row's text", [Mend(changes=[Cut(record, ("tool_calls",))])]
    )
    problem = "its tool_calls column is not a JSON list, so Hermes leaves out the calls and their results"
    return Damage("unreadable", "lossy", record.locate(), problem, fix)
