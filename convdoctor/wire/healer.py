"""What becomes of one request on its way to the provider. It does no I/O: a driver carries out the steps."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from convdoctor.checking.loss_policy import LossPolicy, Withheld
from convdoctor.checking.witnessed import WitnessedRejections
from convdoctor.errors import UsageError
from convdoctor.model.providers import PROVIDERS
from convdoctor.options import Options
from convdoctor.replaying.dialogue import Tally
from convdoctor.replaying.replies import Reply
from convdoctor.wire import recalling
from convdoctor.wire.attempts import Attempts, Rejected, is_accepted, may_blame_history
from convdoctor.wire.digests import HistoryDigests
from convdoctor.wire.events import Account, CureEvent, EventKind
from convdoctor.wire.keeping import RejectedRequests, leave_evidence
from convdoctor.wire.memory import CureMemory, cure_of
from convdoctor.wire.recalling import Recalled
from convdoctor.wire.relay import Ending, Relay
from convdoctor.wire.requests import Outgoing, Request, Scope
from convdoctor.wire.responses import Response
from convdoctor.wire.searching import Searcher
from convdoctor.wire.setbacks import HopelessRequests, RejectedPrompts, has_new_attachments
from convdoctor.wire.steps import Steps, TakeTurn, compute
from convdoctor.wire.tracing import Origin, plain_ids
from convdoctor.wire.treating import Setting, treat
from convdoctor.wire.unread import unread_body_event, unread_route_event
from convdoctor.wire.versions import CuredFault, Treatment, Version

log = logging.getLogger("convdoctor")

_INTERRUPTED = "the retry met an outage or a rate limit"
_TOO_LATE = "the response had already begun. The next request will be cured"
_BYTES_A_MESSAGE = 300
"""Healing one message takes as much memory as healing this many more bytes of text."""


class Healer:
    """The options, and what is remembered from one request to the next."""

    def __init__(
        self,
        provider: str | None = None,
        bisect: bool = False,
        max_requests: int = 60,
        observe: bool = False,
        on_event: Callable[[CureEvent], None] | None = None,
        *,
        leaves_evidence: bool = False,
        save_rejected: str | None = None,
        on_account: Callable[[Account], None] | None = None,
    ) -> None:
        """With `leaves_evidence`, rejections are noted in the state folder for `scan` and `repair`."""
        if provider is not None and provider not in PROVIDERS:
            raise UsageError("--provider", f"{provider} is not known", f"Choose from {', '.join(PROVIDERS)}.")
        if max_requests < 1:
            raise UsageError("--max-requests", "must be at least 1")
        self.provider = provider
        self.max_requests = max_requests
        self.observe = observe
        self.policy = LossPolicy(bisect)
        self._on_event = on_event
        self.on_account = on_account
        self.witnessed = WitnessedRejections() if leaves_evidence else None
        self.rejected_requests = RejectedRequests(save_rejected) if save_rejected else None
        self.memory = CureMemory()
        self.searcher = Searcher() if bisect and not observe else None
        self.rejected_prompts = RejectedPrompts()
        self.hopeless = HopelessRequests()

    def exchange(self, request: Request) -> Steps[Ending]:
        relay = Relay()
        exchange = _Exchange(self, request, relay)
        response = None
        try:
            response = yield from exchange.run()
        finally:
            exchange.give_account(is_finished=response is not None)
        return relay.ending(response)

    def report_if_rejected(
        self, method: str, url: str, status: int, headers: Iterable[tuple[str, str]], upstream: str | None = None
    ) -> None:
        """Take note of the answer to a request that was passed on unread."""
        if event := unread_route_event(method, url, status):
            event = Origin.of(headers, upstream).mark(event)
            self.report(event)
            if self.on_account:
                self.on_account(Account(upstream, [event]))

    def report(self, event: CureEvent) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except Exception as error:
            log.warning("convdoctor: reporting a cure raised %s", type(error).__name__)


class _Exchange:
    """One request of a client, from the first send to the choice of the response that the client gets."""

    def __init__(self, healer: Healer, request: Request, relay: Relay) -> None:
        self._healer = healer
        self._request = request
        self._relay = relay
        self._digests: HistoryDigests | None = None
        self._recalled: Recalled | None = None
        self._requests_sent = 0
        self._events: list[CureEvent] = []
        self._first_answered: float | None = None
        self._saved_as: str | None = None

    def _report(self, event: CureEvent) -> None:
        self._events.append(self._request.origin.mark(replace(event, saved_as=self._saved_as)))
        self._healer.report(self._events[-1])

    def give_account(self, is_finished: bool) -> None:
        extra_requests = max(self._requests_sent - 1, 0)
        if extra_requests and not is_finished and not self._events:
            self._report(CureEvent("abandoned", None, None, None, None))
        if self._healer.on_account and (self._events or extra_requests):
            seconds = time.monotonic() - self._first_answered if self._first_answered else 0
            self._healer.on_account(Account(self._request.origin.upstream, self._events, extra_requests, seconds))

    @property
    def digests(self) -> HistoryDigests:
        assert self._digests is not None
        return self._digests

    @cached_property
    def _original(self) -> Version:
        return Version(self.digests.body.raw)

    @cached_property
    def _scope(self) -> Scope:
        return self._request.scope(self.digests.body)

    @cached_property
    def _setting(self) -> Setting:
        destination, healer = self._request.destination, self._healer
        dialect = self.digests.body.dialect_name
        options = Options(provider=healer.provider or destination.provider, model=self._scope.model, dialect=dialect)
        came_back = healer.rejected_prompts.came_back_with_more(self._scope, self.digests)
        return Setting(self.digests.body.path, options, replace(healer.policy, new_input_was_rejected=came_back))

    def run(self) -> Steps[Response]:
        """Handle the request. If the healer itself fails, the client gets what it would have got without it."""
        outgoing = Outgoing(self._request.body)
        try:
            yield from self._recall()
            if self._recalled and not self._recalled.cure.has_expired:
                outgoing = yield from self._outgoing(self._recalled.version)
        except Exception as error:
            self._recalled = None
            self._report_failure(error, None)
        self._requests_sent += 1
        response = first = yield from self._relay.ask(outgoing)
        self._first_answered = time.monotonic()
        try:
            response = (yield from self._heal(first)) or first
            if is_accepted(response.reply, self._healer.policy):
                yield from self._after_acceptance(response, first.reply)
            elif response is not first and response.reply.passing:
                self._report(self._uncured_event(first.reply, _INTERRUPTED))
        except Exception as error:
            self._report_failure(error, first.status)
        return response

    def _read_body(self) -> Steps[bool]:
        """Read the request's body if that has not been done. False means that it cannot be healed."""
        if self._digests is None:
            request = self._request
            # A small compressed body can be huge, so it is never unpacked on the event loop.
            body = yield from compute(request.read, request.size, is_quick=not request.encoding)
            self._digests = HistoryDigests(body) if body else None
        return self._digests is not None

    def _recall(self) -> Steps[None]:
        memory = self._healer.memory
        if not (memory and memory.may_know(self._request) and (yield from self._read_body())):
            return
        digests, size = self.digests, len(self.digests.body.raw)
        cure = yield from compute(partial(memory.recall, self._scope, digests), size, is_quick=True)
        if cure is None:
            self._digests = None  # an unpacked body is not held while the provider answers
            return
        if (yield from compute(partial(recalling.needs_rules, cure, digests), size, is_quick=True)):
            self._recalled = yield from compute(lambda: recalling.treated_again(cure, digests, self._setting), size)
        else:
            is_quick = not cure.splice.settings
            self._recalled = yield from compute(partial(recalling.spliced, cure, digests), size, is_quick)

    def _outgoing(self, version: Version) -> Steps[Outgoing]:
        if not version.faults:
            return Outgoing(self._request.body)
        return Outgoing((yield from self._packed(version.raw)), version)

    def _packed(self, raw: bytes) -> Steps[bytes]:
        request = self._request
        return (yield from compute(partial(request.packed, raw), len(raw))) if request.is_packed else raw

    def _retry(self, version: Version) -> Steps[Response | None]:
        return (yield from self._send_again((yield from self._outgoing(version))))

    def _send_again(self, outgoing: Outgoing) -> Steps[Response | None]:
        """If a retry does not get through, the client still gets the first rejection."""
        self._requests_sent += 1
        try:
            return (yield from self._relay.ask(outgoing))
        except Exception as error:
            log.debug("convdoctor: a retry raised %s", type(error).__name__)
            return None

    def _heal(self, first: Response) -> Steps[Response | None]:
        """Return the response that the client gets in place of the first, if there is one."""
        healer, reply = self._healer, first.reply
        # A remembered cure can also earn an error that seems to be about the settings.
        may_blame_cure = first.version is not None and reply.outcome == "rejected" and not reply.refusal
        if not (may_blame_history(reply, healer.policy) or may_blame_cure):
            return None
        if not (yield from self._read_body()):
            self._report(unread_body_event(reply.status))
            return None
        size = len(self.digests.body.raw)
        if healer.rejected_requests:
            self._saved_as = yield from compute(partial(healer.rejected_requests.save, self.digests.body.raw), size)
        if reason := healer.policy.why_not_healed(reply.clue):
            self._report(self._uncured_event(reply, reason))
            return None
        failed_before = partial(healer.hopeless.event_for, self._scope, self.digests, reply.signature)
        if event := (yield from compute(failed_before, size, is_quick=True)):
            self._report(event)
            return None
        yield from self._wait_for_turn()
        setting = yield from compute(lambda: self._setting, size, is_quick=True)
        setting = setting._replace(policy=setting.policy.after(reply.clue))
        rejected = Rejected(first.version or self._original, reply)
        if healer.observe:
            yield from compute(partial(self._observe, setting, rejected), size)
            return None
        attempts = self._attempts(setting, rejected)
        response = yield from self._try_everything(attempts)
        if response is not None and not may_blame_history(response.reply, healer.policy):
            return response
        why = _INTERRUPTED if attempts.was_interrupted else attempts.withheld or setting.policy.doubt
        event = self._uncured_event(response.reply if response else reply, why)
        if response is None and not attempts.was_interrupted:
            yield from compute(partial(self._after_failure, rejected, attempts.withheld, event), size)
        self._report(event)
        return response

    def _wait_for_turn(self) -> Steps[None]:
        turn = TakeTurn(len(self.digests.body.raw) + _BYTES_A_MESSAGE * len(self.digests.body.messages))
        self._digests = None  # a request that waits holds no more than the bytes that the client sent
        yield turn
        yield from self._read_body()

    def _attempts(self, setting: Setting, rejected: Rejected) -> Attempts:
        attempts = Attempts(setting, rejected, self._retry, self._healer.max_requests)
        if rejected.version.faults:
            attempts.offer_original(self._original)
        elif self._recalled:
            attempts.offer_expired_cure(self._recalled.version)
        return attempts

    def _try_everything(self, attempts: Attempts) -> Steps[Response | None]:
        # A search limits the length of each reply, and a token count refuses that setting.
        searcher = None if self._request.destination.counts_tokens else self._healer.searcher
        # Every other cure has failed for what an earlier search found, so those are not paid for again.
        if searcher and searcher.culprits and (response := (yield from self._search(searcher, attempts, True))):
            return response
        response = yield from attempts.run()
        if response or searcher is None or attempts.is_over:
            return response
        return (yield from self._search(searcher, attempts, False))

    def _search(self, searcher: Searcher, attempts: Attempts, only_known: bool) -> Steps[Response | None]:
        def send(raw: bytes, version: Version | None) -> Steps[Response | None]:
            body = yield from self._packed(raw)
            return (yield from self._send_again(Outgoing(body, version, is_probe=version is None)))

        tally = Tally(self._healer.max_requests, requests=self._requests_sent)
        return searcher.search(attempts, self._scope, self.digests.opening, tally, send, only_known)

    def _observe(self, setting: Setting, rejected: Rejected) -> None:
        treatment = Treatment(rejected.reply.clue, may_replace=True)
        treated = treat(rejected.version.raw, setting, treatment)
        for fault in treated.cured:
            self._report(self._event("observed", fault, rejected.reply.status))
        if not treated.cured:
            event = self._uncured_event(rejected.reply, treated.withheld)
            self._report(event if treated.withheld else replace(event, event="observed", rule=None))
        self._leave_evidence(rejected.reply, ())

    def _after_failure(self, rejected: Rejected, withheld: Withheld | None, event: CureEvent) -> None:
        self._healer.hopeless.add(self._scope, self.digests, rejected.reply.signature, event)
        self._healer.rejected_prompts.add(self._scope, self.digests)
        # The cure may be as good as ever, if the fault is in a new attachment that could not be replaced yet.
        if self._recalled and withheld is None and not has_new_attachments(self._scope, self.digests):
            self._healer.memory.forget(self._recalled.cure)
        if withheld in (None, Withheld.TEXT):
            self._leave_evidence(rejected.reply, ())

    def _after_acceptance(self, response: Response, first: Reply) -> Steps[None]:
        healer = self._healer
        recalled = self._recalled
        version = response.version
        if recalled and (version is None or not version.remembered):
            healer.memory.forget(recalled.cure)
        if version is None:
            return
        if version.cured or (recalled and (recalled.has_grown or recalled.cure.has_expired)):
            yield from compute(partial(self._remember, version, first), len(version.raw))
        if not self._relay.can_deliver(response):
            self._report(self._uncured_event(first, _TOO_LATE))
            return
        events = [self._event("remembered", fault, None) for fault in _one_for_each_rule(version.remembered)]
        events += [self._event("cured", fault, first.status) for fault in version.cured]
        for event in dict.fromkeys(events):
            self._report(event)

    def _remember(self, version: Version, first: Reply) -> None:
        memory = self._healer.memory
        earlier = self._recalled.cure if self._recalled and version.remembered else None
        # A second rejection removes the doubt, and so does an error that names a fault.
        was_explained = any(fault.treatment and fault.treatment.clue.rule for fault in version.cured)
        may_be_outage = not first.clue.history and self._recalled is None and not was_explained
        if cure := cure_of(self._scope, self.digests.body, version, earlier, may_be_outage):
            if earlier and not version.cured:
                memory.forget(earlier)  # or a recurring fault would leave one cure for every turn
            memory.remember(cure)
        self._leave_evidence(None, version.cured)

    def _leave_evidence(self, first: Reply | None, faults: Sequence[CuredFault]) -> None:
        """Note what was rejected: the faults that were cured, or else what the first error names."""
        clues = {fault.rule: fault.treatment.clue._replace(rule=fault.rule) for fault in faults if fault.treatment}
        if first and first.clue.rule:
            clues.setdefault(first.clue.rule, first.clue)
        if self._healer.witnessed and clues and not self._request.destination.counts_tokens:
            leave_evidence(self._healer.witnessed, self._original.raw, self._setting, list(clues.values()))

    @property
    def _model(self) -> str | None:
        """The model's name, if it is safe to log. A client can put anything there, and events hold no content."""
        model = self._scope.model
        return model if model and re.fullmatch(r"[\w.:/@\[\]+-]{1,200}", model) else None

    def _event(self, kind: EventKind, fault: CuredFault, status: int | None) -> CureEvent:
        return CureEvent(kind, fault.rule, fault.position, self._model, status, fault.lost, call_ids=fault.call_ids)

    def _uncured_event(self, reply: Reply, why: Withheld | str | None) -> CureEvent:
        reason = why.value if isinstance(why, Withheld) else why
        return CureEvent("uncured", reply.clue.rule, reply.clue.position, self._model, reply.status, reason=reason)

    def _report_failure(self, error: Exception, status: int | None) -> None:
        """Report an internal error without its text, which may quote the conversation."""
        log.debug("convdoctor: the healer raised %s", type(error).__name__)
        self._report(CureEvent("failed", None, None, None, status))


def _one_for_each_rule(faults: Sequence[CuredFault]) -> list[CuredFault]:
    joined: dict[object, CuredFault] = {}
    for fault in faults:
        earlier = joined.get((fault.rule, fault.lost), fault)
        joined[fault.rule, fault.lost] = fault._replace(
            position=None, call_ids=plain_ids(earlier.call_ids + fault.call_ids)
        )
    return list(joined.values())
