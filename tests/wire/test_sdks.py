"""A wedged history through the real OpenAI and Anthropic SDKs, and through the proxy to a real llama-server."""

import asyncio

import httpx
import pytest

import convdoctor
from tests.helpers.cases import lost_from
from tests.provider import ANSWER
from tests.wire.histories import sound, wedged


def text_of(piece):
    if hasattr(piece, "choices"):
        return (getattr(piece.choices[0], "delta", None) or piece.choices[0].message).content or ""
    return piece.content[0].text if hasattr(piece, "content") else getattr(getattr(piece, "delta", None), "text", "")


def ask(sdk, url, is_async, stream, transport=None):
    """What the model said to a wedged history."""
    is_openai, prefix = sdk.__name__ == "openai", "Async" * is_async
    http = getattr(sdk, f"Default{prefix}HttpxClient")(transport=transport) if transport else None
    client_class = getattr(sdk, prefix + ("OpenAI" if is_openai else "Anthropic"))
    client = client_class(base_url=url + "/v1" * is_openai, api_key="test", max_retries=0, http_client=http)
    create = (client.chat.completions if is_openai else client.messages).create
    body = {**wedged("chat" if is_openai else "anthropic"), "max_tokens": 9, "stream": stream}

    async def awaited():
        async with client:
            reply = await create(**body)
            return [piece async for piece in reply] if stream else [reply]

    if is_async:
        return "".join(map(text_of, asyncio.run(awaited())))
    with client:
        return "".join(map(text_of, create(**body) if stream else [create(**body)]))


@pytest.mark.parametrize("door", ["transport", "proxy"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_the_sdk_carries_on(name, is_async, stream, door, provider, proxy):
    sdk = pytest.importorskip(name, reason=f"{name} is not installed (the extra `judges`)")
    with pytest.raises(sdk.BadRequestError):
        ask(sdk, provider.url, is_async, stream)
    if door == "proxy":
        assert ask(sdk, proxy(provider.url), is_async, stream) == ANSWER
    else:
        transport = (convdoctor.AsyncHealingTransport if is_async else convdoctor.HealingTransport)()
        assert ask(sdk, provider.url, is_async, stream, transport) == ANSWER
    assert len(provider.seen) == 3
    assert lost_from(provider.seen[-1].body, ["question 1.", "argument 1.", "output 2."]) == []


@pytest.mark.parametrize("stream", [False, True])
def test_llama_server_rejects_it_without_the_proxy(stream, llama, proxy):
    body = {**sound(), "max_tokens": 2, "stream": stream}
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"bed": "argu'
    assert httpx.post(f"{llama}/v1/chat/completions", json=body, timeout=60).status_code == 500
    reply = httpx.post(f"{proxy(llama)}/v1/chat/completions", json=body, timeout=60)
    assert reply.status_code == 200 and '"choices"' in reply.text
