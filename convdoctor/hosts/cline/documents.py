"""Reads Cline's JSON files, and finds the fix for one that Cline cannot load."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from convdoctor.hostkit.broken_lines import with_escaped_breaks
from convdoctor.hostkit.json_log import parsed_document
from convdoctor.model.changes import BytePatch, Change, Cut, Put
from convdoctor.model.conversation import Damage, DamageKind, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Location, Record, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord
from convdoctor.support.phrases import count
from convdoctor.syntax.jsonspans import end_of_value
from convdoctor.syntax.jsontext import try_loads, why_invalid

_MESSAGE_LIST = re.compile(r'"messages"\s*:\s*\[')
_NEXT_MESSAGE = re.compile(r"\s*,?\s*(?=\{)")


class _Rescue(NamedTuple):
    kind: DamageKind
    problem: str
    fix_description: str
    text: bytes
    """The whole file after the fix."""


def document_or_damage(source: Source, effect: Effect, consequence: str) -> DocumentRecord | Damage:
    """Parse the file, or else describe its damage. `consequence` says what Cline does with an unreadable file."""
    raw = source.whole()
    try:
        return parsed_document(source, raw)
    except ValueError as error:
        why = f"is not JSON ({why_invalid(error)})" if raw.strip(b"\0 \r\n") else "is empty or holds only NUL bytes"
    if not (rescue := _rescue(raw)):
        message = f"{consequence}. It {why}; copy it elsewhere, then mend it or restore it from a backup"
        return Damage("unreadable", effect, Location(source.name, 1), message)
    fix = Fix(rescue.fix_description, lambda: [Mend([_patch(source, raw, rescue.text)])])
    return Damage(rescue.kind, effect, Location(source.name, 1), f"{consequence}. It {rescue.problem}", fix)


def malformed_messages(document: Record) -> Iterator[Damage]:
    problem = "this message's content is neither text nor a list, so every turn fails before its request is sent"
    for index, message in enumerate(document.value["messages"]):
        content = dig(message, ("content",))
        if isinstance(content, str | list):
            continue
        path = ("messages", index)
        change: Change
        if content is None:
            description = "move the message to the quarantine"
            change = Cut(document, path)
        elif dig(content, ("type",)):
            description = "put the content in a list"
            change = Put(document, (*path, "content"), [content])
        else:
            description = "store the content as text"
            change = Put(document, (*path, "content"), to_text(content))
        yield Damage("malformed", "fatal", document.locate(path), problem, Fix(description, [Mend(changes=[change])]))


def _patch(source: Source, before: bytes, after: bytes) -> BytePatch:
    """Start the patch at the first line that differs, which keeps the diff and the quarantine small."""
    same = 0
    for old, new in zip(before.splitlines(keepends=True), after.splitlines(keepends=True), strict=False):
        if old != new:
            break
        same += len(old)
    return BytePatch(source.address, source.start + same, before[same:], after[same:])


def _rescue(raw: bytes) -> _Rescue | None:
    body = raw.strip(b"\0")
    if body != raw and try_loads(body):
        return _Rescue("encoding", "has NUL bytes before or after its JSON", "remove the NUL bytes", body)
    if try_loads(escaped := with_escaped_breaks(body)):
        return _Rescue("encoding", "has raw line breaks or tabs inside a string", "escape them", escaped)
    text = body.rstrip(b"\0 \r\n").decode("utf-8", "replace")
    if try_loads(text):
        return _Rescue("encoding", "is not valid UTF-8", "replace the invalid bytes with U+FFFD", text.encode())
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            description = "move the stray bytes to the quarantine"
            return _Rescue("joined", "has stray bytes after its JSON", description, text[: error.pos].encode())
        # If the file ends inside `false` or an escape, the parser reports the position where that token began.
        if error.msg.startswith("Unterminated") or len(text) - error.pos < len(r"\ud83d"):
            return _closed(text)
    except (ValueError, RecursionError):
        pass
    return None


def _closed(text: str) -> _Rescue | None:
    """Close a truncated file after its last complete message."""
    opening = _MESSAGE_LIST.search(text)
    if not opening:
        return None
    end = opening.end()
    complete = 0
    while gap := _NEXT_MESSAGE.match(text, end):
        try:
            end = end_of_value(text, gap.end())
        except ValueError:
            break
        complete += 1
    closing = "\n  ]\n}\n" if "\n" in text else "]}"
    closed = (text[:end] + closing).encode()
    if not complete or not try_loads(closed):
        return None
    description = f"keep its {count(complete, 'complete message')}, and move the rest to the quarantine"
    return _Rescue("torn", "is cut off", description, closed)
