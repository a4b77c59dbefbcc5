import json
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from convdoctor.cli.shared_options import Reading, Store, reads_stores
from convdoctor.drafting.choosing import layout_text
from convdoctor.drafting.comparing import Comparison, Said, compare
from convdoctor.model.messages import Message
from convdoctor.output.lines import Line, print_lines
from convdoctor.stores.view import View
from convdoctor.support.masking import masked
from convdoctor.support.phrases import count, shortened

_MOST_MISMATCHES = 10
_MOST_MESSAGES = 4
_LONGEST_PART = 200


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="REQUEST", help="Compare with this request, which the program really sent."),
    ] = None,
) -> None:
    """Print the layout by which a store is read, or a draft to edit.

    A layout is a short TOML file that says where a store has its messages. With --against, the exit status is 1 if
    the layout's request differs from the real one. `run` and `proxy` save real requests with --save-rejected.

    \b
    Examples:
      convdoctor layout app.db > app.toml
      convdoctor layout app.db --layout app.toml --against request.json
    """
    assert store
    with View() as view:
        if against is None:
            sys.stdout.write(layout_text(view, store, reading.options))
            return
        comparison = compare(view, store, against, reading.options)
        print_lines(_comparison_lines(comparison))
    raise typer.Exit(1 if comparison.mismatches or comparison.stored_earlier else 0)


def _comparison_lines(comparison: Comparison) -> Iterator[Line]:
    total = count(comparison.sent, "message")
    yield [f"Conversation {comparison.conversation}: of the request's {total}, {comparison.equal} match the store."]
    if comparison.stored_earlier:
        earlier = count(comparison.stored_earlier, "earlier message")
        yield [f"The store has {earlier}. If the program sends only the latest, set window in the layout."]
    for mismatch in comparison.mismatches[:_MOST_MISMATCHES]:
        yield []
        yield from _side_lines("The layout gives", mismatch.stored, "red")
        yield from _side_lines("The program sent", mismatch.sent, "green")
    if comparison.mismatches:
        yield []
    if len(comparison.mismatches) > _MOST_MISMATCHES:
        yield [f"They differ in {count(len(comparison.mismatches) - _MOST_MISMATCHES, 'more place')}."]
    if comparison.heals:
        yield ["If the program always does this, say so at the top of the layout:"]
        yield [f"  heals = {json.dumps(comparison.heals)}"]
    if comparison.other_dialect:
        yield ["A scan would assume another API than that of the request. Put this at the top of the layout:"]
        yield [f"  dialects = {json.dumps([comparison.other_dialect])}"]
    if comparison.stored_later:
        yield [f"The store goes on for {count(comparison.stored_later, 'message')}, which may have been added since."]
    if comparison.sent_later:
        yield ["The request ends with a new prompt, which is not stored."]
    yield [("The system prompt, the tool definitions and the settings were not compared.", "dim")]


def _side_lines(heading: str, messages: Sequence[tuple[Said, Message]], style: str) -> Iterator[Line]:
    yield [(f"{heading}{'' if messages else ' nothing here.'}", "bold")]
    for said, message in messages[:_MOST_MESSAGES]:
        location = message.locate()
        yield [f"  {said.role}", (f"  {location.place}" if location else "", "dim")]
        for part in said.parts:
            yield [(f"    {shortened(masked(part), _LONGEST_PART)}", style)]
    if len(messages) > _MOST_MESSAGES:
        yield [f"  … and {count(len(messages) - _MOST_MESSAGES, 'more message')}"]
