"""The files and folders that a verdict rests on, so that it can be remembered until one of them changes.

A `View` notes everything that it opens. A host that looks at the disk by itself calls `depends_on` first.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, ...]
"""A path's identity, size and times. It is empty if nothing is there."""

_SECOND = 10**9
_CLOCK_TICK = _SECOND // 10
"""Within one tick of a file system's clock, a second write leaves the times as they are. Most ticks are far shorter."""
_LONG_WAIT = 60 * _SECOND
"""This applies where times are whole seconds, and to SQLite, whose commit is seen only some time after its write."""


class Inputs:
    def __init__(self, started: int) -> None:
        """`started` is the time in nanoseconds before which nothing was read."""
        self._started = started
        self.stamps: dict[str, Stamp] = {}
        self.are_complete = True
        """If every stamp is the same later, the verdict is too."""

    def add(self, path: str, wait: int) -> None:
        if path in self.stamps:
            return
        stamp = self.stamps[path] = stamp_of(path)
        for changed in stamp[-2:]:
            if changed > self._started - (wait if changed % _SECOND else _LONG_WAIT):
                self.are_complete = False


_CURRENT: ContextVar[Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def noting(inputs: Inputs | None) -> Iterator[None]:
    token = _CURRENT.set(inputs)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def depends_on(path: str | os.PathLike[str]) -> None:
    """Note that the verdict depends on a file's content, on the names in a folder, or on their absence."""
    if inputs := _CURRENT.get():
        inputs.add(os.path.abspath(path), _CLOCK_TICK)


def depends_on_sqlite(path: str) -> None:
    if inputs := _CURRENT.get():
        for suffix in ("", "-wal", "-journal"):
            inputs.add(path + suffix, _LONG_WAIT)


def depends_on_more_than_files() -> None:
    """Note that the verdict depends on the time, a process, a server or a search, and so must not be remembered."""
    if inputs := _CURRENT.get():
        inputs.are_complete = False


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    identity = (status.st_dev, status.st_ino, status.st_size)
    if path.endswith("-wal"):  # A mere reader of SQLite leaves an empty one, and as root it sets the owner again.
        return (*identity, status.st_mtime_ns, status.st_mtime_ns) if status.st_size else ()
    return (*identity, status.st_mtime_ns, status.st_ctime_ns)
