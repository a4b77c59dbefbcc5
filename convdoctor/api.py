"""The library's functions for stores. Each does what the command of the same name does."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from convdoctor.checking.scan import scan_stores
from convdoctor.dialects import render_request
from convdoctor.errors import UsageError
from convdoctor.model.findings import Report
from convdoctor.options import Options
from convdoctor.reading.conversations import one_conversation
from convdoctor.stores.view import View
from convdoctor.support.phrases import count

if TYPE_CHECKING:
    from convdoctor.repairing.apply import RepairResult
    from convdoctor.repairing.plan import Plan
    from convdoctor.repairing.undo import UndoResult
    from convdoctor.replaying.access import Access

StoreName: TypeAlias = str | os.PathLike[str]


class Reading(TypedDict, total=False):
    """How to read a store. Each key is the command-line option of that name, and is detected if it is left out."""

    host: str | None
    host_version: str | None
    provider: str | None
    model: str | None
    dialect: str | None
    conversation: str | Sequence[str] | None
    since: datetime | None
    window: int | None
    at_rest: float
    tools: Sequence[Any] | None
    table: str | None
    columns: Mapping[str, str]
    layout: StoreName | None
    error: str | None
    select: Sequence[str]
    ignore: Sequence[str]


def scan(store: StoreName | Iterable[StoreName] = (), *, cache: bool = False, **reading: Unpack[Reading]) -> Report:
    """Report on one store or several; with none, on those where known hosts keep theirs. It changes no store.

    With `cache`, it uses and writes the command's cache of sound stores. Raises `ConvdoctorError` if nothing could be
    read. If only some could not, they are in `Report.failures`.
    """
    stores = [store] if isinstance(store, str | os.PathLike) else store
    report = scan_stores([os.fspath(name) for name in stores], Options(**reading), use_cache=cache)
    if report.failures and not report.conversations:
        raise report.failures[0]
    return report


def export(store: StoreName, **reading: Unpack[Reading]) -> dict[str, Any]:
    """Return the request body that the host would send, without the next user message."""
    with View() as view:
        return render_request(one_conversation(view, os.fspath(store), Options(**reading)).conversation)


def repair(
    store: StoreName,
    *,
    backup: bool = True,
    backup_dir: StoreName | None = None,
    dry_run: bool = False,
    strict: bool = False,
    quarantine: bool = False,
    record: str | None = None,
    limit: int | None = None,
    output: StoreName | None = None,
    force: bool = False,
    simplify: bool = False,
    replay: bool = False,
    base_url: str | None = None,
    api_key_env: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = None,
    max_requests: int | None = None,
    **reading: Unpack[Reading],
) -> RepairResult:
    """Back up, repair and verify a store, without asking. Raises `ConvdoctorError` if the job was not done.

    With `replay`, the repair goes on until the provider accepts it, and is written only if it does. With
    `simplify`, the next step of the fallbacks is taken as well.
    """
    from convdoctor.repairing.apply import unwritten, write_in_place
    from convdoctor.repairing.commit import Safeguards
    from convdoctor.repairing.copies import write_copy
    from convdoctor.repairing.plan import plan_repair
    from convdoctor.repairing.planning import Policy
    from convdoctor.repairing.recovery import recover
    from convdoctor.replaying.access import access_from, both_replay_and_simplify, check_unused

    for option, value in (("store", store), ("output", output), ("backup_dir", backup_dir), ("record", record)):
        if value == "":
            raise UsageError(option, "is empty", "Give a name, or leave it out.")
    access = access_from(base_url, api_key_env, headers, timeout, max_requests)
    if not replay:
        check_unused(access)
    elif simplify:
        raise both_replay_and_simplify()
    options = access.applied_to(Options(**reading))
    with View() as view:
        notes = [] if dry_run else recover(view, os.fspath(store), os.fspath(backup_dir) if backup_dir else None)
        plan = plan_repair(view, [os.fspath(store)], options, Policy(strict, quarantine, limit), record)
        if simplify:
            from convdoctor.repairing import simplifying_stores

            simplifying_stores.simplify_as_asked(plan)
        if (replay and not _accepted(plan, access)) or dry_run:
            result = unwritten(plan)
        elif output is not None:
            result = write_copy(plan, os.fspath(output))
        else:
            result = write_in_place(plan, Safeguards(backup, Path(backup_dir) if backup_dir else None, force))
    result.notes[:0] = notes
    return result


def _accepted(plan: Plan, access: Access) -> bool:
    from convdoctor.replaying.client import Client
    from convdoctor.replaying.repair import ReplayedRepair

    with Client(access) as client:
        return ReplayedRepair(plan, client).run()


def undo(store: StoreName | None = None, *, force: bool = False, conversation: str | Sequence[str] = ()) -> UndoResult:
    """Reverse the last repair of a store, the run with this id, or the last run in a `backup_dir`. Later turns stay."""
    from convdoctor.repairing.commit import Safeguards
    from convdoctor.repairing.recovery import recover_before_undo
    from convdoctor.repairing.undo import Undo

    name = None if store is None else os.fspath(store)
    with View() as view:
        notes, result = recover_before_undo(view, name, None)
        if result is None:
            only = Options(conversation=conversation).conversations
            result = Undo(view, name, force, only).write(Safeguards(force=force))
    if result.failures:
        failure = result.failures[0]
        left_out = count(len(result.failures), "conversation")
        failure.written = f"Run {result.run} undid the others, and left {left_out} repaired."
        raise failure
    result.notes[:0] = notes
    return result
