"""The Responses items that records hold, and their places in the file."""

from __future__ import annotations

import json
import re
from typing import Final, NamedTuple

import orjson

from convdoctor.dialects.responses import Responses
from convdoctor.hosts.autolith.records import Parsed
from convdoctor.hosts.autolith.segment import parsed_at
from convdoctor.model.changes import Change, Cut
from convdoctor.model.messages import Part, Slot
from convdoctor.model.records import Json, JsonPath, Location, Record, dig, pointer_to
from convdoctor.stores.source import Source
from convdoctor.stores.spans import ON_DISK
from convdoctor.syntax import sexp
from convdoctor.syntax.jsontext import TooDeep

_ESCAPE: Final = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89abAB]\w\w)|\\."


class Wire(NamedTuple):
    """Wire JSON as the host's decoder takes it."""

    value: Json
    end: int
    """The host ignores whatever follows the value."""


def decode_wire(text: str) -> Wire:
    """Decode wire JSON as leniently as the host does. Raise ValueError if that fails."""
    try:
        return Wire(orjson.loads(text), len(text))
    except orjson.JSONDecodeError:
        try:
            return Wire(*json.JSONDecoder(strict=False).raw_decode(text, len(text) - len(text.lstrip())))
        except RecursionError:
            raise TooDeep from None


def without_lone_high_surrogates(text: str) -> str:
    """Replace each unpaired high surrogate. The host's decoder fails on those, but accepts unpaired low ones."""
    return re.sub(_ESCAPE, lambda found: "\\ufffd" if found[1] else found[0], text)


class Item(Record):
    """The JSON in one `:WIRE-JSON` string: the record's own, or that of one `row` of a list in it."""

    __slots__ = ("end", "row", "source", "start")

    def __init__(self, source: Source, start: int, end: int, value: Json, row: tuple[str, int] | None = None) -> None:
        self.source = source
        self.start = start
        self.end = end
        self._value = value
        self.row = row

    @property
    def value(self) -> Json:
        if self._value is ON_DISK:
            return decode_wire(sexp.text_of(self.literal_in(self.parsed())) or "").value
        return self._value

    def unload(self) -> None:
        self._value = ON_DISK

    def parsed(self) -> Parsed:
        return parsed_at(self.source, self.start, self.end)

    def literal_in(self, record: Parsed) -> sexp.Node | None:
        if self.row is None:
            return record.fields.get("WIRE-JSON")
        return sexp.properties(sexp.items_of(record.items(self.row[0])[self.row[1]])).get("WIRE-JSON")

    def locate(self, path: JsonPath = ()) -> Location:
        return Location(self.source.name, self.source.line_at(self.start), pointer=pointer_to((self.row or ()) + path))


class BuiltItem(Item):
    """An item that the host builds from a record's text and image files."""

    __slots__ = ()


class DerivedItem(Item):
    """An item whose JSON is not in the file as it was read: its record is damaged, or its images are in other files."""

    __slots__ = ()


class StoredItems(Responses):
    """Responses items whose calls may have a namespace, which the host folds into the name that it sends."""

    def shown_name(self, call: Part) -> str:
        return ".".join(str(piece) for key in ("namespace", "name") if (piece := dig(call.raw, (key,))))

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        changes = super().set(slot, part, field, value)
        if field == "name" and dig(part.raw, ("name",)) != part.name:  # The new name is the whole name to send.
            changes.append(Cut(slot.record, (*slot.path, "namespace")))
        return changes


ITEMS: Final = StoredItems()
