"""Carrying a planned repair further until the provider accepts it. All of it happens on the overlay."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.examine import Diagnosis, Examination
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Case, Request
from convdoctor.replaying.bisect import Bisection
from convdoctor.replaying.client import Client
from convdoctor.replaying.culprits import quarantined, size_clues
from convdoctor.replaying.endpoint import Endpoint
from convdoctor.replaying.explaining import meaning
from convdoctor.replaying.replies import Reply
from convdoctor.replaying.trial import Trial, Verdict, diagnoses_named
from convdoctor.rules import BY_NAME, recorded
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import Clue, Hit

_CUMULATIVE = ("context-overflow", "request-too-large", "too-many-images")
"""Their fixes may need repeating while the error stays the same, word for word."""


class NoVerdict(ConvdoctorError):
    """The provider did not say whether it takes the repaired history. `reply` is its last word."""

    reply: Reply


def cures_for(plan: Plan, client: Client, heard: Callable[[Reply], None] | None = None) -> list[Cure]:
    """One for each conversation that is to be replayed. Sends nothing."""
    main = [case for case in plan.cases if case.outcome.steps or _is_main(plan, case)] or plan.cases
    if len(main) > client.access.max_requests:
        cause = f"{len(main)} conversations are more than {client.access.max_requests} requests can replay"
        raise UsageError("--replay", cause, "Choose one with --conversation, or raise --max-requests.")
    return [Cure(plan, case, client, heard or (lambda _: None)) for case in main]


def _is_main(plan: Plan, case: Case) -> bool:
    conversation = plan.conversation(case)
    return conversation is not None and not conversation.secondary and bool(conversation.messages)


class Cure:
    def __init__(self, plan: Plan, case: Case, client: Client, heard: Callable[[Reply], None]) -> None:
        """`heard` is told each reply to the whole history."""
        self.plan, self.case, self.client, self.heard = plan, case, client, heard
        self.trial = self._read(None)
        self._in_vain: set[str] = set()
        """The complaints that the fix of the rule which they name did not help."""
        self._last: Reply | None = None

    def run(self) -> bool:
        """Whether the provider accepts the conversation as it is now planned. Raises `NoVerdict`."""
        verdict = self._judge()
        while verdict.outcome == "rejected":
            better = self._by_named_rule(verdict) or self._by_search(verdict)
            if better is None:
                self._give_up(verdict)
                return False
            verdict = better
        return True

    def _read(self, endpoint: Endpoint | None) -> Trial:
        """The endpoint stays the one that was shown, even if a fix takes out the record that named the model."""
        conversation = self.plan.conversation(self.case)
        if conversation is None:
            raise UsageError(self.case.outcome.id, "nothing of it would be left to replay", "Repair without --replay.")
        return Trial(conversation, self.client, self.plan.options, endpoint)

    def _judge(self) -> Verdict:
        verdict = self.trial.judge()
        if verdict.reply is not self._last:
            self.heard(verdict.reply)
        self._last = verdict.reply
        if verdict.outcome != "accepted" and verdict.cause != "history":
            raise self._no_verdict(verdict)
        return verdict

    def _no_verdict(self, verdict: Verdict) -> NoVerdict:
        cause, *advice = meaning(verdict, self.trial)
        error = NoVerdict(self.case.outcome.id, cause, " ".join(advice))
        error.reply = verdict.other_reply or verdict.reply
        if error.reply.outcome != "accepted" and error.reply.body not in ("", verdict.reply.body):
            self.heard(error.reply)
        return error

    def _by_named_rule(self, verdict: Verdict) -> Verdict | None:
        reply = verdict.reply
        if not self._has_own_fix(reply):
            return None
        request = partial(diagnoses_named, clue=self.trial.clue(reply))
        better = self._attempt(request, lambda new: reply.clue.rule in _CUMULATIVE or new.message != reply.message)
        if better is None:
            self._in_vain.add(reply.signature)
        return better

    def _has_own_fix(self, reply: Reply) -> bool:
        rule = BY_NAME.get(reply.clue.rule or "")
        return bool(rule and (rule.find or rule.suspect)) and reply.signature not in self._in_vain

    def _by_search(self, verdict: Verdict) -> Verdict | None:
        searched = self.trial.conversation
        self.trial.bisect(verdict)
        found = verdict.bisection or Bisection()
        if found.end in ("budget", "no-verdict"):
            raise self._no_verdict(verdict)
        if found.culprits:
            # A culprit whose error names a rule gets that rule's fix, once the others no longer hide it.
            culprits = [c for c in found.culprits if not self._has_own_fix(c.reply)] or found.culprits
            return self._attempt(lambda examination: quarantined(examination, searched, culprits), lambda _: True)
        clues = list(size_clues(searched, found.span)) if found.end == "cumulative" and found.span else []
        for clue in clues:
            request = partial(_size_repairs, clue=clue)
            if better := self._attempt(request, lambda new: new.signature != verdict.reply.signature):
                return better
        return None

    def _attempt(self, request: Request, helped: Callable[[Reply], bool]) -> Verdict | None:
        """Plan these fixes and replay. Fixes that do not help are taken back, since each loses something."""
        case, take_back = self.case, _checkpoint(self.plan, self.case)
        steps = len(case.outcome.steps)
        if not self.plan.extend(case, request):
            return None
        self.trial = self._read(self.trial.endpoint)
        verdict = self._judge()
        if verdict.outcome == "accepted" or helped(verdict.reply):
            case.outcome.found = [
                *case.outcome.found,
                *(f for step in case.outcome.steps[steps:] for f in step.findings),
            ]
            return verdict
        self.client.progress("that fix did not help, and is taken back")
        take_back()
        self.trial = self._read(self.trial.endpoint)
        return None

    def _give_up(self, verdict: Verdict) -> None:
        outcome = self.case.outcome
        said = quoted(" ".join(verdict.reply.message.split()), 200)
        found = verdict.bisection or Bisection()
        why = "What it rejects could not be taken out." if found.culprits else meaning(verdict, self.trial)[0]
        subject = found.culprits[0].piece.subject if found.culprits else None
        examination = Examination(self.trial.conversation, self.plan.options, outcome.store, outcome.host)
        hit = Hit(subject, f"{why} The provider says: {said}")
        finding = examination.diagnosis(recorded.UNEXPLAINED, hit, "error").finding
        outcome.found, outcome.remaining = [*outcome.found, finding], [*outcome.remaining, finding]


def _checkpoint(plan: Plan, case: Case) -> Callable[[], None]:
    """A function that puts the overlay and the case back as they are now."""
    mark = plan.view.mark()
    saved = [
        (owner, {name: copy.copy(value) for name, value in vars(owner).items() if type(value) in (list, set)})
        for owner in (case, case.outcome)
    ]
    edited_from = case.edited_from

    def take_back() -> None:
        plan.view.reset(mark)
        case.edited_from = edited_from
        for owner, collections in saved:
            vars(owner).update(collections)

    return take_back


def _size_repairs(examination: Examination, clue: Clue) -> list[Diagnosis]:
    message = "the provider rejects the history from a certain size on, and no single turn is to blame"
    diagnoses = diagnoses_named(examination, clue) if clue.rule in BY_NAME else []
    return [diagnosis._replace(finding=replace(diagnosis.finding, message=message)) for diagnosis in diagnoses]
