"""Deciding what the hook module does after a failed turn.

The module carries out the keys of the answer in this order: it sets `variables`, reloads the conversation if `resume`
is true, shows `line`, and submits `prompt`. If one of the first two fails, it shows `line_on_failure` and stops.
It keeps `proxy`, and sends it back with each later event.
"""

from __future__ import annotations

import os
import re
from typing import Any

from convdoctor.hooks.agents.claude_code import proxying
from convdoctor.hooks.curing import MOST_REPAIRS, FailedTurn, cure

CARRY_ON = (
    "The provider rejected the last request because of a fault in this conversation's history. "
    "convdoctor has repaired it. Carry on with what the user last asked for."
)
_STILL_REJECTED = "The provider still rejects this conversation. Run `convdoctor` in this project's folder."


def actions_after(event: dict[str, Any]) -> dict[str, Any] | None:
    proxy = event.get("proxy")
    if proxy and not proxying.is_running(proxy):
        line = "The proxy has ended, so requests go straight to the provider again. Send your message again."
        return {"variables": {"ANTHROPIC_BASE_URL": proxy["upstream"]}, "line": line}
    if event.get("agent_id") or not os.path.isfile(event["transcript_path"]):
        return None
    error = event.get("last_assistant_message")
    outcome = cure(FailedTurn("claude-code", event["session_id"], event["transcript_path"], error))
    if outcome is None:
        return None
    line = re.sub(r"^convdoctor:? ", "", outcome.line)  # Claude Code puts the plug-in's name first.
    times_carried_on = event.get("times_carried_on", 0)
    if outcome.kind == "stuck":
        return {"line": line}
    if outcome.kind == "stale" and times_carried_on:  # It has been reloaded already, and that did not help.
        return {"line": _STILL_REJECTED}
    reload = f"type /resume {event['session_id']}" if event.get("is_interactive") else "restart and resume the session"
    by_hand = f"{line} (to carry on, {reload})"
    means = _means_to_carry_on(event)
    if means is None:
        return {"line": by_hand}
    if outcome.kind == "stale":
        line = "This conversation was repaired earlier, and that repair is now in effect."
    # Replies between the failures reset the limit on repairs, so a model that repeats a fault needs a limit of its own.
    if times_carried_on >= MOST_REPAIRS:
        return {**means, "line": f"{line} (to carry on, send a message)", "line_on_failure": by_hand}
    return {**means, "line": line, "line_on_failure": by_hand, "prompt": CARRY_ON}


def _means_to_carry_on(event: dict[str, Any]) -> dict[str, Any] | None:
    """Return the actions that keep the history in the agent's memory from being rejected again."""
    if event.get("is_interactive"):
        return {"resume": True}
    if event.get("proxy"):  # It has had its chance to heal this request.
        return None
    return proxying.start(event.get("base_url"))
