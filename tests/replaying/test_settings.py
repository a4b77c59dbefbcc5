"""What a replay asks for, beside the history."""

import pytest

from tests.replaying.histories import request, write

THINKING = {"type": "thinking", "thinking": "Which bed?", "signature": "c2lnbmVk"}


@pytest.fixture
def sent(tmp_path, provider, replay):
    def send(body, *words, strict=True):
        server = provider(strict=strict)
        report = replay(write(tmp_path, body), server, *words)
        assert report.exit == 0, server.malformed
        return server.seen[-1].body, report.message

    return send


def settings_of(body):
    return {key: value for key, value in body.items() if key not in ("messages", "input", "contents", "model")}


FUNCTION = {"name": "look", "parameters": {"type": "object"}}
SPEC = {"toolSpec": {"name": "look", "inputSchema": {"json": {"type": "object"}}}}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
LARGE_BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 31999}}


@pytest.mark.parametrize(
    ("dialect", "stored", "expected"),
    [
        (
            "chat",
            {"stream": True, "stream_options": {}, "n": 4, "max_tokens": 900, "seed": 1, "title": "Beds"},
            {"max_tokens": 16, "seed": 1},
        ),
        ("chat", {"model": "gpt-5", "web_search_options": {}}, {"max_completion_tokens": 16}),
        (
            "responses",
            {"tools": [{"type": "web_search"}, {"type": "function", **FUNCTION}], "tool_choice": "required"},
            {"tools": [{"type": "function", **FUNCTION}], "max_output_tokens": 16, "store": False},
        ),
        (
            "anthropic",
            {"max_tokens": 32000, **LARGE_BUDGET, "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            {"max_tokens": 1025, **BUDGET},
        ),
        ("anthropic", {"mcp_servers": [{"url": "https://example.invalid"}]}, {"max_tokens": 16}),
        (
            "gemini",
            {"generationConfig": {"candidateCount": 3}, "tools": [{"googleSearch": {}}, {"functionDeclarations": []}]},
            {"generationConfig": {"maxOutputTokens": 16}, "tools": [{"functionDeclarations": []}]},
        ),
        (
            "bedrock",
            {"additionalModelRequestFields": LARGE_BUDGET, "toolConfig": {"tools": [SPEC, {"systemTool": {}}]}},
            {"additionalModelRequestFields": BUDGET, "toolConfig": {"tools": [SPEC]}}
            | {"inferenceConfig": {"maxTokens": 1025}},
        ),
    ],
)  # fmt: skip
def test_little_output_and_no_server_side_tool(dialect, stored, expected, sent):
    assert settings_of(sent(request(dialect, 1) | stored)[0]) == expected


@pytest.mark.parametrize("dialect", ["chat", "responses", "anthropic", "gemini"])
def test_settings_of_the_wrong_type(dialect, sent):
    keys = ("tools", "thinking", "generationConfig", "extra_body", "betas", "max_tokens")
    assert sent(request(dialect, 1) | dict.fromkeys(keys, "x"))[0]["tools"] == "x"


def test_the_history_goes_as_stored_and_is_closed_by_a_user_turn(sent):
    body = request("chat", 2)
    body["messages"][0]["content"] = "half a pair: \ud83c"
    assert sent(body, strict=False)[0]["messages"] == [*body["messages"], {"role": "user", "content": "Reply with OK."}]
    body["messages"].pop()
    assert sent(body, strict=False)[0]["messages"] == body["messages"]


def test_a_model_that_wants_the_newer_limit_gets_it(tmp_path, provider, replay):
    refusal = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    server = provider(lambda seen: refusal if "max_tokens" in seen.body else None)
    assert replay(write(tmp_path, request("chat", 1)), server).exit == 0


def test_thinking_tied_to_a_prompt_that_is_not_stored_is_left_out(sent):
    body = request("anthropic", 2)
    body["messages"][5]["content"].insert(0, THINKING)
    stripped, said = sent(body["messages"], "--model", "claude-opus-5-5")
    assert "c2lnbmVk" not in str(stripped) and "Thinking was left out" in said
    assert "c2lnbmVk" in str(sent(body, "--model", "claude-opus-5-5")[0])
    older, _ = sent(body["messages"], "--model", "claude-sonnet-4-5")
    assert "c2lnbmVk" in str(older) and settings_of(older) == {**BUDGET, "max_tokens": 1025}


def test_a_tool_that_the_history_refers_to_is_offered(sent):
    body = request("anthropic", 1)
    body["messages"][2]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": "water"}]
    assert [tool["name"] for tool in sent(body)[0]["tools"]] == ["water"]


def test_a_conversation_that_the_provider_keeps_is_not_added_to(tmp_path, provider, run):
    server = provider()
    store = write(tmp_path, request("responses", 1) | {"conversation": "conv_1"})
    assert (run("replay", store, "--base-url", server.url).status, server.seen) == (2, [])


def test_a_call_that_is_still_running_is_left_out_and_left_alone(tmp_path, provider, run, monkeypatch):
    monkeypatch.setattr("convdoctor.stores.locks.holders", lambda *_, **__: ["the host"])
    body, server = request("anthropic", 2), provider()
    del body["messages"][6:]
    done = run("repair", "--replay", write(tmp_path, body), "--base-url", server.url)
    assert (done.status, server.seen[0].history) == (0, body["messages"][:5])
    assert "The last call was left out" in done.out and "Nothing to repair" in done.out


def sent_for(body, tmp_path, provider, replay):
    server = provider()
    replay(write(tmp_path, body), server)
    return server.seen[0]


def test_tools_that_run_on_the_client_are_kept(tmp_path, provider, replay):
    kept = [{"type": "shell", "environment": {"type": "local"}}, {"type": "tool_search", "execution": "client"}]
    hosted = [{"type": "shell", "environment": {"type": "container_auto"}}, {"type": "tool_search"}]
    body = {**request("responses", 1), "tools": kept + hosted, "background": True, "background_options": {}}
    sent = sent_for(body, tmp_path, provider, replay).body
    assert (sent["tools"], "background_options" in sent) == (kept, False)


def test_anthropics_header_arguments_leave_the_body_and_no_thread_is_started(tmp_path, provider, replay):
    tools = [{"type": "wait_20261101", "name": "wait"}]
    body = {**request("anthropic", 1), "workspace_id": "north", "thread": {"type": "create"}, "tools": tools}
    seen = sent_for(body, tmp_path, provider, replay)
    assert (seen.headers["anthropic-workspace-id"], seen.body["tools"]) == ("north", tools)
    assert not {"workspace_id", "thread"} & seen.body.keys()


def test_the_gemini_sdks_config_is_sent_as_the_sdk_would(tmp_path, provider, replay):
    tools = [{"function_declarations": [{"name": "water"}]}]
    config = {"system_instruction": "Be brief", "tools": tools, "top_k": 3, "http_options": {"timeout": 1}}
    sent = sent_for({**request("gemini", 1), "config": config}, tmp_path, provider, replay).body
    assert (sent["systemInstruction"], sent["tools"]) == ({"parts": [{"text": "Be brief"}]}, tools)
    assert sent["generationConfig"] == {"topK": 3, "maxOutputTokens": 16}
