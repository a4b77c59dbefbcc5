"""Running the rules over one conversation, and deciding how grave each fault is."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from convdoctor.checking.cured import looks_cured
from convdoctor.checking.evidence import Evidence
from convdoctor.checking.witnessed import Witness
from convdoctor.model.conversation import Conversation, Damage, Demand
from convdoctor.model.edits import Fix
from convdoctor.model.findings import RANK, Finding, Severity
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.records import Location
from convdoctor.model.target import Target
from convdoctor.options import Options
from convdoctor.rules import recorded, rules_by_name, rules_except, store
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import Hit, Rule
from convdoctor.support.masking import masked

_NEVER_MUTED = frozenset(rule.name for rule in store.RULES)
"""These rules report what could not be read. Their errors are shown whatever `--select` and `--ignore` say."""
_CARRIES_ON = "the agent carries on, but without some of the content"
_WAS_ACCEPTED = "the model has replied after it (if the conversation is failing now, give its error with --error)"
_KINDS_WITH_MEDIA = frozenset({*MEDIA, "opaque"})
"""A file that is given by its id is an opaque part."""
_UNBOUND = "thinking-prefix-changed"


class Diagnosis(NamedTuple):
    """A finding, with what it takes to cure it. It lives only as long as its conversation."""

    finding: Finding
    subject: Part | Message | Damage | None
    fixes: Sequence[Fix]
    removable: bool = False
    named: bool = False
    """The provider's error names its rule."""
    singled_out: bool = False
    """It looks sound, and only the provider's error or the user points to it."""


class Examination:
    def __init__(self, conversation: Conversation, options: Options, store: str = "", host: str = "request") -> None:
        self.conversation = conversation
        self.options = options
        self.store = store
        self.host = host
        self._heals_parts = _heals_parts(conversation)

    def run(self, evidence: Evidence | None = None, hints: bool = False, suspects: bool = True) -> list[Diagnosis]:
        found = self._diagnoses(evidence, hints, suspects)
        if evidence:
            for witness in evidence.witnesses:
                found = self._with_witness(found, witness, suspects)
        return sorted(found, key=lambda diagnosis: RANK[diagnosis.finding.severity])

    def _with_witness(self, found: list[Diagnosis], witness: Witness, suspects: bool) -> list[Diagnosis]:
        """Make an error of what a provider was seen to reject. A suspicion must fall on the part that it rejected."""
        blamed = witness.clue.rule
        rules = [rule for rule in self._rules(blamed, hints=False) if _names(blamed, rule)]
        of_rule = list(self._judged(rules, self.conversation, blamed))
        named = [each for each in self._weighed(of_rule, rules, Evidence(witness.clue), suspects) if each.named]
        if witness.subjects.isdisjoint(each.subject for each in named if not isinstance(each.subject, Damage)):
            named = [diagnosis for diagnosis in named if not diagnosis.singled_out]
        return _replaced_by(found, self._selected(named))

    def _diagnoses(self, evidence: Evidence | None, hints: bool, suspects: bool) -> list[Diagnosis]:
        blamed = _blamed_by(evidence)
        rules = self._rules(blamed, hints)
        found = list(self._judged(rules, self.conversation, blamed))
        if self._heals_parts:
            known = set(map(_place, found))
            found += [diagnosis for diagnosis in self._losses(rules) if _place(diagnosis) not in known]
        if evidence:
            found = self._weighed(found, rules, evidence, suspects)
        return self._selected(found)

    def _rules(self, blamed: str | None, hints: bool) -> list[Rule]:
        demands = tuple(self.conversation.behaviour.demands)
        select, ignore = tuple(self.options.select), tuple(self.options.ignore)
        has_media = not _KINDS_WITH_MEDIA.isdisjoint(self.conversation.kinds) or self._heals_parts
        return _rules_for(self.conversation.target, demands, blamed, select, ignore, hints, has_media)

    def _selected(self, found: list[Diagnosis]) -> list[Diagnosis]:
        """Apply `--select` and `--ignore`."""
        select, ignore = self.options.select, self.options.ignore
        if not select and not ignore:
            return found
        return [d for d in found if _wanted(d.finding.rule, select, ignore) or _cannot_be_muted(d.finding)]

    def _weighed(
        self, found: list[Diagnosis], rules: Sequence[Rule], evidence: Evidence, suspects: bool
    ) -> list[Diagnosis]:
        """Add what the provider's error points to, or a note that nothing explains it."""
        blamed = _blamed_by(evidence)
        is_explained = any(diagnosis.named for diagnosis in found)
        if blamed and evidence.own:
            # A recorded error says nothing about a version that the user has since moved to.
            is_current = self.options.error or not self.options.host_version
            if is_current and self.conversation.unhealed and not is_explained:
                proven = self._proven_unhealed(rules, blamed)
                found, is_explained = _replaced_by(found, proven), bool(proven)
            may_single_out = suspects and (not is_explained or rules_by_name()[blamed].quotes_limit)
            if may_single_out and (singled_out := list(self._singled_out(evidence))):
                return [diagnosis for diagnosis in found if diagnosis.finding.rule != blamed] + singled_out
        return found if is_explained else found + self._unexplained(evidence)

    def _judged(self, rules: Iterable[Rule], conversation: Conversation, blamed: str | None) -> Iterator[Diagnosis]:
        damage = conversation.damage
        held = {None, *conversation.kinds, "damage" if damage else None}
        for rule in rules:
            hits = rule.find(conversation) if rule.needs in held and rule.find else ()
            if damage and rule.demand:
                hits = chain(store.damage_hits(rule.demand, conversation), hits)
            for hit in hits:
                if diagnosis := self._verdict(rule, conversation, hit, _names(blamed, rule)):
                    yield diagnosis

    def _verdict(self, rule: Rule, conversation: Conversation, hit: Hit, named: bool) -> Diagnosis | None:
        behaviour = conversation.behaviour
        # What a repair itself has spoilt, it must also cure, whatever the host would make of it.
        recovers = behaviour.recovers if conversation.edited_from is None or rule.name != _UNBOUND else ()
        severity = (hit.verdicts or rule.verdicts).severity(conversation.target)
        why = _why_warning(hit, conversation.target)
        if severity and isinstance(hit.subject, Part) and hit.subject.kind in recovers:
            severity, why = _milder(severity, "warning"), "the agent drops it by itself once it is rejected"
        if severity and not rule.cumulative and _was_accepted(conversation, hit.subject):
            severity, why = "note", _WAS_ACCEPTED
        severity = severity and behaviour.max_severity and _milder(severity, behaviour.max_severity)
        if named or rule.demand in behaviour.demands:
            severity = "error"
        if not severity:
            return None
        hit = _with_cure(conversation, hit) if behaviour.host_fixes else hit
        return self.diagnosis(rule, hit, _milder(severity, hit.max_severity), why=why)._replace(named=named)

    def _as_stored(self) -> Conversation:
        return replace(self.conversation, messages=self.conversation.unhealed or [], whole=[], window=None, damage=[])

    def _proven_unhealed(self, rules: Sequence[Rule], blamed: str) -> list[Diagnosis]:
        """An error that names a fault of the stored history proves that nothing healed it, whatever was assumed."""
        return list(self._judged([rule for rule in rules if _names(blamed, rule)], self._as_stored(), blamed))

    def _losses(self, rules: Iterable[Rule]) -> Iterator[Diagnosis]:
        """Yield the faults that explain why the host drops content. It carries on, so they are warnings."""
        conversation = self.conversation
        unhealed = self._as_stored()
        sent = {(p.slot, p.path) for part in conversation.stored_parts for p in (part, *part.children) if not p.altered}
        sent |= {(part.slot, part.path) for part in conversation.stored_parts}
        lost = {
            p
            for part in unhealed.stored_parts
            for p in (part, *part.children)
            if (p.slot, p.path) not in sent and p.kind != "reasoning" and not (p.blank and p.kind == "text")
        }
        if not (lost):
            return
        for diagnosis in self._judged([rule for rule in rules if not rule.hint], unhealed, None):
            if not lost.isdisjoint(_involved(unhealed, diagnosis.subject)):
                message = f"{diagnosis.finding.message}, so the host leaves content out"
                finding = replace(diagnosis.finding, severity="warning", message=message, why_warning=_CARRIES_ON)
                yield diagnosis._replace(finding=finding)

    def _singled_out(self, evidence: Evidence) -> Iterator[Diagnosis]:
        rule = rules_by_name()[evidence.clue.rule or ""]
        if rule.suspect:
            for hit in rule.suspect(self.conversation, evidence.clue):
                yield self.diagnosis(rule, hit, _milder("error", hit.max_severity))._replace(
                    named=True, singled_out=True
                )

    def _unexplained(self, evidence: Evidence) -> list[Diagnosis]:
        clue, said = evidence.clue, quoted(masked(" ".join(evidence.clue.text.split())), 300)
        if not evidence.own:
            return []
        if evidence.spent:
            rule, message = recorded.NOT_RETRIED, f"repaired, not yet retried since the error {said}"
        elif evidence.may_be_cured and looks_cured(self.conversation, clue):
            rule = recorded.NOT_RETRIED
            message = f"the fault is no longer in the store, and nothing has been sent since the error {said}"
        elif clue.history is False:
            cause = clue.cause or "the request's settings or the account"
            rule, message = recorded.UNEXPLAINED, f"the error {said} is about {cause}, not about the history"
        else:
            from convdoctor.rules.provider_errors.guess import guess

            advice = "`convdoctor replay --bisect` can ask the provider"
            for hit in guess(self.conversation, clue):
                message = f"no rule explains the error {said}, and {hit.message}; {advice}"
                return [self.diagnosis(recorded.UNEXPLAINED, hit._replace(message=message), "note")]
            rule, message = recorded.UNEXPLAINED, f"the error {said} does not match any record; {advice}"
        rejection = self.conversation.about.rejection
        where = rejection.location if rejection and rejection.text == clue.text else None
        return [self.diagnosis(rule, Hit(None, message), "note", where)]

    def diagnosis(
        self, rule: Rule, hit: Hit, severity: Severity, where: Location | None = None, why: str | None = None
    ) -> Diagnosis:
        is_offered = hit.fixes and severity != "note" and not self.conversation.behaviour.read_only
        fix = hit.fixes[0].description if is_offered else None
        location = where or self._locate(hit.subject)
        message = masked(hit.message)
        finding = Finding(
            rule.name,
            severity,
            message,
            fix,
            self.store,
            self.host,
            self.conversation.id,
            location,
            why if severity == "warning" or (severity == "note" and why == _WAS_ACCEPTED) else None,
        )
        return Diagnosis(finding, hit.subject, hit.fixes, rule.removable)

    def _locate(self, subject: Part | Message | Damage | None) -> Location:
        if isinstance(subject, Damage):
            return subject.location
        if subject and (location := subject.locate()):
            return location
        if self.conversation.settings_at:
            record, path = self.conversation.settings_at
            return record.locate(path)
        return Location(self.store or None)


def _blamed_by(evidence: Evidence | None) -> str | None:
    """Return the rule that the provider's error names, unless a repair has dealt with that error."""
    return evidence.clue.rule if evidence and not evidence.spent else None


def _place(diagnosis: Diagnosis) -> tuple[str, Location]:
    return diagnosis.finding.rule, diagnosis.finding.location


def _replaced_by(found: list[Diagnosis], better: list[Diagnosis]) -> list[Diagnosis]:
    places = set(map(_place, better))
    return [diagnosis for diagnosis in found if _place(diagnosis) not in places] + better


def _why_warning(hit: Hit, target: Target) -> str:
    if isinstance(hit.subject, Damage):
        return _CARRIES_ON
    if hit.why_warning:
        return hit.why_warning
    if target.provider:
        return f"some providers reject it, but {target.provider} is not known to do so"
    return "only some providers reject it, and the store does not say which is used (--provider does)"


def _was_accepted(conversation: Conversation, subject: Part | Message | Damage | None) -> bool:
    """Tell whether the subject was part of a request that got a real reply.

    Never during a repair, which changes that.
    """
    if (
        not isinstance(subject, Part | Message)
        or not conversation.behaviour.last_accepted_reply
        or conversation.edited_from is not None
    ):
        return False
    at, reply = conversation.position(subject), conversation.position(conversation.behaviour.last_accepted_reply)
    return at is not None and reply is not None and at < reply


def _with_cure(conversation: Conversation, hit: Hit) -> Hit:
    subject = hit.subject
    if not isinstance(subject, Part | Message):
        return hit
    slots = subject.slots if isinstance(subject, Message) else (subject.slot,)
    cures = [conversation.behaviour.host_fixes[slot] for slot in slots if slot in conversation.behaviour.host_fixes]
    return hit._replace(fixes=[*cures[:1], *hit.fixes])


def _involved(conversation: Conversation, subject: Part | Message | Damage | None) -> list[Part | None]:
    if isinstance(subject, Part):
        return [subject, conversation.pairing.partner(subject)]
    return list(subject.parts) if isinstance(subject, Message) else []


def _milder(severity: Severity, bound: Severity | None) -> Severity:
    return bound if bound and RANK[bound] > RANK[severity] else severity


def _names(blamed: str | None, rule: Rule) -> bool:
    return blamed is not None and (blamed == rule.name or blamed in rule.reported_as)


def _wanted(name: str, select: Collection[str], ignore: Collection[str]) -> bool:
    return (not select or name in select) and name not in ignore


def _heals_parts(conversation: Conversation) -> bool:
    """Tell whether the host's healing changes any part, and not only the keys of a message."""
    unhealed, sent = conversation.unhealed, conversation.whole or conversation.messages
    return unhealed is not None and [message.parts for message in unhealed] != [message.parts for message in sent]


def _cannot_be_muted(finding: Finding) -> bool:
    return finding.rule in _NEVER_MUTED and finding.severity == "error"


@lru_cache(maxsize=64)
def _rules_for(
    target: Target,
    demands: tuple[Demand, ...],
    blamed: str | None,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    hints: bool,
    has_media: bool,
) -> list[Rule]:
    """Return the rules that could report anything for this target."""
    needless = {"fallbacks"}
    if not has_media:
        needless.add("media")
    if not (hints or select):
        needless.add("hints")
    return [
        rule
        for rule in rules_except(needless)
        if rule.find and (hints or not rule.hint or rule.name in select)
        if rule.name in _NEVER_MUTED or _wanted(rule.name, select, ignore) or _names(blamed, rule)
        if rule.verdicts.severity(target) or rule.demand in demands or _names(blamed, rule)
    ]
