"""Decoding JSON cells and turning changes into row patches, for hosts that keep one message in each row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from convdoctor.model.changes import Change, ChangeTree, Cut, Moved, RowPatch, by_record
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json
from convdoctor.stores.database import Database, Row, RowRecord, cell_bytes, like_cell
from convdoctor.stores.ordering import PlannedRow, Reordering
from convdoctor.syntax import sqlite_jsonb
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import Style, dumps, loads, try_loads, why_invalid


class RowCodec(Protocol):
    """Encodes a message into a row's columns."""

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        """Return the columns that these changes give new values."""

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        """Return all columns of a new row. `message` may hold `Moved` values."""


class JsonColumn:
    """The message is JSON text in one column."""

    def __init__(self, column: str) -> None:
        self.column = column

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        return {self.column: edited_cell(record.row[self.column], tree)}

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        cell = neighbour.row[self.column]
        return {**neighbour.row, self.column: like_cell(cell, dumps(message, Style.of(cell_bytes(cell))))}


def edited_cell(cell: str | bytes, tree: ChangeTree) -> str | bytes:
    return like_cell(cell, JsonText(cell_bytes(cell)).rewritten(tree))


def row_patches(
    reordering: Reordering, rows: Sequence[Row], changes: Sequence[Change], codec: RowCodec
) -> list[RowPatch]:
    """Turn changes into row patches. `rows` are all of the conversation's, in order. A moved message keeps its row."""
    entries = {id(r.row): (r, entry) for r, entry in by_record(changes).items() if isinstance(r, RowRecord)}
    wanted: list[PlannedRow] = []
    for row in rows:
        if id(row) not in entries:
            wanted.append(PlannedRow(row, {}))
            continue
        record, (tree, before, after) = entries[id(row)]
        own = [] if tree.cut else [PlannedRow(row, codec.edited(record, tree) if tree.edited else {})]
        wanted += [_spawned(record, value, codec) for value in before]
        wanted += own
        wanted += [_spawned(record, value, codec) for value in after]
    return reordering.patches(rows, wanted)


def _spawned(neighbour: RowRecord, value: Json, codec: RowCodec) -> PlannedRow:
    if isinstance(value, Moved) and isinstance(value.record, RowRecord):
        return PlannedRow(value.record.row, {})
    return PlannedRow(None, codec.created(neighbour, value))


def unreadable_row(
    record: RowRecord, problem: str, effect: Effect, patches: Callable[[], Sequence[RowPatch]]
) -> Damage:
    """Describe a row that cannot be decoded as damage. `patches` takes it out, and may decline."""
    fix = Fix("move the row to the quarantine", lambda: [Mend(patches())])
    return Damage("unreadable", effect, record.locate(), problem, fix)


def json_records(
    database: Database,
    table: str,
    column: str,
    rows: Sequence[Row],
    is_record: Callable[[Json], bool],
    effect: Effect,
    patches: Callable[[Sequence[Change]], Sequence[RowPatch]],
) -> tuple[list[RowRecord], list[Damage]]:
    """Return the rows whose JSON the host can load, and damage for the others. `patches` makes a change to them."""
    records, damage = [], []
    for row in rows:
        record, problem = decoded_row(database, table, column, row)
        if not problem and is_record(record.value):
            records.append(record)
            continue
        outcome = "the conversation does not load" if effect == "fatal" else "the host skips it"
        removal = partial(patches, [Cut(record, ())])
        damage.append(
            unreadable_row(record, f"{problem or 'this row is not a message'}, so {outcome}", effect, removal)
        )
    return records, damage


def decoded_row(database: Database, table: str, column: str, row: Row) -> tuple[RowRecord, str | None]:
    """Return the record of a JSON cell. If it cannot be decoded, its value is None and the reason comes with it."""
    try:
        return RowRecord(database, table, row, loads(row[column]), column), None
    except (ValueError, TypeError) as error:
        reason = why_invalid(error) if isinstance(error, ValueError) else "it is not text"
        return RowRecord(database, table, row, None, column), f"this row is not valid JSON ({reason})"


def json_in(cell: object) -> Json:
    """Return the object or list that the cell holds as text or as SQLite's JSONB, or else None."""
    if isinstance(cell, str) and not cell[:20].lstrip().startswith(("{", "[")):
        return None
    value = try_loads(cell)
    if value is None and isinstance(cell, bytes):
        value = from_jsonb(cell)
    return value if isinstance(value, dict | list) else None


def from_jsonb(cell: bytes) -> Json:
    with suppress(ValueError):
        return loads(sqlite_jsonb.to_text(cell))
    return None
