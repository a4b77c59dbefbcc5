"""Verdicts in stores of no known host: one odd conversation stops no other, and a reply outranks a guess."""

import json

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers import command, judge
from tests.helpers.cases import lost_from, query
from tests.hosts.general.test_unknown_layouts import (
    ANSWER,
    ASK,
    CALL,
    CALLS,
    REJECTED,
    REPLY,
    RESULT,
    SOUND,
    USE,
    add_table,
    assert_refused,
    in_cells,
    lines,
    numbered,
    reply,
    save,
)

OPEN = [ASK, CALL, ASK]
ODD = [{**ASK, "attachments": [{"path": "a.png"}]}, REPLY]
THREADS = {"1": SOUND, "2": ODD, "3": OPEN}
TAGGED = [{"session_id": name, **message} for name, messages in THREADS.items() for message in messages]
CHATS = [{"id": name, "messages": messages} for name, messages in THREADS.items()]
STORES = {
    "columns": lambda path: add_table(path, TAGGED),
    "a message a row": lambda path: add_table(path, [{"session_id": m["session_id"], "payload": m} for m in TAGGED]),
    "a conversation a row": lambda path: add_table(path, [{"chat": chat} for chat in CHATS]),
    "a message a line": lambda path: save(path, lines(*TAGGED)),
    "a conversation a line": lambda path: save(path, lines(*CHATS)),
    "an export": lambda path: save(path, CHATS),
}


def wedged(store, **options):
    return [conversation.id for conversation in convdoctor.scan(store, **options).wedged]


@pytest.mark.parametrize("layout", STORES)
def test_an_odd_conversation_is_named_and_the_others_are_repaired(layout, tmp_path):
    store = STORES[layout](tmp_path / "store")
    report = convdoctor.scan(store)
    assert ([c.id for c in report.conversations], wedged(store), report.exit_status()) == (["1", "3"], ["3"], 2)
    assert convdoctor.scan(store, conversation="1").exit_status() == 0
    done = command.convdoctor("repair", store)
    assert done.returncode == 2 and "conversation 2 was not checked" in done.stderr and "convdoctor run" in done.stderr
    assert judge.objections(convdoctor.export(store, conversation="3")) == []


def test_a_line_of_another_kind_concerns_only_the_thread_that_it_names(tmp_path):
    messages = [m for m in TAGGED if m["session_id"] != "2"]
    store = save(tmp_path / "a.jsonl", lines(*messages, {"session_id": "1", "type": "summary"}))
    assert [list(failure.causes) for failure in convdoctor.scan(store).failures] == [["1"]]
    assert wedged(store) == ["3"]
    assert_refused(save(store, lines(*messages, {"type": "summary"})), "mixed kinds")


def test_a_stray_line_among_conversations_is_named(tmp_path):
    store = save(tmp_path / "a.jsonl", lines(CHATS[0], {"usage": 3}, CHATS[2]))
    assert wedged(store) == ["2"] and "line 2" in str(convdoctor.scan(store).failures[0])


def test_the_parts_of_a_message_are_not_taken_for_a_conversation(tmp_path):
    call = {"type": "function_call", "call_id": "c", "name": "tide", "arguments": "{}"}
    asked, called = {"role": "user", "contents": [{"type": "text"}]}, {"role": "assistant", "contents": [call]}
    assert_refused(save(tmp_path / "a.jsonl", lines(called, asked)), "mixed kinds")
    assert_refused(save(tmp_path / "a.jsonl", lines(called, called)), "content of one message")


@pytest.mark.parametrize("large", [False, True])
def test_a_chat_of_an_export_that_is_not_recognised_is_named(large, tmp_path, monkeypatch):
    monkeypatch.setattr("convdoctor.hosts.general.request.arrays.LARGE_FILE", 0 if large else 1 << 20)
    odd = [ASK, {"role": "tool-call", "content": "tide"}, {"role": "tool-response", "content": "12:04"}]
    report = convdoctor.scan(save(tmp_path / "a.json", [{"log": SOUND}, {"log": odd}, {"log": []}, {"log": SOUND}]))
    assert (len(report.conversations), [list(f.causes) for f in report.failures]) == (2, [["at /1/log"]])


def test_parts_under_names_of_the_programs_own_are_refused(tmp_path):
    """The layouts of Haystack 3.4.1 and chatlas 0.23.0."""
    asked = {"role": "user", "content": [{"text": "High tide?"}]}
    assert_refused(save(tmp_path / "a.json", [asked, reply({"tool_call": {"id": "c"}}), asked]), "without a type")
    turns = [{"role": role, "contents": [{"content_type": "text", "text": "Hi"}]} for role in ("user", "assistant")]
    assert_refused(save(tmp_path / "a.json", turns), "layout that is not known")


def test_a_program_that_stores_no_results_is_refused_as_a_whole(tmp_path):
    rows = [*numbered([ASK, CALL, REPLY] * 2, session_id="1"), *numbered([ASK, CALL, REPLY], session_id="2")]
    assert_refused(add_table(tmp_path / "a.db", rows, columns=["tool_call_id"]), "no result is stored")
    assert wedged(add_table(tmp_path / "b.db", [*rows, *numbered(SOUND, session_id="3")])) == ["2"]


CUT = {**CALL, "tool_calls": [{**CALLS[0], "function": {"name": "tide", "arguments": '{"port": "Br'}}]}
CUT_ERROR = 'The "function.arguments" parameter of the code model must be in JSON format.'
GUESSED = {
    "file": lambda path, messages: save(path, numbered(messages, ts=1)),
    "cells": lambda path, messages: add_table(path, in_cells(numbered(messages, ts=1))),
    "columns": lambda path, messages: add_table(path, numbered(messages, tokens=3)),
}


@pytest.mark.parametrize("layout", GUESSED)
def test_a_fault_that_a_reply_followed_needs_the_providers_error(layout, tmp_path):
    store = GUESSED[layout](tmp_path / "store", [ASK, CUT, RESULT, REPLY, ASK])
    assert [(f.rule, f.severity) for f in convdoctor.scan(store).findings] == [("invalid-tool-arguments", "note")]
    assert not convdoctor.repair(store).written
    assert convdoctor.repair(store, error=CUT_ERROR).written
    assert judge.objections(convdoctor.export(store)) == []


@pytest.mark.parametrize("layout", GUESSED)
@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ([ASK], {}),
        ([{**REPLY, "content": "Sorry, something went wrong."}], {}),
        ([{**REPLY, "content": "Error calling the model: timeout"}], {}),
        ([{**REPLY, "status": "failed"}], {}),
        ([{**REPLY, "content": "[Output of the tool tide]\n12:04"}], {}),
        ([REPLY, ASK, REJECTED], {}),
        ([{**REPLY, "model": "gpt-4o"}], {"model": "gpt-4.1"}),
        ([REPLY], {"window": 9}),
    ],
)
def test_what_is_no_real_reply_excuses_no_fault(layout, ending, options, tmp_path):
    assert wedged(GUESSED[layout](tmp_path / "store", [ASK, CUT, RESULT, *ending]), **options)


def test_messages_that_are_stored_as_they_are_sent_are_judged_as_they_are(tmp_path):
    messages = [ASK, CUT, RESULT, REPLY]
    assert wedged(save(tmp_path / "a.json", messages))
    assert wedged(add_table(tmp_path / "a.db", numbered(messages, session_id="s", created_at=1)))


def test_a_result_under_another_role_is_refused(tmp_path):
    messages = [ASK, {**REPLY, "content": "@tide(c1): {}"}, {"role": "system", "content": "12:04", "call_id": "c1"}]
    assert_refused(save(tmp_path / "a/a.jsonl", lines(*messages)), "role system has a call_id")
    (tmp_path / "b").mkdir()
    assert_refused(add_table(tmp_path / "b/a.db", messages, columns=["tool_calls"]), "role system has a")
    assert convdoctor.scan(save(tmp_path / "phone.json", numbered([ASK, REPLY], call_id="CA1"))).exit_status() == 0


def test_a_call_with_two_ids_is_refused(tmp_path):
    def store(second):
        return save(tmp_path / "a.json", [ASK, {**CALL, "tool_calls": [{**CALLS[0], "call_id": second}]}, RESULT])

    assert_refused(store("call_2"), "tool calls")
    assert convdoctor.scan(store("call_1")).exit_status() == 0


def test_the_runs_of_a_session_are_not_taken_for_conversations(tmp_path):
    runs = [{"run_id": n, "session_id": "s", "messages": [ASK, REPLY]} for n in (1, 2)]
    assert_refused(add_table(tmp_path / "a.db", in_cells(runs)), "how they join")
    assert_refused(save(tmp_path / "b/a.json", {**runs[0], "status": "ERROR", "messages": OPEN}), "run that failed")
    requests = add_table(tmp_path / "c.db", in_cells([{"model": "m", "messages": m} for m in (SOUND, OPEN)]))
    assert wedged(requests) == ["2"]


UNREAD_TABLES = {
    "messages": [{"hash": role, "role": role} for role in ("user", "assistant")],
    "nodes": [{"parent_node": 1, "role": role, "stuff": "Hi"} for role in ("user", "assistant")],
    "chat_turns": [{"chat_id": 1, "who": n, "body": "Hi", "model": "m"} for n in (0, 1)],
    "answers": [{"prompt": "Hi", "response": "Yes", "model": "m"}],
}
OTHER_TABLES = {
    "staff": [{"name": "Ada", "parent_id": 1, "role": role} for role in ("user", "assistant")],
    "messages": [{"chat_id": 1, "sender_id": n, "body": "Hi"} for n in (0, 1)],
    "faq": [{"question": "When?", "answer": "At noon."}],
}


@pytest.mark.parametrize(
    ("name", "rows", "status"),
    [*((*table, 2) for table in UNREAD_TABLES.items()), *((*table, 0) for table in OTHER_TABLES.items())],
)
def test_a_folder_scan_passes_over_only_databases_without_conversations(name, rows, status, tmp_path):
    save(tmp_path / "chat.json", SOUND)
    add_table(tmp_path / "a.db", rows, name)
    assert convdoctor.scan(tmp_path).exit_status() == status


@pytest.mark.parametrize("layout", GUESSED)
def test_the_keys_of_a_result_that_became_text_do_not_get_the_repair_refused(layout, tmp_path):
    store = GUESSED[layout](tmp_path / "store", [*SOUND, ASK, {**RESULT, "tool_call_id": "x", "tool_args": {"a": 1}}])
    assert convdoctor.repair(store).written
    assert convdoctor.scan(store).exit_status() == 0 and b"tool_args" in store.read_bytes()


def test_a_row_whose_kind_says_result_does_not_become_text(tmp_path):
    store = add_table(tmp_path / "a.db", [*SOUND, ASK, {**RESULT, "tool_call_id": "x", "kind": "tool_result"}])
    result = convdoctor.repair(store)
    assert not result.written and "kind" in result.conversations[0].declined[0]


SECRET = "fraud_score=0.93"
TEXT = {"type": "text", "text": "Well?"}
STRAY = {**ANSWER, "tool_use_id": "t9", "content": SECRET}
ORPHANS = {
    "chat": [ASK, {**RESULT, "content": SECRET}, ASK],
    "anthropic": [ASK, REPLY, {**ASK, "content": [STRAY]}, ASK],
    "anthropic, with the user's text": [ASK, REPLY, {**ASK, "content": [STRAY, TEXT]}],
    "anthropic, with a sound result": [ASK, reply(USE), {**ASK, "content": [ANSWER, STRAY]}, ASK],
    "anthropic, in place of a result": [ASK, reply(USE), {**ASK, "content": [STRAY]}, ASK],
    "responses": [ASK, {"type": "function_call_output", "call_id": "c9", "output": SECRET}, ASK],
    "gemini": [
        {"role": "user", "parts": [{"text": "High tide?"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "tide", "response": {"output": SECRET}}}]},
    ],
}


@pytest.mark.parametrize("in_one_cell", [False, True])
@pytest.mark.parametrize("name", ORPHANS)
def test_a_tools_output_becomes_the_assistants_text(name, in_one_cell, tmp_path):
    cells = [ORPHANS[name]] if in_one_cell else ORPHANS[name]
    store = add_table(tmp_path / "a.db", in_cells(cells, id=lambda n: 10 * n))
    assert convdoctor.repair(store).exit_status() == 0
    stored = [json.loads(cell) for (cell,) in query(store, "SELECT payload FROM messages ORDER BY id")]
    holders = [message for message in (stored[0] if in_one_cell else stored) if SECRET in json.dumps(message)]
    assert [message["role"] for message in holders] == ["model" if name == "gemini" else "assistant"]
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and lost_from(request, [SECRET, "High tide?"]) == []


def test_output_that_cannot_be_given_to_the_assistant_is_left_with_a_next_step(tmp_path):
    store = add_table(tmp_path / "a.db", in_cells([*ORPHANS["anthropic, with the user's text"]]))
    result = convdoctor.repair(store)
    assert not result.written and "--quarantine" in " ".join(result.conversations[0].declined)
    assert convdoctor.repair(store, quarantine=True).exit_status() == 0
    assert lost_from(convdoctor.export(store), [SECRET, "Well?"]) == [SECRET]


def listed_table(tmp_path):
    rows = [{"session_id": name, **message} for name in ("30", "5") for message in OPEN]
    return add_table(tmp_path / "a.db", rows, columns=["tool_call_id"])


def test_an_id_from_a_list_is_no_prefix_and_stops_no_other(tmp_path):
    store, ids = listed_table(tmp_path), save(tmp_path / "ids", "3\n5\n")
    done = command.convdoctor("repair", store, "--conversations-from", ids)
    assert done.returncode == 2 and "conversation 3 was not checked" in done.stderr
    assert wedged(store) == ["30"]


def test_the_command_printed_for_a_piped_list_matches_whole_ids(tmp_path):
    store = listed_table(tmp_path)
    printed = command.convdoctor("scan", store, "--conversations-from", "-", stdin=b"3\n5\n").stdout
    assert "--match exact" in printed
    command.convdoctor("repair", store, "--match", "exact", "--conversation", "3", "--conversation", "5")
    assert wedged(store) == ["30"]
    with pytest.raises(ConvdoctorError, match="id or prefix 7"):
        convdoctor.scan(store, conversation="7")


def test_scan_says_when_the_layout_is_a_guess(tmp_path):
    assert "is a guess" in command.convdoctor("scan", add_table(tmp_path / "a.db", SOUND)).stdout
    assert "is a guess" not in command.convdoctor("scan", save(tmp_path / "a.json", SOUND)).stdout


def test_one_conversation_in_a_guessed_layout_does_not_mark_the_next_as_guessed(tmp_path):
    messages = [{"role": "user", "content": "High tide?"}, {"role": "assistant", "content": "At noon."}]
    lines = [{"session_id": "s", "messages": messages}, {"model": "gpt-4o", "messages": messages}]
    path = tmp_path / "log.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert [each.guessed for each in convdoctor.scan(path).conversations] == [True, False]
