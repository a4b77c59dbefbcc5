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
from hashlib import blake2b
from itertools import groupby, takewhile

from msgspec import Struct

from convdoctor.model.records import Json
from convdoctor.syntax.jsontext import loads_exactly

_ID_KEY = re.compile(r"(?i:(.*_)?(id|uuid))|.*[a-z](Id|ID)")
_TIME_KEY = re.compile(r"(?i:.*(time|date|stamp|updated|modified).*|(.*_)?(at|ts))|.*[a-z]At")
_LEAST_UNIQUE_ITEMS = 2
"""A stretch of items is trusted if this many of them occur only once."""
_LEAST_ANCHORED_RUN = 20


class _Summary(Struct, gc=False):
    """What is kept of an item while a list is matched, since a large list would not fit in memory decoded."""

    digest: bytes
    ids: bytes
    """The digest of its ids, which is empty if it has none."""
    has_list: bool


def digests(items: Sequence[bytes]) -> list[bytes]:
    """Digest the text of each item, without the line break that a last line may lack."""
    return [blake2b(item.strip(), digest_size=16).digest() for item in items]


def aligned(left: Sequence[bytes], right: Sequence[bytes]) -> Iterator[tuple[bool, range, range]]:
    """Yield the stretches of two lists that correspond, and whether they are equal."""
    # The common start is taken first. The longest match could be a later repeat of it.
    same = next((i for i, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1]), None)
    same = min(len(left), len(right)) if same is None else same
    yield True, range(same), range(same)
    done = (same, same)
    for start, after_start, length in _anchored_runs(left, right, same):
        gaps = left[done[0] : start], right[done[1] : after_start]
        in_left, in_right = range(done[0], start), range(done[1], after_start)
        for kind, left_start, left_stop, right_start, right_stop in SequenceMatcher(None, *gaps).get_opcodes():
            yield kind == "equal", in_left[left_start:left_stop], in_right[right_start:right_stop]
        done = (start + length, after_start + length)
        yield True, range(start, done[0]), range(after_start, done[1])


def _anchored_runs(left: Sequence[bytes], right: Sequence[bytes], first: int) -> Iterator[tuple[int, int, int]]:
    """Yield the two starts and the length of each long equal run that begins with a unique item, and then the ends.

    difflib searches a whole list again for each difference, so it is given only the gaps between these runs.
    """
    unique_left = _unique_indexes(left)
    index_of = {right[index]: index for index in _unique_indexes(right)}
    start = after_end = first
    while start < len(left):
        after_start = index_of.get(left[start], -1) if start in unique_left else -1
        length = 0
        if after_start >= after_end:
            pairs = zip(range(start, len(left)), range(after_start, len(right)), strict=False)
            length = sum(1 for _ in takewhile(lambda pair: left[pair[0]] == right[pair[1]], pairs))
        if length >= _LEAST_ANCHORED_RUN:
            yield start, after_start, length
            after_end = after_start + length
        start += length or 1
    yield len(left), len(right), 0


def positions_now(earlier: Sequence[bytes], current: Sequence[bytes]) -> dict[int, int]:
    """Return the present index of each earlier item that is certainly still there, even if it has been edited."""
    summaries = [list(map(_summary, items)) for items in (earlier, current)]
    digests_then, digests_now = ([summary.digest for summary in own] for own in summaries)
    pairs = [
        (then, now)
        for is_equal, *stretches in aligned(digests_then, digests_now)
        for then, now in zip(*stretches, strict=False)
        if is_equal or _is_same_item(_decoded(earlier[then]), _decoded(current[now]))
    ]
    unique_then, unique_now = _unique_indexes(digests_then), _unique_indexes(digests_now)
    positions = dict(_matched_by_id(*summaries))
    other_end = _other_end(digests_then, digests_now, {now for _, now in pairs})
    for _, group in groupby(enumerate(pairs), lambda each: (each[1][0] - each[0], each[1][1] - each[0])):
        stretch = [pair for _, pair in group]
        if other_end < stretch[0][1]:
            break
        unique = sum(then in unique_then and now in unique_now for then, now in stretch)
        ends = (stretch[0] == (0, 0)) + (stretch[-1][0] == len(earlier) - 1)
        if ends == 2 or (ends and unique >= _LEAST_UNIQUE_ITEMS):
            positions.update(stretch)
    return positions


def _other_end(earlier: Sequence[bytes], current: Sequence[bytes], paired: set[int]) -> int:
    """Find a repeat of the last earlier item among those that seem new. All that follows it may be new."""
    repeats = (now for now, item in enumerate(current) if now not in paired and item in earlier[-1:])
    return next(repeats, len(current))


def _decoded(item: bytes) -> Json:
    """A line that is not JSON is equal only to the same bytes."""
    try:
        return _without_empty_keys(loads_exactly(item))
    except ValueError:
        return [repr(item)]


def _summary(item: bytes) -> _Summary:
    value = _decoded(item)
    ids = _ids(value)
    has_list = bool(ids) and any(isinstance(member, list) for member in value.values())
    return _Summary(_digest(value), _digest(ids) if ids else b"", has_list)


def _digest(value: Json) -> bytes:
    return blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=16).digest()


def is_unedited(earlier: bytes, current: bytes) -> bool:
    """Tell whether a value has gained nothing but ids, times and empty keys."""
    then, now = (Counter(_leaves(_decoded(item))) for item in (earlier, current))
    return then <= now and all(keys and _is_bookkeeping(keys[-1]) for keys, _ in now - then)


def _is_bookkeeping(key: str) -> bool:
    return bool(_ID_KEY.fullmatch(key) or _TIME_KEY.fullmatch(key))


def _unique_indexes(digests: Sequence[bytes]) -> set[int]:
    counts = Counter(digests)
    return {index for index, digest in enumerate(digests) if counts[digest] == 1}


def _ids(item: Json) -> dict[str, Json]:
    members = item.items() if isinstance(item, dict) else ()
    return {key: value for key, value in members if _ID_KEY.fullmatch(key) and isinstance(value, str | int)}


def _matched_by_id(earlier: Sequence[_Summary], current: Sequence[_Summary]) -> Iterator[tuple[int, int]]:
    """Match the items that hold lists of their own, as whole conversations do. A message's id may be its position."""
    ids_then, ids_now = ([summary.ids for summary in own] for own in (earlier, current))
    index_of = {ids_now[now]: now for now in _unique_indexes(ids_now)}
    for then in _unique_indexes(ids_then):
        if earlier[then].has_list and ids_then[then] in index_of:
            yield then, index_of[ids_then[then]]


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
