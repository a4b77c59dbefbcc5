"""The proxy's manners as an HTTP server."""

import json
import socket
import threading
from urllib.parse import urlsplit

import httpx
import pytest

from tests.helpers.command import convdoctor
from tests.provider import Response, rejection, vaguely
from tests.provider.raw import hang_up
from tests.replaying.histories import write
from tests.wire.histories import PATHS, sound, wedged

CHAT = PATHS["chat"]
STREAM = {"content-type": "text/event-stream"}
AWS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "invented", "AWS_REGION": "eu-west-1"}


def test_paths_queries_headers_and_redirects_pass_unchanged(provider, proxy):
    url = proxy(f"{provider.url}/base/?api-version=1")
    provider.use(lambda seen: Response(307, [b"{}"], {"location": "/elsewhere", "set-cookie": "a=b"}))
    replies = [httpx.get(f"{url}/v1/a%2Fb?q=%20x", headers={"x-api-key": "test"}) for _ in range(2)]
    assert [(reply.status_code, reply.headers["location"]) for reply in replies] == [(307, "/elsewhere")] * 2
    assert [seen.path for seen in provider.seen] == ["/base/v1/a%2Fb?api-version=1&q=%20x"] * 2
    assert provider.seen[1].headers["x-api-key"] == "test" and "cookie" not in provider.seen[1].headers


@pytest.mark.parametrize("headers", [{"origin": "https://page.example"}, {"host": "page.example"}])
def test_web_pages_are_declined(headers, provider, proxy):
    assert httpx.post(proxy(provider.url) + CHAT, json=sound(), headers=headers).status_code == 403
    assert provider.seen == []


def test_a_reply_streams_and_ends_when_the_client_leaves(provider, proxy):
    left = threading.Event()

    def endless():
        try:
            while not left.wait(0.02):
                yield b'data: {"choices": []}\n\n'
        finally:
            left.set()

    provider.use(lambda seen: Response(200, endless(), STREAM))
    with httpx.stream("POST", proxy(provider.url) + CHAT, json=sound()) as reply:
        assert next(reply.iter_lines()).startswith("data:") and not left.is_set()
    assert left.wait(20)


def test_broken_requests_and_replies_do_not_take_it_down(provider, proxy, home):
    def cut():
        yield b'data: {"choices": []}\n\n'
        raise ConnectionError

    url = proxy(provider.url)
    for garbage in (
        b"\0\xff question\r\n\r\n",
        b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{",
    ):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as raw:
            raw.sendall(garbage)
    provider.use(lambda seen: Response(200, cut(), STREAM))
    with pytest.raises(httpx.HTTPError):
        httpx.post(url + CHAT, json=sound())
    provider.use(lambda seen: hang_up)
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.post(f"{url}{CHAT}?key=invented", json=sound())
    provider.use(vaguely)
    assert httpx.post(url + CHAT, json=wedged()).status_code == 200
    assert (
        home / "stderr"
    ).read_text() == "convdoctor: cured missing-tool-result at message 5 (garden-1, HTTP 400), and lost nothing\n"


def test_the_log_has_rules_and_positions_and_no_content(provider, proxy, tmp_path):
    url = proxy(provider.url, "--log", log := tmp_path / "cures.jsonl")
    for _ in range(2):
        httpx.post(url + CHAT, json=wedged())
    provider.use(lambda seen: rejection("No question 0. is allowed"))
    httpx.post(url + CHAT, json=sound())
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert [event["event"] for event in events] == ["cured", "remembered", "uncured"]
    assert (
        events[0].items() >= {"rule": "missing-tool-result", "position": 5, "model": "garden-1", "status": 400}.items()
    )
    assert "question" not in log.read_text()


@pytest.mark.parametrize("words", [["--upstream", "nowhere"], ["--upstream", "http://127.0.0.1:1", "--provider", "x"]])
def test_a_bad_option_is_named(words):
    done = convdoctor("proxy", *words)
    assert done.returncode == 2 and words[-2] in done.stderr


def by_aws(seen):
    """botocore checks the signature against what arrived."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    names = seen.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    request = AWSRequest(
        "POST", f"http://{seen.headers['host']}{seen.path}", {n: seen.headers[n] for n in names}, seen.raw
    )
    request.context["timestamp"] = seen.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIDEXAMPLE", "invented"), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    if not seen.headers["authorization"].endswith(signature):
        return rejection("Signature mismatch", 403)
    return vaguely(seen) or Response(200, [b'{"output": {"message": {"role": "assistant", "content": []}}}'], {})


@pytest.mark.parametrize(("secret", "requests"), [("invented", 2), ("another", 0)])
def test_the_proxy_signs_anew_only_for_a_client_with_its_credentials(secret, requests, provider, proxy):
    session = pytest.importorskip("botocore.session", reason="botocore is not installed (the extra `aws`)")
    from botocore.exceptions import ClientError

    provider.use(by_aws)
    client = session.get_session().create_client(
        "bedrock-runtime", "eu-west-1", endpoint_url=proxy(provider.url, **AWS),
        aws_access_key_id="AKIDEXAMPLE", aws_secret_access_key=secret,
    )  # fmt: skip
    try:
        outcome = client.converse(**{**wedged("bedrock"), "modelId": "garden.one-v1:0"})["output"]["message"]["role"]
    except ClientError as error:
        outcome = error.response["ResponseMetadata"]["HTTPStatusCode"]
    assert (outcome, len(provider.seen)) == ("assistant" if requests else 403, requests)


def test_replay_signs_for_aws(provider, tmp_path):
    pytest.importorskip("botocore", reason="botocore is not installed (the extra `aws`)")
    provider.use(by_aws)
    variables = {**AWS, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.url}
    assert convdoctor("replay", write(tmp_path, sound("bedrock")), env=variables).returncode == 0
