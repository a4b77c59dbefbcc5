"""Telling quickly that a stored message has nothing beside what its layout reads and plain values.

That holds for nearly all messages. The others get the full search in `unread`, which alone can refuse one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from convdoctor.layouts.meanings import ARGUMENT_KEYS, CALL, NAME_KEYS, meaning_of_key, meaning_of_kind
from convdoctor.layouts.model import MessageLayout
from convdoctor.layouts.paths import Each, Path
from convdoctor.model.records import Json


@dataclass(slots=True)
class Coverage:
    """The paths of a layout as a tree."""

    is_read: bool = False
    is_call: bool = False
    """The value here is read as a call or a result."""
    keys: dict[str, Coverage] = field(default_factory=dict)
    items: dict[Each, Coverage] = field(default_factory=dict)

    def at(self, path: Path) -> Coverage:
        """Return the node at the end of a path. A path that the tree cannot hold gets one that is not part of it."""
        if not path.steps or any(isinstance(step, int) for step in path.steps):
            return Coverage()
        node = self
        for step in path.steps:
            if isinstance(step, Each):
                node = node.items.setdefault(step, Coverage())
            else:
                node = node.keys.setdefault(str(step), Coverage())
        return node


_NOTHING = Coverage()
_NUMBERS = (int, float)
_DATA_URL_START = ("data:",)
_CELL_STARTS = ("data:", "{", "[")


def coverage_of(layout: MessageLayout) -> Coverage:
    top = Coverage()
    ignored = layout.ignore.paths if layout.ignore and not layout.ignore.in_record else ()
    for path in filter(None, (*layout.as_sent.values(), layout.json, *ignored)):
        top.at(path).is_read = True
    for items in filter(None, (layout.calls, layout.results)):
        for each in () if items.each.in_record else items.each.paths:
            item = top.at(each)
            item.is_call = True
            for own in items.fields.values():
                if len(own.paths) == 1 and own.paths[0].location:
                    item.at(own.paths[0]).is_read = True
    return top


def keys_of_a_call(layout: MessageLayout) -> frozenset[str]:
    """Return the keys by which this store's calls can be recognised wherever they are, or none."""
    fields = [layout.calls.fields[name] for name in ("id", "name", "arguments")] if layout.calls else []
    keys = frozenset(name for each in fields for path in each.paths[:1] for name in path.names[:1] if name)
    return keys if len(keys) > 1 else frozenset()


def is_covered(value: Json, coverage: Coverage, call_keys: frozenset[str], has_cells: bool = False) -> bool:
    """`has_cells` says that the strings of this object may hold JSON."""
    if type(value) is not dict:
        return _is_other_value_covered(value, coverage, call_keys)
    if call_keys and not coverage.is_call and value.keys() >= call_keys:
        return False
    for key, item in value.items():
        kind = type(item)
        # Most values are numbers, or strings under a key that suggests nothing.
        if item is None or ((kind is int or (kind is str and item[:1] not in "d{[")) and _is_plain_key(key)):
            continue
        inner = coverage.keys.get(key, _NOTHING)
        if inner.is_read:
            continue
        if key in ARGUMENT_KEYS and any(map(value.get, NAME_KEYS)):
            return False
        meaning = meaning_of_key(key)
        if kind is str:
            if _is_suspect(item, meaning, coverage, has_cells):
                return False
        elif kind is dict and not meaning:
            if not is_covered(item, inner, call_keys):
                return False
        elif not _is_member_covered(item, meaning, inner, call_keys):
            return False
    return True


def _is_member_covered(item: Json, meaning: str | None, coverage: Coverage, call_keys: frozenset[str]) -> bool:
    if not item or isinstance(item, _NUMBERS):
        return True
    if type(item) is bytes or (meaning and not _holds_only_calls(item, coverage)):
        return False
    return is_covered(item, coverage, call_keys)


def _is_other_value_covered(value: Json, coverage: Coverage, call_keys: frozenset[str]) -> bool:
    if type(value) is not list:
        return not (type(value) is str and value.startswith("data:"))
    for item in value:
        inner = _for_item(item, coverage)
        if not (inner.is_read or is_covered(item, inner, call_keys)):
            return False
    return True


def _is_suspect(text: str, meaning: str | None, holder: Coverage, is_cell: bool) -> bool:
    if meaning == "kind":
        meaning = meaning_of_kind(text[:40])
    if text and meaning and not (meaning is CALL and holder.is_call):
        return True
    return text.startswith(_CELL_STARTS if is_cell else _DATA_URL_START)


@lru_cache(maxsize=4096)
def _is_plain_key(key: str) -> bool:
    return key not in ARGUMENT_KEYS and meaning_of_key(key) is None


def _for_item(item: Json, coverage: Coverage) -> Coverage:
    for each, inner in coverage.items.items():
        if not each.tests or all(test.passes(item) for test in each.tests):
            return inner
    return _NOTHING


def _holds_only_calls(value: Json, coverage: Coverage) -> bool:
    if type(value) is list:
        return all(type(item) is dict and _for_item(item, coverage).is_call for item in value)
    return coverage.is_call
