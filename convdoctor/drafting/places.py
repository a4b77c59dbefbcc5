"""The places at which a sample of records has values, as paths that a layout could use."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convdoctor.formats.thread_keys import is_named
from convdoctor.model.records import Json

_DEEPEST = 8
_MOST_KEYS = 60
"""An object with more keys than this is a map from ids, and its keys are data."""
_KIND_KEY = r"(.*_)?(type|kind)"
_WORD = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII)


class Place(NamedTuple):
    steps: tuple[str, ...]
    """Each is a piece of JSONPath, such as `.parts` or `[*]`."""
    key: str
    """The last key on the way. For the items of a list, it is the key of that list."""
    values: Sequence[Json]
    kind: str = ""
    """The type that the items of the nearest list have, if the path chooses them by it."""

    @property
    def path(self) -> str:
        is_bare_name = len(self.steps) == 1 and self.steps[0].startswith(".")
        return self.key if is_bare_name else "$" + "".join(self.steps)

    @property
    def objects(self) -> list[dict[str, Json]]:
        return [value for value in self.values if isinstance(value, dict)]

    @property
    def strings(self) -> list[str]:
        return [value for value in self.values if isinstance(value, str) and value]

    def is_within(self, other: Place) -> bool:
        return self.steps[: len(other.steps)] == other.steps

    def seen_from(self, other: Place) -> Place:
        return self._replace(steps=self.steps[len(other.steps) :])

    @property
    def _is_map(self) -> bool:
        """Tell whether this one object holds conversations by their ids. Its values are then all alike."""
        shapes = [_keys_in_lists(value) for value in self.objects[0].values()] if len(self.objects) == 1 else []
        return len(shapes) > 1 and all(shapes) and bool(set.intersection(*shapes))

    def members(self) -> list[Place]:
        by_key: dict[str, list[Json]] = defaultdict(list)
        for each in self.objects:
            for key, value in each.items():
                if value is not None:
                    by_key[key].append(value)
        if len(by_key) > _MOST_KEYS or self._is_map:
            return []
        return [Place((*self.steps, _step_to(key)), key, values, self.kind) for key, values in by_key.items()]

    def items(self, by_kind: bool) -> list[Place]:
        items = [item for value in self.values if isinstance(value, list) for item in value]
        if self._is_map:
            items = [item for each in self.objects for item in each.values()]
        kind_key = _kind_key(items) if by_kind else None
        if kind_key is None:
            return [Place((*self.steps, "[*]"), self.key, items)] if items else []
        groups: dict[str, list[Json]] = defaultdict(list)
        for item in items:
            groups[item[kind_key]].append(item)
        return [
            Place((*self.steps, f"[?@.{kind_key} == '{kind}']"), self.key, values, kind)
            for kind, values in groups.items()
        ]


def top_of(records: Sequence[Json]) -> Place:
    return Place((), "", records)


def places_in(start: Place, by_kind: bool) -> Iterator[Place]:
    """Yield `start` and every place below it. With `by_kind`, list items of different types are different places."""
    yield start
    if len(start.steps) < _DEEPEST:
        for place in (*start.members(), *start.items(by_kind)):
            yield from places_in(place, by_kind)


def is_word(value: Json) -> bool:
    """Tell whether a value looks like a name that a program chose, and not like something that a person wrote."""
    return isinstance(value, str) and _WORD.fullmatch(value) is not None


def _keys_in_lists(value: Json) -> set[tuple[str, str]]:
    """Describe a list of objects, or an object that has such lists, by the keys of each list's first item."""
    lists = value.items() if isinstance(value, dict) else [("", value)]
    firsts = [(name, items[0]) for name, items in lists if isinstance(items, list) and items]
    return {(name, key) for name, first in firsts if isinstance(first, dict) for key in first if is_role_key(key)}


def is_role_key(key: str) -> bool:
    return is_named(r"(.*_)?(role|type|kind|sender|author|speaker|from|source|direction|actor|who)", key)


def _step_to(key: str) -> str:
    return f".{key}" if key.isascii() and key.isidentifier() else f"[{json.dumps(key)}]"


def _kind_key(items: Sequence[Json]) -> str | None:
    if not items or not all(isinstance(item, dict) for item in items):
        return None
    keys = (key for key in items[0] if key.isascii() and key.isidentifier() and is_named(_KIND_KEY, key))
    return next((key for key in keys if all(is_word(item.get(key)) for item in items)), None)
