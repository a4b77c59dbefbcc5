"""Recognising a history again on the next turn, although the client does not write it with the same bytes.

Clients move their cache markers along with every turn, wrap a text in a block to give it a marker, and put the time
of day into the system prompt. None of that changes what a cure depends on.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cached_property

import orjson
from msgspec import Raw

from convdoctor.model.changes import ChangeTree
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads
from convdoctor.wire.bodies import Body, is_instruction


def hash_of(data: bytes | Raw) -> bytes:
    return hashlib.sha256(data).digest()


class HistoryDigests:
    """The digests of one request's history. Each is worked out when it is first needed."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self._of_message: dict[int, bytes] = {}

    @cached_property
    def preamble_length(self) -> int:
        """The number of leading system messages. Their content does not count."""
        for index in range(len(self.body.messages)):
            if not is_instruction(self.body.message(index)):
                return index
        return 0

    @property
    def opening(self) -> bytes:
        """The digest of the first turn, which all requests of one conversation share."""
        return self.of_message(self.preamble_length) if self.body.messages else b""

    def of_message(self, index: int) -> bytes:
        if index not in self._of_message:
            self._of_message[index] = message_digest(self.body.message(index))
        return self._of_message[index]

    def of_prefix(self, count: int) -> bytes:
        digests = map(self.of_message, range(self.preamble_length, count))
        return hash_of(self.preamble_length.to_bytes(4) + b"".join(digests))

    def of_exact_prefix(self, count: int) -> bytes:
        """Digest as `of_prefix` does, but from the bytes as they are written, which needs no parsing."""
        digest = hashlib.sha256(self.preamble_length.to_bytes(4))
        for message in self.body.messages[self.preamble_length : count]:
            digest.update(message)
        return digest.digest()


def without_cache_markers(message: bytes) -> bytes:
    """Cut the markers out of a message, and keep every other byte."""
    cuts = _marker_cuts(loads(message)) if b'"cache' in message else None
    return JsonText(message).rewritten(cuts) if cuts else message


def _marker_cuts(message: Json) -> ChangeTree | None:
    tree = ChangeTree()
    for path in _marker_paths(message, ()):
        tree.at(path).cut = True
    return tree if tree.edited else None


def _marker_paths(holder: Json, path: JsonPath) -> Iterator[JsonPath]:
    """Markers lie on a message or on its blocks. A key of that name inside a call's arguments is content."""
    if not isinstance(holder, dict):
        return
    if "cache_control" in holder:
        yield (*path, "cache_control")
    for key in ("content", "tool_calls"):
        blocks = holder.get(key)
        for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
            if isinstance(block, dict) and block.keys() == {"cachePoint"}:
                yield (*path, key, index)
            else:
                yield from _marker_paths(block, (*path, key, index))


def message_digest(message: Json) -> bytes:
    if cuts := _marker_cuts(message):
        message = cuts.apply(message)
    blocks = dig(message, ("content",))
    if isinstance(blocks, list) and len(blocks) == 1:
        text = dig(blocks[0], ("text",))
        if text and blocks[0] == {"type": "text", "text": text}:
            message = {**message, "content": text}
    try:
        return hash_of(orjson.dumps(message))
    except TypeError:  # a lone surrogate, or a very long number
        return hash_of(ascii(message).encode())
