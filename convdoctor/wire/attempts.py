"""Trying versions of a rejected request, from the one that loses least, until the provider accepts one.

Each rejected version is treated in turn, so fixes build on each other. Only acceptance ends the search, because
servers give many faults the same wording. When the rules have no more to offer, the fallbacks are tried.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from itertools import count
from typing import NamedTuple

from convdoctor.checking.loss_policy import LossPolicy, Withheld
from convdoctor.repairing.simplifying import (
    NO_ATTACHMENTS,
    SIMPLEST,
    SIMPLEST_WITHOUT_ATTACHMENTS,
    Level,
    is_about_media,
    levels_for,
    may_simplify_after,
)
from convdoctor.replaying.replies import Reply
from convdoctor.rules.rule import Clue
from convdoctor.wire.digests import hash_of
from convdoctor.wire.responses import Response
from convdoctor.wire.simplifying import Simplifier
from convdoctor.wire.steps import Steps, compute
from convdoctor.wire.treating import Setting, Treated, treat
from convdoctor.wire.versions import Treatment, Version

MAX_ATTEMPTS = 14
"""The most requests that are sent for one of the client's, including the first. A search has its own budget."""

_NEVER_SKIPPED = (NO_ATTACHMENTS, SIMPLEST, SIMPLEST_WITHOUT_ATTACHMENTS)
"""When requests run short, only these levels are tried. They include all the others."""
_KEPT_FOR_FALLBACKS = 2
"""The requests that the rules may not use up."""
_REJECTIONS_BEFORE_LOSS = 3
"""Fewer than these in a row may well be passing errors."""

SendVersion = Callable[[Version], Steps[Response | None]]
"""Sends a version. It returns None if the provider could not be reached."""


class Rank(IntEnum):
    """The order in which versions are tried."""

    EXPIRED_CURE = 0
    KEEPING = 1
    ORIGINAL = 2
    WARNINGS = 3
    REPLACING = 4
    REPLACING_FOR_WARNINGS = 5
    LAST = 6


class Rejected(NamedTuple):
    version: Version
    reply: Reply
    faults_passed: int = 0
    """How often, on the way to this version, the provider moved on to another error."""


@dataclass(order=True)
class _Pending:
    order: tuple[int, Rank, int]
    parent: Rejected = field(compare=False)
    action: Treatment | Version = field(compare=False)
    """A treatment to apply to the parent, or a version that is ready to be sent."""


def may_blame_history(reply: Reply, policy: LossPolicy) -> bool:
    if reply.refusal:  # the model declined with status 200, which is an answer unless the user asked for a search
        return policy.bisect
    if reply.clue.history is False:
        return False
    if reply.doubtful:  # only a search, with its one-message request, can tell a filter from a bad key
        return reply.status in (200, 500) or policy.bisect
    return reply.outcome == "rejected"


def is_accepted(reply: Reply, policy: LossPolicy) -> bool:
    return reply.outcome == "accepted" or (bool(reply.refusal) and not policy.bisect)


class Attempts:
    def __init__(self, setting: Setting, first: Rejected, send: SendVersion, most_requests: int) -> None:
        self.setting = setting
        self._first = first
        self._send = send
        self._requests_left = min(most_requests, MAX_ATTEMPTS) - 1
        self._pending: list[_Pending] = []
        self._numbers = count()
        self._requests_reserved = _KEPT_FOR_FALLBACKS if most_requests >= MAX_ATTEMPTS else 0
        self._waiting: list[_Pending] | None = []
        """The lossy treatments that wait until the gentler fallbacks have failed. It is None after that."""
        self._simplifier = Simplifier(setting)
        self._level: Level | None = None
        """How far each version is simplified as it is sent."""
        self._rules_named = {first.reply.clue.rule}
        self._tried: set[bytes] = set()
        self._original: Version | None = None
        self._expired_cure: Version | None = None
        self._requests_sent = 1
        self._has_retried = self._has_error = self._is_last_round = False
        self.is_over = False
        """Nothing more may be tried, not even a search."""
        self.furthest = first
        """The rejected version that has got past the most faults. A search starts from it."""
        self.withheld: Withheld | None = None
        """Why a cure was not used, if one was not."""
        self.was_interrupted = False
        """The provider could not be reached, so nothing is known about the versions that are left."""

    def offer_expired_cure(self, version: Version) -> None:
        self._expired_cure = version if version.lost else None
        self._push(self._first, version, Rank.EXPIRED_CURE)

    def offer_original(self, version: Version) -> None:
        """The first request held a remembered cure, which may be the very thing that is rejected now."""
        self._original = version

    def interrupt(self) -> None:
        self.is_over = self.was_interrupted = True

    def run(self) -> Steps[Response | None]:
        """Return the response that the client gets in place of the first rejection, if there is one."""
        yield from self._is_new(self._first.version)
        if may_blame_history(self._first.reply, self.setting.policy):
            self._push(self._first, Treatment(self._first.reply.clue), Rank.KEEPING)
        elif self._original:
            self._has_retried = True
            self._push(self._first, self._original, Rank.ORIGINAL)
        if response := (yield from self._try_pending()):
            return response
        if not self._has_error and (response := (yield from self._retry_unchanged())):
            return response
        if response := (yield from self._try_fallbacks()):
            return response
        self._level = None
        self._requests_reserved = 0
        self._is_last_round = True
        return (yield from self._try_waiting())

    def _push(self, parent: Rejected, action: Treatment | Version, rank: Rank, may_wait: bool = False) -> None:
        pending = _Pending((-parent.faults_passed, rank, next(self._numbers)), parent, action)
        if may_wait and self._waiting is not None:
            self._waiting.append(pending)
        else:
            heapq.heappush(self._pending, pending)

    def _try_pending(self) -> Steps[Response | None]:
        while self._pending and self._requests_left > self._requests_reserved and not self.is_over:
            if self._is_behind(self._pending[0]) and not self._is_last_round:
                break
            if response := (yield from self._try(heapq.heappop(self._pending))):
                return response
        return None

    def _is_behind(self, pending: _Pending) -> bool:
        """Tell whether this is another fix for a fault that is cured, since the provider has named the next one."""
        has_named_next = self.furthest.reply.clue.rule is not None
        return has_named_next and pending.parent.faults_passed < self.furthest.faults_passed

    def _try_waiting(self) -> Steps[Response | None]:
        for pending in self._waiting or ():
            heapq.heappush(self._pending, pending)
        self._waiting = None
        return (yield from self._try_pending())

    def _try_fallbacks(self) -> Steps[Response | None]:
        reply = self.furthest.reply
        if not (may_blame_history(reply, self.setting.policy) and may_simplify_after(reply.clue)):
            return None
        levels = list(levels_for(reply.clue))
        while levels and self._requests_left and not self.is_over:
            level = levels.pop(0)
            if self._waiting and (level.replaces or level.turns_tools_into_text):
                self._level = None
                if response := (yield from self._try_waiting()):
                    return response
            if (yield from self._is_worth_trying(level, levels)) and (response := (yield from self._try_level(level))):
                return response
        return None

    def _is_worth_trying(self, level: Level, later_levels: list[Level]) -> Steps[bool]:
        needed = [later for later in later_levels if later in _NEVER_SKIPPED]
        if level.replaces or self._requests_left <= len(needed):
            source = self.furthest.version
            if not (yield from compute(partial(self._simplifier.can_replace_attachments, source), len(source.raw))):
                needed = [later for later in needed if not later.replaces]
                if level.replaces:
                    return False
        return level in _NEVER_SKIPPED or self._requests_left > len(needed)

    def _try_level(self, level: Level) -> Steps[Response | None]:
        """Send a simplified version. If that draws an error which names another rule, try that rule's fixes too."""
        self._level = level
        source = self.furthest
        version = yield from self._as_sent(source.version)
        if not (yield from self._is_new(version)):
            return None
        if level.replaces and (response := (yield from self._check_before_loss())):
            return response
        if (response := (yield from self._ask(version))) is None:
            return None
        reply = response.reply
        if not self._is_curable(reply):
            return self._for_the_client(response)
        if reply.clue.rule is None or reply.clue.rule in self._rules_named:
            return None
        self._rules_named.add(reply.clue.rule)
        self._simplifier.clue = self._clue_of(reply)
        self._push(source._replace(reply=reply), Treatment(self._clue_of(reply)), Rank.KEEPING)
        return (yield from self._try_pending()) or (yield from self._try_level(level))

    def _as_sent(self, version: Version) -> Steps[Version]:
        """The rules work on versions that are not simplified, in which it still shows what the user has just sent."""
        if self._level is None:
            return version
        return (yield from compute(partial(self._simplifier.simplified, version, self._level), len(version.raw)))

    def _clue_of(self, reply: Reply) -> Clue:
        """A position in a simplified request does not apply to the version that it was made of."""
        return reply.clue if self._level is None else reply.clue._replace(position=None, block=None)

    def _is_new(self, version: Version) -> Steps[bool]:
        digest = yield from compute(partial(hash_of, version.raw), len(version.raw), is_quick=True)
        is_new = digest not in self._tried
        self._tried.add(digest)
        return is_new

    def _try(self, pending: _Pending) -> Steps[Response | None]:
        parent, action = pending.parent, pending.action
        if isinstance(action, Version):
            version = action
            is_guess = action is self._original
            is_replacing_guess = False
        else:
            treated = yield from compute(
                partial(treat, parent.version.raw, self.setting, action), len(parent.version.raw)
            )
            self._take_note(parent, action, treated)
            # A version that leaves the named fault in place is bound to be rejected, if a lossy fix is to follow.
            if treated.raw is None or (treated.can_cure_named and not treated.cures_named) or self.is_over:
                return None
            version = parent.version.with_cures(treated.raw, treated.cured)
            is_guess = action.with_warnings or not treated.is_certain
            is_replacing_guess = treated.is_one_of_several_guesses
        sent = yield from self._as_sent(version)
        if not (yield from self._is_new(sent)):
            return None
        if is_guess and (response := (yield from self._retry_unchanged())):
            return response
        response = yield from self._ask(sent)
        if response is None:
            return None
        if not self._is_curable(response.reply):
            return self._for_the_client(response)
        self._build_on(version, response.reply, parent, is_replacing_guess)
        if version is self._expired_cure and self.furthest is self._first:
            self.furthest = Rejected(version, response.reply)  # What it replaced is most likely still at fault too.
        return None

    def _take_note(self, parent: Rejected, treatment: Treatment, treated: Treated) -> None:
        """Queue the treatments that are worth trying if this one fails."""
        self._has_error |= treated.has_error
        self.withheld = treated.withheld or self.withheld
        if treated.named and not treated.can_cure_named and treated.withheld not in (None, Withheld.TEXT):
            self.is_over = True  # whatever else is changed, the fault that the provider names would stay
            return
        if treated.has_next_choice:
            self._push(parent, treatment._replace(choice=treatment.choice + 1), _rank_of(treatment))
        if treatment.choice or treatment.may_replace:
            return
        if treated.has_replacing_fix:
            replacing = treatment._replace(may_replace=True)
            # Content is given up at once only if the provider itself points to it.
            is_asked_for = treated.named and (not treated.cures_named or is_about_media(treatment.clue))
            self._push(parent, replacing, _rank_of(replacing), may_wait=not is_asked_for)
        if treatment.with_warnings:
            return
        if not treated.named:
            self._push(parent, treatment._replace(with_warnings=True), Rank.WARNINGS)
        if parent is self._first and self._original:
            self._push(parent, self._original, Rank.LAST if treated.named else Rank.ORIGINAL)

    def _retry_unchanged(self) -> Steps[Response | None]:
        """Find out whether the error was a passing one. A retry of any kind has shown that already."""
        return None if self._has_retried else (yield from self._send_first_again())

    def _check_before_loss(self) -> Steps[Response | None]:
        """Before attachments go for an error that does not mention the history, see whether it has passed by now."""
        if self._first.reply.clue.history or self._requests_sent >= _REJECTIONS_BEFORE_LOSS:
            return None
        return (yield from self._send_first_again())

    def _send_first_again(self) -> Steps[Response | None]:
        response = yield from self._ask(self._first.version)
        return None if response is None or may_blame_history(response.reply, self.setting.policy) else response

    def _ask(self, version: Version) -> Steps[Response | None]:
        if not self._requests_left or self.is_over:
            return None
        self._requests_left -= 1
        self._requests_sent += 1
        self._has_retried = True
        response = yield from self._send(version)
        if response is None:
            self.interrupt()
        return response

    def _is_curable(self, reply: Reply) -> bool:
        policy = self.setting.policy
        return may_blame_history(reply, policy) and policy.why_not_healed(reply.clue) is None

    def _for_the_client(self, response: Response) -> Response | None:
        """Tell whether a response that we cannot cure is of more use to the client than the first rejection."""
        reply, policy = response.reply, self.setting.policy
        if is_accepted(reply, policy):
            return response
        if may_blame_history(reply, policy):
            self.withheld = policy.why_not_healed(reply.clue)
            return response
        # After a rate limit or an outage the client will try again. An unreadable 200 is most likely a reply.
        is_of_use = reply.outcome == "inconclusive" and (reply.passing or reply.status == 200)
        return response if is_of_use else None

    def _build_on(self, version: Version, reply: Reply, parent: Rejected, is_replacing_guess: bool) -> None:
        """Queue the treatment of a version that was rejected in its turn."""
        self._rules_named.add(reply.clue.rule)
        has_other_error = reply.clue.rule != parent.reply.clue.rule and reply.signature != parent.reply.signature
        rejected = Rejected(version, reply, parent.faults_passed + (bool(version.cured) and has_other_error))
        if _is_further(rejected, self.furthest):
            self.furthest = rejected
        # Building on a guess that changed nothing would replace one sound attachment after another.
        if not (is_replacing_guess and reply.signature == parent.reply.signature):
            self._push(rejected, Treatment(self._clue_of(reply)), Rank.KEEPING)


def _is_further(new: Rejected, old: Rejected) -> bool:
    """A change counts if it drew another complaint, or if it is the preferred lossless fix of a visible error."""
    if new.faults_passed != old.faults_passed:
        return new.faults_passed > old.faults_passed
    treatments = [fault.treatment for fault in new.version.cured if fault.treatment]
    is_preferred = all(_rank_of(each) == Rank.KEEPING and not each.choice for each in treatments)
    return is_preferred and len(new.version.cured) > len(old.version.cured) and not new.version.lost


def _rank_of(treatment: Treatment) -> Rank:
    if treatment.may_replace:
        return Rank.REPLACING_FOR_WARNINGS if treatment.with_warnings else Rank.REPLACING
    return Rank.WARNINGS if treatment.with_warnings else Rank.KEEPING
