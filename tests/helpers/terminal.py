"""Running the command in a pseudo-terminal of 80 columns, as a person does."""

import os
import re
import shlex
import struct
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.helpers.cases import ROOT


def on_terminal(command, typed="", cwd=None):
    """The exit status, and the screen without its colours."""
    fcntl, termios = (pytest.importorskip(name, reason="needs a pseudo-terminal") for name in ("fcntl", "termios"))
    keyboard, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 80, 0, 0))
    settings = termios.tcgetattr(terminal)
    settings[3] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSANOW, settings)
    os.write(keyboard, typed.encode())
    env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "TERM": "xterm", "COLUMNS": "80", "PAGER": "cat"}
    words = [sys.executable, "-m", *shlex.split(command)]
    with subprocess.Popen(words, stdin=terminal, stdout=terminal, stderr=terminal, cwd=cwd, env=env) as process:
        os.close(terminal)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(keyboard, 1 << 16):
                screen += chunk
    os.close(keyboard)
    # A progress bar hides the cursor while it is there, and appears only on a slow machine.
    text = re.sub(r"(?s)\x1b\[\?25l.*?\x1b\[\?25h(\r\x1b\[1A\x1b\[2K)?", "", screen.decode())
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", text).replace("\r\n", "\n")
    return process.returncode, text
