"""Signatures, encrypted reasoning and item ids, as the frameworks store them and send them back."""

import json
from functools import partial

import pytest

import convdoctor
from tests.helpers.cases import lost_from
from tests.hosts.frameworks.installed import driver
from tests.hosts.frameworks.stores import agent_session, ai, human, sql_history, sql_rows
from tests.hosts.frameworks.test_framework_stores import (
    CALL,
    RESULT,
    adk_session,
    chat_file,
    event,
    found,
    node,
    ui,
    webui,
)
from tests.hosts.test_pydantic_ai import call, request, response, result, save
from tests.provider import Provider, Reply, Response

UNREADABLE = "The encrypted content for item rs_1 could not be verified."
BAD_SIGNATURE = "messages.1.content.0: Invalid `signature` in `thinking` block"


class ReasoningProvider(Provider):
    """Reason in two summaries before each reply, and encrypt the reasoning only if the request is not stored."""

    def __init__(self):
        super().__init__(reasons=True)
        self.errors = {}
        """What another account is told about each item id or piece of encrypted reasoning."""

    def respond(self, request, verdict):
        response = super().respond(request, verdict)
        if response.status != 200:
            return response
        reply = json.loads(response.body)
        reasoning = reply["output"][0]
        reasoning["summary"].append({"type": "summary_text", "text": "A second thought."})
        if request.body.get("store") is False:
            self.errors[reasoning["encrypted_content"]] = UNREADABLE.replace("rs_1", reasoning["id"])
        else:
            del reasoning["encrypted_content"]
            self.errors |= {item["id"]: f"Item with id '{item['id']}' not found." for item in reply["output"]}
        return Response(200, json.dumps(reply))

    def change_key(self):
        self.refused |= self.errors


@pytest.fixture
def provider():
    with ReasoningProvider() as server:
        yield server


def reasoning_in(request):
    items = [item for item in request["input"] if (item.get("id") or "").startswith("rs_")]
    return [(item["type"], item["id"], item.get("encrypted_content"), item.get("summary")) for item in items]


def assert_cured_after_a_change_of_account(ask, provider, store):
    provider.script.append(Reply(calls=[("call_1", "look_up", "{}")]))
    provider.script.append("Yes, all day.")
    assert ask("Is the kiln free?") == "ok"
    assert found(store) == []
    provider.change_key()
    error = ask("Any news?")
    assert reasoning_in(convdoctor.export(store)) == reasoning_in(provider.turns[-1].body) != []
    assert convdoctor.repair(store, error=error).exit_status() == 0
    assert ask("And now?") == "ok"
    assert lost_from(provider.turns[-1].body, ["Is the kiln free?", "call_1", "Yes, all day."]) == []


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_real_ai_sdk(provider, tmp_path, is_stored):
    with driver("VERCEL_AI_DIR", "vercel_ai.mjs", tmp_path) as run:
        ask = partial(run, provider, store := tmp_path / "chat.json", layout="model", openai={"store": is_stored})
        assert_cured_after_a_change_of_account(ask, provider, store)


@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_real_langchain(provider, tmp_path, version, is_stored):
    integration, messages = pytest.importorskip("langchain_openai"), pytest.importorskip("langchain_core.messages")
    access = {"base_url": f"{provider.url}/v1", "api_key": "not-a-key", "max_retries": 0}
    model = integration.ChatOpenAI(
        model="gpt-5", use_responses_api=True, output_version=version, store=is_stored, **access
    )
    store = tmp_path / "history.db"

    def ask(prompt):
        history = [
            *messages.messages_from_dict(sql_rows(store) if store.exists() else []),
            messages.HumanMessage(prompt),
        ]
        try:
            while history[-1].type != "ai":
                history.append(model.invoke(history))
                history += [messages.ToolMessage("Free.", tool_call_id=each["id"]) for each in history[-1].tool_calls]
        except Exception as error:
            return str(error)
        store.unlink(missing_ok=True)
        sql_history(store, *(message.model_dump() for message in history))
        return "ok"

    assert_cured_after_a_change_of_account(ask, provider, store)


def assert_removed(store, error, secret, kept):
    """The secret is sent until the error names it. What is kept still is."""
    assert found(store) == [] and secret in json.dumps(convdoctor.export(store))
    assert convdoctor.repair(store, error=error).exit_status() == 0
    sent = json.dumps(convdoctor.export(store))
    assert secret not in sent and kept in sent


@pytest.mark.parametrize(
    ("metadata", "error"),
    [
        ({"anthropic": {"signature": "c2VjcmV0"}}, BAD_SIGNATURE),
        ({"anthropic": {"redactedData": "c2VjcmV0"}}, BAD_SIGNATURE),
        ({"amazonBedrock": {"signature": "c2VjcmV0"}}, BAD_SIGNATURE),
        ({"openai": {"itemId": "rs_1", "reasoningEncryptedContent": "c2VjcmV0"}}, UNREADABLE),
    ],
)
def test_vercel_ui_messages(metadata, error, tmp_path):
    thought = {"type": "reasoning", "text": "Hm.", "providerMetadata": metadata}
    reply = ui("assistant", {"type": "step-start"}, thought, "It is free.")
    assert_removed(chat_file(tmp_path, [ui("user", "Free?"), reply]), error, "c2VjcmV0", "It is free.")


@pytest.mark.parametrize(
    ("integration", "block"),
    [
        ("anthropic", {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "c2VjcmV0"}}),
        (
            "bedrock_converse",
            {"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "c2VjcmV0"}},
        ),
    ],
)
def test_langchain_signatures(integration, block, store):
    content = [block, {"type": "text", "text": "It is free."}]
    sql_history(store, human("Free?"), ai("", content=content, response_metadata={"model_provider": integration}))
    assert_removed(store, BAD_SIGNATURE, "c2VjcmV0", "It is free.")


@pytest.mark.parametrize(
    ("name", "model", "id", "error"),
    [
        ("openai", "gpt-5", "rs_1", UNREADABLE),
        ("bedrock", "us.anthropic.claude-sonnet-4-5", None, BAD_SIGNATURE),
        ("anthropic", "claude-sonnet-4-5", "redacted_thinking", BAD_SIGNATURE),
    ],
)
def test_pydantic_ai(name, model, id, error, tmp_path):
    thought = {"content": "Hm.", "id": id, "signature": "c2VjcmV0", "provider_name": name, "part_kind": "thinking"}
    said = {"content": "It is free.", "id": "msg_1", "part_kind": "text"}
    reply = response(thought, said, provider=name, model=model, provider_response_id="resp_1")
    assert_removed(store := save(tmp_path, request("Free?"), reply), error, "c2VjcmV0", "It is free.")
    assert "msg_1" not in json.dumps(convdoctor.export(store))


def test_open_webui_sends_a_gateways_reasoning_details(tmp_path):
    thought = {"type": "reasoning", "reasoning_details": [{"type": "reasoning.encrypted", "data": "c2VjcmV0"}]}
    said = {"type": "message", "content": [{"type": "output_text", "text": "It is free."}]}
    store = webui(tmp_path, "b", node("a", None, "user", "b"), node("b", "a", "assistant", output=[thought, said]))
    assert_removed(store, UNREADABLE, "c2VjcmV0", "It is free.")


@pytest.mark.parametrize("has_reasoning", [True, False])
def test_reasoning_that_deepseek_gets_back_is_not_missing(has_reasoning, tmp_path):
    def thought(part):
        return [part] if has_reasoning else []

    thinking = {"content": "Hm.", "id": "reasoning_content", "provider_name": "deepseek", "part_kind": "thinking"}
    stores = [
        save(tmp_path, request("Free?"), response(*thought(thinking), call()), request(result())),
        adk_session(
            tmp_path,
            event("user", "Free?"),
            event("agent", *thought({"text": "Hm.", "thought": True}), CALL),
            event("agent", RESULT),
        ),
    ]
    done = {"type": "tool-look_up", "toolCallId": "call_1", "state": "output-available", "input": {}, "output": "Free."}
    reply = ui("assistant", *thought({"type": "reasoning", "text": "Hm."}), done)
    stores.append(chat_file(tmp_path, [ui("user", "Free?"), reply]))
    for store in stores:
        rules = [rule for _, rule in found(store, provider="deepseek", model="deepseek-reasoner")]
        assert rules == ([] if has_reasoning else ["missing-reasoning-content"]), store


@pytest.mark.parametrize("has_reasoning", [True, False])
def test_the_agents_sdk_gives_deepseek_its_reasoning(has_reasoning, store):
    made = {"id": "__fake_id__", "provider_data": {"model": "deepseek-reasoner"}}
    thought = {**made, "type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    called = {**made, "type": "function_call", "call_id": "call_1", "name": "look_up", "arguments": "{}"}
    answer = {"type": "function_call_output", "call_id": "call_1", "output": "Free."}
    agent_session(store, {"role": "user", "content": "Free?"}, *[thought] * has_reasoning, called, answer)
    assert found(store) == ([] if has_reasoning else [("warning", "missing-reasoning-content")])
