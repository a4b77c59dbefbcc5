"""A request body: its compression, and where its messages and settings lie."""

from __future__ import annotations

import io
import re
from functools import cached_property

from msgspec import Raw
from msgspec.json import Decoder

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.histories import conversation_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Slot
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.stores import forms
from convdoctor.support.limits import MAX_BODY_BYTES, MAX_BODY_CONTAINERS, MAX_BODY_VALUES, MIB
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads

_ENVELOPE = "request"
"""Gemini CLI wraps its request in this key when it is signed in with a Google account."""
_BETWEEN_ITEMS = re.compile(rb"[\s,]*")

_split_object = Decoder(dict[str, Raw]).decode
_split_list = Decoder(list[Raw]).decode


def unpacked(body: bytes, encoding: str) -> bytes:
    """Decompress a body. Raises ValueError if its encoding is unknown, or it is damaged or past a limit."""
    if encoding in ("gzip", "zstd"):
        body, form = forms.decoded(io.BytesIO(body), MAX_BODY_BYTES + 1)
        if form != forms.FileForm(encoding):
            raise ValueError("the body is not in the encoding that it declares")
    elif encoding not in ("", "identity"):
        raise ValueError("the body's encoding is not read")
    if len(body) > MAX_BODY_BYTES or _has_too_many_values(body):
        raise ValueError("the body is past the limit")
    return body


def packed(body: bytes, encoding: str) -> bytes:
    return forms.encoded(body, forms.FileForm(encoding))


def _has_too_many_values(body: bytes) -> bool:
    """Count the brackets and commas outside strings, without parsing. A few kilobytes of gzip can hold millions."""
    if len(body) < 3 * MAX_BODY_CONTAINERS:
        return False
    containers, commas, is_in_string, start = 0, 0, False, 0
    while start < len(body):
        end = start + MIB
        chunk = body[start:end].replace(b"\\\\", b"")
        start = end + chunk.endswith(b"\\")  # skip the character that a last backslash escapes
        pieces = chunk.replace(b'\\"', b"").split(b'"')
        outside = b"".join(pieces[is_in_string::2])
        is_in_string ^= len(pieces) % 2 == 0
        containers += outside.count(b"{") + outside.count(b"[")
        commas += outside.count(b",")
        if containers > MAX_BODY_CONTAINERS or containers + commas > MAX_BODY_VALUES:
            return True
    return False


class _LazyText(JsonText):
    def start_of(self, path: JsonPath) -> int:
        """Find where a value begins, without reading the value itself or what follows it."""
        start = self.span(())[0]
        for step in path:
            key = re.compile(rb'\s*[{,]\s*"%s"\s*:\s*' % str(step).encode())
            members = self._read_members(start)
            while not (found := key.match(self.raw, start)):
                start = next(members).end
            start = found.end()
        return start


class Body:
    """A request's JSON text, cut into its messages and settings. Those are parsed only when they are needed."""

    def __init__(self, raw: bytes, dialect: str) -> None:
        """Raises ValueError if the text holds no list of messages."""
        self.raw, self.dialect = raw, DIALECTS[dialect]
        history_key = self.dialect.history_key
        outer = _members(raw)
        is_wrapped = history_key not in outer and _ENVELOPE in outer
        self.path: JsonPath = (_ENVELOPE, history_key) if is_wrapped else (history_key,)
        self.settings = _members(outer[_ENVELOPE]) if is_wrapped else outer
        """The request's other keys."""
        if history_key not in self.settings:
            raise ValueError("there is no list of messages")
        self._history = self.settings.pop(history_key)
        self.messages = _items(self._history)
        model = parsed(outer["model"]) if "model" in outer else None
        self.model = model if isinstance(model, str) else None

    def message(self, index: int) -> Json:
        return parsed(self.messages[index])

    def decoded(self, start: int, end: int | None = None) -> Conversation:
        """Decode some of the messages as a conversation of their own."""
        values = [parsed(message) for message in self.messages[start:end]]
        record = Record(values)
        slots = [Slot(record, (index,), self.dialect) for index in range(len(values))]
        return conversation_of("", self.dialect, map(self.dialect.decode, values, slots))

    @cached_property
    def history_start(self) -> int:
        """The offset of the history's opening bracket."""
        start = _LazyText(self.raw).start_of(self.path)
        if not self.raw.startswith(self._history, start):
            raise ValueError("the key of the history is repeated")
        return start

    def message_starts(self, count: int) -> list[int]:
        """The offsets of the first `count` messages."""
        starts, offset = [], self.history_start + 1
        for message in self.messages[:count]:
            gap = _BETWEEN_ITEMS.match(self.raw, offset)
            starts.append(gap.end() if gap else offset)
            offset = starts[-1] + len(message)
        return starts


def parsed(text: Raw) -> Json:
    return loads(bytes(text))


def _members(text: bytes | Raw) -> dict[str, Raw]:
    try:
        return _split_object(text)
    except (ValueError, RecursionError):
        return {str(key): value for key, value in _split_leniently(bytes(text), dict)}


def _items(text: Raw) -> list[Raw]:
    try:
        return _split_list(text)
    except (ValueError, RecursionError):
        return [value for _, value in _split_leniently(bytes(text), list)]


def _split_leniently(text: bytes, expected: type) -> list[tuple[str | int, Raw]]:
    """msgspec refuses a lone surrogate, which is one of the faults that the healer cures."""
    if not isinstance(loads(text), expected):
        raise ValueError(f"it is no {expected.__name__}")
    spans = JsonText(text)
    return [(member.key, Raw(text[member.value_start : member.end])) for member in spans.members(spans.span(())[0])]
