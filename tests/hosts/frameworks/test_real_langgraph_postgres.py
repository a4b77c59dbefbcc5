"""Real LangGraph wedges its own thread in PostgreSQL, is rejected, and resumes after the repair."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import convdoctor
from convdoctor.hosts.langgraph import LangGraph
from convdoctor.options import Options
from convdoctor.stores.view import View
from tests.helpers.cases import lost_from
from tests.hosts.frameworks.test_real_langgraph import READ, errors, kill_in_a_tool, named
from tests.provider import Reply

FRAMEWORK = "langgraph-postgres"
GRAPHS = [
    {"kind": "agent"},
    {"kind": "agent", "mode": "async"},
    {"kind": "react"},
    {"kind": "graph", "channel": "dialogue"},
    {"kind": "delta"},
    {"kind": "snapshots", "mode": "async"},
]


@pytest.fixture
def database(server):
    return server.create("CREATE SCHEMA agents")


@pytest.fixture
def store(server, database):
    return server.url(database)


@pytest.mark.parametrize("settings", GRAPHS, ids=named)
def test_killed_and_retried(settings, turn, provider, store, server, database):
    turn = partial(turn, **settings)
    kill_in_a_tool(turn, provider)
    killed = datetime.now(UTC)
    assert turn("Third question") != "ok"
    failed_once = datetime.now(UTC)
    assert turn("Hello?") != "ok" and turn("Anyone?") != "ok"
    (thread,) = convdoctor.scan(store).conversations
    assert errors(store) == {"missing-tool-result"} and thread.failed_turns == 3
    assert thread.last_worked < killed < thread.failing_since < failed_once

    before = server.snapshot(database)
    assert convdoctor.repair(store).written
    convdoctor.undo(store)
    assert server.snapshot(database) == before
    assert turn("Still there?") != "ok"
    assert convdoctor.repair(store).exit_status() == 0

    assert turn(None) == "ok"
    assert turn("Fourth question") == "ok"
    kept = ["First question", "contents of a.txt", "Second question", "Anyone?", "outcome is unknown"]
    if settings["kind"] in ("agent", "react"):  # these give each call a task, whose result is stored at once
        kept.append("contents of b.txt")
    assert lost_from(provider.turns[-1].body, kept) == []
    assert convdoctor.scan(store).findings == []


@pytest.mark.parametrize("settings", GRAPHS, ids=named)
def test_no_tool_runs_again_after_the_repair(settings, turn, provider, store, server, database, tmp_path):
    turn = partial(turn, **settings)
    kill_in_a_tool(turn, provider)
    runs, before = (tmp_path / "tool-runs.txt").read_text(), server.snapshot(database)
    repair = partial(convdoctor.repair, store, at_rest=0, strict=settings["kind"] not in ("agent", "react"))

    assert not convdoctor.repair(store).written, "so young a call may still be running"
    assert repair().written
    convdoctor.undo(store)
    assert server.snapshot(database) == before
    assert repair().written

    assert turn(None) == "ok"
    assert turn("Third question") == "ok"
    assert (tmp_path / "tool-runs.txt").read_text() == runs
    assert convdoctor.scan(store).findings == []


def test_cancelled_in_a_schema_of_its_own(turn, provider, store):
    turn = partial(turn, store=f"{store}&options=-csearch_path%3Dagents", mode="async")
    provider.script.append(Reply(calls=[READ, ("call_b", "stall", "{}")]))
    assert "cancelled" in turn("First question")
    assert "400" in turn("Second question")
    assert convdoctor.scan(store).findings[0].location.table == "agents.checkpoint_blobs"

    assert convdoctor.repair(store).exit_status() == 0

    assert turn("Third question") == "ok"
    assert lost_from(provider.turns[-1].body, ["contents of a.txt", "outcome is unknown", "Second question"]) == []


@pytest.mark.parametrize("kind", ["agent", "delta", "subgraph"])
def test_truncated_arguments(kind, turn, provider, store):
    turn = partial(turn, kind=kind)
    provider.script.append(Reply(calls=[("call_a", "read_file", '{"path": "a.t')]))
    turn("First question")
    assert "400" in turn("Second question")
    assert "invalid-tool-arguments" in errors(store)

    assert convdoctor.repair(store).exit_status() == 0

    assert turn("Third question") == "ok"
    assert lost_from(provider.turns[-1].body, ["First question", "Second question", "a.t"]) == []


def test_a_run_paused_for_approval_is_left_alone(turn, provider, store):
    provider.script.append(Reply(calls=[READ, ("call_b", "ask_first", "{}")]))
    assert turn("First question") == "ok"

    assert convdoctor.scan(store, at_rest=0).exit_status(strict=True) == 0
    assert not convdoctor.repair(store, strict=True, at_rest=0).written

    assert turn(None, resume="yes") == "ok"
    assert lost_from(provider.turns[-1].body, ["the answer was yes"]) == []


@pytest.mark.parametrize("kind", ["agent", "snapshots"])
def test_export_is_what_is_sent(kind, turn, provider, store):
    provider.script.append(Reply(calls=[READ]))
    assert turn("First question", kind=kind) == "ok"
    exported = convdoctor.export(store)

    assert turn("Second question", kind=kind) == "ok"

    assert exported["messages"] == provider.turns[-1].body["messages"][:-1]


def test_the_owner_is_read_and_since_narrows_the_query(turn, store):
    started = datetime.now(UTC)
    assert turn("First question") == "ok"

    def owners(since):
        with View() as view:
            host = LangGraph.for_database(view.database(store), Options(since=since))
            return [conversation.about.owner for conversation in host.read(view)]

    assert owners(started) == ["acme"]
    assert owners(datetime.now(UTC) + timedelta(minutes=1)) == []
