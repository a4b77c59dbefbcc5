"""The JSON in a table's cell, which is text or SQLite's binary JSONB."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from convdoctor.errors import Declined
from convdoctor.hostkit.json_rows import JsonColumn, from_jsonb
from convdoctor.model.changes import ChangeTree
from convdoctor.model.records import Json, JsonPath
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.syntax import sqlite_jsonb
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import dumps, loads


def text_of(cell: object) -> object:
    return cell.decode("utf-8", "surrogateescape") if isinstance(cell, bytes) else cell


def record_of(database: Database, table: str, row: Row, column: str) -> RowRecord:
    """Decode a cell. NULL and an empty string give None. Raise ValueError or TypeError if it holds no JSON."""
    try:
        return RowRecord(database, table, row, loads(row[column] or "null"), column)
    except ValueError:
        if isinstance(row[column], bytes) and isinstance(value := from_jsonb(row[column]), dict | list):
            return JsonbRecord(database, table, row, value, column)
        raise


class JsonbRecord(RowRecord):
    __slots__ = ()

    @property
    def blob(self) -> bytes:
        cell: bytes = self.row[self.column or ""]
        return cell

    def verbatim(self, path: JsonPath) -> bytes:
        return JsonText(sqlite_jsonb.to_text(self.blob)).at(path)


class JsonOrJsonbColumn(JsonColumn):
    """An edited cell keeps its encoding, and a new cell gets the encoding of its neighbour."""

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if not isinstance(record, JsonbRecord):
            return super().edited(record, tree)
        text = sqlite_jsonb.to_text(record.blob)
        if sqlite_jsonb.from_text(text, record.blob) != record.blob:
            raise Declined(f"{self.column} holds JSONB that cannot be edited without re-encoding the rest of it")
        return {self.column: sqlite_jsonb.from_text(JsonText(text).rewritten(tree), record.blob)}

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        if not isinstance(neighbour, JsonbRecord):
            return super().created(neighbour, message)
        return {**neighbour.row, self.column: sqlite_jsonb.from_text(dumps(message), neighbour.blob)}
