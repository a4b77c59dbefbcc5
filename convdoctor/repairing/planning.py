"""Planning one store's repair on the overlay: check, fix what does not collide, and repeat until nothing changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from convdoctor.checking.evidence import Evidence, EvidenceSource
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.errors import ConversationsNotChecked
from convdoctor.hostkit.host import Host
from convdoctor.model.changes import BytePatch, Patch, RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix, subjects
from convdoctor.model.messages import Message, Part
from convdoctor.model.repairs import ConversationRepair
from convdoctor.reading.conversations import conversations
from convdoctor.repairing import gate
from convdoctor.repairing.ownership import stored_offset
from convdoctor.repairing.removed_text import unshown_text
from convdoctor.repairing.rounds import RoundPlanner
from convdoctor.rules import BY_NAME
from convdoctor.stores.view import View

MAX_ROUNDS = 20
_NO_SUBSTANCE = gate.Substance()

Selector = Callable[[Examination], Sequence[Diagnosis]]
"""Singles out records of a conversation to be fixed although no rule objects to them."""


class Policy(NamedTuple):
    strict: bool = False
    """Repair warnings too."""
    quarantine: bool = False
    """Take bad items out instead of rewriting them."""
    limit: int | None = None
    """Repair only this many conversations."""
    named: bool = False
    """The user named the records to take out."""
    allowed_fixes: Callable[[Conversation, Diagnosis], Sequence[Fix]] | None = None
    """Chooses among a finding's fixes, where no user sees the diff. Without it, all may be used."""


@dataclass(slots=True)
class Case:
    """One conversation on its way through the rounds. It keeps no content, only what the gate compares."""

    host: Host
    outcome: ConversationRepair
    evidence: Evidence | None
    damage: int
    addresses: frozenset[str] = frozenset()
    repaired: frozenset[str] = frozenset()
    """Those of the addresses that have more than bookkeeping done to them."""
    rows: list[RowPatch] = field(default_factory=list)
    """Its patches of rows, as the database holds them."""
    offsets: list[tuple[str, int]] = field(default_factory=list)
    """Where its patches of files lie in the stored content."""
    read_as: int = 0
    """A digest of the conversation as it was read, by which a change since is told."""
    baseline: gate.Baseline | None = None
    edited_from: int | None = None
    prints: list[gate.Fingerprint] = field(default_factory=list)
    spends: list[str] = field(default_factory=list)
    substance: gate.Substance = _NO_SUBSTANCE
    """Before the repair. Empty once the user's choice or a limit on size lets most of it go."""
    last_id: str | None = None
    """In a linked log, the id of the last record before the repair."""
    rewritten: frozenset[str] = frozenset()
    """Digests of the texts that the first round's fixes touch."""

    def examine(self, conversation: Conversation, first: bool = False) -> tuple[Examination, list[Diagnosis]]:
        """An error singles out records once. When those are fixed it must not move on to the next candidates."""
        conversation.edited_from = self.edited_from
        examination = Examination(conversation, self.host.options, self.host.store, self.host.name)
        diagnoses = examination.run(self.evidence, suspects=first)
        if first:
            return examination, diagnoses
        # An edit makes a later reply worthless as proof, but what that reply had excused is no fault of the repair.
        notes = (finding for finding in self.outcome.found if finding.severity == "note")
        excused = Counter((finding.rule, finding.message) for finding in notes)
        remaining = []
        for diagnosis in diagnoses:
            fault = (diagnosis.finding.rule, diagnosis.finding.message)
            if excused[fault] > 0 and not diagnosis.named:
                excused[fault] -= 1
            elif diagnosis.finding.severity != "note":
                remaining.append(diagnosis)
        return examination, remaining


class StorePlanner:
    def __init__(
        self,
        view: View,
        host: Host,
        errors: EvidenceSource,
        policy: Policy,
        selector: Selector | None,
        heed_errors: bool = True,
    ) -> None:
        self.view, self.host, self.errors, self.policy, self.selector = (
            view,
            host,
            errors,
            policy,
            selector,
        )
        self.heed_errors = heed_errors
        self._refused: dict[str, str] = {}
        self.unchecked: ConversationsNotChecked | None = None
        """The conversations that were left alone because they are not understood."""
        self._admitted = 0
        self._rows_taken: set[tuple[object, ...]] = set()

    def plan(self, only: Collection[str] | None) -> list[Case]:
        """If the gate refuses a conversation's repair, the others are planned again without it."""
        mark = self.view.mark()
        while True:
            refused = len(self._refused)
            try:
                cases = self._rounds(only)
            except BaseException:
                self.view.reset(mark)
                raise
            if len(self._refused) == refused:
                return cases
            self.view.reset(mark)

    def _rounds(self, only: Collection[str] | None) -> list[Case]:
        """All conversations take each round together, so that a round costs one pass over the store."""
        cases: dict[str, Case] = {}
        self._admitted = 0
        for _ in range(MAX_ROUNDS):
            patches: list[tuple[Case, Patch]] = []
            changing: set[str] = set()
            self._rows_taken.clear()
            unseen = set(only or ()) & cases.keys()
            for conversation in self._understood(only, cases):
                unseen.discard(conversation.id)
                try:
                    if (new := self._advance(cases, conversation)) is not None:
                        patches += [(cases[conversation.id], patch) for patch in new]
                        changing.add(conversation.id)
                except gate.GateRefusal as refusal:
                    self._refused[conversation.id] = str(refusal)
                del conversation  # or the next round would read the next copy while this one is held
            for name in unseen:
                self._vanished(cases[name])
            if not changing:
                return list(cases.values())
            self._lay(patches)
            only = changing
        self._refused |= dict.fromkeys(only or (), f"it did not settle in {MAX_ROUNDS} rounds")
        return list(cases.values())

    def _understood(self, only: Collection[str] | None, cases: dict[str, Case]) -> Iterator[Conversation]:
        """Yield the conversations that the host understands, and note the others."""
        try:
            yield from conversations(self.view, self.host, only)
        except ConversationsNotChecked as refusal:
            spoilt = refusal.causes.keys() & cases.keys()
            for name in spoilt:
                self._refused[name] = f"the result could not be read back ({refusal.causes[name]})"
            if not spoilt:
                self.unchecked = refusal

    def _lay(self, patches: list[tuple[Case, Patch]]) -> None:
        """Each conversation keeps track of its own patches, so that it can be left out or undone alone."""
        view = self.view
        for case, patch in patches:
            if isinstance(patch, BytePatch):
                case.offsets.append((patch.address, stored_offset(view.files[patch.address], patch.offset)))
        view.patch(patch for _, patch in patches if isinstance(patch, BytePatch))
        for case, patch in patches:
            if isinstance(patch, RowPatch):
                view.patch([patch])
                case.rows += view.databases[patch.address].patches[-1:] if patch.table else []

    def _vanished(self, case: Case) -> None:
        if case.baseline and (case.baseline.untouched or case.substance.parts):
            self._refused.setdefault(case.outcome.id, "the host would no longer find the conversation")
        case.outcome.remaining, case.prints = [], []

    def _advance(self, cases: dict[str, Case], conversation: Conversation) -> list[Patch] | None:
        """This round's patches: none if it must wait for the next round, and None if it is finished."""
        first = conversation.id not in cases
        case = cases[conversation.id] = self._open(conversation) if first else cases[conversation.id]
        if case.baseline:
            case.prints = gate.fingerprints(conversation)
            case.baseline.check(case.prints)
            gate.check_last_id_is_kept(case.last_id, self.host.linked_ids(conversation))
            edited_from = case.baseline.first_edit(case.prints)
            case.edited_from = edited_from if case.edited_from is None else min(case.edited_from, edited_from)
        examination, diagnoses = case.examine(conversation, first)
        outcome = case.outcome
        outcome.remaining = [diagnosis.finding for diagnosis in diagnoses]
        if first:
            outcome.found = outcome.remaining
        if conversation.id in self._refused:
            outcome.declined = [f"the repair was held back: {self._refused[conversation.id]}"]
            return None
        if first and self.policy.limit is not None and self._admitted >= self.policy.limit:
            outcome.postponed = bool(outcome.found)
            return None
        severities = ("error", "warning") if self.policy.strict else ("error",)
        targets = [diagnosis for diagnosis in diagnoses if diagnosis.finding.severity in severities]
        requested = self.selector(examination) if first and self.selector else ()
        planner = RoundPlanner(self.view, self.host, conversation, self.policy.quarantine)
        chosen = planner.plan(self._with_allowed_fixes(conversation, [*requested, *targets]))
        if not chosen.patches:
            outcome.declined = list(dict.fromkeys(chosen.declined))
            if conversation.behaviour.read_only and (targets or requested):
                outcome.declined = [str(self.host.only_read())]
            if not first:
                self._close(case, conversation)
            return None
        if not self._take_rows(chosen.patches):
            if first:
                del cases[conversation.id]
            return []
        shown = [difference for step in chosen.steps.values() for difference in step.differences]
        outcome.also_removed += unshown_text(chosen.patches, chosen.changes, shown)
        if first:
            case.prints, case.substance = gate.fingerprints(conversation), gate.substance_of(conversation)
            case.read_as, self._admitted = hash(tuple(case.prints)), self._admitted + 1
            case.last_id = next(reversed(self.host.linked_ids(conversation)), None)
            case.rewritten = frozenset(gate.lasting_digests(_edited_parts(chosen.edits)))
        is_only_damage = conversation.about.secondary and not conversation.messages  # it stands for stray lines
        if (
            is_only_damage
            or self.policy.named
            or any(BY_NAME[f.rule].cumulative for s in chosen.steps.values() for f in s.findings)
        ):
            case.substance = _NO_SUBSTANCE
        case.baseline = gate.Baseline(conversation, chosen.edits, case.prints)
        case.addresses |= {patch.address for patch in chosen.patches}
        case.repaired |= {patch.address for patch in chosen.patches if not patch.note}
        outcome.steps += chosen.steps.values()
        outcome.bookkeeping += chosen.notes
        return chosen.patches

    def _with_allowed_fixes(self, conversation: Conversation, diagnoses: list[Diagnosis]) -> list[Diagnosis]:
        if (allowed := self.policy.allowed_fixes) is None:
            return diagnoses
        return [diagnosis._replace(fixes=allowed(conversation, diagnosis)) for diagnosis in diagnoses]

    def _take_rows(self, patches: Sequence[Patch]) -> bool:
        """Two conversations can lie in one row, or want one free key. The second waits for the next round."""
        rows = {
            (patch.address, patch.table, *self.view.databases[patch.address].tables[patch.table].key_of(row))
            for patch in patches
            if isinstance(patch, RowPatch) and patch.table and (row := patch.before or patch.after)
        }
        if not rows.isdisjoint(self._rows_taken):
            return False
        self._rows_taken |= rows
        return True

    def _open(self, conversation: Conversation) -> Case:
        outcome = ConversationRepair(self.host.store, self.host.name, conversation.id, [], [])
        outcome.project = conversation.about.project
        outcome.guessed, outcome.config = self.host.guessed, self.host.options.config_file
        evidence = self.errors.evidence(self.host, conversation) if self.heed_errors else None
        return Case(self.host, outcome, evidence, len(conversation.damage))

    def _close(self, case: Case, conversation: Conversation) -> None:
        gate.check_no_new_error(case.outcome.found, case.outcome.remaining)
        gate.check_most_is_kept(case.substance, gate.substance_of(conversation))
        case.baseline, case.spends = None, self.errors.marks(self.host, conversation)
        case.outcome.advice = self.host.advice(conversation)
        case.outcome.resume_command = list(self.host.resume_command(conversation) or ()) or None


def _edited_parts(edits: Sequence[Edit]) -> Iterator[Part]:
    for edit in edits:
        for subject in subjects(edit):
            yield from subject.parts if isinstance(subject, Message) else [subject]
