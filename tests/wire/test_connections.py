"""Slow starts, WebSockets, HTTP/2, and stopping."""

import asyncio
import http.client
import json
import os
import shutil
import signal
import subprocess
import threading
import time

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

import convdoctor
from tests.helpers.streams import events
from tests.provider import Response, rejection, vaguely
from tests.wire.histories import PATHS, sound, wedged

CHAT = PATHS["chat"]
STREAM = {"content-type": "text/event-stream"}
CREATED = {"type": "response.created", "response": {"id": "r1"}}
ROLE = {"choices": [{"delta": {"role": "assistant"}}]}
OUTPUT = {"type": "response.output_text.delta", "delta": "Fine."}
REJECTION = {"type": "error", "error": {"type": "invalid_request_error", "message": "No"}}
unix = pytest.mark.skipif(os.name == "nt", reason="needs signals")


def waiting_for(released, first, then):
    yield events(first)
    assert released.wait(30)
    yield events(then)


def first_line_and_rest(url, body, released, is_transport):
    """The provider goes on only once the client has had the first line, so a door that holds it back would hang."""

    async def talk():
        transport = convdoctor.AsyncHealingTransport() if is_transport else None
        async with (
            httpx.AsyncClient(transport=transport, timeout=20) as client,
            client.stream("POST", url + PATHS["responses"], json=body) as response,
        ):
            lines = response.aiter_lines()
            first = await anext(lines)
            released.set()
            return [first, *[line async for line in lines if line]]

    return asyncio.run(talk())


@pytest.mark.parametrize("door", ["proxy", "transport"])
def test_a_rejection_after_the_preamble_was_passed_on_is_still_cured(door, provider, proxy):
    released = threading.Event()
    provider.use(
        lambda seen: Response(200, waiting_for(released, ROLE, REJECTION if vaguely(seen) else OUTPUT), STREAM)
    )
    url = proxy(provider.url) if door == "proxy" else provider.url
    lines = first_line_and_rest(url, wedged("responses"), released, door == "transport")
    assert [json.loads(line[5:]) for line in lines if line.startswith("data:")] == [ROLE, OUTPUT]
    assert ": Convdoctor-Healed: rules=missing-tool-result; lost=nothing" in lines


def test_a_response_that_has_given_its_id_keeps_it_and_the_next_request_is_cured(provider, proxy):
    released = threading.Event()
    provider.use(
        lambda seen: Response(200, waiting_for(released, CREATED, REJECTION if vaguely(seen) else OUTPUT), STREAM)
    )
    url = proxy(provider.url)
    for ending in (REJECTION, OUTPUT):
        lines = first_line_and_rest(url, wedged("responses"), released, False)
        assert [json.loads(line[5:]) for line in lines if line.startswith("data:")] == [CREATED, ending]


def test_a_late_rejection_without_a_cure_follows_its_own_preamble(provider, proxy):
    released = threading.Event()

    def rule(seen):
        return (
            Response(200, waiting_for(released, CREATED, REJECTION), STREAM)
            if vaguely(seen)
            else rejection("Wait", 429)
        )

    provider.use(rule)
    lines = first_line_and_rest(proxy(provider.url), wedged("responses"), released, False)
    assert [json.loads(line[5:]) for line in lines if line.startswith("data:")] == [CREATED, REJECTION]


def test_an_error_after_output_is_not_retried(client, provider):
    provider.use(lambda seen: Response(200, [events(CREATED, OUTPUT, REJECTION)], STREAM))
    response = client()(wedged("responses"), "responses")
    assert (response.content, len(response.sent)) == (events(CREATED, OUTPUT, REJECTION), 1)


@pytest.fixture
def websocket_server():
    def check_key(connection, request):
        if request.headers.get("authorization") != "Bearer test":
            return connection.respond(401, "Bad key\n")
        return None

    def echo(connection):
        connection.send(connection.request.path)
        for message in connection:
            if message == "close":
                connection.close(4001, "As asked")
            else:
                connection.send(message)

    with serve(echo, "127.0.0.1", 0, process_request=check_key, subprotocols=["realtime"], max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


def websocket_session(url):
    address, seen = url.replace("http", "ws") + "/v1/realtime?model=m", []
    with pytest.raises(InvalidStatus) as declined:
        connect(address, subprotocols=["realtime"], proxy=None)
    seen += [declined.value.response.status_code, bytes(declined.value.response.body)]
    headers = {"authorization": "Bearer test"}
    with connect(
        address, subprotocols=["other", "realtime"], additional_headers=headers, max_size=None, proxy=None
    ) as socket:
        seen += [socket.subprotocol, socket.recv(20), socket.ping().wait(20)]
        for message in ("é", b"\0\xff", "x" * 5_000_000):
            socket.send(message)
            seen.append(socket.recv(20) == message)
        socket.send("close")
        with pytest.raises(ConnectionClosedError) as closed:
            socket.recv(20)
    return [*seen, closed.value.rcvd.code, closed.value.rcvd.reason]


def test_a_websocket_is_the_same_through_the_proxy(websocket_server, proxy):
    assert websocket_session(proxy(websocket_server)) == websocket_session(websocket_server)


HTTP2_CLIENT = """
const session = require("node:http2").connect(process.argv[1]);
const body = require("node:fs").readFileSync(0);
let open = 3;
for (let n = 0; n < 3; n++) {
  const request = session.request({":method": "POST", ":path": "/model/garden-1/converse"});
  let size = 0, status;
  request.on("response", headers => { status = headers[":status"]; if (!--open) session.close(); });
  request.on("data", chunk => { size += chunk.length; });
  request.on("end", () => console.log(status, size));
  request.end(body);
}
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_a_client_that_speaks_http2_is_healed(provider, proxy):
    reply = json.dumps({"output": "x" * 3_000_000}).encode()
    provider.use(lambda seen: vaguely(seen) or Response(200, [reply], {}))
    body = wedged("bedrock")
    body["messages"][0]["content"][0]["text"] *= 300_000
    words = ["node", "-e", HTTP2_CLIENT, proxy(provider.url)]
    done = subprocess.run(words, input=json.dumps(body), capture_output=True, text=True, timeout=120)
    assert done.stdout == f"200 {len(reply)}\n" * 3, done.stderr


@unix
def test_sigterm_refuses_new_clients_and_lets_open_replies_finish(provider, proxy):
    released = threading.Event()
    provider.use(lambda seen: Response(200, waiting_for(released, OUTPUT, {"type": "done"}), STREAM))
    url = proxy(provider.url)
    with httpx.stream("POST", url + CHAT, json=sound(), timeout=30) as response:
        proxy.processes[0].send_signal(signal.SIGTERM)
        with pytest.raises(httpx.ConnectError):
            for _ in range(200):
                httpx.get(url, headers={"origin": "null"})
                time.sleep(0.05)
        released.set()
        assert response.read().endswith(events({"type": "done"}))
    assert proxy.processes[0].wait(20) == 0


@unix
def test_sigterm_serves_the_clients_that_have_connected_but_are_not_yet_accepted(provider, proxy):
    address, (process,) = proxy(provider.url).removeprefix("http://"), proxy.processes
    process.send_signal(signal.SIGSTOP)
    clients = [http.client.HTTPConnection(address, timeout=30) for _ in range(5)]
    for client in clients:
        client.request("POST", CHAT, json.dumps(sound()))
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGCONT)
    assert [client.getresponse().status for client in clients] == [200] * 5
    for client in clients:
        client.close()
    assert process.wait(20) == 0


@unix
def test_a_reply_that_outlasts_the_drain_is_cut_and_counted(provider, proxy, home):
    provider.use(lambda seen: Response(200, waiting_for(threading.Event(), OUTPUT, OUTPUT), STREAM))
    with httpx.stream("POST", proxy(provider.url, "--drain", 0.2) + CHAT, json=sound(), timeout=30) as response:
        proxy.processes[0].send_signal(signal.SIGTERM)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert proxy.processes[0].wait(20) == 0 and "cut 1 open request" in (home / "stderr").read_text()


def test_an_upstream_that_cannot_be_reached_is_named_without_the_query(provider, proxy):
    provider.close()
    response = httpx.post(f"{proxy(provider.url)}{CHAT}?key=invented", json=sound())
    assert response.status_code == 502 and provider.url in response.text and "invented" not in response.text


def test_rejected_requests_are_saved_only_for_their_owner(provider, proxy, tmp_path):
    url = proxy(provider.url, "--save-rejected", tmp_path / "rejected")
    for body in (sound(), wedged()):
        httpx.post(url + CHAT, json=body)
    (saved,) = (tmp_path / "rejected").iterdir()
    assert json.loads(saved.read_bytes()) == wedged()
    assert os.name == "nt" or saved.stat().st_mode & 0o077 == 0
