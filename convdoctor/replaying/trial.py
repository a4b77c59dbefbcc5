"""Putting one conversation before its provider, and telling whose fault a rejection is."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from convdoctor.checking.evidence import Evidence
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.dialects.variants import dialect_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json
from convdoctor.replaying.bisect import Bisection, Search, most_requests
from convdoctor.replaying.dialogue import Asking, OutOfRequests, Probe, Tally
from convdoctor.replaying.probes import Probes
from convdoctor.replaying.replies import Outcome, Reply, no_verdict, out_of_requests
from convdoctor.replaying.settings import Settings
from convdoctor.rules.rule import Clue

_CHARACTERS_A_TOKEN = 3
_TOKENS_A_MEDIUM = 1600
_OUTPUT_RAN_OUT = "max_tokens or model output limit was reached"


@dataclass
class Verdict:
    reply: Reply
    """The reply to the whole history."""
    control: Reply | None = None
    """The reply to a one-message request, which is sent only after a rejection."""
    bisection: Bisection | None = None

    @property
    def outcome(self) -> Outcome:
        return "inconclusive" if self.bisection and self.bisection.end == "no-verdict" else self.reply.outcome

    @property
    def other_reply(self) -> Reply | None:
        """The reply that ended the search, or else that to the one-message request."""
        return (self.bisection and self.bisection.reply) or self.control

    @property
    def cause(self) -> Literal["history", "settings"] | None:
        if self.reply.outcome != "rejected" or self.control is None:
            return None
        if self.control.outcome == "rejected" or self.reply.clue.history is False:
            return "settings"
        return "history" if self.control.outcome == "accepted" else None


class Trial:
    def __init__(self, conversation: Conversation, tally: Tally) -> None:
        self.conversation = conversation
        self.tally = tally

    @cached_property
    def settings(self) -> Settings:
        """Raises `UsageError` for a request that cannot be replayed."""
        return Settings(self.conversation)

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.conversation, self.settings.as_stored)

    def wrapped(self, request: dict[str, Json]) -> dict[str, Json]:
        """Return the body that carries a request."""
        return request

    @property
    def caveats(self) -> list[str]:
        return [*self.settings.caveats, *self.probes.caveats]

    @property
    def tokens(self) -> int:
        """A generous guess at the input tokens of the whole history."""
        parts = [item for message in self.probes.messages for part in message.parts for item in (part, *part.children)]
        text = len(str(self.settings.values)) + sum(part.size + 30 for part in parts if part.kind not in MEDIA)
        return text // _CHARACTERS_A_TOKEN + _TOKENS_A_MEDIUM * sum(part.kind in MEDIA for part in parts)

    @property
    def requests_a_culprit(self) -> int:
        return most_requests(self.probes)

    def judge(self) -> Asking[Verdict]:
        reply = yield from self._ask_within_budget(self.probes.whole(), "the whole history")
        if reply.outcome != "rejected" and not reply.doubtful:
            return Verdict(reply)
        control = yield from self.ask_control()
        if reply.doubtful and control.outcome == "accepted":
            # The server is up and the key is good. If it now fails in the same words again, that is how it rejects.
            self.tally.rejecting.add(reply.signature)
            reply = yield from self._ask_within_budget(self.probes.whole(), "the whole history, again")
        return Verdict(reply, control)

    def ask_again(self) -> Asking[Reply]:
        """Send the whole history, although the provider has judged it already."""
        try:
            return (yield from self._ask(self.probes.whole(), "the whole history, again"))
        except OutOfRequests:
            return out_of_requests()

    def ask_control(self) -> Asking[Reply]:
        return self._ask_within_budget(self.probes.control(), "one message", on_its_own=True)

    def bisect(self, verdict: Verdict) -> Asking[None]:
        """Search for all the culprits, and put what is found in `verdict.bisection`."""
        search = yield from self.start_search(verdict)
        if search:
            yield from search.find_the_rest()

    def start_search(self, verdict: Verdict) -> Asking[Search | None]:
        """Search up to the first culprit. Return the search if it has found one and can go on."""
        if verdict.reply.outcome != "rejected" or verdict.cause == "settings":
            return None
        span = (0, len(self.probes.messages))
        if verdict.cause is None:
            is_spent = verdict.control is not None and verdict.control.obstacle == "budget"
            verdict.bisection = Bisection("budget" if is_spent else "no-verdict", [], span, verdict.control)
            return None
        if self.settings.held_by_provider:
            reason = "the provider holds part of the history, so it cannot be searched"
            verdict.bisection = Bisection("no-verdict", [], span, no_verdict(None, "", reason))
            return None
        search = Search(self.probes, self._ask, verdict.reply)
        verdict.bisection = search.found
        yield from search.find_first()
        return search if search.found.culprits else None

    def clue(self, reply: Reply) -> Clue:
        """Return what a rejection of the whole history says, in terms of the conversation."""
        return reply.clue._replace(block=None) if self.probes.untested else reply.clue

    def _ask_within_budget(self, messages: list[Message], label: str, on_its_own: bool = False) -> Asking[Reply]:
        try:
            return (yield from self._ask(messages, label, reuse=True, on_its_own=on_its_own))
        except OutOfRequests:
            return out_of_requests()

    def _ask(self, messages: list[Message], label: str, reuse: bool = False, on_its_own: bool = False) -> Asking[Reply]:
        dialect = dialect_of(self.conversation)
        settings = self.settings.on_their_own if on_its_own else self.settings.values
        request = {**settings, dialect.history_key: list(map(dialect.render, messages))}
        # Escaped to ASCII, as a lone surrogate can be sent in no other way.
        reply = yield Probe(
            to_text(self.wrapped(request), ensure_ascii=True, separators=(",", ":")).encode(), label, reuse
        )
        if reply.outcome != "rejected":
            return reply
        if _OUTPUT_RAN_OUT in reply.message:  # the history was read, and the model spent its few tokens on thinking
            return Reply("accepted", reply.status, reply.body)
        if re.search(r"(?i)use .?max_completion_tokens", reply.message) and self.settings.use_newer_limit():
            return (yield from self._ask(messages, label, reuse, on_its_own))
        return reply


def diagnoses_named(examination: Examination, clue: Clue) -> list[Diagnosis]:
    """Return what the rule that a provider's error names finds, or else suspects."""
    return [diagnosis for diagnosis in examination.run(Evidence(clue)) if diagnosis.named] if clue.rule else []
