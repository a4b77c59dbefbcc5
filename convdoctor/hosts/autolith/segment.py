"""Reading a segment record by record, with one window of the file in memory at a time."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from functools import cache

from msgspec import Struct

from convdoctor.errors import UnreadableStore
from convdoctor.hostkit.json_log import too_deep
from convdoctor.hosts.autolith.records import Parsed, as_record, parse
from convdoctor.hosts.autolith.salvage import Fault, flaw_in, salvage
from convdoctor.stores.source import Source
from convdoctor.support.limits import MAX_RECORD_BYTES, MIB
from convdoctor.syntax import sexp, sexp_skim
from convdoctor.syntax.jsontext import TooDeep

WINDOW = MIB
_NEXT_RECORD = re.compile(rb"(?<=\n)\(:[\w-]+\s+:SEQ\s", re.IGNORECASE)


class Entry(Struct, frozen=True):
    start: int
    end: int
    kind: str
    sequence: int | None
    time: int | None
    wire: bytes | None = None
    """The item's JSON, for a record that was skimmed."""
    parsed: Parsed | None = None
    """The whole record, if it was not skimmed."""
    mended: bool = False
    """`parsed` is what the record will be once its fault is repaired."""


@cache
def _ordinary_record() -> re.Pattern[bytes]:
    """Compile a pattern for nearly every record: an item with its JSON, or the usage of a successful request."""
    keyword = sexp_skim.KEYWORD
    value = sexp_skim.value_pattern
    pairs = rb"(?>(?:\s++(?!:WIRE-JSON|:IMAGES|:CONTENT-BLOCKS|:FAILURE)%b\s++%b)*)"
    wire = rb'\s++:WIRE-JSON\s++(%b)?"([^"]*+)"(?(4)\))' % sexp_skim.BASE_STRING_OPENING
    item = pairs % (keyword, value(2)) + wire + pairs % (keyword, value(0))
    usage = rb"\s++:METADATA\s++\(%b\s++\d++" % keyword + pairs % (keyword, value(5)) + rb"\)"
    opening = rb"\s*+\(:(MESSAGE|PROVIDER-ITEM|TOOL-RESULT|PROVIDER) :SEQ (\d{1,18}) :TIME (\d{1,18})"
    return re.compile(opening + rb"(?:%b|%b)\)" % (usage, item))


def entries(source: Source) -> Iterator[Entry | Fault]:
    return _Walk(source).run()


def parsed_at(source: Source, start: int, end: int) -> Parsed:
    return parse(source.read(start, end - start))


def _entry(start: int, end: int, parsed: Parsed, mended: bool = False) -> Entry:
    return Entry(start, end, parsed.kind, parsed.integer("SEQ"), parsed.integer("TIME"), None, parsed, mended)


class _Walk:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.offset = source.start
        self.last: Entry | None = None

    def run(self) -> Iterator[Entry | Fault]:
        length = WINDOW
        try:
            while self.offset < self.source.size:
                start = self.offset
                yield from self._window(length)
                length = WINDOW if self.offset > start else length * 4
                if length > MAX_RECORD_BYTES * 2:
                    place = f"{self.source.name}:{self.source.line_at(start)}"
                    cause = f"holds a record over the limit of {MAX_RECORD_BYTES // MIB} MiB"
                    raise UnreadableStore(place, cause, "Shorten or remove that record, then retry.")
        except TooDeep as error:
            raise too_deep(self.source, self.offset, error) from None

    def _window(self, length: int) -> Iterator[Entry | Fault]:
        """Read one window of the file, up to the first record or fault that runs past its end."""
        base = self.offset
        data = self.source.read(base, length)
        final = base + len(data) == self.source.size
        if not final:
            data = data[: data.rfind(b"\n") + 1]  # This way no character or token is cut.
        text = sexp_skim.masked(data) if _is_utf8(data) else b""
        has_counts = b"#A(" in text
        while True:
            yield from self._skim(text, base, has_counts)
            start = sexp.past_blank(data, self.offset - base)
            self.offset = base + start
            if start == len(data) or not (yield from self._read(data, base, start, final)):
                return

    def _skim(self, text: bytes, base: int, has_counts: bool) -> Iterator[Entry]:
        match = _ordinary_record().match
        while found := match(text, self.offset - base):
            kind, sequence, time, _, wire = found.groups()
            start = found.start(1) - 2
            end = found.end()
            if (wire is None) != (kind == b"PROVIDER") or (has_counts and not sexp_skim.counts_hold(text, start, end)):
                return
            if wire:
                wire = sexp_skim.string_bytes(wire)
            self.offset = base + end
            self.last = Entry(base + start, self.offset, kind.decode(), int(sequence), int(time), wire)
            yield self.last

    def _read(self, data: bytes, base: int, start: int, final: bool) -> Generator[Entry | Fault, None, bool]:
        fault: Fault | None
        try:
            form = sexp.read(data, start, _NEXT_RECORD)
            as_record(data, form)
            end = base + form.root.end
            parsed = parse(data[start : form.root.end])
            if (fault := flaw_in(parsed, base + start)) is None:
                self.offset = end
                self.last = _entry(base + start, end, parsed)
                yield self.last
                return True
        except sexp.Unreadable as error:
            last = self.last
            before = self.source.read(last.start, base + start - last.start) if last else b""
            fault = salvage(data, start, base, error, final, before, last.sequence if last else None)
            if fault is None:
                return False
        self.offset = fault.end
        yield fault
        if fault.mended:
            self.last = _entry(fault.start, fault.end, fault.mended, mended=True)
            yield self.last
        return True


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
