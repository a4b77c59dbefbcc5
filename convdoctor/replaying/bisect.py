"""Finding what a provider rejects by halving. The search knows no HTTP.

A piece is a culprit only if the history fails from its turn on, that turn fails in a conversation of its own, and the
whole history still fails when every other culprit is left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from convdoctor.model.messages import Message
from convdoctor.replaying.dialogue import Asking, OutOfRequests
from convdoctor.replaying.probes import Piece, Probes
from convdoctor.replaying.replies import Reply, no_verdict

Ask = Callable[[list[Message], str], Asking[Reply]]
"""Sends a history, given a label for it. It may raise `OutOfRequests`."""


class Culprit(NamedTuple):
    piece: Piece
    reply: Reply


@dataclass
class Bisection:
    end: Literal["cured", "cumulative", "unexplained", "budget", "no-verdict"] = "budget"
    """`cured` means that the history is accepted without the culprits, and `cumulative` that the failing turn passes
    alone.
    """
    culprits: list[Culprit] = field(default_factory=list)
    span: tuple[int, int] | None = None
    """Unless it was cured, the history passes up to the first of these lengths, and fails at the second."""
    reply: Reply | None = None
    """The reply that ended the search."""


class _NoVerdict(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def most_requests(probes: Probes) -> int:
    """Count the requests for one culprit: the whole, the control, two halvings, the turn alone, and the whole without
    it.
    """
    cuts = probes.cuts
    widest = max((len(probes.pieces(*turn)) for turn in pairwise(cuts)), default=1)
    return 4 + max(len(cuts) - 2, 0).bit_length() + max(widest - 1, 0).bit_length()


class Search:
    """A search for the pieces that the provider rejects. It can pause after the first, so that a fix can be tried."""

    def __init__(self, probes: Probes, ask: Ask, rejection: Reply) -> None:
        """`rejection` is that of the whole history. The one-message request must be known to pass."""
        self.probes = probes
        self.ask = ask
        self.rejection = rejection
        self.found = Bisection()
        self._complaints = {rejection.signature}
        self._passing = 0
        """The index of the last cut that is known to pass."""

    @property
    def _aside(self) -> set[Piece]:
        return {culprit.piece for culprit in self.found.culprits}

    def find_first(self) -> Asking[None]:
        with self._until_stopped():
            yield from self._add_next_culprit()

    def find_the_rest(self) -> Asking[None]:
        """Go on until the history is accepted without the culprits, or no further one is found."""
        with self._until_stopped():
            while True:
                without_culprits = self.probes.whole(self._aside)
                rejection = yield from self._rejection_of(without_culprits, "everything but what was found")
                if rejection is None:
                    yield from self._acquit()
                    self.found.end = "cured"
                    return
                self.rejection = rejection
                try:
                    yield from self._check_control()
                except _NoVerdict:
                    self.found.culprits.pop()  # If everything is rejected now, that one's rejection proves nothing.
                    raise
                if not (yield from self._add_next_culprit()):
                    return

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        """End the search with what it has found so far, if the requests run out or one gets no verdict."""
        try:
            yield
        except OutOfRequests:
            self.found.end = "budget"
        except _NoVerdict as stop:
            self.found.end = "no-verdict"
            self.found.reply = stop.reply

    def _add_next_culprit(self) -> Asking[bool]:
        culprit = yield from self._next_culprit()
        if culprit:
            self.found.culprits.append(culprit)
            self.found.span = None
        return culprit is not None

    def _next_culprit(self) -> Asking[Culprit | None]:
        found, probes = self.found, self.probes
        start, end, in_place = yield from self._first_failing_turn()
        label = f"message {end}" if end == start + 1 else f"messages {start + 1} to {end}"
        alone = yield from self._rejection_of(probes.alone(start, end, self._aside), f"{label} alone")
        pieces = [piece for piece in probes.pieces(start, end) if piece not in self._aside]
        if alone is None or not pieces:
            same = in_place.signature == self.rejection.signature
            found.end = "cumulative" if alone is None and same else "unexplained"
            found.reply = in_place
            return None
        low, high = 0, len(pieces)
        while high - low > 1:
            middle = (low + high) // 2
            probe = probes.alone(start, end, self._aside | {*pieces[middle:]})
            if rejection := (yield from self._rejection_of(probe, f"{middle} of the {len(pieces)} parts of {label}")):
                high, alone = middle, rejection
            else:
                low = middle
        return Culprit(pieces[low], alone)

    def _first_failing_turn(self) -> Asking[tuple[int, int, Reply]]:
        cuts, failing = self.probes.cuts, self.rejection
        high = len(cuts) - 1
        while True:
            self.found.span = (cuts[self._passing], cuts[high])
            if high - self._passing <= 1:
                return (*self.found.span, failing)
            middle = (self._passing + high) // 2
            probe = self.probes.beginning(cuts[middle], self._aside)
            if rejection := (yield from self._rejection_of(probe, f"up to message {cuts[middle]}")):
                high, failing = middle, rejection
            else:
                self._passing = middle

    def _acquit(self) -> Asking[None]:
        """Put each earlier culprit back, and drop it from the list if the history still passes.

        The last is already proved.
        """
        for culprit in self.found.culprits[:-1]:
            if not (
                yield from self._rejection_of(self.probes.whole(self._aside - {culprit.piece}), "one culprit put back")
            ):
                self.found.culprits.remove(culprit)

    def _rejection_of(self, messages: list[Message], label: str) -> Asking[Reply | None]:
        """Return the rejection, if any.

        A new error counts only if it recurs and the one-message request still passes.
        """
        reply = yield from self._verdict(messages, label)
        if reply.outcome == "rejected" and reply.signature not in self._complaints:
            yield from self._check_control()
            first, reply = reply, (yield from self._verdict(messages, f"{label}, again"))
            if reply.outcome == "rejected" and reply.signature not in {first.signature, *self._complaints}:
                raise _NoVerdict(no_verdict(reply.status, reply.body, "the same request got different errors"))
            if reply.outcome == "rejected":
                self._complaints.add(reply.signature)
        return reply if reply.outcome == "rejected" else None

    def _check_control(self) -> Asking[None]:
        reply = yield from self._verdict(self.probes.control(), "one message")
        if reply.outcome == "rejected":
            raise _NoVerdict(no_verdict(reply.status, reply.body, "even a one-message request is rejected now"))

    def _verdict(self, messages: list[Message], label: str) -> Asking[Reply]:
        reply = yield from self.ask(messages, label)
        if reply.outcome == "rejected" and reply.clue.history is False:
            reply = no_verdict(reply.status, reply.body, "this error is not about the history")
        if reply.outcome == "inconclusive":
            raise _NoVerdict(reply)
        return reply
