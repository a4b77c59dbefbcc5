"""Crush: a SQLite database in each project, with a row for each message. Mirrors 0.46.1."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from convdoctor.dialects.dialect import string
from convdoctor.errors import not_understood
from convdoctor.formats.part_rows import PartRowsHost
from convdoctor.hostkit.healing import (
    answer_open_calls,
    drop_blank_text,
    drop_orphan_results,
    drop_unsigned_reasoning,
    replace_bad_arguments,
    without,
)
from convdoctor.hostkit.host import folder_from, version_of
from convdoctor.hostkit.json_rows import RowCodec
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hostkit.table_layouts import SessionTable, TableLayout
from convdoctor.hostkit.tables import Session
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hostkit.wire_forms import media_behind_results, with_reasoning_content
from convdoctor.hosts.crush.parts import PART_TYPES, CrushParts, SendableRow, with_thought_signature
from convdoctor.model.changes import Change, Cut, Patch, RowPatch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend, Set
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import to_text as to_text
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.view import View
from convdoctor.support.system import IS_WINDOWS
from convdoctor.syntax.jsontext import try_loads

_TESTED_VERSION = (0, 46, 1)
_TESTED_MIGRATION = 20260127000000
_MENDS_PAIRS_SINCE = (0, 59)
_PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "bedrock": KnownProvider("bedrock", "anthropic"),
    "openai": KnownProvider("openai", "responses"),
    "gemini": KnownProvider("gemini", "gemini"),
    "deepseek": KnownProvider("deepseek"),
}


def _sign_calls(messages: list[Message], dialect: str) -> list[Message]:
    return list(map(with_thought_signature, messages))


def _assume_thinking_is_first(messages: list[Message], dialect: str) -> list[Message]:
    """Judge each reply as if its thinking came first, although Crush sends the text first.

    Crush does so with every reply, and no repair could stop it. As a step, this makes the real order count only when
    the provider's error names it.
    """
    sent = []
    for message in messages:
        if (thinking := message.of("reasoning")) and message.of("text"):
            message = message.with_parts([*thinking, *message.of("text"), *message.of("call")])
        sent.append(message)
    return sent


def _has_bad_arguments(part: Part) -> bool:
    return part.kind == "call" and not isinstance(try_loads(part.content), dict)


def _drop_calls_with_bad_arguments(messages: list[Message], dialect: str) -> list[Message]:
    """Drop each call whose arguments are not a JSON object. Crush still sends its result."""
    return without(messages, [part for message in messages for part in message.parts if _has_bad_arguments(part)])


def _mends_pairs(transcript: Transcript) -> bool:
    return bool(transcript.state.mends_pairs)


class _Release(NamedTuple):
    """What is known of the version of Crush, which the store does not name."""

    is_later: bool
    """It is later than the version that was tested."""
    mends_pairs: bool
    """It drops orphan results and answers open calls."""


class Crush(PartRowsHost):
    name = "crush"
    layout = SessionTable("messages", "session_id", "parts", "created_at", ties=("rowid",))
    requires: ClassVar = {"sessions": ("id", "message_count", "cost"), "messages": ("role", "finished_at")}
    shape = CrushParts()
    message_id = "id"
    speaks = Speaks(("anthropic", "chat", "responses", "gemini"), _PROVIDERS)
    sending = (
        Step(_sign_calls, only=("gemini",)),
        Step(drop_unsigned_reasoning, unless=("chat",)),
        drop_blank_text,
        Step(drop_orphan_results, when=_mends_pairs),
        Step(answer_open_calls("[The tool was interrupted.]"), when=_mends_pairs),
        Step(_drop_calls_with_bad_arguments, only=("anthropic",)),
        Step(_assume_thinking_is_first, only=("anthropic",)),
        # On Responses, Crush encodes all arguments as a JSON string, so they are valid whatever they hold.
        Step(replace_bad_arguments(lambda text: {"input": text}), only=("responses",)),
    )
    _release: _Release

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        if host := super().for_database(database, options):
            host._release = _release_of(database, options)
        return host

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return [folder / "crush.db" for folder in dict.fromkeys([*_projects(), Path(".crush").absolute()])]

    @cached_property
    def _project(self) -> str | None:
        folder = Path(os.path.abspath(self.store)).parent
        return _projects().get(folder) or (str(folder.parent) if folder.name == ".crush" else None)

    def fill(self, transcript: Transcript, session: Row, records: Sequence[RowRecord]) -> None:
        latest = next((record.row for record in reversed(records) if record.row.get("model")), {})
        provider = string(latest.get("provider"))
        model = string(latest.get("model"))
        route = transcript.goes_to(Route(provider, model, self.speaks.dialect_for(provider)))

        self._note_messages(transcript, session, records)
        transcript.state = self._release
        transcript.is_tested_version = not self._release.is_later
        transcript.about.project = self._project
        if route.dialect == "anthropic":
            transcript.behaviour.host_fixes = _fixes_for_dropped_calls(transcript.messages)
        for record in records:
            self._note_outcome(transcript, record, model)
            transcript.damage += self._unloadable_parts(record)

    def _note_messages(self, transcript: Transcript, session: Row, records: Sequence[RowRecord]) -> None:
        """Note the messages from the session's summary on, or all of them if it has none."""
        ids = [record.row["id"] for record in records]
        if session.get("summary_message_id") not in ids:
            transcript.messages = list(self.messages_in(records))
            return
        start = ids.index(session["summary_message_id"])
        summary = [message.with_parts(message.of("text"), "user") for message in self.messages_in([records[start]])]
        transcript.messages = [*summary, *self.messages_in(records[start + 1 :])]
        transcript.left_out(self.messages_in(records[:start]))
        transcript.about.compacted = True

    def _note_outcome(self, transcript: Transcript, record: RowRecord, current_model: str) -> None:
        """Note the reply or the error that a row's `finish` part records."""
        finish: Json = next((block.get("data") for block in record.value if dig(block, ("type",)) == "finish"), None)
        reason = dig(finish, ("reason",))
        time = record.row["created_at"]
        if reason in ("end_turn", "tool_use", "max_tokens"):
            transcript.uses(record.row.get("model"))
            transcript.replied(time, Slot(record, (), self.shape))
        elif reason == "error" and record.row.get("model") == current_model:
            transcript.failed(finish.get("details") or finish.get("message"), time, record)

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        route = transcript.route
        if route.dialect != "anthropic":
            messages = media_behind_results(messages, "Image from the tool:")
        if route.dialect == "chat" and route.provider != "openai":
            return OnWire(with_reasoning_content(messages), is_grouped=True)
        return OnWire(messages)

    def _unloadable_parts(self, record: RowRecord) -> Iterator[Damage]:
        is_later = self._release.is_later
        for index, block in enumerate(record.value):
            kind = string(dig(block, ("type",)))
            if kind and isinstance(block.get("data"), dict):
                if kind in PART_TYPES or (is_later and record.row["role"] == "user"):
                    continue  # Later versions add kinds of text to a prompt.
                if is_later:
                    raise not_understood(self.store, f'it has a part of type "{kind}", which convdoctor does not know')
            message = "Crush does not know this kind of part, so the session does not load"
            fix = Fix("move the part to the quarantine", [Mend(changes=[Cut(record, (index,))])])
            yield Damage("malformed", "fatal", record.locate((index,)), message, fix)

    def codec(self, layout: TableLayout) -> RowCodec:
        return SendableRow(layout.message)

    def new_cells(self, message: Json) -> dict[str, Any]:
        is_text = dig(message, ("content", 0, "type")) == "text"
        return {**super().new_cells(message), "role": message["role"] if is_text else "tool", "model": ""}

    def patches(self, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        return _without_time_stamps(session.database, super().patches(session, changes))

    def undoing(self, view: View, inverse: Sequence[Patch]) -> Sequence[Patch]:
        """Undo only the changes to messages. Crush changes the session's row at every turn, so that stays as it is."""
        database = view.database(self.store)
        own = [patch for patch in inverse if isinstance(patch, RowPatch) and patch.address == database.address]
        others = [patch for patch in inverse if patch.address != database.address]
        return [*others, *_without_time_stamps(database, [patch for patch in own if patch.table == "messages"])]

    def advice(self, conversation: Conversation) -> str | None:
        return None if self._release.is_later else "In Crush, press Ctrl+S and choose the session."

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["crush", "--session", conversation.id] if self._release.is_later else ["crush"]


def _projects() -> dict[Path, str]:
    """Return the projects in which Crush has been started, by their data folders."""
    if os.environ.get("CRUSH_GLOBAL_DATA"):
        folder = folder_from("CRUSH_GLOBAL_DATA")
    elif IS_WINDOWS and not os.environ.get("XDG_DATA_HOME"):
        folder = folder_from("LOCALAPPDATA", "AppData", "Local") / "crush"
    else:
        folder = folder_from("XDG_DATA_HOME", ".local", "share") / "crush"
    with suppress(OSError, LookupError, TypeError):
        listed = try_loads((folder / "projects.json").read_bytes())["projects"]
        return {Path(project["path"], project["data_dir"]): project["path"] for project in listed}
    return {}


def _release_of(database: Database, options: Options) -> _Release:
    if version := version_of(options.host_version):
        return _Release(is_later=version > _TESTED_VERSION, mends_pairs=version >= _MENDS_PAIRS_SINCE)
    table = "goose_db_version"  # This is the table of its migration library, which is also called goose.
    migrations = database.sorted_values(table, "version_id") if table in database.tables else []
    is_later = max(migrations, default=0) > _TESTED_MIGRATION
    return _Release(is_later, mends_pairs=database.has_tables({"messages": ["prism_model_id"]}))


def _fixes_for_dropped_calls(stored: list[Message]) -> dict[Slot, Fix]:
    """For the slot of each result whose call Crush drops, return the fix that makes Crush send the call."""
    fixes = {}
    for call, result in pair(stored, "chat").result_of.items():
        if _has_bad_arguments(call) and result.slot:
            arguments = Set(call, "content", {"_invalid_arguments": call.text} if call.text.strip() else {})
            fixes[result.slot] = Fix("make its call's arguments a JSON object, so that Crush sends it", [arguments])
    return fixes


def _without_time_stamps(database: Database, patches: Sequence[RowPatch]) -> list[RowPatch]:
    """Rewrite patches of `messages` so that Crush's triggers stamp no row with the time of the repair.

    Undo could not take such a stamp back. The triggers fire on every update of a message or a session, and update the
    session when a message is inserted or deleted. So a changed message is deleted and inserted again under its own key,
    and its session's row is taken out of the table meanwhile.
    """
    by_session: dict[str, list[RowPatch]] = defaultdict(list)
    for patch in patches:
        row = patch.before or patch.after or {}
        if patch.before and patch.after:
            by_session[row["session_id"]] += [patch._replace(after=None), patch._replace(before=None)]
        else:
            by_session[row["session_id"]].append(patch)
    return [patch for id, own in by_session.items() for patch in _with_session_taken_out(database, id, own)]


def _with_session_taken_out(database: Database, id: str, patches: list[RowPatch]) -> list[RowPatch]:
    session = database.first("sessions", {"id": id})
    if not session:
        return patches
    note = "its session keeps its time, and gets the new number of messages"
    count = max(0, session["message_count"] + sum(1 if patch.after else -1 for patch in patches))
    put_back = database.insert("sessions", {**session, "message_count": count}, note)
    return [database.delete("sessions", session, note), *patches, put_back]
