"""Carrying out a plan: in place and journalled, or as a repaired copy."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from convdoctor.errors import (
    ConvdoctorError,
    RowsLocked,
    StoreChanged,
    StoreInUse,
    UsageError,
    WriteFailed,
)
from convdoctor.journal.run import Entry, Run
from convdoctor.model.findings import Finding
from convdoctor.model.repairs import ConversationRepair
from convdoctor.output.diff import diff_text, excerpt_of_removed
from convdoctor.repairing.commit import Commit, Safeguards
from convdoctor.repairing.ownership import patches_at
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Case
from convdoctor.stores import disk
from convdoctor.stores.addresses import STDIN, address_of, is_url, is_within
from convdoctor.stores.database import Database
from convdoctor.stores.file_writer import content_of
from convdoctor.stores.source import Source

_MOST_ATTEMPTS = 6
_ATTEMPTS_WITHOUT_BUSY = 3
"""The last attempts leave out a conversation that keeps changing, so that the others are still repaired."""
_CHANGED = "it changed after it was read"


@dataclass
class RepairResult:
    conversations: list[ConversationRepair]
    failures: list[ConvdoctorError] = field(default_factory=list)
    """Stores that could not be read."""
    written: bool = False
    run: str | None = None
    """What `undo` takes to reverse it. None if no store was changed."""
    backups: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for failure in self.failures if self.written else ():
            failure.written = "The rest of the repair was written."

    @property
    def remaining(self) -> list[Finding]:
        """What is still wrong. If nothing was written, that is all that was found."""
        return [f for c in self.conversations for f in (c.remaining if self.written else c.found)]

    def exit_status(self, strict: bool = False) -> int:
        grave = ("error", "warning") if strict else ("error",)
        return 2 if self.failures else int(any(finding.severity in grave for finding in self.remaining))


def unwritten(plan: Plan) -> RepairResult:
    return RepairResult(plan.outcomes, plan.failures)


def write_in_place(plan: Plan, safeguards: Safeguards) -> RepairResult:
    """Of several conversations, one that its host changes meanwhile is planned again, and at last left out."""
    if not plan.changed:
        return unwritten(plan)
    is_fleet = len(plan.changed) > 1
    if is_fleet:
        _deal_with_busy(plan, plan.changed_since_read(), _CHANGED, may_retry=True)
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        if not plan.changed:
            break
        run = _run_for(plan)
        held = [(case.host, case.outcome.id) for case in plan.changed]
        try:
            notes = Commit(plan.view, run, safeguards).execute(held, plan.verify)
        except (StoreChanged, StoreInUse, WriteFailed) as error:
            wrote = run.state == "committing" or any(target.written for target in run.targets)
            _name_refused_under_limit(plan, error)
            if wrote or not attempts_left or not is_fleet:
                raise
            busy, why = _busy_cases(plan, error)
            if not busy and isinstance(error, WriteFailed):
                _leave_out_refused(plan, error)
            elif not _deal_with_busy(plan, busy, why, may_retry=attempts_left > _ATTEMPTS_WITHOUT_BUSY):
                raise
        else:
            backups = [target.backup for target in run.targets if target.backup]
            return RepairResult(plan.outcomes, plan.failures, True, run.id, backups, [*plan.notes, *notes])
    return unwritten(plan)


def _cases_with_rows_of(plan: Plan, error: ConvdoctorError) -> list[Case]:
    at_fault = set(map(id, error.patches))
    return [case for case in plan.changed if not at_fault.isdisjoint(map(id, case.rows))]


def _name_refused_under_limit(plan: Plan, error: ConvdoctorError) -> None:
    """No other conversation takes the place of those that --limit chose, because the user has not seen its diff."""
    refused = _cases_with_rows_of(plan, error)
    if plan.policy.limit is not None and isinstance(error, WriteFailed) and len(refused) == len(plan.changed):
        ids = ", ".join(case.outcome.id for case in refused[:10])
        error.next_step += f" --limit chose only {ids}. To repair others, raise it or name them with --conversation."


def _leave_out_refused(plan: Plan, error: WriteFailed) -> None:
    """Leave out the conversations whose rows the database refuses. Raises the error if that leaves none."""
    refused = _cases_with_rows_of(plan, error)
    if len(refused) in (0, len(plan.changed)):
        raise error
    plan.leave_out(refused, "the database refuses its repair.")
    if len(refused) > 1:
        error.next_step += " This is the first refusal. To see why another was refused, run `repair --conversation ID`."
    plan.failures.append(error)


def _busy_cases(plan: Plan, error: ConvdoctorError) -> tuple[list[Case], str]:
    """Find the conversations that made a commit fail, and say why they did."""
    if isinstance(error, RowsLocked):
        return _cases_with_rows_of(plan, error), "another transaction holds its rows"
    return [] if isinstance(error, StoreInUse) else plan.changed_since_read(), _CHANGED


def _deal_with_busy(plan: Plan, busy: list[Case], why: str, may_retry: bool) -> bool:
    """Plan these conversations again, or leave them out. False means that the next attempt would be no different."""
    may_retry = may_retry and plan.can_be_planned_again
    if not busy or (not may_retry and len(busy) == len(plan.changed)):
        return False
    plan.leave_out(busy, f"{why}. Run the command again for it.")
    if may_retry:
        plan.plan_again(busy)
    return True


def _run_for(plan: Plan) -> Run:
    run, options = Run.new(), plan.options
    run.reading = {name: getattr(options, name) for name in ("table", "host_version", "dialect")}
    run.reading["columns"] = dict(options.columns)
    stores = plan.view.patched()
    rows = {id(patch): index for s in stores if isinstance(s, Database) for index, patch in enumerate(s.patches)}
    spans = {s.address: s.net_patches() for s in stores if isinstance(s, Source) and len(plan.changed) > 1}
    starts = {address: [patch.offset for patch in patches] for address, patches in spans.items()}
    for case in plan.changed:
        run.entries.append(entry := _entry(case))
        for patch in case.rows:
            entry.patches.setdefault(patch.address, []).append(rows[id(patch)])
        for address in spans.keys() & case.addresses:
            offsets = (offset for at, offset in case.offsets if at == address)
            entry.patches[address] = patches_at(spans[address], starts[address], offsets)
    for address, patches in spans.items():
        if len({index for entry in run.entries for index in entry.patches.get(address, ())}) < len(patches):
            for entry in run.entries:  # a patch without an owner could never be undone
                entry.patches.pop(address, None)
    return run


def _entry(case: Case) -> Entry:
    steps = [
        {"rule": finding.rule, "place": str(finding.location), "message": finding.message, "fix": step.fix}
        | ({"removed": excerpt_of_removed(step), "diff": diff_text(step)} if finding is step.findings[0] else {})
        for step in case.outcome.steps
        for finding in step.findings
    ]
    store, targets = address_of(case.host.store), sorted(case.addresses)
    left = sum(finding.severity == "error" for finding in case.outcome.remaining)
    entry = Entry(case.host.name, store, case.outcome.id, targets, steps, case.spends, len(case.prints), case.damage)
    entry.errors_left, entry.rewritten = left, sorted(case.rewritten)
    return entry


def write_copy(plan: Plan, output: str) -> RepairResult:
    """The store itself stays as it is, so there is no backup and nothing to undo."""
    if host := next((store.host for store in plan.stores if store.host.read_only), None):
        raise UsageError("--output", str(host.only_read()))
    given = [address_of(case.host.store) for case in plan.changed]
    repaired = {address for case in plan.changed for address in case.repaired}
    # A copy has no forks or indexes of its own to be kept in step.
    stores = [store for store in plan.view.patched() if store.address in repaired or store.address in given]
    if other := next((s for s in stores if not any(is_within(s.address, address) for address in given)), None):
        raise UsageError("--output", f"the repair changes another file, {other.name}", "Give that file as the store.")
    name = stores[0].address if stores else plan.stores[0].host.store
    if len(stores) > 1 or (not stores and len(plan.stores) > 1) or is_url(name) or os.path.isdir(name):
        cause = "takes one file, and this repair is not of a single file"
        raise UsageError("--output", cause, "Name one file, or copy the store and repair the copy.")
    if output != STDIN and os.path.lexists(output):
        raise UsageError(output, "already exists", "Give --output a new name.")
    is_database = bool(plan.stores[0].host.tables)
    store = stores[0] if stores else plan.view.database(name) if is_database else plan.view.file(name)
    if output == STDIN:
        if not isinstance(store, Source):
            raise UsageError("--output", "a database cannot go to standard output", "Give a file name.")
        sys.stdout.buffer.writelines(content_of(store))
        return RepairResult(plan.outcomes, plan.failures, written=True)
    path = Path(output).absolute()
    staged = path.with_name(f".convdoctor-{os.urandom(4).hex()}.tmp")
    try:
        _stage_copy(plan, store, staged)
        disk.replace(staged, path)
    except OSError as error:
        raise WriteFailed(
            output, f"could not be written: {error.strerror}", "Check the folder and its space."
        ) from None
    finally:
        disk.remove(staged)
    return RepairResult(plan.outcomes, plan.failures, written=True)


def _stage_copy(plan: Plan, store: Source | Database, path: Path) -> None:
    with plan.view.fresh() as staged:
        if isinstance(store, Source):
            disk.write_new(path, content_of(store))
            staged.files[store.address] = Source(store.name, str(path))
            plan.verify(staged)
            return
        from convdoctor.stores.sqlite_writer import SqliteWriter, copy_database

        copy_database(store.address, path)
        with closing(SqliteWriter(store, str(path))) as writer:
            writer.begin()
            writer.stage(staged)
            plan.verify(staged)
            writer.commit()
