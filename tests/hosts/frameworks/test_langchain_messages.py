"""LangChain's message shape, through the SQL history that stores it."""

import json

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import query
from tests.hosts.frameworks.stores import ai, human, sql_history, sql_rows, tool

CLAUDE = {"model_provider": "anthropic", "model_name": "claude-sonnet-4-5"}
RESPONSES = {"model_provider": "openai", "model_name": "gpt-5", "id": "resp_1"}


def raw(id, arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": "read", "arguments": arguments}}


def use(id):
    return {"type": "tool_use", "id": id, "name": "read", "input": {"path": id}, "index": 1}


def rules(store, **options):
    return [finding.rule for finding in convdoctor.scan(store, **options).findings]


def test_a_new_id_reaches_every_copy_of_that_call_alone(store):
    reply = ai("Looking", "a", "a", content=[use("a"), use("a")], response_metadata=CLAUDE)
    reply |= {"additional_kwargs": {"tool_calls": [raw("a"), raw("a")]}}
    sql_history(store, human("Question"), reply, tool("a", "One"), tool("a", "Two"))
    assert convdoctor.repair(store).exit_status() == 0
    _, reply, *results = [row["data"] for row in sql_rows(store)]
    ids = [result["tool_call_id"] for result in results]
    assert ids[0] == "a" != ids[1]
    for copies in (reply["tool_calls"], reply["content"], reply["additional_kwargs"]["tool_calls"]):
        assert [copy["id"] for copy in copies] == ids


@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_new_arguments_reach_every_copy_and_the_call_stays_unrunnable(dialect, store):
    block = {"type": "function_call", "call_id": "a", "id": "fc_1", "name": "read", "arguments": '{"pa'}
    invalid = [{"id": "a", "name": "read", "args": '{"pa', "error": "cut"}]
    reply = ai("", content=[block], invalid_tool_calls=invalid, additional_kwargs={"tool_calls": [raw("a", '{"pa')]})
    sql_history(store, human("Question"), reply, tool("a", "Failed"))
    assert convdoctor.repair(store, dialect=dialect).exit_status() == 0
    reply = sql_rows(store)[1]["data"]
    copies = [
        reply["content"][0]["arguments"],
        reply["invalid_tool_calls"][0]["args"],
        reply["additional_kwargs"]["tool_calls"][0]["function"]["arguments"],
    ]
    assert list(map(json.loads, copies)) == [{"_invalid_arguments": '{"pa'}] * 3
    assert reply["tool_calls"] == []


def test_a_quarantined_call_leaves_no_copy_to_fall_back_on(store):
    reply = ai("", "a", content=["Looking", use("a")], additional_kwargs={"tool_calls": [raw("a")]})
    sql_history(store, human("Question"), reply, human("Again"))
    assert convdoctor.repair(store, quarantine=True).exit_status() == 0
    reply = sql_rows(store)[1]["data"]
    assert (reply["content"], reply["tool_calls"], reply["additional_kwargs"]) == (["Looking"], [], {})


def test_an_orphan_becomes_a_human_message_inside_and_out(store):
    sql_history(store, human("Question"), tool("a", "Found"))
    convdoctor.repair(store)
    row = sql_rows(store)[1]
    assert (row["type"], row["data"]["type"], row["data"]["id"]) == ("human", "human", "Found")


def test_what_the_anthropic_integration_mends_is_no_finding(store):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk" * 30, "index": 0}
    invalid = [{"id": "b", "name": "read", "args": '{"pa'}]
    content = [thinking, {"type": "text", "text": "", "index": 1}, use("read:0")]
    reply = ai("", "read:0", content=content, invalid_tool_calls=invalid, response_metadata=CLAUDE)
    by_hand = human("") | {"content": [{"type": "tool_result", "tool_use_id": "b", "content": "Failed"}]}
    sql_history(store, human("Question"), reply, tool("read:0", "Found"), by_hand, ai(""), human("Again"))
    assert rules(store) == []
    request = convdoctor.export(store)
    assert judge.objections(request) == []
    assert [block["type"] for block in request["messages"][1]["content"]] == ["thinking", "tool_use", "tool_use"]


def test_a_responses_reply_is_sent_as_items(store):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "index": 0}
    call = {"type": "function_call", "call_id": "a", "id": "fc_1", "name": "read", "arguments": "{}"}
    reply = ai("", "a", content=[reasoning, call], response_metadata=RESPONSES)
    sql_history(store, human("Question"), reply, tool("a", "Found"))
    assert rules(store) == []
    assert convdoctor.export(store)["input"][1:3] == [{"type": "reasoning", "id": "rs_1", "summary": []}, call]


@pytest.mark.parametrize(
    "field", ["content", "tool_calls", "invalid_tool_calls", "additional_kwargs", "response_metadata"]
)
@pytest.mark.parametrize("value", [None, 7, "text", [None, 7, {"type": []}], {"tool_calls": 7}])
def test_a_value_of_the_wrong_type_is_survived(field, value, store):
    sql_history(store, human("Question"), ai("Looking", "a", **{field: value}), tool("a", "Found"))
    assert not convdoctor.repair(store).failures
    assert "Found" in json.dumps(convdoctor.export(store))


def test_other_sessions_keep_their_rows(store):
    sql_history(store, human("Question"), ai("Looking", "a"), human("Elsewhere"), human("Again"))
    query(store, "UPDATE message_store SET session_id = 'other' WHERE id = 3")
    other = query(store, "SELECT * FROM message_store WHERE id = 3")
    convdoctor.repair(store)
    assert query(store, "SELECT * FROM message_store WHERE session_id = 'other'") == other
    sent = convdoctor.export(store, conversation="chat")["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "user"] and "read" in sent[1]["content"]
    assert query(store, "SELECT id FROM message_store") == [(1,), (2,), (3,), (4,)]
