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
from convdoctor.errors import HEAL_ON_THE_WIRE, not_understood
from convdoctor.hostkit.files import DocumentHost
from convdoctor.hostkit.healing import with_each_part, with_stub_results, without
from convdoctor.hostkit.host import Sample
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.hostkit.routes import Route, Speaks, dialect_by_call_ids
from convdoctor.hostkit.transcript import Sending, Step, Transcript, TranscriptStep
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.options import Options
from convdoctor.stores.inputs import depends_on
from convdoctor.syntax.jsontext import try_loads

_MESSAGE_FILE = re.compile(r"message_(\d+)\.json")
_NEXT_STEP = f"If the file is damaged, restore it from a backup. Otherwise, {HEAL_ON_THE_WIRE}"
_INTERRUPTED = "Tool was interrupted."
_BLANK = "[blank text]"
_VALID_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_SUMMARY = ("conversation_manager_state", "summary_message")
_CALL_SIGNATURE = ("toolUse", "reasoningSignature")
_UNSENT_BLOCKS = ("SDK_UNKNOWN_MEMBER", "injected")


class _StoredMessages(Bedrock):
    """Bedrock's layout, except that bytes are wrapped in an object and some blocks are never sent."""

    name = "strands"

    def decode(self, value: Json, slot: Slot) -> Message:
        (message,) = with_each_part([super().decode(_unwrapped(value), slot)], _as_sent)
        return message.with_parts([p for p in message.parts if p.kind != "opaque" or p.name not in _UNSENT_BLOCKS])


def _unwrapped(value: Json) -> Json:
    """Replace Strands' wrappers for bytes and S3 locations with what it sends for them."""
    if type(value) is list:
        return [_unwrapped(item) for item in value]
    if type(value) is not dict:
        return value
    if dig(value, ("location", "type")) == "s3" and len(value) == 1:
        return {"s3Location": value["location"]}
    if value.get("__bytes_encoded__"):
        return value.get("data")
    return {key: _unwrapped(item) for key, item in value.items()}


def _as_sent(part: Part) -> Part:
    if part.kind == "opaque" and part.name == "json":
        return part.sent_as(kind="text", content=to_text(part.content["json"]), name="")
    if part.kind == "call" and (signature := dig(part.raw, _CALL_SIGNATURE)):
        return part.sent_as(signature=string(signature), fields={**part.fields, "signature": _CALL_SIGNATURE})
    if part.media_type and "content" in part.fields and dig(part.raw, (*part.fields["content"], "data")) is not None:
        return part.sent_as(fields={**part.fields, "content": (*part.fields["content"], "data")})
    return part


def _is_blank_text(part: Part) -> bool:
    return part.kind == "text" and part.blank


def _replace_blank_text(messages: list[Message], dialect: str) -> list[Message]:
    """Give a reply a placeholder for its blank text, or drop that text if the reply has calls."""
    healed = []
    for message in messages:
        if message.role == "assistant" and (not message.parts or any(map(_is_blank_text, message.parts))):
            if message.of("call"):
                parts = [part for part in message.parts if not _is_blank_text(part)]
            else:
                parts = [part.sent_as(content=_BLANK) if _is_blank_text(part) else part for part in message.parts]
            message = message.with_parts(parts or [Part("text", content=_BLANK)])
        healed.append(message)
    return healed


def _has_invalid_name(part: Part) -> bool:
    return part.kind == "call" and not _VALID_TOOL_NAME.fullmatch(part.name)


def _replace_invalid_tool_names(messages: list[Message], dialect: str) -> list[Message]:
    healed = []
    for message in messages:
        if message.role == "assistant" and any(map(_has_invalid_name, message.parts)):
            parts = [p.sent_as(name="INVALID_TOOL_NAME") if _has_invalid_name(p) else p for p in message.parts]
            message = message.with_parts(parts)
        healed.append(message)
    return healed


def _drop_misplaced_results(messages: list[Message], dialect: str) -> list[Message]:
    """Drop each result whose call is not in the message directly before it."""
    misplaced: list[Part] = []
    called: set[str] = set()
    for message in messages:
        misplaced += [result for result in message.of("result") if result.id not in called]
        called = {call.id for call in message.of("call")}
    return without(messages, misplaced)


def _is_interrupted(transcript: Transcript) -> bool:
    return transcript.behaviour.open_call == "pending"


def _answer_open_calls(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Answer every open call, except those of the last message while the agent waits at an interrupt."""
    end = len(messages) - 1 if _is_interrupted(transcript) else len(messages)
    return with_stub_results(messages[:end], "bedrock", _INTERRUPTED) + messages[end:]


def _answer_calls_of_last_message(messages: list[Message], dialect: str) -> list[Message]:
    return messages[:-1] + with_stub_results(messages[-1:], "bedrock", _INTERRUPTED)


class Strands(DocumentHost):
    """An agent's folder, as `FileSessionManager` keeps it."""

    name = "strands"
    shape = _StoredMessages()
    history_path: ClassVar[JsonPath | None] = None
    speaks = Speaks()
    sending: ClassVar[Sending] = (
        _replace_blank_text,
        _replace_invalid_tool_names,
        _drop_misplaced_results,
        TranscriptStep(_answer_open_calls),
    )

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        """Recognise a message file by the `agent.json` above it, so that a damaged one is found too."""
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
        """Claim only recognised files, even under `--host strands`, because a session's folder has other files too."""
        if _is_snapshot(sample):
            return cast(Self, _Snapshot(sample.path, options))
        return super().for_file(sample, options) if cls.recognises(sample) else None

    def has_file(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return folder == os.path.join(self.store, "messages") and bool(_MESSAGE_FILE.fullmatch(name))

    def conversation_id(self) -> str:
        agent = Path(os.path.abspath(self.store))
        return f"{agent.parent.parent.name.removeprefix('session_')}/{agent.name.removeprefix('agent_')}"

    def files(self) -> Sequence[str]:
        """Return `agent.json`, followed by the message files that the conversation manager has not trimmed."""
        agent = Path(self.store, "agent.json")
        depends_on(agent)
        trimmed = dig(try_loads(agent.read_bytes()), ("conversation_manager_state", "removed_message_count"))
        if type(trimmed) is not int:
            raise not_understood(str(agent), "it does not say how many messages were trimmed", _NEXT_STEP)
        folder = str(Path(self.store, "messages"))
        depends_on(folder)
        numbered = [(int(found[1]), name) for name in os.listdir(folder) if (found := _MESSAGE_FILE.fullmatch(name))]
        return [str(agent), *(os.path.join(folder, name) for _, name in sorted(numbered)[trimmed:])]

    def message_in(self, record: Record) -> Message:
        key = "redact_message" if dig(record.value, ("redact_message",)) is not None else "message"
        if not isinstance(dig(record.value, (key, "content")), list):
            raise not_understood(str(record.locate().file), "it is not a Strands message", _NEXT_STEP)
        message = self.shape.read(record, (key,))
        message.time = record.value.get("created_at")
        return message

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        agent, *message_files = records
        summary = [self.shape.read(agent, _SUMMARY)] if dig(agent.value, _SUMMARY) else []
        messages = [*summary, *map(self.message_in, message_files)]
        transcript = self._transcript_of(id, messages, dig(agent.value, ("_internal_state", "interrupt_state")))
        transcript.about.compacted = bool(summary)
        transcript.about.updated = messages[-1].time if messages else agent.value.get("updated_at")
        if reply := next((message for message in reversed(messages) if message.role == "assistant"), None):
            transcript.replied(reply.time)
        return transcript.conversation()

    def _transcript_of(self, id: str, messages: list[Message], interrupt_state: Json) -> Transcript:
        transcript = self.transcript(id)
        transcript.messages = messages
        transcript.goes_to(Route("", "", dialect_by_call_ids(messages) or "bedrock", dialect_is_guessed=True))
        if dig(interrupt_state, ("activated",)):
            transcript.behaviour.open_call = "pending"
        return transcript

    def advice(self, conversation: Conversation) -> str:
        return "A Strands Agent loads its session only once, so create the Agent again."


def _is_snapshot(sample: Sample) -> bool:
    if b'"schema_version"' not in sample.head or b'"scope"' not in sample.head:
        return False
    keys = dict(opening_keys(sample.head))
    has_agent_scope = ("scope",) in keys and sample.head[keys["scope",] :].lstrip().startswith(b'"agent"')
    return has_agent_scope and ("schema_version",) in keys and ("data", "messages") in keys


class _Snapshot(Strands):
    """A file of `SnapshotSessionManager`, which holds the history as the agent had it in memory."""

    history_path = ("data", "messages")
    sending = (
        _replace_blank_text,
        _replace_invalid_tool_names,
        Step(_answer_calls_of_last_message, when=lambda transcript: not _is_interrupted(transcript)),
    )

    def conversation_id(self) -> str:
        path = Path(os.path.abspath(self.store))
        found = re.search(r"([^/]+)/scopes/agent/([^/]+)/snapshots/", path.as_posix())
        if not found:
            return DocumentHost.conversation_id(self)
        id = f"{found[1]}/{found[2]}"
        return f"{id}/{path.stem}" if self._is_earlier_snapshot() else id

    def _is_earlier_snapshot(self) -> bool:
        return Path(os.path.abspath(self.store)).parent.name == "immutable_history"

    def files(self) -> Sequence[str]:
        return [self.store]

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        (snapshot,) = records
        paths = self.message_paths(snapshot)
        if snapshot.value.get("schema_version") != "1.0":
            raise not_understood(self.store, "it is a Strands snapshot of an unknown version")
        if not all(isinstance(dig(snapshot.value, (*path, "content")), list) for path in paths):
            raise not_understood(self.store, "it holds something that is not a Strands message")
        data = snapshot.value["data"]
        messages = [self.shape.read(snapshot, path) for path in paths]
        transcript = self._transcript_of(id, messages, data.get("interrupt_state"))
        if self._is_earlier_snapshot():  # It is sent only if the application restores it.
            transcript.about.secondary = True
            transcript.behaviour.max_severity = "note"
        transcript.about.updated = snapshot.value.get("created_at")
        transcript.about.compacted = bool(dig(data, _SUMMARY))
        return transcript.conversation()
