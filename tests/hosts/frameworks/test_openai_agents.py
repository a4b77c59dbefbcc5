import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import copy_case, query, snapshot
from tests.helpers.command import convdoctor as command
from tests.hosts.frameworks.stores import agent_session

QUESTION = {"role": "user", "content": "Question"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def call(call_id, arguments="{}", **keys):
    return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": arguments, **keys}


def output(id, text="Found"):
    return {"type": "function_call_output", "call_id": id, "output": text}


def reply(text="Answer"):
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def found(store, **options):
    return [(finding.rule, finding.severity) for finding in convdoctor.scan(store, **options).findings]


@pytest.mark.parametrize(("version", "severity"), [(None, "warning"), ("0.28.0", "warning"), ("0.3.3", "error")])
def test_a_missing_result_by_version(version, severity, store):
    agent_session(store, QUESTION, REASONING, call("a", id="fc_1"), QUESTION)
    assert found(store, host_version=version) == [("missing-tool-result", severity)]
    assert len(convdoctor.export(store, host_version=version)["input"]) == (4 if severity == "error" else 2)


def test_a_last_call_may_await_approval(store):
    agent_session(store, QUESTION, call("a"))
    assert not convdoctor.repair(store, strict=True).written


def test_the_fake_id_means_chat_and_is_not_sent_to_responses(store):
    keys = {"id": "__fake_id__", "provider_data": {"model": "gpt-4.1"}}
    agent_session(store, QUESTION, REASONING | keys, call("a", "", **keys), reply() | keys, output("a"), reply() | keys)
    assert found(store) == []
    assert [message["role"] for message in convdoctor.export(store)["messages"]] == [
        "user", "assistant", "tool", "assistant",
    ]  # fmt: skip
    items = convdoctor.export(store, dialect="responses")["input"]
    assert len(items) == 5 and not any(item.keys() & keys.keys() for item in items)


def test_a_reused_id_is_a_warning_on_responses_and_a_plain_copy_is_none(store):
    agent_session(store, QUESTION, call("a"), output("a"), QUESTION, call("a"), output("a"), session="copy")
    agent_session(store, QUESTION, call("a"), output("a"), QUESTION, call("a"), output("a", "Other"))
    assert [(f.conversation, f.rule, f.severity) for f in convdoctor.scan(store).findings] == [
        ("chat", "duplicate-tool-call-id", "warning")
    ]


def test_two_messages_with_one_id(store):
    agent_session(store, QUESTION, reply(), QUESTION, reply("Another"))
    assert convdoctor.scan(store).exit_status() == 1
    assert convdoctor.repair(store).exit_status() == 0
    replies = [item for item in convdoctor.export(store)["input"] if item["role"] == "assistant"]
    assert len({item.get("id") for item in replies}) == 2


def test_sessions_of_two_tables(store):
    agent_session(store, QUESTION, output("a"), table="first")
    agent_session(store, QUESTION, reply(), table="second")
    assert [finding.conversation for finding in convdoctor.scan(store).findings] == ["first/chat"]
    assert found(store, conversation="second/chat") == found(store, table="second") == []


def test_a_row_that_is_no_item(store):
    agent_session(store, QUESTION, "text", reply())
    assert found(store) == [("unreadable-record", "error")]
    convdoctor.repair(store)
    assert convdoctor.export(store)["input"] == [QUESTION, reply()]


@pytest.mark.parametrize("quarantine", [False, True])
def test_repairing_one_branch_leaves_the_other_as_it_was(quarantine, tmp_path):
    store = copy_case("openai-agents/advanced-healthy", tmp_path)
    query(store, "DELETE FROM agent_messages WHERE id = 5")
    query(store, "DELETE FROM message_structure WHERE message_id = 5")
    columns = "session_id, message_id, message_type"
    fork = f"SELECT {columns}, 'side', sequence_number + 20 FROM message_structure WHERE message_id < 8"
    query(store, f"INSERT INTO message_structure ({columns}, branch_id, sequence_number) {fork}")
    main, before = convdoctor.export(store), snapshot(tmp_path)

    assert convdoctor.repair(store, conversation="chat-1#side", quarantine=quarantine).exit_status() == 0

    assert judge.objections(convdoctor.export(store, conversation="chat-1#side")) == []
    assert convdoctor.export(store) == main
    assert query(store, "PRAGMA foreign_key_check") == []
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("later", [[], [QUESTION]], ids=["at-the-end", "earlier"])
def test_the_providers_error_outranks_the_assumed_healing(later, store):
    agent_session(store, QUESTION, call("call_a"), *later)
    query(store, "UPDATE agent_messages SET created_at = '2020-01-01 00:00:00'")
    error = "400 No tool output found for function call call_a."
    assert found(store, error=error) == [("missing-tool-result", "error")]
    assert convdoctor.repair(store, error=error).exit_status() == 0
    assert judge.objections(convdoctor.export(store, host_version="0.3.3")) == []


def test_a_chat_reply_that_names_no_model_is_from_a_version_that_heals_nothing(store):
    agent_session(store, QUESTION, call("a", id="__fake_id__"), QUESTION)
    assert found(store) == [("missing-tool-result", "error")]


@pytest.mark.parametrize("row", ["gAAAAsealed", '{"__enc__": 1, "payload": "gAAAAsealed"}'])
def test_rows_that_are_mostly_no_items_are_refused(row, store):
    agent_session(store, QUESTION, reply(), QUESTION)
    query(store, "UPDATE agent_messages SET message_data = ? WHERE id > 1", row)
    before = snapshot(store.parent)
    done = command("repair", "--strict", store)
    assert done.returncode == 2 and "may be encrypted" in done.stderr
    assert snapshot(store.parent) == before
