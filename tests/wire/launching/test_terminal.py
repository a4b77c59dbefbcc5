"""A full-screen program under `run`, started by a real shell in a real pseudo-terminal."""

import os
import select
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers.cases import ROOT

fcntl, termios = pytest.importorskip("fcntl"), pytest.importorskip("termios")

RUN = [sys.executable, "-m", "convdoctor", "run", "--upstream", "http://127.0.0.1:9", "--", sys.executable]
# With "raw" it reads Ctrl-C and Ctrl-Z as keys, as the coding agents do.
SCREEN = r"""
import os, signal, sys, termios, tty

def say(text):
    os.write(1, f"<{text}>".encode())

def enter():
    (tty.setraw if sys.argv[1] == "raw" else tty.setcbreak)(0)
    os.write(1, b"\x1b[?1049h")
    say("ready")

def leave():
    os.write(1, b"\x1b[?1049l")
    termios.tcsetattr(0, termios.TCSADRAIN, normal)

def suspend(*_):
    leave()
    os.kill(os.getpid(), signal.SIGSTOP)
    enter()

normal, interrupts = termios.tcgetattr(0), []
signal.signal(signal.SIGINT, lambda *_: (interrupts.append(1), say("interrupt")))
signal.signal(signal.SIGTSTP, suspend)
signal.signal(signal.SIGWINCH, lambda *_: say("%dx%d" % tuple(os.get_terminal_size())))
enter()
while (key := os.read(0, 1)) not in (b"q", b""):
    suspend() if key == b"\x1a" else say(f"key {key[0]}, {len(interrupts)} interrupts")
leave()
sys.exit(7)
"""
# Taking a controlling terminal is a call that `Popen` does not make.
IN_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self):
        self.master, slave = os.openpty()
        command = [sys.executable, "-c", IN_TERMINAL, "bash", "--norc", "--noprofile", "--noediting", "-i"]
        self.shell = subprocess.Popen(command, stdin=slave, env={**os.environ, "PS1": "prompt> "})
        os.close(slave)
        self.unread = ""

    def press(self, keys, then):
        """Returns what was shown before the text `then`."""
        os.write(self.master, keys.encode())
        while then not in self.unread:
            assert select.select([self.master], [], [], 60)[0], f"no {then!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096).decode(errors="replace")
        before, _, self.unread = self.unread.partition(then)
        return before


@pytest.fixture(autouse=True)
def importable():
    os.environ["PYTHONPATH"] = str(ROOT)


@pytest.fixture
def terminal(write):
    if not shutil.which("bash"):
        pytest.skip("needs bash")
    write("project/screen.py", SCREEN)
    terminal = Terminal()
    terminal.press("", "prompt> ")
    yield terminal
    for process in psutil.Process(terminal.shell.pid).children(recursive=True):
        process.kill()
    os.close(terminal.master)
    terminal.shell.kill()
    terminal.shell.wait()


def start(terminal, mode):
    terminal.press(shlex.join([*RUN, "screen.py", mode]) + "\n", "\n")
    assert terminal.press("", "<ready>") == "\x1b[?1049h"


def test_ctrl_c_and_a_resize_arrive_once_and_the_status_comes_back(terminal):
    start(terminal, "cbreak")
    assert terminal.press("\x03", "<interrupt>") == ""
    fcntl.ioctl(terminal.master, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    assert terminal.press("", "<97x31>") == ""
    assert terminal.press("a", "<key 97, 1 interrupts>") == ""
    assert terminal.press("q", "No request came through").startswith("\x1b[?1049l")
    terminal.press("echo status $?\n", "status 7")


@pytest.mark.parametrize("mode", ["raw", "cbreak"])
def test_ctrl_z_returns_to_the_shell_and_fg_to_the_program(terminal, mode):
    start(terminal, mode)
    for _ in range(2):
        assert "\x1b[?1049l" in terminal.press("\x1a", "Stopped")
        terminal.press("fg\n", "<ready>")
        (run,) = psutil.Process(terminal.shell.pid).children()
        while run.status() != psutil.STATUS_SLEEPING:  # or its own SIGCONT could undo the next Ctrl-Z
            time.sleep(0.01)
        terminal.press("a", "<key 97, 0 interrupts>")
    terminal.press("q", "prompt> ")
    terminal.press("echo status $?\n", "status 7")


def heed_signals():
    """The tests may run as a shell's background job, or under nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def detached(script, tmp_path, *prefix):
    process = subprocess.Popen(
        [*prefix, *RUN, "-c", f"import signal, sys; {script}; print('ready', flush=True); sys.stdin.read()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=heed_signals,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    assert process.stdout.readline() == b"ready\n" and any(tmp_path.iterdir())
    return process


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
@pytest.mark.parametrize("is_handled", [True, False])
def test_a_signal_to_run_is_the_commands_to_act_on(tmp_path, name, is_handled):
    handler = "lambda *_: sys.exit(130)" if is_handled else "signal.SIG_DFL"
    with detached(f"signal.signal(signal.{name}, {handler})", tmp_path) as process:
        process.send_signal(signal.Signals[name])
        assert process.wait(60) == (130 if is_handled else -signal.Signals[name])
    assert not any(tmp_path.iterdir())


def test_an_ignored_hangup_stays_ignored(tmp_path):
    with detached("assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN", tmp_path, "nohup") as process:
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 0
