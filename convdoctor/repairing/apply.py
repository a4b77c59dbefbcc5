"""Carrying out a plan in place, with a journal."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from convdoctor.errors import (
    ConvdoctorError,
    RowsLocked,
    StoreChanged,
    StoreInUse,
    WriteFailed,
    refusals_by_patch,
)
from convdoctor.hostkit.host import Host
from convdoctor.journal.run import Entry, Run
from convdoctor.model.findings import Finding
from convdoctor.model.repairs import ConversationRepair
from convdoctor.output.diff import diff_text, excerpt_of_removed
from convdoctor.repairing.cases import Case
from convdoctor.repairing.commit import MOST_ATTEMPTS, Commit, Safeguards
from convdoctor.repairing.ownership import patches_at
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.simplifying import outline_of
from convdoctor.rules import fallbacks
from convdoctor.stores.addresses import address_of
from convdoctor.stores.database import Database
from convdoctor.stores.source import Source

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
        if not self.written:
            return
        for failure in self.failures:
            failure.written = "The rest of the repair was written."

    @property
    def remaining(self) -> list[Finding]:
        """What is still wrong. If nothing was written, that is all that was found."""
        return [f for c in self.conversations for f in (c.remaining if self.written else c.found)]

    def exit_status(self, strict: bool = False) -> int:
        grave = ("error", "warning") if strict else ("error",)
        if self.failures:
            return 2
        is_stuck = any(conversation.is_simplest for conversation in self.conversations)
        return int(is_stuck or any(finding.severity in grave for finding in self.remaining))


def unwritten(plan: Plan) -> RepairResult:
    return RepairResult(plan.outcomes, plan.failures)


def check_is_free(plan: Plan, safeguards: Safeguards) -> None:
    """Raise `StoreInUse` now, and not after a person has agreed. Among several, a busy conversation is left out."""
    if len(plan.changed) == 1:
        with suppress(OSError), ExitStack() as held:  # Writing reports an OSError with its place.
            Commit(plan.view, _run_for(plan), safeguards).claim(
                [(plan.changed[0].host, plan.changed[0].outcome.id)], held
            )


def write_in_place(plan: Plan, safeguards: Safeguards) -> RepairResult:
    """Write the plan.

    If a host changes one of several conversations meanwhile, plan it again, and finally leave it out.
    """
    if not plan.changed:
        return unwritten(plan)
    is_fleet = len(plan.changed) > 1
    if is_fleet:
        _deal_with_busy(plan, plan.changed_since_read(), _CHANGED, may_retry=True)
    for attempts_left in reversed(range(MOST_ATTEMPTS)):
        if not plan.changed:
            break
        run = _run_for(plan)
        try:
            notes = _commit(plan, run, safeguards)
        except (StoreChanged, StoreInUse, WriteFailed) as error:
            wrote = run.state == "committing" or any(target.written for target in run.targets)
            _name_refused_under_limit(plan, error)
            if wrote or not attempts_left or not is_fleet:
                raise
            if not _set_aside_culprits(plan, error, may_retry=attempts_left > _ATTEMPTS_WITHOUT_BUSY):
                raise
        else:
            backups = [target.backup for target in run.targets if target.backup]
            return RepairResult(plan.outcomes, plan.failures, True, run.id, backups, [*plan.notes, *notes])
    return unwritten(plan)


def _commit(plan: Plan, run: Run, safeguards: Safeguards) -> list[str]:
    commit = Commit(plan.view, run, safeguards)
    commit.group_rows(case.footprint.rows for case in plan.changed)
    return commit.execute([(case.host, case.outcome.id) for case in plan.changed], plan.verify)


def _set_aside_culprits(plan: Plan, error: ConvdoctorError, may_retry: bool) -> bool:
    """Change the plan so that the next attempt can succeed. Return False if it would be no different."""
    busy, why = _busy_cases(plan, error)
    if busy or not isinstance(error, WriteFailed):
        return _deal_with_busy(plan, busy, why, may_retry)
    refusals = refusals_by_patch(error)
    refused = _cases_with_rows_of(plan, error)
    if len(refused) in (0, len(plan.changed)):
        return False

    def reason(case: Case) -> str:
        own = next(refusals[id(patch)] for patch in case.footprint.rows if id(patch) in refusals)
        return f"the database refuses its repair ({own.cause.rstrip('.')})."

    plan.leave_out(refused, reason)
    plan.failures.append(error)
    return True


def _cases_with_rows_of(plan: Plan, error: ConvdoctorError) -> list[Case]:
    at_fault = refusals_by_patch(error).keys()
    return [case for case in plan.changed if not at_fault.isdisjoint(map(id, case.footprint.rows))]


def _name_refused_under_limit(plan: Plan, error: ConvdoctorError) -> None:
    """No other conversation takes the place of those that --limit chose, because the user has not seen its diff."""
    refused = _cases_with_rows_of(plan, error)
    if plan.policy.limit is not None and isinstance(error, WriteFailed) and len(refused) == len(plan.changed):
        ids = ", ".join(case.outcome.id for case in refused[:10])
        error.next_step += f" --limit chose only {ids}. To repair others, raise it or name them with --conversation."


def _busy_cases(plan: Plan, error: ConvdoctorError) -> tuple[list[Case], str]:
    """Find the conversations that made a commit fail, and say why they did."""
    if isinstance(error, RowsLocked):
        return _cases_with_rows_of(plan, error), "another transaction holds its rows"
    if isinstance(error, StoreInUse):
        return [], ""
    return plan.changed_since_read(), _CHANGED


def _deal_with_busy(plan: Plan, busy: list[Case], why: str, may_retry: bool) -> bool:
    """Plan these conversations again, or leave them out. False means that the next attempt would be no different."""
    may_retry = may_retry and plan.can_be_planned_again
    if not busy or (not may_retry and len(busy) == len(plan.changed)):
        return False
    plan.leave_out(busy, lambda case: f"{why}. Run the command again for it.")
    if may_retry:
        plan.plan_again(busy)
    return True


def _run_for(plan: Plan) -> Run:
    run, options = Run.new(), plan.options
    run.reading = {name: getattr(options, name) for name in ("table", "host_version", "dialect", "provider", "model")}
    run.reading["columns"] = dict(options.columns)
    stores = plan.view.patched()
    rows = {id(patch): index for s in stores if isinstance(s, Database) for index, patch in enumerate(s.patches)}
    spans = {s.address: s.net_patches() for s in stores if isinstance(s, Source) and len(plan.changed) > 1}
    starts = {address: [patch.offset for patch in patches] for address, patches in spans.items()}
    for case in plan.changed:
        run.entries.append(entry := _entry(plan, case))
        for patch in case.footprint.rows:
            entry.patches.setdefault(patch.address, []).append(rows[id(patch)])
        for address in spans.keys() & case.footprint.addresses:
            offsets = (offset for at, offset in case.footprint.offsets if at == address)
            entry.patches[address] = patches_at(spans[address], starts[address], offsets)
    _add_other_ids(plan, run.entries)
    for address, patches in spans.items():
        if len({index for entry in run.entries for index in entry.patches.get(address, ())}) < len(patches):
            for entry in run.entries:  # a patch without an owner could never be undone
                entry.patches.pop(address, None)
    return run


def _add_other_ids(plan: Plan, entries: list[Entry]) -> None:
    by_host: dict[Host, dict[str, Entry]] = {}
    for case, entry in zip(plan.changed, entries, strict=True):
        by_host.setdefault(case.host, {})[entry.id] = entry
    for host, by_id in by_host.items():
        for id, others in host.other_ids(plan.view, by_id.keys()).items():
            by_id[id].other_ids = others


def _entry(plan: Plan, case: Case) -> Entry:
    steps = [
        {"rule": finding.rule, "place": str(finding.location), "message": finding.message, "fix": step.fix}
        | ({"removed": excerpt_of_removed(step), "diff": diff_text(step)} if finding is step.findings[0] else {})
        for step in case.outcome.steps
        for finding in step.findings
    ]
    store, targets = address_of(case.host.store), sorted(case.footprint.addresses)
    left = sum(finding.severity == "error" for finding in case.outcome.remaining)
    entry = Entry(
        case.host.name,
        store,
        case.outcome.id,
        targets,
        steps,
        case.spent_errors,
        len(case.fingerprints),
        case.damage_count,
    )
    entry.errors_left = left
    entry.faults = sorted({finding.rule for finding in case.outcome.found} | {step["rule"] for step in steps})
    entry.layout = case.host.layout_text
    entry.rewritten = sorted(case.original.edited_texts)
    if not fallbacks.NAMES.isdisjoint(case.outcome.rules_used) and (conversation := plan.conversation(case)):
        entry.outline = outline_of(conversation, entry.parts)
    return entry
