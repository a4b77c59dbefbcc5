"""Planning and making the changes of `convdoctor setup`."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from convdoctor.errors import StoreChanged, UsageError, WriteFailed
from convdoctor.hooks.installation import OWN_FILE, Installation
from convdoctor.hooks.settings import with_hooks, without_hooks
from convdoctor.journal.folders import state_folder
from convdoctor.programs import KNOWN_PROGRAMS, Program
from convdoctor.stores import disk

AGENTS = {program.name: program for program in KNOWN_PROGRAMS if program.has_hooks}


class FileChange(NamedTuple):
    """None stands for a file that does not exist."""

    path: Path
    before: bytes | None
    after: bytes | None
    is_settings: bool = False


class AgentSetup(NamedTuple):
    program: Program
    folder: Path
    installation: Installation
    changes: list[FileChange]


def plan_setup(names: Sequence[str], remove: bool) -> list[AgentSetup]:
    """Without names, take every agent that is installed. Raises `UsageError` if any file cannot be changed."""
    by_command = {program.launcher.commands[0]: name for name, program in AGENTS.items() if program.launcher}
    names = [by_command.get(name, name) for name in names]
    for name in names:
        if name not in AGENTS:
            raise UsageError(name, "is not an agent that has an adapter", f"Choose from {', '.join(AGENTS)}.")
    setups = []
    for name in dict.fromkeys(names or AGENTS):
        program = AGENTS[name]
        module = import_module(f"convdoctor.hooks.agents.{name.replace('-', '_')}")
        folder = Path(module.folder())
        if names or folder.is_dir() or (program.launcher and shutil.which(program.launcher.commands[0])):
            # With -P, a file in the agent's project is never imported in place of one of ours.
            installation = module.installation([sys.executable, "-P", "-m", "convdoctor", "hook", name])
            changes = _removals(installation) if remove else _additions(installation)
            setups.append(AgentSetup(program, folder, installation, [c for c in changes if c.before != c.after]))
    return setups


def _additions(installation: Installation) -> Iterator[FileChange]:
    for path, text in installation.files.items():
        before = _content(path)
        if before is not None and OWN_FILE.encode() not in before:
            raise UsageError(str(path), "exists, and was not written by convdoctor setup", "Move it, and try again.")
        yield FileChange(path, before, text.encode())
    if hooks := installation.hooks:
        before = _content(hooks.file)
        yield FileChange(hooks.file, before, with_hooks(hooks.file, before, hooks.by_event), is_settings=True)


def _removals(installation: Installation) -> Iterator[FileChange]:
    for path in installation.files:
        if OWN_FILE.encode() in (before := _content(path) or b""):
            yield FileChange(path, before, None)
    if (hooks := installation.hooks) and (settings := _content(hooks.file)) is not None:
        original = _original_of(hooks.file, settings)
        if original.exists():  # Nothing has changed it since, so it gets back the very bytes that it had.
            yield FileChange(hooks.file, settings, original.read_bytes(), is_settings=True)
        elif original.with_suffix(".absent").exists():
            yield FileChange(hooks.file, settings, None, is_settings=True)
        else:
            yield FileChange(hooks.file, settings, without_hooks(hooks.file, settings), is_settings=True)


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(str(path), f"cannot be read: {error.strerror}", "Check its permissions.") from None


def _original_of(file: Path, installed: bytes) -> Path:
    """Return where the settings from before `setup` are kept, for as long as the file has this content."""
    return _originals_of(file) / f"{hashlib.sha256(installed).hexdigest()[:32]}.json"


def _originals_of(file: Path) -> Path:
    return state_folder() / "setup" / hashlib.sha256(os.fsencode(file)).hexdigest()[:16]


def carry_out(setups: Sequence[AgentSetup], remove: bool) -> None:
    written: list[str] = []
    for setup in setups:
        for change in setup.changes:
            done = f"Already changed: {', '.join(written)}." if written else "Nothing was written."
            if _content(change.path) != change.before:
                raise StoreChanged(str(change.path), "has changed meanwhile", "Run the command again.", done)
            try:
                if change.is_settings:
                    _keep_original(change, remove)
                _write(change, setup.folder)
            except OSError as error:
                cause = f"could not be changed: {error.strerror}"
                raise WriteFailed(str(change.path), cause, "Check its permissions, and try again.", done) from None
            written.append(str(change.path))


def _keep_original(change: FileChange, remove: bool) -> None:
    shutil.rmtree(_originals_of(change.path), ignore_errors=True)
    if not remove and change.after:
        kept = _original_of(change.path, change.after)
        disk.make_folder(kept.parent)
        if change.before is None:
            disk.write_new(kept.with_suffix(".absent"), [])
        else:
            disk.write_new(kept, [without_hooks(change.path, change.before)])


def _write(change: FileChange, agents_folder: Path) -> None:
    path = change.path.resolve()  # A link into the user's dotfiles stays a link.
    if change.after is None:
        path.unlink()
        with suppress(OSError):  # A folder that holds something else stays.
            for folder in change.path.parents:
                if agents_folder not in folder.parents:
                    break
                folder.rmdir()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if change.before is not None and not os.access(path, os.W_OK):
        raise PermissionError(0, "it is read-only")
    staged = path.with_name(f".convdoctor-{os.getpid()}-{path.name}")
    try:
        disk.write_new(staged, [change.after], None if change.before is None else path.stat())
        disk.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)
