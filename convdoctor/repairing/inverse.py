"""The patches that take a run back, fitted to what its stores hold now."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from convdoctor.errors import Declined, StoreChanged, UnreadableStore
from convdoctor.journal.run import Target
from convdoctor.model.changes import BytePatch, RowPatch
from convdoctor.stores.database import Database, cell_bytes, like_cell
from convdoctor.stores.file_writer import digest, guard_of
from convdoctor.stores.source import Source
from convdoctor.stores.writer import changed_columns
from convdoctor.syntax.jsonmerge import lines_without_change, without_change


def for_file(
    source: Source,
    target: Target,
    patches: Sequence[BytePatch],
    applied: Collection[int],
    wanted: Collection[int],
    notes: list[str],
) -> list[BytePatch]:
    """Invert the `wanted` patches of a file. `applied` are those of the run's `patches` that are still in it."""
    offsets, shift = [], 0
    for index, patch in enumerate(patches):
        offsets.append(patch.offset + shift)
        shift += len(patch.after) - len(patch.before) if index in applied else 0
    placed = [patch._replace(offset=offset) for patch, offset in zip(patches, offsets, strict=True)]
    if not _is_as_left(source, target, [patch for index, patch in enumerate(placed) if index not in applied]):
        return _by_values(source, target, [patch for index, patch in enumerate(patches) if index in wanted])
    inverse = [BytePatch(p.address, p.offset, p.after, p.before) for index, p in enumerate(placed) if index in wanted]
    ends_file = len(patches) - 1 in wanted and target.facts["guard"][0] == target.facts["size"]
    if (
        ends_file
        and inverse[-1].offset + len(inverse[-1].before) < source.size
        and _would_join_next(source, inverse[-1])
    ):
        inverse.pop()
        notes.append(f"{source.name}: its cut-off end stays in the quarantine, since turns now follow it.")
    return inverse


def matches_guard(source: Source, target: Target) -> bool:
    """Tell whether the content is what the run made of it, up to the end of its last patch."""
    end, guard = target.facts["guard"]
    return bool(source.size >= end and guard_of(source, end) == guard)


def _is_as_left(source: Source, target: Target, undone: Sequence[BytePatch]) -> bool:
    """Tell whether the run's offsets still hold, but for its patches that have been undone already."""
    try:
        source.patch(undone)
        length, expected = target.facts.get("line_after", (0, digest([])))
        return matches_guard(source, target) and digest([source.read(target.facts["guard"][0], length)]) == expected
    except StoreChanged:
        return False
    finally:
        source.lay(None)


def _would_join_next(source: Source, last: BytePatch) -> bool:
    """Tell whether putting back an end without a line break would run it into the first record added since."""
    old_end = last.after[-1:] or source.read(max(last.offset - 1, 0), 1)
    return old_end != b"\n" and source.read(last.offset + len(last.before), 1) not in (b"\r", b"\n")


def _by_values(source: Source, target: Target, patches: Sequence[BytePatch]) -> list[BytePatch]:
    """Undo by comparing values with the backup. Some hosts save a file whole, so the offsets no longer hold."""
    if not target.backup or not Path(target.backup).exists():
        raise StoreChanged(source.name, "the file has been rewritten since, and there is no backup to compare it with")
    with suppress(UnreadableStore, Declined), closing(Source(target.backup, target.backup)) as backup:
        old = backup.whole()
        backup.patch(patches)
        changed, current = backup.whole(), source.whole()
        if (document := without_change(old, changed, current)) is not None:
            return [BytePatch(source.address, source.start, current, document)]
        if lines := lines_without_change(old, changed, current):
            return [
                BytePatch(source.address, source.start + start, current[start:end], text) for start, end, text in lines
            ]
    raise StoreChanged(source.name, "the file has been rewritten since, and the repaired records cannot be found in it")


def for_database(database: Database, patches: Sequence[RowPatch], has_grown: bool) -> list[RowPatch]:
    """Invert row patches. `has_grown` says that the conversation has continued, which explains a cell that differs."""
    inverse = [patch._replace(before=patch.after, after=patch.before) for patch in reversed(patches)]
    for patch in inverse:
        table = database.tables.get(patch.table)
        if table is None:
            raise StoreChanged(database.name, f"the database has no table {patch.table} that this user can read")
        if not set(table.key) <= set(patch.before or patch.after or ()):
            raise StoreChanged(database.name, f"table {patch.table} no longer has the same key")
    return _on_grown_cells(database, inverse) if has_grown else inverse


def _on_grown_cells(database: Database, inverse: Sequence[RowPatch]) -> list[RowPatch]:
    """Fit the patches to cells that hold a whole conversation, and so have the later turns in them too."""
    fitted: list[RowPatch] = []
    latest: dict[object, Mapping[str, Any] | None] = {}
    for patch in inverse:
        table = database.tables[patch.table]
        if patch.before and patch.after and not changed_columns(patch).keys() & table.key:
            key = table.key_of(patch.before)
            row = latest.get((table.name, key)) or database.first(table.name, dict(zip(table.key, key, strict=True)))
            if row and (values := _restored_cells(patch, row)) is not None:
                patch = database.update(table.name, row, values)
                latest[table.name, key] = patch.after
        fitted.append(patch)
    return fitted


def _restored_cells(patch: RowPatch, row: Mapping[str, Any]) -> dict[str, Any] | None:
    values = changed_columns(patch)
    for column, old in values.items():
        cells = (old, (patch.before or {}).get(column), row.get(column))
        if cells[1] != cells[2]:
            texts = [cell_bytes(cell) for cell in cells if isinstance(cell, str | bytes)]
            if len(texts) < 3 or (restored := without_change(*texts)) is None:
                return None
            values[column] = like_cell(cells[2], restored)
    return values
