"""A repair of any number of stores, planned in memory. Nothing is written until it is committed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from convdoctor.checking.evidence import EvidenceSource
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.checking.fit import evidence_for
from convdoctor.checking.scan import nothing_found, whose_error
from convdoctor.errors import ConvdoctorError, StoreChanged, UnrecognisedStore, UsageError, WriteFailed
from convdoctor.model.conversation import Conversation
from convdoctor.model.findings import Finding
from convdoctor.model.lookup import at_place, damage_at
from convdoctor.model.messages import Message, Part
from convdoctor.model.repairs import ConversationRepair
from convdoctor.options import Options
from convdoctor.reading.choices import check_options
from convdoctor.reading.conversations import conversations
from convdoctor.reading.discovery import Search, find_stores
from convdoctor.repairing import gate
from convdoctor.repairing.cases import Case
from convdoctor.repairing.planning import Policy, Selector, StorePlanner
from convdoctor.rules import recorded
from convdoctor.rules.fixes import take_out
from convdoctor.rules.rule import Hit
from convdoctor.stores.view import View


def plan_repair(view: View, names: Sequence[str], options: Options, policy: Policy, record: str | None = None) -> Plan:
    """Plan the repair of these stores. `record` is a place to quarantine, whether or not a rule objects to it."""
    check_options(options)
    if policy.limit is not None and policy.limit < 1:
        raise UsageError("--limit", "must be at least 1")
    options = replace(options, removal_asked=policy.quarantine or bool(record))
    search = find_stores(view, names, options)
    errors, selector = evidence_for(view, search, options), _PlaceSelector(record) if record else None
    plan = Plan(view, search, errors, options, policy._replace(named=bool(record)), selector)
    is_nothing_recent = options.since and search.stores and not plan.failures
    if not plan.cases and not is_nothing_recent:
        raise plan.failures[0] if plan.failures else nothing_found(names, search, options.has_layout)
    if selector:
        selector.check(plan.outcomes)
    if errors.fitting == {} and not plan.changed:
        raise whose_error()
    return plan


class Plan:
    def __init__(
        self,
        view: View,
        search: Search,
        errors: EvidenceSource,
        options: Options,
        policy: Policy,
        selector: Selector | None = None,
    ) -> None:
        self.view = view
        self.options = options
        self.policy = policy
        self._errors = errors
        self.stores = search.stores
        self.failures = search.failures
        self.cases: list[Case] = []
        self.can_be_planned_again = selector is None
        """False if the user or the provider chose what to change, since a new plan would not know that."""
        self._planned_again: set[str] = set()
        for store in self.stores:
            try:
                planner = StorePlanner(view, store.host, errors, policy, selector)
                cases = planner.plan(store.only)
                self.cases += cases
                if planner.unchecked:
                    self.failures.append(planner.unchecked)
                if policy.limit is not None:
                    policy = policy._replace(limit=policy.limit - sum(bool(case.outcome.steps) for case in cases))
            except UsageError:
                raise
            except ConvdoctorError as error:
                if store.named or not isinstance(error, UnrecognisedStore):
                    self.failures.append(error)
            view.release()

    @property
    def outcomes(self) -> list[ConversationRepair]:
        return [case.outcome for case in self.cases]

    @property
    def changed(self) -> list[Case]:
        return [case for case in self.cases if case.outcome.steps]

    @property
    def remaining(self) -> list[Finding]:
        return [finding for case in self.cases for finding in case.outcome.remaining]

    def conversation(self, case: Case) -> Conversation | None:
        """Return the conversation as it would be after the repair."""
        return next(conversations(self.view, case.host, [case.outcome.id]), None)

    def extend(self, case: Case, selector: Selector | None = None, passes: Sequence[Selector] = ()) -> bool:
        """Plan further fixes on top of those already planned. False if they were declined."""
        policy = self.policy._replace(limit=None, passes=passes)
        planner = StorePlanner(self.view, case.host, self._errors, policy, selector, heed_errors=False)
        self.can_be_planned_again = False
        (more,) = planner.plan([case.outcome.id])
        case.outcome.declined = more.outcome.declined
        if more.outcome.steps:
            case.add(more)
        return bool(more.outcome.steps)

    def replace_case(self, old: Case, new: Case) -> None:
        self.cases = [new if case is old else case for case in self.cases]

    def changed_since_read(self) -> list[Case]:
        """List the conversations to be repaired that their hosts have changed since they were read."""
        with self.view.fresh() as now:
            stale = {id(case): case for case in self._changed_since(now)}
        # A file is replaced whole, and a row may hold two conversations, so those that share one go together.
        files = {address for case in stale.values() for address in case.footprint.files}
        stale |= {id(case): case for case in self.changed if not files.isdisjoint(case.footprint.files)}
        return list(stale.values())

    def plan_again(self, cases: Sequence[Case]) -> None:
        """Read conversations that were left out anew, and plan their repair from what they hold now."""
        self.view.read_anew({address for case in cases for address in case.footprint.addresses})
        again: dict[int, Case] = {}
        for host, group in groupby(cases, lambda case: case.host):
            old = {case.outcome.id: case for case in group}
            planner = StorePlanner(self.view, host, self._errors, self.policy._replace(limit=None), None)
            with suppress(ConvdoctorError):  # they stay left out, and the user is told so
                again |= {id(old[case.outcome.id]): case for case in planner.plan(old.keys())}
        self.cases = [again.get(id(case), case) for case in self.cases]
        self._planned_again.update(case.outcome.id for case in again.values())

    @property
    def notes(self) -> list[str]:
        ids = [case.outcome.id for case in self.changed if case.outcome.id in self._planned_again]
        if not ids:
            return []
        named = ", ".join(ids[:10]) + (", …" if len(ids) > 10 else "")
        return [
            f"These conversations were in use, so their repair was planned again: {named}. "
            "`convdoctor undo --list` shows what was changed."
        ]

    def _changed_since(self, now: View) -> Iterator[Case]:
        for case in self.changed:
            try:
                for address in case.footprint.files:
                    self.view.files[address].check_unchanged()
            except (StoreChanged, OSError):
                yield case
        for case, conversation in self._read_again(now, [case for case in self.changed if case.footprint.rows]):
            if conversation is None or hash(tuple(gate.fingerprints(conversation))) != case.original.digest:
                yield case

    def leave_out(self, cases: Sequence[Case], why: Callable[[Case], str]) -> None:
        gone = {id(patch) for case in cases for patch in case.footprint.rows}
        for address in {address for case in cases for address in case.footprint.addresses}:
            if database := self.view.databases.get(address):
                database.lay([patch for patch in database.patches if id(patch) not in gone])
            else:
                self.view.files[address].lay(None)
        for case in cases:
            outcome = case.outcome
            outcome.steps = []
            outcome.remaining = outcome.found
            outcome.postponed = True
            outcome.declined = [why(case)]

    def verify(self, staged: View) -> None:
        """Run the gate again on what is about to be committed, through the real readers."""
        shared = {address for address, count in self._hosts_by_address().items() if count > 1}
        failed = []
        for case, conversation in self._read_again(staged, self.changed):
            # A later store's plan may have changed records that this conversation shares, as a fork does its parent's.
            planned = self.conversation(case) if shared & case.footprint.addresses else None
            expected = gate.fingerprints(planned) if planned else case.fingerprints
            findings = [diagnosis.finding for diagnosis in case.examine(conversation)] if conversation else []
            new_errors = gate.errors_by_rule(findings) - gate.errors_by_rule(case.outcome.remaining)
            read_back = gate.fingerprints(conversation) if conversation else []
            if new_errors or read_back[: len(expected)] != expected:
                failed.append(case)
        if failed:
            raise _not_as_planned(failed)

    def _hosts_by_address(self) -> dict[str, int]:
        hosts: dict[str, set[int]] = {}
        for case in self.changed:
            for address in case.footprint.addresses:
                hosts.setdefault(address, set()).add(id(case.host))
        return {address: len(found) for address, found in hosts.items()}

    def _read_again(self, view: View, wanted: list[Case]) -> Iterator[tuple[Case, Conversation | None]]:
        for host, group in groupby(wanted, lambda case: case.host):
            cases = {case.outcome.id: case for case in group}
            for conversation in conversations(view, host, set(cases)):
                yield cases.pop(conversation.id), conversation
            yield from ((case, None) for case in cases.values())


def _not_as_planned(cases: Sequence[Case]) -> WriteFailed:
    advice = "Stop its host and retry; if it recurs, report it as a bug."
    if cases[0].footprint.rows:
        advice = f"A trigger may have changed or ignored the write. If there is none: {advice.lower()}"
    error = WriteFailed(cases[0].host.store, f"conversation {cases[0].outcome.id} did not read back as planned", advice)
    error.patches = [patch for case in cases for patch in case.footprint.rows]
    return error


def requested(examination: Examination, subject: Part | Message, why: str) -> Diagnosis:
    """Return a diagnosis that has the subject quarantined."""
    hit = Hit(subject, why, [take_out(examination.conversation, subject)])
    return examination.diagnosis(recorded.SINGLED_OUT, hit, "error")._replace(singled_out=True)


class _PlaceSelector:
    def __init__(self, place: str) -> None:
        self.place = place
        self.matched: set[tuple[str, str]] = set()

    def __call__(self, examination: Examination) -> list[Diagnosis]:
        subjects = at_place(examination.conversation, self.place)
        if not subjects and (damage := damage_at(examination.conversation, self.place)) and damage.fix:
            self.matched.add((examination.store, examination.conversation.id))
            hit = Hit(damage, "named with --record", [damage.fix])
            return [examination.diagnosis(recorded.SINGLED_OUT, hit, "error")._replace(singled_out=True)]
        lists = [s.slots[0].record for s in subjects if isinstance(s, Message) and s.slots[0].in_list]
        if len(set(lists)) < len(lists):
            raise UsageError(self.place, f"holds {len(lists)} messages", "Add a pointer to one, such as /messages/3.")
        if subjects:
            self.matched.add((examination.store, examination.conversation.id))
        return [requested(examination, subject, "named with --record") for subject in subjects]

    def check(self, outcomes: Sequence[ConversationRepair]) -> None:
        if not self.matched:
            advice = "Give a line, a table:key, a JSON pointer or a call's id, as `convdoctor show` prints them."
            raise UsageError(self.place, "there is no record there that is sent", advice)
        if len(self.matched) > 1:
            raise UsageError(self.place, f"is a place in {len(self.matched)} conversations", "Add --conversation ID.")
        for outcome in outcomes:
            done = any(f.rule == recorded.SINGLED_OUT.name for step in outcome.steps for f in step.findings)
            if (outcome.store, outcome.id) in self.matched and not done:
                reason = "; ".join(outcome.declined) or "this store cannot take it out"
                raise UsageError(self.place, f"cannot be quarantined: {reason}", "Try the record beside it.")
