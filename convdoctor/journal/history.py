"""All runs together: which are in force, and which errors they have dealt with."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from convdoctor.errors import UnreadableStore
from convdoctor.journal.folders import runs_folder
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.stores.addresses import BACKUP_MARKER, DATABASES_REACHED


class History:
    def __init__(self, backup_dir: str | None = None, with_undos_by_others: bool = False) -> None:
        """`backup_dir` adds the runs in a folder that `--backup-dir` wrote, perhaps on another machine.

        `with_undos_by_others` also looks in the folders that this user's runs were backed up to.
        """
        self.runs: list[Run] = []
        """The runs, newest first."""
        self.damaged: list[UnreadableStore] = []
        # Where a run is in both places, its own folder counts, since saving that one updates the copy too.
        copies = runs_in_backup_dir(backup_dir) if backup_dir else []
        for folder in {folder.name: folder for folder in (*copies, *_run_folders(runs_folder()))}.values():
            try:
                self.runs.append(_with_current_addresses(Run.load(folder)))
            except UnreadableStore as error:
                self.damaged.append(error)
        if with_undos_by_others:
            self.runs += _undos_beside_backups(self.runs)
        self.runs.sort(key=lambda run: run.started, reverse=True)
        self._undone: set[tuple[object, ...]] = set()
        for run in self.runs:  # an undo counts unless a later run has undone it in turn
            if run.undoes:
                self._undone |= {(run.undoes, *part) for part, _, _ in self._parts_in_force(run)}

    def _parts_in_force(self, run: Run) -> list[tuple[tuple[object, ...], str, Entry]]:
        """List each written store of each conversation that is not undone, with a name that an undo shares."""
        written = {target.address: target for target in run.targets if target.written}
        parts = []
        for entry in run.entries:
            for address in entry.targets:
                if address in written and not entry.undone:
                    name: tuple[object, ...] = (run.first_address(written[address]), entry.host, entry.id)
                    if (run.id, *name) not in self._undone:
                        parts.append((name, address, entry))
        return parts

    def in_force(self, run: Run) -> list[Target]:
        addresses = {address for _, address, _ in self._parts_in_force(run)}
        return [target for target in run.targets if target.address in addresses]

    def entries_in_force(self, run: Run) -> list[Entry]:
        return list({entry.key: entry for _, _, entry in self._parts_in_force(run)}.values())

    def later_repairs(self, run: Run, entries: Iterable[Entry]) -> list[Run]:
        """List the newer runs that are in force for any of these conversations, newest first."""
        keys = {entry.key for entry in entries}
        newer = (each for each in self.runs if each.started > run.started and not each.undoes)
        return [each for each in newer if any(entry.key in keys for entry in self.entries_in_force(each))]

    def describe(self, run: Run) -> str:
        state: str = run.state if run.state != "done" else "in force" if self.in_force(run) else "undone"
        if state == "in force" and len(self.entries_in_force(run)) < len(run.entries):
            state = "partly undone"
        return f"{f'undo of {run.undoes}' if run.undoes else 'repair'}, {state}"

    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if run.state in ("preparing", "committing")]


def _undos_beside_backups(known: list[Run]) -> list[Run]:
    ids, undos = {run.id for run in known}, []
    for parent in {os.path.dirname(run.backup_folder) for run in known if run.backup_folder}:
        for folder in (folder for folder in runs_in_backup_dir(parent) if folder.name not in ids):
            with suppress(UnreadableStore):  # it is somebody else's
                undos.append(_with_current_addresses(Run.load(folder)))
    return [run for run in undos if run.undoes and run.state == "done"]


def _with_current_addresses(run: Run) -> Run:
    """Point runs at their databases' present URLs. A database is known by its identity, and not by a URL's spelling."""
    for target in run.targets:
        if address := DATABASES_REACHED.get(target.facts.get("identity") or ""):
            run.move_store(target.address, address)
    return run


def runs_in_backup_dir(name: str) -> list[Path]:
    """List the runs in a folder that was given to `--backup-dir`, or in the folder of one run inside it."""
    folder = Path(name).absolute()
    candidates = [folder] if os.path.exists(folder / "journal.json") else _run_folders(folder)
    return [candidate for candidate in candidates if os.path.exists(candidate / BACKUP_MARKER)]


def folder_of_runs(name: str) -> str:
    """Return the folder that was given to `--backup-dir`, given that folder or the folder of one run inside it."""
    folder = Path(name).absolute()
    return str(folder.parent if os.path.exists(folder / "journal.json") else folder)


def _run_folders(parent: Path) -> list[Path]:
    """List the runs' folders. One that cannot be opened is listed too, so that loading it reports why."""
    try:
        folders = [folder for folder in parent.iterdir() if folder.is_dir()]
    except OSError:
        return []
    return [f for f in folders if os.path.exists(f / "journal.json") or not os.access(f, os.R_OK | os.X_OK)]


def spent_errors() -> set[tuple[str, str, str]]:
    """Return (store, conversation, the error's digest) for each error that a repair in force has dealt with."""
    history = History()
    entries = [entry for run in history.runs if not run.undoes for entry in history.entries_in_force(run)]
    return {(entry.store, entry.id, mark) for entry in entries for mark in entry.spends}


class LastRepair(NamedTuple):
    time: datetime
    parts: int
    was_whole: bool
    """It left no error."""
    rules: frozenset[str]


def last_repairs() -> dict[str, dict[str, LastRepair]]:
    """Return by store and conversation, the newest repair that is in force."""
    history, found = History(with_undos_by_others=True), dict[str, dict[str, LastRepair]]()
    for run in (run for run in history.runs if not run.undoes):
        for entry in history.entries_in_force(run):
            rules = frozenset(step["rule"] for step in entry.steps)
            repair = LastRepair(datetime.fromisoformat(run.started), entry.parts, not entry.errors_left, rules)
            found.setdefault(entry.store, {}).setdefault(entry.id, repair)
    return found
