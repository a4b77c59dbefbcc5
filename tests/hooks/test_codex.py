"""The Codex adapter repairs at the next prompt, and holds prompts back until the thread is loaded again."""

import json
import sys
from datetime import UTC, datetime
from functools import partial
from itertools import count

import pytest

from convdoctor import ConvdoctorError, repair, scan
from convdoctor.hooks.agents import codex
from convdoctor.journal.history import History
from convdoctor.stores import disk
from tests.helpers import faults
from tests.helpers.cases import copy_case
from tests.helpers.command import convdoctor
from tests.hooks.other_agents import OTHER_ERRORS, append, hook, slow_imports

NAME_ERROR = "Invalid 'input[6].name': string does not match pattern. Expected a string that matches the pattern"
NAME_ERROR += " '^[a-zA-Z0-9_-]+$'."
LATE = b'{"late":true}\n'
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux is sure to show who has a file open")


@pytest.fixture
def rollout(tmp_path):
    return copy_case("codex/bad-tool-name", tmp_path)


def event(rollout, name="UserPromptSubmit"):
    return {"hook_event_name": name, "session_id": rollout.stem[-36:], "transcript_path": str(rollout)}


def prompt(rollout):
    return hook("codex", event(rollout))


def add(rollout, kind, payload):
    ordinal = json.loads(rollout.read_bytes().splitlines()[-1])["ordinal"] + 1
    append(rollout, {"timestamp": datetime.now(UTC).isoformat(), "ordinal": ordinal, "type": kind, "payload": payload})


def end_turn(rollout, reply=None, error=None):
    """With neither a reply nor an error, this is what Codex writes for a blocked prompt."""
    if reply:
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
        add(rollout, "response_item", said)
    end = {"type": "task_complete", "last_agent_message": reply, **({"error": {"message": error}} if error else {})}
    add(rollout, "event_msg", end)


def test_the_next_prompt_is_held_back_and_the_repair_can_be_undone(rollout):
    before = rollout.read_bytes()
    answer = prompt(rollout)
    (run,) = History().runs
    assert answer["decision"] == "block" and rollout.read_bytes() != before
    assert all(text in answer["reason"] for text in (f"convdoctor undo {run.id}", "/fork", "was not sent"))
    assert convdoctor("undo", run.id).returncode == 0
    assert rollout.read_bytes() == before


@linux
def test_what_codex_appends_to_its_open_file_is_kept(rollout):
    with open(rollout, "ab") as held:
        assert prompt(rollout)["decision"] == "block"
        held.write(LATE)
    assert rollout.read_bytes().endswith(LATE)


def with_fault_whose_repair_is_longer(rollout):
    rollout.write_bytes(rollout.read_bytes().replace(b'"name":"multi_tool_use.parallel"', b'"name":""'))
    return rollout.read_bytes()


@linux
def test_a_repair_may_lengthen_the_open_file(rollout):
    before = with_fault_whose_repair_is_longer(rollout)
    with open(rollout, "ab") as held:
        assert prompt(rollout)["decision"] == "block"
        held.write(LATE)
    assert len(rollout.read_bytes()) > len(before + LATE)
    assert all(map(json.loads, rollout.read_bytes().splitlines()))
    assert convdoctor("undo").returncode == 0
    assert rollout.read_bytes() == before + LATE


@linux
def test_a_record_that_is_appended_just_before_the_file_is_lengthened_is_kept(rollout, monkeypatch):
    before = with_fault_whose_repair_is_longer(rollout)
    real_append = disk.append
    monkeypatch.setattr(disk, "append", lambda path, data: real_append(path, LATE + data))
    with open(rollout, "ab"), pytest.raises(ConvdoctorError, match="was appended to"):
        repair(rollout, force=True)
    monkeypatch.setattr(disk, "append", real_append)
    assert rollout.read_bytes().rstrip() == (before + LATE).rstrip()
    with open(rollout, "ab"):
        assert repair(rollout, force=True).written
    assert LATE in rollout.read_bytes() and not scan(rollout).wedged


@linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_lengthening_that_is_killed_is_completed_by_the_next_run(rollout):
    before = with_fault_whose_repair_is_longer(rollout)
    repair(rollout)
    repaired = rollout.read_bytes()
    with open(rollout, "ab"):
        for step in count(1):
            rollout.write_bytes(before)
            if not faults.killed_at_step(step, partial(repair, rollout, force=True)):
                break
            repair(rollout, force=True)
            assert rollout.read_bytes().rstrip() == repaired.rstrip()
    assert step > 3


def test_without_a_fork_the_user_is_told_again(rollout):
    prompt(rollout)
    end_turn(rollout)
    assert "still in memory" in prompt(rollout)["reason"]
    assert len(History().runs) == 1


def test_a_resumed_thread_is_let_through(rollout):
    prompt(rollout)
    end_turn(rollout)
    assert hook("codex", event(rollout, "SessionStart")) is None
    assert prompt(rollout) is None


def test_a_repair_by_the_user_is_tried_once_before_a_fork_is_asked_for(rollout):
    assert convdoctor("repair", rollout).returncode == 0
    assert prompt(rollout) is None
    end_turn(rollout, error=NAME_ERROR)
    assert "still in memory" in prompt(rollout)["reason"]
    assert len(History().runs) == 1


def test_codex_exec_is_repaired_but_never_blocked(rollout, monkeypatch):
    monkeypatch.setattr(codex, "_is_run_by_exec", lambda: True)
    assert codex.answer(event(rollout)) is None
    assert len(History().runs) == 1


def test_a_provider_that_rejects_everything_ends_in_advice(tmp_path):
    rollout = copy_case("codex/healthy", tmp_path)
    for _ in range(6):
        end_turn(rollout, error="400 The request could not be processed.")
        if "decision" not in (answer := prompt(rollout)):
            break
        hook("codex", event(rollout, "SessionStart"))
        assert prompt(rollout) is None
    assert "`convdoctor` in this" in answer["systemMessage"]


@pytest.mark.parametrize(("status", "message"), OTHER_ERRORS)
@pytest.mark.parametrize("after_a_rejection", [False, True])
def test_other_errors_change_nothing(rollout, status, message, after_a_rejection):
    if not after_a_rejection:
        end_turn(rollout, reply="Done.")
    end_turn(rollout, error=f"unexpected status {status}: {message}")
    assert prompt(rollout) is None and not History().runs


def test_an_error_before_a_reply_costs_nothing(rollout):
    end_turn(rollout, reply='It said "error":{"message":"no"}')
    assert prompt(rollout) is None
    assert not slow_imports("codex", event(rollout))


def test_setup_follows_codex_home_and_mentions_trust(tmp_path):
    done = convdoctor("setup", "codex", "--yes", env={"CODEX_HOME": str(tmp_path)})
    assert "trust" in done.stdout
    assert set(json.loads((tmp_path / "hooks.json").read_text())["hooks"]) == {"UserPromptSubmit", "SessionStart"}
