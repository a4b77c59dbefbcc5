"""Dealing with a run that was interrupted.

Each of its stores is the old one or the new one, and this finds out which. A run that wrote only some of them is
finished. If one of the others has changed since, the conversations that were half repaired are taken back instead.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from convdoctor.errors import ConvdoctorError, StoreChanged
from convdoctor.journal.history import History, runs_in_backup_dir
from convdoctor.journal.keeping import discard_backups
from convdoctor.journal.run import Run, State, Target
from convdoctor.model.changes import BytePatch, RowPatch
from convdoctor.options import ExactId
from convdoctor.repairing.commit import Commit, Safeguards
from convdoctor.repairing.inverse import matches_guard
from convdoctor.repairing.past_runs import check_is_same_database, entries_for, hosts_of, reach
from convdoctor.stores import disk, in_place, locks
from convdoctor.stores.addresses import is_url
from convdoctor.stores.file_writer import link_beside
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.stores.writer import differ

if TYPE_CHECKING:
    from convdoctor.repairing.undo import UndoResult


def recover(view: View, store: str | None = None, backup_dir: str | None = None) -> list[str]:
    """Close every interrupted run, and say what became of it. A `store` that is a URL lends its password."""
    notes = []
    if store and is_url(store):
        reach(view, store)
    for run in History(backup_dir).unfinished():
        try:
            with locks.locked(run.folder / "lock") as free, view.fresh() as own:
                if free and Run.load(run.folder).state == run.state:
                    notes += _close(own, run, backup_dir)
        except (OSError, ConvdoctorError) as error:
            notes.append(f"Run {run.id} was left unfinished, and cannot be cleared up yet: {error}")
    return notes


def recover_before_undo(
    view: View, name: str | None, backup_dir: str | None, store: str | None = None
) -> tuple[list[str], UndoResult | None]:
    """Recover, and also return the result of an interrupted undo of `name` that has now been finished.

    Its user is running the same command again, and does not mean to take back an older repair as well.
    """
    from convdoctor.repairing.undo import UndoResult

    is_folder_of_runs = bool(name and runs_in_backup_dir(name))
    runs_dir, meant = (name, None) if is_folder_of_runs else (backup_dir, name)
    interrupted = {run.id for run in History(runs_dir).unfinished() if run.undoes}
    notes = recover(view, store or name, runs_dir)
    if interrupted:
        for run in History(runs_dir).runs:
            is_finished = run.id in interrupted and run.state == "done" and all(t.written for t in run.targets)
            if is_finished and (meant == run.undoes or entries_for(run, run.entries, meant)):
                return notes, UndoResult(run.id, run.undoes or "", [target.address for target in run.targets])
    return notes, None


def _close(view: View, run: Run, backup_dir: str | None) -> list[str]:
    for target in run.targets:
        target.written = run.state == "committing" and (target.written or _was_written(view, run, target))
    interrupted = f"The {'undo' if run.undoes else 'repair'} {run.id} was left unfinished"
    unwritten = [target for target in run.targets if not target.written]
    if len(unwritten) == len(run.targets):
        if run.state == "preparing":
            discard_backups(run)
        _clear_up(run, "abandoned")
        return [f"{interrupted} and had changed nothing. Its leftovers are cleared up."]
    try:
        notes = _finish(view, run, unwritten) if unwritten else []
    except StoreChanged as error:
        _clear_up(run, "done")
        return [f"{interrupted}, and {error.place} has changed since.", *_take_back(view, run, backup_dir)]
    _clear_up(run, "done")
    if unwritten:
        return [f"{interrupted}, and has now been finished. `convdoctor undo {run.id}` takes it back.", *notes]
    return [f"{interrupted}, after it had written {', '.join(target.address for target in run.targets)}."]


def _clear_up(run: Run, state: State) -> None:
    staged = [Path(target.facts["staged"]) for target in run.targets if "staged" in target.facts]
    for path in staged:
        disk.remove(link_beside(path))
    run.save(state)
    for path in staged:  # only now, since their absence means a finished rename
        disk.remove(path)


def _finish(view: View, run: Run, unwritten: list[Target]) -> list[str]:
    """Write the remaining stores. Raises `StoreChanged` unless each still holds what the patches were made from."""
    addresses = {target.address for target in unwritten}
    entries = [entry for entry in run.entries if not addresses.isdisjoint(entry.targets)]
    hosts = hosts_of(view, run, entries)
    by_address = run.patches_by_address()
    for target in unwritten:
        if not is_url(target.address) and not os.path.exists(target.address):
            raise StoreChanged(target.address, "has been moved or deleted")
        check_is_same_database(view, run, target)
        store = view.file(target.address) if target.medium == "file" else view.database(target.address)
        view.patch(by_address[target.address])
        if isinstance(store, Source) and not matches_guard(store, target):
            raise StoreChanged(target.address, "has been rewritten")
    held = [(host, entry.id) for entry in entries if (host := hosts.get((entry.store, entry.host)))]
    return Commit(view, run, Safeguards()).finish(held)


def _take_back(view: View, run: Run, backup_dir: str | None) -> list[str]:
    """Undo the conversations of which only some stores were written. The others are whole either way."""
    from convdoctor.repairing.undo import Undo  # Every repair imports this module, and hardly any needs that.

    written = {target.address for target in run.targets if target.written}
    halves = [entry.id for entry in run.entries if 0 < len(written.intersection(entry.targets)) < len(entry.targets)]
    if not halves:
        return ["The conversations that it had repaired are whole, and the others are unchanged."]
    try:
        with view.fresh() as own:
            undo = Undo(own, run.id, force=True, only=list(map(ExactId, halves)), backup_dir=backup_dir)
            result = undo.write(Safeguards())
    except ConvdoctorError as error:
        return [f"Its changes could not be undone: {error}"]
    undone = ", ".join(entry.id for entry in undo.entries)
    return [f"Its changes to {undone} have been taken back.", *map(str, result.failures)]


def _was_written(view: View, run: Run, target: Target) -> bool:
    if target.facts.get("in_place"):
        patches = [patch for patch in run.patches_by_address()[target.address] if isinstance(patch, BytePatch)]
        return in_place.finish(Path(target.address), patches, Path(target.facts["staged"]))
    if target.medium == "file":
        return not Path(target.facts["staged"]).exists()
    check_is_same_database(view, run, target)
    database = view.database(target.address)
    if not is_url(target.address):
        from convdoctor.stores.sqlite_writer import roll_back_hot_journal

        roll_back_hot_journal(target.address)
    # The transaction was all or nothing, so its first patch tells: the row is as it was, or the new one is there.
    first = next(p for p in run.patches() if isinstance(p, RowPatch) and p.address == target.address)
    table, row = database.tables[first.table], first.before or first.after or {}
    found = database.first(table.name, {column: row[column] for column in table.key})
    view.release()
    is_there = found is not None and all(
        not differ(found.get(c), value) for c, value in row.items() if c not in table.hidden
    )
    return is_there if first.before is None else not is_there
