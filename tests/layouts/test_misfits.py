"""A layout that does not fit must lead to a refusal, and what a repair adds must look like the program's own."""

import json

import pytest

from tests.helpers.command import convdoctor
from tests.helpers.judge import objections
from tests.layouts.stores import script_for
from tests.layouts.test_tables import METADATA, metadata_table, wedged

FIELDS = 'id = "id", name = "$.function.name", arguments = "$.function.arguments"'
CALLS = f'calls = {{ each = "$.meta.tool_calls[*]", {FIELDS} }}'
IN_PIECES = METADATA.replace('tool_calls = "$.meta.tool_calls"', CALLS)
PARTS = """
file = "json"
[message]
each = "@EACH"
role = "role"
text = "$.content[*].text"
calls = { each = "$.content[*].call", id = "id", name = "name", arguments = "input" }
results = { each = "$.content[*].answer", id = "id", text = "output" }
[write]
allow = "records"
"""
EVENTS = """
CREATE TABLE events(id integer PRIMARY KEY, chat_id text, kind text, text text, call_id text, tool text, args text);
INSERT INTO events VALUES (10, 'a', 'user', 'Hi', NULL, NULL, NULL),
    (20, 'a', 'tool_call', NULL, 'c1', 'find', '{}'), (30, 'a', 'tool_call', NULL, 'c2', 'find', '{}'),
    (40, 'a', 'tool_result', 'one', 'c1', NULL, NULL), (50, 'a', 'tool_result', 'two', 'c2', NULL, NULL),
    (60, 'a', 'user', 'Well?', NULL, NULL, NULL);
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("tool_calls[*]", "tool_calls", "needs [*]"),
        ('id = "id"', 'id = "call_id"', "message.calls.id finds nothing"),
        ('["tenant_id", "session_id"]', '"id"', "each message would be a conversation"),
        ('"$.meta.tool_call_id"', '"meta.tool_call_id"', "$.meta.tool_call_id"),
    ],
)
def test_a_wrong_path_is_named_and_nothing_is_written(sqlite, layout, old, new, expected):
    store = metadata_table(sqlite)
    before = sqlite.snapshot()
    done = convdoctor("repair", store, "-y", "--layout", layout(IN_PIECES.replace(old, new)))
    assert done.returncode == 2
    assert expected in " ".join(done.stderr.split())
    assert sqlite.snapshot() == before


def test_calls_in_a_table_that_is_not_joined_are_never_clean(database, layout):
    without_results = "DELETE FROM messages WHERE role = 'tool'; UPDATE messages SET content = 'Text';"
    store = database.create(script_for("calls-in-a-side-table", database.is_postgres) + without_results)
    plain = 'table = "messages"\nconversation = "chat_id"\n[message]\nrole = "role"\ntext = "content"\n'
    for options in ((), ("--layout", layout(plain))):
        done = convdoctor("scan", store, *options)
        assert done.returncode == 2 and "tool_calls" in done.stderr
    ignoring = plain + 'ignore = "log"\n[join]\nlog = { table = "tool_calls", on = { message_id = "id" } }'
    assert wedged(store, "--layout", layout(ignoring)) == []


def test_rows_of_parallel_calls_are_one_reply(sqlite, layout):
    store = sqlite.create(EVENTS)
    given = ("--layout", layout("exact = true\n" + convdoctor("layout", store).stdout), "--provider", "openai")
    assert convdoctor("scan", store, "--strict", *given).returncode == 0
    sqlite.rows("DELETE FROM events WHERE id = 50")
    assert convdoctor("repair", store, "-y", *given).returncode == 0
    assert objections(json.loads(convdoctor("export", store, *given).stdout)) == []
    assert sqlite.rows("SELECT id FROM events WHERE kind = 'tool_call' AND call_id IS NULL") == []


def test_a_row_that_moves_is_not_marked_as_deleted(sqlite, layout):
    late = """INSERT INTO chat_messages(tenant_id, session_id, seq, sender, body, meta)
        VALUES (2, 's', 40, 'tool', 'late', '{"tool_call_id": "c1"}')"""
    store = metadata_table(sqlite, late)
    assert convdoctor("repair", store, "-y", "--layout", layout(METADATA)).returncode == 0
    rows = sqlite.rows("SELECT sender FROM chat_messages WHERE tenant_id = 2 AND deleted_at IS NULL ORDER BY seq")
    assert rows == [("customer",), ("bot",), ("tool",), ("customer",)]


def test_a_rewind_leaves_no_call_open(sqlite, layout):
    store = metadata_table(sqlite)
    given = ("--layout", layout(METADATA), "--conversation", "2/s")
    assert convdoctor("rewind", store, "-y", *given).returncode == 0
    request = json.loads(convdoctor("export", store, *given).stdout)
    request["messages"].append({"role": "user", "content": "Again."})
    assert objections(request) == []


def history(**own_keys_of_a_result):
    parts = [
        ("user", {"text": "Hi"}),
        ("assistant", {"call": {"id": "c1", "name": "find", "input": {}}}),
        ("tool", {"answer": {"id": "c1", "output": "one", **own_keys_of_a_result}}),
        ("assistant", {"call": {"id": "c2", "name": "find", "input": {}}}),
        ("user", {"text": "Well?"}),
    ]
    return [{"role": role, "meta": {}, "content": [part]} for role, part in parts]


def repaired(tmp_path, layout, stored, each):
    store = tmp_path / "history.json"
    store.write_text(json.dumps(stored), encoding="utf-8")
    done = convdoctor("repair", store, "-y", "--layout", layout(PARTS.replace("@EACH", each)))
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(store.read_text(encoding="utf-8")), done.stdout


def test_a_new_result_has_the_keys_of_the_others_and_the_diff_shows_them(tmp_path, layout):
    after, diff = repaired(tmp_path, layout, history(failed=False), "$[*]")
    assert after[4]["meta"] == {}
    assert after[4]["content"][0]["answer"].keys() == {"id", "output", "failed"}
    assert '"failed": false' in diff


def test_no_result_is_added_if_it_needs_a_value_that_is_not_known(tmp_path, layout):
    after, _ = repaired(tmp_path, layout, history(trace="t1"), "$[*]")
    assert [message["role"] for message in after] == [message["role"] for message in history()]


@pytest.mark.parametrize("each", ["$[*][0]", "$[*][?@.role]"])
def test_no_message_is_added_inside_a_pair(tmp_path, layout, each):
    after, _ = repaired(tmp_path, layout, [[message, ["mark"]] for message in history()], each)
    assert [pair[1:] for pair in after] == [[["mark"]]] * 5


def test_a_whole_list_that_is_in_no_providers_form_is_refused(tmp_path, layout):
    store = tmp_path / "history.json"
    store.write_text(json.dumps(history()), encoding="utf-8")
    assert convdoctor("scan", store, "--layout", layout('file = "json"\n[message]\njson = "$"')).returncode == 2
