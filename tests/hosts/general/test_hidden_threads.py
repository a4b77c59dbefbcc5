"""Logs and tables that only look like one conversation in its order. They are refused, and never repaired."""

import json
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from tests.helpers.command import convdoctor as command


def exchange(thread):
    call = {"id": f"call_{thread}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [
        {"role": "user", "content": "Read it"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "milk"},
        {"role": "assistant", "content": "Milk."},
    ]


def interleaved():
    return [(thread, exchange(thread)[step]) for step in range(4) for thread in "ab"]


def log(folder, lines):
    (folder / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "log.jsonl"


@pytest.mark.parametrize("path", ["metadata.thread_id", "context.run.sessionId"])
def test_a_thread_id_inside_an_object_is_refused_and_a_layout_reads_it(tmp_path, path):
    def nested(value, keys):
        return {keys[0]: nested(value, keys[1:])} if keys else value

    store = log(tmp_path, [message | nested(thread, path.split(".")) for thread, message in interleaved()])
    with pytest.raises(convdoctor.ConvdoctorError, match=f"{path} seems to split"):
        convdoctor.scan(store)
    (tmp_path / "l.toml").write_text(f'file = "jsonl"\nconversation = "$.{path}"\n[message]\njson = "$"\n')
    report = convdoctor.scan(store, layout=tmp_path / "l.toml")
    assert [each.id for each in report.conversations] == ["a", "b"] and not report.wedged


def test_a_thread_id_inside_a_column_of_json_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as database, database:
        database.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, message TEXT, metadata TEXT)")
        rows = [(json.dumps(message), json.dumps({"thread_id": thread})) for thread, message in interleaved()]
        database.executemany("INSERT INTO messages VALUES (NULL, ?, ?)", rows)
    with pytest.raises(convdoctor.ConvdoctorError, match=r"metadata\.thread_id seems to split"):
        convdoctor.scan(tmp_path / "app.db")


def test_a_nested_id_does_not_matter_where_the_thread_is_known(tmp_path):
    lines = [m | {"chat_id": 1, "metadata": {"session_id": visit}} for visit in "ab" for m in exchange(visit)]
    assert len(convdoctor.scan(log(tmp_path, lines)).conversations) == 1


def test_a_log_that_is_newest_first_is_refused(tmp_path):
    lines = [m | {"created_at": f"2026-05-01T10:00:0{second}Z"} for second, m in enumerate(exchange("a"))]
    assert not convdoctor.scan(log(tmp_path, lines)).findings
    with pytest.raises(convdoctor.ConvdoctorError, match="newest first"):
        convdoctor.scan(log(tmp_path, lines[::-1]))


def test_the_line_that_lacks_the_thread_key_is_named(tmp_path):
    lines = [message | {"thread_id": thread} for thread, message in interleaved()]
    done = command("scan", log(tmp_path, [*lines, {"role": "user", "content": "Hello"}]))
    assert done.returncode == 2 and "line 9 has no thread_id" in done.stderr
