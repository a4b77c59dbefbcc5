"""Diagnosing the parts of a segment that do not parse, and keeping what can be kept without guessing."""

from __future__ import annotations

import re
from typing import NamedTuple

from convdoctor.errors import Declined
from convdoctor.hosts.autolith.records import (
    IRREPLACEABLE,
    ITEM_KINDS,
    Misshapen,
    Parsed,
    as_record,
    item_record,
    parse,
    try_parse,
)
from convdoctor.model.conversation import DamageKind, Effect
from convdoctor.syntax import sexp
from convdoctor.syntax.jsontext import try_loads
from convdoctor.syntax.sexp import Unfinished, Unreadable
from convdoctor.syntax.sexp_edit import with_plain_strings

_OPENING = rb"(?i)\(:([\w-]+)\s+:SEQ\s+(\d{1,18})(?:\s+:TIME\s+(\d{1,18}))?"
_WIRE = rb'(?is):WIRE-JSON\s+(?:#A\(\(\d+\)\s+BASE-CHAR\s+\.\s+)?("[^"\\]*+(?>(?:\\.[^"\\]*+)*)")'
_PADDING = b"\0 \t\r\n"
_MOST_WORK = 2_000_000
"""Trying a bracket after each token costs one parse per token, so at most this many bytes are parsed in total."""


class Fault(NamedTuple):
    start: int
    end: int
    kind: DamageKind
    effect: Effect
    message: str
    cure: str | None = None
    """It completes "repair would …", and is None if there is no safe repair."""
    replacement: bytes = b""
    mended: Parsed | None = None
    """The replacement, parsed."""


def flaw_in(record: Parsed, start: int) -> Fault | None:
    """Find what stops the host on a record that is otherwise complete."""
    raw = record.raw
    end = start + len(raw)
    decodable = raw.decode("utf-8", "replace").encode()
    if decodable == raw and not record.form.miscounted:
        return None
    mended = parse(with_plain_strings(decodable))
    if decodable != raw:
        problem = "the record holds bytes that are not UTF-8"
        cure = "put U+FFFD in their place"
        return Fault(start, end, "encoding", "fatal", problem, cure, mended.raw, mended)
    problem = "a string written as #A((length) BASE-CHAR …) does not have the stated length, or is not ASCII"
    return Fault(start, end, "malformed", "fatal", problem, "write it as an ordinary string", mended.raw, mended)


def salvage(
    data: bytes, start: int, base: int, error: Unreadable, final: bool, before: bytes, last: int | None
) -> Fault | None:
    """Describe the fault at `start` in the window `data`, or return None if it runs past the window.

    `base` is the window's offset in the file, and `final` says that it is the last one. `before` is the text from the
    previous record on, and `last` is that record's sequence number.
    """
    end = _next_record(data, start, last)
    if end is None and not final:
        return None
    piece = data[start:end]
    start += base
    if end is None and isinstance(error, Unfinished) and not piece.startswith(b"\0"):
        return _torn(piece, start)
    if not piece.strip(_PADDING):
        problem = "NUL bytes lie where a record should be"
        return Fault(start, start + len(piece), "encoding", "fatal", problem, "take them out")
    fault = Fault(start, start + len(piece.rstrip()), "unreadable", "fatal", f"the record {error}")
    if piece.startswith(b"("):
        return _broken_record(fault, piece, error)
    opened = try_parse(b"(" + piece.rstrip())
    return _mended(fault, "put the opening bracket back", opened) if opened else _stray(piece, start, before)


def records_in(piece: bytes) -> int:
    """Estimate how many records an unreadable piece of the file stands for.

    Outside strings, Autolith indents every line of a record but the first. So each line counts that follows the last
    string and is not indented, unless a string is still open.
    """
    *earlier, tail = re.sub(rb"(?s)\\.", b"", piece).split(b'"')
    is_in_string = len(earlier) % 2 == 1
    return 1 if is_in_string else 1 + len(re.findall(rb"\n[^\s\0);]", tail))


def _broken_record(fault: Fault, piece: bytes, error: Unreadable) -> Fault:
    """Choose the repair that keeps most of a record that opens properly but does not parse."""
    if isinstance(error, Unfinished):
        problem = "the record is never closed: Autolith ignores all that follows, and deletes it at its next write"
        fault = fault._replace(kind="unclosed", message=problem)
    elif isinstance(error, Misshapen):
        fault = fault._replace(kind="malformed")
    body = piece.rstrip()
    if closed := _with_missing_bracket(body):
        return _mended(fault, "put the closing bracket back", closed)
    if isinstance(error, Misshapen) and (paired := try_parse(body[:-1] + b" NIL)")):
        return _mended(fault, "give its last key the value NIL", paired)
    if rebuilt := _rebuilt(body):
        return _mended(fault, "rebuild the record around its item, which is intact", rebuilt)
    if _is_irreplaceable(body):
        return fault
    return fault._replace(end=fault.start + len(piece), cure="move the record to the quarantine")


def _mended(fault: Fault, cure: str, record: Parsed) -> Fault:
    return fault._replace(cure=cure, replacement=record.raw, mended=record)


def _is_irreplaceable(piece: bytes) -> bool:
    kind = re.match(rb"\(:([\w-]+)", piece)
    return bool(kind and kind[1].upper().decode() in IRREPLACEABLE)


def _next_record(data: bytes, start: int, last: int | None) -> int | None:
    """Find where the next real record begins.

    A string can quote a whole record, but then all its quotes are escaped, and its sequence number seldom fits.
    """
    for found in re.compile(_OPENING).finditer(data, start + 1):
        sequence = int(found[2])
        at_line_start = data[found.start() - 1] in b"\n\0"
        seems_next = at_line_start and sequence - (last or 0) in (1, 2)
        if not at_line_start and (last is None or sequence <= last):
            continue  # A header holds copies of earlier records.
        try:
            record = as_record(data, sexp.read(data, found.start()))
        except Unreadable:
            if seems_next and last is not None and _quotes_are_bare(data, found.end()):
                return found.start()
            continue
        text = data[found.start() : record.form.root.end]
        is_real = _quotes_are_bare(text, 0) if b'"' in text else seems_next
        if is_real:
            return found.start()
    return None


def _quotes_are_bare(data: bytes, offset: int) -> bool:
    quote = data.find(b'"', offset)
    return quote > 0 and data[quote - 1] != ord("\\") and data[quote + 1 : quote + 3] not in (b" :", b"\n ")


def _torn(piece: bytes, start: int) -> Fault:
    fault = Fault(start, start + len(piece), "torn", "lossy", "the file ends inside this record, which Autolith drops")
    if piece.decode("utf-8", "replace").encode() != piece:
        fault = fault._replace(effect="fatal", message="the file ends inside a character, so Autolith cannot load it")
    whole = try_parse(piece.rstrip() + b")")
    if whole and whole.kind in ITEM_KINDS and whole.text("WIRE-JSON"):
        return fault._replace(cure="put the closing bracket back", replacement=whole.raw + b"\n")
    return fault if _is_irreplaceable(piece) else fault._replace(cure="move the fragment to the quarantine")


def _stray(piece: bytes, start: int, before: bytes) -> Fault:
    """Describe text between records. It may be the rest of a record that an extra bracket closed early."""
    record = before.rstrip()
    joined = record[:-1] + before[len(record) :] + piece
    if piece.strip(b")" + _PADDING) and record.endswith(b")") and try_parse(joined):
        problem = "an extra closing bracket ends the record early"
        at = start - len(before)
        return Fault(at, start + len(piece), "unreadable", "fatal", problem, "take the bracket out", joined)
    fault = Fault(start, start + len(piece), "unreadable", "fatal", "there is text that belongs to no record")
    kept = b"" if before.endswith(b"\n") or not before else piece[len(piece.rstrip()) :]
    if not piece.strip(b")" + _PADDING):
        return fault._replace(message="there is an extra closing bracket", cure="take it out", replacement=kept)
    return fault._replace(cure="move it to the quarantine", replacement=kept) if before else fault


def _with_missing_bracket(body: bytes) -> Parsed | None:
    """Add one closing bracket, if there is exactly one place where that gives a valid record."""
    ends = sexp.token_ends(body)
    if len(ends) * len(body) > _MOST_WORK:
        record = try_parse(body + b")")
        is_flat = record and not any(isinstance(node.value, list) for node in record.fields.values())
        return record if is_flat else None
    records = list(filter(None, map(try_parse, {body[:end] + b")" + body[end:] for end in ends})))
    return records[0] if len(records) == 1 else None


def _rebuilt(body: bytes) -> Parsed | None:
    opening = re.match(_OPENING, body)
    wires = re.findall(_WIRE, body)
    if not opening or opening[1].upper().decode() not in ITEM_KINDS or len(wires) != 1:
        return None
    wire = sexp.unquoted(wires[0])
    if not isinstance(item := try_loads(wire), dict):
        return None
    try:
        return parse(item_record(item, int(opening[2]), int(opening[3] or 0) or None, wire))
    except Declined:
        return None
