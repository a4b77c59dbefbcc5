"""Cures that a provider has accepted, so that the next turn needs no rejection and keeps its cached prefix.

A cure is known by the upstream, the model, a hash of the credential, and a digest of the history that it depends on.
"""

from __future__ import annotations

import threading
import time
from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import TypeAlias

from convdoctor.rules import fallbacks
from convdoctor.support.limits import MAX_REMEMBERED_BYTES, MAX_REMEMBERED_CURES
from convdoctor.wire.bodies import Body, first_turn
from convdoctor.wire.digests import HistoryDigests, message_digest
from convdoctor.wire.requests import Caller, Request, Scope
from convdoctor.wire.simplifying import attachments_left
from convdoctor.wire.splices import Splice, splice_between
from convdoctor.wire.versions import CuredFault, Version

LOSSY_CURE_SECONDS = 600
"""After this long the original is tried again, in case the provider takes it now."""

_ConversationKey: TypeAlias = tuple[Scope, bytes]


@dataclass(eq=False)
class Cure:
    conversation: _ConversationKey
    splice: Splice
    faults: tuple[CuredFault, ...]
    """The faults that it cures, one for each rule and treatment."""
    recurring: frozenset[str]
    """The rules for which the conversation has been rejected more than once."""
    expires: float | None
    history_length: int
    """The number of messages in the request that it was made for."""
    adds_at_end: bool
    depends_on: int
    """How many of the first messages must be the same in a later request."""
    last_digest: bytes
    """The digest of the last of those, which rules out most other cures cheaply."""
    digest: bytes
    exact_digest: bytes
    """The digest of those messages as they were last written. While it matches, they need not be parsed."""

    @property
    def size(self) -> int:
        return self.splice.size + sum(len(fault.treatment.clue.text) for fault in self.faults if fault.treatment)

    @property
    def opening(self) -> tuple[Caller, bytes]:
        scope, first_turn_digest = self.conversation
        return scope.caller, first_turn_digest

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and time.monotonic() > self.expires

    def is_for(self, digests: HistoryDigests) -> bool:
        body, count = digests.body, self.depends_on
        if len(body.messages) < count or digests.of_message(count - 1) != self.last_digest:
            return False
        exact_digest = digests.of_exact_prefix(count)
        if exact_digest != self.exact_digest:
            if digests.of_prefix(count) != self.digest:
                return False
            self.exact_digest = exact_digest
        # A result that was made up at the very end gives way to the real one, should that follow after all.
        return not (self.adds_at_end and body.decoded(count, count + 1).parts("result"))

    def can_be_spliced_into(self, digests: HistoryDigests) -> bool:
        """A setting that was switched off for an unfinished turn comes back with the user's next prompt."""
        if any(change.new is None for change in self.splice.settings.values()):
            later = digests.body.decoded(self.history_length).messages
            if any(message.role == "user" and not message.of("result") for message in later):
                return False
        return self.splice.fits(digests.body, digests.preamble_length)


def cure_of(scope: Scope, original: Body, accepted: Version, earlier: Cure | None, may_be_outage: bool) -> Cure | None:
    """Build the cure to remember. `earlier` is the remembered cure that the accepted version builds on.

    `may_be_outage` says that the error may have been an outage, which the change outlasted and did not cure.
    """
    healed = Body(accepted.raw, original.dialect_name)
    length = len(original.messages)
    if not length or not healed.messages:
        return None
    if len(healed.messages) > length and original.stored_history:
        return None  # the provider keeps what was added, and a later request with the same words must not repeat it
    splice, digests = splice_between(original, healed), HistoryDigests(original)
    # What is inserted or taken out depends on the message behind it, which shows that nothing else follows.
    depends_on = max(splice.replaced_count + (len(healed.messages) != length), digests.preamble_length + 1)
    if accepted.lost:
        # A shorter history may be within a limit, or may not be wedged yet. Clients do rewrite their last message.
        depends_on = max(depends_on, splice.replaced_count + 1, length - 1)
    depends_on = min(depends_on, length)
    cured_again = {fault.rule for fault in accepted.cured} & {fault.rule for fault in accepted.remembered}
    if attachments_left(accepted.cured) != attachments_left(accepted.remembered):
        cured_again.discard(fallbacks.ATTACHMENTS.name)  # These were single bad ones, and not a limit on their number.
    return Cure(
        conversation=(scope, digests.opening),
        splice=splice,
        faults=_one_for_each_rule(accepted.faults),
        recurring=frozenset(cured_again) | (earlier.recurring if earlier else frozenset()),
        expires=_expiry(accepted, earlier, may_be_outage),
        history_length=length,
        adds_at_end=splice.replaced_count == length and len(healed.messages) > length,
        depends_on=depends_on,
        last_digest=digests.of_message(depends_on - 1),
        digest=digests.of_prefix(depends_on),
        exact_digest=digests.of_exact_prefix(depends_on),
    )


def _expiry(accepted: Version, earlier: Cure | None, may_be_outage: bool) -> float | None:
    if may_be_outage and _changes_much(accepted):
        return 0  # The next turn tries the original first.
    if earlier and earlier.expires is not None and not earlier.has_expired:
        return earlier.expires
    # Nothing shows that a fallback was needed, except that the provider then accepted the request.
    is_in_doubt = may_be_outage or any(fault.rule in fallbacks.NAMES for fault in accepted.faults)
    return time.monotonic() + LOSSY_CURE_SECONDS if accepted.lost or is_in_doubt else None


def _changes_much(version: Version) -> bool:
    """Tell whether it loses content or changes what the model is asked, which is worth one rejection to avoid."""
    is_drastic = any(fault.rule in fallbacks.DRASTIC for fault in version.faults)
    return is_drastic or any(kind != "reasoning" for kind in version.lost)


def _one_for_each_rule(faults: tuple[CuredFault, ...]) -> tuple[CuredFault, ...]:
    """Keep the latest treatment for each rule, loss and field, so that a long conversation does not pile them up."""
    latest = {
        (fault.rule, fault.lost, fault.treatment and fault.treatment.clue.field): fault._replace(position=None)
        for fault in faults
    }
    return tuple(latest.values())


class CureMemory:
    """The remembered cures. Those used longest ago are forgotten first. It is safe to share among threads."""

    def __init__(self) -> None:
        self._by_conversation: dict[_ConversationKey, list[Cure]] = {}
        self._by_age: OrderedDict[Cure, None] = OrderedDict()
        self._openings: Counter[tuple[Caller, bytes]] = Counter()
        self._bytes = 0
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._by_age)

    def may_know(self, request: Request) -> bool:
        """Rule out most sound requests by their first turn, so that the rest of their body is never read."""
        turn = None if request.encoding else first_turn(request.body, request.destination.dialect)
        return turn is None or (request.caller, message_digest(turn)) in self._openings

    def recall(self, scope: Scope, digests: HistoryDigests) -> Cure | None:
        """Find the cure that reaches furthest into this history."""
        key = (scope, digests.opening)
        with self._lock:
            cures = list(self._by_conversation.get(key, ()))
        cure = next((cure for cure in cures if cure.is_for(digests)), None)
        with self._lock:
            if cure and cure in self._by_age:
                self._by_age.move_to_end(cure)
        return cure

    def remember(self, cure: Cure) -> None:
        if cure.size > MAX_REMEMBERED_BYTES:
            return
        with self._lock:
            for known in list(self._by_conversation.get(cure.conversation, ())):
                if known.digest == cure.digest:
                    self._remove(known)
            cures = self._by_conversation.setdefault(cure.conversation, [])
            cures.insert(0, cure)
            cures.sort(key=lambda each: -each.depends_on)
            self._by_age[cure] = None
            self._openings[cure.opening] += 1
            self._bytes += cure.size
            while len(self._by_age) > MAX_REMEMBERED_CURES or self._bytes > MAX_REMEMBERED_BYTES:
                self._remove(next(iter(self._by_age)))

    def forget(self, cure: Cure) -> None:
        with self._lock:
            if cure in self._by_age:
                self._remove(cure)

    def _remove(self, cure: Cure) -> None:
        del self._by_age[cure]
        self._bytes -= cure.size
        self._openings[cure.opening] -= 1
        if not self._openings[cure.opening]:
            del self._openings[cure.opening]
        self._by_conversation[cure.conversation].remove(cure)
        if not self._by_conversation[cure.conversation]:
            del self._by_conversation[cure.conversation]
