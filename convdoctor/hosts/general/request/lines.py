"""Refusing a log whose lines are not all records of one kind."""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.errors import NotUnderstood, not_understood
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonlines import Salvage

UNREADABLE = "unreadable lines"
"""The conversation that stands for lines which cannot be told to belong to any other."""


def check_damage(place: str, damaged: Sequence[tuple[LineRecord, Salvage]], total: int) -> None:
    """Lines that are not JSON by design must not be taken for damage and cut out."""
    lost = [record for record, damage in damaged if not damage.records and damage.kind != "encoding"]
    end = None
    for record in lost:
        adjoins = end is not None and record.offset - end < 8
        if adjoins and not re.match(rb'\0*\{\s*"', record.raw):
            line = record.source.line_at(record.offset)
            advice = "Put each message on a line of its own, then scan it again."
            raise not_understood(f"{place}:{line}", "a record seems to run over several lines", advice)
        end = record.offset + record.length
    if len(lost) > 1 and 2 * len(lost) > total:
        raise not_understood(place, f"{len(lost)} of its {total} lines are not JSON", "Restore it from a backup.")


def mixed_lines(place: str, record: LineRecord, expected: str) -> NotUnderstood:
    line = record.source.line_at(record.offset)
    return not_understood(place, f"the lines are of mixed kinds: line {line} is not {expected}")
