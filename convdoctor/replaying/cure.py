"""Carrying a planned repair further until the provider accepts it. All of it happens on the overlay."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.checking.loss_policy import LossPolicy
from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.repairing.cases import Case
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Selector
from convdoctor.repairing.simplifying import NO_ATTACHMENTS, Level, levels_for, may_simplify_after, passes_for
from convdoctor.replaying.bisect import Bisection, Culprit
from convdoctor.replaying.culprits import cures_of, lossless_cures, size_clues
from convdoctor.replaying.dialogue import Asking, Tally
from convdoctor.replaying.explaining import meaning
from convdoctor.replaying.probes import Piece
from convdoctor.replaying.replies import Reply
from convdoctor.replaying.trial import Trial, Verdict, diagnoses_named
from convdoctor.rules import recorded, rules_by_name
from convdoctor.rules.attachments import attachments
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import Clue, Hit
from convdoctor.support.masking import masked

_MOST_LOSSLESS_FIXES = 5
"""Trying one costs a request with the whole history."""

Strategy: TypeAlias = Callable[[Verdict], Asking[Verdict | None]]
"""One way to answer a rejection. It returns the next verdict, or None if it did not help."""


class Attempt(NamedTuple):
    """Fixes to plan and send."""

    selector: Selector | None
    has_helped: Callable[[Reply], bool] = lambda _: True
    """Tells from a new rejection whether the fixes are worth keeping."""
    treatments: Sequence[tuple[Culprit, str]] = ()
    """The culprits that it deals with, as `cures_of` takes them."""
    passes: Sequence[Selector] = ()
    label: str = ""
    """What to tell the user before it is sent."""


class NoVerdict(Exception):
    """The provider did not say whether it takes the repaired history."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Cure:
    """The loop of `repair --replay`. It does no I/O: see `dialogue`."""

    def __init__(self, plan: Plan, case: Case, tally: Tally, heard: Callable[[Reply], None] = lambda _: None) -> None:
        """`heard` is called with each reply to the whole history."""
        self.plan = plan
        self.case = case
        self.tally = tally
        self.heard = heard
        self.trial = self._read()
        self.strategies: list[Strategy] = [
            self.try_named_rule,
            self.try_unchanged,
            partial(self.try_fallbacks, among=_keeps_tools_and_attachments),
            partial(self.try_steps_that_attachments_hide, among=_keeps_tools_and_attachments),
            self.try_search,
            # This comes after the search, which can find the one attachment that is at fault and keep the others.
            partial(self.try_fallbacks, among=_replaces_attachments),
        ]
        """They are tried in this order after each rejection."""
        self.culprits_cured: list[tuple[Piece, str]] = []
        """What searches have found, each with the rule that cured it without loss, or "" if it was taken out."""
        self._tried_in_vain: set[str] = set()
        """The signatures of the errors for which the fix of the rule that they name did not help."""
        self._lasting_errors: set[str] = set()
        """The signatures of the errors for which the same history has been sent twice."""
        self.levels = levels_for(None)
        self.untried_levels = set(self.levels)
        """The fallbacks that have not been sent since the error last changed."""
        self._steps_tried_without_attachments: set[Callable[[Level], bool]] = set()
        self._last_reply: Reply | None = None

    def run(self) -> Asking[bool]:
        """Return whether the provider accepts the conversation as it is planned in the end. Raises `NoVerdict`."""
        verdict = yield from self._judge()
        while verdict.outcome == "rejected":
            for strategy in self.strategies:
                if better := (yield from strategy(verdict)):
                    verdict = better
                    self.untried_levels = set(self.levels)
                    break
            else:
                self.give_up(verdict)
                return False
        return True

    def trial_of(self, conversation: Conversation) -> Trial:
        return Trial(conversation, self.tally)

    def _read(self) -> Trial:
        conversation = self.plan.conversation(self.case)
        if conversation is None:
            raise UsageError(self.case.outcome.id, "nothing of it would be left to replay", "Repair without --replay.")
        return self.trial_of(conversation)

    def _judge(self) -> Asking[Verdict]:
        verdict = yield from self.trial.judge()
        if not self._last_reply or verdict.reply.body != self._last_reply.body:
            self.heard(verdict.reply)
        self._last_reply = verdict.reply
        if verdict.outcome != "accepted" and verdict.cause != "history":
            raise NoVerdict(verdict)
        return verdict

    def try_named_rule(self, verdict: Verdict) -> Asking[Verdict | None]:
        """Apply the fix of the rule that the error names."""
        reply = verdict.reply
        if not self._names_a_fixable_rule(reply):
            return None
        selector = partial(diagnoses_named, clue=self.trial.clue(reply))
        # A fix for a limit may have to be repeated while the error stays exactly the same.
        may_repeat = rules_by_name()[reply.clue.rule or ""].cumulative
        better = yield from self.try_each([Attempt(selector, lambda new: may_repeat or new.message != reply.message)])
        if better is None:
            self._tried_in_vain.add(reply.signature)
        return better

    def _names_a_fixable_rule(self, reply: Reply) -> bool:
        rule = rules_by_name().get(reply.clue.rule or "")
        return bool(rule and (rule.find or rule.suspect)) and reply.signature not in self._tried_in_vain

    def try_unchanged(self, verdict: Verdict) -> Asking[Verdict | None]:
        """Find out whether the error was a passing one, because any change would then seem to have cured it."""
        if verdict.reply.proven or verdict.reply.signature in self._lasting_errors:
            return None
        self._lasting_errors.add(verdict.reply.signature)
        reply = yield from self.trial.ask_again()
        return Verdict(reply) if reply.outcome == "accepted" else None

    def try_fallbacks(self, verdict: Verdict, among: Callable[[Level], bool]) -> Asking[Verdict | None]:
        clue = verdict.reply.clue
        levels = [level for level in levels_for(clue) if among(level) and level in self.untried_levels]
        if not may_simplify_after(clue) or not levels:
            return None
        self.untried_levels -= set(levels)
        has_attachments = bool(attachments(self.trial.conversation))
        return (yield from self.try_each(_attempt_at(each) for each in levels if has_attachments or not each.replaces))

    def try_steps_that_attachments_hide(
        self, verdict: Verdict, among: Callable[[Level], bool]
    ) -> Asking[Verdict | None]:
        """A bad attachment hides that a step is needed too. A search would then blame each record that needs it.

        So the steps are tried without the attachments, and the first that helps is kept with them. The oldest
        attachment stays at first, since its place in the history may be the very thing that a step cures.
        """
        levels = [level for level in self.levels if among(level)]
        is_possible = levels and self._may_replace_attachments(verdict)
        if not is_possible or among in self._steps_tried_without_attachments:
            return None
        self._steps_tried_without_attachments.add(among)
        for choice in ("newer", "all"):
            if (yield from self._is_accepted_at(Level(0, choice))):
                return None
            if (yield from self._is_accepted_at(levels[-1]._replace(replaces=choice))):
                for level in levels:
                    if level is levels[-1] or (yield from self._is_accepted_at(level._replace(replaces=choice))):
                        return (yield from self.try_each([_attempt_at(level, is_kept_if_rejected=True)]))
        return None

    def try_fewer_attachments(self, verdict: Verdict) -> Asking[Verdict | None]:
        """Under a limit on the whole request, keep as many of the newest attachments as the provider takes."""
        if not self._may_replace_attachments(verdict) or not (yield from self._is_accepted_at(NO_ATTACHMENTS)):
            return None
        enough, too_many = 0, len(attachments(self.trial.conversation))
        while too_many - enough > 1:
            middle = (enough + too_many) // 2
            if (yield from self._is_accepted_at(Level(0, "surplus", keeps=middle))):
                enough = middle
            else:
                too_many = middle
        return (yield from self.try_each([_attempt_at(Level(0, "surplus", keeps=enough))]))

    def _may_replace_attachments(self, verdict: Verdict) -> bool:
        clue = verdict.reply.clue
        is_allowed = NO_ATTACHMENTS in self.levels and NO_ATTACHMENTS in levels_for(clue) and may_simplify_after(clue)
        return is_allowed and bool(attachments(self.trial.conversation))

    def _is_accepted_at(self, level: Level) -> Asking[bool]:
        """Send the history at this level, and take the level back whatever the answer is."""
        mark = self.plan.view.mark()
        case = self.case.copy()
        try:
            has_changed = self.plan.extend(case, passes=passes_for(level, None))
            conversation = self.plan.conversation(case) if has_changed else None
            if conversation is None:
                return False
            self.tally.progress(f"trying the history {level.description}")
            verdict = yield from self.trial_of(conversation).judge()
        finally:
            self.plan.view.reset(mark)
        if verdict.outcome != "accepted" and verdict.cause != "history":
            raise NoVerdict(verdict)
        return verdict.outcome == "accepted"

    def try_search(self, verdict: Verdict) -> Asking[Verdict | None]:
        """Bisect the history. A lossless fix of the first culprit may cure all, and save the rest of the search."""
        search = yield from self.trial.start_search(verdict)
        if search:
            first = search.found.culprits[0]
            if better := (yield from self.try_each(self._lossless_attempts(first, [], verdict.reply))):
                return better
        # Turning every tool exchange into text changes more than those fixes do, but it removes nothing.
        if not self.tally.is_spent and (better := (yield from self.try_fallbacks(verdict, _turns_tools_into_text))):
            return better
        if better := (yield from self.try_steps_that_attachments_hide(verdict, _turns_tools_into_text)):
            return better
        if search:
            yield from search.find_the_rest()
        found = verdict.bisection or Bisection()
        if found.end in ("budget", "no-verdict"):
            raise NoVerdict(verdict)
        if found.culprits:
            return (yield from self.try_each(self._attempts_on_culprits(found.culprits, verdict.reply)))
        if found.end == "cumulative" and found.span:
            return (
                (yield from self.try_each(self._attempts_on_size(found.span, verdict.reply, may_lose=False)))
                or (yield from self.try_fewer_attachments(verdict))
                or (yield from self.try_each(self._attempts_on_size(found.span, verdict.reply, may_lose=True)))
            )
        return None

    def attempt_on(
        self, treatments: Sequence[tuple[Culprit, str]], has_helped: Callable[[Reply], bool] = lambda _: True
    ) -> Attempt:
        return Attempt(partial(cures_of, self.trial.conversation, treatments), has_helped, treatments)

    def _lossless_attempts(self, culprit: Culprit, others: list[Culprit], rejection: Reply) -> Iterator[Attempt]:
        """Yield the fixes that keep the culprit's content, each with the other culprits taken out."""
        for source in self.plan.view.files.values():  # A search takes long, and locations are read from the file.
            source.check_unchanged()
        rules = list(lossless_cures(Examination(self.trial.conversation, self.plan.options), culprit))
        for rule in rules[-_MOST_LOSSLESS_FIXES:]:
            treatments = [(culprit, rule), *((other, "") for other in others)]
            yield self.attempt_on(treatments, partial(_is_other_fault, old=rejection))

    def _attempts_on_culprits(self, found: list[Culprit], rejection: Reply) -> Iterator[Attempt]:
        # A culprit whose error names a rule gets that rule's fix later, once the others no longer hide it.
        culprits = [culprit for culprit in found if not self._names_a_fixable_rule(culprit.reply)] or found
        if len(found) > 1:  # One poison hides whether the fix of another has worked.
            for culprit in culprits:
                others = [other for other in culprits if other is not culprit]
                yield from self._lossless_attempts(culprit, others, rejection)
        yield self.attempt_on([(culprit, "") for culprit in culprits])

    def _attempts_on_size(self, span: tuple[int, int], rejection: Reply, may_lose: bool) -> Iterator[Attempt]:
        for clue in size_clues(self.trial.conversation, span):
            selector = partial(_size_repairs, clue=clue, may_lose=may_lose)
            yield Attempt(selector, lambda new: new.signature != rejection.signature)

    def try_each(self, attempts: Iterable[Attempt]) -> Asking[Verdict | None]:
        """Plan and send each attempt until one helps. The others are taken back, since each may lose something."""
        for attempt in attempts:
            mark = self.plan.view.mark()
            earlier_case = self.case.copy()
            earlier_trial = self.trial
            if not self.plan.extend(self.case, attempt.selector, attempt.passes):
                continue
            self.trial = self._read()
            if attempt.label:
                self.tally.progress(f"simplifying the history, {attempt.label}")
            verdict = yield from self._judge()
            if verdict.outcome == "accepted" or attempt.has_helped(verdict.reply):
                outcome = self.case.outcome
                new_steps = outcome.steps[len(earlier_case.outcome.steps) :]
                outcome.found = [*outcome.found, *(finding for step in new_steps for finding in step.findings)]
                self.culprits_cured += [(culprit.piece, rule) for culprit, rule in attempt.treatments]
                return verdict
            if not attempt.label:
                self.tally.progress("that fix did not help, and is taken back")
            self.plan.view.reset(mark)
            self.plan.replace_case(self.case, earlier_case)
            self.case = earlier_case
            self.trial = earlier_trial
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
        outcome.found = [*outcome.found, finding]
        outcome.remaining = [*outcome.remaining, finding]


def _attempt_at(level: Level, is_kept_if_rejected: bool = False) -> Attempt:
    """Another error may be the step's own doing, so normally only acceptance counts."""
    return Attempt(None, lambda _: is_kept_if_rejected, passes=passes_for(level, None), label=level.description)


def _keeps_tools_and_attachments(level: Level) -> bool:
    return not level.replaces and not level.turns_tools_into_text


def _turns_tools_into_text(level: Level) -> bool:
    return not level.replaces and level.turns_tools_into_text


def _replaces_attachments(level: Level) -> bool:
    return level.replaces is not None


def _is_other_fault(new: Reply, old: Reply) -> bool:
    """A guessed fix that only draws an unknown complaint may itself be the cause, so the new one must name a rule."""
    return new.signature != old.signature and new.clue.rule not in (None, old.clue.rule, "unknown-field")


def _size_repairs(examination: Examination, clue: Clue, may_lose: bool) -> list[Diagnosis]:
    message = "the provider rejects the history from a certain size on, and no single turn is to blame"
    diagnoses = diagnoses_named(examination, clue) if clue.rule in rules_by_name() else []
    if not may_lose:
        keeping = partial(LossPolicy().keeping_fixes, examination.conversation)
        diagnoses = [each._replace(fixes=fixes) for each in diagnoses if (fixes := keeping(each))]
    return [diagnosis._replace(finding=replace(diagnosis.finding, message=message)) for diagnosis in diagnoses]
