"""Finds a running Gemini CLI. It keeps no lock and no open file, so the list of processes is the only evidence."""

from __future__ import annotations

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from convdoctor.stores.inputs import depends_on
from convdoctor.stores.locks import process_named
from convdoctor.support.system import Program, real_path, running_programs

_RUNTIME = re.compile(r"(^|[\\/])(node|nodejs|bun)(\.exe)?$")
_SCRIPT = re.compile(r"(^|[\\/])gemini(\.js|\.exe)?$|[\\/]gemini-cli[\\/]")


def folder_of_project(store: str) -> Path | None:
    """Find `.gemini/tmp/<project>` above a session. A copy in another place has none."""
    return next((folder.parent for folder in Path(store).absolute().parents if folder.name == "chats"), None)


def project_root(folder: Path | None) -> str | None:
    if folder:
        marker = folder / ".project_root"
        depends_on(marker)
        with suppress(OSError, ValueError):
            return marker.read_text("utf-8").strip()
    return None


def gemini_using(store: str) -> str | None:
    """Name a Gemini CLI that runs with this session's project and home. It may have another session open."""
    if folder := folder_of_project(real_path(store)):
        for program in running_programs(_is_gemini):
            if _keeps_sessions_in(folder, program) and process_named(program.pid):
                return f"Gemini CLI (pid {program.pid})"
    return None


def _is_gemini(words: list[str]) -> bool:
    """Tell whether the program, or the script that its runtime runs, is Gemini CLI. Other arguments are ignored."""
    arguments = words[1:] if words and _RUNTIME.search(words[0]) else words
    return bool(_SCRIPT.search(next((word for word in arguments if not word.startswith("-")), "")))


def _keeps_sessions_in(folder: Path, program: Program) -> bool:
    home = next(filter(None, map(program.environment.get, ("GEMINI_CLI_HOME", "USERPROFILE", "HOME"))), "")
    if home and real_path(Path(program.folder, home, ".gemini", "tmp")) != str(folder.parent):
        return False
    if root := project_root(folder):
        return real_path(root) == real_path(program.folder)
    # Older releases name the folder by a hash of the project's path.
    return folder.name == sha256(program.folder.encode("utf-8", "replace")).hexdigest()
