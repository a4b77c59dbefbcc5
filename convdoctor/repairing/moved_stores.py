"""Deciding which past runs belong to the store that `undo --store` names, and pointing them at it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from convdoctor.errors import UsageError
from convdoctor.journal.history import History
from convdoctor.journal.run import Entry, Run
from convdoctor.repairing.past_runs import ChosenRun, entries_for, last_run, nothing_to_undo
from convdoctor.stores.addresses import address_of, is_url, shown


def choose_run(
    history: History, name: str | None, only: Sequence[str], among: Sequence[str], store: str | None
) -> ChosenRun:
    """Find the run to undo. `store` is the value of `--store`; see `last_run` for the rest."""
    if store is None:
        return last_run(history, name, only, among)
    runs = [run for run in history.runs if (not among or run.id in among) and entries_for(run, run.entries, name)]
    if len(runs) > 1:
        runs = [run for run in runs if not run.undoes]
    if not (ids := [run.id for run in _point_at(store, runs, only)]):
        raise nothing_to_undo(shown(name or store))
    is_conversation = name and any(entry.id.startswith(name) for run in runs for entry in run.entries)
    return last_run(history, store, [name] if name and is_conversation and not only else only, ids)


def _point_at(store: str, runs: Sequence[Run], only: Sequence[str]) -> list[Run]:
    """Return those of the runs that were made on this store, at its present address or an earlier one."""
    if own := [run for run in runs if entries_for(run, run.entries, store, whole_id=True)]:
        return own
    new = address_of(store)
    moves: list[tuple[Run, str]] = []
    for run in runs:
        chosen = [entry for entry in run.entries if not only or entry.id.startswith(tuple(only))]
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
