"""The pi coding agent: a tree of entries, with one entry on each line. Mirrors 0.73.1 and 1.10.0."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Self

from convdoctor.dialects.dialect import string
from convdoctor.formats.pi.cures import cut_by_compaction, failed_with_results, joined_texts, late_results
from convdoctor.formats.pi.facts import SPEAKS, note_facts, unsent_messages
from convdoctor.formats.pi.sending import CONVERTER_STEPS, answer_calls_left_open, for_model, on_the_wire
from convdoctor.formats.pi.tree import Entry, message_entries
from convdoctor.hostkit.host import Host, Sample, folder_from, version_of
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.hosts.pi.log import Log, is_entry, is_header, session_id
from convdoctor.hosts.pi.writing import patches_for
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import dig
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads


class Pi(Host[Log]):
    name = "pi"
    speaks = SPEAKS
    sending = (answer_calls_left_open, *CONVERTER_STEPS)

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        values = sample.objects
        has_header = bool(values) and is_header(values[0]) and {"cwd", "timestamp"} <= values[0].keys()
        has_entries = any(
            is_entry(value) and (dig(value, ("message", "role")) or value["type"] == "model_change") for value in values
        )
        named = options.host == cls.name and bool(values)
        return cls(sample.path, options) if has_header or has_entries or named else None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        yield folder_from("PI_CODING_AGENT_DIR", ".pi", "agent") / "sessions"
        if folder := os.environ.get("PI_CODING_AGENT_SESSION_DIR"):
            yield Path(folder).expanduser()

    def ids(self, view: View, prefix: str = "") -> list[str]:
        first = try_loads(next(view.file(self.store).lines(), (0, b""))[1])
        if not is_header(first):
            return super().ids(view, prefix)
        return [first["id"]] if first["id"].startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        log = Log(view.file(self.store))
        id = session_id(log.header, self.store)
        if only is not None and id not in only:
            return
        transcript = self.transcript(id)
        transcript.state = log
        transcript.damage = log.damage
        transcript.about.project = string(dig(log.header, ("cwd",))) or None
        note_facts(transcript, log.path)
        thinking_as_text = not self._is_recent_version(log)
        transcript.messages = for_model(message_entries(log.context), transcript.route, thinking_as_text)
        transcript.left_out(unsent_messages(log.entries, log.context))
        transcript.behaviour.host_fixes = _fixes_for_results(log, transcript.messages)
        if self._repeats_item_ids(transcript):
            transcript.behaviour.host_fixes |= joined_texts(transcript.messages)
        yield transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_the_wire(
            messages,
            transcript.route,
            keeps_blank_thinking=self._is_recent_version(transcript.state),
            repeats_item_ids=self._repeats_item_ids(transcript),
        )

    def _repeats_item_ids(self, transcript: Transcript) -> bool:
        """Tell whether pi is older than 0.77. The file names no version, but an error that quotes such an id does."""
        if transcript.route.dialect != "responses":
            return False
        if version := version_of(self.options.host_version):
            return version < (0, 77)
        last_reply = next((entry for entry in reversed(transcript.state.path) if entry.role == "assistant"), None)
        stored_error = last_reply and string(dig(last_reply.record.value, ("message", "errorMessage")))
        return re.search(r"(?i)duplicate.*\bmsg_\d{1,6}\b", self.options.error or stored_error or "") is not None

    def _is_recent_version(self, log: Log) -> bool:
        """Tell whether pi is 1.10 or later. The file names no version, but only later ones store the system prompt."""
        version = version_of(self.options.host_version)
        return version >= (1, 10) if version else log.has_system_prompt

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return patches_for(self.state_of(conversation), changes)

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        log = self.state_of(conversation)
        return [entry.id for entry in log.path if entry.id] if log.is_linked else ()

    def advice(self, conversation: Conversation) -> str | None:
        if ".openclaw" in Path(self.store).absolute().parts:
            return "OpenClaw 2026.7.2 and later read openclaw-agent.sqlite instead. If you use one, repair that file."
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return None if self.store == "-" else ["pi", "--session", os.path.abspath(self.store)]


def _fixes_for_results(log: Log, messages: Sequence[Message]) -> dict[Slot, Fix]:
    """Choose a fix for each result that is sent without its call, according to what separated the two."""
    fixes: dict[Slot, Fix] = {}

    def offer(results: Iterable[Entry], fix: Fix) -> None:
        fixes.update((entry.message.slots[0], fix) for entry in results if entry.message)

    if log.gap_fix:
        with_messages = (entry for entry in log.path if entry.message)
        offer(takewhile(lambda entry: entry.role == "toolResult", with_messages), log.gap_fix)
    for _, results, fix in failed_with_results(log.context):
        offer(results, fix)
    if log.is_linked:
        for results, fix in cut_by_compaction(log.path, log.context):
            offer(results, fix)
    return fixes | late_results(messages)
