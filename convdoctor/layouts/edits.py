"""Collecting changes to one stored value, where the place to be written may not exist yet."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.errors import Declined
from convdoctor.model.changes import Add, Change, Cut, Put, by_record
from convdoctor.model.records import Json, JsonPath, Record, dig, pointer_to


class Edits:
    def __init__(self, record: Record) -> None:
        self.record = record
        self._puts: dict[JsonPath, Json] = {}
        self._cuts: dict[JsonPath, None] = {}
        self._adds: list[tuple[JsonPath, Json]] = []
        self.renamed: list[tuple[JsonPath, Json]] = []
        """For each call that gets a new id, its stored message and its old id."""

    def put(self, path: JsonPath, value: Json) -> None:
        """Set a value. The objects on the way to it are made if they are missing."""
        self._cuts.pop(path, None)
        missing = self._first_missing(path)
        if missing == path:
            self._puts[path] = value
        else:
            self._puts[missing] = _with(self._puts.get(missing), path[len(missing) :], value)

    def add(self, list_at: JsonPath, item: Json, index: int | None = None) -> None:
        """Insert an item into a list, or append it. The list is made if it is missing."""
        stored = dig(self.record.value, list_at)
        if isinstance(stored, list):
            self._adds.append(((*list_at, len(stored) if index is None else index), item))
        elif stored in (None, "") or list_at in self._puts:
            missing = self._first_missing(list_at)
            made = dig(self._puts.get(missing), list_at[len(missing) :])
            self.put(list_at, [*(made or ()), item])
        else:
            raise Declined(f"{pointer_to(list_at)} is not a list, so nothing can be added to it")

    def replace(self, path: JsonPath, value: Json) -> None:
        """Set a value whose place is known to be there, even if it is inside a cell that was not decoded."""
        self._puts[path] = value

    def insert(self, list_at: JsonPath, index: int, item: Json) -> None:
        self._adds.append(((*list_at, index), item))

    def is_cut(self, path: JsonPath) -> bool:
        return any(path[:length] in self._cuts for length in range(len(path) + 1))

    def cut(self, path: JsonPath) -> None:
        self._cuts[path] = None

    def planned(self, path: JsonPath) -> Json:
        """Return the value that a place is to have. A list that loses all its items counts as nothing."""
        if self.is_cut(path):
            return None
        stored = dig(self.record.value, path)
        is_emptied = isinstance(stored, list) and all((*path, index) in self._cuts for index in range(len(stored)))
        return self._puts.get(path, None if is_emptied else stored)

    def _first_missing(self, path: JsonPath) -> JsonPath:
        """Return the start of the path, up to the first step that leads to nothing which can hold the next."""
        for length in range(1, len(path)):
            if not isinstance(dig(self.record.value, path[:length]), dict | list):
                path = path[:length]
                break
        holder = dig(self.record.value, path[:-1])
        if isinstance(holder, list) and not (isinstance(path[-1], int) and path[-1] < len(holder)):
            raise Declined(f"the layout does not say how to make {pointer_to(path)}")
        return path

    def changes(self) -> Iterator[Change]:
        """Yield the changes, less those inside something that is removed or replaced whole."""

        def is_gone(path: JsonPath) -> bool:
            return any(path[:n] in self._cuts or path[:n] in self._puts for n in range(len(path)))

        record = self.record
        yield from (Cut(record, path) for path in self._cuts if not is_gone(path))
        yield from (
            Put(record, at, value) for at, value in self._puts.items() if not is_gone(at) and at not in self._cuts
        )
        yield from (Add(record, path, item) for path, item in self._adds if not is_gone(path))

    def result(self) -> Json:
        changed = by_record(self.changes()).get(self.record)
        return changed.tree.apply(self.record.value) if changed else self.record.value


def _with(holder: Json, path: JsonPath, value: Json) -> Json:
    """Return a new value that has `value` at `path`, and whatever `holder` has."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return {**(holder or {}), step: _with(dig(holder, (step,)), rest, value)}
    if step:
        raise Declined("the layout does not say what comes before that item in its list")
    return [_with(dig(holder, (0,)), rest, value)]


def nested(path: JsonPath, value: Json) -> Json:
    return _with(None, path, value)
