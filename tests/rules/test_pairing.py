"""What providers accept of calls and results, where we cannot be sure, and the cures that need no new record."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

import convdoctor
from tests.api.test_library import QUESTION, REPLY, calling, found, result
from tests.helpers import judge

CLAUDE = {"model": "claude-sonnet-4-6"}
GPT = {"model": "gpt-5"}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def reply(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def use(id):
    return {"type": "tool_use", "id": id, "name": "timetable", "input": {}}


def answer(id, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": "14:20", **more}


def call(id, **more):
    return {"type": "function_call", "call_id": id, "name": "timetable", "arguments": "{}", **more}


def output(id):
    return {"type": "function_call_output", "call_id": id, "output": "14:20"}


def gemini(role, *kinds):
    return {"role": role, "parts": [{kind: {"name": "timetable"}} for kind in kinds]}


SPREAD = {**CLAUDE, "messages": [QUESTION, reply(use("a"), use("b")), user(answer("a")), user(answer("b"))]}
RUNNING = [QUESTION, reply(use("a")), user(answer("a", status="running")), REPLY, user(answer("a", status="completed"))]
SOUND = {
    "results in two messages": SPREAD,
    "calls in two messages": {
        **CLAUDE,
        "messages": [QUESTION, reply(use("a")), reply(use("b")), user(answer("a"), answer("b"))],
    },
    "gemini's calls in two": {
        "contents": [
            "When?",
            gemini("model", "functionCall"),
            gemini("model", "functionCall"),
            gemini("user", "functionResponse", "functionResponse"),
        ]
    },
    "an id used again": {**CLAUDE, "messages": [QUESTION, *[reply(use("a")), user(answer("a"))] * 2]},
    "a result that was running": {**CLAUDE, "messages": RUNNING},
    "an async call": {**GPT, "input": [QUESTION, call("a", **{"async": True}), REPLY, QUESTION]},
    "a thread": {**CLAUDE, "thread": {"type": "continue", "previous_message_id": "m"}, "messages": [user(answer("a"))]},
    "a call by reference": {**GPT, "input": [QUESTION, {"id": "fc_1"}, output("a")]},
    "an output by reference": {
        **GPT,
        "input": [QUESTION, call("a"), {"type": "item_reference", "id": "fco_1"}, QUESTION],
    },
    "an unknown call": {**CLAUDE, "messages": [QUESTION, reply({"type": "robot_use", "id": "a"}), user(answer("a"))]},
    "an unknown output": {**GPT, "input": [QUESTION, call("a"), {"type": "robot_output", "call_id": "a"}, QUESTION]},
    "an unknown open call": {**GPT, "input": [QUESTION, {"type": "robot_call", "call_id": "a"}, QUESTION]},
    "a new mistral": {"model": "mistral-small-latest", "messages": [QUESTION, calling("call_1"), result("call_1")]},
    "mistral on ollama": {"model": "mistral-small3.2", "messages": [QUESTION, calling("call_1"), result("call_1")]},
}


@pytest.mark.parametrize("name", SOUND)
def test_sound(name):
    assert [finding for finding in found(SOUND[name]) if finding[1] != "note"] == []
    assert convdoctor.heal(SOUND[name]) == SOUND[name]


@pytest.mark.parametrize(
    ("turns", "rule"),
    [
        ([reply(use("a")), user({"type": "robot"})], "missing-tool-result"),
        ([reply({"type": "robot"}), user(answer("a"))], "orphan-tool-result"),
        ([reply(use("a")), user({"type": "robot"}, answer("a"))], "misplaced-tool-result"),
    ],
)
def test_an_unknown_neighbour_makes_a_warning_and_a_known_one_does_not(turns, rule):
    request = {**CLAUDE, "messages": [QUESTION, *turns]}
    assert found(request) == [(rule, "warning")] and convdoctor.heal(request) == request
    assert found(json.loads(json.dumps(request).replace("robot", "container_upload"))) == [(rule, "error")]


def test_a_stricter_provider_gets_the_results_in_one_message():
    healed = convdoctor.heal(SPREAD, error="messages.1: `tool_use` ids were found without `tool_result` blocks: b")
    assert healed["messages"][2:] == [user(answer("a"), answer("b"))]


def test_a_new_id_reaches_every_result_of_a_running_call():
    healed = convdoctor.heal({**CLAUDE, "messages": json.loads(json.dumps(RUNNING).replace('"a"', '"a:0"'))})
    assert "a:0" not in json.dumps(healed) and found(healed) == []


@pytest.mark.parametrize(
    "error", ["Function call output requires call_id.", "input: missing field `call_id` at line 1"]
)
def test_an_output_without_call_id_takes_an_error_to_be_changed(error):
    request = {**GPT, "input": [QUESTION, {"type": "function_call_output", "name": "relay", "output": "Cancelled."}]}
    assert found(request) == [("orphan-tool-result", "note")]
    healed = convdoctor.heal(request, error=error)["input"][1]
    assert healed["role"] == "user" and "Cancelled." in healed["content"][0]["text"]


def test_an_orphans_picture_stays_in_its_message():
    image = {"type": "input_image", "image_url": "https://harbour.example/plan.png"}
    _, healed = convdoctor.heal({**GPT, "input": [QUESTION, {**output("a"), "output": [image]}]})["input"]
    assert healed["role"] == "user" and healed["content"][1:] == [image]


@pytest.mark.parametrize(
    "messages",
    [
        [QUESTION, calling("a"), QUESTION],
        [QUESTION, calling("a", "b"), result("a"), QUESTION, result("b"), REPLY],
        [QUESTION, result("a"), REPLY],
        [QUESTION, calling("a"), result("a"), result("a"), REPLY],
    ],
)
def test_a_table_with_no_free_key_is_cured_in_place(messages, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "chat.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, message TEXT)")
        database.executemany("INSERT INTO messages VALUES (NULL, 's', ?)", [[json.dumps(m)] for m in messages])
    assert convdoctor.repair(path, provider="openai").written
    with closing(sqlite3.connect(path)) as database:
        rows = dict(database.execute("SELECT id, message FROM messages"))
    assert list(rows) == list(range(1, len(messages) + 1))
    assert judge.objections({"messages": list(map(json.loads, rows.values()))}) == []
    assert "".join(rows.values()).count("14:20") == json.dumps(messages).count("14:20")


def test_an_error_outranks_an_open_calls_youth(tmp_path):
    now = datetime.now(UTC).isoformat()
    log = tmp_path / "chat.jsonl"
    log.write_text("".join(json.dumps({"timestamp": now, "message": m}) + "\n" for m in (QUESTION, calling("a"))))
    assert [finding.severity for finding in convdoctor.scan(log).findings] == ["note"]
    assert not convdoctor.repair(log, strict=True).written
    assert convdoctor.repair(log, error="tool_call_ids did not have response messages: a").written


def test_a_window_repair_changes_only_what_five_turns_need(tmp_path):
    rounds = [message for id in "abcdefghij" for message in (calling(id), result(id))]
    (store := tmp_path / "chat.json").write_text(json.dumps([QUESTION, *rounds, REPLY]))
    convdoctor.repair(store, window=19, provider="openai")
    repaired = json.loads(store.read_text())
    assert [m["tool_call_id"] for m in repaired if m["role"] == "tool"] == list("aghij")
    for turns in range(5):
        assert judge.objections({"messages": [*repaired, *[QUESTION, REPLY] * turns, QUESTION][-19:]}) == []
