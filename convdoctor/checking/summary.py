"""What a report says of a conversation besides its findings."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.model.findings import AfterRepair, ConversationReport, Finding
from convdoctor.model.messages import Message
from convdoctor.model.prompts import is_boilerplate
from convdoctor.model.times import is_zoneless, moment
from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.recorded import NOT_RETRIED, UNEXPLAINED

if TYPE_CHECKING:
    from convdoctor.journal.history import LastRepair

_PROMPT_LENGTH = 200


def summarise(
    host: Host,
    conversation: Conversation,
    findings: list[Finding],
    repair: LastRepair | None = None,
    prompts: bool = True,
) -> ConversationReport:
    messages, about = conversation.whole or conversation.messages, conversation.about
    replies = (m.time for m in reversed(messages) if m.role == "assistant")
    rejection = about.rejection
    updated = about.updated or (messages[-1].time if messages else None)
    report = ConversationReport(
        store=host.store,
        host=host.name,
        id=conversation.id,
        findings=findings,
        messages=len(conversation.messages),
        model=conversation.model and sys.intern(conversation.model),
        provider=conversation.target.provider,
        resold=conversation.resold,
        dialect=conversation.dialect,
        project=about.project,
        owner=about.owner,
        secondary=about.secondary,
        guessed=about.guessed,
        read_only=conversation.behaviour.read_only,
        updated=moment(updated),
        last_worked=moment(about.last_worked or next(replies, None)),
        config=host.options.config_file,
    )
    if rejection:
        report.last_error = rejection.text
        report.blames_history = read_error(rejection.text).history
        report.failing_since = moment(rejection.since)
        report.failed_turns = rejection.failures
    if findings or rejection:
        report.reload_command = host.reloading(conversation.id)
        report.resume_command = list(host.resume_command(conversation) or ()) or None
    if prompts or findings or rejection:
        report.has_zoneless_times = is_zoneless(updated)
        report.first_prompt = (about.first_prompt or "")[:_PROMPT_LENGTH] or _prompt_in(messages, iter)
        report.last_prompt = _prompt_in(messages, reversed)
    _add_what_followed(report, host, conversation, repair)
    return report


def drop_needless_prompts(reports: Iterable[ConversationReport]) -> None:
    """Make these reports what `summarise` gives without `prompts`."""
    for report in reports:
        if not (report.findings or report.last_error):
            report.has_zoneless_times = False
            report.first_prompt = report.last_prompt = None


def _add_what_followed(
    report: ConversationReport, host: Host, conversation: Conversation, repair: LastRepair | None
) -> None:
    if repair:
        report.after_repair = _after(repair, conversation, report)
        report.needs_reload = not host.rereads_store and _needs_reload(repair, report)
        if report.needs_reload:  # That is the explanation.
            report.findings = [finding for finding in report.findings if finding.rule != UNEXPLAINED.name]
    elif report.last_error and not report.wedged and any(each.rule == NOT_RETRIED.name for each in report.findings):
        report.after_repair = "not-retried"


def _prompt_in(messages: Sequence[Message], order: Callable[[Sequence[Any]], Iterable[Any]]) -> str | None:
    for message in order(messages):
        if message.role == "user":
            for part in order(message.parts):
                if part.kind == "text" and part.slot and not part.blank and not is_boilerplate(text := part.text):
                    return str(text[:_PROMPT_LENGTH])
    return None


def _needs_reload(repair: LastRepair, report: ConversationReport) -> bool:
    """The store no longer has the fault that the error names, and no reply has come since that was repaired."""
    has_worked = report.last_worked is not None and report.last_worked > repair.time
    if report.wedged or not report.is_failing or has_worked:
        return False
    named = read_error(report.last_error or "").rule
    return any(
        rule == named or named in rules_by_name()[rule].reported_as for rule in repair.rules if rule in rules_by_name()
    )


def settle_those_left_behind(conversations: Sequence[ConversationReport]) -> None:
    """A repaired conversation waits for no reload once a later one of its project has worked, as a fork of it does."""
    for stale in (each for each in conversations if each.needs_reload and each.updated and each.project):
        siblings = (each for each in conversations if (each.host, each.project) == (stale.host, stale.project))
        if any(each.last_worked and stale.updated and each.last_worked > stale.updated for each in siblings):
            stale.needs_reload = False
            stale.after_repair = "not-retried"


def _after(repair: LastRepair, conversation: Conversation, report: ConversationReport) -> AfterRepair | None:
    later = set(conversation.stored_parts[repair.parts :])
    messages = conversation.whole or conversation.messages
    replied = any(m.role == "assistant" and not later.isdisjoint(m.parts) for m in messages) if later else False
    # A host that trims or compacts has no more parts than before, so the times count too.
    replied = replied or bool(report.last_worked and report.last_worked > repair.time)
    is_spent = any(finding.rule == NOT_RETRIED.name for finding in report.findings)
    if report.wedged or (report.last_error and not is_spent and report.blames_history is not False):
        moved_on = later or replied or (report.updated and report.updated > repair.time)
        return "wedged-again" if moved_on or repair.was_whole else None
    return "resumed" if replied and not is_spent else "not-retried"
