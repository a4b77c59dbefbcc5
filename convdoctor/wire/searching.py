"""The search of `repair --replay`, run on a request body whose retries are the client's real request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from convdoctor.checking.evidence import Evidence
from convdoctor.checking.examine import Diagnosis
from convdoctor.checking.loss_policy import Withheld
from convdoctor.dialects.variants import dialect_of
from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.repairing.planning import Policy
from convdoctor.repairing.single import plan_for_body
from convdoctor.replaying.bisect import Culprit, Search
from convdoctor.replaying.culprits import cures_of
from convdoctor.replaying.cure import Attempt, Cure, NoVerdict
from convdoctor.replaying.dialogue import Asking, OutOfRequests, Probe, Tally
from convdoctor.replaying.probes import Piece
from convdoctor.replaying.replies import Reply, out_of_requests
from convdoctor.replaying.settings import LEAST_OUTPUT, Settings
from convdoctor.replaying.trial import Trial, Verdict
from convdoctor.rules.rule import Clue
from convdoctor.rules.size.context import CONTEXT
from convdoctor.syntax.jsontext import loads
from convdoctor.wire.attempts import Attempts, Rejected
from convdoctor.wire.known_culprits import KnownCulprits
from convdoctor.wire.requests import Scope
from convdoctor.wire.responses import Response
from convdoctor.wire.setbacks import Recent
from convdoctor.wire.steps import Steps, compute
from convdoctor.wire.treating import Setting, cured_faults, planned_body
from convdoctor.wire.versions import Version

_ASSUMED = Reply("accepted", None, "")
"""Stands in for the reply to the one-message request, which is sent only before a search."""
_IN_VAIN_SECONDS = 24 * 3600
"""A search costs too much to be repeated on every turn of a conversation in which it found nothing."""

SendProbe = Callable[[bytes, Version | None], Steps[Response | None]]
"""Sends a body. It is given a version only if the body is the client's real request."""


class LiveTrial(Trial):
    def __init__(self, conversation: Conversation, search: LiveSearch) -> None:
        super().__init__(conversation, search.tally)
        self._body = planned_body(search.plan)
        self._path = search.path
        self._heard = search.heard_replies

    @cached_property
    def _request(self) -> Json:
        """The request without its history."""
        request = loads(self._body)
        del dig(request, self._path[:-1])[self._path[-1]]
        return request

    @cached_property
    def settings(self) -> Settings:
        """A stream is left after its first output, so it needs no limit on output, which some servers refuse."""
        settings, own = Settings(self.conversation), dig(self._request, self._path[:-1])
        streams = bool(own.get("stream"))
        limit = dialect_of(self.conversation).output_limit
        only_own = streams or limit
        settings.values = {k: v for k, v in settings.values.items() if k in own or not (only_own or k == "model")}
        if len(limit) == 1:
            settings.values[str(limit[0])] = LEAST_OUTPUT
        elif limit:
            settings.values[str(limit[0])] = {**(own.get(limit[0]) or {}), limit[1]: LEAST_OUTPUT}
        settings.values |= {key: own[key] for key in ("stream", "anthropic_version") if key in own}
        return settings

    def clue(self, reply: Reply) -> Clue:
        return reply.clue

    def wrapped(self, request: dict[str, Json]) -> dict[str, Json]:
        return {**self._request, str(self._path[0]): request} if len(self._path) > 1 else request

    def judge(self) -> Asking[Verdict]:
        if self._body not in self._heard:
            try:
                self._heard[self._body] = yield Probe(self._body, "the healed request", real=True)
            except OutOfRequests:
                return Verdict(out_of_requests())
        reply = self._heard[self._body]
        return Verdict(reply.as_rejection() if reply.doubtful else reply, _ASSUMED)

    def start_search(self, verdict: Verdict) -> Asking[Search | None]:
        """Probes differ from the real request in their settings, so the whole history must fail as a probe too."""
        probed = yield from super().judge()
        search = yield from super().start_search(probed)
        verdict.bisection = probed.bisection
        return search


class LiveSearch(Cure):
    """The last resort under `--bisect`. It is the only cure that may remove text."""

    def __init__(
        self, rejected: Rejected, setting: Setting, tally: Tally, known: Callable[[Piece], str | None], may_search: bool
    ) -> None:
        """`known` gives what an earlier search found out about a piece. Without `may_search`, only that is used."""
        self._start = rejected.version
        self._known: Callable[[Piece], str | None] | None = known
        self._policy = replace(setting.policy, is_last_resort=True)
        self.path: JsonPath = setting.path
        self.heard_replies = {rejected.version.raw: rejected.reply}
        self.withheld: Withheld | None = None
        # The rules' own fixes have been tried already, so the plan starts with no change.
        no_fixes, evidence = Policy(allowed_fixes=lambda *_: ()), Evidence(rejected.reply.clue)
        plan = plan_for_body(rejected.version.raw, setting.path, setting.options, evidence, no_fixes)
        plan.policy = Policy(allowed_fixes=self._allowed_fixes)
        super().__init__(plan, plan.cases[0], tally)
        self.levels = ()  # the healer has tried the fallbacks already
        self.untried_levels.clear()
        self.strategies = [self._try_known_culprits]
        if may_search:
            self.strategies += [self.try_named_rule, self._try_new_search]
        self._asking = self.run()

    def _allowed_fixes(self, conversation: Conversation, diagnosis: Diagnosis) -> Sequence[Fix]:
        fixes = self._policy.sort_fixes(conversation, diagnosis)
        if not fixes.allowed:
            self.withheld = fixes.withheld or self.withheld
        return fixes.allowed

    def next_probe(self, reply: Reply | None) -> Probe | None:
        """Take the reply to the last probe, and return the next one to send. None means that the search is over."""
        try:
            probe = next(self._asking) if reply is None else self._asking.send(self.tally.judged(reply))
            while self.tally.is_spent:
                probe = self._asking.throw(OutOfRequests())
        except (StopIteration, NoVerdict, UsageError):  # the last is for a request that cannot be probed
            return None
        return probe

    def version_of(self, probe: Probe) -> Version:
        """Describe a probe that is the client's real request."""
        return self._start.with_cures(probe.body, cured_faults(self.plan, None))

    def trial_of(self, conversation: Conversation) -> Trial:
        return LiveTrial(conversation, self)

    def give_up(self, verdict: Verdict) -> None:
        """Do nothing, since the client gets the provider's own rejection."""

    def _try_new_search(self, verdict: Verdict) -> Asking[Verdict | None]:
        """No single record is to blame for an overflow, so a search could only remove text in vain."""
        if verdict.reply.clue.rule == CONTEXT.name:
            return None
        return (yield from self.try_search(verdict))

    def _try_known_culprits(self, verdict: Verdict) -> Asking[Verdict | None]:
        known = self._known
        self._known = None
        if known is None:
            return None
        probes = self.trial.probes
        pieces = probes.pieces(0, len(probes.messages))
        found = [(Culprit(piece, verdict.reply), rule) for piece in pieces if (rule := known(piece)) is not None]
        if not found:
            return None
        return (yield from self.try_each([Attempt(partial(cures_of, self.trial.conversation, found))]))


class Searcher:
    """Runs the searches of one healer, and remembers what they found and where they were in vain."""

    def __init__(self) -> None:
        self.culprits = KnownCulprits()
        self._in_vain: Recent[bool] = Recent(_IN_VAIN_SECONDS)

    def search(
        self, attempts: Attempts, scope: Scope, conversation: bytes, tally: Tally, send: SendProbe, only_known: bool
    ) -> Steps[Response | None]:
        """Carry on from the attempts, and return the response that the client gets, if there is one."""
        rejected, size = attempts.furthest, len(attempts.furthest.version.raw)
        key = (scope, conversation, rejected.reply.signature)
        may_search = not only_known and not self._in_vain.get(key)
        known = partial(self.culprits.rule_for, scope)
        search = yield from compute(partial(LiveSearch, rejected, attempts.setting, tally, known, may_search), size)
        reply: Reply | None = None
        last_real: Response | None = None
        while probe := (yield from compute(partial(search.next_probe, reply), size)):
            response = yield from send(probe.body, search.version_of(probe) if probe.real else None)
            tally.requests += 1
            if response is None:
                attempts.interrupt()
                return None
            reply = response.reply
            if probe.real:
                last_real = response
        if last_real and last_real.reply.outcome == "accepted":
            if may_search:
                yield from compute(partial(self.culprits.add, scope, search.culprits_cured), size)
            return last_real
        if reply and reply.passing and not reply.doubtful:  # a rate limit or an outage
            attempts.interrupt()
            return last_real if last_real and last_real.reply is reply else None
        attempts.withheld = search.withheld or attempts.withheld
        if may_search and search.withheld is not Withheld.NEW_INPUT:
            self._in_vain.put(key, True)
        return None
