"""Changes as whole new values, for a host that builds its messages from several columns or tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from convdoctor.model.changes import Change, by_record, resolve
from convdoctor.model.records import Json, Record


class Rewrite(NamedTuple):
    """What a repair does to one record."""

    record: Record
    value: Json
    """The record's value after the repair, or None if the record is to be removed."""
    added_before: list[Json]
    """The messages to store in new records directly before it."""
    added_after: list[Json]


def rewrites(changes: Iterable[Change]) -> list[Rewrite]:
    found = []
    for record, (tree, before, after) in by_record(changes).items():
        value = None if tree.cut else tree.apply(record.value)
        found.append(Rewrite(record, value, list(map(resolve, before)), list(map(resolve, after))))
    return found
