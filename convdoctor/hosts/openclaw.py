"""OpenClaw: pi's entries as rows of SQLite, with indexes of its own. Mirrors 2026.9.6 (agent schema 23)."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import ClassVar

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.formats.pi.cures import failed_with_results
from convdoctor.formats.pi.facts import SPEAKS, note_facts, unsent_messages
from convdoctor.formats.pi.sending import (
    CLAUDE_DIALECTS,
    CONVERTER_STEPS,
    NO_RESULT,
    for_model,
    on_the_wire,
    remove_lone_surrogates,
)
from convdoctor.formats.pi.tree import Entry, in_context, index_of, last_boundary, message_entries, path_to
from convdoctor.hostkit.databases import DatabaseHost
from convdoctor.hostkit.healing import map_parts, with_id, with_stub_results, without
from convdoctor.hostkit.host import folder_from, matching, version_of
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import OnWire, Sending, Step, Transcript, TranscriptStep
from convdoctor.model.changes import Change, Patch, by_record
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.messages import Kind, Message, Part, Slot, merged
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import Database, Row, RowRecord, cell_bytes, like_cell
from convdoctor.stores.locks import process_named
from convdoctor.stores.view import View
from convdoctor.support.limits import MIB
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads, try_loads, why_invalid

_EVENTS = "transcript_events"
_MAX_COMPRESSED = 4 * MIB
"""OpenClaw's schema allows no larger event to be compressed."""
_NO_CHAT_RESULT = (
    "[openclaw] missing tool result in session history; inserted synthetic error result for transcript repair."
)
_RECOVERS: tuple[Kind, ...] = ("image",)
"""OpenClaw shrinks or replaces the images that a provider would refuse."""
_OMITTED = "[empty content omitted]"
_MODELS_THAT_KEEP_THINKING = r"claude-(fable-5|mythos-(5|preview)|opus-(5|4[-.][5-8])|sonnet-(5|4[-.]6))(?![a-z0-9])"
_IMAGE_TYPES_BY_BASE64_START = {
    "iVBOR": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
}


def _event_text(row: Row) -> bytes:
    """Return a row's JSON text, which may be stored as a zstd frame. Raise ValueError if there is none."""
    if isinstance(row["event_json"], str | bytes):
        return cell_bytes(row["event_json"])
    if not isinstance(row.get("event_zstd"), bytes):
        raise ValueError("it is empty")
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(row["event_zstd"]).read(_MAX_COMPRESSED)
    except zstandard.ZstdError:
        raise ValueError("its zstd frame is damaged") from None


class _Events:
    """The rows of one session, each of which holds a pi entry."""

    def __init__(self, database: Database, session: str, rows: list[Row]) -> None:
        self.header: Json = None
        self.damage: list[Damage] = []
        self._by_seq: dict[int, Entry] = {}
        for row in rows:
            try:
                record = RowRecord(database, _EVENTS, row, loads(_event_text(row)), "event_json")
            except ValueError as error:
                where = RowRecord(database, _EVENTS, row, None).locate()
                problem = f"the event cannot be read ({why_invalid(error)}); restore it from a backup"
                self.damage.append(Damage("unreadable", "fatal", where, problem))
                continue
            if dig(record.value, ("type",)) == "session":
                self.header = record.value
            else:
                self._by_seq[row["seq"]] = Entry(record)
        self.entries = list(self._by_seq.values())
        indexed = self._indexed_path(database, session, rows[-1]["seq"]) if rows else None
        self.path = self._linked_path() if indexed is None else indexed
        self.context = in_context(self.path)
        self.sent = list(_sent_entries(self.context))

    def _indexed_path(self, database: Database, session: str, last_seq: int) -> list[Entry] | None:
        """Read the live branch from OpenClaw's own index. Return None unless that is up to date."""
        state, active = "session_transcript_index_state", "session_transcript_active_events"
        where = {"session_id": session}
        layout = {state: ("indexed_seq", "needs_rebuild"), active: ("active_position", "event_seq")}
        if not all(name in database.tables and database.tables[name].has(*where, *layout[name]) for name in layout):
            return None
        if not database.first(state, {**where, "indexed_seq": last_seq, "needs_rebuild": 0}):
            return None
        rows = database.rows(active, where, ["active_position"])
        return [entry for row in rows if (entry := self._by_seq.get(row["event_seq"]))]

    def _linked_path(self) -> list[Entry]:
        by_id = index_of(self.entries)
        leaf = next((entry for entry in reversed(self.entries) if entry.id), None)
        if leaf and leaf.type == "leaf":  # This entry only selects a branch.
            leaf = by_id.get(leaf.target)
        return path_to(leaf, by_id, set()) if leaf else []

    def slots_before_compaction(self) -> set[Slot]:
        boundary = last_boundary(self.path)
        earlier = set(self.path[: self.path.index(boundary)]) if boundary else set()
        return {slot for entry, message in self.sent if entry in earlier for slot in message.slots}


def _sent_entries(context: Sequence[Entry]) -> Iterator[tuple[Entry, Message]]:
    """Yield the messages, without the copies of deliveries, the failed replies and the results of those."""
    failed_call_ids: set[str] = set()
    for entry, message in message_entries(context):
        if entry.is_delivery_copy:
            continue
        if message.role == "assistant":
            failed_call_ids = {call.id for call in message.of("call")} if entry.failed else set()
        is_failed_result = message.role == "tool" and message.parts[0].id in failed_call_ids
        if not entry.failed and not is_failed_result:
            yield entry, message


def _drop_unusable_thinking(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Drop the thinking that Claude would reject: that which is unsigned or older than the last compaction."""
    if transcript.route.dialect not in CLAUDE_DIALECTS:
        return messages
    outdated = transcript.state.slots_before_compaction()
    thinking = (part for message in messages for part in message.parts if part.kind == "reasoning")
    return without(messages, [part for part in thinking if not part.signature.strip() or part.slot in outdated])


def _drop_malformed_calls(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, lambda part: None if _is_malformed(part) else part, ("call",))


def _is_malformed(call: Part) -> bool:
    return call.content is None or not call.id or not re.fullmatch(r"[\w:.-]{1,64}", call.name)


def _mend_blank_content(messages: list[Message], dialect: str) -> list[Message]:
    """Drop blank text, and put a placeholder into each result or user message that is then empty."""
    return [
        message.with_parts([Part("text", content=_OMITTED)])
        if message.role == "user" and not message.parts
        else message
        for message in map_parts(messages, _without_blank_text)
    ]


def _without_blank_text(part: Part) -> Part | None:
    if part.kind == "text" and part.blank:
        return None
    if part.kind == "result" and part.blank:
        return part.sent_as(content=_OMITTED, children=())
    if not part.children:
        return part
    children = [child for child in part.children if child.kind != "text" or not child.blank]
    return part.sent_as(children=children) if len(children) < len(part.children) else part


def _drop_replies_without_content(messages: list[Message], dialect: str) -> list[Message]:
    """Drop each reply that holds nothing, or only reasoning."""
    return [message for message in messages if any(part.kind != "reasoning" for part in message.parts)]


def _correct_image_types(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, _with_real_image_types, ("image", "result"))


def _with_real_image_types(part: Part) -> Part:
    if part.children:
        children = [_with_real_image_types(child) for child in part.children]
        return part if children == part.children else part.sent_as(children=children)
    if part.kind == "image":
        for start, media_type in _IMAGE_TYPES_BY_BASE64_START.items():
            if part.content.startswith(start) and part.media_type != media_type:
                return part.sent_as(media_type=media_type)
    return part


def _parse_arguments(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, _with_object_arguments, ("call",))


def _with_object_arguments(part: Part) -> Part:
    if isinstance(part.content, dict):
        return part
    parsed = try_loads(part.content)
    return part.sent_as(content=parsed if isinstance(parsed, dict) else {})


def _is_older_claude(transcript: Transcript) -> bool:
    return transcript.route.model_matches("claude-") and not transcript.route.model_matches(_MODELS_THAT_KEEP_THINKING)


def _keep_only_latest_thinking(messages: list[Message], dialect: str) -> list[Message]:
    replies = [message for message in messages if message.role == "assistant"]
    return without(messages, [part for reply in replies[:-1] for part in reply.of("reasoning")])


def _pair_results_with_calls(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Give each call a unique id, and put its first result directly after it. Drop all other results."""
    pairing = pair(messages, "chat")
    message_of = {message.parts[0]: message for message in messages if message.role == "tool"}
    taken: set[str] = set()
    sent: list[Message] = []
    for message in messages:
        if message.role == "tool":
            continue
        ids = {call: _unique_id(call.id, transcript.route, taken) for call in message.of("call")}
        sent.append(message.with_parts([with_id(part, ids.get(part, part.id)) for part in message.parts]))
        for call, id in ids.items():
            if result := pairing.result_of.get(call):
                sent.append(message_of[result].with_parts([with_id(result, id)]))
    return sent


def _unique_id(id: str, route: Route, taken: set[str]) -> str:
    forbidden = r"[^\w-]" if route.dialect == "responses" else r"[\W_]"
    new = re.sub(forbidden, "", id.partition("|")[0], flags=re.ASCII)[:40] or "call"
    if re.search("(mis|mix|devs|codes|pix|magis|minis)tral", f"{route.provider} {route.model}".lower()):
        new = f"{len(taken):09d}"  # OpenClaw also makes up nine characters, but different ones.
    elif new in taken:
        new = f"{new[:36]}2" if f"{new[:36]}2" not in taken else f"{new[:30]}x{len(taken)}"
    taken.add(new)
    return new


def _answer_open_calls(messages: list[Message], transcript: Transcript) -> list[Message]:
    text = {"chat": _NO_CHAT_RESULT, "responses": "aborted"}.get(transcript.route.dialect, NO_RESULT)
    return with_stub_results(messages, "chat", text)


def _merge_adjacent_turns(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Merge adjacent user messages, and for Gemini adjacent replies too."""
    merged_roles = ("user", "assistant") if transcript.route.dialect == "gemini" else ("user",)
    sent: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        sent += [merged(run)] if role in merged_roles else run
    return sent


def _start_with_user(messages: list[Message], dialect: str) -> list[Message]:
    if messages and messages[0].role == "assistant":
        return [Message.made_up("user", "(session bootstrap)"), *messages]
    return messages


class OpenClaw(DatabaseHost[_Events]):
    name = "openclaw"
    requires: ClassVar = {
        _EVENTS: ("session_id", "seq", "event_json"),
        "session_nodes": ("session_key", "current_session_id"),
    }
    conversations_by = ("session_nodes", "current_session_id")
    owns_database = True
    tables = (_EVENTS,)
    speaks = SPEAKS
    heals_since = "2026.9.6"
    sending = (
        TranscriptStep(_drop_unusable_thinking),
        _drop_malformed_calls,
        _mend_blank_content,
        _drop_replies_without_content,
        _correct_image_types,
        Step(_parse_arguments, only=("anthropic",)),
        Step(_keep_only_latest_thinking, only=CLAUDE_DIALECTS, when=_is_older_claude),
        TranscriptStep(_pair_results_with_calls),
        TranscriptStep(_answer_open_calls),
        TranscriptStep(_merge_adjacent_turns),
        Step(_start_with_user, only=("gemini",)),
        remove_lone_surrogates,
    )

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return matching(folder_from("OPENCLAW_STATE_DIR", ".openclaw"), "agents/*/agent/openclaw-agent.sqlite")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """List the matching ids. A session's key, such as `agent:main:main`, stands for its current id."""
        database = view.database(self.store)
        node = database.first("session_nodes", {"session_key": prefix})
        return [str(node["current_session_id"])] if node else database.values(_EVENTS, "session_id", prefix)

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        """Read the current sessions. One that a reset replaced is never sent again, so it is read only if named."""
        database = view.database(self.store)
        nodes = {
            str(node["current_session_id"]): node
            for node in database.rows("session_nodes", self.in_share("current_session_id"))
        }
        version = _app_version(database)
        for id, rows in database.groups(_EVENTS, "session_id", ["seq"], nodes.keys() if only is None else only):
            yield self._conversation(str(id), _Events(database, id, rows), nodes.get(str(id)), version)

    def _conversation(self, id: str, events: _Events, node: Row | None, stored_version: str) -> Conversation:
        transcript = self.transcript(id)
        transcript.state = events
        transcript.uses(version=stored_version)
        note_facts(transcript, events.path)
        transcript.messages = for_model(events.sent, transcript.route, thinking_as_text=False)
        transcript.left_out(unsent_messages(events.entries, events.context))
        transcript.is_tested_version = version_of(transcript.version) in (None, version_of(self.heals_since))
        if super().healing_steps(transcript):
            transcript.behaviour.recovers = _RECOVERS
        transcript.damage = events.damage
        for reply, _, fix in failed_with_results(events.context):
            problem = (
                "this reply is marked as failed although its tools ran, so OpenClaw leaves it and their results out"
            )
            transcript.damage.append(Damage("malformed", "lossy", reply.record.locate(), problem, fix))
        transcript.about.project = string(dig(events.header, ("cwd",))) or None
        transcript.about.secondary = node is None or bool(node.get("spawned_by"))
        return transcript.conversation()

    def healing_steps(self, transcript: Transcript) -> Sending:
        """Credit an older version only with what pi's library mends."""
        return super().healing_steps(transcript) or CONVERTER_STEPS

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        # OpenClaw sends item ids only if its configuration opts in, so they are judged only to explain an error.
        return on_the_wire(messages, transcript.route, sends_item_ids=transcript.has_provider_error)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        database = view.database(self.store)
        patches = []
        for record, (tree, before, after) in by_record(changes).items():
            if tree.cut or before or after or not isinstance(record, RowRecord):
                raise Declined(
                    "OpenClaw indexes its events in six more tables, so convdoctor only edits within an event, "
                    "and does not add, move or remove one"
                )
            text = JsonText(_event_text(record.row)).rewritten(tree)
            # A compressed row carries a summary that only OpenClaw can make, so it is stored uncompressed.
            values: Row = {"event_json": like_cell("", text), "event_utf8_bytes": len(text)}
            values |= dict.fromkeys(("event_zstd", "navigation_json"))
            existing = {column: value for column, value in values.items() if column in record.row}
            patches.append(database.update(_EVENTS, record.row, existing))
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
