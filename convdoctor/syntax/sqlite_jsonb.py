"""SQLite's binary JSONB (https://sqlite.org/jsonb.html), to and from JSON text. SQLite reads it only from 3.45."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

_INT, _INT5, _FLOAT, _FLOAT5, _TEXT, _TEXTJ, _TEXT5, _TEXTRAW, _ARRAY, _OBJECT = range(3, 13)
_LITERALS = (b"null", b"true", b"false")
_BRACKETS = {_ARRAY: (b"[", b"]"), _OBJECT: (b"{", b"}")}
_SIZE_WIDTHS = {12: 1, 13: 2, 14: 4, 15: 8}
_JSON5_ESCAPES = {b"'": b"'", b"v": b"\\u000b", b"0": b"\\u0000"}
_NUMBER = rb"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'


def to_text(blob: bytes) -> bytes:
    """Convert JSONB to text. Numbers and escapes keep their spelling. Raises ValueError if the blob is not JSONB."""
    return b"".join(token for token, _ in _tokens(blob))


def from_text(text: bytes, like: bytes) -> bytes:
    """Convert valid JSON text to JSONB.

    A string or number that is also in the blob `like` is encoded as it is there.
    """
    known = {token: element for token, element in _tokens(like) if element}
    payloads: list[list[bytes]] = [[]]
    for token in re.findall(_STRING + rb"|[\[\]{}]|[-+.\w]+", text):
        if token in (b"[", b"{"):
            payloads.append([])
        elif token in (b"]", b"}"):
            payload = b"".join(payloads.pop())
            payloads[-1].append(_element(_ARRAY if token == b"]" else _OBJECT, payload))
        else:
            payloads[-1].append(known.get(token) or _encoded(token))
    return payloads[0][0]


def _tokens(blob: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the pieces of the JSON text. That of a string, number or literal comes with its element's bytes."""
    if _header(blob, 0, len(blob))[2] != len(blob):
        raise ValueError("its JSONB element does not fill the cell")
    open_: list[tuple[int, int]] = []  # the type and end of each container around `position`
    counts, position = [0], 0
    while position < len(blob):
        outer, limit = open_[-1] if open_ else (_ARRAY, len(blob))
        kind, start, end = _header(blob, position, limit)
        if counts[-1]:
            yield b":" if outer == _OBJECT and counts[-1] % 2 else b",", b""
        counts[-1] += 1
        if kind in _BRACKETS:
            yield _BRACKETS[kind][0], b""
            open_.append((kind, end))
            counts.append(0)
            position = start
        else:
            yield _decoded(kind, blob[start:end]), blob[position:end]
            position = end
        while open_ and open_[-1][1] == position:
            counts.pop()
            yield _BRACKETS[open_.pop()[0]][1], b""


def _header(blob: bytes, position: int, limit: int) -> tuple[int, int, int]:
    """Return an element's type, and the start and end of its payload."""
    size, kind = divmod(blob[position], 16) if position < limit else (0, 0)
    start = position + 1 + _SIZE_WIDTHS.get(size, 0)
    end = start + (int.from_bytes(blob[position + 1 : start]) if size in _SIZE_WIDTHS else size)
    if end > limit or kind > _OBJECT:
        raise ValueError("a JSONB element is cut off or of no known type")
    return kind, start, end


def _decoded(kind: int, payload: bytes) -> bytes:
    if kind < _INT and not payload:
        return _LITERALS[kind]
    if kind == _TEXTRAW:
        return json.dumps(payload.decode(), ensure_ascii=False).encode()
    if kind == _TEXT5:
        payload = re.sub(rb'(?s)\\(x..|\r\n|\xe2\x80[\xa8\xa9]|.)|["\0-\x1f]', _standard_escape, payload)
    elif kind == _INT5:
        payload = b"%d" % int(payload, 16)
    elif kind == _FLOAT5:
        payload = re.sub(rb"\.(?!\d)", b".0", re.sub(rb"(?<!\d)\.", b"0.", payload))
    token = b'"' + payload + b'"' if kind >= _TEXT else payload
    if kind < _INT or not re.fullmatch(_STRING if kind >= _TEXT else _NUMBER, token):
        raise ValueError("a JSONB element does not hold what its type says")
    return token


def _standard_escape(found: re.Match[bytes]) -> bytes:
    if (escaped := found[1]) is None:
        return b"\\u%04x" % found[0][0]
    if escaped[:1] == b"x":
        return b"\\u00" + escaped[1:]
    is_line_break = escaped[:1] in b"\r\n\xe2"
    return b"" if is_line_break else _JSON5_ESCAPES.get(escaped, found[0])


def _encoded(token: bytes) -> bytes:
    if token in _LITERALS:
        return _element(_LITERALS.index(token), b"")
    if token.startswith(b'"'):
        return _element(_TEXTJ if b"\\" in token else _TEXT, token[1:-1])
    return _element(_INT if token.lstrip(b"-").isdigit() else _FLOAT, token)


def _element(kind: int, payload: bytes) -> bytes:
    if (size := len(payload)) < min(_SIZE_WIDTHS):
        return bytes([size << 4 | kind]) + payload
    code, width = next((code, width) for code, width in _SIZE_WIDTHS.items() if size < 256**width)
    return bytes([code << 4 | kind]) + size.to_bytes(width) + payload
