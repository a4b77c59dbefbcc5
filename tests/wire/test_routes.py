"""The routes that carry one of the five dialects in another place, and those that cannot be read."""

import asyncio
import gzip
import json
import subprocess
import sys
from base64 import b64encode

import httpx
import pytest

import convdoctor
from tests.helpers.cases import ROOT, lost_from
from tests.provider import Response, rejection
from tests.provider.routes import on_any_route, unwrapped
from tests.wire.histories import sound, wedged

VERTEX = "/v1/projects/p/locations/global/publishers"


def without_model(body):
    return {key: value for key, value in body.items() if key not in ("model", "modelId")}


def for_claude(body):
    return {"anthropic_version": "bedrock-2023-05-31", **without_model(body)}


def encoded(body):
    return {"input": {"invokeModel": {"body": b64encode(json.dumps(body).encode()).decode()}}}


ROUTES = [
    ("/v1/messages/count_tokens?beta=true", "anthropic", dict),
    (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", "anthropic", dict),
    ("/v1/responses/input_tokens", "responses", dict),
    ("/v1/responses/compact", "responses", dict),
    ("/v1/chat/completions/input_tokens", "chat", dict),
    ("/v1/tokenizers/estimate-token-count", "chat", dict),
    ("/v1beta/models/garden-1:countTokens", "gemini", dict),
    ("/v1beta/models/garden-1:countTokens", "gemini", lambda body: {"generateContentRequest": body}),
    ("/v1internal:countTokens", "gemini", lambda body: {"request": body}),
    (f"{VERTEX}/google/models/garden-1:computeTokens", "gemini", dict),
    ("/model/garden-1/count-tokens", "bedrock", lambda body: {"input": {"converse": without_model(body)}}),
    ("/model/anthropic.claude-x/count-tokens", "bedrock", lambda body: {"input": {"converse": without_model(body)}}),
    ("/model/garden-1/count-tokens", "anthropic", lambda body: encoded(for_claude(body))),
    ("/v1/agents/completions", "chat", lambda body: {"agent_id": "ag_1", **without_model(body)}),
    (f"{VERTEX}/mistralai/models/garden-1:rawPredict", "chat", dict),
    ("/model/writer.palmyra-x5-v1%3A0/invoke", "chat", without_model),
    ("/model/us.amazon.nova-pro-v1%3A0/invoke-with-response-stream", "bedrock", without_model),
    ("/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aimported-model%2Fa/invoke", "chat", without_model),
    ("/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprovisioned-model%2Fa/invoke", "anthropic", for_claude),
]


@pytest.mark.parametrize(("path", "dialect", "wrap"), ROUTES)
def test_route_is_healed_and_its_cure_remembered(provider, client, path, dialect, wrap):
    provider.use(on_any_route)
    send = client()
    response = send(wrap(wedged(dialect)), path)
    assert (response.status_code, len(response.sent)) == (200, 2)
    assert response.headers["convdoctor-healed"] == "rules=missing-tool-result; lost=nothing"
    assert response.sent[-1].body.keys() == response.sent[0].body.keys()
    assert lost_from(unwrapped(response.sent[-1].body), ["question 1.", "argument 1.", "output 2."]) == []
    later = send(wrap(wedged(dialect, rounds=4)), path)
    assert (later.status_code, len(later.sent)) == (200, 1)
    untouched = send(wrap(sound(dialect)), path)
    assert [request.body for request in untouched.sent] == [wrap(sound(dialect))]


def test_encoded_request_is_compressed_again(provider, client):
    provider.use(on_any_route)
    body = gzip.compress(json.dumps(encoded(for_claude(wedged("anthropic")))).encode())
    assert client()(body, "/model/garden-1/count-tokens", **{"content-encoding": "gzip"}).json() == {"inputTokens": 9}


def test_cure_of_a_token_count_is_not_applied_to_the_model(provider, client):
    provider.use(lambda request: on_any_route(request) if "count" in request.path else None)
    send = client()
    assert send(wedged("anthropic"), "/v1/messages/count_tokens").status_code == 200
    assert [request.body for request in send(wedged("anthropic"), "anthropic").sent] == [wedged("anthropic")]


def test_agents_do_not_share_cures(provider, client):
    send, body = client(), without_model(wedged())
    assert len(send({**body, "agent_id": "ag_1"}, "/v1/agents/completions").sent) == 2
    assert len(send({**body, "agent_id": "ag_2"}, "/v1/agents/completions").sent) == 2


UNREAD_ROUTE = "passed on a rejection (HTTP 400), because it cannot read requests on the route that ends in /generate"


@pytest.mark.parametrize("door", ["proxy", "transport", "async transport"])
def test_rejection_on_an_unknown_route_is_reported_without_secrets(provider, proxy, home, caplog, door):
    provider.use(lambda request: rejection("private words"))
    path, body = "/key-SECRET/api/generate?key=SECRET", {"prompt": "private words"}
    if door == "proxy":
        response = httpx.post(proxy(provider.url, "--log", home / "log") + path, json=body)
        assert json.loads((home / "log").read_text())["event"] == "uncured"
        said = (home / "stderr").read_text().splitlines()
    elif door == "transport":
        response = httpx.Client(transport=convdoctor.HealingTransport()).post(provider.url + path, json=body)
    else:
        http = httpx.AsyncClient(transport=convdoctor.AsyncHealingTransport())
        response = asyncio.run(http.post(provider.url + path, json=body))
    if door != "proxy":
        said = [record.getMessage() for record in caplog.records if record.name == "convdoctor"]
    assert (response.status_code, len(provider.seen)) == (400, 1)
    assert said == [f"convdoctor: {UNREAD_ROUTE}"]


@pytest.mark.parametrize(
    ("method", "path", "status", "reason"),
    [
        ("POST", "/v1/sk-4f9a", 422, "it cannot read requests on that route"),
        ("POST", "/v1/models/m:batchPredict", 500, "it cannot read requests on the route that ends in :batchPredict"),
        ("POST", "/model/meta.llama3/invoke", 400, "it finds no list of messages in the request's body"),
        ("POST", "/model/meta.llama3/invoke", 200, None),
        ("POST", "/api/generate", 200, None),
        ("POST", "/api/generate", 401, None),
        ("POST", "/api/generate", 404, None),
        ("POST", "/api/generate", 429, None),
        ("POST", "/api/generate", 503, None),
        ("PATCH", "/api/generate", 400, None),
    ],
)
def test_only_a_possible_rejection_is_reported(provider, caplog, method, path, status, reason):
    provider.use(lambda request: Response(status, '{"message": "No."}'))
    httpx.Client(transport=convdoctor.HealingTransport()).request(method, provider.url + path, json={"prompt": "Hi"})
    assert [message.partition("because ")[2] for message in caplog.messages] == ([reason] if reason else [])
    assert len(provider.seen) == 1


def test_run_sums_up_the_rejections_that_it_could_not_read(provider, home, monkeypatch):
    provider.use(lambda request: rejection())
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    program = "import httpx, os; [httpx.post(os.environ['OPENAI_BASE_URL'] + '/generate', json={}) for _ in 'ab']"
    words = [sys.executable, "-m", "convdoctor", "run", "--upstream", provider.url, "--", sys.executable, "-c", program]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert f"convdoctor: {UNREAD_ROUTE}, 2 times" in " ".join(done.stderr.split())
