"""Spreading work over the processor's cores, and counting how far it has come."""

from __future__ import annotations

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from typing import Any, TypeVar

from convdoctor.support.system import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_WORKERS = 32
"""With fewer items than this, starting processes costs more than it saves."""
_MOST_WORKERS = 8


class _Tally:
    """A counter for progress bars. Workers add to it without a lock, so it may be a little low."""

    def __init__(self) -> None:
        self.cell: MutableSequence[int] = [0]

    def add(self) -> None:
        self.cell[0] += 1

    @property
    def count(self) -> int:
        return self.cell[0]


CONVERSATIONS_READ = _Tally()
"""The number of conversations that this process and its workers have read."""


def usable_cores() -> int:
    return min(available_cores(), _MOST_WORKERS)


def spread(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int, least: int = WORTH_WORKERS
) -> Iterator[Result]:
    """Do what `map` does, on several cores. `work`, the items and the results must then be picklable.

    `work` must write nothing, since workers are killed when the caller is interrupted or ends.
    """
    if workers < 2 or len(items) < least:
        yield from map(work, items)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    try:
        shared: Any = multiprocessing.RawArray("q", [CONVERSATIONS_READ.count])
        pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(shared,))
    except (OSError, NotImplementedError):  # some sandboxes have no semaphores
        yield from map(work, items)
        return
    CONVERSATIONS_READ.cell = shared
    others = set(multiprocessing.active_children())
    size = max(1, min(32, len(items) // (8 * workers)))
    # `pool.map` cancels its futures when interrupted, and Python 3.11 prints a traceback if workers then end.
    try:
        batches = deque(pool.submit(_each, work, items[at : at + size]) for at in range(0, len(items), size))
        while batches:
            yield from batches.popleft().result()
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:  # one item can take minutes
            worker.terminate()
        raise
    finally:
        pool.shutdown()


def _each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [work(item) for item in items]


def _start_worker(shared: MutableSequence[int]) -> None:
    import threading

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    CONVERSATIONS_READ.cell = shared
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Make a worker exit with its parent. Otherwise it would wait for ever if the parent were killed."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
