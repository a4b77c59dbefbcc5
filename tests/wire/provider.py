"""A test provider that streams, on the loopback interface. It imports nothing from convdoctor."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import zstandard

from tests.helpers.judge import objections

VAGUE = "The request could not be processed."
_MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
_EVENTS = {
    "/messages": [
        {"type": "message_start", "message": {**_MESSAGE, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Fine."}},
        {"type": "message_stop"},
    ],
    "/completions": [{"choices": [{"index": 0, "delta": {"content": "Fine."}}]}],
}
_WHOLE = {
    "/messages": {**_MESSAGE, "content": [{"type": "text", "text": "Fine."}]},
    "/completions": {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Fine."}}]},
}


class Seen(NamedTuple):
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def refusal(message=VAGUE, status=400, **headers):
    return status, [json.dumps({"error": {"type": "invalid_request_error", "message": message}}).encode()], headers


def by_judge(seen):
    return refusal() if objections(seen.body.get("request", seen.body)) else None


class Provider(ThreadingHTTPServer):
    """`rule` returns None to accept a request, or a status, the chunks of a body, and headers."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.rule, self.seen, self.url = by_judge, [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def use(self, rule):
        self.rule, self.seen = rule, []


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        unpack = {"gzip": gzip.decompress, "zstd": zstandard.decompress}.get(
            self.headers.get("content-encoding"), bytes
        )
        seen = Seen(self.path, {name.lower(): value for name, value in self.headers.items()}, unpack(raw))
        self.server.seen.append(seen)
        status, chunks, headers = self.server.rule(seen) or _accepted(seen)
        self.send_response(status)
        for name, value in {"content_type": "application/json", "transfer_encoding": "chunked", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *_):
        pass


def _accepted(seen):
    kind = "/messages" if "/messages" in seen.path else "/completions"
    if b'"stream":true' not in seen.raw.replace(b" ", b""):
        return 200, [json.dumps(_WHOLE[kind]).encode()], {}
    events = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in _EVENTS[kind]]
    return 200, [event.encode() for event in events], {"content_type": "text/event-stream"}
