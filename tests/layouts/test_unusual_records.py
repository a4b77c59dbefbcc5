"""Records that need more than a path: results beside their calls, files kept elsewhere, and compressed cells."""

import json
import zlib

import pytest

import convdoctor
from tests.helpers.cases import make_database, query

PARTS = """
[message]
role = "$.body.role"
text = ["$.body.content", "$.body.content[?@.type == 'text'].text"]
unchecked = "$.body.content[?@.type == 'image']"
calls = { each = "$.body.calls[*]", id = "id", name = "name", arguments = "arguments" }
results = { each = "$.body.outputs[*]", id = "id", text = "text" }
tool_call_id = "$.body.answers"
"""
QUESTION = {"role": "user", "content": "Is the kiln free?"}
LONG_ID = "c" * 60


def reply(*ids, answered=None):
    calls = [{"id": id, "name": "look_up", "arguments": {}} for id in ids]
    outputs = [{"id": id, "text": "Free."} for id in (ids if answered is None else answered)]
    return {"role": "assistant", "content": "Looking.", "calls": calls, "outputs": outputs}


def store_of(folder, messages, top="", rest=PARTS, encode=json.dumps):
    store = make_database(folder / "chat.db", "CREATE TABLE messages (id INTEGER PRIMARY KEY, body)")
    for message in messages:
        query(store, "INSERT INTO messages (body) VALUES (?)", encode(message))
    (folder / "layout.toml").write_text(f'table = "messages"\norder = "id"\n{top}\n{rest}')
    return store, {"layout": folder / "layout.toml", "provider": "openai", "at_rest": 0}


def errors(store, options):
    report = convdoctor.scan(store, **options)
    assert not report.failures
    return [finding.rule for finding in report.findings if finding.severity == "error"]


def test_results_in_another_list_of_a_reply_follow_its_calls(tmp_path):
    store, options = store_of(tmp_path, [QUESTION, reply("call_1", "call_2")])
    roles = [message["role"] for message in convdoctor.export(store, **options)["messages"]]
    assert roles == ["user", "assistant", "tool", "tool"] and errors(store, options) == []


def test_a_repair_adds_no_message_with_a_role_that_is_skipped(tmp_path):
    messages = [QUESTION, reply("call_1", "call_2", answered=["call_2"]), QUESTION]
    store, options = store_of(tmp_path, messages, 'roles = { tool = "skip" }', f'{PARTS}[write]\nallow = "records"')
    assert errors(store, options) == ["missing-tool-result"]
    assert convdoctor.repair(store, **options).exit_status() == 0
    assert errors(store, options) == [] and len(query(store, "SELECT * FROM messages")) == 3


@pytest.mark.parametrize(
    ("content", "sent"), [([{"type": "text", "text": "Free."}], "Free."), ([1, 2], "[1,2]"), ("Free.", "Free.")]
)
def test_a_result_is_read_once(tmp_path, content, sent):
    result = {"role": "tool", "answers": "call_1", "content": content}
    store, options = store_of(tmp_path, [QUESTION, reply("call_1", answered=[]), result])
    assert convdoctor.export(store, **options)["messages"][-1]["content"].replace(" ", "") == sent


@pytest.mark.parametrize(("content", "is_empty"), [([{"type": "image", "hash": "ce84"}], False), ([], True)])
def test_an_attachment_that_is_stored_elsewhere_fills_its_message(tmp_path, content, is_empty):
    store, options = store_of(tmp_path, [{"role": "user", "content": content}], 'dialects = ["anthropic"]')
    assert bool(errors(store, {**options, "provider": "anthropic"})) == is_empty


@pytest.mark.parametrize(
    ("last", "expected"),
    [("[Assistant reply unavailable due to model error.]", ["invalid-tool-call-id"]), ("[1] That is no error.", [])],
)
def test_a_notice_in_brackets_is_no_reply(tmp_path, last, expected):
    assert errors(*store_of(tmp_path, [QUESTION, reply(LONG_ID), {"role": "assistant", "content": last}])) == expected


def test_compressed_cells_are_read_and_stay_compressed(tmp_path):
    store, options = store_of(
        tmp_path, [QUESTION, reply(LONG_ID)], encode=lambda m: zlib.compress(json.dumps(m).encode())
    )
    before = query(store, "SELECT body FROM messages")
    assert errors(store, options) == ["invalid-tool-call-id"]
    assert convdoctor.repair(store, **options).exit_status() == 0
    first, (second,) = query(store, "SELECT body FROM messages")
    assert first == before[0] and len(json.loads(zlib.decompress(second))["calls"][0]["id"]) <= 40
    convdoctor.undo(store)
    assert query(store, "SELECT body FROM messages") == before


def test_a_joined_row_that_is_not_json_is_not_clean(tmp_path):
    layout = """join.parts = { table = "parts", on = { message = "id" } }
    message = { role = "$.body.role", text = ["$.body.content", "$.parts[*].payload.text"] }"""
    store, options = store_of(tmp_path, [QUESTION], rest=layout)
    query(store, "CREATE TABLE parts (id INTEGER PRIMARY KEY, message, payload)")
    query(store, "INSERT INTO parts VALUES (1, 1, ?)", '{"text": "Yes."}')
    assert errors(store, options) == []
    query(store, "UPDATE parts SET payload = 'sealed'")
    with pytest.raises(convdoctor.ConvdoctorError, match="payload of one of its rows in parts is not valid JSON"):
        convdoctor.scan(store, **options)
