"""Carrying a planned repair further until the provider accepts it. All of it happens on the overlay."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import partial

from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.repairing.cases import Case
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Selector
from convdoctor.replaying.bisect import Bisection, Culprit
from convdoctor.replaying.culprits import cures_of, gentle_cures, size_clues
from convdoctor.replaying.dialogue import Asking, Tally
from convdoctor.replaying.explaining import meaning
from convdoctor.replaying.probes import Piece
from convdoctor.replaying.replies import Reply
from convdoctor.replaying.trial import Trial, Verdict, diagnoses_named
from convdoctor.rules import BY_NAME, recorded
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import Clue, Hit
from convdoctor.support.masking import masked

_MOST_GENTLE_CURES = 5
"""Each costs a request with the whole history."""


class NoVerdict(Exception):
    """The provider did not say whether it takes the repaired history."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Cure:
    def __init__(self, plan: Plan, case: Case, tally: Tally, heard: Callable[[Reply], None] = lambda _: None) -> None:
        """`heard` is told each reply to the whole history."""
        self.plan, self.case, self.tally, self.heard = plan, case, tally, heard
        self.trial = self._read()
        self._in_vain: set[str] = set()
        """The complaints that the fix of the rule which they name did not help."""
        self._last: Reply | None = None
        self.culprits_cured: list[tuple[Piece, str]] = []
        """What searches found, each with the rule that cured it gently, or "" if it had to go."""

    def run(self) -> Asking[bool]:
        """Whether the provider accepts the conversation as it is now planned. Raises `NoVerdict`."""
        verdict = yield from self._judge()
        while verdict.outcome == "rejected":
            for way in self.ways():
                if better := (yield from way(verdict)):
                    verdict = better
                    break
            else:
                self.give_up(verdict)
                return False
        return True

    def ways(self) -> Iterable[Callable[[Verdict], Asking[Verdict | None]]]:
        """What to try after a rejection, in order. Each returns the next verdict, or None if it did not help."""
        return self.by_named_rule, self.by_search

    def trial_of(self, conversation: Conversation) -> Trial:
        return Trial(conversation, self.tally)

    def _read(self) -> Trial:
        conversation = self.plan.conversation(self.case)
        if conversation is None:
            raise UsageError(self.case.outcome.id, "nothing of it would be left to replay", "Repair without --replay.")
        return self.trial_of(conversation)

    def _judge(self) -> Asking[Verdict]:
        verdict = yield from self.trial.judge()
        if verdict.reply is not self._last:
            self.heard(verdict.reply)
        self._last = verdict.reply
        if verdict.outcome != "accepted" and verdict.cause != "history":
            raise NoVerdict(verdict)
        return verdict

    def by_named_rule(self, verdict: Verdict) -> Asking[Verdict | None]:
        reply = verdict.reply
        if not self._has_own_fix(reply):
            return None
        selector = partial(diagnoses_named, clue=self.trial.clue(reply))
        # A fix for a limit may need repeating while the error stays the same, word for word.
        repeats = BY_NAME[reply.clue.rule or ""].cumulative
        better = yield from self.attempt(selector, lambda new: repeats or new.message != reply.message)
        if better is None:
            self._in_vain.add(reply.signature)
        return better

    def _has_own_fix(self, reply: Reply) -> bool:
        rule = BY_NAME.get(reply.clue.rule or "")
        return bool(rule and (rule.find or rule.suspect)) and reply.signature not in self._in_vain

    def by_search(self, verdict: Verdict) -> Asking[Verdict | None]:
        trial, searched = self.trial, self.trial.conversation
        better: Verdict | None = None

        def gently(culprit: Culprit) -> Asking[bool]:
            nonlocal better
            better = yield from self._gently(searched, culprit, [], verdict.reply)
            return better is not None

        yield from trial.bisect(verdict, gently)
        found = verdict.bisection or Bisection()
        if better:
            return better
        if found.end in ("budget", "no-verdict"):
            raise NoVerdict(verdict)
        if found.culprits:
            # A culprit whose error names a rule gets that rule's fix, once the others no longer hide it.
            culprits = [c for c in found.culprits if not self._has_own_fix(c.reply)] or found.culprits
            # One poison hides whether another's gentle cure worked, so each is tried with the others out.
            for culprit in culprits if len(found.culprits) > 1 else ():
                others = [other for other in culprits if other is not culprit]
                if better := (yield from self._gently(searched, culprit, others, verdict.reply)):
                    return better
            return (yield from self._treat(searched, [(culprit, "") for culprit in culprits], lambda _: True))
        for clue in size_clues(searched, found.span) if found.end == "cumulative" and found.span else ():
            selector = partial(_size_repairs, clue=clue)
            if better := (yield from self.attempt(selector, lambda new: new.signature != verdict.reply.signature)):
                return better
        return None

    def _gently(
        self, searched: Conversation, culprit: Culprit, others: list[Culprit], rejection: Reply
    ) -> Asking[Verdict | None]:
        """Try the cures that keep the culprit's content."""
        for source in self.plan.view.files.values():  # a search is long, and places are read from the file
            source.check_unchanged()
        for rule in list(gentle_cures(Examination(searched, self.plan.options), culprit))[-_MOST_GENTLE_CURES:]:
            treatments = [(culprit, rule), *((other, "") for other in others)]
            if better := (yield from self._treat(searched, treatments, lambda new: _is_other_fault(new, rejection))):
                return better
        return None

    def _treat(
        self, searched: Conversation, treatments: list[tuple[Culprit, str]], helped: Callable[[Reply], bool]
    ) -> Asking[Verdict | None]:
        better = yield from self.attempt(partial(cures_of, searched, treatments), helped)
        self.culprits_cured += [(culprit.piece, rule) for culprit, rule in treatments if better]
        return better

    def attempt(self, selector: Selector, helped: Callable[[Reply], bool]) -> Asking[Verdict | None]:
        """Plan these fixes and replay. Fixes that do not help are taken back, since each loses something."""
        case, take_back, before = self.case, _checkpoint(self.plan, self.case), self.trial
        steps = len(case.outcome.steps)
        if not self.plan.extend(case, selector):
            return None
        self.trial = self._read()
        verdict = yield from self._judge()
        if verdict.outcome == "accepted" or helped(verdict.reply):
            case.outcome.found = [
                *case.outcome.found,
                *(f for step in case.outcome.steps[steps:] for f in step.findings),
            ]
            return verdict
        self.tally.progress("that fix did not help, and is taken back")
        take_back()
        self.trial = before
        return None

    def give_up(self, verdict: Verdict) -> None:
        outcome = self.case.outcome
        said = quoted(masked(" ".join(verdict.reply.message.split())), 200)
        found = verdict.bisection or Bisection()
        why = "What it rejects could not be taken out." if found.culprits else meaning(verdict, self.trial)[0]
        subject = found.culprits[0].piece.subject if found.culprits else None
        examination = Examination(self.trial.conversation, self.plan.options, outcome.store, outcome.host)
        hit = Hit(subject, f"{why} The provider says: {said}")
        finding = examination.diagnosis(recorded.UNEXPLAINED, hit, "error").finding
        outcome.found, outcome.remaining = [*outcome.found, finding], [*outcome.remaining, finding]


def _is_other_fault(new: Reply, old: Reply) -> bool:
    """A guessed fix that only draws an unknown complaint may itself be the cause, so the new one must name a rule."""
    return new.signature != old.signature and new.clue.rule not in (None, old.clue.rule, "unknown-field")


def _checkpoint(plan: Plan, case: Case) -> Callable[[], None]:
    """A function that puts the overlay and the case back as they are now."""
    mark = plan.view.mark()
    values = ((owner, f.name, getattr(owner, f.name)) for owner in (case, case.outcome) for f in fields(owner))
    saved = [(owner, name, value.copy() if type(value) is list else value) for owner, name, value in values]

    def take_back() -> None:
        plan.view.reset(mark)
        for owner, name, value in saved:
            setattr(owner, name, value)

    return take_back


def _size_repairs(examination: Examination, clue: Clue) -> list[Diagnosis]:
    message = "the provider rejects the history from a certain size on, and no single turn is to blame"
    diagnoses = diagnoses_named(examination, clue) if clue.rule in BY_NAME else []
    return [diagnosis._replace(finding=replace(diagnosis.finding, message=message)) for diagnosis in diagnoses]
