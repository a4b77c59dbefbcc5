"""Gemini CLI only gets advice, because it would write the history in its memory over a repair. Tried with 0.72.0."""

from __future__ import annotations

import os

from convdoctor.hooks.entry import end_of

TYPE_CHECKING = False  # Importing `typing` would delay every turn.
if TYPE_CHECKING:
    from typing import Any

    from convdoctor.hooks.installation import Installation

_REPAIR_IT = "The provider rejects this history. To repair it, quit and run `convdoctor` in this folder."
_RESUME_IT = (
    "The provider rejects this history. Quit and resume it. If it fails again, run `convdoctor` in this folder."
)


def folder() -> str:
    return os.path.join(os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~"), ".gemini")


def installation(command: list[str]) -> Installation:
    from pathlib import Path

    from convdoctor.hooks.installation import Hooks, Installation, shell_hook

    entry = shell_hook(command, timeout=20_000)
    entry["hooks"][0]["name"] = "convdoctor"  # Without a name, the whole command is shown after the advice.
    hooks = Hooks(Path(folder(), "settings.json"), {"AfterAgent": entry})
    return Installation("If a turn fails because of its history, you are told what to do.", hooks=hooks)


def answer(event: dict[str, Any]) -> dict[str, Any] | None:
    end = end_of(event.get("transcript_path"))
    if end.rfind(b'"type":"error"') <= end.rfind(b'"type":"gemini"'):
        return None
    from convdoctor.hooks.curing import FailedTurn, may_be_cured, report_of

    turn = FailedTurn("gemini", event["session_id"], event["transcript_path"])
    found = report_of(turn)
    if found is None:
        return None
    if may_be_cured(turn, found):
        return {"systemMessage": _REPAIR_IT}
    # Gemini CLI stores a call's signature only at the next prompt.
    is_only_in_memory = found.after_repair == "not-retried" and found.blames_history
    return {"systemMessage": _RESUME_IT} if is_only_in_memory else None
