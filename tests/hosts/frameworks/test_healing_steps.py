"""What each framework mends in memory, and how `--provider` chooses its dialect, as the exported request shows it."""

import json

import pytest

import convdoctor
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from tests.helpers import pictures
from tests.hosts.frameworks.stores import Checkpoints, agent_session, ai, human, objects, sql_history, tool
from tests.hosts.frameworks.test_framework_stores import (
    CALL,
    RESULT,
    adk_session,
    chat_file,
    event,
    found,
    node,
    tool_part,
    ui,
    webui,
)


def sent(store, **options):
    request = convdoctor.export(store, **options)
    return request.get("messages") or request.get("input") or request["contents"]


def blocks(store, **options):
    """Return the content blocks of all the exported messages."""
    return [block for message in sent(store, **options) for block in message.get("content") or message["parts"]]


# Strands


def strands_message(role, *content):
    return {"role": role, "content": [{"text": each} if type(each) is str else each for each in content]}


def tool_use(id="tooluse_1", name="look_up"):
    return {"toolUse": {"toolUseId": id, "name": name, "input": {}}}


def tool_result(id="tooluse_1", text="Free.", **more):
    return {"toolResult": {"toolUseId": id, "content": [{"text": text}], **more}}


def strands_store(folder, layout, *messages, is_interrupted=False):
    interrupt = {"interrupt_state": {"activated": is_interrupted}}
    if layout == "snapshot":
        snapshot = {"scope": "agent", "schema_version": "1.0", "data": {"messages": messages, **interrupt}}
        (folder / "snapshot_latest.json").write_text(json.dumps(snapshot))
        return folder / "snapshot_latest.json"
    state = {"agent_id": "a", "conversation_manager_state": {"removed_message_count": 0}, "_internal_state": interrupt}
    (folder / "messages").mkdir()
    (folder / "agent.json").write_text(json.dumps(state))
    for number, message in enumerate(messages):
        (folder / "messages" / f"message_{number}.json").write_text(json.dumps({"message": message}))
    return folder


GO = strands_message("user", "Go.")


@pytest.mark.parametrize("layout", ["files", "snapshot"])
def test_strands_mends_blank_replies_and_invalid_tool_names(layout, tmp_path):
    calls = strands_message("assistant", " ", tool_use(name="look up!"), tool_use("tooluse_2"))
    results = strands_message("user", tool_result(), tool_result("tooluse_2"))
    store = strands_store(tmp_path, layout, GO, calls, results, strands_message("assistant", " "))
    _, first_reply, _, last_reply = sent(store)
    assert first_reply["content"] == [tool_use(name="INVALID_TOOL_NAME"), tool_use("tooluse_2")]
    assert last_reply["content"] == [{"text": "[blank text]"}]
    assert found(store) == []


@pytest.mark.parametrize("layout", ["files", "snapshot"])
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_strands_answers_the_last_call_unless_it_waits_at_an_interrupt(layout, is_interrupted, tmp_path):
    reply = strands_message("assistant", tool_use())
    store = strands_store(tmp_path, layout, GO, reply, is_interrupted=is_interrupted)
    assert blocks(store)[-1] == (
        tool_use() if is_interrupted else tool_result(text="Tool was interrupted.", status="error")
    )


@pytest.mark.parametrize(
    ("options", "key"),
    [({}, "toolUse"), ({"provider": "anthropic"}, "tool_use"), ({"model": "gemini-2.5-pro"}, "functionCall")],
)
def test_strands_dialect_follows_the_provider_or_the_model(options, key, tmp_path):
    exchange = [strands_message("assistant", tool_use()), strands_message("user", tool_result())]
    assert f'"{key}"' in json.dumps(sent(strands_store(tmp_path, "snapshot", GO, *exchange), **options))


# Google ADK


def test_google_adk_drops_empty_text_and_replaces_invalid_ids_for_anthropic(tmp_path):
    call = {"function_call": {**CALL["function_call"], "id": "a.1"}}
    result = {"function_response": {**RESULT["function_response"], "id": "a.1"}}
    store = adk_session(tmp_path, event("user", "Go."), event("potter", "", call), event("user", result))
    _, use, answer = blocks(store, provider="anthropic")
    assert use["id"] == answer["tool_use_id"] == "toolu_fallback_612e31"
    assert "a.1" in json.dumps(sent(store, provider="gemini"))


@pytest.mark.parametrize(("version", "roles"), [("1.25.1", ["assistant", "tool", "user"]), ("2.17.1", ["user"])])
def test_google_adk_drops_an_open_call_or_else_litellm_answers_it(version, roles, tmp_path):
    store = adk_session(tmp_path, event("user", "Go."), event("potter", CALL), event("user", "Well?"))
    assert [message["role"] for message in sent(store, dialect="chat", host_version=version)[1:]] == roles


# pydantic-ai


def pydantic_history(folder, provider, *reply_parts):
    def message(kind, *parts, **more):
        return {"parts": parts, "kind": kind, "state": "complete", **more}

    ids = {"tool_name": "look_up", "tool_call_id": "a"}
    reply = (*reply_parts, {**ids, "args": {}, "part_kind": "tool-call"})
    history = [
        message("request", {"content": "Go.", "part_kind": "user-prompt"}),
        message("response", *reply, model_name="model", provider_name=provider),
        message("request", {**ids, "content": "Free.", "part_kind": "tool-return"}),
    ]
    return chat_file(folder, history)


def test_pydantic_ai_drops_empty_text_and_signs_a_call_for_gemini(tmp_path):
    store = pydantic_history(tmp_path, "google-gla", {"content": "", "part_kind": "text"})
    (call,) = sent(store)[1]["parts"]
    assert call["thoughtSignature"] == GEMINI_PLACEHOLDER_SIGNATURE


def test_pydantic_ai_sends_no_compaction_to_another_vendor(tmp_path):
    compaction = {"content": "So far.", "provider_name": "openai", "part_kind": "compaction"}
    store = pydantic_history(tmp_path, "openai", compaction)
    prompt, reply, _ = sent(store, provider="anthropic")
    assert prompt["content"] == "Go." and [block["type"] for block in reply["content"]] == ["tool_use"]


# The Vercel AI SDK

FINISHED = tool_part("output-available", input={}, output="Free.")


def test_vercel_ai_drops_empty_text_and_puts_calls_last_for_anthropic(tmp_path):
    store = chat_file(tmp_path, [ui("user", "Go."), ui("assistant", "", FINISHED, "Looking.")])
    assert [block["type"] for block in sent(store)[1]["content"]] == ["text", "tool_use"]
    assert [block["type"] for block in sent(store, host_version="6.0.347")[1]["content"]] == ["tool_use", "text"]


def test_vercel_ai_signs_calls_for_gemini(tmp_path):
    store = chat_file(tmp_path, [ui("user", "Go."), ui("assistant", FINISHED)])
    assert blocks(store, provider="gemini")[1]["thoughtSignature"] == GEMINI_PLACEHOLDER_SIGNATURE
    assert "thoughtSignature" not in blocks(store, provider="gemini", host_version="6.0.347")[1]


@pytest.mark.parametrize("part", [tool_part("approval-requested", input={}, approval={"id": "p"}), ""])
def test_vercel_ai_drops_a_reply_that_is_empty_or_awaits_approval(part, tmp_path):
    store = chat_file(tmp_path, [ui("user", "Go."), ui("assistant", {"type": "step-start"}, part), ui("user", "Well?")])
    assert [message["role"] for message in sent(store, provider="openai")] == ["user", "user"]


def test_vercel_ai_call_that_can_still_be_approved_is_no_loss_under_an_unrelated_error(tmp_path):
    waiting = tool_part("approval-requested", input={}, approval={"id": "p"})
    store = chat_file(tmp_path, [ui("user", "Go."), ui("assistant", waiting)])
    assert found(store, error="400 image exceeds 5 MB maximum", at_rest=0) == [("note", "unexplained-rejection")]


def test_vercel_ai_corrects_the_type_of_an_image(tmp_path):
    url = f"data:image/jpeg;base64,{pictures.encoded(pictures.blank())}"
    store = chat_file(tmp_path, [ui("user", {"type": "file", "mediaType": "image/jpeg", "url": url})])
    assert blocks(store, provider="anthropic")[0]["source"]["media_type"] == "image/png"


@pytest.mark.parametrize("first_status", ["running", "completed"])
def test_vercel_ai_drops_a_running_result_once_the_final_one_follows(first_status, tmp_path):
    ids = {"toolCallId": "toolu_1", "toolName": "look_up"}

    def result(text, status):
        output = {"type": "text", "value": text}
        return {"type": "tool-result", **ids, "output": output, "providerOptions": {"anthropic": {"status": status}}}

    messages = [
        {"role": "user", "content": "Free?"},
        {"role": "assistant", "content": [{"type": "tool-call", **ids, "input": {}}]},
        {"role": "tool", "content": [result("First.", first_status), result("Free.", "completed")]},
    ]
    assert ("First." in json.dumps(sent(chat_file(tmp_path, messages)))) == (first_status == "completed")


# LangChain and LangGraph


@pytest.mark.parametrize("host", ["langchain_sql", "langgraph"])
def test_anthropics_integration_drops_blank_text_and_replaces_invalid_ids(host, tmp_path):
    store = tmp_path / "app.db"
    messages = [human("Go."), ai(" ", "a.1"), tool("a.1", "Free.")]
    if host == "langgraph":
        Checkpoints(store).add({"messages": objects(*messages)})
    else:
        sql_history(store, *messages)
    _, reply, answer = sent(store, provider="anthropic")
    (call,) = reply["content"]
    assert call["id"].startswith("toolu_") and call["id"] == answer["content"][0]["tool_use_id"]
    assert sent(store)[1]["tool_calls"][0]["id"] == "a.1"


@pytest.mark.parametrize(("agent", "last_role"), [("langchain_create_agent", "tool"), ("another", "assistant")])
def test_langgraph_create_agent_answers_a_call_that_it_could_not_parse(agent, last_role, tmp_path):
    reply = ai("Looking.", invalid_tool_calls=[{"id": "a", "name": "read", "args": "{"}])
    Checkpoints(tmp_path / "a.db").add({"messages": objects(human("Go."), reply)}, metadata={"ls_integration": agent})
    assert sent(tmp_path / "a.db")[-1]["role"] == last_role


# The OpenAI Agents SDK

PROMPT = {"role": "user", "content": "Go."}
FUNCTION_CALL = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "Free."}


@pytest.mark.parametrize(("later", "findings"), [([], []), ([PROMPT], [("warning", "missing-tool-result")])])
def test_openai_agents_drops_an_open_call_which_is_a_loss_only_before_a_prompt(later, findings, tmp_path):
    agent_session(tmp_path / "a.db", PROMPT, FUNCTION_CALL, *later)
    assert sent(tmp_path / "a.db") == [PROMPT, *later]
    assert found(tmp_path / "a.db", at_rest=0) == findings


def test_openai_agents_drops_its_private_keys_and_merges_repeated_items(tmp_path):
    agent_session(tmp_path / "a.db", PROMPT, {**FUNCTION_CALL, "created_by": "sdk"}, OUTPUT, OUTPUT)
    assert sent(tmp_path / "a.db") == [PROMPT, FUNCTION_CALL, OUTPUT]
    assert found(tmp_path / "a.db") == []


@pytest.mark.parametrize(("provider", "key"), [("openai", "input"), ("mistral", "messages"), ("anthropic", "messages")])
def test_openai_agents_speaks_chat_to_a_provider_without_responses(provider, key, tmp_path):
    agent_session(tmp_path / "a.db", PROMPT, FUNCTION_CALL, OUTPUT)
    assert convdoctor.export(tmp_path / "a.db", provider=provider)[key][0] == PROMPT


# Open WebUI


@pytest.mark.parametrize(
    "reply",
    [{"content": ""}, {"output": [{**FUNCTION_CALL, "status": "completed"}]}, {"output": [{**OUTPUT, "output": []}]}],
)
def test_open_webui_leaves_out_an_empty_reply_and_half_an_exchange(reply, tmp_path):
    nodes = [node("a", None, "user", "b"), node("b", "a", "assistant", "c", **reply), node("c", "b", "user")]
    store = webui(tmp_path, "c", *nodes)
    assert [message["content"] for message in sent(store)] == ["Text a.", "Text c."]
    assert found(store) == []
