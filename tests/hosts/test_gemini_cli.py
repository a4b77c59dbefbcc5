"""Replaying Gemini CLI's log, and repairing it by appending."""

import json

import pytest

import convdoctor
from convdoctor.errors import UnreadableStore
from tests.helpers import judge
from tests.helpers.cases import copy_case, lost_from, strings_in
from tests.helpers.stored_sessions import assert_sends

HEADER = {"sessionId": "1a27aa86-6e04-4a3c-9db0-c551f8bc9d27", "projectHash": "1afb", "kind": "main"}


def user(name, content=None):
    return {"id": name, "timestamp": "2026-12-25T10:30:04Z", "type": "user", "content": content or [{"text": name}]}


def reply(name, content=None, **more):
    return {
        **user(name),
        "type": "gemini",
        "content": name if content is None else content,
        "model": "gemini-2.5-pro",
    } | more


def call(name="c1", args=None):
    return {"id": f"read__{name}", "name": "read", "args": {"path": name} if args is None else args}


def result(name="c1", output="first output"):
    return {"functionResponse": {"id": f"read__{name}", "name": "read", "response": {"output": output}}}


def save(folder, *records):
    path = folder / "session.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"".join(r if isinstance(r, bytes) else json.dumps(r).encode() + b"\n" for r in (HEADER, *records))
    )
    return path


def save_as_one_object(folder, *records):
    path = folder / "session.json"
    path.write_text(json.dumps({**HEADER, "messages": records}, indent=2), encoding="utf-8")
    return path


def texts(path):
    return [part["text"] for turn in convdoctor.export(path)["contents"] for part in turn["parts"] if "text" in part][
        1:
    ]


def rules(path):
    return sorted({finding.rule for finding in convdoctor.scan(path).findings})


def latest(path, name):
    return [r for r in map(json.loads, path.read_bytes().splitlines()) if r.get("id") == name][-1]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (reply("b", "new"), ["a", "new", "c", "d"]),
        ({"$rewindTo": "c"}, ["a", "b"]),
        ({"$rewindTo": "unknown"}, []),
        ({"$set": {"messages": [user("x")]}}, ["x"]),
        ({"$patch": {"id": "a", "content": "new"}}, ["new", "b", "c", "d"]),
        ({"$patch": {"updates": [{"id": "d", "content": [{"text": "new"}]}], "removeIds": ["b"]}}, ["a", "c", "new"]),
        ({"$patch": {"orderIds": ["a", "b"]}}, ["c", "d", "a", "b"]),
        ({"id": "e", "type": "info", "content": "never sent"}, ["a", "b", "c", "d"]),
        (user("/help"), ["a", "b", "c", "d"]),
    ],
)
def test_operations_are_replayed(operation, expected, tmp_path):
    assert texts(save(tmp_path, user("a"), reply("b"), user("c"), reply("d"), operation)) == expected


def test_a_repair_appends_and_changes_both_copies_of_a_call(tmp_path):
    bad = call(args="{cut")
    path = save(
        tmp_path,
        user("a"),
        reply("b", toolCalls=[{**bad, "result": [result()]}]),
        user("c", [result()]),
        {"$patch": {"updates": [{"id": "b", "content": [{"functionCall": bad}]}]}},
    )
    before = path.read_bytes()
    (finding,) = convdoctor.scan(path).findings
    assert (finding.location.line, finding.location.pointer) == (5, "/$patch/updates/0/content/0")
    convdoctor.repair(path)
    assert path.read_bytes().startswith(before)
    stored = latest(path, "b")
    assert (
        stored["toolCalls"][0]["args"] == stored["content"][0]["functionCall"]["args"] == {"_invalid_arguments": "{cut"}
    )


def test_a_quarantined_exchange_does_not_come_back_from_its_second_copy(tmp_path):
    calls = [{**call(), "result": [result()]}, {**call("c2"), "result": [result("c2", "second output")]}]
    path = save(tmp_path, user("a"), reply("b", toolCalls=calls), user("c", [result(), result("c2", "second output")]))
    convdoctor.repair(path, record="c1")
    request = convdoctor.export(path)
    assert lost_from(request, ["c1", "first output", "second output"]) == ["c1", "first output"]
    assert [entry["id"] for entry in latest(path, "b")["toolCalls"]] == ["read__c2"]
    assert judge.objections(request) == []


SESSIONS = {
    "orphan-result": ([user("a"), reply("b"), user("c", [result()]), reply("d")], "orphan-tool-result"),
    "call-only-in-content": (
        [user("a"), reply("b", [{"functionCall": call()}]), user("first output"), reply("d")],
        "missing-tool-result",
    ),
    "result-after-a-prompt": (
        [user("a"), reply("b", [{"functionCall": call()}]), user("c"), reply("d"), user("e", [result()]), reply("f")],
        "misplaced-tool-result",
    ),
    "nameless-result-inside-its-call": (
        [
            user("a"),
            reply(
                "b",
                toolCalls=[
                    {
                        **call(),
                        "id": "c1",
                        "result": [{"functionResponse": {**result()["functionResponse"], "id": "c1", "name": ""}}],
                    }
                ],
            ),
            reply("d"),
        ],
        "tool-result-name-mismatch",
    ),
}


@pytest.mark.parametrize("store", [save, save_as_one_object])
@pytest.mark.parametrize("name", SESSIONS)
def test_fault(name, store, tmp_path):
    records, rule = SESSIONS[name]
    path = store(tmp_path, *records)
    before, said = path.read_bytes(), texts(path)
    assert rules(path) == [rule]
    assert convdoctor.repair(path).exit_status() == 0
    request = convdoctor.export(path)
    assert judge.objections(request) == []
    assert lost_from(request, ["first output"]) == []
    assert [text for text in texts(path) if text in said] == said
    convdoctor.undo(path)
    assert path.read_bytes() == before


def test_the_one_object_form_changes_only_where_it_must(tmp_path):
    path = copy_case("gemini/one-object", tmp_path)
    before = path.read_text(encoding="utf-8")
    convdoctor.repair(path)
    head, _, tail = before.partition('"args": "notes.txt"')
    after = path.read_text(encoding="utf-8")
    assert after != before and after.startswith(head) and after.endswith(tail)


def test_a_cut_object_is_not_called_clean(tmp_path):
    path = save_as_one_object(tmp_path, user("a"))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UnreadableStore):
        convdoctor.export(path)


def test_a_skipped_line_is_brought_back(tmp_path):
    path = save(tmp_path, user("a"), b"\0\0" + json.dumps(reply("b")).encode() + b"\n", user("c"))
    assert (texts(path), rules(path)) == (["a", "c"], ["invalid-encoding"])
    convdoctor.repair(path, strict=True)
    assert texts(path) == ["a", "b", "c"]


def test_a_session_without_its_header_is_an_error(tmp_path):
    path = save(tmp_path, user("a"), reply("b"))
    path.write_bytes(path.read_bytes()[9:])
    assert "invalid-header" in rules(path) and convdoctor.scan(path).wedged


def test_a_session_is_found_in_its_usual_place(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    error = {**user("e"), "type": "error", "content": "[API Error: something odd]"}
    path = save(tmp_path / ".gemini/tmp/project/chats", user("a"), reply("b"), user("c"), error)
    (path.parent.parent / ".project_root").write_text("/srv/project", encoding="utf-8")
    (found,) = convdoctor.scan(HEADER["sessionId"][:8]).conversations
    assert (found.project, found.first_prompt, found.last_error) == ("/srv/project", "a", error["content"])
    assert error["content"] not in strings_in(convdoctor.export(path))


@pytest.mark.parametrize("recorded", [True, False])
def test_calls_that_share_an_id_each_get_their_own_result_back(recorded, tmp_path):
    results = [result(), result(output="second output")]
    calls = [{**call(args={"n": number}), "result": [block]} for number, block in enumerate(results)]
    path = save(tmp_path, user("a"), reply("b", toolCalls=calls), *[user("c", results)] * recorded, reply("d"))
    assert lost_from(convdoctor.export(path), ["second output"]) == ["second output"]
    assert convdoctor.repair(path).exit_status() == 0
    asked, answered = (turn["parts"] for turn in convdoctor.export(path)["contents"][1:3])
    sent = [(part["functionResponse"]["id"], part["functionResponse"]["response"]["output"]) for part in answered]
    assert sent == [("c1", "first output"), ("c1_1", "second output")]
    assert [part["functionCall"]["id"] for part in asked[1:]] == ["c1", "c1_1"]


HEALED = {
    "interrupted call": ([reply("b", toolCalls=[call()])], ["Operation interrupted"], []),
    "repeated result": (
        [reply("b", toolCalls=[call()]), user("c", [result(), result(output="second output")])],
        ["first output"],
        ["second output"],
    ),
    "empty block": ([reply("b", [{"text": "Dropped"}, {}])], [], ["Dropped"]),
    "thought": ([reply("b", [{"text": "Pondering", "thought": True}, {"text": "Yes"}])], ["Yes"], ["Pondering"]),
    "empty text": ([reply("b", [{"text": ""}, {"text": "Yes"}])], ["Yes"], ['"text": ""']),
    "no reply to a result": ([reply("b", toolCalls=[call()]), user("c", [result()])], ["response was interrupted"], []),
    "empty reply to a result": (
        [reply("b", toolCalls=[call()]), user("c", [result()]), reply("d", [{"text": ""}]), user("e"), reply("f")],
        ["response was interrupted"],
        [],
    ),
    "unsigned call": ([reply("b", toolCalls=[call()]), user("c", [result()])], ["skip_thought_signature"], []),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, tmp_path):
    records, present, absent = HEALED[name]
    assert_sends(save(tmp_path, user("a"), *records), present, absent)


@pytest.mark.parametrize(("error", "failed_turns"), [("400 Not like that", 1), ("The model is overloaded", 0)])
def test_an_outage_is_not_taken_for_a_rejection(error, failed_turns, tmp_path):
    path = save(tmp_path, user("a"), {**user("e"), "type": "error", "content": f"[API Error: {error}]"})
    assert convdoctor.scan(path).conversations[0].failed_turns == failed_turns
