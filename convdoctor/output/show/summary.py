"""What comes before and after the messages: the verdict, the facts, the tools and the findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from convdoctor.errors import HEAL_ON_THE_WIRE
from convdoctor.model.findings import ConversationReport, Finding
from convdoctor.model.records import Location
from convdoctor.model.shown import ShownConversation, ToolUse
from convdoctor.output.lines import COMMAND, PATH, SEVERITY_STYLES, Line, Span, command_line
from convdoctor.output.scan import DRY_RUN_HEADING, MOST_MESSAGES_REHEARSED, Rehearsal
from convdoctor.output.text import fix_sentence
from convdoctor.stores.addresses import is_stream
from convdoctor.support.phrases import count, from_home, shortened, size, when

_LISTED_FINDINGS = 12
_NAME_COLUMN = 36


def head_lines(transcript: ShownConversation, full: bool) -> Iterator[Line]:
    report = transcript.report
    host = f"{report.host} {transcript.host_version or ''}".rstrip()
    yield [_verdict(report), "  ", (report.id, "bold"), f"  {host}" if host != report.id else ""]
    for label, value in _facts(transcript):
        if value:
            yield [(f"  {label:<9}", "dim"), (value, PATH) if label in ("Store", "Project") else value]
    if report.last_error:
        since = f" since {when(report.failing_since, report.has_zoneless_times)}" if report.failing_since else ""
        yield []
        yield [(f"{count(report.failed_turns, 'failed turn')}{since}. The last error:", "bold")]
        for line in report.last_error.splitlines():
            yield [("  │ ", "dim"), line.expandtabs(4)]
    yield []
    yield from _tool_lines(transcript, full)
    if report.findings:
        yield []
        yield from _index(transcript, full)


def _verdict(report: ConversationReport) -> Span:
    if report.wedged:
        return "WEDGED", SEVERITY_STYLES["error"]
    return ("FAILING", SEVERITY_STYLES["error"]) if report.is_failing else ("NOT WEDGED", "bold green")


def _facts(transcript: ShownConversation) -> Iterator[tuple[str, str | None]]:
    report, total = transcript.report, sum(tokens for _, tokens in transcript.shares)
    yield "Store", from_home(report.store)
    yield "Record", transcript.shorthand.record
    yield "Project", report.project and from_home(report.project)
    yield (
        "Model",
        f"{report.model or 'not stored'} (provider: {report.provider or 'unknown'}, dialect: {report.dialect})",
    )
    sent = f"{count(report.messages, 'message')} sent, {size(transcript.bytes)}"
    yield "Size", f"{sent}, about {count(transcript.tokens, 'token')}"
    shares = [(source, round(100 * tokens / total)) for source, tokens in transcript.shares[:3]]
    largest = [f"{share}% {source}" for source, share in shares if share]
    yield "Context", ", ".join(largest if len(", ".join(largest)) < 70 else largest[:2])
    yield "Updated", when(report.updated, report.has_zoneless_times) if report.updated else None
    yield (
        "Last OK",
        when(report.last_worked, report.has_zoneless_times) if report.last_worked and report.wedged else None,
    )


def _tool_lines(transcript: ShownConversation, full: bool) -> Iterator[Line]:
    tools = transcript.tools
    if transcript.tools_listed:
        yield [(f"Tools available ({sum(bool(tool.offered) for tool in tools)})", "bold")]
    else:
        yield [(f"Tools seen ({len(tools)})", "bold"), ("  the store does not list those available", "dim")]
    rows = [tool for tool in tools if tool.calls or full or len(tools) <= 8]
    width = min(_NAME_COLUMN, max((len(tool.name) for tool in rows), default=0))
    for tool in rows:
        yield ["  ", (f"{shortened(tool.name, 200) or '(no name)':<{width}}", "bold"), "  ", *_tally(tool)]
        if full and tool.description:
            yield [(f"    {shortened(tool.description, 400)}", "dim")]
    if unused := [tool.name for tool in tools[len(rows) :]]:
        yield [("  never called: ", "dim"), ", ".join(unused)]


def _tally(tool: ToolUse) -> Iterator[Span]:
    yield count(tool.calls, "call") if tool.calls else ("never called", "dim")
    if tool.failures:
        yield from (", ", (f"{tool.failures:,} failed", "red"))
    if tool.offered is False:
        yield from (", ", ("not available", "yellow"))


def _index(transcript: ShownConversation, full: bool) -> Iterator[Line]:
    """List the findings. One that is shown beside its message is only named here."""
    findings, elsewhere = transcript.report.findings, set(transcript.elsewhere)
    yield [(f"Findings ({len(findings):,})", "bold")]
    listed = findings[: None if full else _LISTED_FINDINGS]
    for finding in listed:
        yield ["  ", *finding_title(finding), *place_of(transcript, finding.location)]
        if finding in elsewhere:
            yield from (["    ", span] for span in finding_details(finding))
    if rest := Counter(finding.rule for finding in findings[len(listed) :]):
        tally = ", ".join(f"{number:,} {rule}" for rule, number in rest.items())
        yield [(f"  … and {tally}; --full lists them", "dim")]


def place_of(transcript: ShownConversation, location: Location | None) -> list[Span]:
    if location is None:
        return [("  added by the host, not stored", "dim")]
    return [("  at ", "dim"), (place, "cyan")] if (place := transcript.shorthand.place(location)) else []


def finding_title(finding: Finding) -> list[Span]:
    return [(finding.severity, SEVERITY_STYLES[finding.severity]), " ", (finding.rule, "bold")]


def finding_details(finding: Finding) -> Iterator[Span]:
    yield finding.message
    if finding.fix:
        yield fix_sentence(finding), "green"


def foot_lines(
    transcript: ShownConversation, arguments: Sequence[str], rehearsal: Rehearsal, error: str | None = None
) -> Iterator[Line]:
    """Repeat the verdict, since without a pager the top has scrolled away. `arguments` are those that the user gave."""
    report = transcript.report
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if not (errors or report.is_failing):
        return
    yield []
    first = ["  ", (errors[0].rule, "bold"), *place_of(transcript, errors[0].location)] if errors else []
    yield [_verdict(report), *first]
    if errors[1:]:
        yield [f"and {count(len(errors) - 1, 'more error')}"]
    has_fix, given = any(finding.fix for finding in errors), ["--error", error] if error else []
    if has_fix and report.messages > MOST_MESSAGES_REHEARSED:
        yield [DRY_RUN_HEADING]
        yield ["  ", (command_line(["convdoctor", "repair", "--backup", "--dry-run", *given, *arguments]), COMMAND)]
    # What was piped in has been used up, so nothing can be planned for it.
    elif has_fix and (is_stream(report.store) or not rehearsal.why_no_repair(report)):
        yield ["To see the diff and repair, with a backup:"]
        yield ["  ", (command_line(["convdoctor", "repair", "--backup", *given, *arguments]), COMMAND)]
    elif report.read_only:
        yield [f"A {report.host} is read-only. To print its request, which can be repaired:"]
        yield ["  ", (command_line(["convdoctor", "export", *arguments]), COMMAND)]
    elif not is_stream(report.store) and rehearsal.can_rewind(report):
        yield ["To take out the turns after the last reply, or with --to PLACE from there on, with a backup:"]
        yield ["  ", (command_line(["convdoctor", "rewind", *arguments]), COMMAND)]
    else:
        yield [HEAL_ON_THE_WIRE]
