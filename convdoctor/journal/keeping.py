"""The space that runs take, and deleting them when the user asks."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from convdoctor.errors import StoreInUse, WriteFailed
from convdoctor.journal.history import History
from convdoctor.journal.run import Entry, Run
from convdoctor.stores import disk
from convdoctor.stores.addresses import BACKUP_MARKER


def _files(run: Run) -> list[Path]:
    """List a run's files.

    Outside its own folder, list only what it wrote. The journal is last, so it is deleted last.
    """
    backups = [Path(target.backup) for target in run.targets if target.backup]
    markers = [path.with_name(BACKUP_MARKER) for path in backups]
    copies = [Path(run.backup_folder, name) for name in (run.patches_file, "journal.json") if run.backup_folder]
    own = sorted(run.folder.rglob("*"), key=lambda path: path.name == "journal.json")
    return [path for path in dict.fromkeys([*backups, *copies, *markers, *own]) if path.is_file()]


def bytes_kept(run: Run) -> int:
    return sum(path.stat().st_size for path in _files(run))


def discard_backups(run: Run) -> None:
    """Delete the backups of a run that touched no store, so that half a backup is not taken for a whole one."""
    for target in run.targets:
        if target.backup:
            for suffix in ("", "-journal", "-wal", "-shm"):
                with suppress(OSError):
                    disk.remove(Path(f"{target.backup}{suffix}"))
        target.backup = None


def delete_entries(history: History, run: Run, named: list[Entry]) -> str | None:
    """Delete what the run keeps of these conversations. Returns the stores that others share, which are kept."""
    if run in history.unfinished():
        raise StoreInUse(run.id, "is still running", "Try again when it has finished.")
    needed = {address for entry in run.entries if entry not in named for address in entry.targets}
    going = {target.address for target in run.targets} - needed
    try:
        _pass_on_undoing(history, run, going)
        files = _without_targets(run, going) if needed else _files(run)
        for path in files:
            disk.remove(path)
        for folder in sorted({path.parent for path in files}, reverse=True):
            if folder.exists() and not any(folder.iterdir()):
                folder.rmdir()
        return ", ".join(sorted(needed.intersection(a for entry in named for a in entry.targets))) or None
    except OSError as error:
        written = "Some of its files may be gone already."
        raise WriteFailed(
            run.id, f"could not be deleted: {error.strerror}", "Check the permissions.", written
        ) from None


def _without_targets(run: Run, going: set[str]) -> list[Path]:
    """Take these stores out of the journal and the quarantine, and return the files that only they needed."""
    if not going:
        return []
    files = [run.folder / run.patches_file, *(Path(t.backup) for t in run.targets if t.backup and t.address in going)]
    files += [Path(run.backup_folder, run.patches_file)] if run.backup_folder else []
    patches = [patch for patch in run.patches() if patch.address not in going]
    run.targets = [target for target in run.targets if target.address not in going]
    run.entries = [entry for entry in run.entries if not going.issuperset(entry.targets)]
    # A new file, so that a crash leaves a journal that matches its patches.
    run.patches_file = f"patches-{os.urandom(4).hex()}.json"
    run.save_patches(patches)
    run.save(run.state)
    return files


def _pass_on_undoing(history: History, run: Run, going: set[str]) -> None:
    """Mark the run that this one undid, so that it does not count as in force again once this one is deleted."""
    undone = next((other for other in history.runs if other.id == run.undoes and other.folder.exists()), None)
    if undone:
        gone = {entry.key for entry in history.entries_in_force(run) if going.issuperset(entry.targets)}
        for entry in undone.entries:
            entry.undone = entry.undone or entry.key in gone
        undone.save(undone.state)
