import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from convdoctor.cli.reading import ErrorText, Reading, reads_stores
from convdoctor.report.lines import print_lines
from convdoctor.report.text import failure_lines, scan_lines
from convdoctor.scanning import scan_stores
from convdoctor.stores.addresses import shown


@reads_stores
def command(
    reading: Reading,
    stores: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STORE]...", help="Files, folders, URLs, conversation ids, or - for standard input."),
    ] = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="How to print the findings.")] = "text",
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    error: ErrorText = None,
    show_all: Annotated[bool, typer.Option("--all", help="On a terminal, list every finding.")] = False,
) -> None:
    """Report what would get the next request rejected. Changes nothing.

    Folders are searched. With no STORE, looks where known hosts keep theirs.

    \b
    Examples:
      convdoctor scan
      convdoctor scan state.db --model qwen3.5-122b
      convdoctor scan chat.json --error 'messages.3: Invalid signature in thinking block'
    """
    names = stores or []
    report = scan_stores(names, replace(reading.options, error=error))
    if format == "json":
        from convdoctor.report.json_format import scan_json

        sys.stdout.write(scan_json(report))
    else:
        flags = [*reading.flags, *(["--error", error] if error else [])]
        print_lines(scan_lines(report, list(map(shown, names)), flags, brief=sys.stdout.isatty() and not show_all))
    print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
    raise typer.Exit(report.exit_status(strict))
