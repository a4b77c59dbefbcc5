"""Reading a provider's answer far enough to tell a reply from an error. The proxy, `replay` and recordings share it.

Status 200 does not prove that a request was accepted. The error may be the JSON body, a server-sent event, or an
exception frame of AWS's binary stream, and it may follow keep-alives and events that only open the reply.
"""

from __future__ import annotations

import base64
import json
import re
import struct
import zlib
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, dig
from convdoctor.syntax.jsontext import try_loads

Framing: TypeAlias = Literal["json", "events", "aws"]
EventKind: TypeAlias = Literal["keep-alive", "opening", "output", "error"]

_KEEP_ALIVE_TYPES = ("ping", "keepalive", "keep_alive", "heartbeat")
_OPENING_TYPES = (
    "message_start", "messageStart", "message-start", "response.created", "response.queued", "response.in_progress",
    "interaction.created", "interaction.status_update",
)  # fmt: skip
_ERROR_PATHS = (("error",), ("response", "error"), ("choices", 0, "error"), ("delta", "error"))
_AWS_STATUSES = {"validationException": 400, "accessDeniedException": 403, "throttlingException": 429}

_EVENT_FIELDS = (b":", b"data:", b"event:", b"id:", b"retry:")
_END_OF_EVENT = re.compile(rb"\r?\n\r?\n|\r\r")
_LEADING_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s*")
_AWS_PRELUDE = struct.Struct(">III")
"""The length of the frame, the length of its headers, and a checksum of those two."""
_SMALL_JSON = 1 << 14


class Event(NamedTuple):
    """One unit of a body: a server-sent event, an AWS frame, a JSON value, or the white space ahead of one."""

    kind: EventKind
    end: int
    """The offset in the body at which it ends."""
    value: Json = None
    """For an error, only the error itself. The event around it may repeat the request's settings."""


class AnswerReader:
    """Splits the body of a successful response into events while it arrives."""

    def __init__(self) -> None:
        self.body = bytearray()
        self.events: list[Event] = []
        self.framing: Framing | None = None
        self._failed_at_size = 0

    @property
    def position(self) -> int:
        """The offset up to which the body has been split."""
        return self.events[-1].end if self.events else 0

    def feed(self, data: bytes) -> None:
        self.body += data

    def next_event(self, is_at_end: bool = False) -> Event | None:
        """Split off the next event, or return None if it has not arrived whole."""
        if self.position >= len(self.body):
            return None
        event = self._leading_space() or self._framed_event(is_at_end)
        if event:
            self.events.append(event)
        return event

    def _leading_space(self) -> Event | None:
        if self.framing == "aws":
            return None
        space = _LEADING_SPACE.match(self.body, self.position)
        return Event("keep-alive", space.end()) if space and space[0] else None

    def _framed_event(self, is_at_end: bool) -> Event | None:
        self.framing = self.framing or _framing_of(bytes(self.body[self.position : self.position + 12]))
        readers: dict[Framing, Callable[[bool], Event | None]] = {
            "json": self._json_value,
            "events": self._server_sent_event,
            "aws": self._aws_frame,
        }
        return readers[self.framing](is_at_end) if self.framing else None

    def _json_value(self, is_at_end: bool) -> Event | None:
        """Read a whole body, one line of JSON lines, or one item of the list that Gemini streams."""
        size = len(self.body) - self.position
        # Parsing again after every chunk would take quadratic time.
        if not is_at_end and _SMALL_JSON < size < 2 * self._failed_at_size:
            return None
        text = self.body[self.position :].decode("utf-8", "surrogateescape")
        start = len(text) - len(text.lstrip("[], \t\r\n"))
        if text[start : start + 1] not in ("{", ""):
            return Event("output", len(self.body))
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            self._failed_at_size = size
            return None
        return _event_of(value, self.position + len(text[:end].encode("utf-8", "surrogateescape")))

    def _server_sent_event(self, is_at_end: bool) -> Event | None:
        found = _END_OF_EVENT.search(self.body, self.position)
        if not found and not is_at_end:
            return None
        end = found.end() if found else len(self.body)
        name, data = "", []
        for line in self.body[self.position : end].splitlines():
            field, _, content = line.decode("utf-8", "replace").partition(":")
            if field == "event":
                name = content.strip()
            elif field in ("data", "error"):  # llama-server once sent its errors in a field of their own
                name = "error" if field == "error" else name
                data.append(content.strip())
            elif line.startswith(b"{"):  # some gateways end their keep-alives with a plain JSON body
                data.append(line.decode("utf-8", "replace"))
        text = "\n".join(data)
        if not text:
            return Event("keep-alive", end)
        return _event_of(try_loads(text, default=text), end, name)

    def _aws_frame(self, is_at_end: bool) -> Event | None:
        start = self.position
        if len(self.body) < start + _AWS_PRELUDE.size:
            return None
        length, headers_length, _ = _AWS_PRELUDE.unpack_from(self.body, start)
        if length < _AWS_PRELUDE.size + headers_length + 4:
            return Event("output", len(self.body))
        if len(self.body) < start + length:
            return None
        payload_start, end = start + _AWS_PRELUDE.size + headers_length, start + length
        headers = bytes(self.body[start + _AWS_PRELUDE.size : payload_start])
        value = try_loads(bytes(self.body[payload_start : end - 4]))
        if _aws_header(headers, b":message-type") in ("exception", "error"):
            return Event("error", end, _aws_error(headers, value))
        return _event_of(_unwrapped_chunk(value), end, _aws_header(headers, b":event-type"))


def _framing_of(start: bytes) -> Framing | None:
    """Tell the framing from the first bytes, since servers often give the wrong content type. None needs more."""
    if start.startswith(b"\0"):
        if len(start) < _AWS_PRELUDE.size:
            return None
        return "aws" if zlib.crc32(start[:8]) == _AWS_PRELUDE.unpack(start)[2] else "json"
    if start.startswith(_EVENT_FIELDS):
        return "events"
    return None if any(field.startswith(start) for field in _EVENT_FIELDS) else "json"


def _aws_header(headers: bytes, name: bytes) -> str:
    """Find a header whose value is a string, which is type 7."""
    _, found, rest = headers.partition(bytes([len(name)]) + name + b"\x07")
    return rest[2 : 2 + int.from_bytes(rest[:2])].decode("utf-8", "replace") if found else ""


def _aws_error(headers: bytes, payload: Json) -> Json:
    name = _aws_header(headers, b":exception-type") or _aws_header(headers, b":error-code")
    message = dig(payload, ("message",)) or dig(payload, ("Message",)) or _aws_header(headers, b":error-message")
    status = dig(payload, ("originalStatusCode",)) or _AWS_STATUSES.get(name[:1].lower() + name[1:], 503)
    return {"message": message, "type": name, "code": status}


def _unwrapped_chunk(value: Json) -> Json:
    """InvokeModel wraps each of the model's own events in base64."""
    wrapped = dig(value, ("bytes",))
    try:
        return try_loads(base64.b64decode(wrapped)) if isinstance(wrapped, str) else value
    except ValueError:
        return value


def _event_of(value: Json, end: int, name: str = "") -> Event:
    kind = dig(value, ("type",)) or dig(value, ("event_type",)) or name
    if error := next(filter(None, (dig(value, path) for path in _ERROR_PATHS)), None):
        return Event("error", end, error)
    if "error" in (kind, name, dig(value, ("object",))):
        return Event("error", end, value)
    if kind in _KEEP_ALIVE_TYPES:
        return Event("keep-alive", end, value)
    # Nova, through InvokeModel, names an event by its only key.
    if kind in _OPENING_TYPES or dig(value, ("messageStart",)) or _is_empty_chat_chunk(value):
        return Event("opening", end, value)
    return Event("output", end, value)


def _is_empty_chat_chunk(value: Json) -> bool:
    """A Chat Completions stream opens with a chunk that has only the role, and Azure's with one that has no choices."""
    choices = dig(value, ("choices",))
    if not isinstance(choices, list):
        return False
    for choice in choices:
        delta = dig(choice, ("delta",))
        if not isinstance(delta, dict) or choice.get("finish_reason"):
            return False
        if any(content for key, content in delta.items() if key != "role"):
            return False
    return True


class Answer(NamedTuple):
    """What a whole response says."""

    failed: bool
    """Whether it is an error that came before any output."""
    error: str
    """The error's own JSON or text. It is also given for an error that interrupted the output."""
    status: int | None
    """The status that the error stands for, which inside a 200 is its code. None if it gives no sign of one."""
    values: list[Json]
    """The JSON of each event that is no error."""
    framing: Framing | None = None


def read_answer(status: int, body: bytes, stop_at_output: bool = False) -> Answer:
    """Read a response that has arrived whole. Its first output is enough to show that the request was accepted."""
    if not 200 <= status < 300:
        return Answer(True, body.decode("utf-8", "replace"), status, [])
    reader = AnswerReader()
    reader.feed(body)
    last_kinds = ("error", "output") if stop_at_output else ("error",)
    while (event := reader.next_event(is_at_end=True)) and event.kind not in last_kinds:
        pass
    return answer_of(reader)


def answer_of(reader: AnswerReader) -> Answer:
    """Sum up the events that have been read so far."""
    values = [event.value for event in reader.events if event.kind != "error" and event.value is not None]
    error = next((event.value for event in reader.events if event.kind == "error"), None)
    if error is None:
        return Answer(False, "", 200, values, reader.framing)
    has_output = any(event.kind == "output" for event in reader.events)
    return Answer(not has_output, to_text({"error": error}), _status_of(error), values, reader.framing)


def _status_of(error: Json) -> int | None:
    for key in ("code", "status", "status_code"):
        if re.fullmatch(r"[45]\d\d", str(dig(error, (key,)))):
            return int(error[key])
    labels = " ".join(str(dig(error, (key,))) for key in ("code", "type", "status"))
    return 400 if re.search(r"(?i)invalid_|context_length|bad_?request", labels) else None
