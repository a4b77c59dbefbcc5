"""LangGraph's `SqliteSaver` and `PostgresSaver`. Mirrors langgraph 1.3.6 and langgraph-checkpoint 4.4.2.

A conversation is one channel of messages at the newest checkpoint of a thread. Its id is the thread's, followed by
`/NAMESPACE` for a subgraph, and by `#CHANNEL` for any channel but the first. The savers heal nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Self

from convdoctor.dialects import histories
from convdoctor.formats.checkpoints.checkpoint import Checkpoint
from convdoctor.formats.checkpoints.host import CheckpointHost, damage_in
from convdoctor.formats.checkpoints.savers import is_written_by_clawith, savers_in
from convdoctor.formats.checkpoints.threads import History, Thread, is_state_channel
from convdoctor.formats.checkpoints.writing import Channel
from convdoctor.formats.langchain.messages import role_of
from convdoctor.formats.langchain.sending import conversation_on, route_of
from convdoctor.hosts.langgraph import prebuilt
from convdoctor.hosts.langgraph.failures import failures_since_last_reply, rejection_at
from convdoctor.hosts.langgraph.pending import TASKS, PendingStep, SalvagingMessages
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Slot
from convdoctor.model.records import Json
from convdoctor.options import Options
from convdoctor.stores.database import Database

_OWNER_WORDS = ("user", "customer", "owner", "email", "account", "client", "tenant", "organi[sz]ation|org", "team")
"""The metadata's keys are the application's. The first of these that it uses names the owner."""


class LangGraph(CheckpointHost):
    name = "langgraph"

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        savers = [s for s in savers_in(database) if options.host == cls.name or not is_written_by_clawith(database, s)]
        return cls(database.name, options, savers) if savers else None

    def blobs_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return [channel for channel in checkpoint.versions if channel == TASKS or is_state_channel(channel)]

    def conversations_in(self, thread: Thread, name: str) -> list[Conversation]:
        step, found = PendingStep(thread), list[Conversation]()
        for channel, history in thread.histories().items():
            if found and not {"user", "assistant"} <= {role_of(message.value) for message in history.messages}:
                continue  # a node's log of replies or results, which is not sent as it stands
            conversation = self._conversation(f"{name}#{channel}" if found else name, channel, history, step)
            conversation.about.secondary = bool(found or thread.namespace)
            conversation.behaviour.open_call = step.open_call()
            # New input starts a subgraph's task afresh, and the pending step may belong to another channel.
            if conversation.behaviour.open_call == "sent" and (found or ":" in thread.namespace):
                conversation.behaviour.open_call = "unclear"
            if not found and history.messages:
                _note_failures(conversation, thread, channel, history)
            self.note_stopped(conversation.id, step.has_failed)
            found.append(conversation)
        return found

    def _conversation(self, name: str, channel: str, history: History, step: PendingStep) -> Conversation:
        checkpoint, stored = step.checkpoint, [message for message in history.messages if message.value is not None]
        values = [message.value for message in stored]
        if not history.is_delta and all(message.inner == () and "type" not in message.value for message in stored):
            # A reducer that converts nothing has kept the messages of a provider's own client.
            dialect = histories.stored_dialect(values, self.options)
            conversation = histories.conversation_of(name, dialect, map(dialect.read, stored))
            conversation.host_state = Channel(history, dialect, step.call_off)
        else:
            route = route_of(values, self.options)
            shape = SalvagingMessages(route.dialect, step.thread, channel)
            messages = [shape.decode(message.value, Slot(message, (), shape)) for message in stored]
            # After a rejection the made-up results are not relied on: an older agent leaves the same traces.
            heals = prebuilt.answers_invalid_calls(checkpoint, self.options.host_version) and not rejection_at(
                checkpoint
            )
            healed = prebuilt.with_invalid_calls_answered(messages) if heals else None
            conversation = conversation_on(route, name, messages, healed)
            conversation.behaviour.has_kept_result = shape.has_kept_result
            conversation.host_state = Channel(history, shape, step.call_off)
        conversation.damage += damage_in(history)
        conversation.behaviour.demands = prebuilt.demands_of(checkpoint)
        about = conversation.about
        about.updated, about.owner = checkpoint.time, _owner(checkpoint.metadata)
        about.host_version = self.options.host_version
        return conversation

    def advice(self, conversation: Conversation) -> str:
        return (
            "LangGraph reads the checkpoint again for every run: send the thread its next message. "
            "Older checkpoints keep the fault, which matters only if you go back to one."
        )


def _note_failures(conversation: Conversation, thread: Thread, channel: str, history: History) -> None:
    about = conversation.about
    # A step that began at a reply runs tools, and what a tool raises is no provider's rejection.
    if role_of(history.messages[-1].value) == "assistant":
        about.last_worked = thread.newest.time
    elif rejection_at(thread.newest) or _has_open_call(conversation):
        about.rejection, about.last_worked = failures_since_last_reply(thread, channel)


def _has_open_call(conversation: Conversation) -> bool:
    """It leaves the conversation's cached indexes alone, since the messages are still to be arranged."""
    kinds = [part.kind for message in conversation.messages for part in message.parts]
    return kinds.count("call") > kinds.count("result")


def _owner(metadata: dict[str, Json]) -> str | None:
    keys = _owner_keys(tuple(metadata))
    return next((str(metadata[key]) for key in keys if type(metadata[key]) in (str, int) and metadata[key] != ""), None)


@lru_cache(maxsize=64)
def _owner_keys(keys: tuple[str, ...]) -> list[str]:
    patterns = [rf"(?i)(.*[_-])?({word})[_-]?(id|name|email)?" for word in _OWNER_WORDS]
    return [key for pattern in patterns for key in sorted(keys) if re.fullmatch(pattern, key)]
