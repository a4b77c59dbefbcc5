"""Reverting a change in JSON that has been saved again since: a three-way merge by values, not offsets.

The three versions are `old` (before the change), `changed` (directly after it) and `current`. Values stay JSON text
until they are compared, so that a large file is never decoded three times over.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from convdoctor.model.changes import Add, ChangeTree, Cut, Moved, Put
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.syntax.jsonmatching import aligned, digests, is_unedited, positions_now
from convdoctor.syntax.jsonspans import JsonText, Splice
from convdoctor.syntax.jsontext import loads_exactly, try_loads

_ABSENT = b""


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
    """The version before the change, from which values are copied back byte for byte."""

    __slots__ = ("_text",)

    def __init__(self, raw: bytes) -> None:
        self._text = JsonText(raw)

    @property
    def value(self) -> Json:
        return loads_exactly(self._text.raw)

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
    for item in _affected_items(old, changed, current):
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
    versions = (old.strip(), changed.strip(), current.strip())
    for version in versions:
        loads_exactly(version)  # It raises ValueError for anything but one valid value.
    tree = ChangeTree()
    _revert(tree, _Text(old), (), (), *versions)
    return JsonText(current).rewritten(tree)


def _revert(
    tree: ChangeTree, original: Record, old_path: JsonPath, path: JsonPath, old: bytes, changed: bytes, current: bytes
) -> None:
    """Add the changes that revert one value, which was at `old_path` and is now at `path`."""
    if old == changed:
        return
    openings = {old[:1], changed[:1], current[:1]}
    if openings == {b"{"}:
        objects = [_members(each) for each in (old, changed, current)]
        for key in objects[0] | objects[1]:
            _revert(tree, original, (*old_path, key), (*path, key), *(each.get(key, _ABSENT) for each in objects))
    elif openings == {b"["}:
        lists = (list(_members(each).values()) for each in (old, changed, current))
        _revert_items(tree, original, old_path, path, *lists)
    elif not is_unedited(changed or b"null", current or b"null"):
        raise _Conflict
    elif old != _ABSENT:
        tree.take(Put(original, path, Moved(original, old_path)))
    elif current != _ABSENT:
        tree.take(Cut(original, path))


def _revert_items(
    tree: ChangeTree,
    original: Record,
    old_path: JsonPath,
    path: JsonPath,
    old: list[bytes],
    changed: list[bytes],
    current: list[bytes],
) -> None:
    for item in _affected_items(old, changed, current):
        place = (*path, item.current)
        if item.old is None:
            tree.take(Cut(original, place))
        elif item.changed is None:
            tree.take(Add(original, place, Moved(original, (*old_path, item.old))))
        else:
            below = (old[item.old], changed[item.changed], current[item.current])
            _revert(tree, original, (*old_path, item.old), place, *below)


def _members(container: bytes) -> dict[str | int, bytes]:
    return {member.key: container[member.value_start : member.end] for member in JsonText(container).members(0)}


def _affected_items(old: Sequence[bytes], changed: Sequence[bytes], current: Sequence[bytes]) -> Iterator[_Item]:
    now = positions_now(changed, current)
    for is_equal, old_range, changed_range in aligned(digests(old), digests(changed)):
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
