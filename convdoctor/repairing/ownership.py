"""Which of a store's patches belong to which conversation."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from weakref import WeakKeyDictionary

from convdoctor.model.changes import BytePatch
from convdoctor.stores.source import Source

_starts: WeakKeyDictionary[Source, tuple[object, list[int]]] = WeakKeyDictionary()


def stored_offset(source: Source, offset: int) -> int:
    """Convert an offset in the patched content to one in the stored content.

    New bytes count as being where they were put.
    """
    pieces = source.pieces
    if _starts.get(source, (None,))[0] is not pieces:
        _starts[source] = (pieces, [0, *accumulate(map(len, pieces))])
    starts = _starts[source][1]
    for index in reversed(range(min(bisect_right(starts, offset), len(pieces)))):
        if isinstance(piece := pieces[index], range):
            return min(piece.start + offset - starts[index], piece.stop)
    return 0


def patches_at(patches: Sequence[BytePatch], starts: Sequence[int], offsets: Iterable[int]) -> list[int]:
    """Return the indexes of the net patches that hold these stored offsets. `starts` are the patches' own offsets."""
    found = {index for offset in offsets if (index := bisect_right(starts, offset) - 1) >= 0
             and offset <= starts[index] + len(patches[index].before)}  # fmt: skip
    return sorted(found)
