import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Annotated, Literal

import typer

from convdoctor.checking.scan import scan_stores
from convdoctor.cli.causes import cause_lines
from convdoctor.cli.shared_options import ErrorText, NoCache, Prompts, Reading, Stores, reads_stores
from convdoctor.model.findings import Report
from convdoctor.options import Options
from convdoctor.output.lines import print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.scan import ScanText
from convdoctor.output.text import NOT_ALL_READ, failure_lines
from convdoctor.repairing.offers import Rehearsal
from convdoctor.rules import all_rules
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.support.parallel import usable_cores
from convdoctor.support.phrases import count, listed

_FOR_CI = "For CI"
Format = Literal["text", "json", "sarif", "junit", "github"]


@reads_stores
def command(
    reading: Reading,
    stores: Stores = None,
    format: Annotated[Format, typer.Option(help="How to print the findings.")] = "text",
    select: Annotated[
        list[str] | None, typer.Option(metavar="all_rules()", help="Only these rules, separated by commas.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="all_rules()", help="Do not report these rules. Unreadable data is always an error."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    error: ErrorText = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every finding on a terminal. With --error, read every store.")
    ] = False,
    prompts: Prompts = False,
    no_cache: NoCache = False,
    pass_over: Annotated[
        bool,
        typer.Option(
            "--pass-over", help="Skip named files that are excluded or are not stores. This is for commit hooks."
        ),
    ] = False,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the report to this file.", rich_help_panel=_FOR_CI)
    ] = None,
    exit_zero: Annotated[
        bool,
        typer.Option("--exit-zero", help="Exit 0 despite findings. A failure is still 2.", rich_help_panel=_FOR_CI),
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Leave out the findings in this file.", rich_help_panel=_FOR_CI)
    ] = None,
    write_baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Record today's findings as known.", rich_help_panel=_FOR_CI)
    ] = None,
) -> None:
    """Find the records that would get the next request rejected.

    A STORE is the file, folder or database in which a program keeps its conversations. Folders are searched
    recursively. Without a STORE, it searches the default folders of known agents. It changes nothing. A conversation
    with an error is reported as wedged, which means that every new turn will fail.

    \b
    Examples:
      convdoctor scan
      convdoctor scan state.db --model qwen3.5-122b
      convdoctor scan --error 'Invalid signature in thinking block'
      convdoctor scan postgresql://app@db/chat --since 24h
      convdoctor scan fixtures/ --format github --strict
    """
    names, options = stores or [], reading.options
    options = replace(_with_rules(options, select, ignore), error=error, pass_over=pass_over)
    options = replace(options, fingerprints=bool(baseline or write_baseline) or format in ("json", "sarif"))
    if output or write_baseline:
        from convdoctor.cli.saving import check_destinations

        check_destinations(output, write_baseline)
    view = View()
    with progress_bar("Scanning") as progress:
        may_stop_early = not (show_all or baseline or write_baseline)
        report = scan_stores(names, options, progress, usable_cores(), prompts, view, not no_cache, may_stop_early)
    if baseline_file := write_baseline or baseline:
        _apply_baseline(report, baseline_file, is_new=bool(write_baseline))
    with _destination(output, report) as file:
        if format == "text":
            _print_text(report, names, reading.flags, Rehearsal(view, options), error, show_all, prompts, file)
        else:
            file.write(_for_programs(report, format, strict, prompts))
    if report.passed_over and report.conversations and names and format not in ("text", "json"):
        print(f"{count(report.passed_over, 'other file')} passed over.", file=sys.stderr)
    if report.not_read and format != "text":
        print(NOT_ALL_READ, file=sys.stderr)
    if report.git_ignored:
        print_lines(
            [[f"Left out because git ignores them: {listed(report.git_ignored, 5)}. Name one to check it."]], sys.stderr
        )
    print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
    if report.wedged or report.failures:
        _mention_unfinished_runs()
    status = report.exit_status(strict)
    raise typer.Exit(0 if exit_zero and status == 1 else status)


def _with_rules(options: Options, select: list[str] | None, ignore: list[str] | None) -> Options:
    selected = _rule_names(select)
    ignored = (*(name for name in options.ignore if name not in selected), *_rule_names(ignore))
    return replace(options, select=selected or options.select, ignore=ignored)


def _apply_baseline(report: Report, name: str, is_new: bool) -> None:
    from convdoctor.checking.baseline import baseline_text, leave_out_known, read_baseline
    from convdoctor.cli.saving import save

    if is_new:
        save(name, baseline_text(report))
    leave_out_known(report, read_baseline(name))


@contextmanager
def _destination(output: str | None, report: Report) -> Iterator[IO[str]]:
    if output is None or output == "-":
        yield sys.stdout
        return
    from convdoctor.cli.saving import save

    text = io.StringIO()
    yield text
    save(output, text.getvalue())
    tallies = ", ".join(count(report.count(severity), severity) for severity in ("error", "warning"))
    print_lines([[f"Wrote {output}: {tallies}."]], sys.stderr)


def _print_text(
    report: Report,
    names: list[str],
    flags: list[str],
    rehearsal: Rehearsal,
    error: str | None,
    show_all: bool,
    prompts: bool,
    file: IO[str],
) -> None:
    is_seen = file.isatty()
    is_about_history = not error or read_error(error).history is not False
    brief = is_seen and not show_all
    text = ScanText(
        report,
        list(map(shown, names)),
        flags,
        rehearsal,
        cause_lines,
        error,
        brief,
        is_seen or prompts,
        is_about_history=is_about_history,
    )
    print_lines(text.lines(), file)


def _mention_unfinished_runs() -> None:
    from convdoctor.journal.history import History

    for run in History().unfinished():
        print(f"Run {run.id} is unfinished. If it was stopped, the next repair clears it up.", file=sys.stderr)


def _rule_names(given: list[str] | None) -> list[str]:
    return [name for names in given or () for name in names.replace(",", " ").split()]


def _for_programs(report: Report, format: Format, strict: bool, prompts: bool) -> str:
    if format == "json":
        from convdoctor.output.json_format import scan_json

        return scan_json(report, prompts)
    from convdoctor.output import ci_formats

    if format == "sarif":
        return ci_formats.sarif(
            report, {rule.name: ci_formats.Help(rule.summary, rule.explanation, rule.cure) for rule in all_rules()}
        )
    return ci_formats.junit(report, strict) if format == "junit" else ci_formats.github(report)
