"""Applying the rules to a request body once, within the policy on loss."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from convdoctor.checking.evidence import Evidence
from convdoctor.checking.examine import Diagnosis
from convdoctor.checking.loss_policy import LossPolicy, SortedFixes, Withheld
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.findings import Finding
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import JsonPath
from convdoctor.options import Options
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Policy
from convdoctor.repairing.single import plan_for_body
from convdoctor.rules import rules_by_name
from convdoctor.rules.reasoning.signatures import PREFIX_CHANGED
from convdoctor.wire.tracing import plain_ids
from convdoctor.wire.versions import CuredFault, Treatment


class Setting(NamedTuple):
    """What stays the same for every version of one request."""

    path: JsonPath
    options: Options
    policy: LossPolicy


class Recurrence(NamedTuple):
    """Limits a treatment that is repeated without a new rejection."""

    rules: Collection[str]
    first_new_message: int


@dataclass
class Treated:
    """The outcome of a treatment, and what it shows about the other treatments that are worth trying."""

    raw: bytes | None = None
    """The treated body, or None if nothing was changed."""
    cured: list[CuredFault] = field(default_factory=list)
    has_error: bool = False
    """Some rule finds an error."""
    named: set[Finding] = field(default_factory=set)
    """The findings of the rule that the provider's error names."""
    cures_named: bool = False
    can_cure_named: bool = False
    is_certain: bool = True
    """Whatever it replaces is visibly at fault, and the provider's error names that fault."""
    is_one_of_several_guesses: bool = False
    """It replaces content that looks sound, and the next choice would replace other content instead."""
    has_next_choice: bool = False
    has_replacing_fix: bool = False
    withheld: Withheld | None = None
    """Why a fix was not allowed. The reason for a named finding goes first."""


def treat(raw: bytes, setting: Setting, treatment: Treatment, recurrence: Recurrence | None = None) -> Treated:
    chooser = _FixChooser(setting.policy, treatment, recurrence)
    policy = Policy(strict=treatment.with_warnings, allowed_fixes=chooser.choose)
    plan = plan_for_body(raw, setting.path, setting.options, Evidence(treatment.clue), policy)
    treated, steps = chooser.treated, plan.cases[0].outcome.steps
    if steps:
        treated.raw = planned_body(plan)
        treated.cured = cured_faults(plan, treatment)
        treated.cures_named = any(finding in treated.named for step in steps for finding in step.findings)
    return treated


def planned_body(plan: Plan) -> bytes:
    source = plan.view.file(plan.cases[0].host.store)
    return source.read(0, source.size)


def cured_faults(plan: Plan, treatment: Treatment | None) -> list[CuredFault]:
    faults: dict[tuple[object, ...], CuredFault] = {}
    for step in plan.cases[0].outcome.steps:
        ids = plain_ids(step.call_ids)
        for finding in step.findings:
            # Of several attachments that may be at fault, the one that was replaced need not be the one first blamed.
            place = step.differences[0].location if "attachment" in step.lost and step.differences else finding.location
            index = re.search(r"/(\d+)", place.pointer or "")
            fault = CuredFault(finding.rule, int(index[1]) if index else None, step.lost, treatment)
            earlier = faults.get(fault[:3], fault).call_ids
            faults[fault[:3]] = fault._replace(call_ids=plain_ids(chain(earlier, ids)))
    return list(faults.values())


class _FixChooser:
    """Tells the planner which fixes to use for each finding, and notes what other choices there were."""

    def __init__(self, policy: LossPolicy, treatment: Treatment, recurrence: Recurrence | None) -> None:
        self._policy = policy
        self._treatment = treatment
        self._recurrence = recurrence
        self.treated = Treated()

    def choose(self, conversation: Conversation, diagnosis: Diagnosis) -> Sequence[Fix]:
        if self._recurrence and diagnosis.finding.rule not in (*self._recurrence.rules, PREFIX_CHANGED.name):
            return []
        fixes = self._policy.sort_fixes(conversation, diagnosis)
        if self._recurrence and diagnosis.singled_out:
            fixes = _without_guesses(conversation, diagnosis, fixes, self._recurrence)
        self._note(diagnosis, fixes)
        chosen = self._from_choice(diagnosis, fixes)
        if chosen and chosen[0] in fixes.replacing and (diagnosis.singled_out or not diagnosis.named):
            self.treated.is_certain = False
            is_limit = rules_by_name()[diagnosis.finding.rule].cumulative  # its fix may need repeating
            self.treated.is_one_of_several_guesses |= (
                diagnosis.singled_out and len(fixes.replacing) > 1 and not is_limit
            )
        return chosen

    def _note(self, diagnosis: Diagnosis, fixes: SortedFixes) -> None:
        treated = self.treated
        treated.has_error |= diagnosis.finding.severity == "error"
        treated.has_replacing_fix |= bool(fixes.replacing)
        if diagnosis.named:
            treated.named.add(diagnosis.finding)
            treated.can_cure_named |= bool(fixes.allowed)
        is_stuck = not fixes.allowed
        if fixes.withheld and (is_stuck or diagnosis.singled_out) and (diagnosis.named or treated.withheld is None):
            treated.withheld = fixes.withheld

    def _from_choice(self, diagnosis: Diagnosis, fixes: SortedFixes) -> list[Fix]:
        """Order the fixes so that the chosen one is first. The others are used if the format declines it."""
        treatment = self._treatment
        if not treatment.may_replace:
            usable, choices = fixes.keeping, fixes.keeping
        else:
            # The first choice replaces only what has no other cure, and the later ones all that can be replaced.
            usable = fixes.allowed
            choices = [*usable[:1], *fixes.replacing] if fixes.keeping else fixes.replacing
        # An error that names another rule gives no reason to doubt this finding's preferred fix.
        if not choices or (treatment.clue.rule and not diagnosis.named and not treatment.with_warnings):
            return usable
        self.treated.has_next_choice |= treatment.choice + 1 < len(choices)
        chosen = choices[min(treatment.choice, len(choices) - 1)]
        return [chosen, *(fix for fix in usable if fix is not chosen)]


def _without_guesses(
    conversation: Conversation, diagnosis: Diagnosis, fixes: SortedFixes, recurrence: Recurrence
) -> SortedFixes:
    """Content that looks sound is replaced on the strength of an old error only if that error left no doubt."""
    rule, subject = rules_by_name()[diagnosis.finding.rule], diagnosis.subject
    if rule.exact_suspect:
        return fixes
    position = conversation.position(subject) if isinstance(subject, Part | Message) else None
    is_new = position is not None and position >= recurrence.first_new_message
    return SortedFixes(fixes.keeping if is_new and not rule.cumulative else [], [])
