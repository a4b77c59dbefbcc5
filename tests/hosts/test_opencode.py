import json

import pytest

import convdoctor
from tests.helpers.cases import copy_case, lost_from, query, snapshot

SESSION = "ses_d53461112ffenBDTAMJQ2zIH8g"
READ_NOTES, COMPARE = "msg_2acba2c0d001qGHE6NhMwpj9xF", "msg_2acba6649001guol94rkq5Mk9m"
MODEL = {"providerID": "mock", "modelID": "mock-1"}


def append(store, id, data, *parts):
    ((time,),) = query(store, "SELECT max(time_created) + 1 FROM message")
    query(store, "INSERT INTO message VALUES (?, ?, ?, ?, ?)", id, SESSION, time, time, json.dumps(data))
    for index, part in enumerate(parts):
        query(store, "INSERT INTO part VALUES (?, ?, ?, 0, 0, ?)", f"prt_{id}{index}", id, SESSION, json.dumps(part))


def text(words):
    return {"type": "text", "text": words}


def test_a_compaction_sends_its_summary_and_then_its_tail(tmp_path):
    store = copy_case("opencode/healthy", tmp_path)
    append(store, "ask", {"role": "user", "model": MODEL}, {"type": "compaction", "tail_start_id": COMPARE})
    assert lost_from(convdoctor.export(store), ["Read notes.txt"]) == []
    summary = {"role": "assistant", "parentID": "ask", "summary": True, "finish": "stop", **MODEL}
    append(store, "summary", summary, text("So far"))
    contents = [message["content"] for message in convdoctor.export(store)["messages"]]
    assert contents[:3] == ["What did we do so far?", "So far", "Compare a.txt and b.txt"]
    assert "Read notes.txt" not in contents


def test_what_the_user_undid_is_not_sent(tmp_path):
    store = copy_case("opencode/healthy", tmp_path)
    query(store, "UPDATE session SET revert = ?", json.dumps({"messageID": READ_NOTES}))
    assert len(convdoctor.export(store)["messages"]) == 2


def test_a_failed_reply_is_evidence_and_is_not_sent(tmp_path):
    store = copy_case("opencode/string-arguments", tmp_path)
    assert not convdoctor.scan(store).wedged
    said = "messages.3.content.1.tool_use.input: Input should be a valid dictionary"
    error = {"name": "APIError", "data": {"message": said, "statusCode": 400}}
    append(store, "failed", {"role": "assistant", "error": error, **MODEL}, text("half a reply"))
    assert [report.last_error for report in convdoctor.scan(store).wedged] == [f"400 {said}"]
    assert lost_from(convdoctor.export(store), ["half a reply"])


def test_empty_text_beside_signed_reasoning_stays(tmp_path):
    store = copy_case("opencode/healthy", tmp_path)
    thought = {"type": "reasoning", "text": "Hm.", "metadata": {"anthropic": {"signature": "c2lnbmVk" * 20}}}
    append(store, "ask", {"role": "user", "model": MODEL}, text("Think"))
    append(store, "reply", {"role": "assistant", "finish": "stop", **MODEL}, thought, text(""), text("Yes."))
    before = snapshot(tmp_path)
    convdoctor.repair(store, strict=True)
    assert snapshot(tmp_path) == before
    assert convdoctor.export(store)["messages"][-1]["content"][1] == text(" ")


def test_a_media_type_is_corrected_in_both_places(tmp_path):
    store = copy_case("opencode/wrong-media-type", tmp_path)
    convdoctor.repair(store, provider="anthropic", dialect="anthropic")
    assert query(store, "SELECT id FROM part WHERE data LIKE '%image/jpeg%'") == []


def test_a_corrupt_part_with_no_logged_copy_is_quarantined(tmp_path):
    store = copy_case("opencode/corrupt-row", tmp_path)
    query(store, "DELETE FROM event")
    convdoctor.repair(store)
    assert query(store, "SELECT id FROM part WHERE NOT json_valid(data)") == []
    assert lost_from(convdoctor.export(store), ["Reading it.", "Zürich", "alpha"]) == ["Zürich"]


def test_a_corrupt_message_that_others_refer_to_is_left(tmp_path):
    store = copy_case("opencode/healthy", tmp_path)
    query(store, "UPDATE message SET data = '{' WHERE id = ?", READ_NOTES)
    before = snapshot(tmp_path)
    convdoctor.repair(store)
    assert snapshot(tmp_path) == before and convdoctor.scan(store).wedged


def test_it_is_found_in_its_usual_place(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    copy_case("opencode/corrupt-row", tmp_path).parent.rename(tmp_path / "opencode")
    assert [report.id for report in convdoctor.scan("ses_d534").wedged] == [SESSION]


def with_empty_reply(tmp_path, *more_parts):
    store = copy_case("opencode/healthy", tmp_path)
    append(store, "ask", {"role": "user", "model": MODEL}, text("Well?"))
    append(store, "empty", {"role": "assistant", **MODEL}, text(""), *more_parts)
    append(store, "again", {"role": "user", "model": MODEL}, text("Hello?"))
    return store


def test_healing_is_credited_from_the_version_seen_and_an_error_outranks_it(tmp_path):
    store, bedrock = with_empty_reply(tmp_path), {"provider": "bedrock", "dialect": "bedrock"}
    error = "ValidationException: The text field in the ContentBlock object at messages.1.content.0 is blank."
    assert not convdoctor.scan(store, **bedrock).wedged
    assert convdoctor.scan(store, host_version="1.2.16", **bedrock).wedged
    assert convdoctor.scan(store, error=error, **bedrock).wedged


def test_a_later_reply_shows_that_a_version_never_run_gets_by(tmp_path):
    store, bedrock = with_empty_reply(tmp_path), {"provider": "bedrock", "dialect": "bedrock"}
    query(store, "UPDATE session SET version = '1.2.16'")
    assert convdoctor.scan(store, **bedrock).wedged
    append(store, "answer", {"role": "assistant", "finish": "stop", **MODEL}, text("Here"))
    assert not convdoctor.scan(store, **bedrock).wedged


def test_a_reply_with_a_new_type_of_part_is_not_empty(tmp_path):
    assert convdoctor.scan(with_empty_reply(tmp_path, {"type": "hologram"})).findings == []


def exported_turn(tmp_path, provider, model, *parts):
    """Return the messages that are sent for a reply of these parts and for the prompt after it."""
    store = copy_case("opencode/healthy", tmp_path)
    author = {"providerID": provider, "modelID": model}
    query(store, "DELETE FROM part")
    append(store, "reply", {"role": "assistant", "finish": "stop", **author}, *parts)
    append(store, "ask", {"role": "user", "model": author}, text("Go on"))
    return convdoctor.export(store)["messages"]


def tool(id):
    return {"type": "tool", "callID": id, "tool": "read", "state": {"status": "completed", "input": {}, "output": "ok"}}


def test_claude_gets_no_empty_text_unsigned_thinking_or_lone_surrogate(tmp_path):
    parts = [{"type": "reasoning", "text": "Hm."}, text(""), text("Cut \ud83d")]
    reply, _ = exported_turn(tmp_path, "anthropic", "claude-sonnet-4-5", *parts)
    assert reply["content"] == [text("Cut \ufffd")]


def test_claude_gets_plain_ids(tmp_path):
    reply, *_ = exported_turn(tmp_path, "anthropic", "claude-sonnet-4-5", tool("read:0"))
    assert reply["content"][0]["id"] == "read_0"


def test_mistral_gets_short_ids_and_a_reply_after_results(tmp_path):
    _, result, added, _ = exported_turn(tmp_path, "mistral", "mistral-large", tool("read:0"))
    assert (result["tool_call_id"], added["content"]) == ("read00000", "Done.")


@pytest.mark.parametrize(("stored", "model"), [("my-gateway", "mock-1"), ("openai", None)])
def test_a_named_provider_replaces_the_model_only_if_the_store_shows_another_api(tmp_path, stored, model):
    store = copy_case("opencode/healthy", tmp_path)
    append(store, "ask", {"role": "user", "model": {**MODEL, "providerID": stored}}, text("Go on"))
    assert convdoctor.export(store, provider="bedrock", dialect="anthropic").get("model") == model
