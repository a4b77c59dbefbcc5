"""Clawith's window, judged by a simulation of the host that shares nothing with convdoctor."""

import json
import random
import uuid

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import FIXTURES, make_database, query, snapshot
from tests.helpers.command import convdoctor as command

SCRIPT = (FIXTURES / "clawith" / "window-orphan" / "clawith.sql").read_text(encoding="utf-8")
THREAD, AGENT = "9b9fd2e0-50ef-4070-a285-1a667dd7dfcc", "564c3b4bb6f446d0bf58c219cb74573a"
OLD = {"host_version": "v1.8.3-beta.2", "conversation": THREAD}


def stored_rows(store):
    return query(
        store, "SELECT id, role, content FROM chat_messages WHERE conversation_id = ? ORDER BY created_at", THREAD
    )


def next_request(rows, window):
    messages = []
    for key, role, content in rows[-window:]:
        if role != "tool_call":
            messages.append({"role": role, "content": content})
        elif content.startswith("{"):
            stored, call_id = json.loads(content), f"call_{uuid.UUID(key)}"
            function = {"name": stored["name"], "arguments": json.dumps(stored["args"], ensure_ascii=False)}
            call = {"id": call_id, "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": stored["result"][:500]})
    return [*messages, {"role": "user", "content": "Next."}][-window:]


def failing_turns(rows, window, turns=5):
    plain_turn = [("", "user", "Next."), ("", "assistant", "Yes.")]
    requests = (next_request(rows + plain_turn * turn, window) for turn in range(turns))
    return [turn for turn, messages in enumerate(requests) if judge.objections({"messages": messages})]


def make_store(folder, window, rows=None, agent=AGENT):
    store = make_database(folder / f"{window}.db", SCRIPT)
    query(store, "UPDATE agents SET context_window_size = ? WHERE id = ?", window, agent)
    if rows is not None:
        query(store, "DELETE FROM chat_messages WHERE conversation_id = ?", THREAD)
        add_rows(store, rows, agent)
    return store


def add_rows(store, rows, agent):
    values = [
        (uuid.uuid4().hex, agent, role, content, THREAD, f"2026-05-01 10:{index // 60:02}:{index % 60:02}.000000")
        for index, (role, content) in enumerate(rows)
    ]
    marks = ", ".join(["(?, ?, 'u', ?, ?, ?, NULL, NULL, ?)"] * len(values))
    query(store, f"INSERT INTO chat_messages VALUES {marks}", *(cell for row in values for cell in row))


def tool_row(result):
    return "tool_call", json.dumps({"name": "read_file", "args": {"path": "é.md"}, "status": "done", "result": result})


def random_rows(seed):
    chance, rows = random.Random(seed), []
    for turn in range(12):
        rows.append(("user", f"Question {turn}."))
        rows += [tool_row(f"output {turn}.{n} " * chance.choice([1, 80])) for n in range(chance.choice([0, 1, 2, 5]))]
        rows += [("tool_call", "not JSON")] * (seed == 2 and turn % 4 == 1)
        rows += [("assistant", f"Answer {turn}.")] * (chance.random() < 0.8)
    return rows


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_every_window_is_judged_as_the_host_cuts_it_and_holds_for_five_turns(seed, tmp_path):
    rows, repaired = None if seed is None else random_rows(seed), 0
    options = {**OLD, "select": ["orphan-tool-result"]}
    for window in range(1, 2 * len(rows or range(14)) + 3):
        store = make_store(tmp_path, window, rows)
        before, agents = stored_rows(store), query(store, "SELECT * FROM agents")
        sent = [
            {k: v for k, v in m.items() if k != "reasoning_content"}
            for m in convdoctor.export(store, **OLD)["messages"]
        ]
        assert sent == next_request(before, window)[:-1], window
        wedged = bool(failing_turns(before, window, 1))
        assert bool(convdoctor.scan(store, **options).wedged) == wedged, window
        assert convdoctor.repair(store, **options).written == wedged, window
        if not wedged:
            continue
        repaired += 1
        after = stored_rows(store)
        assert failing_turns(after, window) == [], window
        assert query(store, "SELECT * FROM agents") == agents
        for old, new in zip(before, after, strict=True):
            if old != new:
                assert (old[0], old[1], new[1]) == (new[0], "tool_call", "assistant")
                assert json.loads(old[2])["result"] in new[2]
    assert repaired > 5


@pytest.mark.parametrize(("version", "severities"), [(None, ["warning"]), ("1.8.3", ["error"]), ("v1.9.0", [])])
def test_without_a_recorded_failure_the_version_decides(version, severities, tmp_path):
    store = make_store(tmp_path, 3, [("user", "Read it."), tool_row("Text."), ("assistant", "Done.")])
    findings = convdoctor.scan(store, conversation=THREAD, host_version=version, select=["orphan-tool-result"]).findings
    assert [finding.severity for finding in findings] == severities


def test_recorded_failures_are_counted_and_the_advice_points_to_the_host(tmp_path):
    store = make_store(tmp_path, 11)
    add_rows(
        store, [("user", "Hello?"), ("assistant", "[LLM call error] tool_result without a matching tool_use")], AGENT
    )
    (report,) = convdoctor.scan(store).wedged
    assert (report.failed_turns, f"{report.failing_since:%F %T}") == (2, "2026-04-14 09:00:51")
    (advice,) = {repair.advice for repair in convdoctor.repair(store).conversations if repair.steps}
    assert "lasting cure is in the host" in advice


def test_agents_that_share_a_conversation_id_are_apart(tmp_path):
    store = make_store(tmp_path, 11)
    add_rows(store, [("user", "For the planner.")], "bfb32a44e45948e38c7bba490ecc3c07")
    assert [report.id for report in convdoctor.scan(store).wedged] == [f"{THREAD}@{uuid.UUID(AGENT)}"]
    assert convdoctor.export(store, conversation=f"{THREAD}@bfb")["messages"][0]["content"] == "For the planner."
    assert convdoctor.repair(store).written
    assert not convdoctor.scan(store).wedged


def test_a_window_of_zero_is_the_default(tmp_path):
    store = make_store(tmp_path, 0, [("user", "Hello."), ("assistant", "Hello.")] * 60)
    assert len(convdoctor.export(store, conversation=THREAD)["messages"]) == 99


@pytest.mark.parametrize(
    "how", [{"quarantine": True}, {"provider": "openai"}, {"provider": "anthropic", "strict": True}]
)
def test_other_repairs_are_judged_sound_and_undone(how, tmp_path):
    store = make_store(tmp_path, 11)
    before = snapshot(tmp_path)
    assert convdoctor.repair(store, conversation=THREAD, **how).exit_status() == 0
    assert failing_turns(stored_rows(store), 11, 1) == []
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_arguments_are_changed_in_place(tmp_path):
    row = '{"name": "now",  "args": null, "result": "Noon"}'
    store = make_store(tmp_path, 100, [("user", "Time?"), ("tool_call", row), ("assistant", "Noon.")])
    convdoctor.repair(store, conversation=THREAD, provider="anthropic", select=["tool-arguments-not-object"])
    assert stored_rows(store)[1][2] == row.replace("null", "{}")


def test_a_release_that_sends_checkpoints_is_refused(tmp_path):
    store = make_store(tmp_path, 100)
    assert command("scan", store, "--host-version", "1.11.3").returncode == 2
    query(store, "CREATE TABLE agent_run_commands (run_id TEXT, applied_checkpoint_id TEXT)")
    done = command("scan", store)
    assert done.returncode == 2 and "checkpoints" in done.stderr
