"""The pi coding agent: a tree of entries, one a line. Mirrors 0.73.1 and 1.10.0."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Self

from convdoctor.dialects.dialect import string
from convdoctor.formats.pi.cures import cut_by_compaction, failed_with_results
from convdoctor.formats.pi.facts import empty_conversation, route_for, unsent_among
from convdoctor.formats.pi.sending import Habits, for_model, is_blank_text, on_the_wire, with_stubs
from convdoctor.formats.pi.tree import Entry, message_entries
from convdoctor.hostkit.host import Host, Sample, folder_from, version_of
from convdoctor.hosts.pi.log import Log, is_entry, is_header, session_id
from convdoctor.hosts.pi.writing import patches_for
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Answer, Fix
from convdoctor.model.messages import Message, Slot
from convdoctor.model.pairing import pair
from convdoctor.model.records import dig
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads


class Pi(Host[Log]):
    name = "pi"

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
        route = route_for(log.path, self.options)
        is_recent = self._is_recent(log)
        habits = Habits(keeps_blank_thinking=is_recent)
        messages = for_model(message_entries(log.context), route, thinking_as_text=not is_recent)
        conversation = empty_conversation(id, log.path, route)
        answered = with_stubs(messages)
        conversation.messages = on_the_wire(answered, route, habits)
        if len(answered) > len(messages) or any(is_blank_text(p) for message in messages for p in message.parts):
            conversation.unhealed = on_the_wire(messages, route, habits, keep_blanks=True)
        conversation.about.project = string(dig(log.header, ("cwd",))) or None
        conversation.damage, conversation.behaviour.host_fixes, conversation.host_state = (
            log.damage,
            _cures(log, messages),
            log,
        )
        if self.options.unsent:
            conversation.about.unsent = [
                entry.message for entry in unsent_among(log.entries, log.context) if entry.message
            ]
        yield conversation

    def _is_recent(self, log: Log) -> bool:
        """The file names no version, but only the later ones store the system prompt."""
        version = version_of(self.options.host_version)
        return version >= (1, 10) if version else any(entry.role == "system" for entry in log.entries)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return patches_for(self.state_of(conversation), changes)

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        log = self.state_of(conversation)
        return [entry.id for entry in log.path if entry.id] if log.linked else ()

    def advice(self, conversation: Conversation) -> str | None:
        if ".openclaw" in Path(self.store).absolute().parts:
            return "OpenClaw has kept its transcripts in openclaw-agent.sqlite since 2026.7.2. If so, repair that file."
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return None if self.store == "-" else ["pi", "--session", os.path.abspath(self.store)]


def _cures(log: Log, messages: Sequence[Message]) -> dict[Slot, Fix]:
    """Why a result is sent without its call decides how the two are best joined again."""
    cures: dict[Slot, Fix] = {}

    def offer(results: Iterable[Entry], fix: Fix) -> None:
        cures.update((entry.message.slots[0], fix) for entry in results if entry.message)

    if log.gap:
        offer(takewhile(lambda entry: entry.role == "toolResult", (e for e in log.path if e.message)), log.gap)
    for _, results, fix in failed_with_results(log.context):
        offer(results, fix)
    for results, fix in cut_by_compaction(log.path, log.context) if log.linked else ():
        offer(results, fix)
    pairing = pair(messages, "chat")
    for exchange in pairing.exchanges if pairing.misplaced else ():
        late = [
            (c, result) for c in exchange.calls if (result := pairing.result_of.get(c)) and result in pairing.misplaced
        ]
        answer = Answer(late, exchange.last_result or messages[exchange.end])
        fix = Fix("move the result directly behind its call", [answer])
        cures.update((result.slot, fix) for _, result in late if result.slot)
    return cures
