"""JSON that is stored inside a string of another record, as recorders and tracers keep request bodies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convdoctor.errors import Declined
from convdoctor.model.changes import Change, Put, by_record
from convdoctor.model.records import JsonPath, Location, Record, dig, pointer_to
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads


class NestedRecord(Record):
    """The JSON in the string at `path` of `outer`. Raises ValueError if that string is not JSON."""

    __slots__ = ("outer", "path")

    def __init__(self, outer: Record, path: JsonPath) -> None:
        if not isinstance(text := dig(outer.value, path), str):
            raise ValueError("it is not text")
        self.outer = outer
        self.path = path
        self._value = loads(text)

    @property
    def text(self) -> JsonText:
        return JsonText(dig(self.outer.value, self.path).encode("utf-8", "surrogatepass"))

    def locate(self, path: JsonPath = ()) -> Location:
        """Locate a value. The pointer continues into the string, as if its JSON were stored there directly."""
        outer = self.outer.locate(self.path)
        return replace(outer, pointer=(outer.pointer or "") + pointer_to(path))

    def verbatim(self, path: JsonPath) -> bytes:
        return self.text.at(path)


def in_outer_records(changes: Sequence[Change]) -> Sequence[Change]:
    """Return the changes, with those to nested records as new values of the strings that hold them."""
    nested = by_record(change for change in changes if isinstance(change.record, NestedRecord))
    if not nested:
        return changes
    lifted = [change for change in changes if change.record not in nested]
    for record, (tree, before, after) in nested.items():
        assert isinstance(record, NestedRecord)
        if tree.cut or before or after:
            raise Declined("JSON inside a string can only be changed in place")
        lifted.append(Put(record.outer, record.path, record.text.rewritten(tree).decode("utf-8", "surrogatepass")))
    return in_outer_records(lifted)
