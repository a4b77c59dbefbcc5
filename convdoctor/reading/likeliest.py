"""The order in which to search the agents' folders for the conversation that has just failed.

It is nearly always this project's, recent, and ends in a recorded error. A look at the two ends of a file tells that
far sooner than reading it. The look only decides the order, and never a verdict.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from convdoctor.options import Options
from convdoctor.programs import PROGRAMS
from convdoctor.reading.activity import last_modified
from convdoctor.reading.discovery import File, Finder, Search
from convdoctor.reading.latest import is_here, started_from
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_HEAD_BYTES = 16 << 10
_TAIL_BYTES = 64 << 10


class Likelihood(IntEnum):
    HIGH = 0
    """Nothing shows that the file is another project's, or that its last turn did not fail."""
    MIDDLE = 1
    """It is this project's, or it ends in an error."""
    LOW = 2


class Stage(NamedTuple):
    search: Search
    has_all_of_this_project: bool
    """After this stage, every store that looks like this project's has been given."""
    files_left: int


def likeliest_first(view: View, options: Options, workers: int) -> Iterator[Stage]:
    """Yield the stores in the agents' folders in stages. Nothing is opened for a stage that is not asked for."""
    finder = Finder(view, options, workers)
    files = sorted(finder.default_files(), key=lambda file: -(last_modified(file.path) or 0))
    left = len(files)
    later: dict[Likelihood, list[File]] = {Likelihood.MIDDLE: [], Likelihood.LOW: []}

    def likely_files() -> Iterator[File]:
        likelihood_of = partial(_likelihood, is_here=cache(is_here), ids=started_from())
        for file in files:
            if (likelihood := likelihood_of(file)) == Likelihood.HIGH:
                yield file
            else:
                later[likelihood].append(file)

    likely, size = likely_files(), 1
    while batch := list(islice(likely, size)):
        left -= len(batch)
        yield Stage(finder.stores_among(batch), False, left)
        size *= 2
    for batch in later.values():
        left -= len(batch)
        yield Stage(finder.stores_among(batch), True, left)


def _likelihood(file: File, is_here: Callable[[str], bool], ids: set[str]) -> Likelihood:
    program = PROGRAMS.get(file.host_name or "")
    if program is None or program.signs_of_failure is None:
        return Likelihood.HIGH
    signs = program.signs_of_failure
    head = tail = b""
    with suppress(OSError), open(file.path, "rb", 0) as opened:
        head = opened.read(_HEAD_BYTES)
        opened.seek(max(os.fstat(opened.fileno()).st_size - _TAIL_BYTES, 0))
        tail = opened.read(_TAIL_BYTES)
    named = re.search(rb'"%s": ?("(?:[^"\\]|\\.)*")' % signs.project_key, head)
    project = try_loads(named[1]) if named else None
    may_be_here = not project or is_here(project) or any(id in file.path for id in ids)
    has_error = re.search(signs.error, tail) is not None
    if may_be_here and has_error:
        return Likelihood.HIGH
    return Likelihood.MIDDLE if may_be_here or has_error else Likelihood.LOW
