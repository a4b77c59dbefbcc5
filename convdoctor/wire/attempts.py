"""Trying versions of a rejected request, from the one that loses least, until the provider accepts one.

Each rejected version is treated in turn, so fixes build on each other. Only acceptance ends the search, because
servers give many faults the same wording.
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
from convdoctor.replaying.replies import Reply
from convdoctor.wire.digests import hash_of
from convdoctor.wire.responses import Response
from convdoctor.wire.steps import Steps, compute
from convdoctor.wire.treating import Setting, Treated, treat
from convdoctor.wire.versions import Treatment, Version

MAX_ATTEMPTS = 14
"""The most requests that are sent for one of the client's, including the first. A search has its own budget."""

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
    """How often, on the way to this version, the provider moved on to name another fault."""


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
        self._tried: set[bytes] = set()
        self._original: Version | None = None
        self._has_retried = self._has_error = False
        self.is_over = False
        """Nothing more may be tried, not even a search."""
        self.furthest = first
        """The rejected version that has got past the most faults. A search starts from it."""
        self.withheld: Withheld | None = None
        """Why a cure was not used, if one was not."""
        self.was_interrupted = False
        """The provider could not be reached, so nothing is known about the versions that are left."""

    def offer_expired_cure(self, version: Version) -> None:
        self._push(self._first, version, Rank.EXPIRED_CURE)

    def offer_original(self, version: Version) -> None:
        """The first request held a remembered cure, which may be the very thing that is rejected now."""
        self._original = version

    def interrupt(self) -> None:
        self.is_over = self.was_interrupted = True

    def run(self) -> Steps[Response | None]:
        """Return the response that the client gets in place of the first rejection, if there is one."""
        self._tried.add((yield from _digest(self._first.version)))
        if may_blame_history(self._first.reply, self.setting.policy):
            self._push(self._first, Treatment(self._first.reply.clue), Rank.KEEPING)
        elif self._original:
            self._has_retried = True
            self._push(self._first, self._original, Rank.ORIGINAL)
        while self._pending and self._requests_left and not self.is_over:
            if response := (yield from self._try(heapq.heappop(self._pending))):
                return response
        return None if self._has_error else (yield from self._retry_unchanged())

    def _push(self, parent: Rejected, action: Treatment | Version, rank: Rank) -> None:
        heapq.heappush(self._pending, _Pending((-parent.faults_passed, rank, next(self._numbers)), parent, action))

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
        digest = yield from _digest(version)
        if digest in self._tried:
            return None
        self._tried.add(digest)
        if is_guess and (response := (yield from self._retry_unchanged())):
            return response
        return (yield from self._send_and_judge(version, parent, is_replacing_guess))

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
            self._push(parent, replacing, _rank_of(replacing))
        if treatment.with_warnings:
            return
        if not treated.named:
            self._push(parent, treatment._replace(with_warnings=True), Rank.WARNINGS)
        if parent is self._first and self._original:
            self._push(parent, self._original, Rank.LAST if treated.named else Rank.ORIGINAL)

    def _retry_unchanged(self) -> Steps[Response | None]:
        """Find out whether the error was a passing one. A retry of any kind has shown that already."""
        if self._has_retried:
            return None
        response = yield from self._ask(self._first.version)
        return None if response is None or may_blame_history(response.reply, self.setting.policy) else response

    def _ask(self, version: Version) -> Steps[Response | None]:
        if not self._requests_left or self.is_over:
            return None
        self._requests_left -= 1
        self._has_retried = True
        response = yield from self._send(version)
        if response is None:
            self.interrupt()
        return response

    def _send_and_judge(self, version: Version, parent: Rejected, is_replacing_guess: bool) -> Steps[Response | None]:
        response = yield from self._ask(version)
        if response is None:
            return None
        reply, policy = response.reply, self.setting.policy
        if is_accepted(reply, policy):
            return response
        if not may_blame_history(reply, policy):
            # After a rate limit or an outage the client will try again. An unreadable 200 is most likely a reply.
            is_for_the_client = reply.outcome == "inconclusive" and (reply.passing or reply.status == 200)
            return response if is_for_the_client else None
        if reason := policy.why_not_healed(reply.clue):
            self.withheld = reason
            return response
        names_new_fault = bool(version.cured) and reply.clue.rule not in (None, parent.reply.clue.rule)
        rejected = Rejected(version, reply, parent.faults_passed + names_new_fault)
        if _is_further(rejected, self.furthest):
            self.furthest = rejected
        # Building on a guess that changed nothing would replace one sound attachment after another.
        if not (is_replacing_guess and reply.signature == parent.reply.signature):
            self._push(rejected, Treatment(reply.clue), Rank.KEEPING)
        return None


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


def _digest(version: Version) -> Steps[bytes]:
    return (yield from compute(partial(hash_of, version.raw), len(version.raw), is_quick=True))
