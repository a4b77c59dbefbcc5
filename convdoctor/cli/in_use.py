"""Dealing with an agent that has a conversation open, for the commands that ask a person."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence

from convdoctor.errors import StoreInUse
from convdoctor.hostkit.host import Host
from convdoctor.output.lines import Line, print_lines
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.plan import Plan

_LONGEST_WAIT = 75
_PAUSE = 0.25

Held = Sequence[tuple[Host, str]]
"""Conversations, each by its host and its id."""


def to_write(plan: Plan) -> Held:
    return [(case.host, case.outcome.id) for case in plan.changed]


def why_held(conversations: Held) -> str | None:
    """Say what holds the store, if that will let go of it by itself."""
    return next(filter(None, (host.lingering_writer(id) for host, id in conversations)), None)


def wait_line(why: str) -> Line:
    """Tell a person before the question that the answer will be followed by a wait."""
    return [f"If you agree, convdoctor waits for up to {_LONGEST_WAIT} seconds, because {why}."]


def wait_for_release(conversations: Held) -> None:
    """The store may still be in use afterwards."""
    if not (why := why_held(conversations)):
        return
    print_lines([[f"Waiting up to {_LONGEST_WAIT} seconds, because {why}. Ctrl-C stops waiting."]], sys.stderr)
    deadline = time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < deadline and why_held(conversations):
        time.sleep(_PAUSE)


def is_running(host: Host, check_is_free: Callable[[Safeguards], None]) -> bool:
    """Tell whether the agent runs, and the store can be written beside it. Raises `StoreInUse` if it cannot."""
    try:
        check_is_free(Safeguards())
    except StoreInUse as error:
        if not (host.rereads_store or host.reload_command):
            error.next_step = "Quit it, and run the command again."
            raise
        check_is_free(Safeguards(force=True))
        return True
    return False
