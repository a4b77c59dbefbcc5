"""LangChain's messages in a file: each form and container is read, repaired in its own form, and restored."""

import json

import pytest

import convdoctor
from tests.helpers import judge

ASK = {"type": "human", "content": "Is the kiln free?", "additional_kwargs": {}}
CALL = {"type": "ai", "content": "", "tool_calls": [{"id": "call_1", "name": "look_up", "args": {}}]}
RESULT = {"type": "tool", "content": "Free.", "tool_call_id": "call_1"}
REPLY = {"type": "ai", "content": "Yes."}
SOUND = [ASK, CALL, RESULT, REPLY, ASK]
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}


def constructed(message):
    """As LangChain.js does, leave the type to the name of the class."""
    kwargs = {key: value for key, value in message.items() if key != "type"}
    return {"lc": 1, "type": "constructor", "id": ["langchain_core", CLASSES[message["type"]]], "kwargs": kwargs}


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


FORMS = {"flat": dict, "envelope": lambda message: {"type": message["type"], "data": message}, "dumps": constructed}
FILES = {
    "list": json.dumps,
    "lines": lines,
    "thread": lambda messages: json.dumps({"values": {"messages": messages}, "next": []}, indent=2),
    "items": lambda messages: lines({"SessionId": id, "History": messages} for id in "ab"),
}
FAULTS = {
    "missing-tool-result": [ASK, CALL, ASK],
    "orphan-tool-result": [ASK, RESULT, REPLY, ASK],
    "misplaced-tool-result": [ASK, CALL, ASK, RESULT],
}


def scan(store):
    report = convdoctor.scan(store, provider="openai", at_rest=0)
    assert not report.failures and {each.host for each in report.conversations} == {"langchain-json"}
    return report


def errors(store):
    return {finding.rule for finding in scan(store).findings if finding.severity == "error"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "export.json"


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rule", FAULTS)
def test_a_fault_is_repaired_in_the_files_own_form(store, rule, form, file):
    store.write_text(FILES[file](list(map(FORMS[form], SOUND))))
    assert errors(store) == set()
    store.write_text(before := FILES[file](list(map(FORMS[form], FAULTS[rule]))))
    assert errors(store) == {rule}
    assert convdoctor.repair(store, provider="openai", at_rest=0).exit_status() == 0
    request = convdoctor.export(store, conversation=scan(store).conversations[-1].id)
    assert judge.objections(request) == [] and ("Free." in json.dumps(request)) == ("Free." in before)
    if form != "flat":
        count = len(request["messages"]) * len(scan(store).conversations)
        assert store.read_text().count('"data"' if form == "envelope" else '"kwargs"') == count
    convdoctor.undo(store)
    assert store.read_text() == before


@pytest.mark.parametrize(("waiting_for", "expected"), [(["tools"], set()), ([], {"missing-tool-result"})])
def test_a_paused_thread_may_end_with_a_call(store, waiting_for, expected):
    store.write_text(json.dumps({"values": {"messages": [ASK, CALL]}, "next": waiting_for}))
    assert errors(store) == expected


def test_only_the_newest_state_of_each_thread_is_checked(store):
    def state(thread, time, messages):
        return {"checkpoint": {"thread_id": thread}, "created_at": time, "values": {"messages": messages}}

    states = [state("a", "2025-02", SOUND), state("a", "2025-01", [ASK, CALL]), state("b", "2025-01", [ASK, CALL])]
    store.write_text(json.dumps(states))
    assert {each.id: each.wedged for each in scan(store).conversations} == {"a": False, "b": True}


@pytest.mark.parametrize(
    ("messages", "cause"), [(SOUND[::-1], "newest first"), ([*SOUND, {"type": "note"}], "is not a message")]
)
def test_what_is_not_understood_is_refused(store, messages, cause):
    store.write_text(json.dumps(messages))
    with pytest.raises(convdoctor.ConvdoctorError, match=cause):
        convdoctor.scan(store)


def test_messages_with_a_role_are_left_to_the_general_host(store):
    store.write_text(json.dumps([{"type": "human", "role": "user", "content": "Hi"}, {**REPLY, "role": "assistant"}]))
    assert convdoctor.scan(store).conversations[0].host == "request"


def test_an_empty_reply_is_not_sent_to_anthropic(tmp_path):
    store = tmp_path / "history.json"
    store.write_text(json.dumps([ASK, {"type": "ai", "content": ""}, ASK]))
    request = convdoctor.export(store, provider="anthropic", at_rest=0)
    assert {message["role"] for message in request["messages"]} == {"user"}
    assert not convdoctor.scan(store, provider="anthropic", at_rest=0).wedged


def test_a_call_id_that_anthropic_would_reject_is_sent_as_a_valid_one(tmp_path):
    store = tmp_path / "history.json"
    store.write_text(json.dumps(SOUND).replace("call_1", "functions.look_up:0"))
    request = convdoctor.export(store, provider="anthropic", at_rest=0)
    assert "functions.look_up:0" not in json.dumps(request)
    assert judge.objections(request) == []
