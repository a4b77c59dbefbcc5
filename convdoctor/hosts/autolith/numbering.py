"""Checking and repairing sequence numbers, which must count up from the segment's first number without a gap."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from convdoctor.errors import Declined
from convdoctor.hosts.autolith.records import Parsed, tombstone
from convdoctor.hosts.autolith.segment import parsed_at
from convdoctor.model.changes import BytePatch
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Location
from convdoctor.stores.source import Source

Numbered: TypeAlias = tuple[int, int, int | None]
"""A record's start offset, end offset and sequence number."""

_WIDEST_GAP = 100_000


class Numbering:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.records: list[Numbered] = []
        self.copies: list[Numbered] = []
        self._by_number: dict[int | None, Numbered] = {}

    def add(self, record: Numbered) -> bool:
        """Note a record. Return False if it is an exact copy of an earlier one."""
        first = self._by_number.setdefault(record[2], record)
        is_copy = (
            first is not record and record[2] is not None and _raw(self.source, first) == _raw(self.source, record)
        )
        (self.copies if is_copy else self.records).append(record)
        return not is_copy

    def _damage(self, start: int, problem: str, cure: str, patches: Callable[[], list[BytePatch]]) -> Damage:
        location = Location(self.source.name, self.source.line_at(start))
        return Damage("sequence", "fatal", location, problem, Fix(cure, lambda: [Mend(patches())]))

    def damage(self, expected: int) -> Iterator[Damage]:
        """Report the faults in the numbering. `expected` is the number that the segment starts at."""
        source = self.source
        records = self.records
        for copy in self.copies:
            problem = f"record {copy[2]} is stored twice"
            yield self._damage(copy[0], problem, "drop this identical copy", partial(_dropped, source, copy))
        for index, record in enumerate(records):
            start, _, number = record
            if number == expected:
                expected += 1
                continue
            is_last = index + 1 == len(records)
            following = None if is_last else records[index + 1][2]
            has = "no number" if number is None else f"the number {number}"
            problem = f"the record has {has} where {expected} is expected"
            may_follow_gap = expected < (number or 0) <= expected + _WIDEST_GAP
            is_only_wrong_number = following == expected + 1 or (is_last and not may_follow_gap)
            if is_only_wrong_number:
                renumber = partial(_renumbered, source, [record], expected)
                yield self._damage(start, problem, f"number it {expected}", renumber)
                expected += 1
            elif number is not None and number > expected and (following is None or following > expected):
                gone = f"record {expected} is" if number == expected + 1 else f"records {expected} to {number - 1} are"
                fill = partial(_filled, source, record, range(expected, number))
                yield self._damage(start, f"{gone} missing", "fill the gap with tombstones", fill)
                expected = number + 1
            else:
                renumber = partial(_renumbered, source, records[index:], expected)
                yield self._damage(start, problem, "renumber the records from here on", renumber)
                return


def _raw(source: Source, record: Numbered) -> bytes:
    return source.read(record[0], record[1] - record[0])


def _line_ending(source: Source, end: int) -> bytes:
    behind = source.read(end, 2)
    return next((ending for ending in (b"\r\n", b"\n") if behind.startswith(ending)), b"")


def _dropped(source: Source, record: Numbered) -> list[BytePatch]:
    return [BytePatch(source.address, record[0], _raw(source, record) + _line_ending(source, record[1]), b"")]


def _filled(source: Source, record: Numbered, gap: range) -> list[BytePatch]:
    if gap.stop - gap.start > _WIDEST_GAP:
        raise Declined("the gap is too wide to be records that were deleted")
    time = parsed_at(source, *record[:2]).integer("TIME")
    ending = _line_ending(source, record[1]) or b"\n"
    return [BytePatch(source.address, record[0], b"", b"".join(tombstone(number, time) + ending for number in gap))]


def _renumbered(source: Source, records: Sequence[Numbered], first: int) -> list[BytePatch]:
    patches: list[BytePatch] = []
    for number, (start, end, old) in enumerate(records, first):
        record = parsed_at(source, start, end)
        if len(records) > 1 and _refers_to_numbers(record):
            raise Declined(f"a :{record.kind} record refers to the sequence numbers that would have to change")
        if old != number:
            after = record.with_value("SEQ", b"%d" % number).raw
            patches.append(BytePatch(source.address, start, record.raw, after, "renumbered" if patches else ""))
    return patches


def _refers_to_numbers(record: Parsed) -> bool:
    return any(key.endswith(("-SEQ", "-SEQUENCE")) for key in record.fields)
