"""OpenClaw: pi's entries as rows of SQLite, with indexes of its own. Mirrors 2026.9.6 (agent schema 23)."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.formats.pi.cures import failed_with_results
from convdoctor.formats.pi.facts import empty_conversation, route_for, unsent_among
from convdoctor.formats.pi.sending import Habits, for_model, on_the_wire
from convdoctor.formats.pi.tree import Author, in_context
from convdoctor.hostkit.databases import DatabaseHost
from convdoctor.hostkit.host import folder_from, matching, version_of
from convdoctor.hostkit.recorded import last_reply_in
from convdoctor.hosts.openclaw.events import EVENTS, Transcript, text_of
from convdoctor.hosts.openclaw.sending import in_turns, paired, replayed, without_old_thinking
from convdoctor.model.changes import Change, Patch, by_record
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.messages import Kind
from convdoctor.model.records import dig
from convdoctor.stores.database import Database, Row, RowRecord, like_cell
from convdoctor.stores.locks import process_named
from convdoctor.stores.view import View
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import try_loads

_SEEN = (2026, 9, 6)
_RECOVERS: tuple[Kind, ...] = ("image",)
"""It shrinks or replaces the images that a provider would refuse."""


class OpenClaw(DatabaseHost[Transcript]):
    name = "openclaw"
    requires: ClassVar = {
        EVENTS: ("session_id", "seq", "event_json"),
        "session_nodes": ("session_key", "current_session_id"),
    }
    conversations_by = ("session_nodes", "current_session_id")
    owns_database = True
    tables = (EVENTS,)

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return matching(folder_from("OPENCLAW_STATE_DIR", ".openclaw"), "agents/*/agent/openclaw-agent.sqlite")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """A session's key, such as `agent:main:main`, stands for its current id."""
        database = view.database(self.store)
        node = database.first("session_nodes", {"session_key": prefix})
        return [str(node["current_session_id"])] if node else database.values(EVENTS, "session_id", prefix)

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        """A transcript that a reset has replaced is never sent again, so it is read only when it is named."""
        database = view.database(self.store)
        nodes = {
            str(node["current_session_id"]): node
            for node in database.rows("session_nodes", self.in_share("current_session_id"))
        }
        version = _app_version(database)
        for id, rows in database.groups(EVENTS, "session_id", ["seq"], nodes.keys() if only is None else only):
            yield self._conversation(str(id), Transcript(database, id, rows), nodes.get(str(id)), version)

    def _conversation(self, id: str, transcript: Transcript, node: Row | None, stored_version: str) -> Conversation:
        path, context = transcript.path, in_context(transcript.path)
        route = route_for(path, self.options)
        conversation = empty_conversation(id, path, route)
        conversation.about.host_version = self.options.host_version or stored_version or None
        version = version_of(conversation.about.host_version) or _SEEN
        # It leaves out item ids unless its config opts in. So they are shown only to a provider's error.
        has_error = bool(self.options.error or conversation.about.rejection)
        habits = Habits(sends_item_ids=has_error)
        unmended = for_model(replayed(path, context, route, mends=False), route, thinking_as_text=False)
        conversation.messages = on_the_wire(unmended, route, habits)
        if version >= _SEEN:
            messages = for_model(replayed(path, context, route), route, thinking_as_text=False)
            messages = without_old_thinking(messages, route)
            conversation.unhealed, conversation.behaviour.recovers = conversation.messages, _RECOVERS
            conversation.messages = on_the_wire(in_turns(paired(messages, route), route), route, habits)
        if version != _SEEN and conversation.about.host_version == stored_version and not conversation.about.rejection:
            replies = {entry.record for entry in context if entry.author == Author.of(route) and not entry.failed}
            conversation.behaviour.last_accepted_reply = last_reply_in(conversation.messages, replies)
        conversation.damage, conversation.host_state = transcript.damage, transcript
        for reply, _, fix in failed_with_results(context):
            problem = (
                "this reply is marked as failed although its tools ran, so OpenClaw leaves it and their results out"
            )
            conversation.damage.append(Damage("malformed", "lossy", reply.record.locate(), problem, fix))
        conversation.about.project = string(dig(transcript.header, ("cwd",))) or None
        conversation.about.secondary = node is None or bool(node.get("spawned_by"))
        if self.options.unsent:
            conversation.about.unsent = [e.message for e in unsent_among(transcript.entries, context) if e.message]
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        database, patches = view.database(self.store), []
        for record, (tree, before, after) in by_record(changes).items():
            if tree.cut or before or after or not isinstance(record, RowRecord):
                raise Declined(
                    "OpenClaw indexes its events in six more tables, so none is added, moved or removed; "
                    "only edits within one event are made"
                )
            text = JsonText(text_of(record.row)).rewritten(tree)
            # A compressed row carries a summary that only OpenClaw can make, so it is stored plain.
            values: Row = {"event_json": like_cell("", text), "event_utf8_bytes": len(text)}
            values |= dict.fromkeys(("event_zstd", "navigation_json"))
            patches.append(database.update(EVENTS, record.row, {k: v for k, v in values.items() if k in record.row}))
        return patches

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        return [entry.id for entry in self.state_of(conversation).path if entry.id]

    def writer(self, conversation: str) -> str | None:
        folders = Path(self.store).absolute().parents
        if len(folders) < 4 or folders[2].name != "agents":
            return None
        for lock in folders[3].glob("tmp/openclaw*/gateway.*.lock"):
            with suppress(OSError):
                pid = dig(try_loads(lock.read_bytes()), ("pid",))
                if type(pid) is int and pid > 0 and (process := process_named(pid, lock)):
                    return f"the OpenClaw gateway, {process}"
        return None

    def advice(self, conversation: Conversation) -> str | None:
        return "If the OpenClaw gateway is running, restart it: it may hold the transcript in memory."

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["openclaw", "agent", "--session-id", conversation.id, "--message", "Continue."]


def _app_version(database: Database) -> str:
    table = database.tables.get("schema_meta")
    row = database.first(table.name, {"meta_key": "primary"}) if table and table.has("meta_key") else None
    return string(dig(row, ("app_version",)))
