"""The Gemini CLI adapter gives advice, and writes nothing."""

import json

import pytest

from tests.helpers.cases import copy_case
from tests.helpers.command import convdoctor
from tests.hooks.other_agents import OTHER_ERRORS, append, hook, slow_imports

REJECTION = (400, "Invalid value at 'contents[1].parts[1].function_call.args'")


@pytest.fixture
def session(tmp_path):
    return copy_case("gemini/string-arguments", tmp_path)


def event(session):
    id = json.loads(session.read_bytes().splitlines()[0])["sessionId"]
    return {"hook_event_name": "AfterAgent", "session_id": id, "transcript_path": str(session)}


def fail(session, status, message):
    body = json.dumps({"error": {"code": status, "message": message}}, separators=(",", ":"))
    append(
        session, {"id": "e", "timestamp": "2026-12-25T11:00:00Z", "type": "error", "content": f"[API Error: {body}]"}
    )


def test_a_rejected_history_gets_one_line_and_no_repair(session):
    fail(session, *REJECTION)
    before = session.read_bytes()
    ((key, line),) = hook("gemini", event(session)).items()
    assert key == "systemMessage" and "quit and run `convdoctor`" in line and "\n" not in line
    assert session.read_bytes() == before


@pytest.mark.parametrize("error", OTHER_ERRORS)
def test_other_errors_get_no_advice(session, error):
    fail(session, *error)
    assert hook("gemini", event(session)) is None


def test_an_error_before_a_reply_costs_nothing(session):
    fail(session, *REJECTION)
    append(session, {"id": "r", "timestamp": "2026-12-25T11:01:00Z", "type": "gemini", "content": '"type":"error"'})
    assert hook("gemini", event(session)) is None
    assert not slow_imports("gemini", event(session))


@pytest.mark.parametrize("path", [None, "", "missing.jsonl"])
def test_a_session_without_a_transcript_is_passed_over(path):
    assert hook("gemini", {"session_id": "a", "transcript_path": path}) is None


def test_setup_adds_a_named_hook_and_takes_it_out(home):
    settings = home / ".gemini/settings.json"
    settings.parent.mkdir()
    settings.write_text('{"ui": {}}')
    assert convdoctor("setup", "gemini", "--yes").returncode == 0
    (entry,) = json.loads(settings.read_text())["hooks"]["AfterAgent"]
    assert entry["hooks"][0]["name"] == "convdoctor"
    assert convdoctor("setup", "gemini", "--remove", "--yes").returncode == 0
    assert settings.read_text() == '{"ui": {}}'
