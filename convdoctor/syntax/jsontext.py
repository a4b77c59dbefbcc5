"""Reading JSON, and writing new values in the style of the text around them."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from msgspec.json import Decoder

from convdoctor.model.changes import Moved, resolve
from convdoctor.model.numbers import ExactNumber, exact_float
from convdoctor.model.records import Json
from convdoctor.support.limits import MAX_NESTING

SURROGATE = re.compile("[\ud800-\udfff]")
loads_strictly = Decoder(float_hook=exact_float).decode
"""Raises ValueError or RecursionError. What it returns holds no lone surrogate."""


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_NESTING} levels deep")


def loads(text: bytes | str) -> Json:
    """Parse what a host could have written, and keep every digit. Raises ValueError.

    msgspec refuses the lone surrogates and NaN that hosts do store. Those take the slow way, which also words errors.
    """
    try:
        return loads_strictly(text)
    except (ValueError, RecursionError):
        return loads_exactly(text)


def loads_exactly(text: bytes | str) -> Json:
    try:
        return json.loads(text.decode() if isinstance(text, bytes) else text, parse_float=exact_float)
    except RecursionError:
        raise TooDeep from None


def try_loads(text: object, default: Json = None) -> Json:
    try:
        return loads(text) if isinstance(text, bytes | str) else default
    except ValueError:
        return default


def why_invalid(error: ValueError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"byte {error.start + 1} is not UTF-8"
    if isinstance(error, json.JSONDecodeError):
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        return f"{error.msg.removesuffix(' at')} at {line}column {error.colno}"
    return str(error)


class Style(NamedTuple):
    comma: str = ","
    colon: str = ":"
    ascii: bool = False
    newline: str = ""
    """The line break and indent of the level being written; empty for JSON on one line."""
    indent: str = "  "

    @classmethod
    def of(cls, text: bytes) -> Style:
        first_key = re.search(rb'"\s*:( ?)', text[:4096])
        spaced = bool(first_key and first_key[1])
        return cls(", " if spaced else ",", ": " if spaced else ":", text.isascii())


COMPACT = Style()


def dumps(value: Json, style: Style = COMPACT) -> bytes:
    """Serialise a new value. Moved content keeps its stored bytes, and lone surrogates stay escapes."""
    if isinstance(value, Moved):
        return value.record.verbatim(value.path) or dumps(resolve(value), style)
    if isinstance(value, ExactNumber):
        return value.text.encode()
    if not value or not isinstance(value, dict | list):
        text = json.dumps(value, ensure_ascii=style.ascii)
        return SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
    inner = style._replace(newline=style.newline + style.indent) if style.newline else style
    if isinstance(value, dict):
        brackets, items = b"{}", [member(key, item, inner) for key, item in value.items()]
    else:
        brackets, items = b"[]", [dumps(item, inner) for item in value]
    comma = "," + inner.newline if style.newline else style.comma
    body = inner.newline.encode() + comma.encode().join(items) + style.newline.encode()
    return brackets[:1] + body + brackets[1:]


def member(key: str | int, value: Json, style: Style) -> bytes:
    return dumps(str(key), style) + style.colon.encode() + dumps(value, style)
