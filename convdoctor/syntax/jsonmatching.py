"""Finding the items of a JSON list again after a program has saved it anew.

The program may add or leave out empty keys, add ids and times, append items, drop the oldest, and reorder items that
have an id. Turns repeat and chats begin alike, so an equal value alone is not enough to find an item.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from convdoctor.model.records import Json

_ID_KEY = re.compile(r"(?i:(.*_)?(id|uuid))|.*[a-z](Id|ID)")
_TIME_KEY = re.compile(r"(?i:.*(time|date|stamp|updated|modified).*|(.*_)?(at|ts))|.*[a-z]At")
_LEAST_UNIQUE_ITEMS = 2
"""A stretch of items is trusted if this many of them occur only once."""


def aligned(before: Sequence[Json], after: Sequence[Json]) -> Iterator[tuple[bool, range, range]]:
    """Yield the stretches of two lists that correspond, and whether they are equal."""
    left, right = _texts(before), _texts(after)
    # The common start is taken first. The longest match could be a later repeat of it.
    same = next((i for i, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1]), None)
    same = min(len(left), len(right)) if same is None else same
    yield True, range(same), range(same)
    for kind, start, stop, after_start, after_stop in SequenceMatcher(None, left[same:], right[same:]).get_opcodes():
        yield kind == "equal", range(same + start, same + stop), range(same + after_start, same + after_stop)


def positions_now(earlier: Sequence[Json], current: Sequence[Json]) -> dict[int, int]:
    """Return the present index of each earlier item that is certainly still there, even if it has been edited."""
    earlier, current = ([_without_empty_keys(item) for item in items] for items in (earlier, current))
    pairs = [
        (then, now)
        for is_equal, *stretches in aligned(earlier, current)
        for then, now in zip(*stretches, strict=False)
        if is_equal or _is_same_item(earlier[then], current[now])
    ]
    unique_then, unique_now = _unique_indexes(earlier), _unique_indexes(current)
    positions = dict(_matched_by_id(earlier, current))
    other_end = _other_end(earlier, current, {now for _, now in pairs})
    for _, group in groupby(enumerate(pairs), lambda each: (each[1][0] - each[0], each[1][1] - each[0])):
        stretch = [pair for _, pair in group]
        has_start, has_end = stretch[0] == (0, 0), stretch[-1][0] == len(earlier) - 1
        if other_end < stretch[0][1]:
            break
        unique = sum(then in unique_then and now in unique_now for then, now in stretch)
        if (has_start and has_end) or ((has_start or has_end) and unique >= _LEAST_UNIQUE_ITEMS):
            positions.update(stretch)
    return positions


def _other_end(earlier: Sequence[Json], current: Sequence[Json], paired: set[int]) -> int:
    """Find a repeat of the last earlier item among those that seem new. All that follows it may be new."""
    repeats = (now for now, item in enumerate(current) if now not in paired and [item] == earlier[-1:])
    return next(repeats, len(current))


def is_unedited(earlier: Json, current: Json) -> bool:
    """Tell whether a value has gained nothing but ids, times and empty keys."""
    then, now = (Counter(_leaves(_without_empty_keys(value))) for value in (earlier, current))
    return then <= now and all(keys and _is_bookkeeping(keys[-1]) for keys, _ in now - then)


def _is_bookkeeping(key: str) -> bool:
    return bool(_ID_KEY.fullmatch(key) or _TIME_KEY.fullmatch(key))


def _texts(items: Sequence[Json]) -> list[str]:
    return [json.dumps(item, sort_keys=True) for item in items]


def _unique_indexes(items: Sequence[Json]) -> set[int]:
    texts = _texts(items)
    counts = Counter(texts)
    return {index for index, text in enumerate(texts) if counts[text] == 1}


def _ids(item: Json) -> dict[str, Json]:
    members = item.items() if isinstance(item, dict) else ()
    return {key: value for key, value in members if _ID_KEY.fullmatch(key) and isinstance(value, str | int)}


def _matched_by_id(earlier: Sequence[Json], current: Sequence[Json]) -> Iterator[tuple[int, int]]:
    """Match the items that hold lists of their own, as whole conversations do. A message's id may be its position."""
    ids_then, ids_now = (list(map(_ids, items)) for items in (earlier, current))
    index_of = {frozenset(ids_now[now].items()): now for now in _unique_indexes(ids_now)}
    for then in _unique_indexes(ids_then):
        now = index_of.get(frozenset(ids_then[then].items()))
        if ids_then[then] and now is not None and any(isinstance(value, list) for value in earlier[then].values()):
            yield then, now


def _is_same_item(earlier: Json, current: Json) -> bool:
    """An edited item keeps its ids and most of its values. Without an id, only its times and lists may differ."""
    if isinstance(earlier, dict) and isinstance(current, dict):
        scalars = (key for key in earlier.keys() & current.keys() if not isinstance(earlier[key], dict | list))
        differing = {key for key in scalars if earlier[key] != current[key] and not _TIME_KEY.fullmatch(key)}
        ids = _ids(earlier).keys() & _ids(current).keys()
        if differing & ids or (differing and not ids):
            return False
    leaves = set(_leaves(earlier))
    return 2 * len(leaves.intersection(_leaves(current))) > len(leaves)


def _without_empty_keys(value: Json) -> Json:
    if isinstance(value, dict):
        value = {key: kept for key, item in value.items() if (kept := _without_empty_keys(item)) is not None}
    elif isinstance(value, list):
        value = list(map(_without_empty_keys, value))
    return None if value in ("", [], {}) else value


def _leaves(value: Json, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Yield each scalar with the keys that lead to it. Indexes are left out, since items move."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys)
    elif value is not None:
        yield keys, value
