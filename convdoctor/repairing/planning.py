"""Planning one store's repair on the overlay: check, fix what does not collide, and repeat until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from convdoctor.checking.evidence import EvidenceSource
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
from convdoctor.repairing.cases import Case, Original
from convdoctor.repairing.ownership import stored_offset
from convdoctor.repairing.removed_text import unshown_text
from convdoctor.repairing.rounds import Round, RoundPlanner
from convdoctor.rules import rules_by_name
from convdoctor.stores.view import View

MAX_ROUNDS = 20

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
    passes: Sequence[Selector] = ()
    """Changes to make one after another, each on the result of the last, before the rules are applied."""


class _Progress(Enum):
    """Where a conversation stands after its turn in a round."""

    FINISHED = auto()
    PATCHED = auto()
    WAITING = auto()
    """Another conversation has patched one of its rows in this round."""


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
        self.view = view
        self.host = host
        self.errors = errors
        self.policy = policy
        self.selector = selector
        self.heed_errors = heed_errors
        self.unchecked: ConversationsNotChecked | None = None
        """The conversations that were left alone because they are not understood."""
        self._refused: dict[str, str] = {}
        """The gate's reason for each conversation whose repair it has refused."""
        self._refused_passes: set[tuple[str, Selector]] = set()
        """The passes whose result the gate has refused. The conversation's other passes are still made."""
        self._cases: dict[str, Case] = {}
        self._repairs_begun = 0
        self._round_patches: list[tuple[Case, Patch]] = []
        self._round_rows: set[tuple[object, ...]] = set()

    def plan(self, only: Collection[str] | None) -> list[Case]:
        """Plan the repairs. If the gate refuses one conversation's, plan the others again without it."""
        mark = self.view.mark()
        while True:
            refused = len(self._refused) + len(self._refused_passes)
            try:
                self._run_rounds(only)
            except BaseException:
                self.view.reset(mark)
                raise
            if len(self._refused) + len(self._refused_passes) == refused:
                return list(self._cases.values())
            self.view.reset(mark)

    def _run_rounds(self, only: Collection[str] | None) -> None:
        """All conversations take each round together, so that a round costs one pass over the store."""
        self._cases = {}
        self._repairs_begun = 0
        for _ in range(MAX_ROUNDS + len(self.policy.passes)):
            only = self._run_round(only)
            if not only:
                return
            self._lay_patches()
        self._refused |= dict.fromkeys(only or (), f"it still needed changes after {MAX_ROUNDS} rounds")

    def _run_round(self, only: Collection[str] | None) -> set[str]:
        """Return the ids of the conversations that need another round."""
        self._round_patches = []
        self._round_rows = set()
        unfinished: set[str] = set()
        unseen = self._cases.keys() & (only or ())
        for conversation in self._understood(only):
            unseen.discard(conversation.id)
            try:
                if self._take_turn(conversation) is not _Progress.FINISHED:
                    unfinished.add(conversation.id)
            except gate.GateRefusal as refusal:
                case = self._cases.get(conversation.id)
                if case and case.last_pass:
                    self._refused_passes.add((conversation.id, case.last_pass))
                else:
                    self._refused[conversation.id] = str(refusal)
            del conversation  # Otherwise it would stay in memory while the next one is read.
        for id in unseen:
            self._note_vanished(self._cases[id])
        return unfinished

    def _understood(self, only: Collection[str] | None) -> Iterator[Conversation]:
        """Yield the conversations that the host understands, and note the others."""
        try:
            yield from conversations(self.view, self.host, only)
        except ConversationsNotChecked as refusal:
            broken_by_repair = refusal.causes.keys() & self._cases.keys()
            for id in broken_by_repair:
                self._refused[id] = f"the result could not be read back ({refusal.causes[id]})"
            if not broken_by_repair:
                self.unchecked = refusal

    def _take_turn(self, conversation: Conversation) -> _Progress:
        """Check the conversation, choose its fixes for this round, and record them."""
        is_first = conversation.id not in self._cases
        if is_first:
            self._cases[conversation.id] = self._open(conversation)
        case = self._cases[conversation.id]
        self._check_last_round(case, conversation)
        case.last_pass = None
        # Between passes the history may be in no state that a rule would accept, so the rules wait for the last.
        diagnoses = self._examine(case, conversation, is_first) if is_first or not case.passes else None
        if self._is_held_back(case, is_first):
            return _Progress.FINISHED

        planner = RoundPlanner(self.view, self.host, conversation, self.policy.quarantine)
        chosen = self._next_pass(case, planner)
        targets: list[Diagnosis] = []
        if not chosen.patches:
            if diagnoses is None:
                diagnoses = self._examine(case, conversation, is_first)
            targets = self._targets(case.examination(conversation), diagnoses, is_first)
            chosen = planner.plan(targets)
        if not chosen.patches:
            case.outcome.declined = list(dict.fromkeys(chosen.declined))
            if conversation.behaviour.read_only and targets:
                case.outcome.declined = [str(self.host.only_read())]
            if not is_first:
                self._close(case, conversation)
            return _Progress.FINISHED
        if not self._reserve_rows(chosen.patches):
            if is_first:
                del self._cases[conversation.id]
            return _Progress.WAITING

        if is_first:
            self._record_original(case, conversation, chosen)
        self._record_round(case, conversation, chosen)
        return _Progress.PATCHED

    def _open(self, conversation: Conversation) -> Case:
        outcome = ConversationRepair(self.host.store, self.host.name, conversation.id, [], [])
        outcome.project = conversation.about.project
        outcome.guessed = conversation.about.guessed
        outcome.config = self.host.options.config_file
        evidence = self.errors.evidence(self.host, conversation) if self.heed_errors else None
        passes = [each for each in self.policy.passes if (conversation.id, each) not in self._refused_passes]
        return Case(self.host, outcome, evidence, len(conversation.damage), passes, conversation.about.secondary)

    def _check_last_round(self, case: Case, conversation: Conversation) -> None:
        """Have the gate judge the previous round's edits."""
        if case.baseline:
            case.fingerprints = gate.fingerprints(conversation)
            case.baseline.check(case.fingerprints)
            case.baseline.check_texts(conversation)
            gate.check_last_id_is_kept(case.original.last_id, self.host.linked_ids(conversation))
            first_edit = case.baseline.first_edit(case.fingerprints)
            case.edited_from = first_edit if case.edited_from is None else min(case.edited_from, first_edit)

    def _examine(self, case: Case, conversation: Conversation, is_first: bool) -> list[Diagnosis]:
        diagnoses = case.examine(conversation, is_first)
        case.outcome.remaining = [diagnosis.finding for diagnosis in diagnoses]
        if is_first:
            case.outcome.found = case.outcome.remaining
        return diagnoses

    def _next_pass(self, case: Case, planner: RoundPlanner) -> Round:
        """Plan the first of the remaining passes that changes something."""
        examination = case.examination(planner.conversation)
        while case.passes:
            select = case.passes[0]
            targets = select(examination)
            chosen = planner.plan(targets)
            if chosen.declined and not chosen.patches:
                case.outcome.not_simplified += (f"{targets[0].finding.message}, but {chosen.declined[0]}",)
            if not (chosen.patches and chosen.has_waiting_fixes):
                del case.passes[0]
            if chosen.patches:
                case.last_pass = select
                case.may_suspect = True
                return chosen
        return Round()

    def _is_held_back(self, case: Case, is_first: bool) -> bool:
        """Tell whether the gate or `--limit` keeps this conversation from being repaired, and note which."""
        outcome = case.outcome
        if outcome.id in self._refused:
            outcome.declined = [f"the repair was held back: {self._refused[outcome.id]}"]
            return True
        if is_first and self.policy.limit is not None and self._repairs_begun >= self.policy.limit:
            outcome.postponed = bool(outcome.found)
            return True
        return False

    def _targets(self, examination: Examination, diagnoses: list[Diagnosis], is_first: bool) -> list[Diagnosis]:
        """Return the diagnoses to fix, each with the fixes that the policy allows."""
        targets: list[Diagnosis] = []
        if is_first and self.selector:
            targets += self.selector(examination)
        severities = ("error", "warning") if self.policy.strict else ("error",)
        targets += [diagnosis for diagnosis in diagnoses if diagnosis.finding.severity in severities]
        if allowed_fixes := self.policy.allowed_fixes:
            return [target._replace(fixes=allowed_fixes(examination.conversation, target)) for target in targets]
        return targets

    def _reserve_rows(self, patches: Sequence[Patch]) -> bool:
        """Two conversations can lie in one row, or want the same free key. Then the second has to wait a round."""
        rows = set()
        for patch in patches:
            if isinstance(patch, RowPatch) and (row := patch.before or patch.after):
                table = self.view.databases[patch.address].tables[patch.table]
                rows.add((patch.address, patch.table, *table.key_of(row)))
        if not rows.isdisjoint(self._round_rows):
            return False
        self._round_rows |= rows
        return True

    def _record_original(self, case: Case, conversation: Conversation, chosen: Round) -> None:
        self._repairs_begun += 1
        case.fingerprints = gate.fingerprints(conversation)
        case.original = Original(
            digest=hash(tuple(case.fingerprints)),
            size=gate.content_size(conversation),
            last_id=next(reversed(self.host.linked_ids(conversation)), None),
            edited_texts=frozenset(gate.lasting_digests(_edited_parts(chosen.edits))),
        )

    def _record_round(self, case: Case, conversation: Conversation, chosen: Round) -> None:
        steps, outcome = list(chosen.steps.values()), case.outcome
        shown = [difference for step in steps for difference in step.differences]
        outcome.also_removed += unshown_text(chosen.patches, chosen.changes, shown)
        outcome.steps += steps
        outcome.bookkeeping += chosen.notes
        holds_only_stray_lines = conversation.about.secondary and not conversation.messages
        is_over_a_limit = any(rules_by_name()[finding.rule].cumulative for step in steps for finding in step.findings)
        if holds_only_stray_lines or is_over_a_limit or self.policy.named:
            case.original.size = None
        case.baseline = gate.Baseline(conversation, chosen.edits, case.fingerprints)
        case.footprint.addresses |= {patch.address for patch in chosen.patches}
        case.footprint.repaired |= {patch.address for patch in chosen.patches if not patch.is_bookkeeping}
        self._round_patches += [(case, patch) for patch in chosen.patches]

    def _lay_patches(self) -> None:
        """Lay this round's patches over the view. Offsets refer to the content before any of them."""
        view = self.view
        in_files = []
        for case, patch in self._round_patches:
            if isinstance(patch, BytePatch):
                case.footprint.offsets.append((patch.address, stored_offset(view.files[patch.address], patch.offset)))
                in_files.append(patch)
                continue
            view.patch([patch])
            if isinstance(patch, RowPatch):
                case.footprint.rows += view.databases[patch.address].patches[-1:]
        view.patch(in_files)

    def _note_vanished(self, case: Case) -> None:
        had_content = case.original.size is not None and case.original.size.parts > 0
        if case.baseline and (case.baseline.untouched or had_content):
            self._refused.setdefault(case.outcome.id, "the host would no longer find the conversation")
        case.outcome.remaining = []
        case.fingerprints = []

    def _close(self, case: Case, conversation: Conversation) -> None:
        gate.check_no_new_error(case.outcome.found, case.outcome.remaining)
        if case.original.size is not None:
            gate.check_most_is_kept(case.original.size, gate.content_size(conversation))
        case.baseline = None
        case.spent_errors = self.errors.marks(self.host, conversation)
        case.outcome.reload_command = self.host.reloading(conversation.id)
        case.outcome.rereads_store = self.host.rereads_store
        case.outcome.advice = self.host.advice(conversation)
        case.outcome.resume_command = list(self.host.resume_command(conversation) or ()) or None


def _edited_parts(edits: Sequence[Edit]) -> Iterator[Part]:
    for edit in edits:
        for subject in subjects(edit):
            yield from subject.parts if isinstance(subject, Message) else [subject]
