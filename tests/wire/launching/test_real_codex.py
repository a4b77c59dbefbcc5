"""The real Codex uses HTTP under `run`, and so is healed, although its provider accepts WebSockets."""

import base64
import json

import pytest

from tests.provider import NOT_FOUND, Provider, Reply, call
from tests.provider.raw import over_websocket
from tests.provider.replies import write_responses
from tests.provider.verdicts import new_secret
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
BAD_NAME = "no such tool"
COMPLAINT = "Invalid 'input[3].name': string does not match pattern. Expected a string that matches the pattern."


def chatgpt():
    claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}, "exp": 4 * 10**9}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.eA"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "invented", "account_id": "a"}
    return {"OPENAI_API_KEY": None, "tokens": tokens, "last_refresh": "2999-01-01T00:00:00Z"}


class TwoTransports(Provider):
    """Answers over HTTP and WebSockets. Its first reply is a call with a bad name."""

    def __init__(self):
        super().__init__(self._judge, any_path=True)
        self.transports, self.is_strict = [], False
        self.replies = [Reply(calls=[call("call_1", BAD_NAME)])]

    def _next(self):
        return self.replies.pop() if self.replies else Reply("ALL DONE")

    def _judge(self, request):
        if request.dialect != "responses":
            return NOT_FOUND
        if request.method == "GET":
            self.transports.append("websocket")
            return over_websocket(self._events_for)
        self.transports.append("http")
        return COMPLAINT if self.is_strict and any(i.get("name") == BAD_NAME for i in request.history) else self._next()

    def _events_for(self, message):
        reply = Reply() if message.get("generate") is False else self._next()  # it warms the connection up first
        _, events = write_responses(message["model"], reply, new_secret)
        return events


@pytest.fixture
def provider():
    with TwoTransports() as provider:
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
