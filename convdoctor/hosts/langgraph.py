"""LangGraph's `SqliteSaver` and `PostgresSaver`. Mirrors langgraph 1.3.6 and langgraph-checkpoint 4.4.2.

A conversation is one channel of messages at the newest checkpoint of a thread. Its id is the thread's, followed by
`/NAMESPACE` for a subgraph, and by `#CHANNEL` for any channel but the first. The savers heal nothing. What the
ready-made agents do mirrors langchain 1.7.1 and langgraph-prebuilt 1.2.0.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from typing import ClassVar, Self

from convdoctor.dialects import histories
from convdoctor.errors import Declined
from convdoctor.formats.checkpoints.cells import BrokenCell, StoredMessage, UnreadThread
from convdoctor.formats.checkpoints.checkpoint import ERROR, Checkpoint
from convdoctor.formats.checkpoints.host import CheckpointHost, damage_in
from convdoctor.formats.checkpoints.savers import is_written_by_clawith, savers_in
from convdoctor.formats.checkpoints.threads import History, Thread, is_state_channel, last_stored_message, written
from convdoctor.formats.checkpoints.writing import CANCELLED, Cancellation, Channel
from convdoctor.formats.langchain.calls import invalid_calls, stored_id
from convdoctor.formats.langchain.messages import LangChainMessages, role_of
from convdoctor.formats.langchain.sending import INTEGRATION_STEPS, SPEAKS, on_wire, stored_route
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.recorded import Failure
from convdoctor.hostkit.routes import Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Sending, Step, Transcript
from convdoctor.model.changes import Cut, Moved, Put, RowPatch
from convdoctor.model.conversation import Conversation, Demand, OpenCall
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database

_TASKS = "__pregel_tasks"
_INTERRUPT = "__interrupt__"
_RESUME = "__resume__"
_ANSWERS_INVALID_CALLS_SINCE = (1, 3, 6)
"""The LangGraph version with which `create_agent` was seen to do so."""
_REJECTION = r"\b(400|413|422)\b|BadRequest|InvalidRequest|ValidationException|corresponding ToolMessage"
"""LangGraph records every exception. A timeout or a bug in a node says nothing about the history."""
_OWNER_WORDS = ("user", "customer", "owner", "email", "account", "client", "tenant", "organi[sz]ation|org", "team")
"""The application chooses the keys of the metadata. The first of these words that it uses names the owner."""


def _answer_invalid_calls(messages: list[Message], dialect: str) -> list[Message]:
    """Add the error result that `create_agent` makes up for each call that it could not parse."""
    answered = {message.parts[0].id for message in messages if message.role == "tool"}
    sent = []
    for message in messages:
        sent.append(message)
        if message.role != "assistant":
            continue
        for call in invalid_calls(message.slots[0].value):
            id, name = call.field("id"), call.field("name") or "unknown"
            if id and id not in answered:
                answered.add(id)
                text = f"Tool call {name} with id {id} could not be executed - arguments were malformed or truncated."
                sent.append(Message("tool", [Part("result", content=text, id=id, name=name, failed=True)]))
    return sent


def _agent_answers_invalid_calls(transcript: Transcript) -> bool:
    channel: Channel | None = transcript.state
    if not channel or channel.checkpoint.metadata.get("ls_integration") != "langchain_create_agent":
        return False
    version = version_of(transcript.version)
    if version and version < _ANSWERS_INVALID_CALLS_SINCE:
        return False
    # An older agent leaves the same metadata, so after a rejection the made-up results are not relied on.
    return not _rejection_at(channel.checkpoint)


class _ProviderClient:
    """The sender of a graph that keeps the messages of a provider's own client, and passes them on unchanged."""

    speaks: ClassVar = Speaks(dialects=())

    def __init__(self, options: Options) -> None:
        self.options = options

    def healing_steps(self, transcript: Transcript) -> Sending:
        return ()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return OnWire(messages)


class LangGraph(CheckpointHost):
    name = "langgraph"
    speaks = SPEAKS
    sending = (Step(_answer_invalid_calls, when=_agent_answers_invalid_calls), *INTEGRATION_STEPS)

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        savers = [s for s in savers_in(database) if options.host == cls.name or not is_written_by_clawith(database, s)]
        return cls(database.name, options, savers) if savers else None

    def blobs_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return [channel for channel in checkpoint.versions if channel == _TASKS or is_state_channel(channel)]

    def conversations_in(self, thread: Thread, name: str) -> list[Conversation]:
        step = _PendingStep(thread)
        found: list[Conversation] = []
        for channel, history in thread.histories().items():
            is_first = not found
            if not is_first and not {"user", "assistant"} <= {role_of(each.value) for each in history.messages}:
                continue  # It is a node's log of replies or results, which is not sent as it is.
            transcript = self._transcript_of(name if is_first else f"{name}#{channel}", channel, history, step)
            transcript.about.secondary = not is_first or bool(thread.namespace)
            # New input starts a subgraph's task afresh, and the pending step may belong to another channel.
            if transcript.behaviour.open_call == "sent" and (not is_first or ":" in thread.namespace):
                transcript.behaviour.open_call = "unclear"
            if is_first and history.messages:
                _note_last_turns(transcript, thread, channel, history)
            found.append(transcript.conversation())
        return found

    def _transcript_of(self, id: str, channel: str, history: History, step: _PendingStep) -> Transcript:
        checkpoint = step.checkpoint
        stored = [message for message in history.messages if message.value is not None]
        values = [message.value for message in stored]
        if not history.is_delta and all(message.inner == () and "type" not in message.value for message in stored):
            dialect = histories.stored_dialect(values, self.options)
            transcript = Transcript(id, _ProviderClient(self.options))
            transcript.goes_to(Route("", "", dialect.name))
            transcript.messages = list(map(dialect.read, stored))
            transcript.grouped_as = dialect.name
            transcript.damage += histories.conversation_of(id, dialect, transcript.messages).damage
            transcript.state = Channel(checkpoint, history, dialect, step.cancel_step)
        else:
            transcript = self.transcript(id)
            shape = _ThreadMessages(transcript.goes_to(stored_route(values)).dialect, step.thread, channel)
            transcript.messages = [shape.decode(message.value, Slot(message, (), shape)) for message in stored]
            transcript.behaviour.has_kept_result = shape.has_kept_result
            transcript.state = Channel(checkpoint, history, shape, step.cancel_step)
        transcript.damage += damage_in(history)
        transcript.behaviour.demands = _demands_of(checkpoint)
        transcript.behaviour.open_call = step.open_call()
        transcript.about.has_stopped = step.has_failed
        transcript.about.updated = checkpoint.time
        transcript.about.owner = _owner(checkpoint.metadata)
        return transcript

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_wire(messages, transcript.route.dialect)

    def advice(self, conversation: Conversation) -> str:
        return (
            "LangGraph reads the checkpoint again for every run: send the thread its next message. "
            "Older checkpoints keep the fault, which matters only if you go back to one."
        )


def _demands_of(checkpoint: Checkpoint) -> tuple[Demand, ...]:
    """`create_react_agent` refuses open calls before any provider sees them. It is recognised by its tasks."""
    tasks = dig(checkpoint.cell.value, ("versions_seen", "agent")) and checkpoint.place_of(_TASKS)
    return ("answered-calls",) if tasks and b"tool_call_with_context" in tasks[0].data else ()


def _owner(metadata: dict[str, Json]) -> str | None:
    keys = _owner_keys(tuple(metadata))
    return next((str(metadata[key]) for key in keys if type(metadata[key]) in (str, int) and metadata[key] != ""), None)


@lru_cache(maxsize=64)
def _owner_keys(keys: tuple[str, ...]) -> list[str]:
    patterns = [rf"(?i)(.*[_-])?({word})[_-]?(id|name|email)?" for word in _OWNER_WORDS]
    return [key for pattern in patterns for key in sorted(keys) if re.fullmatch(pattern, key)]


def _note_last_turns(transcript: Transcript, thread: Thread, channel: str, history: History) -> None:
    """Note the last reply and the rejections since. Each failed turn leaves its error on a checkpoint of its own."""
    # A step that began at a reply runs tools, and what a tool raises is not a provider's rejection.
    if role_of(history.messages[-1].value) == "assistant":
        transcript.replied(thread.newest.time)
        return
    if not _rejection_at(thread.newest) and not _has_open_call(transcript):
        return  # Nothing suggests a failure, so the older checkpoints are not read.
    failures = []
    with suppress(BrokenCell, UnreadThread):  # An older checkpoint that cannot be read only ends the count.
        for checkpoint in chain([thread.newest], thread.ancestors(thread.newest, channel)):
            if checkpoint is not thread.newest and _has_new_reply(checkpoint, channel):
                transcript.replied(checkpoint.time)
                break
            if failure := _rejection_at(checkpoint):
                failures.append(failure)
    for failure in reversed(failures):
        transcript.failed(*failure)


def _has_open_call(transcript: Transcript) -> bool:
    messages = transcript.messages
    if _agent_answers_invalid_calls(transcript):
        messages = _answer_invalid_calls(messages, "chat")
    kinds = [part.kind for message in messages for part in message.parts]
    return kinds.count("call") > kinds.count("result")


def _rejection_at(checkpoint: Checkpoint) -> Failure | None:
    for text, cell in checkpoint.errors():
        if re.search(_REJECTION, text):
            return Failure(text, checkpoint.time, cell, is_rejection=True)
    return None


def _has_new_reply(checkpoint: Checkpoint, channel: str) -> bool:
    # The checkpoint of new input repeats the history of the one before, and an update is not a model's reply.
    if checkpoint.metadata.get("source") != "loop":
        return False
    writes = (written(checkpoint.write_cell(row))[1] for row in checkpoint.writes if row["channel"] == channel)
    ends = [last_stored_message(checkpoint, channel), *(messages[-1].value for messages in writes if messages)]
    return "assistant" in map(role_of, ends)


class _PendingStep:
    """The step that the newest checkpoint was about to take."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.checkpoint = thread.newest

    def _tasks(self, channel: str) -> set[str]:
        return {row["task_id"] for row in self.checkpoint.writes if row["channel"] == channel}

    @property
    def has_failed(self) -> bool:
        """Whether the step ended its run with an exception."""
        return bool(self._tasks(ERROR))

    def open_call(self) -> OpenCall:
        # A pause by `interrupt_before` leaves no write, and neither does a kill before any task has ended.
        if not self.checkpoint.writes:
            return "unclear"
        interrupted = self._tasks(_INTERRUPT)
        if interrupted - self._tasks(_RESUME):
            return "pending"
        if interrupted - self._tasks(ERROR):  # It was resumed, and then killed or interrupted again.
            return "unclear"
        return "sent"

    def cancel_step(self) -> Cancellation:
        """Remove the step's tasks, which would otherwise run the answered calls again at `invoke(None)`."""
        if self.open_call() == "pending":
            raise Declined("the run is paused for approval of this call; resume it in the application first")
        checkpoint = self.checkpoint
        lists = filter(None, [checkpoint.place_of(_TASKS), (checkpoint.cell, ("pending_sends",))])
        emptied = [Put(cell, path, []) for cell, path in lists if dig(cell.value, path)]
        triggers = [name for name in checkpoint.inline_values if str(name).startswith("branch:")]
        cut = [Cut(checkpoint.cell, ("channel_values", name)) for name in triggers]
        return Cancellation([*emptied, *cut], [*self._emptied_trigger_blobs(), *self._discarded_writes()])

    def _emptied_trigger_blobs(self) -> list[RowPatch]:
        """Older PostgreSQL savers give a blob even to the channel that names the next node."""
        database, saver = self.thread.database, self.thread.saver
        triggers = [name for name in self.checkpoint.versions if saver.has_blobs and name.startswith("branch:")]
        if not triggers:
            return []
        loaded = self.thread.load([self.checkpoint.row["checkpoint_id"]], *triggers)
        rows = (row for checkpoint in loaded for row in checkpoint.blobs.values())
        return [database.update(saver.blobs, row, {"type": "empty", "blob": None}, CANCELLED) for row in rows]

    def _discarded_writes(self) -> list[RowPatch]:
        if self.checkpoint.metadata.get("source") == "input":
            return []  # These writes hold the user's next message, and not results.
        note = "a pending write of the unfinished step goes, so that no call is answered twice"
        return [self.thread.database.delete(self.thread.saver.writes, row, note) for row in self.checkpoint.writes]


class _ThreadMessages(LangChainMessages):
    """These answer a call with its real result if the tool finished but its step did not."""

    def __init__(self, dialect: str, thread: Thread, channel: str) -> None:
        super().__init__(dialect)
        self.thread, self.channel = thread, channel
        self._replies: dict[str, Json] = {}

    def new_result(self, call: Part, text: str) -> Json:
        kept = self._kept_result(call)
        return Moved(kept, ()) if kept else super().new_result(call, text)

    def has_kept_result(self, call: Part) -> bool:
        return self._kept_result(call) is not None

    @cached_property
    def _unapplied_results(self) -> dict[str, list[StoredMessage]]:
        """The results in the writes of unfinished steps, by the id of their call."""
        results: dict[str, list[StoredMessage]] = {}
        for checkpoint in self.thread.load(self.thread.unfinished()):
            for message in self._written_messages(checkpoint):
                if role_of(message.value) == "tool":
                    results.setdefault(str(message.value.get("tool_call_id")), []).append(message)
        return results

    def _written_messages(self, checkpoint: Checkpoint) -> Iterator[StoredMessage]:
        for row in checkpoint.writes:
            if row["channel"] == self.channel:
                with suppress(BrokenCell, UnreadThread):
                    yield from written(checkpoint.write_cell(row))[1]

    def _kept_result(self, call: Part) -> StoredMessage | None:
        """Ids are reused, so a result counts only if its step began at this very reply, and it fits no other call."""
        candidates = self._unapplied_results.get(stored_id(call))
        if call.slot is None or not candidates:
            return None
        reply = call.slot.value
        if sum(other.id == stored_id(call) for other in self.decode(reply, call.slot).of("call")) > 1:
            return None
        for result in candidates:
            last = self._last_reply(result.cell.row["checkpoint_id"])
            if last and (last.get("id") == reply["id"] if reply.get("id") else last == reply):
                return result
        return None

    def _last_reply(self, checkpoint_id: str) -> Json:
        if checkpoint_id not in self._replies:
            self._replies[checkpoint_id] = None
            with suppress(BrokenCell, UnreadThread):
                for checkpoint in self.thread.load([checkpoint_id], self.channel):
                    history = self.thread.history(checkpoint, self.channel)
                    values = (message.value for message in reversed(history.messages))
                    self._replies[checkpoint_id] = next((v for v in values if role_of(v) == "assistant"), None)
        return self._replies[checkpoint_id]
