"""A request body: its compression, and where its messages and settings lie."""

from __future__ import annotations

import io
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from msgspec import Raw, Struct, defstruct, field
from msgspec.json import Decoder

from convdoctor.dialects.destinations import ENCODED_REQUEST, ENVELOPES, Destination
from convdoctor.dialects.histories import conversation_of
from convdoctor.dialects.variants import WIRE_DIALECTS
from convdoctor.model.changes import ChangeTree
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Slot
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.model.window import INSTRUCTION_ROLES
from convdoctor.stores import forms
from convdoctor.support.limits import MAX_BODY_BYTES, MAX_BODY_CONTAINERS, MAX_BODY_VALUES, MIB
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads

_STORED_HISTORY_KEYS = ("previous_response_id", "conversation")
"""The keys with which a Responses request continues a history that the provider holds."""
_ANY_MESSAGES = "chat"
"""The routes that take several formats all keep the history under the same key as this dialect."""
_BETWEEN_ITEMS = re.compile(rb"[\s,]*")

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"{[,"))
_OPENING_BYTES = MIB // 4

_split_object = Decoder(dict[str, Raw]).decode


def unpacked(body: bytes, encoding: str) -> bytes:
    """Decompress a body. Raises ValueError if its encoding is unknown, or it is damaged or past a limit."""
    if encoding in ("gzip", "zstd"):
        body, form = forms.decoded(io.BytesIO(body), MAX_BODY_BYTES + 1)
        if form != forms.FileForm(encoding):
            raise ValueError("the body is not in the encoding that it declares")
    elif encoding not in ("", "identity"):
        raise ValueError("the body's encoding is not supported")
    if len(body) > MAX_BODY_BYTES or _has_too_many_values(body):
        raise ValueError("the body is past the limit")
    return body


def packed(body: bytes, encoding: str) -> bytes:
    return forms.encoded(body, forms.FileForm(encoding))


def encoded_request(raw: bytes) -> bytes | None:
    """Decode the request that Bedrock's token count holds in base64, if it holds one. May raise ValueError."""
    text = _member_at(raw, ENCODED_REQUEST)
    encoded = loads(bytes(text)) if text else None
    return unpacked(b64decode(encoded, validate=True), "") if isinstance(encoded, str) else None


def with_encoded_request(raw: bytes, request: bytes) -> bytes:
    tree = ChangeTree()
    node = tree.at(ENCODED_REQUEST)
    node.replaced = True
    node.value = b64encode(request).decode()
    return JsonText(raw).rewritten(tree)


def _has_too_many_values(body: bytes) -> bool:
    """Count the brackets and commas outside strings, without parsing. A few kilobytes of gzip can hold millions."""
    if len(body) < 3 * MAX_BODY_CONTAINERS:
        return False
    # Nearly every body is within the limits even if its strings are counted too, and that is much quicker.
    marks = body.translate(None, _NOT_STRUCTURE)
    if len(marks) <= MAX_BODY_VALUES and len(marks) - marks.count(b",") <= MAX_BODY_CONTAINERS:
        return False
    containers = 0
    commas = 0
    is_in_string = False
    start = 0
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

    def items_from(self, start: int) -> Iterator[bytes]:
        """Yield the items of the list that begins there, and read no further than is asked for."""
        return (self.raw[item.start : item.end] for item in self._read_members(start))


def first_turn(raw: bytes, dialect: str | None) -> Json:
    """Parse only the first message behind the system prompt. None means that it is not near the start."""
    text = _LazyText(raw[:_OPENING_BYTES])
    history_key = WIRE_DIALECTS[dialect or _ANY_MESSAGES].history_key
    try:
        messages = map(loads, text.items_from(text.start_of((history_key,))))
        return next((message for message in messages if not is_instruction(message)), None)
    except (ValueError, IndexError, StopIteration):
        return None


def is_instruction(message: Json) -> bool:
    return dig(message, ("role",)) in INSTRUCTION_ROLES


def with_input_as_list(raw: bytes) -> bytes:
    """Write out the short forms of a Responses request that continues a stored history: a string, or no `input`."""
    members = _members(raw)
    given = bytes(members.get("input", b"null"))
    if given.startswith(b"[") or not _stored_history(members):
        return raw
    if given.startswith(b'"'):
        start = _LazyText(raw).start_of(("input",))
        return b'%b[{"role":"user","content":%b}]%b' % (raw[:start], given, raw[start + len(given) :])
    if given != b"null":
        return raw
    tree = ChangeTree()
    node = tree.at(("input",))
    node.replaced = True
    node.value = []
    return JsonText(raw).rewritten(tree)


def _stored_history(members: dict[str, Raw]) -> bytes:
    return b"".join(members[key] for key in _STORED_HISTORY_KEYS if key in members and parsed(members[key]))


class Body:
    """A request's JSON text, cut into its messages. They are parsed only when they are needed."""

    def __init__(self, raw: bytes, dialect: str) -> None:
        """Raises ValueError if the text holds no list of messages."""
        self.raw = raw
        self.dialect = WIRE_DIALECTS[dialect]
        history_key = self.dialect.history_key
        outline = _outline(raw, history_key)
        # A request to one of Mistral's or Gemini's agents names the agent in place of a model.
        self.model = next(
            (name for name in (outline.model, outline.agent_id, outline.agent) if type(name) is str), None
        )
        self.path: JsonPath = (history_key,)
        self._request: bytes | Raw = raw
        for envelope in ENVELOPES if not outline.history else ():
            if request := _member_at(raw, envelope):
                self.path = (*envelope, history_key)
                self._request = request
                outline = _outline(request, history_key)
                break
        if outline.history is None:
            raise ValueError("there is no list of messages")
        self.messages = outline.history

    @classmethod
    def sent_to(cls, destination: Destination, raw: bytes) -> Body:
        """Read a body in the dialect of its destination. Raises ValueError if it holds no list of messages."""
        body = cls(raw, destination.dialect or _ANY_MESSAGES)
        if destination.dialect is None and body.messages:
            body.dialect = WIRE_DIALECTS[destination.dialect_in(body.path[:-1], body.settings, body.message(0))]
        return body

    @property
    def dialect_name(self) -> str:
        """The dialect's key in `WIRE_DIALECTS`."""
        return self.dialect.variant or self.dialect.name

    @cached_property
    def settings(self) -> dict[str, Raw]:
        """The request's other keys."""
        return {key: value for key, value in _members(self._request).items() if key != self.dialect.history_key}

    @property
    def stored_history(self) -> bytes:
        """The id of the Responses history that the provider holds and this request continues, or else nothing."""
        return _stored_history(self.settings) if self.dialect.name == "responses" else b""

    def message(self, index: int) -> Json:
        return parsed(self.messages[index])

    def decoded(self, start: int, end: int | None = None) -> Conversation:
        """Decode some of the messages as a conversation of their own."""
        values = [parsed(message) for message in self.messages[start:end]]
        record = Record(values)
        slots = [Slot(record, (index,), self.dialect) for index in range(len(values))]
        return conversation_of("", self.dialect, map(self.dialect.decode, values, slots))

    def message_starts(self, count: int) -> list[int]:
        """Return the offsets of the first `count` messages."""
        starts, offset = [], _LazyText(self.raw).start_of(self.path) + 1
        for message in self.messages[:count]:
            gap = _BETWEEN_ITEMS.match(self.raw, offset)
            starts.append(gap.end() if gap else offset)
            offset = starts[-1] + len(message)
        if not self.raw.startswith(self.messages[len(starts) - 1], starts[-1]):
            raise ValueError("the key of the history is repeated")
        return starts


class _Outline(Struct):
    history: list[Raw] | None = None
    model: Any = None
    agent_id: Any = None
    agent: Any = None


@cache
def _outline_decoder(history_key: str) -> Decoder[_Outline]:
    renamed = defstruct(
        "Outline", [("history", list[Raw] | None, field(default=None, name=history_key))], bases=(_Outline,)
    )
    return Decoder(renamed)


def _outline(text: bytes | Raw, history_key: str) -> _Outline:
    try:
        return _outline_decoder(history_key).decode(text)
    except (ValueError, RecursionError):
        members = _members(text)
    history = [item for _, item in _split_leniently(members[history_key], list)] if history_key in members else None
    return _Outline(
        history, *(parsed(members[key]) if key in members else None for key in ("model", "agent_id", "agent"))
    )


def _member_at(text: bytes | Raw, path: JsonPath) -> bytes | Raw | None:
    """Find the text of the value that these keys lead to, if there is one."""
    try:
        for key in path:
            text = _members(text)[str(key)]
    except (KeyError, ValueError):
        return None
    return text


def parsed(text: Raw) -> Json:
    return loads(bytes(text))


def _members(text: bytes | Raw) -> dict[str, Raw]:
    try:
        return _split_object(text)
    except (ValueError, RecursionError):
        return {str(key): value for key, value in _split_leniently(text, dict)}


def _split_leniently(raw: bytes | Raw, expected: type) -> list[tuple[str | int, Raw]]:
    """Split the messages with our own parser. msgspec refuses a lone surrogate, which the healer cures."""
    text = bytes(raw)
    if not isinstance(loads(text), expected):
        raise ValueError(f"it is no {expected.__name__}")
    spans = JsonText(text)
    return [(member.key, Raw(text[member.value_start : member.end])) for member in spans.members(spans.span(())[0])]
