"""Reverting a change in JSON that has been saved again since: a three-way merge by values, not offsets."""

from __future__ import annotations

from convdoctor.model.changes import Add, ChangeTree, Cut, Moved, Put
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads_exactly

_ABSENT = object()


class _Text(Record):
    __slots__ = ("_text",)

    def __init__(self, raw: bytes) -> None:
        super().__init__(loads_exactly(raw))
        self._text = JsonText(raw)

    def verbatim(self, path: JsonPath) -> bytes:
        return self._text.at(path)


def without_change(old: bytes, changed: bytes, current: bytes) -> bytes | None:
    """Return `current` with the change from `old` to `changed` reverted. None if a later change conflicts."""
    try:
        original, tree = _Text(old), ChangeTree()
        merged = _revert(tree, original, (), (original.value, loads_exactly(changed), loads_exactly(current)))
    except (ValueError, RecursionError):
        return None
    return JsonText(current).rewritten(tree) if merged else None


def _revert(tree: ChangeTree, original: Record, path: JsonPath, values: tuple[Json, Json, Json]) -> bool:
    old, changed, current = values
    if old == changed:
        return True
    if all(isinstance(value, dict) for value in values):
        below = (
            (key, (old.get(key, _ABSENT), changed.get(key, _ABSENT), current.get(key, _ABSENT)))
            for key in old | changed
        )
        return all(_revert(tree, original, (*path, key), sides) for key, sides in below)
    if all(isinstance(value, list) for value in values):
        if len(old) == len(changed) <= len(current):
            items = enumerate(zip(old, changed, current, strict=False))
            return all(_revert(tree, original, (*path, index), sides) for index, sides in items)
        if current[: len(changed)] != changed:
            return False
        start = next((i for i, pair in enumerate(zip(old, changed, strict=False)) if pair[0] != pair[1]), None)
        start = min(len(old), len(changed)) if start is None else start
        for index in range(start, len(changed)):
            tree.take(Cut(original, (*path, index)))
        for index in range(start, len(old)):
            tree.take(Add(original, (*path, start), Moved(original, (*path, index))))
        return True
    if current == changed:
        tree.take(Cut(original, path) if old is _ABSENT else Put(original, path, Moved(original, path)))
    return bool(current == changed)
