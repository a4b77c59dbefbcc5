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
from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.healing import drop_blank_text, drop_orphan_results, drop_repeated_results
from convdoctor.hostkit.host import Host, Sample, check_mostly_readable, folder_from
from convdoctor.hostkit.json_log import parsed_document, plain_patches
from convdoctor.hostkit.routes import Speaks
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hosts.openhands.sending import (
    PROVIDERS,
    RESPONSES_MODELS,
    drop_calls_with_repeated_id,
    drop_unfinished_replies,
    live_messages,
    on_wire,
    route_of,
)
from convdoctor.hosts.openhands.shape import NO_NEW_EVENT, SHAPE, message_event, pause_event, time_of
from convdoctor.model.changes import BytePatch, Change, ChangeTree, Patch, Put, by_record
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Location, Record, dig
from convdoctor.options import Options
from convdoctor.stores.inputs import depends_on
from convdoctor.stores.locks import locked
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import dumps, try_loads, why_invalid

_EVENT_FILE = re.compile(r"event-(?P<number>\d{5})-(?P<id>[0-9a-fA-F-]{8,})\.json")
_STATE_FILE = "base_state.json"
_REQUIRED_OBJECTS = {"ActionEvent": "tool_call", "MessageEvent": "llm_message", "ObservationEvent": "observation"}
_PROVIDER_ERROR_CODES = ("LLM", "BadRequest", "API")
_DOES_NOT_LOAD = "so the conversation does not load"


class OpenHands(Host[None]):
    name = "openhands"
    speaks = Speaks(providers=PROVIDERS, responses_models=RESPONSES_MODELS)
    sending = (
        drop_orphan_results,
        drop_repeated_results,
        drop_unfinished_replies,
        Step(drop_calls_with_repeated_id, only=("anthropic",)),
        drop_blank_text,
    )

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        if os.environ.get("OPENHANDS_CONVERSATIONS_DIR"):
            return [folder_from("OPENHANDS_CONVERSATIONS_DIR")]
        return [folder_from("OPENHANDS_PERSISTENCE_DIR", ".openhands") / "conversations"]

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Accept any file in a conversation's folder or its subfolders, including saved tool output."""
        path = Path(sample.path)
        for folder in (path.parent, Path(os.path.normpath(path.parent / ".."))):
            is_event = path.parent != folder and _EVENT_FILE.fullmatch(path.name)
            if (is_event or os.path.isfile(folder / _STATE_FILE)) and os.path.isdir(folder / "events"):
                return cls(str(folder), options)
        return None

    def has_file(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return folder == os.path.join(self.store, "events") and bool(_EVENT_FILE.fullmatch(name))

    def ids(self, view: View, prefix: str = "") -> list[str]:
        id = os.path.basename(os.path.abspath(self.store))
        return [id] if id.startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        (id,) = self.ids(view)
        if only is not None and id not in only:
            return
        transcript = self.transcript(id)
        events = self._read_events(view, transcript.damage)
        state = self._read_state(view, transcript.damage)
        transcript.goes_to(route_of(dig(state, ("agent", "llm"))))
        transcript.messages = live_messages(events)
        transcript.left_out(_forgotten(events, transcript.messages))
        _note_events(transcript, events)
        transcript.about.project = string(dig(state, ("workspace", "working_dir"))) or None
        transcript.behaviour.demands = {"unique-call-ids"}  # It sends every call, but only one result for each id.
        if state.get("execution_status") == "waiting_for_confirmation":
            transcript.behaviour.open_call = "pending"
        yield transcript.conversation()

    def _read_state(self, view: View, damage: list[Damage]) -> dict[str, Json]:
        path = os.path.join(self.store, _STATE_FILE)
        depends_on(path)
        state = try_loads(view.file(path).whole()) if os.path.exists(path) else {}
        if isinstance(state, dict):
            return state
        damage.append(Damage("header", "fatal", Location(path), f"it is not a JSON object, {_DOES_NOT_LOAD}"))
        return {}

    def _read_events(self, view: View, damage: list[Damage]) -> list[Record]:
        folder = os.path.join(self.store, "events")
        depends_on(folder)
        events: list[Record] = []
        previous_number = -1
        for name in filter(None, map(_EVENT_FILE.fullmatch, sorted(os.listdir(folder)))):
            source = view.file(os.path.join(folder, name.string))
            number = int(name["number"])
            if number != previous_number + 1:
                damage.append(_out_of_sequence(source, number, previous_number))
            previous_number = number
            event = _event_or_problem(source)
            if isinstance(event, str):
                damage.append(_unloadable(source, event, name["id"], events))
            else:
                events.append(event)
            source.close()  # A folder may hold more files than can be open at once.
        # A new conversation whose only event is torn is still reported as damaged.
        check_mostly_readable(self, unreadable=len(damage), readable=max(len(events), 1))
        for previous, following in pairwise(events):
            if following.value.get("parent_id") not in (None, previous.value.get("id")):
                why = "its events form a tree, and convdoctor reads only a single branch"
                raise not_understood(self.store, why, "Save a request that it sends, and scan that.")
        return events

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_wire(messages, transcript)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        """Change events in place. No file is added or removed, because their numbers must have no gap."""
        replacements: dict[Record, Json] = {}
        for record, (tree, before, after) in by_record(changes).items():
            if before or after:
                raise Declined(NO_NEW_EVENT)
            if replacement := _replacement(record.value, tree):
                replacements[record] = replacement
        others = [change for change in changes if change.record not in replacements]
        return plain_patches([*others, *(Put(record, (), event) for record, event in replacements.items())])

    def lock(self, conversation: str) -> AbstractContextManager[bool]:
        return locked(Path(self.store, "events", ".eventlog.lock"), create=False)

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["openhands", "--resume", conversation.id]


def _event_or_problem(source: Source) -> Record | str:
    """Return the file's event, or the reason why OpenHands cannot load it."""
    try:
        event = parsed_document(source, source.whole())
    except ValueError as error:
        return f"is not valid JSON ({why_invalid(error)})"
    kind = dig(event.value, ("kind",))
    if not isinstance(kind, str):
        return "has no kind"
    if (key := _REQUIRED_OBJECTS.get(kind)) and not isinstance(event.value.get(key), dict):
        return f"has no {key}"
    return event


def _out_of_sequence(source: Source, number: int, previous_number: int) -> Damage:
    if number == previous_number:
        problem = "has the same number as another"
    else:
        problem = f"follows a gap at {previous_number + 1:05}"
    advice = "renumber the files from 00000, keeping the rest of each name"
    return Damage("sequence", "fatal", Location(source.name), f"this event {problem}, {_DOES_NOT_LOAD}: {advice}")


def _unloadable(source: Source, problem: str, id: str, earlier_events: Sequence[Record]) -> Damage:
    fix = None
    if earlier_events:  # The first event is the system prompt, which nothing can replace.
        pause = pause_event({"id": id, "timestamp": earlier_events[-1].value.get("timestamp")})
        fix = Fix("move it to the quarantine, and put a pause event in its place", partial(_overwrite, source, pause))
    return Damage("unreadable", "fatal", Location(source.name), f"this event {problem}, {_DOES_NOT_LOAD}", fix)


def _overwrite(source: Source, event: Json) -> list[Mend]:
    return [Mend([BytePatch(source.address, source.start, source.whole(), dumps(event))])]


def _forgotten(events: Sequence[Record], live: list[Message]) -> Iterator[Message]:
    live_events = {slot.record for message in live for slot in message.slots}
    for event in events:
        if event not in live_events and (message := SHAPE.read(event)).parts:
            yield message


def _note_events(transcript: Transcript, events: Sequence[Record]) -> None:
    """Note the replies, the provider's errors, the first prompt and the time of the last event."""
    about = transcript.about
    for record in events:
        event = record.value
        kind = event["kind"]
        if kind == "ConversationErrorEvent" and string(event.get("code")).startswith(_PROVIDER_ERROR_CODES):
            transcript.failed(string(event.get("detail")) or event["code"], time_of(event), record)
        elif kind in ("ActionEvent", "MessageEvent") and event.get("llm_response_id"):
            transcript.replied(time_of(event))
        elif kind == "MessageEvent" and event.get("source") == "user" and not about.first_prompt:
            about.first_prompt = SHAPE.read(record).text
        elif kind == "Condensation":
            about.compacted = True
    about.updated = time_of(events[-1].value) if events else None


def _replacement(event: Json, tree: ChangeTree) -> Json:
    """Return the event that replaces a removed event or an action that loses its call. For other changes, None."""
    loses_something = tree.cut or any(node.cut for node in tree.below.values())
    if loses_something and event["kind"] in ("SystemPromptEvent", "Condensation"):
        raise Declined("OpenHands needs its system prompt and its summaries")
    if tree.cut:
        return pause_event(event)
    if not tree.at(("tool_call",)).cut:
        return None
    rest = tree.apply(event)
    return message_event(rest, "assistant", rest["thought"]) if rest.get("thought") else pause_event(rest)
