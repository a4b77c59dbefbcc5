"""Dealing with an agent that has a conversation open, for the commands that ask a person."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from convdoctor.errors import StoreInUse
from convdoctor.hostkit.host import Host
from convdoctor.output.lines import print_lines
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.plan import Plan

_LONGEST_WAIT = 75
_PAUSE = 0.25


def wait_for_release(plan: Plan) -> bool:
    """Return whether there was anything to wait for. The store may still be in use afterwards."""

    def reason() -> str | None:
        return next(filter(None, (case.host.lingering_writer(case.outcome.id) for case in plan.changed)), None)

    if not (why := reason()):
        return False
    print_lines([[f"Waiting up to {_LONGEST_WAIT} seconds, because {why}. Ctrl-C stops waiting."]], sys.stderr)
    deadline = time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < deadline and reason():
        time.sleep(_PAUSE)
    return True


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
