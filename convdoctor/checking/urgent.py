"""Finding the conversation that has just failed, without reading all the others."""

from __future__ import annotations

from typing import NamedTuple

from convdoctor.checking.cache import Cache
from convdoctor.checking.fit import Fit
from convdoctor.checking.summary import settle_those_left_behind
from convdoctor.checking.verdicts import Contender, Progress, Verdicts
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.options import Options
from convdoctor.reading.latest import is_here, started_from
from convdoctor.reading.likeliest import likeliest_first
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.view import View


class Urgent(NamedTuple):
    here: list[ConversationReport]
    """Those of this project that are failing or wedged."""
    elsewhere: list[ConversationReport]
    report: Report


def find_urgent(view: View, workers: int, progress: Progress | None = None) -> Urgent:
    """Find the conversation that a person who types `convdoctor` means."""
    cache = Cache([], prompts=False)
    verdicts = Verdicts(view, progress, workers, prompts=False, cache=cache)
    report = verdicts.report
    for stage in likeliest_first(view, Options(fingerprints=False), workers):
        verdicts.add(stage.search)
        report.not_read = stage.files_left
        settle_those_left_behind(report.conversations)
        failing = [each for each in report.conversations if _fails_on_history(each) and _is_meant(each)]
        # Whether an agent still has to reload depends on the project's later conversations.
        if any(stage.has_all_of_this_project or not each.needs_reload for each in failing):
            break
    if not report.not_read:
        cache.save()
    troubled = [each for each in report.conversations if each.wedged or each.is_failing]
    here = [each for each in troubled if _is_meant(each)]
    # An old error about an account, or a subagent that has ended, is nothing to act on.
    others = [each for each in troubled if not _is_meant(each) and not each.secondary]
    return Urgent(here, [each for each in others if each.wedged or each.blames_history is not False], report)


def _fails_on_history(conversation: ConversationReport) -> bool:
    return conversation.is_failing and conversation.blames_history is not False


def _is_meant(conversation: ConversationReport) -> bool:
    return not conversation.secondary and (conversation.id in started_from() or is_here(conversation.project))


def search_for_error(view: View, options: Options, workers: int, verdicts: Verdicts) -> bool:
    """Add stores to `verdicts` until one has the pasted error. Return whether any store was found."""
    # An id that the error quotes is proof, and may lie in a conversation that has recorded nothing.
    is_alike_enough = not read_error(options.error or "").ids
    has_stores = False
    for stage in likeliest_first(view, options, workers):
        verdicts.add(stage.search)
        verdicts.report.not_read = stage.files_left
        has_stores = has_stores or bool(stage.search.stores)
        if stage.has_all_of_this_project:
            least = Fit.RECORDED_ALIKE if is_alike_enough else Fit.CERTAIN
            if any(contender.candidate.fit >= least for contender in verdicts.contenders):
                break
        elif any(map(_leaves_no_doubt, verdicts.contenders)):
            break
    return has_stores


def _leaves_no_doubt(contender: Contender) -> bool:
    report = contender.reports[True]
    is_waiting = report.needs_reload or report.after_repair == "not-retried"
    return contender.candidate.fit == Fit.CERTAIN and _is_meant(report) and not is_waiting
