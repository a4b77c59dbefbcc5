"""Changes to decoded records, and the patches that hosts make of them.

The paths of all changes in one batch refer to the records as they were before it,
so no change has to allow for another's shifted indexes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from convdoctor.model.records import Json, JsonPath, Record, dig


class Moved:
    """A placeholder, inside a new value, for content that is stored elsewhere and keeps its bytes."""

    __slots__ = ("path", "record")

    def __init__(self, record: Record, path: JsonPath) -> None:
        self.record = record
        self.path = path


class Put(NamedTuple):
    """Replace the value at `path`, or add that key to its object."""

    record: Record
    path: JsonPath
    value: Json


class Cut(NamedTuple):
    """Remove the key or item at `path`. With an empty path, remove the record."""

    record: Record
    path: JsonPath


class Add(NamedTuple):
    """Insert into a list, ahead of the index that ends `path`."""

    record: Record
    path: JsonPath
    value: Json


class Spawn(NamedTuple):
    """Store the message `value` in a new record beside `record`, whose own message is at `path`."""

    record: Record
    path: JsonPath
    value: Json
    before: bool = False


Change: TypeAlias = Put | Cut | Add | Spawn


class CopyNote(str):
    """The note of a patch that removes only a copy, which the host rebuilds. Its text is not shown as lost."""

    __slots__ = ()


class BytePatch(NamedTuple):
    address: str
    offset: int
    before: bytes
    after: bytes
    note: str = ""
    """Describes bookkeeping that no change asked for, such as a relinked parent, so that the diff can show it."""

    @property
    def is_bookkeeping(self) -> bool:
        return bool(self.note)


class RowPatch(NamedTuple):
    """A change to one row. `before` is None for an insert, and `after` for a delete. Both hold the key columns."""

    address: str
    table: str
    before: Mapping[str, Any] | None
    after: Mapping[str, Any] | None
    note: str = ""

    @property
    def is_bookkeeping(self) -> bool:
        return bool(self.note)


class ValuePatch(NamedTuple):
    """The new value of a history that is in memory, and in no store."""

    after: Json
    before: None = None
    address: str = ""
    note: str = ""
    is_bookkeeping: bool = False


Patch: TypeAlias = BytePatch | RowPatch | ValuePatch


class ChangeTree:
    """The changes at and below one path."""

    __slots__ = ("added", "below", "cut", "replaced", "value")

    def __init__(self) -> None:
        self.below: dict[str | int, ChangeTree] = {}
        self.added: dict[int, list[Json]] = {}
        self.cut = self.replaced = False
        self.value: Json = None

    def at(self, path: JsonPath) -> ChangeTree:
        node = self
        for step in path:
            if step not in node.below:
                node.below[step] = ChangeTree()
            node = node.below[step]
        return node

    def take(self, change: Put | Cut | Add) -> None:
        if isinstance(change, Add):
            self.at(change.path[:-1]).added.setdefault(int(change.path[-1]), []).append(change.value)
        elif isinstance(change, Cut):
            self.at(change.path).cut = True
        else:
            node = self.at(change.path)
            node.replaced = True
            node.value = change.value

    @property
    def edited(self) -> bool:
        return bool(self.below or self.added or self.replaced)

    def apply(self, value: Json) -> Json:
        """Return a changed copy of `value`, which shares all that did not change."""
        if self.replaced:
            return resolve(self.value)
        if isinstance(value, dict):
            copy = dict(value)
            for key, node in self.below.items():
                if node.cut:
                    copy.pop(key, None)
                else:
                    copy[key] = node.apply(value.get(key))
            return copy
        if not isinstance(value, list):
            return value
        items: list[Json] = []
        for index, item in enumerate(value):
            items += map(resolve, self.added.get(index, ()))
            if index not in self.below:
                items.append(item)
            elif not self.below[index].cut:
                items.append(self.below[index].apply(item))
        return items + [resolve(item) for item in self.added.get(len(value), ())]


class RecordChanges(NamedTuple):
    """What a batch does to one record. `tree.cut` means that the record goes."""

    tree: ChangeTree
    before: list[Json]
    after: list[Json]


def by_record(changes: Iterable[Change]) -> dict[Record, RecordChanges]:
    grouped: dict[Record, RecordChanges] = {}
    for change in changes:
        if change.record not in grouped:
            grouped[change.record] = RecordChanges(ChangeTree(), [], [])
        entry = grouped[change.record]
        if isinstance(change, Spawn):
            (entry.before if change.before else entry.after).append(change.value)
        else:
            entry.tree.take(change)
    return grouped


def resolve(value: Json) -> Json:
    """Return `value` with each `Moved` replaced by what it stands for."""
    if isinstance(value, Moved):
        return dig(value.record.value, value.path)
    if type(value) is dict:
        return {key: resolve(item) for key, item in value.items()}
    if type(value) is list:
        return [resolve(item) for item in value]
    return value
