"""What can be read from a damaged line of a JSON log, without guessing."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from convdoctor.syntax.jsonspans import end_of_value
from convdoctor.syntax.jsontext import loads, why_invalid

_PADDING = r"[\0\ufeff \t\r\n]*"
"""It is slow to compile, and most scans meet no damaged line."""


class Salvage(Struct, frozen=True):
    kind: Literal["unreadable", "torn", "joined", "encoding"]
    problem: str
    """Completes "the line …"."""
    records: list[bytes]
    """The whole JSON objects on the line. Bytes that are not UTF-8 have become U+FFFD."""


def salvage(line: bytes, error: ValueError) -> Salvage:
    """Explain a line that `loads` refused with `error`."""
    text = line.decode("utf-8", "replace")
    records, complete = _objects(text)
    if not records:
        if not line.strip(b"\0 \t\r\n"):
            return Salvage("encoding", "holds only NUL bytes", [])
        if not line.endswith(b"\n") and line.lstrip().startswith(b"{"):
            return Salvage("torn", "is cut off: the file ends inside it", [])
        return Salvage("unreadable", f"is not JSON ({why_invalid(error)})", [])
    if not complete:
        return Salvage("joined", "holds a whole record joined to a broken one", records)
    if len(records) > 1:
        between = "only carriage returns" if "}\r{" in text else "no line break"
        return Salvage("joined", f"holds {len(records)} records with {between} between them", records)
    stray = "NUL bytes" if "\0" in text else "a byte order mark" if text.startswith("\ufeff") else None
    return Salvage("encoding", f"has {stray} beside its record" if stray else "is not valid UTF-8", records)


def _objects(text: str) -> tuple[list[bytes], bool]:
    """Return the objects that lead the line, and whether nothing else is on it."""
    records: list[bytes] = []
    offset = 0
    pattern = re.compile(_PADDING)
    while (padding := pattern.match(text, offset)) and (offset := padding.end()) < len(text):
        try:
            end = end_of_value(text, offset)
            if not isinstance(loads(text[offset:end]), dict):
                return records, False
        except ValueError:
            return records, False
        records.append(text[offset:end].encode())
        offset = end
    return records, True


def appended_record(line: bytes, opening: bytes) -> bytes | None:
    """Return the whole record that a host appended to a torn line, given the bytes that its records begin with."""
    body, start = line.rstrip(), len(line)
    for _ in range(64):  # each try parses the rest of the line
        start = body.rfind(opening, 1, start)
        if start < 0:
            break
        try:
            loads(body[start:])
        except ValueError:
            continue
        return body[start:]
    return None
