"""Records of Mastra, Continue and nanobot that their recorded stores do not have."""

import json

import pytest

import convdoctor
from tests.helpers import pictures
from tests.helpers.cases import copy_case, query
from tests.helpers.command import convdoctor as command

LONG_ID = "c" * 60
REJECTION = {"error": "Invalid 'messages[1].tool_calls[0].id': string too long.", "at_rest": 0}
PICTURE = f"data:image/png;base64,{pictures.encoded(pictures.blank())}"


def add_to_mastra(store, role, **content):
    sql = "INSERT INTO mastra_messages SELECT max(createdAt), 's1', ?, ?, 'v2', max(createdAt) || '0', 'dev'"
    query(store, f"{sql} FROM mastra_messages", json.dumps({"format": 2, **content}), role)


def invocation(state, **keys):
    return {"state": state, "toolCallId": LONG_ID, "toolName": "look_up", "args": {}, **keys}


@pytest.mark.parametrize("parts", [[], [{"type": "text", "text": "Look."}, {"type": "file", "data": PICTURE}]])
def test_mastra_sends_its_older_keys_only_in_place_of_parts(tmp_path, parts):
    store = copy_case("mastra/healthy", tmp_path)
    add_to_mastra(store, "user", parts=parts, content="Look.", experimental_attachments=[{"url": PICTURE}])
    assert [block["type"] for block in convdoctor.export(store)["messages"][-1]["content"]] == ["text", "image_url"]


@pytest.mark.parametrize(
    ("state", "by_provider", "is_sent"),
    [("result", False, True), ("output-denied", False, True), ("call", False, False), ("result", True, False)],
)
def test_only_mastras_finished_calls_are_checked(tmp_path, state, by_provider, is_sent):
    store = copy_case("mastra/healthy", tmp_path)
    call = {"type": "tool-invocation", "toolInvocation": invocation(state), "providerExecuted": by_provider}
    add_to_mastra(store, "user", parts=[{"type": "text", "text": "Again."}])
    add_to_mastra(store, "assistant", parts=[call])
    assert convdoctor.scan(store, at_rest=0).exit_status(strict=True) == is_sent


def test_mastras_older_list_of_calls_changes_with_the_part(tmp_path):
    store = copy_case("mastra/healthy", tmp_path)
    done = invocation("result", result="Free.")
    add_to_mastra(
        store, "assistant", parts=[{"type": "tool-invocation", "toolInvocation": done}], toolInvocations=[done]
    )
    assert convdoctor.repair(store, at_rest=0).exit_status() == 0
    assert LONG_ID not in str(query(store, "SELECT content FROM mastra_messages"))


def test_an_unknown_part_of_mastras_that_looks_like_a_call_is_refused(tmp_path):
    store = copy_case("mastra/healthy", tmp_path)
    add_to_mastra(store, "assistant", parts=[{"type": "tool-call", "name": "look_up", "args": {"day": 5}}])
    with pytest.raises(convdoctor.ConvdoctorError, match="looks like a tool call"):
        convdoctor.scan(store)


def test_a_session_of_continues_editor_is_sound_and_its_copies_change(tmp_path):
    store = copy_case("continue-cli/long-call-id-chat", tmp_path)
    session = json.loads(store.read_bytes())
    prompt, reply, *_ = history = session["history"]
    prompt["message"]["content"] = [
        {"type": "text", "text": "Look."},
        {"type": "imageUrl", "imageUrl": {"url": PICTURE}},
    ]
    prompt["contextItems"] = [{"name": "a.txt", "content": "Three shelves.", "uri": {"type": "file", "value": "a.txt"}}]
    id = reply["toolCallStates"][0]["toolCallId"]
    history.insert(2, {"message": {"role": "tool", "content": "Free.", "toolCallId": id}, "contextItems": []})
    history.insert(1, {"message": {"role": "thinking", "content": "Hm."}, "contextItems": []})
    store.write_text(json.dumps(session))
    assert convdoctor.scan(store, at_rest=0).exit_status(strict=True) == 0
    assert "Three shelves." in json.dumps(convdoctor.export(store))
    assert convdoctor.repair(store, **REJECTION).exit_status() == 0 and id not in store.read_text()


def test_nanobot_sends_neither_commands_nor_what_it_has_summarised(tmp_path):
    store = copy_case("nanobot/long-call-id-chat", tmp_path)
    (count,) = query(store, "SELECT count(*) FROM messages")[0]
    rows = [{"role": "user", "content": "/help", "_command": True}, {"role": "user", "content": '"_command":true'}]
    for position, row in enumerate(rows, count):
        query(store, "INSERT INTO messages VALUES ('cli:s1', ?, ?)", position, json.dumps(row, separators=(",", ":")))
    query(store, "UPDATE sessions SET last_archived = ?", count)
    assert convdoctor.export(store)["messages"] == rows[1:]


@pytest.mark.parametrize(
    ("host", "changes", "cause"),
    [
        ("nanobot", ["""UPDATE sessions SET provider_state = '{"items": []}'"""], "provider_state"),
        ("llm", ["CREATE TABLE responses(conversation_id)", "INSERT INTO responses VALUES ('old')"], "older version"),
    ],
)
def test_a_history_that_is_sent_from_elsewhere_is_not_called_clean(tmp_path, host, changes, cause):
    store = copy_case(f"{host}/healthy", tmp_path)
    for sql in changes:
        query(store, sql)
    done = command("scan", store)
    assert done.returncode == 2 and cause in " ".join(done.stderr.split())
