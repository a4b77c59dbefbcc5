"""Merging the patches that one `write` makes of the same row.

A row may hold parts of two messages, such as a call and its result. A host then patches it once for each, both times
starting from the row as it was read. Written one after the other, the second patch would find the row changed.
"""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.errors import Declined
from convdoctor.model.changes import Patch, RowPatch
from convdoctor.stores.view import View
from convdoctor.stores.writer import changed_columns, differ


def merged_by_row(view: View, patches: Sequence[Patch]) -> list[Patch]:
    """Return the patches with one for each stored row. Raises `Declined` if two of them conflict."""
    merged: dict[int, Patch] = {}
    latest: dict[object, int] = {}
    for index, patch in enumerate(patches):
        merged[index] = patch
        if not isinstance(patch, RowPatch) or not (row := patch.before or patch.after):
            continue
        table = view.databases[patch.address].tables[patch.table]
        if not table.key:
            continue
        name = (patch.address, patch.table, table.key_of(row))
        earlier = merged[latest[name]] if name in latest else None
        if not isinstance(earlier, RowPatch) or not earlier.before or not patch.before or patch.before == earlier.after:
            latest[name] = index  # This is the first patch of the row, or it starts where the last one ended.
        elif patch.after is None and earlier.after is not None:
            del merged[latest[name]]  # The delete keeps its place, after those of the rows that refer to this one.
            merged[index] = _merged(earlier, patch)
            latest[name] = index
        else:
            del merged[index]
            merged[latest[name]] = _merged(earlier, patch)
    return list(merged.values())


def _merged(first: RowPatch, second: RowPatch) -> RowPatch:
    one, other = changed_columns(first), changed_columns(second)
    before = {**(first.before or {}), **(second.before or {})}
    note = first.note or second.note
    if first.after is None or second.after is None:
        if any(value is not None for value in (one | other).values()):
            raise Declined(f"a row of {first.table} would be both deleted and given a new value")
        return first._replace(before=before, after=None, note=note)
    for column in one.keys() & other.keys():
        if differ(one[column], other[column]):
            raise Declined(f"a row of {first.table} would get two different values of {column}")
    return first._replace(before=before, after=before | one | other, note=note)
