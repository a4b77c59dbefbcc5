"""A stored message, the pieces that a layout finds in it, and the messages that are made of those."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from convdoctor.layouts.model import Field
from convdoctor.layouts.paths import Match
from convdoctor.model.records import Json, JsonPath, Location, Record

PieceKind: TypeAlias = Literal["text", "attachment", "reasoning", "call", "result", "break", "user_text"]


class Source(Struct, eq=False, gc=False):
    """What a layout calls a record: a row, a line, or a part of a document."""

    path: JsonPath
    value: Json

    @property
    def record(self) -> Record:
        """The store's own record, in which `path` begins."""
        raise NotImplementedError


class FileSource(Source):
    line_or_document: Record

    @property
    def record(self) -> Record:
        return self.line_or_document


class Piece(Struct, eq=False, gc=False):
    """One text, call or other part of a stored message. All paths start at the store's own record."""

    kind: PieceKind
    at: JsonPath
    found: Mapping[str, Match] = {}
    """Where each of its fields is stored, and the value there."""
    texts: list[Piece] = []
    """For a result, its output, which may include attachments."""

    def value(self, name: str) -> Json:
        return self.found[name][1] if name in self.found else None


class EveryKey(dict[str, JsonPath]):
    """The places of the keys of a message that is stored whole, as it is sent."""

    def __init__(self, message_at: JsonPath) -> None:
        self.message_at = message_at

    def __contains__(self, key: object) -> bool:
        return key is not None

    def __missing__(self, key: str) -> JsonPath:
        return (*self.message_at, key)


class StoredMessage(Struct, eq=False, gc=False):
    source: Source
    path: JsonPath
    value: Json
    as_sent: Mapping[str, JsonPath]
    """Where it has the keys that are stored as they are sent, counting from the message."""
    role: Match | None = None
    count: int = 1
    """How many messages are sent for it."""

    def matches(self, field: Field) -> list[Match]:
        owner: Source | StoredMessage = self.source if field.in_record else self
        paths = field.paths  # Most fields have one, and it is quicker to ask that one directly.
        return (paths[0] if len(paths) == 1 else field).matches(owner.value, owner.path)

    def first(self, field: Field) -> Match | None:
        owner: Source | StoredMessage = self.source if field.in_record else self
        return field.first(owner.value, owner.path)


class Projected(Record):
    """A Chat Completions message that is made of a stored one. The rules read and change it as any other record."""

    __slots__ = ("stored",)

    # Only a `MadeOfPieces` has other values than these. Storing them in every message would slow a scan down.
    number = 0
    """Its place among the messages that are made of the same stored one."""
    blocks: list[Piece] | tuple[()] = ()
    calls: list[Piece] | tuple[()] = ()
    result: Piece | None = None

    def __init__(self, value: Json, stored: StoredMessage) -> None:
        self._value = value
        self.stored = stored

    @property
    def origin(self) -> Record:
        return self.stored.source.record

    @property
    def pieces(self) -> list[Piece]:
        return [self.result] if self.result else [*self.blocks, *self.calls]

    def locate(self, path: JsonPath = ()) -> Location:
        return self.stored.source.record.locate(self.stored_path(path))

    def stored_path(self, path: JsonPath) -> JsonPath:
        stored = self.stored
        if isinstance(stored.as_sent, EveryKey):
            return (*stored.path, *stored.as_sent.message_at, *path)
        key = str(path[0]) if path else None
        index = path[1] if len(path) > 1 and isinstance(path[1], int) else 0
        if key == "role" and stored.role:
            return stored.role[0]
        if key == "tool_call_id" and self.result and "id" in self.result.found:
            return self.result.found["id"][0]
        if key and key in stored.as_sent:
            return (*stored.path, *stored.as_sent[key], *path[1:])
        if key == "content" and index < len(self.blocks):
            return self.blocks[index].at
        if key == "tool_calls" and index < len(self.calls):
            call = self.calls[index]
            return call.found[str(path[-1])][0] if path[-1] in call.found else call.at
        return self.pieces[0].at if stored.count > 1 and self.pieces else stored.path


class MadeOfPieces(Projected):
    """A message whose stored one keeps text, calls or results in separate places."""

    __slots__ = ("blocks", "calls", "number", "result")

    def __init__(
        self, value: Json, stored: StoredMessage, blocks: list[Piece], calls: list[Piece], result: Piece | None = None
    ) -> None:
        self._value = value
        self.stored = stored
        self.number = 0
        self.blocks = blocks
        self.calls = calls
        self.result = result


def values_of(messages: Iterable[Projected]) -> list[Json]:
    """This reads the field, since a call of the property for each message slows the scan of a table."""
    return [message._value for message in messages]
