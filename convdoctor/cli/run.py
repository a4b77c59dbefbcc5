from __future__ import annotations

import gc
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from convdoctor.cli.healing import Bisect, Log, MaxRequests, Observe, Provider, SaveRejected, event_log
from convdoctor.errors import ConvdoctorError
from convdoctor.output.lines import COMMAND, Line, command_line, print_lines
from convdoctor.wire.events import CureEvent

if TYPE_CHECKING:
    from convdoctor.wire.launching.running import Finished


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The agent, with its own arguments.")],
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The base URL that the command uses, where convdoctor cannot work it out."),
    ] = None,
    provider: Provider = None,
    bisect: Bisect = False,
    max_requests: MaxRequests = 60,
    observe: Observe = False,
    log: Log = None,
    save_rejected: SaveRejected = None,
) -> None:
    """Run an agent behind a proxy that fixes rejected requests.

    The command keeps its terminal, signals and exit status, and its requests go to the same provider as usual.
    convdoctor does not change stored conversations. When the command ends, it lists the cures, and prints the `repair`
    command that makes them permanent.

    If the command is not a known agent, an API goes through the proxy only if its address is known. Export the API's
    variable, such as OPENAI_BASE_URL, or give --upstream or --provider.

    \b
    Examples:
      convdoctor run -- claude --resume ID
      convdoctor run -- codex resume --last
      convdoctor run --provider anthropic -- python app.py
      convdoctor run --upstream http://localhost:8080/v1 -- python app.py
    """
    from convdoctor.wire.healer import Healer
    from convdoctor.wire.launching.process import end_like_child
    from convdoctor.wire.launching.running import run_behind_proxy

    gc.freeze()
    gc.set_threshold(20_000, 20, 20)  # this command lasts, so cycles must be collected
    logging.disable()  # a library's warning would land in the middle of the command's screen
    events: Counter[CureEvent] = Counter()
    with event_log(log) as write:

        def record(event: CureEvent) -> None:
            write(event)
            events[event] += 1

        healer = Healer(
            provider, bisect, max_requests, observe, record, leaves_evidence=True, save_rejected=save_rejected
        )
        run = run_behind_proxy(words, upstream, provider, healer)
    # The terminal may have hung up, or the user may not wait. Either way the status is the command's.
    with suppress(OSError, KeyboardInterrupt):
        print_lines(([f"convdoctor: {saved}"] for saved in run.settings), sys.stderr)
        print_lines(_event_lines(run, events), sys.stderr)
        if any(event.event in ("cured", "observed") for event in events):
            print_lines(_repair_lines(run, provider), sys.stderr)
    end_like_child(run.status)


def _event_lines(run: Finished, events: Counter[CureEvent]) -> Iterator[Line]:
    if not run.base_urls:
        yield [
            ("convdoctor: No request came through the proxy", "bold yellow"),
            ", so nothing was healed. If the command did send any, start `convdoctor proxy` and give it that address.",
        ]
    for event, times in events.items():
        if event.event != "remembered":
            yield [f"convdoctor: {event}", f", {times} times" if times > 1 else ""]


def _repair_lines(run: Finished, provider: str | None) -> Iterator[Line]:
    from convdoctor.wire.launching.lasting import repair_offers

    try:
        offers = repair_offers(run, provider)
    except ConvdoctorError:
        offers = []
    if not offers:
        yield ["The stored conversation is unchanged, so it may be rejected again without `convdoctor run`."]
        return
    yield ["The stored conversation is unchanged. To cure it for good:"]
    for offer in offers:
        yield ["  ", (command_line(offer.command), COMMAND)]
    yield from ([advice] for advice in dict.fromkeys(offer.advice for offer in offers) if advice)
