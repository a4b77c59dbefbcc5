"""What differs between operating systems is in one module."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import convdoctor
from convdoctor.support import system
from tests.helpers.systems import needs_proc

PACKAGE = Path(convdoctor.__file__).parent
PLATFORM_SPECIFIC = re.compile(r"\b(sys\.platform|os\.name|fcntl|msvcrt)\b|/proc\b")


def test_no_other_module_asks_which_system_it_runs_on():
    found = [path for path in PACKAGE.rglob("*.py") if PLATFORM_SPECIFIC.search(path.read_text(encoding="utf-8"))]
    assert sorted(path.relative_to(PACKAGE).as_posix() for path in found) == [
        "support/system.py",
        "support/windows_api.py",
    ]


@pytest.mark.parametrize(
    ("word", "quoted"), [(r"C:\chats\a.json", r"C:\chats\a.json"), ("a b", "'a b'"), ("it's $x", "'it''s $x'")]
)
def test_words_are_quoted_for_powershell_on_windows(monkeypatch, word, quoted):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    assert system.shell_quote(word) == quoted


@needs_proc
def test_a_process_has_a_start_time_until_it_ends():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert int(system.process_start_ticks(child.pid)) >= int(system.process_start_ticks(os.getpid()))
        child.communicate(b"\n")
    assert system.process_start_ticks(child.pid) is None
