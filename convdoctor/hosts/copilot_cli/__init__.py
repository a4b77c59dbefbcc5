"""GitHub Copilot CLI: an event on each line of `events.jsonl`. Mirrors 1.0.102."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.healing import (
    answer_open_calls,
    drop_blank_text,
    drop_orphan_results,
    drop_repeated_results,
    drop_unsigned_reasoning,
    each_part,
    move_late_results,
    replace_bad_arguments,
    well_formed,
    with_each_part,
)
from convdoctor.hostkit.host import Host, Sample, folder_from, matching
from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items
from convdoctor.hostkit.routes import KnownProvider, Speaks
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hostkit.wire_forms import as_chat_messages
from convdoctor.hosts.copilot_cli.log import BACKUP_INFIX, Log
from convdoctor.hosts.copilot_cli.session import Session
from convdoctor.hosts.copilot_cli.shape import CALL, FROM_CLAUDE, REASONING_SOURCE, RESPONSES_ITEM
from convdoctor.hosts.copilot_cli.writing import patches_for
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.locks import process_named
from convdoctor.stores.view import View

_TESTED_VERSION = "1.0.102"
_TESTED_DIALECTS = ("chat", "anthropic")
_FIRST_EVENT = rb'\W*"type": ?"session\.start", ?"data"'
_TYPICAL_EVENTS = ("session.start", "user.message", "assistant.message", "tool.execution_complete")


class CopilotCli(Host[Session]):
    name = "copilot-cli"
    speaks = Speaks(("anthropic", "chat", "responses"), {"gemini": KnownProvider("gemini", "chat")})
    sending = (
        drop_repeated_results,
        drop_orphan_results,
        move_late_results,
        answer_open_calls("The execution of this tool, or a previous tool was interrupted.", failed=False),
        each_part(well_formed),
        Step(drop_unsigned_reasoning, only=("anthropic",)),  # That includes what was received on Responses.
        Step(drop_blank_text, only=("anthropic",)),
        Step(replace_bad_arguments(), only=("anthropic",)),
    )

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        log, is_backup, _ = sample.path.partition(BACKUP_INFIX)
        if is_backup:
            cause = "is a backup that Copilot CLI made before it dropped damaged lines, and is never resumed"
            next_step = f"Give {log} instead: repair --strict restores the complete events from this backup."
            raise UnrecognisedStore(sample.path, cause, next_step)
        if re.match(_FIRST_EVENT, sample.head) or any(map(_is_copilot_event, sample.objects)):
            return cls(sample.path, options)
        if options.host == cls.name and os.path.basename(sample.path) == "events.jsonl" and sample.head.strip():
            return cls(sample.path, options)
        return None

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        turns = database.tables.get("turns")
        if database.name.endswith("session-store.db") and turns and turns.has("turn_index", "assistant_response"):
            cause = "is Copilot CLI's search index; a session does not resume from it"
            raise UnrecognisedStore(database.name, cause, "Give the folder session-state beside it.")
        return None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return matching(folder_from("COPILOT_HOME", ".copilot") / "session-state", "*/events.jsonl")

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        log = Log(self, view)
        if only is not None and log.id not in only:
            return
        transcript = self.transcript(log.id)
        transcript.damage = log.damage
        session = Session()
        session.replay(log.events, transcript)
        transcript.state = session
        transcript.is_tested_version = (
            transcript.version == _TESTED_VERSION
            and transcript.route.dialect in _TESTED_DIALECTS
            and session.uses_own_provider
        )
        yield transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        route = transcript.route
        if route.dialect == "anthropic":
            return OnWire(messages)
        messages = with_each_part(messages, _with_arguments_as_text)
        # A session that was resumed with the user's own provider was seen to send back only Claude's reasoning.
        sends_reasoning = not transcript.state.uses_own_provider or transcript.has_provider_error
        if route.dialect == "chat":
            messages = as_chat_messages(messages, "Tool result media:")
            for reply in messages:
                if reply.role == "assistant" and reply.slots:
                    reply.extra = _reasoning_keys(reply.slots[0].value["data"], route.model, sends_reasoning)
            return OnWire(messages, is_grouped=True)
        if route.dialect == "responses":
            return OnWire(as_items(messages, lambda part: _item_keys(part, sends_reasoning)), is_grouped=True)
        return OnWire(messages)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return patches_for(self.state_of(conversation), changes)

    def writer(self, conversation: str) -> str | None:
        """Check the process's name too: a kill leaves the lock behind, and another program may have its pid now."""
        for lock in Path(self.store).parent.glob("inuse.*.lock"):
            pid = lock.name.split(".")[1]
            process = process_named(int(pid)) if pid.isdecimal() else None
            if process and re.match("copilot|node|MainThread|pid", process):
                return process
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["copilot", f"--resume={conversation.id}"]


def _is_copilot_event(event: dict[str, Json]) -> bool:
    return event.get("type") in _TYPICAL_EVENTS and {"data", "parentId"} <= event.keys()


def _with_arguments_as_text(part: Part) -> Part:
    """Arguments that are stored as a string are sent as they are, whether or not that is JSON."""
    if part.kind != "call" or not isinstance(part.content, str) or part.raw.get("type") == "custom":
        return part
    return part.sent_as(fields={"id": CALL["id"], "name": CALL["name"], "json_text": CALL["content"]})


def _reasoning_keys(reply: dict[str, Json], model: str, sends_opaque: bool) -> dict[str, Json] | None:
    """Return the keys in which a stored reply's reasoning is sent to this model on Chat Completions."""
    text = reply.get("reasoningText")
    if dig(reply, REASONING_SOURCE) == FROM_CLAUDE:
        return {"reasoning_content": text} if text else None
    if not (sends_opaque and reply.get("reasoningOpaque") and reply.get("model", "") == model):
        return None
    keys = {"reasoning_opaque": reply["reasoningOpaque"]}
    if text:
        keys["reasoning_text"] = text
    return keys


def _item_keys(part: Part, sends_reasoning: bool) -> ItemKeys | None:
    if part.kind == "call" and part.raw.get("type") != "custom":
        return {"type": "function_call", "id": f"fc_{part.id}"}
    if part.kind != "reasoning":
        return {}
    return part.raw if sends_reasoning and part.name == RESPONSES_ITEM else None
