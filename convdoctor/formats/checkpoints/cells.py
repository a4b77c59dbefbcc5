"""A serialised value in a row of a saver's tables, and the messages that lie in it."""

from __future__ import annotations

from convdoctor.errors import HEAL_ON_THE_WIRE, UnreadableStore
from convdoctor.formats.checkpoints import packing
from convdoctor.formats.checkpoints.packing import INSIDE, Extension
from convdoctor.formats.langchain.messages import role_of
from convdoctor.model.changes import ChangeTree, Moved, RowPatch, resolve
from convdoctor.model.records import Json, JsonPath, Location, Record, dig
from convdoctor.stores.database import Database, Row, RowRecord, cell_bytes, like_cell
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads

_CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage", "system": "SystemMessage"}
_TYPES = {name + chunk: kind for kind, name in _CLASSES.items() for chunk in ("", "Chunk")}
_TYPES["RemoveMessage"] = "remove"


class BrokenCell(Exception):
    """Neither convdoctor nor LangGraph can decode the cell."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell


class UnreadThread(UnreadableStore):
    """LangGraph can read the thread, but convdoctor cannot, or cannot do so safely."""


class Cell(RowRecord):
    """A decoded cell. Creating one may raise `BrokenCell` or `UnreadThread`."""

    __slots__ = ("data", "encoding", "is_single_message")

    def __init__(self, database: Database, table: str, row: Row, column: str, encoding: str | None = None) -> None:
        super().__init__(database, table, row, None, column)
        self.encoding = encoding or str(row["type"])
        stored = row[column]
        self.data = cell_bytes(stored) if isinstance(stored, str | bytes) else b""
        self.is_single_message = False
        """The value is one message, which is read as a list of one and written back as a list."""
        if self.encoding in ("msgpack", "json"):
            try:
                self._value = packing.unpack(self.data) if self.encoding == "msgpack" else loads(self.data)
            except ValueError:
                raise BrokenCell(self) from None
        elif self.encoding not in ("null", "bytes", "bytearray"):
            raise self.refusal(_why_unread(self.encoding))

    def refusal(self, cause: str) -> UnreadThread:
        return UnreadThread(self.database.name, cause, HEAL_ON_THE_WIRE)

    def as_list(self) -> None:
        self._value = [self._value]
        self.is_single_message = True

    def opened(self, extension: Extension) -> Json:
        try:
            return packing.unpack(extension.data)
        except ValueError:
            raise BrokenCell(self) from None

    def patch(self, tree: ChangeTree, note: str = "") -> RowPatch:
        if self.encoding == "json":
            data = JsonText(b"[%b]" % self.data if self.is_single_message else self.data).rewritten(tree)
        else:
            value = packing.unpack_exactly(self.data)
            data = packing.pack(packing.changed([value] if self.is_single_message else value, tree))
        column = str(self.column)
        return self.database.update(self.table, self.row, {column: like_cell(self.row[column], data)}, note)


def _why_unread(encoding: str) -> str:
    if "+" in encoding:
        return f"it is encrypted ({encoding}), and only the application has the key"
    if encoding == "pickle":
        return "it is pickled, and unpickling would run whatever code the store names"
    return f"its serialisation ({encoding}) is not known"


class StoredMessage(Record):
    """One item of a list in a cell. Its value is the message's fields, or None if the item is no message."""

    __slots__ = ("cell", "index", "inner", "item", "within")

    def __init__(self, cell: Cell, within: JsonPath, index: int, item: Json) -> None:
        self.cell, self.within, self.index, self.item = cell, within, index, item
        self.inner, self._value = fields_of(item)

    @property
    def is_object(self) -> bool:
        """It was stored as an instance of a message class, not as a plain value."""
        return bool(self.inner)

    def locate(self, path: JsonPath = ()) -> Location:
        own = () if self.cell.is_single_message else (*(step for step in self.within if step != INSIDE), self.index)
        return self.cell.locate(own + path)

    def stored_alike(self, message: Json) -> Json:
        """Encode a new or moved message in the same way as this one."""
        source = message.record if isinstance(message, Moved) and not message.path else None
        if isinstance(source, StoredMessage) and source.cell.encoding == self.cell.encoding:
            return source.item
        fields = resolve(message)
        kind = fields.get("type")
        if not self.is_object or kind not in _CLASSES:
            return fields
        if self.cell.encoding == "json":
            return {**self.item, "id": [*self.item["id"][:-1], _CLASSES[kind]], "kwargs": fields}
        module = f"langchain_core.messages.{kind}"
        return Extension(packing.PYDANTIC_2, packing.pack([module, _CLASSES[kind], fields, "model_validate_json"]))


def fields_of(item: Json) -> tuple[JsonPath | None, Json]:
    """Return the path to a message's fields, and the fields. The path is None for a bare string or a pair."""
    if type(item) is Extension:
        if item.code not in (packing.PYDANTIC_2, packing.PYDANTIC_1):
            return (INSIDE,), {}  # It is an object of the application's own, and is left as it is.
        try:
            fields = packing.unpack(item.data)[2]
        except (ValueError, LookupError, TypeError):
            fields = None
        return (INSIDE, 2), fields if type(fields) is dict else None
    if type(item) is dict:
        if "lc" in item and type(item.get("kwargs")) is dict and type(item.get("id")) is list:
            kind = _TYPES.get(str(dig(item, ("id", -1))))
            return ("kwargs",), {"type": kind, **item["kwargs"]}
        return (), item
    if type(item) is str:
        return None, {"role": "user", "content": item}
    if type(item) is list and len(item) == 2:
        return None, {"role": item[0], "content": item[1]}
    return None, None


def is_message(item: Json) -> bool:
    """Tell whether an item is clearly a message. A bare string or a pair could be anything."""
    inner, fields = fields_of(item)
    return inner is not None and role_of(fields) is not None and ("content" in fields or "tool_calls" in fields)
