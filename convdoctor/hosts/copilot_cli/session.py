"""Replays the events as Copilot CLI does when it resumes a session."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hosts.copilot_cli.shape import MESSAGE_EVENTS, EventShape
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, Record, dig

_DIALECTS_BY_ENDPOINT = {"completions": "chat", "messages": "anthropic", "responses": "responses"}
_SETTINGS_EVENTS = ("session.start", "session.resume", "session.model_change", "session.context_changed")
_COMPACTION_EVENTS = ("session.compaction_start", "session.compaction_complete", "session.context_cleared")


class Session:
    def __init__(self) -> None:
        self.companions: dict[Part, list[Record]] = defaultdict(list)
        """For a part, the events that repeat its id and are not sent: a call's start, or copies of a result."""
        self.uses_own_provider = True
        """The user has set up a provider, instead of using GitHub's service."""
        self._shape = EventShape()
        self._dialects_by_model: dict[str, str] = {}
        self._messages: list[Message] = []
        self._summary: list[Message] = []
        self._replaced_count = 0
        """How many of the messages were summarised or cleared."""
        self._count_at_compaction_start: int | None = None
        # These three are about the latest reply that has calls.
        self._call_numbers: dict[str, int] = {}
        self._unstarted_calls: dict[str, deque[Part]] = defaultdict(deque)
        self._results_by_id_and_text: dict[tuple[str, str], Part] = {}

    def replay(self, events: Sequence[Record], transcript: Transcript) -> None:
        """Fill in the transcript from the events of the main agent."""
        for event in events:
            data = event.value.get("data")
            if isinstance(data, dict) and not (data.get("parentToolCallId") or event.value.get("agentId")):
                self._apply(event, data, transcript)

        model = transcript.model or ""
        dialect = self._dialects_by_model.get(model, "anthropic" if "claude" in model else "chat")
        # The store names neither GitHub's address nor that of the user's provider, so the server counts as custom.
        transcript.goes_to(Route("copilot", model, dialect))
        transcript.messages = self._summary + self._messages[self._replaced_count :]
        transcript.left_out(self._messages[: self._replaced_count])
        transcript.about.compacted = bool(self._summary)
        transcript.about.first_prompt = self._messages[0].text if self._replaced_count else None
        transcript.about.updated = events[-1].value.get("timestamp") if events else None

    def _apply(self, event: Record, data: dict[str, Json], transcript: Transcript) -> None:
        kind = event.value["type"]
        if kind in MESSAGE_EVENTS:
            self._add_message(event, transcript)
        elif kind == "tool.execution_start":
            if calls := self._unstarted_calls[string(data.get("toolCallId"))]:
                self.companions[calls.popleft()].append(event)
        elif kind in _SETTINGS_EVENTS:
            _note_settings(data, transcript)
        elif kind in _COMPACTION_EVENTS:
            self._compact(kind, data)
        elif kind == "session.usage_record":
            self._note_usage(data.get("usage"))
        elif kind == "session.error":
            transcript.failed(data.get("message"), event.value.get("timestamp"), event)
        elif kind == "session.binary_asset" and isinstance(data.get("data"), str):
            self._shape.assets[string(data.get("assetId"))] = data["data"]

    def _add_message(self, event: Record, transcript: Transcript) -> None:
        message = self._shape.read(event)
        if message.role == "tool":
            self._add_result(event, message)
            return
        self._messages.append(message)
        if message.role == "assistant":
            transcript.uses(event.value["data"].get("model"))
            transcript.replied(message.time, message.slots[0])
        if calls := message.of("call"):
            self._call_numbers = {call.id: number for number, call in enumerate(calls)}
            self._results_by_id_and_text.clear()
            self._unstarted_calls.clear()
            for call in calls:
                self._unstarted_calls[call.id].append(call)

    def _add_result(self, event: Record, message: Message) -> None:
        (result,) = message.parts
        first = self._results_by_id_and_text.setdefault((result.id, result.text), result)
        if first is result:
            self._messages.insert(self._index_for(result), message)
        else:
            # When a reply uses an id twice, the first call's output is stored for both. The copy answers neither.
            self.companions[first].append(event)

    def _index_for(self, result: Part) -> int:
        """Find a result's index. Results are stored as the tools finish, and sent in the order of their calls."""
        number = self._call_numbers.get(result.id, len(self._call_numbers))
        index = len(self._messages)
        while index > self._replaced_count and self._messages[index - 1].role == "tool":
            if self._call_numbers.get(self._messages[index - 1].parts[0].id, -1) <= number:
                break
            index -= 1
        return index

    def _note_usage(self, usage: Json) -> None:
        self.uses_own_provider = bool(dig(usage, ("isByok",)))
        endpoint = string(dig(usage, ("apiEndpoint",))).rpartition("/")[2]
        if endpoint in _DIALECTS_BY_ENDPOINT:
            self._dialects_by_model[string(usage.get("model"))] = _DIALECTS_BY_ENDPOINT[endpoint]

    def _compact(self, kind: str, data: dict[str, Json]) -> None:
        """A compaction runs in the background, so the messages that arrive after its start are kept."""
        if kind == "session.context_cleared":
            self._replaced_count = len(self._messages)
            self._summary = []
        elif kind == "session.compaction_start":
            self._count_at_compaction_start = len(self._messages)
        else:
            if data.get("success"):
                count = self._count_at_compaction_start
                self._replaced_count = len(self._messages) if count is None else count
                summary = string(data.get("summaryContent"))
                self._summary = [Message.made_up("user", f"<summary>\n{summary}\n</summary>")]
            self._count_at_compaction_start = None


def _note_settings(data: dict[str, Json], transcript: Transcript) -> None:
    transcript.uses(data.get("selectedModel") or data.get("newModel"), data.get("copilotVersion"))
    if project := dig(data, ("context", "cwd")) or data.get("cwd"):
        transcript.about.project = string(project)
