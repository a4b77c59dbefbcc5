"""`convdoctor` with no arguments, and the short screens around it."""

import json
import os
import re
import shlex
import time

import psutil
import pytest

import convdoctor as library
from tests.helpers.command import convdoctor
from tests.helpers.failing_sessions import BAD_ID, BAD_ID_ERROR, NO_CREDIT, UNKNOWN_ERROR, Session
from tests.helpers.judge import objections
from tests.helpers.snapshots import assert_snapshot
from tests.helpers.terminal import on_terminal

OTHER_ID = "99999999-0000-4000-8000-000000000000"


@pytest.fixture
def project(home):
    (home / "project").mkdir()
    return home / "project"


def is_running(home, session):
    """Claude Code names its process in a file, and this test's process stands in for it."""
    (home / ".claude" / "sessions").mkdir()
    facts = {"pid": os.getpid(), "sessionId": session.id, "startedAt": psutil.Process().create_time() * 1000}
    (home / ".claude" / "sessions" / f"{os.getpid()}.json").write_text(json.dumps(facts))


def test_one_word_and_one_answer_cure_it(home, project):
    session = Session(home, project)
    Session(home, project, error=None, id=OTHER_ID)
    status, screen = on_terminal("convdoctor", "y\n", project)
    assert status == 0
    assert screen.count("[y/N]") == 1 and len(screen.splitlines()) <= 14
    assert objections(library.export(session.path)) == []
    assert_snapshot("bare-command", re.sub(r"\d+ \w+ ago", "AGE", screen))
    assert "Nothing is failing" in convdoctor(cwd=project).stdout


def test_a_no_writes_nothing(home, project):
    session = Session(home, project)
    before = session.path.read_bytes()
    assert on_terminal("convdoctor", "n\n", project)[0] == 2
    assert session.path.read_bytes() == before


@pytest.mark.parametrize("error", [BAD_ID_ERROR, UNKNOWN_ERROR])
def test_without_a_terminal_it_prints_a_command_that_works(home, project, error):
    session = Session(home, project, error)
    before = session.path.read_bytes()
    done = convdoctor(cwd=project)
    assert (done.returncode, session.path.read_bytes()) == (1, before)
    command = next(line for line in done.stdout.splitlines() if "convdoctor repair" in line)
    assert ("--simplify" in command) == (error == UNKNOWN_ERROR)
    assert convdoctor(*shlex.split(command)[1:], cwd=project).returncode == 0
    assert session.path.read_bytes() != before


def test_this_project_comes_before_a_newer_failure_elsewhere(home, project):
    here = Session(home, project)
    Session(home, home / "other", id=OTHER_ID)
    assert here.id in convdoctor(cwd=project).stdout
    here.path.unlink()
    said = convdoctor(cwd=project).stdout
    assert "Nothing in this project is failing" in said and OTHER_ID in said


def test_an_error_about_the_account_is_explained_and_not_repaired(home, project):
    session = Session(home, project, NO_CREDIT)
    before = session.path.read_bytes()
    _, screen = on_terminal("convdoctor", "y\n", project)
    assert "not at fault" in screen and "[y/N]" not in screen
    assert session.path.read_bytes() == before


def test_when_no_simpler_step_is_left_it_offers_run(home, project):
    session = Session(home, project, UNKNOWN_ERROR)
    screens = []
    while not screens or "[y/N]" in screens[-1]:
        screens.append(on_terminal("convdoctor", "y\n", project)[1])
        session.fails_again(UNKNOWN_ERROR)
        assert len(screens) < 10
    assert "convdoctor run -- claude --resume" in screens[-1]
    assert "milk" in json.dumps(library.export(session.path))


def test_a_running_agent_that_can_reload_is_told_how(home, project):
    session = Session(home, project)
    is_running(home, session)
    status, screen = on_terminal("convdoctor", "y\n", project)
    assert status == 0 and f"type: /resume {session.id}" in screen and "Resume:" not in screen


def test_it_finds_out_that_the_store_is_in_use_before_it_asks(home, project):
    session = Session(home, project)
    is_running(home, session)
    status, screen = on_terminal(f"convdoctor repair {session.id}", "y\n", project)
    assert status == 2 and "in use" in " ".join(screen.split()) and "[y/N]" not in screen


@pytest.mark.parametrize("words", [(), ("scan",)])
def test_the_same_error_after_a_repair_means_that_the_agent_must_reload(home, project, words):
    session = Session(home, project)
    library.repair(session.path)
    session.fails_again(BAD_ID_ERROR)
    said = convdoctor(*words, cwd=project).stdout
    assert f"/resume {session.id}" in said and "rewind" not in said and "--simplify" not in said


def test_the_screen_of_one_repair_is_short_and_names_the_path_once(home, project):
    session = Session(home, project)
    _, screen = on_terminal(f"convdoctor repair {session.id}", "y\n", project)
    assert sum(len(line) // 81 + 1 for line in screen.splitlines()) <= 24
    assert screen.count("-project/") == 1 and f"- {BAD_ID}" in screen


def test_last_is_the_conversation_that_runs_the_command(home, project):
    Session(home, project, id=OTHER_ID)
    session = Session(home, home / "other")
    assert OTHER_ID in convdoctor("scan", "--last", cwd=project).stderr
    inside = {"CLAUDE_CODE_SESSION_ID": session.id}
    assert session.id in convdoctor("scan", "--last", cwd=project, env=inside).stderr
    assert "Nothing in this project" not in convdoctor(cwd=home, env=inside).stdout


def test_scan_reads_an_error_from_standard_input_and_gives_its_cause(home, project):
    Session(home, project, error=None)
    Session(home, project, error=None, id=OTHER_ID)
    done = convdoctor("scan", "--error", "-", stdin=NO_CREDIT.encode("utf-16"))
    assert done.returncode == 0 and "not at fault" in done.stdout and "rewind" not in done.stdout
    assert convdoctor("scan", "-", "--error", "-", stdin=b"x").returncode == 2


def test_asking_for_completions_does_not_start_a_cure(home, project):
    Session(home, project)
    asking = {"_CONVDOCTOR_COMPLETE": "complete_bash", "COMP_WORDS": "convdoctor se", "COMP_CWORD": "1"}
    assert convdoctor(cwd=project, env=asking).stdout.split() == ["setup"]


def test_from_the_agents_own_shell_it_prints_a_command_that_works_beside_it(home, project):
    session = Session(home, project)
    is_running(home, session)
    said = convdoctor(cwd=project).stdout
    command = next(line for line in said.splitlines() if "convdoctor repair" in line)
    assert convdoctor(*shlex.split(command)[1:], cwd=project).returncode == 0 and "/resume" in said


def test_a_conversation_that_was_left_for_its_fork_is_settled(home, project):
    session = Session(home, project)
    library.repair(session.path)
    session.fails_again(BAD_ID_ERROR)
    fork = Session(home, project, error=None, id=OTHER_ID)
    fork.path.write_text(fork.path.read_text().replace("2026-01-01", "2099-01-01"))
    assert convdoctor(cwd=project).returncode == 0
    assert "FAILING" not in convdoctor("scan").stdout


def test_the_turn_that_has_just_failed_comes_before_an_older_fault(home, project):
    Session(home, project).fails_again(BAD_ID_ERROR)
    newer = Session(home, project, NO_CREDIT, id=OTHER_ID)
    newer.fails_again(NO_CREDIT)
    newer.fails_again(NO_CREDIT)
    said = convdoctor(cwd=project).stdout
    assert "credit" in said and "Repair:" not in said


def test_a_step_that_was_undone_is_offered_again(home, project):
    session = Session(home, project, UNKNOWN_ERROR)
    library.repair(session.path, simplify=True)
    session.works_again()
    library.undo(session.path)
    said = convdoctor(cwd=project).stdout
    assert "repair --simplify" in said and "convdoctor run" not in said


def test_undo_on_a_terminal_works_beside_an_agent_that_can_reload(home, project):
    session = Session(home, project)
    before = session.path.read_bytes()
    library.repair(session.path)
    is_running(home, session)
    status, screen = on_terminal("convdoctor undo", "y\n", project)
    assert status == 0 and f"type: /resume {session.id}" in screen
    assert session.path.read_bytes() == before


def test_the_commands_for_a_conversation_that_was_named_by_its_id_name_it_too(home, project):
    session = Session(home, project, UNKNOWN_ERROR)
    commands = [
        line for line in convdoctor("scan", session.id[:8]).stdout.splitlines() if line.startswith("  convdoctor")
    ]
    assert commands and all(line.endswith(session.id) for line in commands)


def test_a_session_stays_in_its_project_when_the_agent_changes_folder(home, tmp_path):
    project = tmp_path / "shop"
    (project / "src").mkdir(parents=True)
    session = Session(home, project)
    session.project = project / "src"
    session.fails_again(BAD_ID_ERROR)
    assert "elsewhere" not in convdoctor(cwd=project).stdout
    assert convdoctor("scan", "--last", cwd=project).returncode == 1


def test_a_touched_old_failure_does_not_hide_the_latest(home):
    latest = Session(home, home, id="aaaaaaaa-0000-4000-8000-aaaaaaaaaaaa")
    latest.fails_again(BAD_ID_ERROR)
    old = Session(home, home)
    os.utime(latest.path, (time.time() + 60,) * 2)
    os.utime(old.path, (time.time() + 120,) * 2)
    assert latest.id in convdoctor(cwd=home).stdout
