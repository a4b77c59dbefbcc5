"""Scanning stores. It changes nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from convdoctor.checking.evidence import Evidence, EvidenceFinder
from convdoctor.checking.examine import Examination
from convdoctor.checking.fingerprints import number_repeats, with_fingerprint
from convdoctor.checking.fit import Candidate, Shortlist, choose
from convdoctor.checking.summary import settle_those_left_behind, summarise
from convdoctor.errors import (
    ConvdoctorError,
    ConversationsNotChecked,
    NotUnderstood,
    UnrecognisedStore,
    UsageError,
    not_checked,
)
from convdoctor.journal.folders import runs_folder
from convdoctor.model.conversation import Conversation
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.options import Options
from convdoctor.reading.choices import check_options
from convdoctor.reading.conversations import conversations
from convdoctor.reading.discovery import Search, Store, find_stores, is_nearly_empty
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import address_of, is_stream, shown
from convdoctor.stores.view import View
from convdoctor.support.parallel import WORTH_WORKERS, spread
from convdoctor.support.phrases import count

if TYPE_CHECKING:
    from convdoctor.journal.history import LastRepair

Progress = Callable[[int, int], None]
"""It is called with the number of stores that are done, and the total."""


class _Contender(NamedTuple):
    """A conversation that a pasted error may be about. That is known only at the end, so it is judged both ways."""

    candidate: Candidate
    reports: dict[bool, ConversationReport]
    """Its report if the error is certainly its own, and if it is not."""


def scan_stores(
    names: Sequence[str],
    options: Options,
    progress: Progress | None = None,
    workers: int = 1,
    prompts: bool = True,
    view: View | None = None,
) -> Report:
    """Scan the stores. One that cannot be read is added to the report's failures, and does not stop the rest.

    Without `prompts`, only a conversation with a finding or an error keeps its prompts, which halves a large report. If
    a `view` is given, it keeps the piped input and the passwords for the caller.
    """
    check_options(options)
    with view or View() as view:
        search = find_stores(view, names, options, workers)
        # Only this view has what was piped in.
        workers = 1 if any(map(is_stream, names)) else workers
        report, contenders = _scan_all(view, search, progress, workers, prompts)
    is_placed = not options.error or _place_error(report, contenders, may_choose=not names)
    settle_those_left_behind(report.conversations)
    is_placed = is_placed or read_error(options.error or "").history is False  # It is about none of them.
    search.passed_over = report.passed_over
    if not (report.conversations or report.failures or options.pass_over or (options.since and search.stores)):
        report.failures.append(nothing_found(names, search))
    elif not is_placed and report.conversations and not report.wedged:
        report.failures.append(whose_error())
    return report


def scan_found(view: View, search: Search, progress: Progress | None, workers: int) -> Report:
    """Scan stores that were found without a pasted error."""
    return _scan_all(view, search, progress, workers, prompts=False)[0]


def _scan_all(
    view: View, search: Search, progress: Progress | None, workers: int, prompts: bool
) -> tuple[Report, list[_Contender]]:
    report = Report(passed_over=search.passed_over, failures=search.failures, nearly_empty=search.nearly_empty)
    report.git_ignored = search.git_ignored
    shares = _shares(view, search.stores, workers)
    is_spread = workers > 1 and (len(shares) > len(search.stores) or len(shares) >= WORTH_WORKERS)
    scan_one = partial(
        _scan_store,
        evidence_finder=EvidenceFinder(None),
        repairs=_last_repairs(),
        prompts=prompts,
        view=view.fresh() if is_spread else view,
    )
    contenders: list[_Contender] = []
    parts: list[Report] = []
    for part, more in spread(scan_one, shares, workers if is_spread else 1, least=2):
        parts.append(part)
        contenders += more
        if progress:
            progress(len(parts), len(shares))
    for _, of_store in groupby(zip(shares, parts, strict=True), lambda pair: (pair[0].host.store, pair[0].host.name)):
        report.absorb(_joined([part for _, part in of_store]))
    return report, contenders


def _last_repairs() -> Mapping[str, Mapping[str, LastRepair]]:
    if not os.path.exists(runs_folder()):
        return {}
    from convdoctor.journal.history import last_repairs

    return last_repairs()


def _shares(view: View, stores: list[Store], workers: int) -> list[Store]:
    """Return the stores, with each large one divided among the workers. Many stores keep them busy as they are."""
    if workers < 2 or len(stores) >= WORTH_WORKERS:
        return stores
    shares: list[Store] = []
    for store in stores:
        try:
            hosts = store.host.split(view, workers) if store.only is None else [store.host]
        except ConvdoctorError:  # the scan proper reports it
            hosts = [store.host]
        shares += [store._replace(host=host) for host in hosts]
    view.release()
    return shares


def _place_error(report: Report, contenders: list[_Contender], may_choose: bool) -> bool:
    """Give the conversations that the pasted error fits their reports with it. False if it fits none."""
    fitting = choose([contender.candidate for contender in contenders], may_choose)
    chosen = {c.candidate.key: c.reports[fitting[c.candidate.key]] for c in contenders if c.candidate.key in fitting}
    for rank, key in enumerate(fitting):
        chosen[key].error_rank = rank
    report.conversations = [chosen.get((c.store, c.id), c) for c in report.conversations]
    return bool(fitting)


def _joined(shares: list[Report]) -> Report:
    """Return the report of one store."""
    whole = Report()
    for share in shares:
        whole.absorb(share)
    number_repeats(whole.conversations)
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


def _scan_store(
    store: Store,
    evidence_finder: EvidenceFinder,
    repairs: Mapping[str, Mapping[str, LastRepair]],
    prompts: bool,
    view: View,
) -> tuple[Report, list[_Contender]]:
    host = store.host
    report = Report()
    contenders = []
    repaired = repairs.get(address_of(host.store), {}) if repairs else {}
    shortlist = Shortlist(host, evidence_finder.clue(pasted)) if (pasted := host.options.error) else None

    def judged(conversation: Conversation, evidence: Evidence | None) -> ConversationReport:
        diagnoses = Examination(conversation, host.options, host.store, host.name).run(evidence)
        findings = [with_fingerprint(conversation, d) if host.options.fingerprints else d.finding for d in diagnoses]
        return summarise(host, conversation, findings, repaired.get(conversation.id), prompts)

    try:
        for conversation in conversations(view, host, store.only):
            report.conversations.append(judged(conversation, evidence_finder.evidence(host, conversation)))
            if shortlist and (candidate := shortlist.candidate(conversation)):
                ways = (True, False) if candidate.fit else (True,)
                supposed = {own: evidence_finder.supposing(host, conversation, pasted, own) for own in ways}
                contenders.append(_Contender(candidate, {own: judged(conversation, supposed[own]) for own in ways}))
            del conversation  # or two are in memory while the next is read
        report.stores = 1
    except ConvdoctorError as error:
        if isinstance(error, UnrecognisedStore) and not store.named:
            report.passed_over = 1
            if is_nearly_empty(store.host.store):
                report.nearly_empty.append(store.host.store)
        else:
            report.failures.append(error)
    finally:
        view.release()
    return report, contenders


def nothing_found(names: Sequence[str], search: Search) -> UnrecognisedStore:
    if not names:
        return UnrecognisedStore(
            "", "No conversation was found in the folders where known hosts keep them", "Name a file or folder."
        )
    files = f" ({count(search.passed_over, 'file')} passed over)" if search.passed_over else ""
    advice = (
        "What git ignores was left out. To check such a path, name it." if search.git_ignored else "Check the path."
    )
    return UnrecognisedStore(", ".join(map(shown, names)), f"there is no conversation{files}", advice)


def whose_error() -> UsageError:
    cause = "there are several conversations, and the error does not say which one it is about"
    return UsageError("--error", cause, "Find its id with `convdoctor list`, and add --conversation ID.")
