"""Scanning stores. It changes none of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from convdoctor.checking.summary import settle_those_left_behind
from convdoctor.checking.verdicts import Contender, Progress, Verdicts
from convdoctor.errors import UnrecognisedStore, UsageError
from convdoctor.model.findings import Report
from convdoctor.options import Options
from convdoctor.reading.choices import check_options
from convdoctor.reading.discovery import Search, find_stores
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import is_stream, is_url, shown
from convdoctor.stores.view import View
from convdoctor.support.limits import MIB
from convdoctor.support.phrases import count

if TYPE_CHECKING:
    from convdoctor.checking.cache import Cache


def scan_stores(
    names: Sequence[str],
    options: Options,
    progress: Progress | None = None,
    workers: int = 1,
    prompts: bool = True,
    view: View | None = None,
    use_cache: bool = False,
    may_stop_early: bool = False,
) -> Report:
    """Scan the stores. One that cannot be read is added to the report's failures, and does not stop the rest.

    Without `prompts`, only a conversation with a finding or an error keeps its prompts, which halves a large report. If
    a `view` is given, it keeps the piped input and the passwords for the caller. With `may_stop_early`, a search of the
    agents' folders for a pasted error ends at the conversation that the error is about.
    """
    check_options(options)
    workers = 1 if any(map(is_stream, names)) else workers  # Only this process has what was piped in.
    cache = _cache_for(names, options, prompts) if use_cache else None
    with view or View() as view:
        verdicts = Verdicts(view, progress, workers, prompts, cache)
        if may_stop_early and options.error and not names and not options.conversation:
            from convdoctor.checking.urgent import search_for_error

            search_for_error(view, options, workers, verdicts)
        else:
            verdicts.add(find_stores(view, names, options, workers))
    if cache:
        cache.save()
    report = verdicts.report
    is_placed = not options.error or _place_error(report, verdicts.contenders, may_choose=not names)
    settle_those_left_behind(report.conversations)
    if not names:  # An agent creates a session's file before it has anything to write.
        report.nearly_empty.clear()
    if not (report.conversations or report.failures or options.pass_over or (options.since and verdicts.stores_found)):
        report.failures.append(nothing_found(names, report, options.has_layout))
    elif not is_placed and _must_be_placed(options.error or "", report):
        report.failures.append(whose_error())
    return report


def _must_be_placed(error: str, report: Report) -> bool:
    """An error about the account is about none of the conversations, and a wedged one is answer enough."""
    return read_error(error).history is not False and bool(report.conversations) and not report.wedged


def _cache_for(names: Sequence[str], options: Options, prompts: bool) -> Cache | None:
    """Open the cache, unless it cannot help or would take longer than the scan."""
    files = [name for name in names if not (is_url(name) or is_stream(name))]
    is_quick = all(map(os.path.isfile, files)) and (len(files) == 1 or sum(map(os.path.getsize, files)) < MIB)
    if (names and is_quick) or options.error or options.since or options.conversation:
        return None
    from convdoctor.checking.cache import Cache

    return Cache(files, prompts)


def _place_error(report: Report, contenders: list[Contender], may_choose: bool) -> bool:
    """Give the conversations that the pasted error fits their reports with it. False if it fits none."""
    from convdoctor.checking.fit import choose

    fitting = choose([contender.candidate for contender in contenders], may_choose)
    chosen = {c.candidate.key: c.reports[fitting[c.candidate.key]] for c in contenders if c.candidate.key in fitting}
    for rank, key in enumerate(fitting):
        chosen[key].error_rank = rank
    report.conversations = [chosen.get((c.store, c.id), c) for c in report.conversations]
    return bool(fitting)


def nothing_found(names: Sequence[str], search: Search | Report, has_layout: bool = False) -> UnrecognisedStore:
    if not names:
        return UnrecognisedStore(
            "", "No conversation was found in the folders where known hosts keep them", "Name a file or folder."
        )
    files = f" ({count(search.passed_over, 'file')} passed over)" if search.passed_over else ""
    advice = "Check the path, and with a layout also its where and deleted." if has_layout else "Check the path."
    if search.git_ignored:
        advice = "What git ignores was left out. To check such a path, name it."
    return UnrecognisedStore(", ".join(map(shown, names)), f"there is no conversation{files}", advice)


def whose_error() -> UsageError:
    cause = "there are several conversations, and the error does not say which one it is about"
    return UsageError("--error", cause, "Find its id with `convdoctor list`, and add --conversation ID.")
