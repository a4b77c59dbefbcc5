"""Reading and writing a message that has a column for each of its fields."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from convdoctor.dialects.histories import ROLES
from convdoctor.errors import Declined
from convdoctor.hostkit.column_guessing import role_of
from convdoctor.hostkit.json_rows import edited_cell
from convdoctor.hosts.general.table.cells import text_of
from convdoctor.model.changes import ChangeTree, resolve
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import Row, RowRecord, cell_bytes, like_cell
from convdoctor.syntax.jsontext import dumps, loads, try_loads

_OPTIONAL = ("tool_calls", "tool_call_id", "name", "reasoning_content")
_BLOCK_TYPES = (
    "text", "image", "image_url", "document", "file", "tool_use", "tool_result", "thinking", "redacted_thinking",
)  # fmt: skip


class _ColumnStyle(NamedTuple):
    """How a column's cells are written."""

    empty: Any
    """What stands for no value."""
    example: Any
    """A cell that is not empty, which shows whether the column holds text or bytes."""


class FieldColumns:
    """One conversation's rows. A new cell is written in the style of the others: NULL or '', `human` or `user`."""

    def __init__(self, columns: Mapping[str, str], rows: list[Row]) -> None:
        self.columns = columns
        self.rows = rows
        self._optional = [(field, columns[field]) for field in _OPTIONAL if field in columns]
        self._styles: dict[str, _ColumnStyle] = {}

    def message(self, row: Row) -> dict[str, Json]:
        """Build the message of a row. Raise ValueError if its calls are not JSON."""
        role = role_of(row[self.columns["role"]])
        content = text_of(row[self.columns["content"]])
        message = {"role": role, "content": self._content(content) if role != "tool" else self._output(content)}
        for field, column in self._optional:
            if (cell := text_of(row[column])) not in (None, "") and (field != "name" or role == "tool"):
                message[field] = cell
        if "tool_calls" in message and (calls := loads(message.pop("tool_calls"))):
            message["tool_calls"] = _as_list(calls)
        if role not in ROLES and ("tool_calls" in message or "tool_call_id" in message) and "call" not in role:
            message["role"] = "assistant" if "tool_calls" in message else "tool"
        return message

    def _content(self, cell: Any) -> Json:
        """Decode a content cell. `[]` and `""` are text, unless the other rows show that the column holds JSON."""
        if isinstance(cell, str) and cell.startswith('"') and self._all_json:
            return loads(cell)
        return [] if cell == "[]" and self._holds_blocks else _blocks(cell)

    def _output(self, cell: Any) -> Json:
        return self._content(cell) if isinstance(cell, str) and cell.startswith('"') else cell

    @cached_property
    def _contents(self) -> list[Any]:
        return [text_of(cell) for row in self.rows if (cell := row[self.columns["content"]])]

    @cached_property
    def _holds_blocks(self) -> bool:
        return any(isinstance(_blocks(cell), list) for cell in self._contents)

    @cached_property
    def _all_json(self) -> bool:
        """Tell whether the content column stores text as JSON strings."""
        is_json = all(isinstance(try_loads(cell), str | list) for cell in self._contents)
        return is_json and (self._holds_blocks or sum(cell.startswith('"') for cell in self._contents) > 1)

    @cached_property
    def _all_lists(self) -> bool:
        """Tell whether the content column stores text as a list of blocks."""
        said = (row[self.columns["content"]] for row in self.rows if role_of(row[self.columns["role"]]) != "tool")
        return self._holds_blocks and all(isinstance(try_loads(cell), list) for cell in said if cell)

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if tree.replaced:
            return self._cells(resolve(tree.value))
        values = {}
        role = tree.apply(record.value)["role"] if record.value else role_of(record.row[self.columns["role"]])
        for field, node in tree.below.items():
            column = self._column(str(field))
            if node.cut or node.replaced:
                values[column] = self._cell(str(field), None if node.cut else resolve(node.value), role)
            elif isinstance(try_loads(record.row[column]), dict):  # It is a single call, stored without a list.
                values[column] = edited_cell(record.row[column], node.at((0,)))
            else:
                values[column] = edited_cell(record.row[column], node)
        return values

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        return {**neighbour.row, **self._cells(resolve(message))}

    def _cells(self, message: dict[str, Json]) -> dict[str, Any]:
        fields = {"role", "content", *message, *(field for field, _ in self._optional)}
        return {self._column(field): self._cell(field, message.get(field), message["role"]) for field in fields}

    def _column(self, field: str) -> str:
        if field not in self.columns:
            raise Declined(f"the table has no column for {field}")
        return self.columns[field]

    def _cell(self, field: str, value: Json, role: str) -> Any:
        if field == "role":
            return self.role_cell(value)
        if field not in self._styles:
            self._styles[field] = _style_of(field, [row[self.columns[field]] for row in self.rows])
        style = self._styles[field]
        if value is None:
            return style.empty
        if field == "content":
            value = self._content_to_store(value, role)
        if isinstance(value, str) and not (field == "content" and self._all_json):
            return cell_bytes(value) if isinstance(style.example, bytes) else value
        return like_cell(style.example, dumps(value))

    def _content_to_store(self, content: Json, role: str) -> Json:
        if isinstance(content, str):
            return [{"type": "text", "text": content}] if role != "tool" and self._all_lists else content
        if not (self._holds_blocks or self._all_json):
            raise Declined(f"{self.columns['content']} holds plain text, and this fix would put JSON in it")
        return content

    @cached_property
    def _role_cells(self) -> dict[str, Any]:
        return {role_of(row[self.columns["role"]]): row[self.columns["role"]] for row in reversed(self.rows)}

    def role_cell(self, role: str) -> Any:
        if role in self._role_cells:
            return self._role_cells[role]
        spellings = [str(cell) for cell in self._role_cells.values()]
        name = "human" if role == "user" and "ai" in map(str.lower, spellings) else role
        return name.upper() if all(map(str.isupper, spellings)) else name


def _as_list(calls: Json) -> list[Json]:
    if isinstance(calls, dict):
        return [calls]
    if not isinstance(calls, list):
        raise ValueError("it is not a list")
    return calls


def _style_of(field: str, cells: list[Any]) -> _ColumnStyle:
    spellings = (None, "", "[]", "null") if field == "tool_calls" else (None, "")
    empty = next((spelling for spelling in spellings if spelling in cells), None)
    return _ColumnStyle(empty, example=next(filter(None, cells), ""))


def _blocks(content: Any) -> Json:
    """Decode content that is a JSON list of blocks. Any other text stays text, even if it is JSON."""
    if not isinstance(content, str) or not content.startswith("["):
        return content
    blocks = try_loads(content)
    is_blocks = isinstance(blocks, list) and any(dig(block, ("type",)) in _BLOCK_TYPES for block in blocks)
    return blocks if is_blocks else content
