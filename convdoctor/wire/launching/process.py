"""Running the command as if nothing stood between it and the shell: terminal, signals and exit status."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from convdoctor.errors import UsageError
from convdoctor.support.system import (
    gets_keyboard_signals,
    process_arguments,
    send_signal,
    suspend_self,
    wait_for_stop_or_exit,
)
from convdoctor.wire.launching.launch import NOT_STARTED


def _signals(*names: str) -> set[int]:
    """Return those that this system has."""
    return {number for name, number in signal.Signals.__members__.items() if name in names}


_SUSPEND = _signals("SIGTSTP")
_FROM_KEYBOARD = _signals("SIGINT", "SIGQUIT", "SIGBREAK") | _SUSPEND
_FROM_PROCESSES = _signals("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_ENDING_WITHOUT_CORE = _signals("SIGINT", "SIGTERM", "SIGHUP", "SIGPIPE")


class Child:
    """The running command.

    It shares our terminal and process group, and gets the signals while this context is entered.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._suspend_asked = False

    def __enter__(self) -> Child:
        # An ignored signal, as under nohup, stays ignored for the command too.
        caught = [number for number in _FROM_KEYBOARD | _FROM_PROCESSES if signal.getsignal(number) != signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._pass_on) for number in caught}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(self, words: list[str], variables: Mapping[str, str]) -> int:
        """Return the exit status, or the negative number of the signal that ended it."""
        program = shutil.which(words[0]) or words[0]  # Windows finds `codex.cmd` only by its whole name
        try:
            arguments = process_arguments([program, *words[1:]])
        except ValueError as error:
            raise UsageError(words[0], str(error), "Give that text on standard input.", NOT_STARTED) from None
        try:
            # Our own files are closed anyway. Those that the shell opened, as for `<(…)`, are the command's.
            process = subprocess.Popen(arguments, env={**os.environ, **variables}, close_fds=False)
        except OSError as error:
            raise UsageError(words[0], f"cannot be run ({error.strerror})", "Check its name.", NOT_STARTED) from None
        self._process = process
        for number in self._early:
            send_signal(process, number)
        while (status := wait_for_stop_or_exit(process)) is None:
            # A full-screen program reads Ctrl-Z as a key and stops only itself, but the shell waits for us.
            if self._suspend_asked or gets_keyboard_signals():
                self._suspend_asked = False
                suspend_self(process)
        return status

    def _pass_on(self, number: int, _: FrameType | None) -> None:
        self._suspend_asked |= number in _SUSPEND
        if self._process is None:
            self._early.append(number)
        elif number in _FROM_PROCESSES or not gets_keyboard_signals():  # a second Ctrl-C makes most agents quit
            send_signal(self._process, number)


def end_like_child(status: int) -> NoReturn:
    """End this process as the command ended. A shell leaves a loop only if Ctrl-C killed the command in it."""
    with suppress(OSError):
        sys.stderr.flush()
    if -status in _ENDING_WITHOUT_CORE:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    # Not SystemExit: the command's 130 would be reported as an interruption of convdoctor's own work.
    os._exit(128 - status if status < 0 else status - (status >> 31 << 32))  # it takes Windows's 32 bits as signed
