"""Replaying the events as Copilot CLI does when it resumes."""

from __future__ import annotations

from collections import defaultdict, deque

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import (
    HealingStep,
    answer_open_calls,
    drop_blank_text,
    drop_orphan_results,
    drop_repeated_results,
    each_part,
    move_late_results,
    replace_bad_arguments,
    well_formed,
    without,
)
from convdoctor.hostkit.outgoing import outgoing
from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items
from convdoctor.hostkit.routes import mark_custom_provider
from convdoctor.hostkit.turns import Turns
from convdoctor.hosts.copilot_cli.log import Log
from convdoctor.hosts.copilot_cli.shape import CALL, MESSAGES, RESPONSES_ITEM, Events
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, Record, dig
from convdoctor.options import Options

_DIALECTS = {"completions": "chat", "messages": "anthropic", "responses": "responses"}
_STEPS: tuple[HealingStep, ...] = (
    drop_repeated_results,
    drop_orphan_results,
    move_late_results,
    answer_open_calls("The execution of this tool, or a previous tool was interrupted.", failed=False),
    each_part(well_formed),
)


class Session:
    def __init__(self, log: Log, options: Options) -> None:
        self.log, self._options = log, options
        self.companions: dict[Part, list[Record]] = defaultdict(list)
        """Events that repeat a part's id and are not sent: a call's start, and copies of a result."""
        self._shape, self._turns = Events(), Turns()
        self._messages: list[Message] = []
        self._summary: list[Message] = []
        self._live = 0
        """How many of the messages a summary or a clearing has replaced."""
        self._compacting: int | None = None
        self._project: str | None = None
        self._own_provider = True
        self._dialects: dict[str | None, str] = {}
        self._unstarted: dict[str, deque[Part]] = defaultdict(deque)
        self._call_order: dict[str, int] = {}
        self._results: dict[tuple[str, str], Part] = {}
        for event in log.events:
            data = event.value.get("data")
            if isinstance(data, dict) and not (data.get("parentToolCallId") or event.value.get("agentId")):
                self._take(event, event.value["type"], data)

    def _take(self, event: Record, kind: str, data: dict[str, Json]) -> None:
        turns, time = self._turns, event.value.get("timestamp")
        if kind in MESSAGES:
            self._add(event, message := self._shape.read(event))
            if kind == "assistant.message":
                turns.use(data.get("model"))
                turns.replied(message.slots[0], time)
        elif kind == "tool.execution_start" and (calls := self._unstarted[string(data.get("toolCallId"))]):
            self.companions[calls.popleft()].append(event)
        elif kind in ("session.start", "session.resume", "session.model_change", "session.context_changed"):
            turns.use(data.get("selectedModel") or data.get("newModel"), version=data.get("copilotVersion"))
            self._project = string(dig(data, ("context", "cwd")) or data.get("cwd")) or self._project
        elif kind == "session.usage_record":
            self._own_provider = bool(dig(data, ("usage", "isByok")))
            if dialect := _DIALECTS.get(string(dig(data, ("usage", "apiEndpoint"))).rpartition("/")[2]):
                self._dialects[string(dig(data, ("usage", "model")))] = dialect
        elif kind == "session.error":
            turns.failed(data.get("message"), time, event)
        elif kind == "session.binary_asset":
            self._shape.assets[string(data.get("assetId"))] = (
                image if isinstance(image := data.get("data"), str) else ""
            )
        elif kind == "session.compaction_start":
            self._compacting = len(self._messages)  # it runs in the background, and what comes meanwhile is kept
        elif kind == "session.compaction_complete":
            if data.get("success"):
                self._live = len(self._messages) if self._compacting is None else self._compacting
                self._summary = [
                    Message.made_up("user", f"<summary>\n{string(data.get('summaryContent'))}\n</summary>")
                ]
            self._compacting = None
        elif kind == "session.context_cleared":
            self._live, self._summary = len(self._messages), []

    def _add(self, event: Record, message: Message) -> None:
        if message.role == "tool":
            # When a reply uses an id twice, the first call's output is stored for both. It is no result of the second.
            (result,) = message.parts
            if (first := self._results.setdefault((result.id, result.text), result)) is not result:
                self.companions[first].append(event)
            else:
                self._messages.insert(self._place_for(result), message)
            return
        if calls := message.of("call"):
            self._call_order = {call.id: number for number, call in enumerate(calls)}
            self._results.clear()
            self._unstarted.clear()
            for call in calls:
                self._unstarted[call.id].append(call)
        self._messages.append(message)

    def _place_for(self, result: Part) -> int:
        """Find a result's index. Results are stored as the tools finish, and sent in the order of their calls."""
        place, number = len(self._messages), self._call_order.get(result.id, len(self._call_order))
        while place > self._live and self._messages[place - 1].role == "tool":
            if self._call_order.get(self._messages[place - 1].parts[0].id, -1) <= number:
                break
            place -= 1
        return place

    def conversation(self) -> Conversation:
        turns, messages = self._turns, [*self._summary, *self._messages[self._live :]]
        turns.use(dialect=self._dialects.get(turns.model, "anthropic" if "claude" in (turns.model or "") else "chat"))
        turns.follow(self._options)
        steps: list[HealingStep] = [*_STEPS, _without_foreign_reasoning(turns.dialect)]
        if turns.dialect == "anthropic":
            steps += [drop_blank_text, replace_bad_arguments()]
        else:
            steps += [each_part(_with_arguments_as_text)]
        conversation = outgoing(self.log.id, messages, steps, turns.dialect)
        was_run = turns.version == "1.0.102" and turns.dialect in ("chat", "anthropic") and self._own_provider
        turns.describe(conversation, was_run)
        about = conversation.about
        # A session that is resumed with a provider of one's own was seen to send no reasoning but Claude's.
        if not self._own_provider or about.rejection or self._options.error:
            _replay_reasoning(conversation)
        mark_custom_provider(conversation, "copilot")  # the store names neither GitHub's address nor the user's own
        about.project, about.compacted = self._project, bool(self._summary)
        about.updated = self.log.events[-1].value.get("timestamp") if self.log.events else None
        about.unsent = self._messages[: self._live] if self._options.unsent else []
        about.first_prompt = self._messages[0].text if self._live else None
        conversation.behaviour.open_call = "sent"
        conversation.damage, conversation.host_state = self.log.damage, self
        return conversation


def _without_foreign_reasoning(sent_in: str) -> HealingStep:
    def is_foreign(part: Part) -> bool:
        return sent_in != ("responses" if part.name == RESPONSES_ITEM else "anthropic")

    return lambda messages, _: without(messages, [p for m in messages for p in m.of("reasoning") if is_foreign(p)])


def _replay_reasoning(conversation: Conversation) -> None:
    if conversation.dialect == "responses":
        conversation.messages, conversation.grouped_as_dialect = (
            as_items(conversation.messages, _item_keys),
            "responses",
        )
        conversation.unhealed = conversation.unhealed and as_items(conversation.unhealed, _item_keys)
    for reply in conversation.messages if conversation.dialect == "chat" else ():
        data = reply.slots[0].value["data"] if reply.role == "assistant" and reply.slots else {}
        if data.get("reasoningOpaque") and data.get("model") == conversation.model:
            reply.extra = {"reasoning_opaque": data["reasoningOpaque"]}
            reply.extra |= {"reasoning_text": data["reasoningText"]} if data.get("reasoningText") else {}


def _item_keys(part: Part) -> ItemKeys | None:
    if part.kind != "reasoning":
        return {}
    return part.raw if part.name == RESPONSES_ITEM else None


def _with_arguments_as_text(part: Part) -> Part:
    """Arguments that are stored as a string are sent as they are, whether or not that is JSON."""
    if part.kind != "call" or not isinstance(part.content, str) or part.raw.get("type") == "custom":
        return part
    return part.sent_as(fields={"id": CALL["id"], "name": CALL["name"], "json_text": CALL["content"]})
