"""Strands Agents' sessions, whose messages are in Bedrock's layout. Mirrors strands-agents 1.72.0.

`FileSessionManager` keeps a conversation in an agent's folder: `agent.json`, and a file for each message.
`SnapshotSessionManager` keeps it in one file, `snapshot_latest.json`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self, cast

from convdoctor.dialects.bedrock import Bedrock
from convdoctor.dialects.dialect import string
from convdoctor.errors import HEAL_ON_THE_WIRE, NotUnderstood
from convdoctor.hostkit.files import DocumentHost
from convdoctor.hostkit.healing import with_each_part, with_stub_results, without
from convdoctor.hostkit.host import Sample
from convdoctor.hostkit.likely_dialect import named_dialect
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.hostkit.routes import dialect_by_call_ids
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.options import Options
from convdoctor.syntax.jsontext import try_loads

_MESSAGE_FILE = re.compile(r"message_(\d+)\.json")
_NEXT_STEP = f"If the file is damaged, restore it from a backup. Otherwise {HEAL_ON_THE_WIRE}"
_INTERRUPTED = "Tool was interrupted."
_CALL_SIGNATURE = ("toolUse", "reasoningSignature")
_UNSENT_BLOCKS = ("SDK_UNKNOWN_MEMBER", "injected")


class _StoredMessages(Bedrock):
    """Bytes are wrapped in an object, and only the keys that Strands knows are sent."""

    name = "strands"

    def decode(self, value: Json, slot: Slot) -> Message:
        (message,) = with_each_part([super().decode(_unwrapped(value), slot)], _as_sent)
        return message.with_parts([p for p in message.parts if p.kind != "opaque" or p.name not in _UNSENT_BLOCKS])


def _unwrapped(value: Json) -> Json:
    if type(value) is not dict:
        return [_unwrapped(item) for item in value] if type(value) is list else value
    if dig(value, ("location", "type")) == "s3" and len(value) == 1:
        return {"s3Location": value["location"]}
    return value.get("data") if value.get("__bytes_encoded__") else {k: _unwrapped(v) for k, v in value.items()}


def _as_sent(part: Part) -> Part:
    if part.kind == "opaque" and part.name == "json":
        return part.sent_as(kind="text", content=to_text(part.content["json"]), name="")
    if part.kind == "call" and (signature := dig(part.raw, _CALL_SIGNATURE)):
        return part.sent_as(signature=string(signature), fields={**part.fields, "signature": _CALL_SIGNATURE})
    if part.media_type and "content" in part.fields and dig(part.raw, (*part.fields["content"], "data")) is not None:
        return part.sent_as(fields={**part.fields, "content": (*part.fields["content"], "data")})
    return part


class Strands(DocumentHost):
    name = "strands"
    shape = _StoredMessages()
    history_path: ClassVar[JsonPath | None] = None

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        """A damaged message file is known by the `agent.json` above it."""
        folder, name = os.path.split(os.path.abspath(sample.path))
        if name == "agent.json":
            return b'"agent_id"' in sample.head and os.path.isdir(os.path.join(folder, "messages"))
        return bool(_MESSAGE_FILE.fullmatch(name)) and Path(folder).with_name("agent.json").is_file()

    @classmethod
    def store_of(cls, sample: Sample) -> str:
        folder, name = os.path.split(sample.path)
        return os.path.normpath(folder if name == "agent.json" else os.path.join(folder, os.pardir))

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Even when it is named: a session's folder has other files too."""
        if _is_snapshot(sample):
            return cast(Self, _Snapshot(sample.path, options))
        return super().for_file(sample, options) if cls.recognises(sample) else None

    def conversation_id(self) -> str:
        agent = Path(os.path.abspath(self.store))
        return f"{agent.parent.parent.name.removeprefix('session_')}/{agent.name.removeprefix('agent_')}"

    def files(self) -> Sequence[str]:
        """`agent.json`, then the messages that its conversation manager has not trimmed."""
        agent, folder = Path(self.store, "agent.json"), Path(self.store, "messages")
        trimmed = dig(try_loads(agent.read_bytes()), ("conversation_manager_state", "removed_message_count"))
        if type(trimmed) is not int:
            raise NotUnderstood(str(agent), "does not say how many messages are trimmed", _NEXT_STEP)
        numbered = [(int(found[1]), name) for name in os.listdir(folder) if (found := _MESSAGE_FILE.fullmatch(name))]
        return [str(agent), *(str(folder / name) for _, name in sorted(numbered)[trimmed:])]

    def message_in(self, record: Record) -> Message:
        key = "redact_message" if dig(record.value, ("redact_message",)) is not None else "message"
        if not isinstance(dig(record.value, (key, "content")), list):
            raise NotUnderstood(str(record.locate().file), "is not a Strands message", _NEXT_STEP)
        message = self.shape.read(record, (key,))
        message.time = record.value.get("created_at")
        return message

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        agent, summary = records[0], ("conversation_manager_state", "summary_message")
        messages = [self.shape.read(agent, summary)] if dig(agent.value, summary) else []
        messages += map(self.message_in, records[1:])
        conversation = self._normalised(id, messages)
        messages = conversation.messages
        if dig(agent.value, ("_internal_state", "interrupt_state", "activated")):
            conversation.behaviour.open_call = "pending"
            conversation.messages = _paired(messages[:-1]) + messages[-1:]
        else:
            conversation.messages = _paired(messages)
        conversation.unhealed = messages if conversation.messages != messages else None
        conversation.about.compacted = bool(dig(agent.value, summary))
        conversation.about.updated = messages[-1].time if messages else agent.value.get("updated_at")
        conversation.about.last_worked = next((m.time for m in reversed(messages) if m.role == "assistant"), None)
        return conversation

    def _normalised(self, id: str, stored: list[Message]) -> Conversation:
        dialect = named_dialect(self.options) or dialect_by_call_ids(stored) or "bedrock"
        return self.as_sent(id, [_as_reply(m) if m.role == "assistant" else m for m in stored], dialect)

    def advice(self, conversation: Conversation) -> str:
        return "A Strands Agent loads its session once, so create the Agent again."


def _is_snapshot(sample: Sample) -> bool:
    if b'"schema_version"' not in sample.head or b'"scope"' not in sample.head:
        return False
    keys = dict(opening_keys(sample.head))
    is_agents = ("scope",) in keys and sample.head[keys["scope",] :].lstrip().startswith(b'"agent"')
    return is_agents and ("schema_version",) in keys and ("data", "messages") in keys


class _Snapshot(Strands):
    """The history as the agent had it in memory. Only calls in the last message are answered when it is loaded."""

    history_path = ("data", "messages")

    def conversation_id(self) -> str:
        path = Path(os.path.abspath(self.store))
        found = re.search(r"([^/]+)/scopes/agent/([^/]+)/snapshots/", path.as_posix())
        if not found:
            return DocumentHost.conversation_id(self)
        return f"{found[1]}/{found[2]}" + (f"/{path.stem}" if self._is_earlier() else "")

    def _is_earlier(self) -> bool:
        return Path(os.path.abspath(self.store)).parent.name == "immutable_history"

    def files(self) -> Sequence[str]:
        return [self.store]

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        (snapshot,) = records
        paths, data = self.message_paths(snapshot), snapshot.value["data"]
        if snapshot.value.get("schema_version") != "1.0":
            raise NotUnderstood(self.store, "is a Strands snapshot of a version that is not known", HEAL_ON_THE_WIRE)
        if not all(isinstance(dig(snapshot.value, (*path, "content")), list) for path in paths):
            raise NotUnderstood(self.store, "holds something that is not a Strands message", HEAL_ON_THE_WIRE)
        conversation = self._normalised(id, [self.shape.read(snapshot, path) for path in paths])
        messages = conversation.messages
        if dig(data, ("interrupt_state", "activated")):
            conversation.behaviour.open_call = "pending"
        elif messages and messages[-1].of("call"):
            conversation.messages = messages[:-1] + with_stub_results(messages[-1:], "bedrock", _INTERRUPTED)
            conversation.grouped_as_dialect = None
        if self._is_earlier():  # it is sent only if the application restores it
            conversation.about.secondary, conversation.behaviour.max_severity = True, "note"
        conversation.about.updated = snapshot.value.get("created_at")
        conversation.about.compacted = bool(dig(data, ("conversation_manager_state", "summary_message")))
        return conversation


def _as_reply(reply: Message) -> Message:
    """Strands sends no blank reply, and no tool name that a provider would reject."""
    parts = []
    for part in reply.parts:
        if part.kind == "call" and not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", part.name):
            parts.append(part.sent_as(name="INVALID_TOOL_NAME"))
        elif part.kind != "text" or not part.blank:
            parts.append(part)
        elif not reply.of("call"):
            parts.append(part.sent_as(content="[blank text]"))
    return (
        reply if parts and parts == reply.parts else reply.with_parts(parts or [Part("text", content="[blank text]")])
    )


def _paired(messages: list[Message]) -> list[Message]:
    """Only the message right after a call can answer it. Other results are dropped, and open calls get a stub."""
    kept: list[Message] = []
    for message, before in zip(messages, [None, *messages], strict=False):
        called = {call.id for call in before.of("call")} if before else set()
        kept += without([message], [result for result in message.of("result") if result.id not in called])
    return with_stub_results(kept, "bedrock", _INTERRUPTED)
