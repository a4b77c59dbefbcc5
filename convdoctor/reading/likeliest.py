"""The order in which to search the agents' folders for the conversation that has just failed.

It is nearly always this project's, recent, and ends in a recorded error. A look at the two ends of a file tells that
far sooner than reading it. The look only decides the order, and never a verdict.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from heapq import nlargest
from itertools import islice, takewhile
from math import inf
from typing import NamedTuple

from convdoctor.model.times import moment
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
_FILES_LOOKED_AT_FOR_RIVALS = 50
_TIME = re.compile(rb'"timestamp": ?"([^"]{10,40})"')


class _Glance(NamedTuple):
    may_be_here: bool
    may_have_failed: bool
    last_time: float = inf
    """The time of its last record that has one."""

    @property
    def is_likeliest(self) -> bool:
        return self.may_be_here and self.may_have_failed

    @property
    def is_likely(self) -> bool:
        return self.may_be_here or self.may_have_failed


class Stage(NamedTuple):
    search: Search
    has_all_of_this_project: bool
    """After this stage, every store that looks like this project's has been given."""


class LikeliestFirst:
    """Gives each store in the agents' folders once. Nothing is opened for a stage that is not asked for."""

    def __init__(self, view: View, options: Options, workers: int) -> None:
        self._finder = Finder(view, options, workers)
        files = [(last_modified(file.path) or 0, file) for file in self._finder.default_files()]
        files.sort(key=lambda each: -each[0])
        self._modified = [time for time, _ in files]
        self._newest_first = [file for _, file in files]
        self._given: set[int] = set()
        self._glances: dict[int, _Glance] = {}
        self._is_of_this_project = cache(is_of_this_project)
        self._ids = started_from()

    @property
    def files_left(self) -> int:
        return len(self._newest_first) - len(self._given)

    def stages(self) -> Iterator[Stage]:
        every_file = range(len(self._newest_first))
        likeliest, size = (index for index in self._waiting(every_file) if self._glances[index].is_likeliest), 1
        while batch := list(islice(likeliest, size)):
            yield Stage(self._give(batch), False)
            size *= 2
        yield Stage(self._give(index for index in self._waiting(every_file) if self._glances[index].is_likely), True)
        yield Stage(self._give(every_file), True)

    def rivals(self, time: float) -> Search:
        """Return the few likely stores that have the latest records after `time`, of those not yet given.

        A copy or a touch makes a file's own time later than that of its last record, but never earlier.
        """
        newer = takewhile(lambda index: self._modified[index] > time, range(len(self._newest_first)))
        glances = {index: self._glances[index] for index in islice(self._waiting(newer), _FILES_LOOKED_AT_FOR_RIVALS)}
        later = [index for index, glance in glances.items() if glance.is_likely and glance.last_time > time]
        return self._give(nlargest(_RIVALS, later, key=lambda index: glances[index].last_time))

    def _waiting(self, indexes: Iterable[int]) -> Iterator[int]:
        """Yield those that are not yet given, each after a glance at it."""
        for index in indexes:
            if index not in self._given:
                if index not in self._glances:
                    self._glances[index] = self._glance(self._newest_first[index])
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
        written = _TIME.match(tail, max(tail.rfind(b'"timestamp":'), 0))
        time = moment(written[1].decode("ascii", "replace")) if written else None
        return _Glance(may_be_here, re.search(signs.error, tail) is not None, time.timestamp() if time else inf)
