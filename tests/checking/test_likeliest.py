"""`convdoctor` and `scan --error` read the likeliest conversations first, and say when they have stopped early."""

import json
import os
import re
import time
from pathlib import Path

import pytest

import convdoctor as library
from convdoctor.programs import KNOWN_PROGRAMS
from tests.helpers.cases import case_names, copy_case
from tests.helpers.command import convdoctor
from tests.helpers.failing_sessions import BAD_ID_ERROR, NO_CREDIT, UNKNOWN_ERROR, Session

NOT_READ = "Other conversations were not read"


@pytest.fixture
def add(home):
    """Add a session that is older than the ones before it."""
    sessions = []

    def added(project, error=None, is_recent=True):
        (home / project).mkdir(parents=True, exist_ok=True)
        session = Session(home, home / project, error, f"{len(sessions):08}-0000-4000-8000-000000000000")
        if error and is_recent:
            session.fails_again(error)
        sessions.append(session)
        os.utime(session.path, (time.time() - 60 * len(sessions),) * 2)
        return session

    return added


def found(home, error, *options):
    done = convdoctor("scan", "--error", error, "--format", "json", *options, cwd=home / "here")
    report = json.loads(done.stdout)
    assert (NOT_READ in done.stderr) == bool(report["summary"]["not_read"])
    return [each["id"] for each in report["conversations"]], report["summary"]["not_read"]


def test_only_the_failing_conversation_is_read(home, add):
    for project, error in [("there", BAD_ID_ERROR), ("here", None)] * 10:
        add(project, error)
    failing = add("here", BAD_ID_ERROR)
    add("here", BAD_ID_ERROR)
    assert found(home, BAD_ID_ERROR) == ([failing.id], 21)
    assert len(found(home, BAD_ID_ERROR, "--all")[0]) == 22
    for words in ([], ["scan", "--error", BAD_ID_ERROR]):
        printed = convdoctor(*words, cwd=home / "here").stdout
        assert NOT_READ in printed
        # A short id could be that of a conversation that was not read.
        assert failing.id in next(line for line in printed.splitlines() if "convdoctor repair" in line)


def test_the_search_goes_on_past_another_error_and_into_other_projects(home, add):
    other = add("here", UNKNOWN_ERROR)
    add("there")
    failing = add("there", BAD_ID_ERROR)
    assert found(home, BAD_ID_ERROR) == ([other.id, failing.id], 1)


def test_an_error_that_no_agent_recorded_has_everything_read(home, add):
    for project in ("here", "there", "there"):
        add(project)
    assert found(home, "messages.1.content.0: Invalid `signature` in `thinking` block")[1] == 0
    assert "3 conversations checked" in convdoctor(cwd=home / "here").stdout


def test_an_error_far_from_the_end_of_its_file_is_still_found(home, add):
    add("there")
    failing = add("here", BAD_ID_ERROR)
    with failing.path.open("a") as file:
        file.write(json.dumps({"type": "file-history-snapshot", "snapshot": {"text": "x" * 100_000}}) + "\n")
    assert found(home, BAD_ID_ERROR) == ([failing.id], 1)
    assert failing.id in convdoctor(cwd=home / "here").stdout


def test_workers_take_over_after_a_first_stage_that_settles_nothing(home, add):
    add("here", NO_CREDIT)
    for _ in range(40):
        add("here")
    assert "history is not at fault" in convdoctor(cwd=home / "here").stdout
    assert len(found(home, UNKNOWN_ERROR)[0]) == 41


@pytest.mark.parametrize("error", [BAD_ID_ERROR, NO_CREDIT])
@pytest.mark.parametrize("project", ["here", "here/backend"])
def test_an_abandoned_failure_with_a_newer_file_does_not_hide_a_fresh_one(home, add, project, error):
    (home / "here" / ".git").mkdir(parents=True)
    abandoned, fresh = add("here", BAD_ID_ERROR, is_recent=False), add(project, error)
    printed = convdoctor(cwd=home / "here").stdout
    assert fresh.id in printed and abandoned.id not in printed
    assert fresh.id in found(home, error)[0]


def test_a_fresh_failure_elsewhere_is_named_above_an_abandoned_one_here(home, add):
    abandoned, fresh = add("here", BAD_ID_ERROR, is_recent=False), add("there", BAD_ID_ERROR)
    printed = convdoctor(cwd=home / "here").stdout
    assert printed.index("more recently") < printed.index(fresh.id) < printed.index(abandoned.id)


def test_an_old_error_about_the_account_gives_way_to_a_failure_elsewhere(home, add):
    add("here", NO_CREDIT, is_recent=False)
    fresh = add("there", BAD_ID_ERROR)
    done = convdoctor(cwd=home / "here")
    assert done.returncode == 1 and fresh.id in done.stdout and "credit" not in done.stdout


@pytest.mark.parametrize("program", [each for each in KNOWN_PROGRAMS if each.signs_of_failure], ids=lambda p: p.name)
def test_the_signs_of_failure_fit_what_the_program_writes(program, tmp_path):
    for name in (name for name in case_names() if name.startswith(f"{program.name}/")):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        for conversation in library.scan(copy_case(name, folder)).conversations:
            content = Path(conversation.store).read_bytes()
            assert not conversation.project or b'"%s"' % program.signs_of_failure.project_key in content
            assert not conversation.last_error or re.search(program.signs_of_failure.error, content)
