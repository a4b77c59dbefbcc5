"""`--format json` of the commands that write."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers.cases import make_database, query
from tests.helpers.command import PYTHONPATH, convdoctor
from tests.helpers.systems import IS_WINDOWS

CALLS = json.dumps([{"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}])
TURNS = [("user", "Hi", None), ("assistant", "Hello", None), ("user", "Look", None), ("assistant", None, CALLS)]


@pytest.fixture
def store(tmp_path):
    columns = "id INTEGER PRIMARY KEY, chat_id TEXT, role TEXT, content TEXT, tool_calls TEXT, tool_call_id TEXT"
    path = make_database(tmp_path / "app.db", f"CREATE TABLE messages({columns})")
    wedged = [*TURNS, ("user", "Well?", None)]
    odd = [*wedged, ("summary", "So far", None)]
    for id, turns in {"a": wedged, "b": wedged, "odd": odd, "sound": TURNS[:2]}.items():
        for turn in turns:
            query(path, "INSERT INTO messages(chat_id, role, content, tool_calls) VALUES (?, ?, ?, ?)", id, *turn)
    return path


def result(*words):
    answer = json.loads(convdoctor(*words, "--format", "json").stdout)
    return answer, {each["id"]: each["outcome"] for each in answer.get("conversations", ())}


def test_it_says_who_was_repaired_who_was_left_out_and_why(store):
    assert result("repair", store, "--dry-run")[1] == {"a": "planned", "b": "planned", "odd": "left-out"}
    repaired, outcomes = result("repair", store, "--limit", "1")
    assert outcomes == {"a": "repaired", "b": "left-out", "odd": "left-out"}
    reasons = [each["reason"] for each in repaired["conversations"]]
    assert reasons[0] is None and "--limit" in reasons[1] and "summary" in reasons[2]
    assert result("undo", "--list")[0]["runs"][0]["run"] == repaired["run"]
    undone, outcomes = result("undo", repaired["run"])
    assert outcomes == {"a": "undone"} and undone["conversations"][0]["repair_run"] == repaired["run"]


def test_a_rewind_gives_its_run(store):
    rewound, outcomes = result("rewind", store, "--conversation", "a")
    assert outcomes == {"a": "rewound"}
    assert convdoctor("undo", rewound["run"]).returncode == 0


@pytest.mark.parametrize("command", ["repair", "rewind", "undo"])
def test_a_failure_is_json_too(command):
    answer, _ = result(command, "missing.db")
    assert answer["run"] is None and answer["failures"][0]["store"] == "missing.db"


@pytest.mark.parametrize("mistake", [["--limt", "1"], ["--limit", "x"], ["--no-backup"], ["--conversation", ""]])
def test_a_mistake_in_the_options_gives_one_object_too(store, mistake):
    answer, outcomes = result("repair", store, *mistake)
    assert answer["run"] is None and len(answer["failures"]) == 1 and not outcomes


@pytest.mark.skipif(IS_WINDOWS, reason="Windows reports a closed pipe with another error")
def test_a_repair_is_finished_and_reported_when_its_reader_has_gone(store):
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "convdoctor", "repair", store, "--conversation", "a"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, env={**os.environ, "PYTHONPATH": PYTHONPATH})
    os.close(writing)
    assert done.returncode == 0 and b"convdoctor undo" in done.stderr
    assert convdoctor("scan", store, "--conversation", "a").returncode == 0


def test_conversations_that_are_keyed_by_id_are_not_each_others_settings(tmp_path):
    path = tmp_path / "chats.json"
    chats = {f"chat {number}": [{"role": "user", "content": f"Hello {number}"}] for number in range(6)}
    path.write_text(json.dumps(chats))
    assert json.loads(convdoctor("export", path, "--conversation", "2").stdout) == {"messages": chats["chat 1"]}
