"""Records that are a stretch of JSON text in a file."""

from __future__ import annotations

from typing import Final, Self

from convdoctor.model.changes import BytePatch, RecordChanges
from convdoctor.model.records import Json, JsonPath, Location, Record, pointer_to
from convdoctor.stores.source import Source
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import Style, dumps, loads

ON_DISK: Final = object()
"""Give this as a record's value to have it read from the file each time it is needed."""


class LineRecord(Record):
    """One line of a JSON log, its line ending included."""

    __slots__ = ("length", "offset", "source")

    def __init__(self, source: Source, offset: int, length: int, value: Json = ON_DISK) -> None:
        self.source = source
        self.offset = offset
        self.length = length
        self._value = value

    @property
    def value(self) -> Json:
        return loads(self.raw) if self._value is ON_DISK else self._value

    @property
    def is_unloaded(self) -> bool:
        return self._value is ON_DISK

    def loaded(self) -> Self:
        """Decode the value, keep it, and return the record."""
        self._value = self.value
        return self

    def unload(self) -> None:
        """Free the decoded value. Together with `Part.unload`, this keeps the memory of a large log small."""
        self._value = ON_DISK

    @property
    def raw(self) -> bytes:
        return self.source.read(self.offset, self.length)

    @property
    def ending(self) -> bytes:
        """The line ending of this line. A last line that has none gets that of the line before."""
        tail = self.source.read(max(self.offset + self.length - 2, 0), 2)
        if not tail.endswith(b"\n"):
            tail = self.source.read(max(self.offset - 2, 0), 2)
        return b"\r\n" if tail == b"\r\n" else b"\n"

    def locate(self, path: JsonPath = ()) -> Location:
        return Location(self.source.name, self.source.line_at(self.offset), pointer=pointer_to(path))

    def verbatim(self, path: JsonPath) -> bytes:
        return JsonText(self.raw).at(path)

    def replaced(self, after: bytes, note: str = "") -> BytePatch:
        return BytePatch(self.source.address, self.offset, self.raw, after, note)

    def patch(self, changes: RecordChanges) -> BytePatch:
        """Make the patch for a log whose lines do not refer to each other. Each new value becomes a line of its own."""
        raw, ending = self.raw, self.ending
        style = Style.of(raw)
        own = b"" if changes.tree.cut else JsonText(raw).rewritten(changes.tree)
        if own and not raw.endswith(b"\n"):
            own += ending
        before, after = ([dumps(value, style) + ending for value in side] for side in (changes.before, changes.after))
        text = b"".join([*before, own, *after])
        return self.replaced(text if raw.endswith(b"\n") else text.removesuffix(ending))


class DocumentRecord(Record):
    """A JSON value that may run over many lines, such as a whole file."""

    __slots__ = ("_text", "length", "offset", "source")

    def __init__(self, source: Source, offset: int, length: int, value: Json) -> None:
        self.source = source
        self.offset = offset
        self.length = length
        self._value = value
        self._text: JsonText | None = None

    @property
    def text(self) -> JsonText:
        if self._text is None:
            self._text = JsonText(self.source.read(self.offset, self.length))
        return self._text

    def locate(self, path: JsonPath = ()) -> Location:
        line = self.source.line_at(self.offset + self.text.span(path)[0])
        return Location(self.source.name, line, pointer=pointer_to(path))

    def verbatim(self, path: JsonPath) -> bytes:
        return self.text.at(path)

    def patches(self, changes: RecordChanges) -> list[BytePatch]:
        """Make the patches. A new value becomes a document beside this one, for a file that holds several in a row."""
        raw, style, ending = self.text.raw, self.text.style, self.text.line_ending
        splices = [
            *((0, 0, dumps(value, style) + ending) for value in changes.before),
            *([(0, len(raw), b"")] if changes.tree.cut else self.text.splices(changes.tree)),
            *((len(raw), len(raw), ending + dumps(value, style)) for value in changes.after),
        ]
        return [BytePatch(self.source.address, self.offset + start, raw[start:end], new) for start, end, new in splices]
