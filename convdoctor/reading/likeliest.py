"""The order in which to search the agents' folders for the conversation that has just failed.

It is nearly always this project's, recent, and ends in a recorded error. A look at the two ends of a file tells that
far sooner than reading it. The look only decides the order, and never a verdict.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

from convdoctor.options import Options
from convdoctor.programs import PROGRAMS
from convdoctor.reading.activity import last_modified
from convdoctor.reading.discovery import File, Finder, Search
from convdoctor.reading.latest import is_of_this_project, started_from
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_HEAD_BYTES = 16 << 10
_TAIL_BYTES = 64 << 10
_RIVALS = 6


class _Glance(NamedTuple):
    may_be_here: bool
    may_have_failed: bool


class Stage(NamedTuple):
    search: Search
    has_all_of_this_project: bool
    """After this stage, every store that looks like this project's has been given."""


class LikeliestFirst:
    """Gives each store in the agents' folders once. Nothing is opened for a stage that is not asked for."""

    def __init__(self, view: View, options: Options, workers: int) -> None:
        self._finder = Finder(view, options, workers)
        self._newest_first = sorted(self._finder.default_files(), key=lambda file: -(last_modified(file.path) or 0))
        self._given: set[int] = set()
        self._glances: dict[int, _Glance] = {}
        self._is_of_this_project = cache(is_of_this_project)
        self._ids = started_from()

    @property
    def files_left(self) -> int:
        return len(self._newest_first) - len(self._given)

    def stages(self) -> Iterator[Stage]:
        likely, size = self._waiting(all), 1
        while batch := list(islice(likely, size)):
            yield Stage(self._give(batch), False)
            size *= 2
        yield Stage(self._give(self._waiting(any)), True)
        yield Stage(self._give(range(len(self._newest_first))), True)

    def rivals(self) -> Search:
        """Return the newest few stores that are this project's or end in an error, of those not yet given."""
        return self._give(islice(self._waiting(any), _RIVALS))

    def _waiting(self, is_chosen: Callable[[_Glance], bool]) -> Iterator[int]:
        for index, file in enumerate(self._newest_first):
            if index not in self._glances:
                self._glances[index] = self._glance(file)
            if index not in self._given and is_chosen(self._glances[index]):
                yield index

    def _give(self, indexes: Iterable[int]) -> Search:
        new = [index for index in indexes if index not in self._given]
        self._given.update(new)
        return self._finder.stores_among([self._newest_first[index] for index in new])

    def _glance(self, file: File) -> _Glance:
        program = PROGRAMS.get(file.host_name or "")
        if program is None or program.signs_of_failure is None:
            return _Glance(may_be_here=True, may_have_failed=True)
        signs = program.signs_of_failure
        head = tail = b""
        with suppress(OSError), open(file.path, "rb", 0) as opened:
            head = opened.read(_HEAD_BYTES)
            opened.seek(max(os.fstat(opened.fileno()).st_size - _TAIL_BYTES, 0))
            tail = opened.read(_TAIL_BYTES)
        named = re.search(rb'"%s": ?("(?:[^"\\]|\\.)*")' % signs.project_key, head)
        project = try_loads(named[1]) if named else None
        may_be_here = not project or self._is_of_this_project(project) or any(id in file.path for id in self._ids)
        return _Glance(may_be_here, re.search(signs.error, tail) is not None)
