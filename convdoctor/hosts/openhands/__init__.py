"""OpenHands: a folder for each conversation, with a numbered file for each event. Mirrors CLI 1.16.0, SDK 1.21.0."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Self

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined, NotUnderstood
from convdoctor.hostkit.host import Host, Sample, folder_from
from convdoctor.hostkit.json_log import plain_patches, too_deep
from convdoctor.hostkit.passed_reasoning import as_items, pass_reasoning_back
from convdoctor.hostkit.recorded import rejection_among
from convdoctor.hostkit.routes import mark_custom_provider
from convdoctor.hostkit.wire_forms import media_behind_results
from convdoctor.hosts.openhands.events import EVENTS, NO_NEW_EVENT, message_event, time_of, tombstone
from convdoctor.hosts.openhands.sending import healed, item_keys, reasoning_of, stored_messages
from convdoctor.model.changes import BytePatch, Change, Patch, Put, by_record
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json, Location, Record, dig
from convdoctor.options import Options
from convdoctor.stores.locks import locked
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import TooDeep, dumps, loads, try_loads, why_invalid

_EVENT_FILE = re.compile(r"event-(\d{5})-([0-9a-fA-F-]{8,})\.json")
_STATE_FILE = "base_state.json"
_PROVIDERS = ("anthropic", "openai", "gemini", "bedrock", "mistral", "deepseek")
_GET_REASONING_BACK = "deepseek|kimi|openrouter/minimax-m2"
_CANNOT_LOAD = "so the conversation does not load"


class OpenHands(Host[None]):
    name = "openhands"

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        if os.environ.get("OPENHANDS_CONVERSATIONS_DIR"):
            return [folder_from("OPENHANDS_CONVERSATIONS_DIR")]
        return [folder_from("OPENHANDS_PERSISTENCE_DIR", ".openhands") / "conversations"]

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Any file of a conversation's folder stands for it, saved tool output too."""
        path = Path(sample.path)
        for folder in (path.parent, Path(os.path.normpath(path.parent / ".."))):
            is_event = path.parent != folder and _EVENT_FILE.fullmatch(path.name)
            if (is_event or os.path.isfile(folder / _STATE_FILE)) and os.path.isdir(folder / "events"):
                return cls(str(folder), options)
        return None

    def ids(self, view: View, prefix: str = "") -> list[str]:
        return [id for id in [os.path.basename(os.path.abspath(self.store))] if id.startswith(prefix)]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        (id,) = self.ids(view)
        if only is not None and id not in only:
            return
        events, damage = self._events(view)
        state_file = os.path.join(self.store, _STATE_FILE)
        state = try_loads(view.file(state_file).whole()) if os.path.exists(state_file) else {}
        if not isinstance(state, dict):
            damage.append(Damage("header", "fatal", Location(state_file), f"it is no JSON object, {_CANNOT_LOAD}"))
            state = {}
        conversation = self._as_sent(id, events, dig(state, ("agent", "llm")))
        conversation.damage = damage
        awaits_approval = state.get("execution_status") == "waiting_for_confirmation"
        conversation.behaviour.open_call = "pending" if awaits_approval else "sent"
        conversation.about.project = string(dig(state, ("workspace", "working_dir"))) or None
        self._describe(conversation, events)
        yield conversation

    def _events(self, view: View) -> tuple[list[Record], list[Damage]]:
        folder = os.path.join(self.store, "events")
        names = sorted(filter(None, map(_EVENT_FILE.fullmatch, os.listdir(folder))), key=lambda name: name[0])
        events, damage, previous = list[Record](), list[Damage](), -1
        for name in names:
            source, number = view.file(os.path.join(folder, name[0])), int(name[1])
            if number != previous + 1:
                problem = "has the number of another" if number == previous else f"follows a gap at {previous + 1:05}"
                cure = "renumber the files from 00000, keeping the rest of each name"
                damage.append(
                    Damage("sequence", "fatal", Location(source.name), f"this event {problem}, {_CANNOT_LOAD}: {cure}")
                )
            previous, (record, fault) = number, _event_in(source)
            if not fault:
                events.append(record)
            else:
                stand_in = {"id": name[2], "timestamp": dig(events, (-1,)) and events[-1].value.get("timestamp")}
                fix = Fix("move it to the quarantine, and leave a pause", partial(_replaced, source, stand_in))
                message = f"this event {fault}, {_CANNOT_LOAD}"
                # The first event is the system prompt, for which nothing can stand in.
                damage.append(Damage("unreadable", "fatal", Location(source.name), message, fix if events else None))
            source.close()  # a folder may hold more files than can be open at once
        if len(damage) > max(len(events), 1):
            raise NotUnderstood(self.store, "most of its events are not those of OpenHands", "Restore a backup.")
        if any(b.value.get("parent_id") not in (None, a.value.get("id")) for a, b in pairwise(events)):
            raise NotUnderstood(self.store, "its events form a tree, which is not read", "Scan a saved request.")
        return events, damage

    def _as_sent(self, id: str, events: Sequence[Record], llm: Json) -> Conversation:
        route, _, model = string(dig(llm, ("model",))).rpartition("/")
        provider = route if route in _PROVIDERS and not dig(llm, ("base_url",)) else None
        dialect = self.options.dialect or _dialect(route.partition("/")[0], model)
        stored = stored_messages(events)
        sent = healed(stored, dialect)
        on_the_wire = media_behind_results(sent, "Image from the tool:") if dialect == "gemini" else sent
        conversation = Conversation(id, on_the_wire, dialect, model=model or None, provider=provider)
        conversation.unhealed = stored if sent != stored else None
        if dialect == "responses":
            conversation.messages, conversation.grouped_as_dialect = as_items(sent, item_keys), dialect
            conversation.unhealed = conversation.unhealed and as_items(stored, item_keys)
        elif re.search(_GET_REASONING_BACK, self.options.model or f"{route}/{model}", re.IGNORECASE):
            pass_reasoning_back(conversation, reasoning_of)
        if not provider and (route or dig(llm, ("base_url",))):
            mark_custom_provider(conversation, route)
        conversation.behaviour.demands = {"unique-call-ids"}  # it sends one result for an id, but every call
        if self.options.unsent:
            live = {slot.record for message in stored for slot in message.slots}
            forgotten = (EVENTS.read(event) for event in events if event not in live)
            conversation.about.unsent = [message for message in forgotten if message.parts]
        return conversation

    def _describe(self, conversation: Conversation, events: Sequence[Record]) -> None:
        about, failures = conversation.about, []
        for record in events:
            event, kind = record.value, record.value["kind"]
            if kind == "ConversationErrorEvent" and string(event.get("code")).startswith(("LLM", "BadRequest", "API")):
                failures.append((string(event.get("detail")), time_of(event), record))
            elif kind in ("ActionEvent", "MessageEvent") and event.get("llm_response_id"):
                failures, about.last_worked = [], time_of(event)
            elif kind == "MessageEvent" and event.get("source") == "user":
                about.first_prompt = about.first_prompt or EVENTS.read(record).text
            about.compacted |= kind == "Condensation"
        about.rejection, about.updated = rejection_among(failures), time_of(events[-1].value) if events else None

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        """Every file stays. An action that loses its call becomes a reply, and an event that goes becomes a pause."""
        whole: dict[Record, Json] = {}
        for record, (tree, before, after) in by_record(changes).items():
            if before or after:
                raise Declined(NO_NEW_EVENT)
            if record.value["kind"] in ("SystemPromptEvent", "Condensation") and any(
                node.cut for node in (tree, *tree.below.values())
            ):
                raise Declined("OpenHands needs its system prompt and its summaries")
            if tree.cut:
                whole[record] = tombstone(record.value)
            elif "tool_call" in tree.below and tree.below["tool_call"].cut:
                left = tree.apply(record.value)
                said = left.get("thought")
                whole[record] = message_event(left, "assistant", said) if said else tombstone(left)
        kept = [change for change in changes if change.record not in whole]
        return plain_patches([*kept, *(Put(record, (), event) for record, event in whole.items())])

    def lock(self, conversation: str) -> AbstractContextManager[bool]:
        return locked(Path(self.store, "events", ".eventlog.lock"), create=False)

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["openhands", "--resume", conversation.id]


def _event_in(source: Source) -> tuple[Record, str | None]:
    """With what keeps OpenHands from loading it, if anything does."""
    raw = source.whole()
    try:
        event = loads(raw)
    except TooDeep as error:
        raise too_deep(source, 0, error) from None
    except ValueError as error:
        return Record(None), f"is not valid JSON ({why_invalid(error)})"
    kind = dig(event, ("kind",))
    needed = {"ActionEvent": "tool_call", "MessageEvent": "llm_message", "ObservationEvent": "observation"}
    if not isinstance(kind, str):
        return Record(None), "has no kind"
    if kind in needed and not isinstance(event.get(needed[kind]), dict):
        return Record(None), f"has no {needed[kind]}"
    return DocumentRecord(source, source.start, len(raw), event), None


def _replaced(source: Source, event: Json) -> list[Mend]:
    return [Mend([BytePatch(source.address, source.start, source.whole(), dumps(tombstone(event)))])]


def _dialect(route: str, model: str) -> str:
    """`route` is LiteLLM's prefix of the model's name."""
    if "gpt-5" in model or "codex-mini-latest" in model:
        return "responses"
    if route in ("", "vertex_ai") and model.startswith(("claude", "gemini")):
        return "anthropic" if model.startswith("claude") else "gemini"
    return route if route in ("anthropic", "gemini", "bedrock") else "chat"
