"""The state of one conversation's repair while it is planned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from convdoctor.checking.evidence import Evidence
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.hostkit.host import Host
from convdoctor.model.changes import RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.model.repairs import ConversationRepair
from convdoctor.repairing import gate


@dataclass(slots=True, eq=False, repr=False)
class Original:
    """What the conversation was like before the repair."""

    digest: int = 0
    """Shows whether its host has changed it since it was read."""
    size: gate.ContentSize | None = None
    """None if the repair may take most of it out, because the user asked for that or a limit on size needs it."""
    last_id: str | None = None
    """In a linked log, the id of the last record."""
    edited_texts: frozenset[str] = frozenset()
    """Digests of the texts that the first round's fixes touch."""


@dataclass(slots=True, eq=False, repr=False)
class Footprint:
    """Which of the planned patches are this conversation's, so that it can be left out or undone alone."""

    addresses: frozenset[str] = frozenset()
    """The files and databases that it patches."""
    repaired: frozenset[str] = frozenset()
    """Those of the addresses that get more than bookkeeping."""
    rows: list[RowPatch] = field(default_factory=list)
    """Its patches of rows, as the database holds them."""
    offsets: list[tuple[str, int]] = field(default_factory=list)
    """The address and the offset in the stored content of each of its patches of files."""

    @property
    def files(self) -> set[str]:
        return {address for address, _ in self.offsets}

    def add(self, other: Footprint) -> None:
        self.addresses |= other.addresses
        self.repaired |= other.repaired
        self.rows += other.rows
        self.offsets += other.offsets


@dataclass(slots=True, eq=False, repr=False)
class Case:
    """One conversation on its way through the rounds. It keeps no content, only what the gate compares."""

    host: Host
    outcome: ConversationRepair
    evidence: Evidence | None
    damage_count: int
    passes: list[Callable[[Examination], Sequence[Diagnosis]]] = field(default_factory=list)
    """The policy's passes that are still to be made."""
    is_secondary: bool = False
    last_pass: Callable[[Examination], Sequence[Diagnosis]] | None = None
    """The pass that the latest round made, until the gate has judged it."""
    may_suspect: bool = True
    """The provider's error may point to a record that looks sound."""
    original: Original = field(default_factory=Original)
    footprint: Footprint = field(default_factory=Footprint)
    baseline: gate.Baseline | None = None
    """The conversation before the latest round."""
    edited_from: int | None = None
    """How many of its stored parts precede the first edit."""
    fingerprints: list[gate.Fingerprint] = field(default_factory=list)
    """Those of the conversation as it was last read."""
    spent_errors: list[str] = field(default_factory=list)
    """Marks of the provider's errors that this repair deals with."""

    def examination(self, conversation: Conversation) -> Examination:
        conversation.edited_from = self.edited_from
        return Examination(conversation, self.host.options, self.host.store, self.host.name)

    def examine(self, conversation: Conversation, is_first: bool = False) -> list[Diagnosis]:
        """Run the rules.

        A provider's error points to records only once. When those are fixed, it must not move on to the next
        candidates.
        """
        diagnoses = self.examination(conversation).run(self.evidence, suspects=self.may_suspect)
        self.may_suspect = False
        return diagnoses if is_first else self._without_excused(diagnoses)

    def _without_excused(self, diagnoses: list[Diagnosis]) -> list[Diagnosis]:
        """After an edit, a later reply proves nothing. But a fault that it had excused is not the repair's doing."""
        notes = (finding for finding in self.outcome.found if finding.severity == "note")
        excused = Counter((finding.rule, finding.message) for finding in notes)
        remaining = []
        for diagnosis in diagnoses:
            fault = (diagnosis.finding.rule, diagnosis.finding.message)
            if excused[fault] > 0 and not diagnosis.named:
                excused[fault] -= 1
            elif diagnosis.finding.severity != "note":
                remaining.append(diagnosis)
        return remaining

    def copy(self) -> Case:
        """Return a copy that `add` on this case does not change."""
        outcome, footprint = self.outcome, self.footprint
        return replace(
            self,
            outcome=replace(
                outcome,
                steps=list(outcome.steps),
                bookkeeping=list(outcome.bookkeeping),
                also_removed=list(outcome.also_removed),
            ),
            footprint=replace(footprint, rows=list(footprint.rows), offsets=list(footprint.offsets)),
        )

    def add(self, later: Case) -> None:
        """Take in a further repair that was planned on top of this one."""
        outcome, more = self.outcome, later.outcome
        if not outcome.steps:
            self.original = later.original
        self.footprint.add(later.footprint)
        self.fingerprints = later.fingerprints
        self.spent_errors = later.spent_errors
        self.edited_from = later.edited_from
        outcome.steps += more.steps
        outcome.not_simplified += more.not_simplified
        outcome.bookkeeping += more.bookkeeping
        outcome.also_removed += more.also_removed
        outcome.remaining = more.remaining
        outcome.reload_command = more.reload_command
        outcome.rereads_store = more.rereads_store
        outcome.advice = more.advice
        outcome.resume_command = more.resume_command
