import gc
import math
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from convdoctor.cli.environment import WithEnvironment
from convdoctor.cli.healing import Bisect, Log, MaxRequests, Observe, Provider, SaveRejected, event_log
from convdoctor.errors import UsageError
from convdoctor.support.phrases import count
from convdoctor.support.system import write_without_waiting
from convdoctor.wire.events import CureEvent

if TYPE_CHECKING:
    from convdoctor.wire.proxy.server import Proxy

COMMAND_CLASS = WithEnvironment


def command(
    upstream: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]URL",
            help="Where requests go, with their path and query. With names, /NAME/… goes to that URL.",
        ),
    ],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port. 0 picks a free one.")] = 8400,
    listen: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="The address to listen on. Anyone who can reach it can use the proxy."),
    ] = "127.0.0.1",
    provider: Provider = None,
    bisect: Bisect = False,
    max_requests: MaxRequests = 60,
    observe: Observe = False,
    log: Log = None,
    save_rejected: SaveRejected = None,
    drain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long open replies may go on after SIGTERM.")
    ] = 60,
) -> None:
    """Start a proxy that fixes and retries rejected requests.

    It prints its address. Set that as your service's base URL. It changes only requests whose history the provider
    rejects, and forwards the service's own API key. It does not change stored conversations, so use `convdoctor
    repair` to make a cure permanent.

    It answers /_convdoctor/health, and /_convdoctor/metrics for Prometheus. Each option can be given as a variable,
    such as CONVDOCTOR_UPSTREAM or CONVDOCTOR_MAX_REQUESTS. Several values are separated by spaces.

    \b
    Examples:
      convdoctor proxy --upstream https://api.anthropic.com
      convdoctor proxy --upstream http://localhost:8080 --port 0 --observe --log cures.jsonl
    """
    import asyncio

    from convdoctor.wire.healer import Healer
    from convdoctor.wire.proxy.metrics import Metrics
    from convdoctor.wire.proxy.routing import Upstreams
    from convdoctor.wire.proxy.server import Proxy

    if not math.isfinite(drain):
        raise UsageError("--drain", "must be a number of seconds")
    upstreams = Upstreams(upstream)
    metrics = Metrics(upstreams.by_name)
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)  # unlike the other commands this one lasts, so cycles must be collected
    with event_log(log, metrics.count_lost_event) as write:

        def report(event: CureEvent) -> None:
            write(event)
            if event.event != "remembered":
                with suppress(OSError):
                    write_without_waiting(sys.stderr.fileno(), f"convdoctor: {event}\n".encode())

        healer = Healer(
            provider,
            bisect,
            max_requests,
            observe,
            report,
            save_rejected=save_rejected,
            on_account=metrics.count_healing,
        )
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(Proxy(upstreams, healer, metrics=metrics), listen, port, drain))


async def _serve(proxy: "Proxy", host: str, port: int, drain_seconds: float) -> None:
    import asyncio

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with proxy.serving(host, port) as address:
        print(address, flush=True)
        await stop.wait()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a second one ends it at once, as Ctrl-C does
        if still_open := await proxy.drain(drain_seconds):
            sys.stderr.write(f"convdoctor: cut {count(still_open, 'open request')} after {drain_seconds:g} seconds\n")
