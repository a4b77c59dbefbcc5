import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from convdoctor.checking.scan import scan_stores
from convdoctor.cli.shared_options import NoCache, Prompts, Reading, Stores, reads_stores
from convdoctor.output.conversations import list_lines
from convdoctor.output.json_format import VERSION, as_json, conversation_json
from convdoctor.output.lines import print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.text import failure_lines
from convdoctor.support.parallel import usable_cores


@reads_stores
def command(
    reading: Reading,
    stores: Stores = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="How to print the list.")] = "text",
    show_all: Annotated[bool, typer.Option("--all", help="Also list sound subagents and side branches.")] = False,
    prompts: Prompts = False,
    no_cache: NoCache = False,
) -> None:
    """List all conversations, newest first.

    Healthy conversations are listed too, and no store is changed. Without a STORE, it searches the default folders of
    known agents. You can give an id from the list to any command in place of a STORE. The exit status is 0 even if
    a conversation has errors.

    \b
    Examples:
      convdoctor list
      convdoctor list --host codex --since 7d
      convdoctor list state.db --format json
    """
    with progress_bar("Reading") as progress:
        options = replace(reading.options, fingerprints=False)
        report = scan_stores(stores or [], options, progress, usable_cores(), use_cache=not no_cache)
    found = sorted(report.conversations, key=lambda c: -c.updated.timestamp() if c.updated else 0)
    if format == "json":
        sys.stdout.write(as_json({"version": VERSION, "conversations": [conversation_json(c, prompts) for c in found]}))
    else:
        print_lines(list_lines(found, prompts or sys.stdout.isatty(), show_all))
    print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
    raise typer.Exit(2 if report.failures else 0)
