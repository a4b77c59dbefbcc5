"""Reverting a change in JSON that has been saved again since: a three-way merge by values, not offsets.

The three versions are `old` (before the change), `changed` (directly after it) and `current`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from convdoctor.model.changes import Add, ChangeTree, Cut, Moved, Put
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.syntax.jsonmatching import aligned, is_unedited, positions_now
from convdoctor.syntax.jsonspans import JsonText, Splice
from convdoctor.syntax.jsontext import loads_exactly, try_loads

_ABSENT = object()


class _Conflict(ValueError):
    """What is to be reverted has been changed again."""


class _Item(NamedTuple):
    """An item of a list that the change affected, with its index in each version."""

    old: int | None
    """None if the change added it."""
    changed: int | None
    """None if the change removed it. `current` is then the index before which it belongs."""
    current: int


class _Text(Record):
    __slots__ = ("_text",)

    def __init__(self, raw: bytes) -> None:
        super().__init__(loads_exactly(raw))
        self._text = JsonText(raw)

    def verbatim(self, path: JsonPath) -> bytes:
        return self._text.at(path)


def without_change(old: bytes, changed: bytes, current: bytes) -> bytes | None:
    """Return the document `current` with the change reverted, or None if a later change conflicts with that."""
    try:
        return _reverted(old, changed, current)
    except (ValueError, RecursionError):
        return None


def lines_without_change(old: bytes, changed: bytes, current: bytes) -> list[Splice] | None:
    """Do the same for JSON lines, and return the lines of `current` to replace."""
    lines = [text.splitlines(keepends=True) for text in (old, changed, current)]
    if not all(isinstance(try_loads(own[0]), dict) for own in lines[1:] if own):
        return None
    try:
        return list(_line_splices(*lines))
    except (ValueError, RecursionError):
        return None


def _line_splices(old: list[bytes], changed: list[bytes], current: list[bytes]) -> Iterator[Splice]:
    offsets = [0, *accumulate(map(len, current))]
    values = ([try_loads(line, default=[repr(line)]) for line in own] for own in (old, changed, current))
    for item in _affected_items(*values):
        start = offsets[item.current]
        if item.old is None:
            yield Splice(start, offsets[item.current + 1], b"")
        elif item.changed is not None and changed[item.changed] != current[item.current]:
            merged = _reverted(old[item.old], changed[item.changed], current[item.current])
            yield Splice(start, offsets[item.current + 1], merged)
        elif not old[item.old].endswith(b"\n") or (item.current and not current[item.current - 1].endswith(b"\n")):
            raise _Conflict  # Two records would share a line.
        else:
            yield Splice(start, start if item.changed is None else offsets[item.current + 1], old[item.old])


def _reverted(old: bytes, changed: bytes, current: bytes) -> bytes:
    original, tree = _Text(old), ChangeTree()
    _revert(tree, original, (), (), (original.value, loads_exactly(changed), loads_exactly(current)))
    return JsonText(current).rewritten(tree)


def _revert(
    tree: ChangeTree, original: Record, old_path: JsonPath, path: JsonPath, values: tuple[Json, Json, Json]
) -> None:
    """Add the changes that revert one value, which was at `old_path` and is now at `path`."""
    old, changed, current = values
    if old == changed:
        return
    if all(isinstance(value, dict) for value in values):
        for key in old | changed:
            below = (old.get(key, _ABSENT), changed.get(key, _ABSENT), current.get(key, _ABSENT))
            _revert(tree, original, (*old_path, key), (*path, key), below)
    elif all(isinstance(value, list) for value in values):
        for item in _affected_items(old, changed, current):
            place = (*path, item.current)
            if item.old is None:
                tree.take(Cut(original, place))
            elif item.changed is None:
                tree.take(Add(original, place, Moved(original, (*old_path, item.old))))
            else:
                below = (old[item.old], changed[item.changed], current[item.current])
                _revert(tree, original, (*old_path, item.old), place, below)
    elif not is_unedited(*(None if value is _ABSENT else value for value in (changed, current))):
        raise _Conflict
    elif old is not _ABSENT:
        tree.take(Put(original, path, Moved(original, old_path)))
    elif current is not _ABSENT:
        tree.take(Cut(original, path))


def _affected_items(old: Sequence[Json], changed: Sequence[Json], current: Sequence[Json]) -> Iterator[_Item]:
    now = positions_now(changed, current)
    for is_equal, old_range, changed_range in aligned(old, changed):
        if is_equal:
            continue
        if not all(index in now for index in changed_range):
            raise _Conflict
        if len(old_range) == len(changed_range):
            yield from (_Item(*pair, now[pair[1]]) for pair in zip(old_range, changed_range, strict=True))
            continue
        if not all(is_unedited(changed[index], current[now[index]]) for index in changed_range):
            raise _Conflict  # The item would be removed with whatever has been added to it.
        gap = now[changed_range[0]] if changed_range else _gap_now(changed_range.start, len(changed), now)
        yield from (_Item(index, None, gap) for index in old_range)
        yield from (_Item(None, index, now[index]) for index in changed_range)


def _gap_now(index: int, length: int, now: dict[int, int]) -> int:
    """Find the gap that was before the item at `index`. The items on both sides of it must still be neighbours."""
    neighbours = [each for each in (index - 1, index) if 0 <= each < length]
    if not all(each in now for each in neighbours):
        raise _Conflict
    gap = now[index - 1] + 1 if index else now.get(0, 0)
    if now.get(index, gap) != gap:
        raise _Conflict
    return gap
