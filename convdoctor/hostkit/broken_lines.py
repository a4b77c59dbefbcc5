"""Reading a JSON log in which a record may be spread over several lines, or appended to a torn one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.hostkit.json_log import line_damage, read_lines
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix
from convdoctor.stores.source import Source
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonlines import Salvage, appended_record
from convdoctor.syntax.jsontext import try_loads

_RECORD = re.compile(rb'[\0\s]*\{"\w+"\s*:')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

Line = tuple[LineRecord, Salvage | None]


def read_broken_lines(source: Source, opening: bytes) -> Iterator[Line]:
    """Yield lines as `read_lines` does, but join those of one record. `opening` is how the host begins each record."""
    run: list[Line] = []
    for record, found in read_lines(source):
        if run and _RECORD.match(record.raw):
            yield from _rejoined(run)
            run = []
        if found and (last := appended_record(record.raw, opening)) and last not in found.records:
            problem = "holds a whole record that was appended to a torn one"
            yield from _rejoined(run)
            yield record, Salvage("joined", problem, [*found.records, last])
            run = []
        elif run or (found and not found.records):
            run.append((record, found))
        else:
            yield record, found
    yield from _rejoined(run)


def _rejoined(run: list[Line]) -> list[Line]:
    if not run:
        return run
    first, last = run[0][0], run[-1][0]
    whole = LineRecord(first.source, first.offset, last.offset + last.length - first.offset, None)
    text = with_escaped_breaks(whole.raw).translate(None, b"\r\n")
    if not isinstance(try_loads(text), dict):
        return run
    problem = f"begins a record that is spread over {len(run)} lines" if run[1:] else "has a raw control character"
    return [(whole, Salvage("unreadable", problem, [text]))]


def broken_line_damage(record: LineRecord, found: Salvage, effect: Effect, consequence: str) -> Damage:
    """Describe a broken line as damage. `consequence` says what the host does with the line."""
    damage = line_damage(record, found, effect)
    if found.kind == "unreadable" and found.records and (fix := damage.fix):
        damage = damage._replace(fix=Fix("put the record on one line, with its line breaks escaped", lambda: fix.edits))
    return damage._replace(message=f"{damage.message}; {consequence}")


def with_escaped_breaks(text: bytes) -> bytes:
    """Return JSON text with the raw line breaks and tabs inside its strings escaped."""

    def escaped(string: re.Match[bytes]) -> bytes:
        return string[0].replace(b"\n", rb"\n").replace(b"\r", rb"\r").replace(b"\t", rb"\t")

    return _STRING.sub(escaped, text)
