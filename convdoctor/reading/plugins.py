"""Hosts that other packages add through the entry point `convdoctor.hosts`. One that fails stops nothing else."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from convdoctor.errors import ConvdoctorError
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.plugin_errors import print_traceback_if_asked
from convdoctor.programs import PROGRAMS

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "convdoctor.hosts"
Result = TypeVar("Result")


class Plugin(Struct, frozen=True):
    name: str
    package: str
    host: type[Host] | None
    problem: str = ""


@cache
def entry_points() -> dict[str, EntryPoint]:
    """Find the plug-ins. `importlib.metadata` is slow to import, so it is used only if a package declares one."""
    if not any(map(_declares_hosts, sys.path)):
        return {}
    from importlib import metadata

    return {point.name: point for point in metadata.entry_points(group=GROUP)}


def _declares_hosts(folder: str) -> bool:
    with suppress(OSError):
        paths = glob.iglob(os.path.join(glob.escape(folder), "*-info", "entry_points.txt"))
        return any(GROUP.encode() in Path(path).read_bytes() for path in paths)
    return False


@cache
def load(name: str) -> Plugin:
    point = entry_points()[name]
    package = point.dist.name if point.dist else point.module
    try:
        if name in PROGRAMS:
            raise ValueError("a built-in host has that name")
        host = point.load()
        if not (isinstance(host, type) and issubclass(host, Host) and host.name == name):
            raise TypeError(f"{point.value} is not a Host with the name {name}")
    except (Exception, SystemExit) as error:
        return Plugin(name, package, None, _log_failure(name, "could not be loaded", error))
    return Plugin(name, package, host)


def plugin_hosts(medium: str | None = None, name: str | None = None) -> Iterator[type[Host]]:
    if name not in PROGRAMS:
        for each in entry_points():
            if name in (None, each) and (host := load(each).host) and medium in (None, host.medium):
                yield host


def asked(host: type[Host], question: Callable[[type[Host]], Result]) -> Result | None:
    """Call `question(host)`. If the plug-in raises, log that once and return None."""
    try:
        return question(host)
    except ConvdoctorError:
        raise
    except Exception as error:
        _log_failure(host.name, "failed", error)
        return None


_logged: set[str] = set()


def _log_failure(name: str, what: str, error: BaseException) -> str:
    import logging

    problem = f"{what} ({type(error).__name__}: {error})"
    if name not in _logged:
        _logged.add(name)
        print_traceback_if_asked(error)
        logging.getLogger("convdoctor").warning("convdoctor: the plug-in %s %s, and is left out.", name, problem)
    return problem
