"""What `setup` adds to one agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from convdoctor.model.records import Json
from convdoctor.support.system import shell_quote

OWN_COMMAND = " -m convdoctor hook "
"""Every command that `setup` puts into a settings file has this, by which it is known again."""
OWN_FILE = "convdoctor setup"
"""Every file that `setup` writes has these words. A file without them is the user's, and is left alone."""


class Hooks(NamedTuple):
    """Entries for the `hooks` object of a settings file, in the form that Claude Code, Codex and Gemini CLI share."""

    file: Path
    by_event: Mapping[str, Json]


class Installation(NamedTuple):
    effect: str
    """A sentence that says what happens after a turn fails."""
    files: Mapping[Path, str] = {}
    hooks: Hooks | None = None
    next_step: str = ""
    """What the user must do before it works."""


def shell_hook(command: Sequence[str], timeout: int) -> Json:
    """`timeout` is in the agent's own unit. The command succeeds even after convdoctor has been uninstalled."""
    line = " ".join(map(shell_quote, command)) + " || exit 0"
    return {"hooks": [{"type": "command", "command": line, "timeout": timeout}]}
