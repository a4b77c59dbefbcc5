"""The git repository around a folder, and what git ignores there. A file that is committed is never ignored."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def repository_of(folder: str | Path) -> Path | None:
    path = Path(os.path.abspath(folder))
    return next((each for each in (path, *path.parents) if os.path.exists(each / ".git")), None)


def ignored_by_git(folder: str) -> set[str]:
    """Return paths that begin with `folder`. There are none if git is missing or fails, so more is checked."""
    names = _listed_by_git(folder, "--others", "--ignored", "--exclude-standard", "--directory")
    if "./" in names:  # The folder itself is ignored, and whoever names it means all that it holds.
        return set()
    return {os.path.normpath(os.path.join(folder, name)) for name in names if name}


def is_tracked_by_git(file: str) -> bool:
    folder, name = os.path.split(os.path.abspath(file))
    return bool(repository_of(folder)) and name in _listed_by_git(folder, "--", f":(literal){name}")


def _listed_by_git(folder: str, *options: str) -> list[str]:
    import subprocess

    if not (git := shutil.which("git")):
        return []
    # A repository's own settings can name a program as its file monitor, and a scan must not run that.
    command = [git, "-c", "core.fsmonitor=false", "ls-files", "-z", *options]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return os.fsdecode(done.stdout).split("\0") if done.returncode == 0 else []
