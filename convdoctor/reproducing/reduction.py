"""Cutting a request down to the messages without which its errors would change."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

_MOST_TRIALS = 500
"""A fault of size needs nearly every message, and trying each would take time that grows with their square."""


def reduced(roles: Sequence[str], pinned: Collection[int], holds: Callable[[list[int]], bool]) -> list[int]:
    """Return the indexes to keep.

    A reply is removed together with what answers it, so that calls keep their results.
    """
    replies = (i for i in range(1, len(roles)) if roles[i] == "assistant" != roles[i - 1])
    units = [list(range(start, stop)) for start, stop in pairwise([0, *replies, len(roles)])]
    trials = 0

    def without_spare(units: list[list[int]], size: int) -> list[list[int]]:
        nonlocal trials
        start = 0
        while start < len(units) and trials < _MOST_TRIALS:
            rest = [*units[:start], *units[start + size :]]
            is_free = rest and not any(index in pinned for unit in units[start : start + size] for index in unit)
            trials += bool(is_free)
            if is_free and holds([index for unit in rest for index in unit]):
                units = rest
            else:
                start += size
        return units

    size = len(units)
    while size > 1:
        units = without_spare(units, size := (size + 1) // 2)
    units = [[index] for unit in units for index in unit]
    for size in (2, 1):
        units = without_spare(units, size)
    return [index for unit in units for index in unit]
