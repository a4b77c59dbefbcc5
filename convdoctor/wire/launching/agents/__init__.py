"""The coding agents that can be pointed at the proxy. `convdoctor.programs` names the module of each."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from convdoctor.programs import KNOWN_PROGRAMS
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.unknown import point_unknown
from convdoctor.wire.launching.wrappers import program_name


class Agent(NamedTuple):
    """The program that `run` starts. See `Launcher` for the last two fields."""

    host: str | None
    """The name of the host that reads its store, or None if the program is not known."""
    point: Callable[[Launch], None]
    """Changes the launch so that requests go through the proxy, or raises one of the launch's two refusals."""
    store_options: tuple[str, ...] = ()
    needs_websocket_refusal: bool = False


def recognise(command: str) -> Agent:
    name = program_name(command)
    for program in KNOWN_PROGRAMS:
        launcher = program.launcher
        if launcher and name in launcher.commands:
            module = import_module(f"{__name__}.{launcher.module}")
            return Agent(program.name, module.point, launcher.store_options, launcher.needs_websocket_refusal)
    return Agent(None, point_unknown)
