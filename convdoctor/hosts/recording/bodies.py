"""The body of a recorded request or response, however the recorder stored it."""

from __future__ import annotations

import io
import re
import zlib
from base64 import b64decode
from contextlib import suppress

from convdoctor.hosts.recording.records import BodyRecord
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.stores import forms
from convdoctor.support.limits import MAX_BODY_BYTES
from convdoctor.syntax.jsontext import loads, try_loads

_PATHS: tuple[JsonPath, ...] = (
    ("parsed_body",),
    ("body", "string"),
    ("body", "base64_string"),
    ("postData", "text"),
    ("postData", "textJSON"),
    ("content", "text"),
    ("content", "textJSON"),
    ("body",),
    ("content",),
)
_WRAPPER_KEYS = frozenset({"string", "base64_string", "encoding", "text", "mimeType", "size", "compression", "comment"})
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]+=?\s*=?\s*")
_HEXADECIMAL = re.compile(r"(?:[0-9a-f]{2}){8,}+")
_ZLIB = (b"x\x01", b"x^", b"x\x9c", b"x\xda")


def body_path(record: Record, owner: JsonPath) -> JsonPath | None:
    """Find the body of the request or response at `owner`. Return None if it is empty or was left out."""
    for path in _PATHS:
        stored = dig(record.value, owner + path)
        if stored and not (isinstance(stored, dict) and stored.keys() <= _WRAPPER_KEYS):
            return owner + path
    return None


def json_body(record: Record, path: JsonPath) -> tuple[Record, JsonPath] | None:
    """Return the record and path of the body's JSON object, or None if the body is anything else."""
    stored = dig(record.value, path)
    if isinstance(stored, dict):
        return record, path
    try:
        value = loads(_decoded(stored).decode("utf-8", "surrogatepass").removeprefix("\ufeff"))
    except ValueError:
        return None
    return (BodyRecord(record, path, value), ()) if isinstance(value, dict) else None


def body_bytes(record: Record, path: JsonPath) -> bytes:
    """Return the body as it was on the wire, without compression. It is empty if it cannot be decoded."""
    try:
        return _decoded(dig(record.value, path))
    except ValueError:
        return b""


def _decoded(stored: Json) -> bytes:
    """Decode a body, or raise ValueError. Headers are ignored: recorders often keep one that no longer applies."""
    text = stored if isinstance(stored, str) else to_text(stored)
    if text.startswith('["') and (data := _joined_chunks(try_loads(text))):
        return _unpacked(data)
    if _HEXADECIMAL.fullmatch(text):  # nock's form for a binary body
        return _unpacked(bytes.fromhex(text))
    if isinstance(stored, str) and _BASE64.fullmatch(stored):
        is_words = type(stored) is str and " " in stored
        if not is_words:
            return _unpacked(b64decode(stored))
    return text.encode("utf-8", "surrogatepass")


def _joined_chunks(chunks: Json) -> bytes | None:
    """Polly.JS and nock store a compressed body as a list of chunks, in hexadecimal or base64."""
    for decode in (bytes.fromhex, b64decode):
        with suppress(ValueError, TypeError):
            return b"".join(map(decode, chunks))
    return None


def _unpacked(data: bytes) -> bytes:
    if data.startswith(_ZLIB):
        try:
            data = zlib.decompressobj().decompress(data, MAX_BODY_BYTES + 1)
        except zlib.error as error:
            raise ValueError(error) from None
    elif not forms.is_plain(data):
        data = forms.decoded(io.BytesIO(data), MAX_BODY_BYTES + 1)[0]
    if len(data) > MAX_BODY_BYTES:
        raise ValueError("it is over the limit")
    return data
