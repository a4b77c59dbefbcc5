"""Finding the run that a user means, and opening its stores again."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from convdoctor.errors import ConvdoctorError, StoreChanged, UsageError
from convdoctor.hostkit.host import Host
from convdoctor.journal.folders import runs_folder
from convdoctor.journal.history import History
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.options import ExactId, Options, is_prefix_of, without_padding
from convdoctor.reading.discovery import find_stores
from convdoctor.stores.addresses import address_of, is_url, is_within, shown
from convdoctor.stores.view import View
from convdoctor.support.phrases import listed


class ChosenRun(NamedTuple):
    run: Run
    entries: list[Entry]
    missing_ids: list[str]
    """The ids from a list that the run has no repair in force for."""


def nothing_to_undo(place: str) -> UsageError:
    advice = (
        "`convdoctor undo --list` shows the runs, and which are undone already. For a repair that was made elsewhere, "
        "use `convdoctor undo BACKUP_DIR --store STORE`."
    )
    return UsageError(place, "there is no repair to undo", advice)


def reach(view: View, url: str) -> None:
    """Connect to a database, so that its password is known and its past runs can be recognised."""
    with suppress(ConvdoctorError):  # whatever needs the database next reports the cause
        _ = view.database(url).tables


def other_database_at(view: View, target: Target) -> str | None:
    """Return the identity of the database that answers at a target's URL, if it is not the one that was written."""
    recorded = target.facts.get("identity")
    if not recorded or not is_url(target.address):
        return None
    from convdoctor.stores.postgres import Postgres

    database = view.database(target.address)
    assert isinstance(database, Postgres)
    return database.identity if database.identity != recorded else None


def check_is_same_database(view: View, run: Run, target: Target) -> None:
    """Refuse another database at the same URL, such as one that is reached through the same port of a tunnel."""
    if other := other_database_at(view, target):
        cause = (
            f"run {run.id} was made on another PostgreSQL database at this URL "
            f"(its cluster and name were {target.facts['identity']}, and here they are {other})"
        )
        name = run.id if run.folder.parent == runs_folder() else run.folder
        advice = (
            "Connect to that database, or choose another run from `convdoctor undo --list`. "
            f"If this is a restored copy of it, run `convdoctor undo {name} --store URL`."
        )
        raise StoreChanged(target.address, cause, advice)


def hosts_of(view: View, run: Run, entries: Sequence[Entry]) -> dict[tuple[str, str], Host]:
    """Open the hosts of these entries, by store and name. One whose store no longer reads is left out."""
    hosts = {}
    for store, name, layout in dict.fromkeys((entry.store, entry.host, entry.layout) for entry in entries):
        for found in find_stores(view, [store], Options(host=name, layout_text=layout, **run.reading)).stores:
            hosts[store, name] = found.host
    return hosts


def entries_for(run: Run, entries: list[Entry], name: str | None, whole_id: bool = False) -> list[Entry]:
    """Return those of a run's entries that `name` means: a run, a store, a folder of stores, or a conversation's id.

    The start of an id will do, unless `whole_id` is asked for.
    """
    if name is None or name == run.id:
        return entries
    address = address_of(name)

    def is_meant(entry: Entry) -> bool:
        places = (entry.store, *entry.targets)
        starts_id = len(name) >= 4 and is_prefix_of(name, entry.id) and not whole_id
        by_id = (starts_id or name in (entry.id, *entry.other_ids)) and not os.path.exists(name)
        return by_id or is_within(address, entry.store) or any(is_within(place, address) for place in places)

    return [entry for entry in entries if is_meant(entry)]


def last_run(history: History, name: str | None, only: Sequence[str], among: Sequence[str] = ()) -> ChosenRun:
    """Find the newest run in force that `name` and the conversations in `only` mean. `among` limits it by id."""
    # A whole id means that conversation, even if a newer run has a longer id that begins with it.
    repaired_ids = {entry.id for run in history.runs for entry in entries_for(run, run.entries, name)}
    only = [id if id in repaired_ids else without_padding(id) for id in only]
    whole_ids = repaired_ids.intersection(only)
    for run in history.runs:
        is_named = name == run.id or list(among) == [run.id]
        if (run.undoes and not is_named) or (among and run.id not in among):
            continue
        entries = entries_for(run, history.entries_in_force(run), name, whole_id=name in repaired_ids)
        chosen = _with_ids(run, entries, only, whole_ids) if only else ChosenRun(run, entries, [])
        if chosen.entries:
            if not is_named:
                _check_no_newer_run_is_damaged(history, run, name)
            return chosen
    if history.damaged:
        raise history.damaged[-1]
    raise nothing_to_undo(listed(only, 5) or shown(name or ""))


def _check_no_newer_run_is_damaged(history: History, run: Run, name: str | None) -> None:
    """The damaged run may be the one that is meant. If a store was named, another user's run is no reason to stop."""
    for error in history.damaged:
        if Path(error.place).name > run.id and (name is None or os.access(error.place, os.R_OK)):
            raise error


def _ids_meant(name: str, known: Collection[str], by_other_id: dict[str, list[str]], may_be_prefix: bool) -> list[str]:
    if name in known:
        return [name]
    if name in by_other_id or not may_be_prefix:
        return by_other_id.get(name, [])
    ids = [id for id in known if is_prefix_of(name, id)]
    if not ids and "/" in name:
        return sorted({id for other, own in by_other_id.items() if is_prefix_of(name, other) for id in own})
    return ids


def _with_ids(run: Run, entries: list[Entry], wanted: Sequence[str], whole_ids: set[str]) -> ChosenRun:
    known = dict.fromkeys(entry.id for entry in entries)
    by_other_id: dict[str, list[str]] = {}
    for entry in entries:
        for other in entry.other_ids:
            by_other_id.setdefault(other, []).append(entry.id)
    found: set[str] = set()
    missing = []
    for name in wanted:
        ids = _ids_meant(name, known, by_other_id, may_be_prefix=name not in whole_ids)
        if len(ids) > 1:
            raise UsageError(
                name,
                f"{'fits' if name in by_other_id else 'begins'} {len(ids)} ids: {', '.join(ids[:8])}",
                "Give more of the id.",
            )
        found.update(ids)
        if not ids:
            missing.append(name)
    typed = [name for name in missing if not isinstance(name, ExactId)]
    if found and typed:
        raise UsageError(
            typed[0],
            "is not in the same run as the others",
            "Undo it by itself, or list them all with --conversations-from.",
        )
    return ChosenRun(run, [entry for entry in entries if entry.id in found], missing)
