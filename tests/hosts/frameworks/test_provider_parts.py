"""Compactions, tools that the provider runs, async results and LiteLLM's thinking are exported as they are sent."""

import json

import pytest

import convdoctor
from tests.hosts.frameworks.installed import driver
from tests.hosts.frameworks.stores import agent_session
from tests.hosts.frameworks.test_framework_stores import adk_session, chat_file, event, found, ui
from tests.hosts.frameworks.test_replayed_reasoning import BAD_SIGNATURE, assert_removed
from tests.hosts.test_pydantic_ai import request, response, result, save
from tests.provider import Provider, accept_all

UNREADABLE = "The encrypted content for item cmp_1 could not be verified."
PAGE = {"type": "web_search_result", "url": "https://example.com", "title": "Kilns"}
HITS = [{**PAGE, "pageAge": None, "encryptedContent": "c2VjcmV0"}]
SOURCE = {"type": "text", "mediaType": "text/plain", "data": "Kilns"}
FETCHED = {"type": "web_fetch_result", "url": PAGE["url"], "retrievedAt": None}
FETCHED["content"] = {"type": "document", "title": "Kilns", "citations": {"enabled": False}, "source": SOURCE}


def ran(name="web_search", id="srvtoolu_1", **outcome):
    state = "output-available" if "output" in outcome else "output-error" if outcome else "input-available"
    stored = {"type": f"tool-{name}", "toolCallId": id, "state": state, "input": {"query": "kiln"}}
    return {**stored, "providerExecuted": True, **outcome}


def compaction():
    metadata = {"openai": {"type": "compaction", "itemId": "cmp_1", "encryptedContent": "c2VjcmV0"}}
    return {"type": "custom", "kind": "openai.compaction", "providerMetadata": metadata}


def thought(**encrypted):
    return {"type": "reasoning", "text": "Hm.", "providerMetadata": {"openai": {"itemId": "rs_1", **encrypted}}}


def ui_chat(folder, *parts):
    return chat_file(folder, [ui("user", "Free?"), ui("assistant", {"type": "step-start"}, *parts, "It is free.")])


SUMMARY = {"type": "text", "text": "So far.", "providerMetadata": {"anthropic": {"type": "compaction"}}}
AI_SDK = {
    "search": ([ran(output=HITS)], None, '"encrypted_content": "c2VjcmV0"'),
    "fetch": ([ran("web_fetch", output=FETCHED)], None, '"media_type": "text/plain"'),
    "failed search": ([ran(errorText='{"errorCode": "max_uses_exceeded"}')], None, '"error_code": "max_uses_exceeded"'),
    "summary": ([SUMMARY], None, '{"type": "compaction", "content": "So far."}'),
    "stored items": ([compaction(), thought(), ran(id="ws_1", output={})], {"store": True}, '"id": "ws_1"'),
    "encrypted items": (
        [compaction(), thought(reasoningEncryptedContent="gAAAA"), ran(id="ws_1", output={})],
        {"store": False},
        '"encrypted_content": "c2VjcmV0"',
    ),
}


@pytest.mark.parametrize("name", AI_SDK)
def test_ai_sdk_parts_are_exported_and_are_no_finding(name, tmp_path):
    parts, _, expected = AI_SDK[name]
    store = ui_chat(tmp_path, *parts)
    assert expected in json.dumps(convdoctor.export(store)) and found(store) == []


@pytest.mark.parametrize("name", AI_SDK)
def test_the_real_ai_sdk_sends_what_is_exported(name, tmp_path):
    parts, openai, _ = AI_SDK[name]
    exported = convdoctor.export(store := ui_chat(tmp_path, *parts))
    with Provider(accept_all) as provider, driver("VERCEL_AI_DIR", "vercel_ai.mjs", tmp_path) as run:
        run(provider, store, "Well?", openai=openai)
    sent = provider.turns[-1].body
    if openai:
        assert [item for item in exported["input"] if "role" not in item] == [
            item for item in sent["input"] if "role" not in item
        ]
    else:
        assert exported["messages"][1] == sent["messages"][1]


def test_an_ai_sdk_compaction_that_cannot_be_decrypted_goes_alone(tmp_path):
    store = ui_chat(tmp_path, compaction(), thought(reasoningEncryptedContent="gAAAA"))
    assert_removed(store, UNREADABLE, "c2VjcmV0", "It is free.")


def test_an_ai_sdk_search_that_never_returned_becomes_text(tmp_path):
    store = chat_file(
        tmp_path, [ui("user", "Free?"), ui("assistant", {"type": "step-start"}, ran()), ui("user", "Well?")]
    )
    assert [severity for severity, _ in found(store, provider="anthropic")] == ["error"]
    assert convdoctor.repair(store, provider="anthropic").exit_status() == 0
    sent = json.dumps(convdoctor.export(store))
    assert "server_tool_use" not in sent and "kiln" in sent


@pytest.mark.parametrize("replied_between", [True, False])
def test_an_async_result_is_exported_with_its_status(replied_between, tmp_path):
    named = {"toolCallId": "toolu_1", "toolName": "look_up"}

    def answer(status):
        options = {"providerOptions": {"anthropic": {"status": status}}}
        part = {"type": "tool-result", **named, "output": {"type": "text", "value": status}, **options}
        return {"role": "tool", "content": [part]}

    called = {"role": "assistant", "content": [{"type": "tool-call", **named, "input": {}}]}
    waiting = [{"role": "assistant", "content": "Waiting."}] * replied_between
    messages = [{"role": "user", "content": "Free?"}, called, answer("running"), *waiting, answer("completed")]
    exported = convdoctor.export(store := chat_file(tmp_path, messages))
    blocks = [block for message in exported["messages"][2:] for block in message["content"] if type(block) is dict]
    assert [block["status"] for block in blocks if "status" in block] == ["running"] * replied_between + ["completed"]
    assert found(store) == [] == convdoctor.check(exported["messages"])


def compacted_history(folder, provider, maker):
    summary = {"part_kind": "compaction", "id": "cmp_1", "encrypted_content": "c2VjcmV0", "provider_name": maker}
    route = {"provider": provider, "model": "gpt-5" if provider == "openai" else "claude-sonnet-4-6"}
    opening = request({"part_kind": "system-prompt", "content": "Be brief."}, "Old question")
    reply = response({**summary, "content": "So far."}, "It is free.", provider_response_id="resp_1", **route)
    return save(folder, opening, response("Old answer", **route), request("Free?"), reply, request("Well?"))


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("is_own", [True, False])
def test_pydantic_ai_sends_nothing_from_before_its_providers_compaction(provider, is_own, tmp_path):
    store = compacted_history(tmp_path, provider, provider if is_own else "xai")
    sent = json.dumps(convdoctor.export(store))
    assert ("c2VjcmV0" in sent, "Old question" in sent) == (is_own, not is_own)
    assert "Be brief." in sent and "It is free." in sent and found(store) == []


def test_pydantic_ai_gets_its_history_back_when_a_compaction_is_refused(tmp_path):
    assert_removed(compacted_history(tmp_path, "openai", "openai"), UNREADABLE, "c2VjcmV0", "Old question")


@pytest.mark.parametrize("has_returned", [True, False])
def test_pydantic_ai_sends_anthropics_search(has_returned, tmp_path):
    named = {"tool_name": "web_search", "tool_call_id": "srvtoolu_1", "provider_name": "anthropic"}
    returned = {**result(kind="builtin-tool-return", content=[{**PAGE, "encrypted_content": "c2VjcmV0"}]), **named}
    parts = [{**named, "part_kind": "builtin-tool-call", "args": {"query": "kiln"}}, *[returned] * has_returned]
    reply = response(*parts, "It is free.", provider="anthropic", model="claude-sonnet-4-5")
    store = save(tmp_path, request("Free?"), reply, request("Well?"))
    blocks = convdoctor.export(store)["messages"][1]["content"]
    assert [b["type"] for b in blocks] == ["server_tool_use", *["web_search_tool_result"] * has_returned, "text"]
    assert blocks[0]["input"] == {"query": "kiln"} and bool(found(store)) != has_returned
    assert convdoctor.repair(store).exit_status() == 0 and found(store) == []


def test_the_agents_sdk_sends_claudes_thinking_through_litellm(store):
    made = {"id": "__fake_id__", "provider_data": {"model": "anthropic/claude-sonnet-4-5"}}
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2VjcmV0"},
        {"type": "redacted_thinking", "data": "eA=="},
    ]
    thinking = {**made, "type": "reasoning", "summary": [], "encrypted_content": "c2VjcmV0"}
    thinking["provider_data"] = {**made["provider_data"], "thinking_blocks": blocks}
    said = {**made, "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It is free."}]}
    agent_session(store, {"role": "user", "content": "Free?"}, thinking, said)
    assert convdoctor.export(store)["messages"][1]["thinking_blocks"] == blocks
    assert convdoctor.export(store, dialect="anthropic")["messages"][1]["content"][:2] == blocks
    assert_removed(store, BAD_SIGNATURE, "c2VjcmV0", "It is free.")


def test_adk_sends_claudes_thinking_through_litellm(tmp_path):
    thinking = {"text": "Hm.", "thought": True, "thought_signature": "Er__-w=="}
    reply = event("agent", thinking, "It is free.", model_version="claude-sonnet-4-5")
    store = adk_session(tmp_path, event("user", "Free?"), reply)
    block = {"type": "thinking", "thinking": "Hm.", "signature": "Er//+w=="}
    assert convdoctor.export(store, dialect="chat")["messages"][1]["thinking_blocks"] == [block]
    assert "thinking_blocks" not in convdoctor.export(store, dialect="chat", model="deepseek-chat")["messages"][1]
    assert_removed(store, BAD_SIGNATURE, block["signature"], "It is free.")
