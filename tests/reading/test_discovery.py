"""Finding stores where hosts keep them."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from convdoctor import scan
from tests.helpers.cases import FIXTURES, case_names, copy_case, make_database, read_case
from tests.helpers.command import convdoctor


def wedged_case(host):
    cases = ((name, read_case(name)) for name in case_names() if name.startswith(f"{host}/"))
    return next(
        name for name, case in cases if case.get("errors") and not case.get("declined") and "options" not in case
    )


@pytest.fixture
def machine(home, tmp_path, monkeypatch):
    """A wedged Autolith conversation in the default place, and a Claude Code one where a variable says."""
    segment = next(FIXTURES.glob("autolith/wedged/**/0*.sexp"))
    shutil.copytree(segment.parent, home / ".local/share/autolith/conversations" / segment.parent.name)
    transcript = copy_case(wedged_case("claude-code"), tmp_path / "b")
    shutil.copytree(transcript.parent, tmp_path / "config/projects/-srv-demo")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    return tmp_path


def found():
    done = convdoctor("scan", "--format", "json", "--prompts")
    return done.returncode, {c["host"]: c for c in json.loads(done.stdout)["conversations"] if c["wedged"]}


def test_scan_without_a_store_lists_what_really_failed_first(machine):
    status, wedged = found()
    assert (status, wedged.keys()) == (1, {"autolith", "claude-code"})
    text = convdoctor("scan", "--prompts").stdout
    assert wedged["autolith"]["last_error"] and not wedged["claude-code"]["last_error"]
    assert text.index(wedged["autolith"]["id"]) < text.index(wedged["claude-code"]["id"][:8])
    assert all(c["project"] in text and c["last_prompt"][:20] in text for c in wedged.values())


def test_an_id_is_enough_for_every_command(machine):
    name = found()[1]["claude-code"]["id"][:8]
    assert [convdoctor(word, name).returncode for word in ("scan", "export", "repair", "scan")] == [1, 0, 0, 0]
    assert convdoctor("undo", name).returncode == 0 and convdoctor("scan", name).returncode == 1


def test_repair_without_a_store_never_picks_one(machine):
    done = convdoctor("repair", "--yes")
    assert done.returncode == 2 and "3Wedged" in done.stdout and len(found()[1]) == 2


def test_one_unreadable_store_does_not_stop_the_rest(machine):
    (machine / "config/projects/-srv-demo/cut.jsonl").write_bytes(b"\x1f\x8b" + os.urandom(40))
    status, wedged = found()
    assert (status, len(wedged)) == (2, 2)


def test_a_machine_without_stores_is_not_called_clean():
    done = convdoctor("scan")
    assert done.returncode == 2 and "No conversation" in done.stderr


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_searching_a_folder_keeps_the_callers_locks(journal, tmp_path):
    store = make_database(tmp_path / "a.db", "CREATE TABLE t (role, content); INSERT INTO t VALUES ('user', 'Hi')")
    with closing(sqlite3.connect(store, isolation_level=None)) as database:
        database.executescript(f"PRAGMA journal_mode = {journal}; BEGIN IMMEDIATE; DELETE FROM t")
        assert scan(tmp_path).stores == 1
        rival = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
        assert "locked" in subprocess.run([sys.executable, "-c", rival, store], capture_output=True, text=True).stderr
