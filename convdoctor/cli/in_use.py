"""Waiting for an agent's process that is about to let go of a conversation."""

from __future__ import annotations

import sys
import time

from convdoctor.output.lines import print_lines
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
