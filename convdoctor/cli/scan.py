import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from convdoctor.checking.scan import scan_stores
from convdoctor.cli.causes import cause_lines
from convdoctor.cli.shared_options import ErrorText, Prompts, Reading, Stores, reads_stores
from convdoctor.model.findings import Report
from convdoctor.output.lines import print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.scan import ScanText
from convdoctor.output.text import failure_lines
from convdoctor.repairing.offers import Rehearsal
from convdoctor.rules import RULES
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.support.parallel import usable_cores
from convdoctor.support.phrases import count

Format = Literal["text", "json", "sarif", "junit", "github"]


@reads_stores
def command(
    reading: Reading,
    stores: Stores = None,
    format: Annotated[Format, typer.Option(help="How to print the findings.")] = "text",
    select: Annotated[
        list[str] | None, typer.Option(metavar="RULES", help="Only these rules, separated by commas.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULES", help="Do not report these rules. Unreadable data is always an error."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    error: ErrorText = None,
    show_all: Annotated[bool, typer.Option("--all", help="On a terminal, list every finding.")] = False,
    prompts: Prompts = False,
    pass_over: Annotated[
        bool,
        typer.Option(
            "--pass-over", help="Skip named files that are excluded or are not stores. This is for commit hooks."
        ),
    ] = False,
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
    selected = _rule_names(select)
    ignored = [*(name for name in options.ignore if name not in selected), *_rule_names(ignore)]
    options = replace(options, error=error, select=selected or options.select, ignore=ignored, pass_over=pass_over)
    view = View()
    with progress_bar("Scanning") as progress:
        report = scan_stores(names, options, progress, usable_cores(), prompts, view)
    if format == "text":
        seen = sys.stdout.isatty()
        rehearsal = Rehearsal(view, options)
        shown_names = list(map(shown, names))
        is_about_history = not error or read_error(error).history is not False
        text = ScanText(
            report,
            shown_names,
            reading.flags,
            rehearsal,
            cause_lines,
            error,
            seen and not show_all,
            seen or prompts,
            is_about_history=is_about_history,
        )
        print_lines(text.lines())
    else:
        sys.stdout.write(_for_programs(report, format, strict, prompts))
        if report.passed_over and report.conversations and names and format != "json":
            print(f"{count(report.passed_over, 'other file')} passed over.", file=sys.stderr)
    print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
    if report.wedged or report.failures:
        from convdoctor.journal.history import History

        for run in History().unfinished():
            print(f"Run {run.id} is unfinished. If it was stopped, the next repair clears it up.", file=sys.stderr)
    raise typer.Exit(report.exit_status(strict))


def _rule_names(given: list[str] | None) -> list[str]:
    return [name for names in given or () for name in names.replace(",", " ").split()]


def _for_programs(report: Report, format: Format, strict: bool, prompts: bool) -> str:
    if format == "json":
        from convdoctor.output.json_format import scan_json

        return scan_json(report, prompts)
    from convdoctor.output import ci_formats

    if format == "sarif":
        return ci_formats.sarif(report, {rule.name: rule.summary for rule in RULES})
    return ci_formats.junit(report, strict) if format == "junit" else ci_formats.github(report)
