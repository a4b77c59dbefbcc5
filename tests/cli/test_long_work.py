"""Long work shows how far it has come, and its workers end when it does."""

import io
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from convdoctor.checking.scan import scan_stores
from convdoctor.options import Options
from convdoctor.output.progress import progress_bar
from convdoctor.support.parallel import CONVERSATIONS_READ, WORTH_WORKERS
from tests.helpers.command import PYTHONPATH
from tests.helpers.systems import IS_WINDOWS

PATIENCE = 120
ENDLESS = """
import os, signal, time
from convdoctor.support.parallel import spread

def work(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(3600)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    list(spread(work, range(8), 2, least=2))
"""


@pytest.mark.parametrize("ending", ["interrupted", "killed"])
def test_busy_workers_end_with_their_parent(ending, tmp_path):
    if ending == "interrupted" and IS_WINDOWS:
        pytest.skip("needs a signal that one process can be sent")
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    parent = subprocess.Popen([sys.executable, script], env={**os.environ, "PYTHONPATH": PYTHONPATH}, **streams)
    workers = [int(parent.stdout.readline()) for _ in range(2)]
    try:
        parent.send_signal(signal.SIGINT) if ending == "interrupted" else parent.kill()
        _, complaints = parent.communicate(timeout=PATIENCE)  # the workers hold these pipes too
    except subprocess.TimeoutExpired:
        for worker in workers:
            psutil.Process(worker).kill()
        raise
    assert complaints.count(b"Traceback") == (ending == "interrupted"), complaints


def test_what_workers_read_is_counted(tmp_path):
    for number in range(WORTH_WORKERS):
        (tmp_path / f"{number}.json").write_text('[{"role": "user", "content": "Hello"}]')
    before = CONVERSATIONS_READ.count
    scan_stores([str(tmp_path)], Options(), workers=2)
    assert WORTH_WORKERS / 2 <= CONVERSATIONS_READ.count - before <= WORTH_WORKERS


def test_the_bar_says_how_many_conversations_are_read(monkeypatch):
    shown = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "1,200 conversations read" in text:
                shown.set()
            return len(text)

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with progress_bar("Scanning"):
        for _ in range(1200):
            CONVERSATIONS_READ.add()
        assert shown.wait(PATIENCE)
