import sys
from dataclasses import replace
from itertools import chain
from typing import Annotated, Literal

import typer

from convdoctor.cli.shared_options import ErrorText, Reading, Store, reads_stores
from convdoctor.errors import UsageError
from convdoctor.output.show.as_json import transcript_json
from convdoctor.output.show.messages import message_lines
from convdoctor.output.show.pager import page
from convdoctor.output.show.summary import foot_lines, head_lines
from convdoctor.output.text import as_argument
from convdoctor.repairing.offers import Rehearsal
from convdoctor.showing import read_for_showing
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    last: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Only the last N messages. Without N, in place of a STORE: this project's newest conversation.",
        ),
    ] = None,
    around: Annotated[
        str | None, typer.Option(metavar="PLACE", help="Only the messages near this line, key, pointer or call id.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Every message, with no text folded.")] = False,
    show_all: Annotated[bool, typer.Option("--all", help="Also show the records that are not sent.")] = False,
    format: Annotated[Literal["text", "json"], typer.Option(help="How to print it.")] = "text",
    error: ErrorText = None,
    no_pager: Annotated[bool, typer.Option("--no-pager", help="Do not use $PAGER on a terminal.")] = False,
) -> None:
    """Print a readable transcript of a conversation.

    It shows the tools that were used, and each finding beside its message. Notes point out problems that do not cause
    a 400. For a long conversation, it shows only the messages around the first error. It changes nothing, and the exit
    status is 0 even if there are errors.

    Each message and tool call is labelled with its place, which you can pass to --around, `repair --record` and
    `rewind --to`.

    \b
    Examples:
      convdoctor show session.jsonl --last 10
      convdoctor show session.jsonl --around 212 --full
      convdoctor show state.db --conversation 9b9f --all
    """
    assert store
    if last and around is not None:
        raise UsageError("--last", "cannot be combined with --around", "Give one of them.")
    options = replace(reading.options, unsent=show_all, error=error)
    transcript = read_for_showing(store, options, last, around, full or format == "json")
    if format == "json":
        sys.stdout.write(transcript_json(transcript))
        return
    arguments = [*reading.flags, as_argument(shown(store))]
    arguments += ["--output", "-"] if store == "-" else []
    rehearsal = Rehearsal(View.knowing(store), replace(options, unsent=False), is_error_placed=False)
    foot = foot_lines(transcript, arguments, rehearsal, error)
    page(chain(head_lines(transcript, full), message_lines(transcript, full), foot), not no_pager)
