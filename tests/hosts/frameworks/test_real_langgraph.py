"""Real LangGraph wedges its own thread, is rejected, and resumes after the repair."""

from functools import partial

import pytest

import convdoctor
from convdoctor.errors import StoreChanged
from tests.helpers import command
from tests.helpers.cases import lost_from, snapshot
from tests.provider import Reply

FRAMEWORK = "langgraph"
READ = ("call_a", "read_file", '{"path": "a.txt"}')
QUICK_AND_FATAL = (("call_b", "read_file", '{"path": "b.txt"}'), ("call_c", "crash", "{}"))
GRAPHS = [
    {"kind": "agent"},
    {"kind": "agent", "api": "responses"},
    {"kind": "react"},
    {"kind": "graph", "channel": "dialogue"},
    {"kind": "delta"},
    {"kind": "snapshots"},
]


def named(settings):
    return "-".join(settings.values())


def errors(store):
    return {finding.rule for finding in convdoctor.scan(store).findings if finding.severity == "error"}


def kill_in_a_tool(turn, provider):
    provider.script.append(Reply(calls=[READ]))
    assert turn("First question") == "ok"
    provider.script.append(Reply(calls=list(QUICK_AND_FATAL)))
    assert turn("Second question") == "killed"


@pytest.mark.parametrize("settings", GRAPHS, ids=named)
def test_killed_and_retried(settings, turn, provider, store):
    turn = partial(turn, **settings)
    kill_in_a_tool(turn, provider)
    failure = turn("Third question")
    assert ("ToolMessage" if settings["kind"] == "react" else "400") in failure
    assert errors(store) == {"missing-tool-result"}
    assert convdoctor.scan(store).conversations[0].last_error

    assert convdoctor.repair(store).exit_status() == 0

    assert turn("Fourth question") == "ok"
    kept = ["First question", "contents of a.txt", "Second question", "Third question", "outcome is unknown"]
    if settings["kind"] in ("agent", "react"):  # these give each call a task, whose result is stored at once
        kept.append("contents of b.txt")
    assert lost_from(provider.turns[-1].body, kept) == []
    assert convdoctor.scan(store).findings == []


@pytest.mark.parametrize("settings", GRAPHS, ids=named)
def test_no_tool_runs_again_after_the_repair(settings, turn, provider, store):
    turn = partial(turn, **settings)
    kill_in_a_tool(turn, provider)
    runs = store.with_name("tool-runs.txt").read_text()

    assert not convdoctor.repair(store).written, "so young a call may still be running"
    # Where one task runs all the calls, a kill leaves no write and looks like a pause.
    assert convdoctor.repair(store, at_rest=0, strict=settings["kind"] not in ("agent", "react")).written

    assert turn(None) == "ok"
    assert turn("Third question") == "ok"
    assert store.with_name("tool-runs.txt").read_text() == runs
    assert convdoctor.scan(store).findings == []


@pytest.mark.parametrize("settings", [GRAPHS[0], GRAPHS[1], GRAPHS[3], GRAPHS[4]], ids=named)
def test_truncated_arguments(settings, turn, provider, store):
    turn = partial(turn, **settings)
    provider.script.append(Reply(calls=[("call_a", "read_file", '{"path": "a.t')]))
    turn("First question")
    assert "400" in turn("Second question")
    assert "invalid-tool-arguments" in errors(store)

    assert convdoctor.repair(store).exit_status() == 0

    assert turn("Third question") == "ok"
    assert lost_from(provider.turns[-1].body, ["First question", "Second question", "a.t"]) == []
    assert not store.with_name("tool-runs.txt").exists()


@pytest.mark.parametrize("kind", ["agent", "delta"])
def test_a_run_paused_for_approval_is_left_alone(kind, turn, provider, store):
    provider.script.append(Reply(calls=[READ, ("call_b", "ask_first", "{}")]))
    assert turn("First question", kind=kind) == "ok"

    assert convdoctor.scan(store).exit_status(strict=True) == 0
    assert not convdoctor.repair(store, strict=True).written

    assert turn(None, kind=kind, resume="yes") == "ok"
    assert lost_from(provider.turns[-1].body, ["the answer was yes"]) == []


@pytest.mark.parametrize("kind", ["agent", "delta", "snapshots"])
def test_export_is_what_is_sent(kind, turn, provider, store):
    provider.script.append(Reply(calls=[READ]))
    assert turn("First question", kind=kind) == "ok"
    exported = convdoctor.export(store)

    assert turn("Second question", kind=kind) == "ok"

    assert exported["messages"] == provider.turns[-1].body["messages"][:-1]


def test_a_first_pause_before_the_tools_is_no_error_at_any_age(turn, provider, store):
    provider.script.append(Reply(calls=[READ]))
    assert turn("First question", kind="pausing") == "ok"

    assert not convdoctor.repair(store, at_rest=0).written

    assert turn(None, kind="pausing") == "ok"
    assert lost_from(provider.turns[-1].body, ["contents of a.txt"]) == []


@pytest.mark.parametrize("kind", ["agent", "delta"])
def test_undo_after_a_later_turn_is_true_or_refused(kind, turn, provider, store):
    turn = partial(turn, kind=kind)
    kill_in_a_tool(turn, provider)
    assert "400" in turn("Third question")
    convdoctor.repair(store)
    assert turn("Fourth question") == "ok"

    if kind == "delta":  # the repaired write is still what the history is made from
        convdoctor.undo(store)
        assert "400" in turn("Fifth question")
        assert lost_from(provider.turns[-1].body, ["Fourth question", "outcome is unknown"]) == ["outcome is unknown"]
    else:
        before = snapshot(store.parent)
        with pytest.raises(StoreChanged):
            convdoctor.undo(store)
        assert snapshot(store.parent) == before


@pytest.mark.parametrize("settings", [GRAPHS[0], GRAPHS[4]], ids=named)
def test_a_rejection_that_no_rule_knows_ends_with_a_rewind(settings, turn, provider, store):
    turn = partial(turn, **settings)
    provider.refused["marmot"] = "Code Q7"
    provider.script.append(Reply(calls=[READ]))
    assert turn("First question") == "ok"
    assert "400" in turn("Add a marmot") and "400" in turn("Hello?")

    assert "Add a marmot" in command.convdoctor("rewind", store).stdout

    assert turn("Fourth question") == "ok"
    assert lost_from(provider.turns[-1].body, ["First question", "contents of a.txt", "Fourth question"]) == []
