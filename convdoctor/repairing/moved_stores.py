"""Deciding which past runs belong to the store that `undo --store` names, and pointing them at it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from convdoctor.errors import UsageError
from convdoctor.journal.history import History
from convdoctor.journal.run import Entry, Run
from convdoctor.model.changes import Patch, RowPatch
from convdoctor.repairing.inverse import matches_guard
from convdoctor.repairing.past_runs import ChosenRun, entries_for, last_run, nothing_to_undo, other_database_at
from convdoctor.stores.addresses import address_of, is_url, shown
from convdoctor.stores.view import View
from convdoctor.stores.writer import why_stale


def choose_run(
    view: View, history: History, name: str | None, only: Sequence[str], among: Sequence[str], store: str | None
) -> ChosenRun:
    """Find the run to undo. `store` is the value of `--store`; see `last_run` for the rest."""
    if store is None:
        return last_run(history, name, only, among)
    runs = _runs_named(history, name, among)
    in_force = {id(entry) for run in runs for entry in history.entries_in_force(run)}
    if not (own := _point_at(view, store, runs, only)):
        raise nothing_to_undo(shown(name or store))
    for run in own:
        _note_what_is_undone(view, history, run, in_force)
    is_conversation = name and any(_may_mean([name], entry) for run in runs for entry in run.entries)
    ids = [run.id for run in own]
    return last_run(history, store, [name] if name and is_conversation and not only else only, ids)


def _runs_named(history: History, name: str | None, among: Sequence[str]) -> list[Run]:
    runs = [run for run in history.runs if (not among or run.id in among) and entries_for(run, run.entries, name)]
    return [run for run in runs if not run.undoes] if len(runs) > 1 else runs


def _note_what_is_undone(view: View, history: History, run: Run, in_force: set[int]) -> None:
    """A copy may have been made before or after an undo of the original. Only its content can tell."""
    undone_elsewhere = [entry for entry in history.entries_in_force(run) if id(entry) not in in_force]
    patches = run.patches_by_address() if undone_elsewhere else {}
    for entry in undone_elsewhere:
        entry.undone = not _still_holds(view, run, entry, patches)


def _may_mean(names: Sequence[str], entry: Entry) -> bool:
    return any(id.startswith(tuple(names)) for id in (entry.id, *entry.other_ids))


def _still_holds(view: View, run: Run, entry: Entry, patches: Mapping[str, Sequence[Patch]]) -> bool:
    """Tell whether the stores still hold what the run wrote for this conversation."""
    for target in (target for target in run.targets if target.address in entry.targets):
        if not is_url(target.address) and not os.path.exists(target.address):
            return False
        if target.medium == "file":
            if not matches_guard(view.file(target.address), target):
                return False
            continue
        last = patches[target.address][max(entry.patches.get(target.address, [-1]))]
        assert isinstance(last, RowPatch)
        if why_stale(view.database(target.address), last._replace(before=last.after, after=last.before)):
            return False
    return True


def _point_at(view: View, store: str, runs: Sequence[Run], only: Sequence[str]) -> list[Run]:
    """Return those of the runs that were made on this store, at its present address or an earlier one."""
    if own := [run for run in runs if entries_for(run, run.entries, store, whole_id=True)]:
        return _of_this_database(view, own)
    new = address_of(store)
    moves: list[tuple[Run, str]] = []
    for run in runs:
        chosen = [entry for entry in run.entries if not only or _may_mean(only, entry)]
        if chosen and (old := _earlier_address(new, chosen)):
            moves.append((run, old))
    if runs and not moves:
        cause = "does not hold the stores that were repaired"
        raise UsageError(shown(store), cause, "Give the folder that holds them, or choose one with --conversation.")
    if not os.path.isdir(new) and len({old for _, old in moves}) > 1:
        newest = {old: run for run, old in reversed(moves)}
        listed = "; ".join(f"{run.folder} repaired {old}" for old, run in list(newest.items())[:5])
        raise UsageError(
            shown(store), "may be any of several stores", f"Choose a run, and give its folder to `undo`: {listed}"
        )
    for run, old in moves:
        _move(run, old, new)
    return [run for run, _ in moves]


def _of_this_database(view: View, runs: list[Run]) -> list[Run]:
    """Choose among runs with the same address. If none was made on the database that is there now, it is a copy."""
    if same := [run for run in runs if not any(other_database_at(view, target) for target in run.targets)]:
        return same
    for target in (target for run in runs for target in run.targets):
        if identity := other_database_at(view, target):
            target.facts["first_address"] = identity  # The original must stay undoable.
    return runs


def _earlier_address(new: str, entries: Sequence[Entry]) -> str | None:
    """Find the store of these conversations, or the folder above their files if `new` is a folder."""
    if not os.path.isdir(new):
        stores = {entry.store for entry in entries}
        return stores.pop() if len(stores) == 1 else None
    addresses = {address for entry in entries for address in entry.targets}
    if any(map(is_url, addresses)):
        return None
    files = list(map(Path, addresses))
    for folder in files[0].parents[:-1]:
        if all(file.is_relative_to(folder) and Path(new, file.relative_to(folder)).is_file() for file in files):
            return str(folder)
    return None


def _move(run: Run, old: str, new: str) -> None:
    """Point a run at a new address. If the old store may still exist, this is a copy, and its undo counts only here."""
    before = [target.address for target in run.targets]
    run.move_store(old, new)
    for address, target in zip(before, run.targets, strict=True):
        # A database with the recorded identity would have been found as the run's own.
        may_still_exist = target.facts.get("identity") if is_url(address) else os.path.exists(address)
        if target.address != address and may_still_exist:
            target.facts["first_address"] = target.address
