"""Decoding a row's cells for a layout, and writing new ones in the style of the others."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from convdoctor.errors import Declined
from convdoctor.hostkit.json_rows import edited_cell, from_jsonb
from convdoctor.model.changes import ChangeTree
from convdoctor.model.records import Json, JsonPath, Location, dig
from convdoctor.stores.database import Row, RowRecord, cell_bytes, like_cell
from convdoctor.syntax import sqlite_jsonb
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import Style, dumps, loads, loads_strictly, try_loads

_BLOCK_TYPES = (
    "text", "image", "image_url", "document", "file", "tool_use", "tool_result", "thinking", "redacted_thinking",
)  # fmt: skip


def text_of(cell: object) -> object:
    return cell.decode("utf-8", "surrogateescape") if isinstance(cell, bytes) else cell


_LARGEST_DECOMPRESSED = 1 << 28


def json_of(cell: Any) -> Json:
    """Decode JSON text, compressed JSON or SQLite's JSONB. NULL and '' give None. Raises ValueError or TypeError."""
    try:
        return loads_strictly(cell)
    except (ValueError, TypeError, RecursionError):
        return unusual_json_of(cell)


def unusual_json_of(cell: Any) -> Json:
    """Decode a cell that is not strict JSON text."""
    try:
        return loads(cell or "null")
    except ValueError:
        if text := _decompressed(cell):
            return loads(text)
        if isinstance(cell, bytes) and isinstance(value := from_jsonb(cell), dict | list):
            return value
        raise


def _decompressed(cell: Any) -> bytes | None:
    """Return the content of a cell that is one whole zlib stream."""
    if not isinstance(cell, bytes) or cell[:1] != b"x":
        return None
    stream = zlib.decompressobj()
    try:
        text = stream.decompress(cell, _LARGEST_DECOMPRESSED)
    except zlib.error:
        return None
    return text if stream.eof and not stream.unused_data else None


def _is_jsonb(cell: Any) -> bool:
    return isinstance(cell, bytes) and try_loads(cell) is None and from_jsonb(cell) is not None


def _json_text(cell: Any) -> bytes:
    return _decompressed(cell) or (sqlite_jsonb.to_text(cell) if _is_jsonb(cell) else cell_bytes(cell))


def edited_json(cell: Any, tree: ChangeTree, column: str) -> Any:
    """Change the JSON in a cell. The rest of it keeps its bytes and its encoding."""
    if plain := _decompressed(cell):
        return zlib.compress(JsonText(plain).rewritten(tree))
    if not _is_jsonb(cell):
        return edited_cell(cell, tree)
    text = sqlite_jsonb.to_text(cell)
    if sqlite_jsonb.from_text(text, cell) != cell:
        raise Declined(f"{column} holds JSONB that cannot be edited without re-encoding the rest of it")
    return sqlite_jsonb.from_text(JsonText(text).rewritten(tree), cell)


class DecodedRow(RowRecord):
    """A row as an object of its columns, with the JSON of some cells decoded.

    If `column` is set, that cell is the whole message, and locations begin inside it.
    """

    __slots__ = ()

    def locate(self, path: JsonPath = ()) -> Location:
        return super().locate(path[1:] if path[:1] == (self.column,) else path)

    def verbatim(self, path: JsonPath) -> bytes | None:
        cell = self.row.get(str(path[0])) if path else None
        is_decoded = isinstance(cell, str | bytes) and isinstance(self.value[path[0]], dict | list)
        return JsonText(_json_text(cell)).at(path[1:]) if is_decoded else None


class CellRecord(RowRecord):
    """The JSON in one cell, which is a whole conversation."""

    __slots__ = ()

    def verbatim(self, path: JsonPath) -> bytes | None:
        return JsonText(_json_text(self.row[self.column or ""])).at(path)


class CellStyles:
    """Writes a cell as the others of its column are written: NULL or '', text or bytes."""

    def __init__(self, rows: Sequence[Row], json_columns: Collection[str]) -> None:
        self._rows = rows
        self._json_columns = json_columns
        self._styles: dict[str, tuple[Any, Any]] = {}

    def _style(self, column: str) -> tuple[Any, Any]:
        """Return what stands for no value in the column, and a cell of it that is not empty."""
        if column not in self._styles:
            cells = [row[column] for row in self._rows]
            example = next(filter(None, cells), "")
            spellings: tuple[Any, ...] = (None, "", "[]", "null") if column in self._json_columns else (None, "")
            is_always_an_object = column in self._json_columns and str(text_of(example)).startswith("{")
            empty = next((each for each in spellings if each in cells), "{}" if is_always_an_object else None)
            self._styles[column] = (empty, example)
        return self._styles[column]

    def cell(self, column: str, value: Json, as_json: bool = False) -> Any:
        empty, example = self._style(column)
        if value is None:
            return empty
        if isinstance(value, str) and not as_json:
            return cell_bytes(value) if isinstance(example, bytes) else value
        if isinstance(value, int | float) and not as_json:
            return value
        if _is_jsonb(example):
            return sqlite_jsonb.from_text(dumps(value), example)
        is_json = isinstance(example, str | bytes) and isinstance(try_loads(example), dict | list)
        return like_cell(example, dumps(value, Style.of(cell_bytes(example))) if is_json else dumps(value))


class ContentColumn:
    """A column of content as it is sent. One conversation's cells show whether it holds text, blocks or both."""

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        self.name = name
        self._rows = rows

    def decoded(self, cell: Any, role: str) -> Json:
        """`[]` and `""` are text, unless the other rows show that the column holds JSON."""
        if type(cell) is not str:
            cell = text_of(cell)
            if type(cell) is not str:
                return cell
        first = cell[:1]
        if first == '"':
            return loads(cell) if self.is_all_json else cell
        if first != "[" or role == "tool":
            return cell
        return [] if cell == "[]" and self.holds_blocks else _blocks(cell)

    @cached_property
    def _cells(self) -> list[Any]:
        return [text_of(cell) for row in self._rows if (cell := row[self.name])]

    @cached_property
    def holds_blocks(self) -> bool:
        return any(isinstance(_blocks(cell), list) for cell in self._cells)

    @cached_property
    def is_all_json(self) -> bool:
        """Whether text is stored as JSON strings."""
        is_json = all(isinstance(try_loads(cell), str | list) for cell in self._cells)
        return is_json and (self.holds_blocks or sum(cell.startswith('"') for cell in self._cells) > 1)

    def to_store(self, content: Json, said: Sequence[Any], is_result: bool) -> tuple[Json, bool]:
        """Return the value for a cell, and whether to write it as JSON. `said` are the cells that are no results."""
        if not isinstance(content, str):
            if content is not None and not (self.holds_blocks or self.is_all_json):
                raise Declined(f"{self.name} holds plain text, and this fix would put JSON in it")
            return content, True
        if not is_result and self.holds_blocks and all(isinstance(try_loads(cell), list) for cell in said if cell):
            return [{"type": "text", "text": content}], True
        return content, self.is_all_json


def _blocks(content: Any) -> Json:
    """Decode content that is a JSON list of blocks. Any other text stays text, even if it is JSON."""
    if not isinstance(content, str) or not content.startswith("["):
        return content
    blocks = try_loads(content)
    is_blocks = isinstance(blocks, list) and any(dig(block, ("type",)) in _BLOCK_TYPES for block in blocks)
    return blocks if is_blocks else content
