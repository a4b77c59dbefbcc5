"""Applying the changes that an agent made in a copy of a JSON file to the original, whose other bytes stay."""

from __future__ import annotations

from collections.abc import Collection

from convdoctor.errors import Declined
from convdoctor.model.changes import ChangeTree
from convdoctor.model.records import Json
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads_exactly

_ABSENT = object()


def merge_saved(
    before: bytes | None, given: bytes | None, saved: bytes, current: bytes | None, ignored: Collection[str] = ()
) -> bytes | None:
    """Return `current` with the change from `given` to `saved` applied. Raises Declined if that is not safe.

    `before` and `current` are the original at the start and now. `given` and `saved` are the copy at the start and
    now. None stands for a file that does not exist. A new value for one of the `ignored` keys is no change.
    """
    try:
        given_value, saved_value = _parse(given), _parse(saved)
        _restore_keys(given_value, saved_value, ignored)
        if _is_same(given_value, saved_value):
            return current
        current_value = _parse(current)
        result = _merge(_parse(before), given_value, saved_value, current_value)
    except (ValueError, RecursionError):
        raise Declined("only plain JSON can be merged") from None
    if result is _ABSENT:
        raise Declined("the agent left the file empty")
    if _is_same(result, current_value):
        return current
    tree = ChangeTree()
    _record_changes(tree, current_value, result)
    return JsonText(current if current_value is not _ABSENT and current else b"{}\n").rewritten(tree)


def _restore_keys(given: Json, saved: Json, keys: Collection[str]) -> None:
    if isinstance(given, dict) and isinstance(saved, dict):
        for key in given.keys() & saved.keys():
            if key in keys:
                saved[key] = given[key]
            else:
                _restore_keys(given[key], saved[key], keys)


def _merge_objects(sides: tuple[Json, ...]) -> Json:
    objects: list[Json] = [{} if side is _ABSENT else side for side in sides]
    keys = dict.fromkeys(key for each in reversed(objects) for key in each)
    members = {key: _merge(*(each.get(key, _ABSENT) for each in objects)) for key in keys}
    return {key: value for key, value in members.items() if value is not _ABSENT}


def _merge(before: Json, given: Json, saved: Json, current: Json) -> Json:
    """Apply the change from `given` to `saved` to `current`, which was `before` when the copy was made."""
    if _is_same(given, saved) or _is_same(current, saved):
        return current
    sides = (before, given, saved, current)
    is_removed_meanwhile = current is _ABSENT and before is not _ABSENT
    if isinstance(saved, dict) and not is_removed_meanwhile and all(s is _ABSENT or isinstance(s, dict) for s in sides):
        return _merge_objects(sides)
    if not _is_same(before, current):
        raise Declined("the same setting was changed there during the run")
    if all(isinstance(side, list) for side in sides) and len(set(map(len, sides))) == 1:
        return [_merge(*items) for items in zip(*sides, strict=True)]
    return saved


def _record_changes(tree: ChangeTree, old: Json, new: Json) -> None:
    """Record the smallest changes that turn `old` into `new`, so that all other bytes stay."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - new.keys():
            tree.at((key,)).cut = True
        for key, value in new.items():
            if not _is_same(old.get(key, _ABSENT), value):
                _record_changes(tree.at((key,)), old.get(key, _ABSENT), value)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(old):
            if not _is_same(item, new[index]):
                _record_changes(tree.at((index,)), item, new[index])
        if added := new[len(old) :]:
            tree.added[len(old)] = added
    else:
        tree.replaced = True
        tree.value = new


def _is_same(first: Json, second: Json) -> bool:
    """Compare as JSON does, in which `true` is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(value, second[key]) for key, value in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def _parse(data: bytes | None) -> Json:
    return loads_exactly(data) if data and data.strip() else _ABSENT
