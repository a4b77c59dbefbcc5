import json
import os

import pytest

import convdoctor
from convdoctor.errors import StoreInUse
from tests.helpers import judge
from tests.helpers.cases import copy_case, lost_from, query, snapshot


def test_a_removed_row_is_switched_off_and_the_counters_follow(tmp_path):
    store = copy_case("hermes/orphan-result", tmp_path)
    query(store, "UPDATE sessions SET message_count = 10")
    convdoctor.repair(store, strict=True, quarantine=True)
    assert query(store, "SELECT id, content LIKE '%Zürich%' FROM messages WHERE NOT active") == [(5, 1)]
    assert query(store, "SELECT message_count FROM sessions") == [(9,)]


def test_a_late_result_comes_back_and_the_search_index_follows(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    for old, new in ((5, 99), (6, 5), (7, 6), (99, 7)):
        query(store, "UPDATE messages SET id = ? WHERE id = ?", new, old)
    before = snapshot(tmp_path)
    assert lost_from(convdoctor.export(store), ["Zürich"])
    convdoctor.repair(store, strict=True)
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and lost_from(request, ["Zürich", "Compare a.txt"]) == []
    assert query(store, "SELECT rowid, content FROM messages_fts") == query(store, "SELECT id, content FROM messages")
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_a_turn_of_nothing_but_repeated_ids_gets_its_calls_back(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, "DELETE FROM messages WHERE id = 10")
    query(store, "UPDATE messages SET tool_calls = (SELECT tool_calls FROM messages WHERE id = 4) WHERE id = 8")
    query(store, "UPDATE messages SET tool_call_id = (SELECT tool_call_id FROM messages WHERE id = 5) WHERE id = 9")
    assert {"role": "assistant", "content": "", "tool_calls": []} in convdoctor.export(store)["messages"]
    convdoctor.repair(store, strict=True)
    (calls, _), (_, answered) = query(store, "SELECT tool_calls, tool_call_id FROM messages WHERE id IN (8, 9)")
    assert json.loads(calls)[0]["id"] == json.loads(calls)[0]["call_id"] == answered
    assert lost_from(convdoctor.export(store), ["Zürich", "alpha"]) == []


def test_list_content_keeps_its_prefix_and_its_other_bytes(tmp_path):
    store = copy_case("hermes/wrong-media-type", tmp_path)
    ((before,),) = query(store, "SELECT content FROM messages WHERE id = 1")
    convdoctor.repair(store, provider="anthropic", dialect="anthropic")
    assert query(store, "SELECT content FROM messages WHERE id = 1") == [(before.replace("jpeg", "png"),)]


def test_api_content_changes_with_content(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, "UPDATE messages SET content = '', api_content = ' ' WHERE id = 3")
    convdoctor.repair(store, strict=True)
    assert query(store, "SELECT content, api_content FROM messages WHERE id = 3") == [("[empty message]",) * 2]


def test_a_compressed_session_stands_for_its_continuation(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, "UPDATE sessions SET end_reason = 'compression', ended_at = 1")
    for id, source in (("chat-2", "cli"), ("delegate", "tool")):
        sql = "INSERT INTO sessions (id, source, parent_session_id, started_at) VALUES (?, ?, 'chat-1', 2)"
        query(store, sql, id, source)
    query(store, "UPDATE messages SET session_id = 'chat-2' WHERE id >= 7")
    assert [report.id for report in convdoctor.scan(store).conversations] == ["chat-2", "delegate"]
    assert convdoctor.export(store, conversation="chat-1") == convdoctor.export(store)
    assert lost_from(convdoctor.export(store), ["Zürich", "alpha"]) == ["Zürich"]


@pytest.mark.parametrize("sign", ["gateway", "compression"])
def test_a_store_in_use_is_refused(tmp_path, sign):
    store = copy_case("hermes/orphan-result", tmp_path)
    if sign == "gateway":
        store.with_name("gateway.pid").write_text(json.dumps({"pid": os.getpid()}))
    else:
        query(store, "INSERT INTO compression_locks VALUES ('chat-1', 'holder', 0, 1e12)")
    with pytest.raises(StoreInUse, match="Hermes"):
        convdoctor.repair(store, strict=True)


def test_a_profile_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    (tmp_path / "profiles").mkdir()
    copy_case("hermes/healthy", tmp_path).parent.rename(tmp_path / "profiles" / "work")
    assert [report.host for report in convdoctor.scan("chat-1").conversations] == ["hermes"]


def test_an_orphan_among_results_does_not_cost_the_others(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, "UPDATE messages SET tool_call_id = 'unknown' WHERE id = 9")
    convdoctor.repair(store, strict=True)
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and lost_from(request, ["alpha", "béta"]) == []
    assert query(store, "SELECT rowid, content FROM messages_fts") == query(store, "SELECT id, content FROM messages")


def test_a_call_with_no_id_gets_its_result_back(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, "UPDATE messages SET tool_calls = replace(tool_calls, 'call_e6201cb882f4', '') WHERE id = 4")
    query(store, "UPDATE messages SET tool_call_id = '' WHERE id = 5")
    assert lost_from(convdoctor.export(store), ["Zürich"])
    convdoctor.repair(store, strict=True)
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and lost_from(request, ["Zürich"]) == []


def test_a_stray_result_among_sound_ones_is_kept_without_a_new_row(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, "UPDATE messages SET tool_calls = json_remove(tool_calls, '$[0]') WHERE id = 8")
    places = query(store, "SELECT id, timestamp FROM messages")
    assert lost_from(convdoctor.export(store), ["alpha", "béta"]) == ["alpha"]
    assert convdoctor.repair(store, strict=True).exit_status(strict=True) == 0
    assert lost_from(convdoctor.export(store), ["alpha", "béta"]) == []
    assert query(store, "SELECT id, timestamp FROM messages") == places
