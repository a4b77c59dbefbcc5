"""Addresses and keys. A hosted provider's endpoint is only ever resolved here, never contacted."""

import json

import pytest

from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.options import Options
from convdoctor.reading.conversations import prepare
from convdoctor.replaying.access import Access
from convdoctor.replaying.endpoint import endpoint_for
from tests.provider import Response, rejecting
from tests.replaying.histories import request, write

KEY = "sk-garden-0123456789/abcdefghij+wxyz"
VARIABLES = (
    "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "MISTRAL_API_KEY",
    "DEEPSEEK_API_KEY", "OPENROUTER_API_KEY",
)  # fmt: skip


@pytest.fixture
def all_keys(monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, f"key-in-{name}")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")


def resolved(dialect, model, stored=None, options=None, **access):
    conversation, options = Conversation("chat", [], dialect, model=model, provider=stored), options or Options()
    prepare(conversation, options)
    return endpoint_for(conversation, Access(**access), options)


@pytest.mark.parametrize(
    ("dialect", "model", "address", "variable"),
    [
        ("anthropic", "claude-opus-4-6", "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
        ("chat", "gpt-5", "https://api.openai.com/v1/chat/completions", "OPENAI_API_KEY"),
        ("responses", "gpt-5", "https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
        ("chat", "mistral-large", "https://api.mistral.ai/v1/chat/completions", "MISTRAL_API_KEY"),
        ("chat", "deepseek-chat", "https://api.deepseek.com/v1/chat/completions", "DEEPSEEK_API_KEY"),
        (
            "gemini", "models/gemini-3-pro",
            "https://generativelanguage.googleapis.com/v1beta/models/gemini-3-pro:generateContent", "GEMINI_API_KEY",
        ),
        (
            "bedrock", "eu.amazon.nova-pro-v1:0",
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/eu.amazon.nova-pro-v1%3A0/converse",
            "AWS_BEARER_TOKEN_BEDROCK",
        ),
    ],
)  # fmt: skip
def test_a_provider_gets_its_own_key_at_its_own_address(dialect, model, address, variable, all_keys, monkeypatch):
    provider = variable.split("_")[-1 if dialect == "bedrock" else 0].lower()
    endpoint = resolved(dialect, model, provider)
    assert endpoint.addresses[0] == address
    assert resolved(dialect, model, options=Options(provider=provider)).addresses[0] == address
    for options in (Options(), Options(provider=provider, configured=frozenset({"provider"}))):
        with pytest.raises(UsageError, match="endpoint is not known"):
            resolved(dialect, model, options=options)
    assert [name for name in VARIABLES if name in str(endpoint.headers)] == [variable]
    monkeypatch.delenv(variable)
    with pytest.raises(UsageError, match="needs a key"):
        resolved(dialect, model, provider)


@pytest.mark.parametrize("model", [None, "qwen3.5", "kimi-k2", "openai/gpt-5", "claude-opus-4-6"])
def test_no_company_is_sent_a_conversation_on_a_guess(model, all_keys):
    with pytest.raises(UsageError, match="--base-url"):
        resolved("chat", model)


@pytest.mark.parametrize(
    ("dialect", "model", "stored"),
    [("chat", "deepseek-r1", "self-hosted"), ("anthropic", "claude-opus-4-6@20260101", "anthropic")],
)
def test_a_store_that_points_elsewhere_is_not_sent_to_the_models_maker(dialect, model, stored, all_keys):
    with pytest.raises(UsageError, match="--base-url"):
        resolved(dialect, model, stored)


def test_a_variable_leads_to_another_machine_only_for_its_own_provider(all_keys, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example.invalid/v1")
    assert resolved("chat", "gpt-5", "openai").addresses[0].startswith("https://gateway.example.invalid/")
    for stored in (None, "self-hosted"):
        with pytest.raises(UsageError, match="--provider"):
            resolved("chat", "gpt-5", stored)


def test_custom_headers_go_only_where_anthropics_key_may(all_keys, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Gate: {KEY}\nX-Team: a: b")
    endpoint = resolved("anthropic", "claude-opus-4-6", "anthropic")
    assert (endpoint.headers["x-gate"], endpoint.headers["x-team"], KEY in endpoint.secrets) == (KEY, "a: b", True)
    assert "x-gate" not in resolved("anthropic", "claude-opus-4-6", base_url="https://example.invalid").headers


@pytest.mark.parametrize(
    ("base_url", "header"),
    [
        ("https://garden.cognitiveservices.azure.com/openai/v1", "api-key"),
        ("https://garden.services.ai.azure.com/openai/v1", "api-key"),
        ("https://example.invalid/openai/deployments/d?api-version=2024-10-21", "api-key"),
        ("https://example.invalid/openai/v1", "authorization"),
    ],
)
def test_azure_takes_the_key_in_its_own_header(base_url, header, all_keys):
    assert "key-in" in resolved("chat", "m", base_url=base_url, api_key_env="OPENAI_API_KEY").headers[header]


def test_a_tuned_gemini_model_has_a_path_of_its_own():
    address = resolved("gemini", "tunedModels/mine", base_url="localhost:8080").addresses[0]
    assert address == "http://localhost:8080/v1beta/tunedModels/mine:generateContent"


@pytest.mark.parametrize(
    ("base_url", "variable"),
    [
        ("api.openai.com", "OPENAI_API_KEY"),
        ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com:8443/v1", None),
        ("https://api.openai.com.example.invalid/v1", None),
        ("https://api.openai.com@example.invalid/v1", None),
    ],
)
def test_a_key_follows_the_address_not_the_model(base_url, variable, all_keys):
    assert resolved("chat", "gpt-5", base_url=base_url).key_variable == variable


@pytest.mark.parametrize(
    ("dialect", "given", "address"),
    [
        ("chat", "localhost:8080", "http://localhost:8080/v1/chat/completions"),
        ("chat", "http://[::1]:8080/v1/", "http://[::1]:8080/v1/chat/completions"),
        ("chat", "example.invalid/api/paas/v4", "https://example.invalid/api/paas/v4/chat/completions"),
        ("chat", "https://example.invalid/v1beta/openai", "https://example.invalid/v1beta/openai/chat/completions"),
        ("chat", "https://example.invalid/x/chat/completions", "https://example.invalid/x/chat/completions"),
        (
            "chat", "https://example.invalid/openai/deployments/d?api-version=2024-10-21",
            "https://example.invalid/openai/deployments/d/chat/completions?api-version=2024-10-21",
        ),
        ("anthropic", "https://example.invalid/anthropic", "https://example.invalid/anthropic/v1/messages"),
        ("anthropic", "https://example.invalid/v1", "https://example.invalid/v1/messages"),
        ("gemini", "https://example.invalid/v1/models", "https://example.invalid/v1/models/m:generateContent"),
        (
            "gemini", "https://example.invalid/v1/models/other:streamGenerateContent?alt=sse",
            "https://example.invalid/v1/models/other:generateContent",
        ),
        ("bedrock", "https://example.invalid/model/other/converse-stream", "https://example.invalid/model/other/converse"),
    ],
)  # fmt: skip
def test_base_urls_as_people_give_them(dialect, given, address):
    assert resolved(dialect, "m", base_url=given).addresses[0] == address


@pytest.mark.parametrize(
    ("dialect", "path", "header", "value"),
    [
        ("chat", "/v1/chat/completions", "authorization", f"Bearer {KEY}"),
        ("responses", "/v1/responses", "authorization", f"Bearer {KEY}"),
        ("anthropic", "/v1/messages", "x-api-key", KEY),
        ("gemini", "/v1beta/models/garden-1:generateContent", "x-goog-api-key", KEY),
        ("bedrock", "/model/garden-1/converse", "authorization", f"Bearer {KEY}"),
    ],
)
def test_on_the_wire(dialect, path, header, value, tmp_path, provider, replay, all_keys, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    store, server = write(tmp_path, request(dialect, 2)), provider()
    assert replay(store, server).exit == 0
    assert replay(store, server, "--api-key-env", "MY_KEY", "--header", "X-Team: garden: north").exit == 0
    unnamed, named = server.seen
    assert "key-in" not in str(unnamed) and header not in unnamed.headers
    assert (named.path, named.headers[header], named.headers["x-team"]) == (path, value, "garden: north")
    assert named.headers["content-type"] == "application/json"


def test_the_providers_variables_name_an_address_and_its_key(tmp_path, provider, run, all_keys, monkeypatch):
    server, in_store = provider(), provider()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
    store = write(tmp_path, {**request("chat", 1), "base_url": in_store.url, "api_key": KEY})
    assert run("replay", store).status == 0
    assert server.seen[0].headers["authorization"] == "Bearer key-in-OPENAI_API_KEY"
    assert KEY not in server.seen[0].text
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert (run("replay", store).status, in_store.seen) == (2, [])


def test_a_local_server_is_not_reached_through_a_proxy(tmp_path, provider, replay, monkeypatch):
    proxy = provider()
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert (replay(write(tmp_path, request("chat", 1)), provider()).exit, proxy.seen) == (0, [])


def test_a_server_without_v1_is_found_once(tmp_path, provider, replay):
    server = provider(rejecting("output"), prefix="/llm")
    server.url += "/llm"
    assert replay(write(tmp_path, request("chat", 1)), server).endpoint == f"{server.url}/chat/completions"
    assert [seen.path for seen in server.seen] == ["/llm/v1/chat/completions", *["/llm/chat/completions"] * 2]


def test_a_full_path_chooses_the_dialect(tmp_path, provider, run):
    store, server = write(tmp_path, request("responses", 2)), provider()
    assert run("replay", store, "--base-url", f"{server.url}/v1/chat/completions").status == 0
    assert server.seen[0].history[2] == {"role": "tool", "tool_call_id": "call_0", "content": "output 0."}
    assert run("replay", store, "--base-url", f"{server.url}/v1/messages", "--dialect", "chat").status == 2


def test_a_store_that_names_no_model(tmp_path, provider, replay, run):
    messages = write(tmp_path, request("chat", 1)["messages"])
    assert replay(messages, provider()).exit == 0
    picky = provider(lambda seen: None if "model" in seen.body else "Which one?")
    assert "--model" in replay(messages, picky).message
    assert replay(messages, picky, "--model", "garden-1").exit == 0
    done = run("replay", write(tmp_path, request("gemini", 1)["contents"]), "--base-url", picky.url)
    assert done.status == 2 and "--model" in done.err


@pytest.mark.parametrize("given", ["variable", "header", "query"])
def test_an_echoed_key_reaches_no_output_or_journal(given, tmp_path, provider, run, monkeypatch, home):
    monkeypatch.setenv("MY_KEY", KEY)
    echo = json.dumps({"error": {"message": f"Refused for {KEY} and {KEY[:12]}****{KEY[-4:]}"}})
    server = provider(lambda seen: Response(400, echo.replace("/", "\\/")) if "output 1." in seen.text else None)
    words = {
        "variable": ["--base-url", server.url, "--api-key-env", "MY_KEY"],
        "header": ["--base-url", server.url, "--header", f"Authorization: Bearer {KEY}"],
        "query": ["--base-url", f"{server.url}?key={KEY.replace('+', '%2B')}"],
    }[given]
    store = write(tmp_path, request("chat", 3))
    commands = (["replay", "--bisect"], ["replay", "--format", "json"], ["repair", "--replay"])
    shown = [run(*command, store, *words).text for command in commands]
    assert all("Refused for [redacted] and [redacted]" in text for text in shown)
    kept = [path.read_text() for path in home.rglob("*") if path.is_file()]
    assert any("[redacted]" in text for text in kept)
    assert not [text for text in (*shown, *kept) if "sk-garden" in text or "wxyz" in text]


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key-env", KEY],
        ["--header", KEY],
        ["--header", f"Authorization: {KEY}\n…"],
        ["--base-url", f"ftp://me:{KEY}@127.0.0.1"],
        ["--timeout", "0"],
        ["--max-requests", "0"],
    ],
)
def test_a_mistaken_option_sends_nothing_and_repeats_no_key(words, tmp_path, provider, run):
    server = provider()
    done = run("replay", write(tmp_path, request("chat", 1)), "--base-url", server.url, *words)
    assert (done.status, server.seen) == (2, [])
    assert words[0] in done.err and "sk-garden" not in done.text


def test_no_key_is_in_a_repr(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    access = {"base_url": f"http://me:{KEY[:20]}@localhost", "api_key_env": "MY_KEY", "headers": {"x-token": KEY}}
    endpoint = resolved("chat", "m", **access)
    assert "sk-garden" not in f"{Access(**access)!r} {endpoint!r} {endpoint}"
