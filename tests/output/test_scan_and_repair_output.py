"""What a person sees, and is asked, on the way from a scan to a repair."""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers.cases import ROOT, copy_case, snapshot
from tests.helpers.command import convdoctor
from tests.helpers.snapshots import assert_snapshot


@pytest.mark.parametrize("case", ["autolith/wedged", "claude-code/unsigned-thinking", "langgraph/killed-in-a-tool"])
def test_scan_repair_scan(case, tmp_path):
    store = copy_case(case, tmp_path).relative_to(tmp_path).as_posix()
    runs = [(word, convdoctor(word, store, cwd=tmp_path)) for word in ("scan", "repair", "scan")]
    assert [done.returncode for _, done in runs] == [1, 0, 0]
    printed = "".join(f"$ {word}\n{done.stdout}" for word, done in runs)
    assert_snapshot(f"repair/{case.partition('/')[0]}", re.sub(r"· \d+ \w+ ago", "· AGE", printed))


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 2), (b"\4", 2)])
def test_a_terminal_is_asked_first(answer, status, tmp_path):
    store = copy_case("request/wedged", tmp_path)
    before = snapshot(tmp_path)
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    words = [sys.executable, "-m", "convdoctor", "repair", store]
    done = subprocess.run(words, stdin=terminal, stdout=terminal, stderr=terminal, cwd=ROOT, timeout=60)
    os.close(terminal), os.close(keyboard)
    assert (done.returncode, snapshot(tmp_path) == before) == (status, bool(status))


def test_a_scan_loads_nothing_slow(tmp_path):
    done = convdoctor("scan", copy_case("request/wedged", tmp_path), env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "orjson" in loaded
    assert not loaded & {"rich", "httpx", "PIL", "sexpdata", "sqlite_utils", "psutil", "psycopg", "pydantic"}


def test_version_and_completion():
    assert convdoctor("--version").stdout.startswith("convdoctor 0.")
    words = {"_CONVDOCTOR_COMPLETE": "complete_bash", "COMP_WORDS": "convdoctor rep", "COMP_CWORD": "1"}
    assert convdoctor(env=words).stdout.split() == ["repair", "replay", "report"]
