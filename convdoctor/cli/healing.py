"""What `run` and `proxy` share: their options, and the log of cures."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

import typer

from convdoctor.errors import UsageError
from convdoctor.model.providers import PROVIDERS
from convdoctor.support.system import write_without_waiting
from convdoctor.wire.events import CureEvent

Provider = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help=f"The provider whose rules apply, if the address and model do not show it: {', '.join(PROVIDERS)}.",
    ),
]
Bisect = Annotated[
    bool, typer.Option("--bisect", help="As a last resort, search for what is rejected and remove it. It costs tokens.")
]
MaxRequests = Annotated[
    int, typer.Option(metavar="N", help="The most requests to send for each request of the client.")
]
Observe = Annotated[bool, typer.Option("--observe", help="Report what would be cured, and change nothing.")]
Log = Annotated[
    str | None, typer.Option(metavar="FILE", help="Append a JSON line for each event. It holds no content.")
]
SaveRejected = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="Save each request that is rejected for its history in this folder, with its content."
    ),
]


_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextmanager
def event_log(path: str | None, on_loss: Callable[[], None] = lambda: None) -> Iterator[Callable[[CureEvent], None]]:
    """Yield the function that logs an event. Any thread may call it.

    The file is opened for each event, so that a log which was rotated is followed by a new one. If the disk is full
    or a pipe's reader has stalled, the event is lost and no request waits.
    """
    if path is None:
        yield lambda event: None
        return
    file = os.path.abspath(path)
    try:
        _append(file, b"")
    except OSError as error:
        raise UsageError("--log", f"{path} cannot be written: {error.strerror}", "Give another file.") from None
    lock = threading.Lock()

    def write(event: CureEvent) -> None:
        line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), **asdict(event)})
        try:
            with lock:
                _append(file, line.encode() + b"\n")
        except OSError:
            on_loss()

    yield write


def _append(file: str, line: bytes) -> None:
    if file in _STANDARD_STREAMS:  # It may be a socket, which cannot be opened again.
        write_without_waiting(_STANDARD_STREAMS[file], line)
        return
    with open(file, "ab", buffering=0) as log:
        write_without_waiting(log.fileno(), line)
