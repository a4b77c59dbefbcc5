"""A progress bar that appears only once a job has taken a while."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from convdoctor.support.parallel import CONVERSATIONS_READ
from convdoctor.support.phrases import count

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.2


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes how much is done and the total. The bar is drawn only on a terminal."""
    counts, ended = [0, 0], threading.Event()
    draw = partial(_draw, title, counts, CONVERSATIONS_READ.count, ended)
    drawing = threading.Thread(target=draw, daemon=True) if sys.stderr.isatty() else None

    def update(done: int, total: int) -> None:
        counts[:] = done, total

    if drawing:
        drawing.start()
    try:
        yield update
    finally:
        ended.set()
        if drawing:
            drawing.join()


def _draw(title: str, counts: list[int], earlier: int, ended: threading.Event) -> None:
    """Until there is a total, the bar pulses."""
    if ended.wait(_PATIENCE_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}")
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        while not ended.wait(_REDRAW_SECONDS):
            read = CONVERSATIONS_READ.count - earlier
            words = f"{count(read, 'conversation')} read" if read > 1 else ""
            bar.update(task, completed=counts[0], total=counts[1] or None, description=words, refresh=True)
