"""Finding the conversation that has just failed, without reading all the others."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from convdoctor.checking.cache import Cache
from convdoctor.checking.fit import Fit
from convdoctor.checking.summary import settle_those_left_behind
from convdoctor.checking.verdicts import Progress, Verdicts
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.options import Options
from convdoctor.output.conversations import by_urgency
from convdoctor.reading.latest import is_of_this_project, started_from
from convdoctor.reading.likeliest import LikeliestFirst, Stage
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.view import View

_RECENT = timedelta(days=1)
"""A failure that is older may have been abandoned, and must not hide one that has just happened."""


class Urgent(NamedTuple):
    here: list[ConversationReport]
    """Those of this project that are failing or wedged, the most urgent first."""
    elsewhere: list[ConversationReport]
    report: Report


def find_urgent(view: View, workers: int, progress: Progress | None = None) -> Urgent:
    """Find the conversation that a person who types `convdoctor` means."""
    cache = Cache([], prompts=False)
    verdicts = Verdicts(view, progress, workers, prompts=False, cache=cache)
    report = verdicts.report

    def answers(stage: Stage) -> list[ConversationReport]:
        settle_those_left_behind(report.conversations)
        failing = [each for each in report.conversations if _fails_on_history(each) and _is_meant(each)]
        # Whether an agent still has to reload depends on the project's later conversations.
        return [each for each in failing if stage.has_all_of_this_project or not each.needs_reload]

    _search(LikeliestFirst(view, Options(fingerprints=False), workers), verdicts, answers)
    settle_those_left_behind(report.conversations)
    if not report.not_read:
        cache.save()
    troubled = by_urgency([each for each in report.conversations if each.wedged or each.is_failing])
    troubled.sort(key=lambda each: not is_recent(each))
    here = _latest_failure_first([each for each in troubled if _is_meant(each)])
    # An old error about an account, or a subagent that has ended, is nothing to act on.
    elsewhere = [each for each in troubled if not _is_meant(each) and not each.secondary and _needs_a_cure(each)]
    if elsewhere:
        here = [each for each in here if _needs_a_cure(each) or is_recent(each)]
    return Urgent(here, elsewhere, report)


def _latest_failure_first(conversations: list[ConversationReport]) -> list[ConversationReport]:
    """The user means the turn that has just failed, even if an older conversation has a clearer fault."""
    failing = [each for each in conversations if each.is_failing and each.updated and is_recent(each)]
    latest = max(failing, key=lambda each: each.updated.timestamp() if each.updated else 0, default=None)
    return sorted(conversations, key=lambda each: each is not latest)


def search_for_error(view: View, options: Options, workers: int, verdicts: Verdicts) -> None:
    """Add stores to `verdicts` until one has the pasted error."""
    # An id that the error quotes is proof, and may lie in a conversation that has recorded nothing.
    least_fit = Fit.CERTAIN if read_error(options.error or "").ids else Fit.RECORDED_ALIKE

    def answers(stage: Stage) -> list[ConversationReport]:
        if stage.has_all_of_this_project:
            return [each.reports[True] for each in verdicts.contenders if each.candidate.fit >= least_fit]
        certain = [each.reports[True] for each in verdicts.contenders if each.candidate.fit == Fit.CERTAIN]
        return [each for each in certain if _is_meant(each) and not each.after_repair]

    _search(LikeliestFirst(view, options, workers), verdicts, answers)


def _search(stores: LikeliestFirst, verdicts: Verdicts, answers: Callable[[Stage], list[ConversationReport]]) -> None:
    for stage in stores.stages():
        verdicts.add(stage.search)
        if found := answers(stage):
            if times := [each.updated.timestamp() for each in found if each.updated]:
                verdicts.add(stores.rivals(max(times)))
            break
    verdicts.report.not_read = stores.files_left


def is_recent(conversation: ConversationReport) -> bool:
    """Go by the conversation's own time, since a copy or a touch changes its file's."""
    return conversation.updated is None or datetime.now(UTC) - conversation.updated < _RECENT


def _fails_on_history(conversation: ConversationReport) -> bool:
    return conversation.is_failing and conversation.blames_history is not False


def _needs_a_cure(conversation: ConversationReport) -> bool:
    return conversation.wedged or conversation.blames_history is not False


def _is_meant(conversation: ConversationReport) -> bool:
    is_of_this_shell = conversation.id in started_from()
    return not conversation.secondary and (is_of_this_shell or is_of_this_project(conversation.project))
