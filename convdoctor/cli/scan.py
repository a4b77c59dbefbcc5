from dataclasses import replace
from typing import Annotated

import typer

from convdoctor.cli.scanning import Format, ScanCommand
from convdoctor.cli.shared_options import ErrorText, NoCache, Prompts, Reading, Stores, reads_stores
from convdoctor.options import Options

_FOR_CI = "For CI"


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
    recursively. Without a STORE, it searches the default folders of known agents. It changes no store. A conversation
    with an error is reported as wedged, which means that every new turn will fail.

    With --error and no STORE, it stops at the conversation that has that error. A sound store that has not changed
    since the last scan is not read again.

    \b
    Examples:
      convdoctor scan
      convdoctor scan state.db --model qwen3.5-122b
      convdoctor scan --error 'Invalid signature in thinking block'
      convdoctor scan postgresql://app@db/chat --since 24h
      convdoctor scan fixtures/ --format github --strict
    """
    scan = ScanCommand(
        stores or [],
        replace(_with_rules(reading.options, select, ignore), error=error, pass_over=pass_over),
        reading.flags,
        format=format,
        strict=strict,
        show_all=show_all,
        prompts=prompts,
        no_cache=no_cache,
        output=output,
        exit_zero=exit_zero,
        baseline=baseline,
        write_baseline=write_baseline,
    )
    raise typer.Exit(scan.run())


def _with_rules(options: Options, select: list[str] | None, ignore: list[str] | None) -> Options:
    selected = _rule_names(select)
    ignored = (*(name for name in options.ignore if name not in selected), *_rule_names(ignore))
    return replace(options, select=selected or options.select, ignore=ignored)


def _rule_names(given: list[str] | None) -> list[str]:
    return [name for names in given or () for name in names.replace(",", " ").split()]
