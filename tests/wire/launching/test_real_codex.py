"""The real Codex uses HTTP under `run`, and so is healed, although its provider accepts WebSockets."""

import base64
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tests.wire.launching.real import real_program, start

CONFIG = """\
model = "gpt-5.1-codex"
check_for_update_on_startup = false
{provider}
[analytics]
enabled = false
[features]
plugins = false
apps = false
enable_request_compression = false
[model_providers.own]
name = "own"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "OWN_KEY"
supports_websockets = true
"""
BAD_CALL = {"type": "function_call", "call_id": "call_1", "name": "no such tool", "arguments": "{}"}
COMPLAINT = "Invalid 'input[3].name': string does not match pattern. Expected a string that matches the pattern."


def chatgpt():
    claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}, "exp": 4 * 10**9}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.eA"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "invented", "account_id": "a"}
    return {"OPENAI_API_KEY": None, "tokens": tokens, "last_refresh": "2999-01-01T00:00:00Z"}


class Provider:
    """Answers over both transports. Once `is_strict`, it rejects the call that it has made itself."""

    def __init__(self):
        self.transports, self.is_strict, self.script = [], False, [BAD_CALL]

    def events(self, request):
        text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ALL DONE"}]}
        items = [] if request.get("generate") is False else [self.script.pop() if self.script else text]
        usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
        return [
            {"type": "response.created", "response": {"id": "resp_1"}},
            *({"type": "response.output_item.done", "output_index": 0, "item": item} for item in items),
            {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}},
        ]

    async def over_websocket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.transports.append("websocket")
        async for message in socket:
            for event in self.events(message.json()):
                await socket.send_json(event)
        return socket

    async def over_http(self, request):
        self.transports.append("http")
        body = await request.json()
        if self.is_strict and any(item.get("name") == BAD_CALL["name"] for item in body["input"]):
            return web.json_response({"error": {"type": "invalid_request_error", "message": COMPLAINT}}, status=400)
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in self.events(body))
        return web.Response(text=text, content_type="text/event-stream")

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.add_routes([web.get("/v1/responses", self.over_websocket), web.post("/v1/responses", self.over_http)])
        runner = web.AppRunner(app, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield self
        await runner.cleanup()


@pytest.fixture
def provider():
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Provider().serving()) as provider:
        yield provider


def recorded_providers(home):
    records = (json.loads(line) for file in home.glob(".codex/sessions/**/*.jsonl") for line in file.open("rb"))
    return [record["payload"]["model_provider"] for record in records if record["type"] == "session_meta"]


@pytest.mark.parametrize(
    ("version", "sign_in"),
    [("0.177.3", "key"), ("0.177.3", "chatgpt"), ("0.177.3", "own"), ("0.80.0", "key"), ("0.80.0", "own")],
)
def test_a_thread_that_began_alone_is_resumed_over_http_and_healed(provider, write, home, version, sign_in):
    codex = [real_program(f"codex-{version}", "codex"), "exec", "--skip-git-repo-check"]
    variables, options, name = {"OWN_KEY": "invented"}, [], "own" if sign_in == "own" else "openai"
    lines = [f'model_provider = "{name}"', f'chatgpt_base_url = "{provider.url}/backend-api"']
    if (version, name) == ("0.80.0", "openai"):
        variables["OPENAI_BASE_URL"], options = f"{provider.url}/v1", ["--upstream", provider.url]
    else:
        lines.append(f'openai_base_url = "{provider.url}/v1"')
    write(".codex/config.toml", CONFIG.format(provider="\n".join(lines), url=provider.url))
    write(".codex/auth.json", chatgpt() if sign_in == "chatgpt" else {"OPENAI_API_KEY": "invented"})

    done = start([*codex, "Begin."], home, provider.url, variables)
    assert "ALL DONE" in done.stdout, done.stderr
    assert set(provider.transports) == {"http" if version == "0.80.0" else "websocket"}

    provider.transports, provider.is_strict = [], True
    done = start([*codex, "resume", "--last", "Go on."], home, provider.url, variables, options)
    assert "ALL DONE" in done.stdout and "convdoctor:" in done.stderr, done.stderr
    assert provider.transports == ["http", "http"]

    # A thread is listed only under the provider that it records, so one that begins under `run` must record the same.
    assert "ALL DONE" in start([*codex, "Begin again."], home, provider.url, variables, options).stdout
    assert recorded_providers(home) == [name, name]
    assert not any(b"127.0.0.1" in file.read_bytes() for file in home.glob(".codex/sessions/**/*.jsonl"))
