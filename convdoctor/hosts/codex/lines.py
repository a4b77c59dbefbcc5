"""Lines that Codex cannot parse: how they affect it, and which records can be recovered from them."""

from __future__ import annotations

import codecs
import re

import orjson

from convdoctor.model.changes import Cut, Put
from convdoctor.model.conversation import Damage, DamageKind, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.stores.source import Source
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonlines import appended_record, salvage
from convdoctor.syntax.jsontext import try_loads

_SURROGATE_ESCAPES = rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})"
_DISPLAY_RECORD = rb'"type": ?"(event_msg|turn_context|world_state|token_usage_record)"'
_SENT_RECORD = rb'"type": ?"response_item"'
_BOUNDARY = rb'"type": ?"(compacted|thread_rolled_back)"'


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _without_lone_surrogates(line: bytes) -> bytes:
    return re.sub(_SURROGATE_ESCAPES, lambda found: b"\\ufffd" if found[1] else found[0], line)


def whole_records(line: bytes) -> list[bytes]:
    """Recover the records on a damaged line. Invalid UTF-8 is dropped, not replaced, so that no record grows."""
    line = _without_lone_surrogates(line.decode("utf-8", "ignore").encode())
    records = salvage(line, ValueError()).records
    last = appended_record(line, b'{"timestamp"')
    if last and last not in records and "payload" in try_loads(last):
        records = [*records, last]
    return [record for record in records if _parses(record)]


def _parses(record: bytes) -> bool:
    try:
        orjson.loads(record)
    except orjson.JSONDecodeError:
        return False
    return True


def moves_boundary(line: bytes) -> bool:
    """Tell whether the line is a compaction or a rollback. Recovering one takes content out of the request."""
    return re.search(_BOUNDARY, line) is not None


def line_damage(source: Source, offset: int, line: bytes, error: ValueError, effect: Effect | None = None) -> Damage:
    """Describe a damaged line. Give `effect` if the line's position decides it.

    The record's value is the line's bytes, which is what the diff shows.
    """
    record = LineRecord(source, offset, len(line), line)
    records = whole_records(line)
    kind, problem = _diagnosis(line, error, records)
    if not is_utf8(line):
        effect = "fatal"
        has_other_fault = kind in ("torn", "joined")
        problem = f"{problem}, and is not valid UTF-8" if has_other_fault else "is not valid UTF-8"
    effect = effect or ("lossy" if _may_hold_history(line) else "harmless")
    outcome = "Codex cannot resume the thread" if effect == "fatal" else "Codex skips it"
    if kind == "torn" and effect == "lossy":
        outcome = "Codex skips it, and before 0.177 loses the next prompt with it"

    shortens_history = effect != "fatal" and any(map(moves_boundary, records))
    fix = None if shortens_history else _line_fix(record, kind, records)
    return Damage(kind, effect, record.locate(), f"the line {problem}, so {outcome}", fix)


def _line_fix(line: LineRecord, kind: DamageKind, records: list[bytes]) -> Fix:
    if not records:
        return Fix("move the line to the quarantine", [Mend(changes=[Cut(line, ())])])
    mend = Mend(changes=[Put(line, (), line.ending.join(records))])
    if kind == "joined":
        return Fix("give each whole record a line of its own", [mend])
    return Fix("mend the encoding and keep the record", [mend])


def _diagnosis(line: bytes, error: ValueError, records: list[bytes]) -> tuple[DamageKind, str]:
    if try_loads(line) is not None:
        if records:
            return "encoding", "holds half a surrogate pair"
        return "unreadable", "holds a number that is not JSON"
    found = salvage(line, error)
    if records and not found.records:
        return "joined", "holds a whole record joined to a broken one"
    return found.kind, found.problem


def _may_hold_history(line: bytes) -> bool:
    if re.search(_SENT_RECORD, line) or moves_boundary(line) or b"\0" in line:
        return True
    return b'"' in line and not re.search(_DISPLAY_RECORD, line)


def undecodable_lines(source: Source, end: int) -> list[Damage]:
    """Find lines that are not UTF-8 before `end`. Codex refuses the file for those, even if they are never sent."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for chunk in source.chunks(end):
            decoder.decode(chunk)
    except UnicodeDecodeError as error:
        lines = ((offset, line) for offset, line in source.lines() if offset < end and not is_utf8(line))
        return [line_damage(source, offset, line, error) for offset, line in lines]
    return []
