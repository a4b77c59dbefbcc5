"""Building the transcript that `show` prints: what is sent, what is not, and each finding beside its part."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from convdoctor.checking.evidence import EvidenceFinder
from convdoctor.checking.examine import Examination
from convdoctor.checking.summary import summarise
from convdoctor.model.conversation import Conversation
from convdoctor.model.shown import ShownConversation, ToolUse
from convdoctor.options import Options
from convdoctor.reading.conversations import one_conversation
from convdoctor.rules.hints.sizes import shares
from convdoctor.rules.hints.turns import has_failed
from convdoctor.rules.size import estimate
from convdoctor.showing.entries import EntryMaker
from convdoctor.showing.timeline import Timeline, outside_window, shorthand
from convdoctor.stores.view import View

_SHOWN_WHOLE = 20
"""A wedged conversation of more messages opens around its first error."""


def read_for_showing(
    name: str, options: Options, last: int | None = None, around: str | None = None, full: bool = False
) -> ShownConversation:
    """Read a conversation for `show`.

    `options.unsent` adds the records that are not sent, and `full` keeps texts whole.
    """
    with View() as view:
        store, conversation = one_conversation(view, name, options)
        host = store.host
        evidence_finder = EvidenceFinder(options.error)
        diagnoses = Examination(conversation, host.options, host.store, host.name).run(
            evidence_finder.evidence(host, conversation), hints=True
        )
        timeline = Timeline(conversation, options.unsent)
        sought = timeline.index_of(around) if around is not None else None
        start, stop = timeline.span(last, sought)
        if not (last or full or options.unsent) and sought is None and stop - start > _SHOWN_WHOLE:
            errors = (diagnosis.subject for diagnosis in diagnoses if diagnosis.finding.severity == "error")
            start, stop = timeline.span(None, timeline.first_with(errors))
        maker = EntryMaker(timeline, diagnoses, full)
        entries = [maker.entry(timeline.rows[index], index == sought) for index in range(start, stop)]
        return ShownConversation(
            report=summarise(host, conversation, [diagnosis.finding for diagnosis in diagnoses]),
            host_version=options.host_version or conversation.about.host_version,
            bytes=estimate.request_bytes(conversation),
            tokens=estimate.tokens(conversation),
            shares=[(source, tokens) for source, tokens, _ in shares(conversation)],
            tools=_tool_uses(conversation),
            tools_listed=conversation.tools is not None,
            shorthand=shorthand(conversation),
            window=conversation.window,
            outside_window=len(outside_window(conversation)),
            compacted=conversation.about.compacted,
            entries=entries,
            earlier=start,
            later=len(timeline.rows) - stop,
            elsewhere=maker.remaining_findings(),
        )


def _tool_uses(conversation: Conversation) -> list[ToolUse]:
    """Count the uses of each tool over the whole live history, including what the window cuts off."""
    whole = replace(conversation, messages=conversation.whole) if conversation.whole else conversation
    calls = Counter(call.name for call in (*whole.parts("call"), *whole.parts("server_call")))
    failures = Counter(call.name for call, result in whole.pairing.result_of.items() if has_failed(result))
    offered = {tool.name: tool.description for tool in conversation.tools or ()}
    shown = {call.name: call.shown_name for call in {call.name: call for call in whole.parts("call")}.values()}
    names = sorted({*offered, *calls}, key=lambda name: (-calls[name], name))
    listed = conversation.tools is not None
    return [
        ToolUse(shown.get(n, n), calls[n], failures[n], n in offered if listed else None, offered.get(n, ""))
        for n in names
    ]
