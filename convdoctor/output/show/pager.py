"""Paging on a terminal. Anywhere else the lines are plain, and wrapped only if COLUMNS asks for it."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from convdoctor.output.lines import Line, print_lines, styled
from convdoctor.support.system import split_command


# Not rich's pager, which renders the whole text before it shows any and does not pass `-R` to less. typer has none.
def page(lines: Iterable[Line], use_pager: bool = True) -> None:
    pager = _start_pager() if use_pager and sys.stdout.isatty() else None
    if pager is None or pager.stdin is None:
        wrap = not sys.stdout.isatty() and os.environ.get("COLUMNS", "").isdigit() and not os.environ.get("FORCE_COLOR")
        print_lines(_wrapped(lines) if wrap else lines)
        return
    # The pager has the keyboard now. Leaving on its Ctrl-C would strand it on the terminal.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with suppress(OSError), pager.stdin as pipe:  # quitting early closes the pipe
            _feed(lines, pipe)
    finally:
        pager.wait()
        signal.signal(signal.SIGINT, handler)


def _start_pager() -> subprocess.Popen[str] | None:
    try:
        words = split_command(os.environ.get("PAGER", "less"))
    except ValueError:
        return None
    if not words or not shutil.which(words[0]) or os.environ.get("TERM") == "dumb":
        return None
    if os.path.basename(words[0]) == "less":
        words.append("-R")
    environment = {"LESS": "FRX", "LESSCHARSET": "utf-8", **os.environ}
    encoding = sys.stdout.encoding
    try:
        return subprocess.Popen(
            words, stdin=subprocess.PIPE, env=environment, text=True, encoding=encoding, errors="backslashreplace"
        )
    except OSError:
        return None


def _feed(lines: Iterable[Line], pipe: IO[str]) -> None:
    from convdoctor.output.terminal import new_console, rows_of

    # It measures the real terminal, but prints into a capture: rich would exit the program on a closed pipe.
    console = new_console()
    for line in lines:
        with console.capture() as captured:
            for row in rows_of(console, *styled(line)):
                console.print(row, soft_wrap=True)
        pipe.write(captured.get())


def _wrapped(lines: Iterable[Line]) -> Iterator[Line]:
    from rich.console import Console

    from convdoctor.output.terminal import rows_of

    console = Console(width=max(20, int(os.environ["COLUMNS"])))
    return ([row.plain] for line in lines for row in rows_of(console, *styled(line)))
