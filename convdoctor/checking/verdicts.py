"""Reading and judging the conversations of many stores, on all cores, with the cache if there is one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct

from convdoctor.checking.evidence import Evidence, EvidenceFinder
from convdoctor.checking.examine import Examination
from convdoctor.checking.summary import drop_needless_prompts, summarise
from convdoctor.errors import ConvdoctorError, ConversationsNotChecked, NotUnderstood, UnrecognisedStore, not_checked
from convdoctor.journal.folders import stores_in_journals
from convdoctor.model.conversation import Conversation
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.reading.conversations import conversations
from convdoctor.reading.discovery import Search, Store, is_nearly_empty
from convdoctor.stores.addresses import address_of, is_url
from convdoctor.stores.inputs import Inputs, noting
from convdoctor.stores.view import View
from convdoctor.support.parallel import WORTH_WORKERS, spread

if TYPE_CHECKING:
    from convdoctor.checking.cache import Cache
    from convdoctor.checking.fit import Candidate
    from convdoctor.journal.history import LastRepair

Progress = Callable[[int, int], None]
"""It is called with the number of stores that are done, and the total."""


class Contender(Struct, frozen=True):
    """A conversation that a pasted error may be about. That is known only at the end, so it is judged both ways."""

    candidate: Candidate
    reports: dict[bool, ConversationReport]
    """Its report if the error is certainly its own, and if it is not."""


class _Share(Struct, frozen=True):
    """One worker's part of a store, or all of it."""

    store: Store
    repairs: Mapping[str, LastRepair]
    inputs: Inputs | None


class _Result(Struct, frozen=True):
    report: Report
    contenders: list[Contender]
    inputs: Inputs | None


class Verdicts:
    """Collects the report of one scan, from one search or from several in turn."""

    def __init__(self, view: View, progress: Progress | None, workers: int, prompts: bool, cache: Cache | None) -> None:
        self._view = view
        self._progress = progress
        self._workers = workers
        self._prompts = prompts
        self._cache = cache
        self.report = Report()
        self.stores_found = 0
        self.contenders: list[Contender] = []

    def add(self, search: Search) -> None:
        report = self.report
        report.absorb(
            Report(passed_over=search.passed_over, failures=search.failures, nearly_empty=search.nearly_empty)
        )
        report.git_ignored += search.git_ignored
        self.stores_found += len(search.stores)
        recalled = [self._recall(store) for store in search.stores]
        read = iter(self._read([store for store, known in zip(search.stores, recalled, strict=True) if not known]))
        for known in recalled:
            of_store = known or next(read)
            if self._cache and not self._prompts:
                drop_needless_prompts(of_store.conversations)
            report.absorb(of_store)

    @cached_property
    def _repairs(self) -> Mapping[str, Mapping[str, LastRepair]]:
        """This must follow the search, because the journal knows a database only once it has been reached."""
        from convdoctor.journal.history import last_repairs

        return last_repairs()

    @cached_property
    def _stores_in_journals(self) -> set[str]:
        return stores_in_journals()

    def _repairs_of(self, store: Store) -> Mapping[str, LastRepair]:
        """The journals of bulk repairs are large, so they are parsed only if one may be about this store."""
        if not self._stores_in_journals:
            return {}
        address = address_of(store.host.store)
        # A database may be in the journal under another URL.
        return self._repairs.get(address, {}) if is_url(address) or address in self._stores_in_journals else {}

    def _cache_for(self, store: Store) -> Cache | None:
        """What is said of a repaired store depends on the journal."""
        return None if self._repairs_of(store) else self._cache

    def _recall(self, store: Store) -> Report | None:
        cache = self._cache_for(store)
        return cache.recall(store) if cache else None

    def _read(self, stores: list[Store]) -> list[Report]:
        """Return the report of each store."""
        may_split = self._workers > 1 and len(stores) < WORTH_WORKERS  # Many stores keep the workers busy as they are.
        shares_by_store = [self._shares(store, may_split) for store in stores]
        shares = [share for of_store in shares_by_store for share in of_store]
        is_spread = self._workers > 1 and (len(shares) > len(stores) or len(shares) >= WORTH_WORKERS)
        scan_share = partial(
            _scan_share,
            evidence_finder=EvidenceFinder(None),  # One that has been used cannot be sent to a worker.
            prompts=self._cache.keeps_prompts if self._cache else self._prompts,
            view=self._view.fresh() if is_spread else self._view,
        )
        results: list[_Result] = []
        for result in spread(scan_share, shares, self._workers if is_spread else 1, least=2):
            results.append(result)
            self.contenders += result.contenders
            if self._progress:
                self._progress(len(results), len(shares))
        in_turn = iter(results)
        return [
            self._report_of(store, list(islice(in_turn, len(own))))
            for store, own in zip(stores, shares_by_store, strict=True)
        ]

    def _shares(self, store: Store, may_split: bool) -> list[_Share]:
        hosts = [store.host]
        if may_split and store.only is None:
            with suppress(ConvdoctorError):  # The scan proper reports it.
                hosts = list(store.host.split(self._view, self._workers))
            self._view.release()
        cache, repairs = self._cache_for(store), self._repairs_of(store)
        return [
            _Share(store._replace(host=host), repairs, cache.new_inputs(store) if cache else None) for host in hosts
        ]

    def _report_of(self, store: Store, results: Sequence[_Result]) -> Report:
        report = _joined([result.report for result in results])
        if store.host.options.fingerprints and report.findings:
            from convdoctor.checking.fingerprints import number_repeats

            number_repeats(report.conversations)
        if self._cache and (inputs := [result.inputs for result in results if result.inputs]):
            self._cache.remember(store.host, report, inputs)
        return report


def _joined(shares: list[Report]) -> Report:
    """Return the report of one store."""
    whole = Report()
    for share in shares:
        whole.absorb(share)
    whole.stores = int(all(share.stores for share in shares))
    whole.passed_over = min(whole.passed_over, 1)
    partial_refusals = [failure for failure in whole.failures if isinstance(failure, ConversationsNotChecked)]
    others = {str(failure): failure for failure in whole.failures if failure not in partial_refusals}
    whole.failures = list(others.values())
    if misread := [failure for failure in whole.failures if isinstance(failure, NotUnderstood)]:
        whole.conversations, whole.failures = [], [misread[0]]  # the verdicts rest on the same wrong guess
    elif partial_refusals:
        causes = {name: cause for refusal in partial_refusals for name, cause in refusal.causes.items()}
        whole.failures.append(not_checked(partial_refusals[0].place, causes, partial_refusals[0].next_step))
    return whole


def _scan_share(share: _Share, evidence_finder: EvidenceFinder, prompts: bool, view: View) -> _Result:
    store, host = share.store, share.store.host
    result = _Result(Report(), [], share.inputs)
    report = result.report
    shortlist = None
    if pasted := host.options.error:
        from convdoctor.checking.fit import Shortlist

        shortlist = Shortlist(host, evidence_finder.clue(pasted))

    def judged(conversation: Conversation, evidence: Evidence | None) -> ConversationReport:
        diagnoses = Examination(conversation, host.options, host.store, host.name).run(evidence)
        findings = [diagnosis.finding for diagnosis in diagnoses]
        if diagnoses and host.options.fingerprints:
            from convdoctor.checking.fingerprints import with_fingerprint

            findings = [with_fingerprint(conversation, diagnosis) for diagnosis in diagnoses]
        return summarise(host, conversation, findings, share.repairs.get(conversation.id), prompts)

    try:
        with noting(share.inputs):
            for conversation in conversations(view, host, store.only):
                report.conversations.append(judged(conversation, evidence_finder.evidence(host, conversation)))
                if shortlist and (candidate := shortlist.candidate(conversation)):
                    ways = (True, False) if candidate.fit else (True,)
                    supposed = {own: evidence_finder.supposing(host, conversation, pasted, own) for own in ways}
                    reports = {own: judged(conversation, supposed[own]) for own in ways}
                    result.contenders.append(Contender(candidate, reports))
                del conversation  # Otherwise two are in memory while the next is read.
        report.stores = 1
    except ConvdoctorError as error:
        if isinstance(error, UnrecognisedStore) and not store.named:
            report.passed_over = 1
            if is_nearly_empty(host.store):
                report.nearly_empty.append(host.store)
        else:
            report.failures.append(error)
    finally:
        view.release()
    return result
