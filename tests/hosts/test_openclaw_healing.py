"""Each thing that OpenClaw mends in memory shows in the exported request."""

import json

import pytest

import convdoctor
from tests.helpers.cases import copy_case, lost_from, query
from tests.hosts.test_pi import HEADER, call, reply, result, said, user

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture
def export(tmp_path):
    def exported(*entries, **options):
        store = copy_case("openclaw/healthy", tmp_path)
        query(store, "UPDATE session_transcript_index_state SET needs_rebuild = 1")
        query(store, "DELETE FROM transcript_events WHERE seq > ?", len(entries))
        for seq, entry in enumerate(entries, 1):
            event = {"id": f"e{seq}", "parentId": f"e{seq - 1}", "timestamp": HEADER["timestamp"], **entry}
            query(store, "UPDATE transcript_events SET event_json = ? WHERE seq = ?", json.dumps(event), seq)
        return convdoctor.export(store, **options)

    return exported


def thinking(text, signature="c2ln"):
    return {"type": "thinking", "thinking": text, "thinkingSignature": signature}


def texts(request):
    return [[block.get("text") for block in message["content"]] for message in request["messages"]]


def test_unsigned_thinking_is_dropped(export):
    assert texts(export(user("one"), reply(thinking("unsigned", ""), "two"))) == [["one"], ["two"]]


def test_thinking_from_before_a_compaction_is_dropped(export):
    compaction = {"type": "compaction", "summary": "so far", "firstKeptEntryId": "e1"}
    request = export(user("one"), reply(thinking("outdated"), "two"), compaction)
    assert lost_from(request, ["outdated", "two"]) == ["outdated"]


@pytest.mark.parametrize(("model", "lost"), [("claude-sonnet-4-5", ["earlier"]), ("claude-opus-4-5", [])])
def test_an_older_claude_gets_only_the_latest_thinking(export, model, lost):
    first, second = (reply(thinking(text), "answer", model=model) for text in ("earlier", "latest"))
    assert lost_from(export(user("one"), first, user("two"), second), ["earlier", "latest"]) == lost


def test_a_call_with_a_malformed_name_is_dropped(export):
    assert texts(export(user("one"), reply("two", {**call("a"), "name": "no such"}))) == [["one"], ["two"]]


def test_blank_text_is_dropped_or_replaced(export):
    assert texts(export(user(" "), reply("", "two"))) == [["[empty content omitted]"], ["two"]]


def test_a_reply_with_only_thinking_is_dropped_and_the_prompts_are_merged(export):
    assert texts(export(user("one"), reply(thinking("alone")), user("two"))) == [["one", "two"]]


def test_an_image_gets_its_actual_type(export):
    request = export(said("user", {"type": "image", "data": PNG, "mimeType": "image/jpeg"}), reply("two"))
    assert request["messages"][0]["content"][0]["source"]["media_type"] == "image/png"


def test_arguments_in_a_string_are_parsed_and_an_open_call_is_answered(export):
    _, asked, answered = export(user("one"), reply({**call("a"), "arguments": '{"path": "b"}'}))["messages"]
    assert asked["content"][0]["input"] == {"path": "b"}
    assert answered["content"][0]["content"] == "No result provided"


def test_an_orphan_result_is_dropped(export):
    assert texts(export(user("one"), reply("two"), result("gone", "stray"))) == [["one"], ["two"]]


def test_a_request_to_gemini_starts_with_the_user(export):
    assert export(reply("one"), provider="gemini")["contents"][0]["parts"] == [{"text": "(session bootstrap)"}]


@pytest.mark.parametrize("version", ["2026.7.2", "2026.9.6"])
def test_lone_surrogates_are_removed(export, version):
    assert texts(export(user("cut \ud83d"), reply("two"), host_version=version)) == [["cut "], ["two"]]
