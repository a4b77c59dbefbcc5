"""Qwen Code: a log of records that hold Gemini messages and are linked like Claude Code's. Mirrors 0.24.4."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from convdoctor.dialects.gemini import Gemini
from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.healing import (
    answer_open_calls,
    drop_blank_text,
    drop_orphan_results,
    drop_repeated_results,
    each_part,
    move_late_results,
    replace_bad_arguments,
    with_each_part,
    with_id,
    without,
)
from convdoctor.hostkit.host import Host, Sample, folder_from, matching
from convdoctor.hostkit.routes import Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hostkit.wire_forms import as_chat_messages, with_results_apart
from convdoctor.hosts.qwen_code.chain import SUMMARY_PATH, Chain, summary_in
from convdoctor.hosts.qwen_code.writing import patches_for
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Record, dig
from convdoctor.options import Options
from convdoctor.stores.locks import process_named
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_TESTED_VERSION = "0.24.4"
_TESTED_DIALECTS = ("chat", "anthropic")
_DIALECTS = {"anthropic": "anthropic", "gemini": "gemini", "vertex-ai": "gemini", "openai-responses": "responses"}
"""By `auth_type`. Any other type uses Chat Completions."""
_RECORD_START = (
    rb'\0*\{"uuid": ?"[\w-]+", ?"parentUuid": ?(null|"[\w-]+"), ?"sessionId"[^{]*'
    rb'("provenance"|"systemPayload"|"message": ?\{"role": ?"\w+", ?"parts")'
)
"""A record with a pasted image is longer than the sample, so it must be recognised by how it begins."""
_SIDE_FILE = r"/\.qwen/(tmp|debug)/|/openai-\d{4}-\d\d-\d\dT[\w.-]+\.json$"


class _QwenShape(Gemini):
    """Qwen Code stores Gemini's layout. It needs its own name, because each result is a separate message."""

    name = "qwen-code"


_SHAPE = _QwenShape()


def _drop_calls_without_own_id(messages: list[Message], dialect: str) -> list[Message]:
    """Drop each call whose id is blank or was used before, together with its result."""
    used_ids = set()
    dropped = []
    for message in messages:
        for call in message.of("call"):
            if not call.id or call.id in used_ids:
                dropped.append(call)
            used_ids.add(call.id)
    if not dropped:
        return messages
    results = pair(messages, dialect).result_of
    return without(messages, dropped + [results[call] for call in dropped if call in results])


def _drop_earlier_empty_thinking(messages: list[Message], dialect: str) -> list[Message]:
    """Drop thinking that has no text, even if it is signed, from every reply but the last."""
    replies = [message for message in messages if message.role == "assistant"]
    return without(messages, [part for reply in replies[:-1] for part in reply.of("reasoning") if not part.text])


def _with_plain_id(part: Part) -> Part:
    return with_id(part, re.sub(r"[^A-Za-z0-9_-]", "_", part.id))


def _with_plain_output(part: Part) -> Part:
    """Unwrap a result for an API other than Gemini's, which gets the `output` or `error` and then the media."""
    if part.kind != "result" or not part.slot:
        return part
    output = dig(part.content, ("output",))
    error = dig(part.content, ("error",))
    if isinstance(output, str):
        text = output
    elif isinstance(error, str):
        text = error
    else:
        text = part.text
    children = [Part("text", content=text), *part.children] if text and part.children else part.children
    return part.sent_as(content=None if children else text, children=children, failed=bool(error))


class QwenCode(Host[Chain]):
    name = "qwen-code"
    speaks = Speaks(("anthropic", "chat", "responses", "gemini"))
    sending = (
        Step(_drop_calls_without_own_id, unless=("gemini",)),
        drop_repeated_results,
        drop_orphan_results,
        move_late_results,
        drop_blank_text,
        replace_bad_arguments(),
        answer_open_calls("Tool execution result was not recorded."),
        Step(each_part(_with_plain_id), only=("anthropic",)),
        Step(_drop_earlier_empty_thinking, only=("anthropic",)),
    )

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        if _has_qwen_record(sample):
            return cls(sample.path, options)
        if re.search(_SIDE_FILE, sample.full_path):
            cause = "is a log or a copy that Qwen Code keeps; a session does not resume from it"
            advice = "`convdoctor scan --host qwen-code` finds the sessions. To check this file, add --host request."
            raise UnrecognisedStore(sample.path, cause, advice)
        return None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        variable = "QWEN_RUNTIME_DIR" if os.environ.get("QWEN_RUNTIME_DIR") else "QWEN_HOME"
        return matching(folder_from(variable, ".qwen") / "projects", "*/chats")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        id = Path(self.store).name.partition(".")[0]
        return [id] if id.startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        (id,) = self.ids(view)
        if only is not None and id not in only:
            return
        chain = Chain(self, view.file(self.store))
        transcript = self.transcript(id)
        transcript.state = chain
        transcript.damage = chain.damage
        _note_live_branch(transcript, chain)
        is_tested_dialect = transcript.route.dialect in _TESTED_DIALECTS
        transcript.is_tested_version = transcript.version == _TESTED_VERSION and is_tested_dialect
        if chain.live_ids:
            last = chain.by_id[chain.live_ids[-1]][0].value
            transcript.about.project = last["cwd"] if isinstance(last.get("cwd"), str) else None
            transcript.about.updated = last.get("timestamp")
            transcript.about.secondary = bool(last.get("isSidechain"))
        yield transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        dialect = transcript.route.dialect
        if dialect != "gemini":
            messages = with_each_part(messages, _with_plain_output)
        if dialect == "chat":
            return OnWire(as_chat_messages(messages, "Tool result media:"), is_grouped=True)
        return OnWire(messages)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return patches_for(self.state_of(conversation), changes)

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        return self.state_of(conversation).live_ids

    def advice(self, conversation: Conversation) -> str | None:
        """Name a Qwen Code that has the session open. It only appends to the file, so the repair is not refused."""
        status = Path(self.store).parent / f"{conversation.id}.runtime.json"
        with suppress(OSError):
            pid = dig(try_loads(status.read_bytes()), ("pid",))
            if type(pid) is int and pid > 0 and process_named(pid, status):
                return f"Qwen Code (pid {pid}) still has the old history in memory. Quit it and resume the session."
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        if conversation.about.secondary or conversation.id.startswith("-"):
            return None
        return ["qwen", "--resume", conversation.id]


def _has_qwen_record(sample: Sample) -> bool:
    if b'"parentUuid"' not in sample.head:
        return False
    return bool(re.match(_RECORD_START, sample.head)) or any(map(_is_qwen_record, sample.objects))


def _is_qwen_record(record: dict[str, Json]) -> bool:
    has_content = "systemPayload" in record or isinstance(dig(record, ("message", "parts")), list)
    return has_content and {"uuid", "parentUuid", "sessionId"} <= record.keys()


def _note_live_branch(transcript: Transcript, chain: Chain) -> None:
    """Note the messages since the last compression, the replies and errors, and the route of the last request."""
    messages: list[Message] = []
    compressed: list[Message] = []
    dialect = "chat"
    for id in chain.live_ids:
        pieces = chain.by_id[id]
        record = pieces[0]
        transcript.uses(version=record.value.get("version"))
        if summary := summary_in(record.value):
            compressed += messages
            messages = [_SHAPE.read(record, (*SUMMARY_PATH, index)) for index in range(len(summary))]
            transcript.about.compacted = True
        elif record.value["type"] != "system":
            messages += _note_message(transcript, pieces)
        elif request := _main_request_in(record):
            dialect = _DIALECTS.get(str(request.get("auth_type")), "chat")
            transcript.uses(request.get("model"))
            transcript.failed(request.get("error_message"), record.value.get("timestamp"), record)
    transcript.goes_to(Route("", transcript.model or "", dialect))
    transcript.messages = with_results_apart(messages)
    transcript.left_out(compressed)
    transcript.about.first_prompt = compressed[0].text if compressed else None


def _note_message(transcript: Transcript, pieces: Sequence[Record]) -> list[Message]:
    """Return the one message of the records that share an id, if it is sent. Note it if it is a real reply."""
    sent = [_SHAPE.read(piece, ("message",)) for piece in pieces if _is_sent(piece.value)]
    if not sent:
        return []
    first = pieces[0].value
    message = merged(sent)
    message.time = first.get("timestamp")
    if first["type"] == "assistant" and first.get("model"):
        transcript.uses(first["model"])
        transcript.replied(message.time, message.slots[0])
    return [message]


def _is_sent(record: Json) -> bool:
    return isinstance(dig(record, ("message", "parts")), list) and record.get("subtype") != "realtime_message"


def _main_request_in(record: Record) -> Json:
    """Return the record's telemetry about a request, unless a subagent or a side query made that request."""
    event = dig(record.value, ("systemPayload", "uiEvent"))
    if dig(event, ("event.name",)) not in ("qwen-code.api_response", "qwen-code.api_error"):
        return None
    if event.get("subagent_name") or str(event.get("prompt_id")).startswith("side-query"):
        return None
    return event
