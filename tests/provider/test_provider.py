"""The test provider's replies are ones that the providers' own SDKs can read."""

import httpx
import pytest

from tests.provider import ANSWER, BEFORE_CALL, REASONING_ERRORS, THOUGHT, Provider, call

HELLO = [{"role": "user", "content": "Hello"}]
REQUESTS = {
    "/v1/chat/completions": {"model": "m", "messages": HELLO},
    "/v1/responses": {"model": "m", "input": HELLO},
    "/v1/messages": {"model": "m", "messages": HELLO},
    "/v1beta/models/m:generateContent": {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    "/model/m/converse": {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]},
}


@pytest.fixture
def provider():
    with Provider(reasons=True) as provider:
        provider.script = [[call("call_1", "tides", port="Brest")]]
        yield provider


@pytest.mark.parametrize("path", REQUESTS)
def test_the_script_is_followed_and_old_reasoning_is_refused(provider, path):
    first, second = (httpx.post(provider.url + path, json=REQUESTS[path]).text for _ in range(2))
    assert "Brest" in first and provider.issued[0] in first
    assert ANSWER in second and THOUGHT in second and "Brest" not in second
    provider.change_key()
    refused = httpx.post(provider.url + path, json={**REQUESTS[path], "replayed": provider.issued[0]})
    assert refused.status_code == 400
    assert [turn.error for turn in provider.turns] == [None, None, REASONING_ERRORS[provider.turns[0].dialect]]


def test_the_judge_rejects_an_orphan_result(provider):
    orphan = {"role": "tool", "tool_call_id": "lost", "content": "6"}
    response = httpx.post(f"{provider.url}/v1/chat/completions", json={"messages": [*HELLO, orphan]})
    assert response.status_code == 400 and "lost" in response.json()["error"]["message"]


def test_anthropic_reads_the_stream(provider):
    anthropic = pytest.importorskip("anthropic")
    client = anthropic.Anthropic(base_url=provider.url, api_key="none")
    with client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
        thinking, redacted, text, use = stream.get_final_message().content
    assert [thinking.signature, redacted.data] == provider.issued
    assert (text.text, use.input) == (BEFORE_CALL, {"port": "Brest"})


def test_openai_reads_both_streams(provider):
    openai = pytest.importorskip("openai")
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="none")
    with client.responses.stream(model="m", input=HELLO) as stream:
        reasoning, _, made = stream.get_final_response().output
    assert ([reasoning.encrypted_content], made.call_id) == (provider.issued, "call_1")
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        assert stream.get_final_completion().choices[0].message.content == ANSWER
