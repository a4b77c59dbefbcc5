"""Crush: a SQLite database in each project, with a row for each message. Mirrors 0.46.1."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.formats.part_rows import PartRowsHost
from convdoctor.hostkit.databases import Session, SessionTable
from convdoctor.hostkit.healing import (
    HealingStep,
    answer_open_calls,
    drop_blank_text,
    drop_orphan_results,
    drop_unsigned_reasoning,
    without,
)
from convdoctor.hostkit.host import folder_from, version_of
from convdoctor.hostkit.json_rows import RowCodec
from convdoctor.hostkit.passed_reasoning import pass_reasoning_back
from convdoctor.hostkit.recorded import rejection_among
from convdoctor.hostkit.routes import KnownProvider, mark_custom_provider
from convdoctor.hostkit.wire_forms import media_behind_results
from convdoctor.hosts.crush.parts import PART_TYPES, CrushParts, SendableRow, with_thought_signature
from convdoctor.hosts.crush.triggers import without_time_stamps
from convdoctor.model.changes import Change, Cut, Patch, RowPatch
from convdoctor.model.conversation import About, Conversation, Damage
from convdoctor.model.edits import Fix, Mend, Set
from convdoctor.model.messages import Message, Moment, Part, Slot
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Record, dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.view import View
from convdoctor.support.system import IS_WINDOWS
from convdoctor.syntax.jsontext import try_loads

_SEEN, _SEEN_MIGRATION, _PAIRS_SINCE = (0, 46, 1), 20260127000000, (0, 59)
_PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "bedrock": KnownProvider("bedrock", "anthropic"),
    "openai": KnownProvider("openai", "responses"),
    "gemini": KnownProvider("gemini", "gemini"),
    "deepseek": KnownProvider("deepseek"),
}


class Crush(PartRowsHost):
    name = "crush"
    layout = SessionTable("messages", "session_id", "parts", "created_at", ties=("rowid",))
    requires: ClassVar = {"sessions": ("id", "message_count", "cost"), "messages": ("role", "finished_at")}
    shape = CrushParts()
    message_id = "id"
    _is_later = False

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return [folder / "crush.db" for folder in dict.fromkeys([*_projects(), Path(".crush").absolute()])]

    @cached_property
    def _project(self) -> str | None:
        folder = Path(os.path.abspath(self.store)).parent
        return _projects().get(folder) or (str(folder.parent) if folder.name == ".crush" else None)

    def conversation_of(self, database: Database, session: Row, records: Sequence[RowRecord]) -> Conversation:
        last = next((record.row for record in reversed(records) if record.row.get("model")), {})
        provider = _PROVIDERS.get(string(last.get("provider")), KnownProvider())
        dialect = self.options.dialect or provider.dialect
        start = next((i for i, r in enumerate(records) if r.row["id"] == session.get("summary_message_id")), None)
        stored = self.messages_in(records[start:])
        if start is not None and stored and stored[0].slots[0].record is records[start]:
            stored[0] = stored[0].with_parts(stored[0].of("text"), "user")
        self._is_later, pairs = self._version_signs(database)
        steps: list[HealingStep] = [_with_signed_calls] if dialect == "gemini" else []
        steps += [] if dialect == "chat" else [drop_unsigned_reasoning]
        steps += [drop_blank_text]
        steps += [drop_orphan_results, answer_open_calls("[The tool was interrupted.]")] if pairs else []
        steps += [_without_bad_calls] if dialect == "anthropic" else []
        conversation = self.healed(string(session["id"]), stored, dialect, steps)
        if dialect != "anthropic":
            conversation.messages = media_behind_results(conversation.messages, "Image from the tool:")
        else:
            conversation.behaviour.host_fixes = _restored_calls(stored)
        conversation.model, conversation.provider = string(last.get("model")) or None, provider.name
        if not provider.name:
            mark_custom_provider(conversation, string(last.get("provider")))
        if provider.name != "openai":
            pass_reasoning_back(conversation)
        conversation.damage += self._unloadable_parts(records)
        about = conversation.about = _about(records, conversation.model)
        about.project, about.compacted = self._project, start is not None
        about.unsent = self.messages_in(records[: start or 0]) if self.options.unsent else []
        if self._is_later and not about.rejection:
            replies = (m for m in reversed(conversation.messages) if m.role == "assistant")
            conversation.behaviour.outlived = next((m for m in replies if m.time == about.last_worked), None)
        return conversation

    def _version_signs(self, database: Database) -> tuple[bool, bool]:
        """Whether it is later than the version that was run, and one that mends pairs. No version is stored."""
        if version := version_of(self.options.host_version):
            return version > _SEEN, version >= _PAIRS_SINCE
        table = "goose_db_version"  # the table of its migration library
        migrations = database.sorted_values(table, "version_id") if table in database.tables else []
        is_later = max(migrations, default=0) > _SEEN_MIGRATION
        return is_later, database.tables[self.layouts[0].name].has("prism_model_id")

    def _unloadable_parts(self, records: Sequence[RowRecord]) -> Iterator[Damage]:
        for record, index, block in ((r, index, block) for r in records for index, block in enumerate(r.value)):
            kind = string(dig(block, ("type",)))
            if kind and isinstance(block.get("data"), dict):
                if kind in PART_TYPES or (self._is_later and record.row["role"] == "user"):
                    continue  # later versions add kinds of text to a prompt
                if self._is_later:
                    raise Declined(f'it has a part of type "{kind}", which is not known')
            message = "this is no part that Crush knows, so the session does not load"
            fix = Fix("move the part to the quarantine", [Mend(changes=[Cut(record, (index,))])])
            yield Damage("malformed", "fatal", record.locate((index,)), message, fix)

    def codec(self) -> RowCodec:
        return SendableRow(self.layout.message)

    def new_cells(self, message: Json) -> dict[str, Any]:
        is_text = dig(message, ("content", 0, "type")) == "text"
        return {**super().new_cells(message), "role": message["role"] if is_text else "tool", "model": ""}

    def patches(self, database: Database, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        return without_time_stamps(database, super().patches(database, session, changes))

    def undoing(self, view: View, inverse: Sequence[Patch]) -> Sequence[Patch]:
        """A session's row is taken as it is now, since Crush changes it at every turn."""
        database = view.database(self.store)
        own = [patch for patch in inverse if isinstance(patch, RowPatch) and patch.address == database.address]
        others = [patch for patch in inverse if patch.address != database.address]
        return [*others, *without_time_stamps(database, [patch for patch in own if patch.table == "messages"])]

    def advice(self, conversation: Conversation) -> str | None:
        return None if self._is_later else "In Crush, press Ctrl+S and choose the session."

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["crush", "--session", conversation.id] if self._is_later else ["crush"]


def _projects() -> dict[Path, str]:
    """The projects that Crush has been started in, by their data folders."""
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


def _about(records: Sequence[RowRecord], model: str | None) -> About:
    about, failures = About(), list[tuple[str, Moment, Record]]()
    for record in records:
        finish: Json = next((b.get("data") for b in record.value if dig(b, ("type",)) == "finish"), None)
        reason = dig(finish, ("reason",))
        if reason in ("end_turn", "tool_use", "max_tokens"):
            failures, about.last_worked = [], record.row["created_at"]
        elif reason == "error" and record.row.get("model") == model:
            failures.append((string(finish.get("details") or finish.get("message")), record.row["created_at"], record))
    about.rejection = rejection_among(failures)
    return about


def _with_signed_calls(messages: list[Message], dialect: str) -> list[Message]:
    return list(map(with_thought_signature, messages))


def _is_bad_call(part: Part) -> bool:
    return part.kind == "call" and not isinstance(try_loads(part.content), dict)


def _without_bad_calls(messages: list[Message], dialect: str) -> list[Message]:
    """For Anthropic, a call whose arguments are no JSON object is left out. Its result is not."""
    return without(messages, [part for message in messages for part in message.parts if _is_bad_call(part)])


def _restored_calls(stored: list[Message]) -> dict[Slot, Fix]:
    """By the slot of a result that is sent without its call: the fix that has the call sent again."""
    fixes = {}
    for call, result in pair(stored, "chat").result_of.items():
        if _is_bad_call(call) and result.slot:
            arguments = Set(call, "content", {"_invalid_arguments": call.text} if call.text.strip() else {})
            fixes[result.slot] = Fix("make its call's arguments a JSON object, so that Crush sends it", [arguments])
    return fixes
