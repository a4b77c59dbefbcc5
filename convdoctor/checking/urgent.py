"""Finding the conversation that a person who types `convdoctor` means."""

from __future__ import annotations

from typing import NamedTuple

from convdoctor.checking.scan import Progress, scan_found
from convdoctor.checking.summary import settle_those_left_behind
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.options import Options
from convdoctor.reading.activity import Activity
from convdoctor.reading.discovery import Search, find_stores
from convdoctor.reading.latest import is_here, started_from
from convdoctor.stores.view import View

_LOOKED_AT_FIRST = 12


class Urgent(NamedTuple):
    here: list[ConversationReport]
    """Those of this project that are failing or wedged."""
    elsewhere: list[ConversationReport]
    report: Report
    unread: int
    """The number of older stores that were not read, because the answer was found before them."""


def find_urgent(view: View, workers: int, progress: Progress | None = None) -> Urgent:
    """The conversation has nearly always just failed, so the newest stores are read first, one at a time."""
    search = find_stores(view, [], Options(), workers)
    stores = sorted(search.stores, key=lambda store: -(Activity(view, store.host).modified or 0))
    view.release()
    report = Report(failures=search.failures)
    batches = [*([store] for store in stores[:_LOOKED_AT_FIRST]), stores[_LOOKED_AT_FIRST:]]
    unread = len(stores)
    for batch in batches:
        part = scan_found(view, Search(batch), progress if len(batch) > 1 else None, workers)
        report.absorb(part)
        settle_those_left_behind(report.conversations)
        unread -= len(batch)
        if any(_is_meant(each) and each.is_failing and each.blames_history is not False for each in part.conversations):
            break
    troubled = [each for each in report.conversations if each.wedged or each.is_failing]
    here = [each for each in troubled if _is_meant(each)]
    # An old error about an account, or a subagent that has ended, is nothing to act on.
    others = [each for each in troubled if not _is_meant(each) and not each.secondary]
    return Urgent(here, [each for each in others if each.wedged or each.blames_history is not False], report, unread)


def _is_meant(conversation: ConversationReport) -> bool:
    return not conversation.secondary and (conversation.id in started_from() or is_here(conversation.project))
