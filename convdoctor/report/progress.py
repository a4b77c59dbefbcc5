"""A progress bar that appears only once a job has taken a while."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to be told how much is done, and of how much. It draws on a terminal only."""
    started = time.monotonic()
    with ExitStack() as shown:
        advance: Callable[[int, int], None] | None = None

        def update(done: int, total: int) -> None:
            nonlocal advance
            if advance is None and done < total and time.monotonic() - started > _PATIENCE_SECONDS:
                advance = _open(title, shown) if sys.stderr.isatty() else lambda done, total: None
            if advance:
                advance(done, total)

        yield update


def _open(title: str, shown: ExitStack) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    bar = Progress(title, BarColumn(), MofNCompleteColumn(), console=Console(stderr=True), transient=True)
    task = shown.enter_context(bar).add_task(title)
    return lambda done, total: bar.update(task, completed=done, total=total)
