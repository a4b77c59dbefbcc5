"""What is done about a failed turn when nobody is asked."""

import json

import pytest

import convdoctor
from convdoctor.hooks import curing
from convdoctor.hooks.curing import MOST_REPAIRS, FailedTurn, cure
from tests.helpers.command import convdoctor as command
from tests.helpers.failing_sessions import BAD_ID_ERROR, NO_CREDIT, UNKNOWN_ERROR, Session
from tests.helpers.judge import objections


def turn_of(session):
    return FailedTurn("claude-code", session.id, str(session.path))


def test_the_line_says_how_to_undo_it(home):
    session = Session(home, home)
    before = session.path.read_bytes()
    outcome = cure(turn_of(session))
    assert outcome.kind == "repaired" and "\n" not in outcome.line
    assert objections(convdoctor.export(session.path)) == []
    assert cure(turn_of(session)) is None
    assert command("undo", outcome.line.split()[-1]).returncode == 0
    assert session.path.read_bytes() == before


@pytest.mark.parametrize(
    "error",
    [
        None,
        NO_CREDIT,
        "API Error: 529 Overloaded",
        "API Error: 400 prompt is too long: 300000 tokens > 200000 maximum",
        "API Error: 400 Output blocked by content filtering policy",
    ],
)
def test_it_is_silent_unless_the_history_is_at_fault(home, error):
    session = Session(home, home, error)
    before = session.path.read_bytes()
    assert cure(turn_of(session)) is None
    assert session.path.read_bytes() == before


def test_an_agent_that_was_not_reloaded_gets_no_further_repair(home):
    session = Session(home, home)
    cure(turn_of(session))
    session.fails_again(BAD_ID_ERROR)
    before = session.path.read_bytes()
    assert cure(turn_of(session)).kind == "stale"
    assert session.path.read_bytes() == before


def test_it_gives_up_before_tool_exchanges_become_text(home):
    error = "API Error: 400 messages.1.content.0: not permitted here (code Q7)"
    session = Session(home, home, error)
    kinds = []
    for _ in range(MOST_REPAIRS + 2):
        kinds.append(cure(turn_of(session)).kind)
        session.fails_again(error)
    assert kinds[0] == "repaired" and kinds[-2:] == ["stuck", "stuck"]
    assert "tool_result" in json.dumps(convdoctor.export(session.path))


def test_a_turn_that_is_appended_meanwhile_is_kept(home, monkeypatch):
    session = Session(home, home)
    write = curing.write_in_place

    def write_after_the_agent(plan, safeguards):
        monkeypatch.setattr(curing, "write_in_place", write)
        session.fails_again(BAD_ID_ERROR)
        return write(plan, safeguards)

    monkeypatch.setattr(curing, "write_in_place", write_after_the_agent)
    assert cure(turn_of(session)).kind == "repaired"
    assert "Well?" in json.dumps(convdoctor.export(session.path))


@pytest.mark.parametrize("event", [b"", b"[]", b"\xff", b'{"transcript_path": 3}'])
@pytest.mark.parametrize("agent", ["gemini", "unknown"])
def test_a_hook_never_fails(agent, event):
    done = command("hook", agent, stdin=event)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_error_that_may_not_be_about_the_history_changes_nothing(home):
    session = Session(home, home, UNKNOWN_ERROR)
    before = session.path.read_bytes()
    assert "Try a new conversation" in cure(turn_of(session)).line
    assert session.path.read_bytes() == before


@pytest.mark.parametrize("was_answered", [False, True])
def test_a_new_bad_tool_name_is_mended_behind_an_unknown_error(home, was_answered):
    session = Session(home, home, None if was_answered else UNKNOWN_ERROR)
    session.path.write_text(session.path.read_text().replace('"name": "Read"', '"name": "Read the file!"'))
    if was_answered:
        session.fails_again(UNKNOWN_ERROR)
    assert cure(turn_of(session)).kind == ("stuck" if was_answered else "repaired")
    assert ("Read the file!" in json.dumps(convdoctor.export(session.path))) == was_answered
