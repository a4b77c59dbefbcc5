"""Telling a rejected history from bad settings and from no verdict at all."""

import json
import socket
import threading
from email.utils import formatdate
from time import time

import pytest

from tests.provider import Response, by_judge, rejecting, rejection
from tests.provider.raw import cut_short, hang_up
from tests.replaying.histories import DIALECTS, request, write


def error(status, message, **more):
    return Response(status, json.dumps({"error": {"message": message, **more}}))


NO_VERDICT = {
    "wrong key": (error(401, "Incorrect API key provided"), 2, "credentials"),
    "forbidden": (Response(403, '{"Message": "Authentication failed"}'), 2, "credentials"),
    "Gemini's wrong key": (error(400, "API key not valid. Please pass a valid API key."), 1, "credentials"),
    "no quota": (error(429, "You exceeded your current quota", code="insufficient_quota"), 1, "credit"),
    "rate limit": (error(429, "Slow down"), 4, "rate limit"),
    "rate limit as a 413": (error(413, "Request too large for model", code="rate_limit_exceeded"), 4, "rate limit"),
    "overloaded": (error(529, "Overloaded", type="overloaded_error"), 4, "overloaded"),
    "outage": (error(500, "Internal server error"), 4, "failing"),
    "outage in odd words": (error(500, "The gnomes are on strike"), 8, "failing"),
    "proxy's page": (Response(502, "<html><h1>Bad Gateway</h1></html>"), 4, "web page"),
    "proxy's 400": (Response(400, "<!DOCTYPE html><title>Bad Request</title>"), 1, "web page"),
    "login page": (Response(200, "<html>Sign in</html>"), 1, "web page"),
    "cut body": (Response(200, '{"choices": ['), 4, "cut"),
    "cut stream": (Response(200, 'data: {"choices": [{"delta": {"content": "O"}}]}\n\n'), 4, "cut"),
    "error in a stream": (
        Response(200, 'event: error\ndata: {"error": {"type": "overloaded_error"}}\n\n'),
        4,
        "overloaded",
    ),
    "error in a 200": (Response(200, '{"error": {"code": 502, "message": "Upstream is down"}}'), 4, "failing"),
    "not a model": (Response(200, '{"status": "up"}'), 1, "not a model"),
    "hung up": (Response(0, ""), 4, "cut"),
    "no such model": (error(404, "The model does not exist"), 2, "does not know that address or model"),
}
BROKEN_OFF = {"cut body": cut_short('{"choices": ['), "hung up": hang_up}
"""How the server sends those cases of which the client gets only a part."""


@pytest.mark.parametrize("case", NO_VERDICT)
def test_no_verdict(case, tmp_path, provider, replay, run):
    raw, requests, reason = NO_VERDICT[case]
    body, server = request("chat", 2), provider(lambda seen: BROKEN_OFF.get(case, raw))
    report = replay(write(tmp_path, body), server, "--bisect")
    assert (report.exit, report.outcome, report.body, report.culprits) == (2, "inconclusive", raw.body, [])
    assert (report.status, report.requests) == (raw.status or None, requests)
    assert reason in report.message

    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"bed": '
    store = write(tmp_path, body)
    before = store.read_bytes()
    done = run("repair", "--replay", "--base-url", server.url, store)
    assert (done.status, store.read_bytes()) == (2, before)
    assert "Nothing was written" in done.err and raw.body.strip() in done.out


def test_a_time_out(tmp_path, provider, replay):
    server = provider(lambda seen: server.closing.wait() and hang_up)
    report = replay(write(tmp_path, request("chat", 1)), server, "--timeout", 0.05)
    assert (report.exit, report.status) == (2, None)
    assert "--timeout" in report.message


def test_a_server_that_has_stopped(tmp_path, provider, replay):
    server = provider()
    server.close()
    report = replay(write(tmp_path, request("chat", 1)), server)
    assert (report.exit, report.status) == (2, None)
    assert "cannot be reached" in report.message


def test_a_redirect_is_not_followed(tmp_path, provider, replay):
    elsewhere = provider()
    server = provider(lambda seen: Response(307, "", {"location": elsewhere.url + seen.path}))
    assert (replay(write(tmp_path, request("chat", 1)), server).exit, elsewhere.seen) == (2, [])


@pytest.mark.parametrize(
    ("raw", "seconds"),
    [
        (Response(429, "{}", {"retry-after": "7"}), 7),
        (Response(429, "{}", {"retry-after-ms": "250", "retry-after": "1"}), 0.25),
        (Response(429, '{"error": {"details": [{"retryDelay": "22s"}]}}'), 22),
        (Response(503, "{}", {"retry-after": formatdate(time() - 60, usegmt=True)}), 0),
        (Response(503, "{}", {"retry-after": "soon"}), 0.5),
    ],
)
def test_a_passing_failure_is_retried_when_the_server_says(raw, seconds, tmp_path, provider, replay, pauses):
    server = provider(lambda seen: raw if len(server.seen) == 1 else None)
    report = replay(write(tmp_path, request("chat", 1)), server)
    assert (report.exit, report.requests, pauses) == (0, 2, [seconds])


def test_a_long_wait_is_reported_instead(tmp_path, provider, replay, pauses):
    report = replay(write(tmp_path, request("chat", 1)), provider(lambda _: Response(429, "", {"retry-after": 3600})))
    assert (report.exit, pauses) == (2, [])
    assert "3,600 s" in report.message


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialects_error_is_shown_whole(dialect, tmp_path, provider, replay, run):
    message = "It was refused. " * 2000 + "The end."
    store, server = write(tmp_path, request(dialect, 2)), provider(lambda s: "output 1." in s.text and message)
    report = replay(store, server)
    assert (report.exit, report.status, report.cause, report.requests) == (1, 400, "history", 2)
    assert json.loads(report.body) == json.loads(rejection(message, dialect=dialect).body)
    assert report.body in run("replay", store, "--base-url", server.url).out


def test_a_body_cannot_act_on_the_terminal(tmp_path, provider, run):
    server = provider(lambda seen: Response(400, "\x1b[2Jgone"))
    done = run("replay", write(tmp_path, request("chat", 1)), "--base-url", server.url)
    assert "\x1b" not in done.text and r"\x1b[2Jgone" in done.out


def test_an_accepted_store_is_called_sound(tmp_path, provider, run):
    server = provider()
    done = run("replay", write(tmp_path, request("chat", 2)), "--base-url", server.url, "--bisect")
    assert (done.status, len(server.seen)) == (0, 1)
    assert "the store is sound" in done.out and "must be sending something else" in done.out


def test_a_damaged_store_is_not_called_sound(tmp_path, provider, replay):
    lines = [json.dumps(message) for message in request("chat", 2)["messages"]]
    store = tmp_path / "chat.jsonl"
    store.write_text("\n".join([*lines[:4], lines[4][:-9], *lines[4:]]))
    report = replay(store, provider())
    assert report.outcome == "accepted" and "damaged" in report.message and "sound" not in report.message


def test_the_history_is_not_blamed_if_one_message_fails_too(tmp_path, provider, replay, run):
    store, server = write(tmp_path, {**request("chat", 3), "top_k": 0}), provider(rejecting("top_k"))
    report = replay(store, server, "--bisect")
    assert (report.exit, report.cause, report.culprits, report.requests) == (1, "settings", [], 2)
    assert len(server.seen[1].history) == 1
    done = run("repair", "--replay", "--base-url", server.url, store)
    assert done.status == 2 and "not in the history" in done.err


def test_an_error_that_names_a_rule_leads_to_the_record(tmp_path, provider, replay):
    body = request("chat", 3)
    body["messages"][5]["tool_calls"][0]["function"]["arguments"] = '{"bed": '
    server = provider()
    refusal = error(500, "Failed to parse tool call arguments as JSON: unexpected end of input")
    server.rule = lambda seen: refusal if by_judge(seen) else None
    report = replay(write(tmp_path, body), server)
    assert (report.exit, report.rule, report.requests) == (1, "invalid-tool-arguments", 2)
    assert [culprit["pointer"] for culprit in report.culprits] == ["/messages/5/tool_calls/0"]


@pytest.mark.parametrize(
    ("raw", "outcome"),
    [
        (Response(200, 'data: {"choices": []}\n\ndata: [DONE]\n\n'), "accepted"),
        (error(400, "Could not finish the message because max_tokens or model output limit was reached."), "accepted"),
        (Response(200, '{"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": {}}'), "rejected"),
        (Response(200, 'data: {"error": {"code": 400, "message": "No."}}\n\ndata: [DONE]\n\n'), "rejected"),
        (Response(422, '{"detail": [{"loc": ["body", "messages", 1], "msg": "No."}]}'), "rejected"),
    ],
)
def test_the_status_is_not_the_whole_verdict(raw, outcome, tmp_path, provider, replay):
    server = provider(lambda seen: raw if "output" in seen.text else None)
    assert replay(write(tmp_path, request("chat", 1)), server).outcome == outcome


def test_a_server_that_forbids_a_retry_gets_none(tmp_path, provider, replay):
    server = provider(lambda seen: Response(503, '{"error": "Overloaded"}', {"x-should-retry": "false"}))
    assert replay(write(tmp_path, request("chat", 1)), server).requests == 1


def test_the_timeout_covers_headers_that_drip(tmp_path, run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        over = threading.Event()

        def drip():
            with server.accept()[0] as client:
                while not over.wait(0.05):
                    client.sendall(b"HTTP/1.1 102 Processing\r\n\r\n")

        threading.Thread(target=drip, daemon=True).start()
        url, store = f"http://127.0.0.1:{server.getsockname()[1]}", write(tmp_path, request("chat", 1))
        done = run("replay", store, "--base-url", url, "--timeout", "0.2", "--max-requests", "1")
        over.set()
    assert done.status == 2 and "no reply came within" in done.text
