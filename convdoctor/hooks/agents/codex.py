"""Codex has no event for a failed turn, so the repair waits for the next prompt. Tried with 0.177.3 and 0.177.4.

Codex sends the history that it has in memory until it loads the thread again, as `/fork` and `codex resume` do.
The rollout does not show when that happens, so an empty file in convdoctor's state folder marks the time between.
"""

from __future__ import annotations

import os

from convdoctor.hooks.entry import end_of

TYPE_CHECKING = False  # Importing `typing` would delay every prompt.
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

    from convdoctor.hooks.installation import Installation

# The fork does not show a blocked prompt, and its Up key recalls every other prompt first.
_FORK = "Your prompt was not sent. Copy it, type /fork, and send it again there."
_STILL_IN_MEMORY = "convdoctor has repaired this conversation, but the old history is still in memory."


def folder() -> str:
    return os.environ.get("CODEX_HOME") or os.path.join(os.path.expanduser("~"), ".codex")


def installation(command: list[str]) -> Installation:
    from pathlib import Path

    from convdoctor.hooks.installation import Hooks, Installation, shell_hook

    hook = shell_hook(command, timeout=60)
    by_event = {"UserPromptSubmit": hook, "SessionStart": {"matcher": "resume", **hook}}
    return Installation(
        "If a turn fails because of its history, your next prompt repairs it, and you are told to type /fork.",
        hooks=Hooks(Path(folder(), "hooks.json"), by_event),
        next_step="Codex asks you to trust new hooks when it next starts. They do not run until you do.",
    )


def answer(event: dict[str, Any]) -> dict[str, Any] | None:
    end = end_of(event.get("transcript_path"))
    if end.rfind(b'"error":{"message":') <= end.rfind(b'"last_agent_message":"'):
        return None
    in_memory = _marker(event["session_id"])
    reloaded = in_memory.with_suffix(".reloaded")
    if event["hook_event_name"] == "SessionStart":
        if in_memory.exists():
            in_memory.replace(reloaded)
        return None
    if reloaded.exists():  # This prompt is the first to be sent with the repaired history.
        reloaded.unlink()
        return None
    if in_memory.exists():
        return _ask_to_fork(_STILL_IN_MEMORY)
    return _cure(event, in_memory)


def _marker(thread: str) -> Path:
    from hashlib import sha256

    from convdoctor.journal.folders import state_folder

    return state_folder() / "codex-threads" / sha256(thread.encode()).hexdigest()[:32]


def _cure(event: dict[str, Any], in_memory: Path) -> dict[str, Any] | None:
    from convdoctor.hooks.curing import FailedTurn, cure, failing
    from convdoctor.stores import disk

    turn = FailedTurn("codex", event["session_id"], event["transcript_path"])
    found = failing(turn)
    if found is None or found.after_repair == "not-retried":  # The user has repaired it, and now tries it.
        return None
    outcome = cure(turn)
    if outcome is None:
        return None
    if outcome.kind == "stuck":
        return {"systemMessage": outcome.line}
    disk.make_folder(in_memory.parent)
    in_memory.touch()
    return _ask_to_fork(outcome.line)


def _ask_to_fork(line: str) -> dict[str, Any] | None:
    """`codex exec` drops a blocked prompt with exit status 0 and without the reason, so there the turn must fail."""
    return None if _is_run_by_exec() else {"decision": "block", "reason": f"{line}\n{_FORK}"}


def _is_run_by_exec() -> bool:
    """The event does not say so, and the rollout only names the program that created it."""
    import psutil

    try:
        codex = next((parent for parent in psutil.Process().parents() if parent.name().startswith("codex")), None)
        return codex is not None and not {"exec", "e"}.isdisjoint(codex.cmdline())
    except psutil.Error:
        return False
