"""Claude Code is cured through a hook module. Versions that load no modules get advice from a shell hook."""

from __future__ import annotations

import json
import os
import time

from convdoctor.hooks.entry import end_of

TYPE_CHECKING = False  # Importing `typing` would delay every prompt.
if TYPE_CHECKING:
    from typing import Any

    from convdoctor.hooks.installation import Installation

_SECONDS_TO_RECORD = 5
_ADVICE = "convdoctor: The provider rejects this history. Quit, and run `convdoctor` in this folder."


def folder() -> str:
    return os.environ.get("CLAUDE_CONFIG_DIR") or os.path.join(os.path.expanduser("~"), ".claude")


def installation(command: list[str]) -> Installation:
    from importlib.resources import files
    from pathlib import Path

    from convdoctor.hooks.installation import OWN_FILE, Hooks, Installation, shell_hook

    plugin = Path(folder(), "skills", "convdoctor")
    description = f"Repairs a conversation whose history the provider rejects. Written by {OWN_FILE}."
    manifest = {"name": "convdoctor", "version": "1.0.0", "description": description, "author": {"name": "convdoctor"}}
    modules = {"description": description, "modules": ["./register.ts"]}
    module = files(__name__).joinpath("register.ts").read_text(encoding="utf-8")
    return Installation(
        "If a turn fails because of its history, the conversation is repaired and carries on.",
        files={
            plugin / "hooks/register.ts": module.replace("string[] = []", f"string[] = {json.dumps(command)}", 1),
            plugin / "hooks/hooks.json": json.dumps(modules, indent=2) + "\n",
            plugin / ".claude-plugin/plugin.json": json.dumps(manifest, indent=2) + "\n",
        },
        # Every version knows this event. An old version may reject settings that name a newer one.
        hooks=Hooks(Path(folder(), "settings.json"), {"UserPromptSubmit": shell_hook(command, timeout=10)}),
    )


def answer(event: dict[str, Any]) -> dict[str, Any] | None:
    if event["hook_event_name"] == "StopFailure":
        from convdoctor.hooks.agents.claude_code.actions import actions_after

        _await_error(event["transcript_path"])
        return actions_after(event)
    if os.environ.get("CONVDOCTOR_HOOK_MODULE") or not _ends_in_error(event.get("transcript_path")):
        return None
    from convdoctor.hooks.curing import FailedTurn, failing

    found = failing(FailedTurn("claude-code", event["session_id"], event["transcript_path"]))
    # After a repair the old error is still the last reply, but this prompt may well succeed.
    return {"systemMessage": _ADVICE} if found and found.after_repair != "not-retried" else None


def _ends_in_error(transcript: object) -> bool:
    """Tell cheaply whether an error has been recorded since the model's last reply."""
    for line in reversed(end_of(transcript).splitlines()):
        if b'"isApiErrorMessage":true' in line:
            return True
        if b'"role":"assistant"' in line and b'"model":"<synthetic>"' not in line:
            return False
    return False


def _await_error(transcript: str) -> None:
    """Claude Code writes its records in batches. A repair must see the last of them, which the next one will name."""
    deadline = time.monotonic() + _SECONDS_TO_RECORD
    while not _ends_in_error(transcript) and time.monotonic() < deadline:
        time.sleep(0.05)
