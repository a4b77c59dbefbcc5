"""A provider that writes to its socket exactly what a seeded script says. It imports nothing from convdoctor."""

import gzip
import json
import random
import re
import socketserver
import threading
import time
from http.client import parse_headers

from tests.helpers.streams import aws_frame, events

BEHAVIOURS = [
    "whole",
    "compressed",
    "slow",
    "keep-alives",
    "cut",
    "cut at once",
    "hang up",
    "error",
    "late error",
    "closes",
]
STATUSES = [400, 401, 402, 403, 404, 408, 409, 413, 422, 429, 500, 502, 503, 504, 529]
ERRORS = [
    "The request could not be processed.",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "temperature: must be at most 1",
    "Your prompt was flagged as potentially violating our usage policy.",
    "Rate limit reached",
    "Incorrect API key provided",
    "Overloaded",
]
_MESSAGE = {
    "id": "m1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}


def _stream_of(path, words):
    """The events that open a reply, and those that follow."""
    if "converse" in path:
        deltas = [
            aws_frame("event", "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": w}}) for w in words
        ]
        return [aws_frame("event", "messageStart", {"role": "assistant"})], deltas
    if "messages" in path:
        start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        deltas = [
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}} for w in words
        ]
        opening = [{"type": "message_start", "message": {**_MESSAGE, "content": []}}, {"type": "ping"}]
        return list(map(events, opening)), list(map(events, [start, *deltas, {"type": "message_stop"}]))
    chunks = [
        {"id": "c", "choices": [{"index": 0, "delta": d}]}
        for d in ({"role": "assistant"}, *({"content": w} for w in words))
    ]
    return [events(chunks[0])], [*map(events, chunks[1:]), b"data: [DONE]\n\n"]


def _whole_of(path, text):
    if "converse" in path:
        return {"output": {"message": {"role": "assistant", "content": [{"text": text}]}}, "stopReason": "end_turn"}
    if "messages" in path:
        return {**_MESSAGE, "content": [{"type": "text", "text": text}]}
    return {"id": "c", "choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}


class ScriptedProvider(socketserver.ThreadingTCPServer):
    """A request that says `script N` always gets the same response. `bodies` holds what arrived, by N."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_address[1]}", {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        while line := self.rfile.readline():
            headers = parse_headers(self.rfile)
            body = self.rfile.read(int(headers["content-length"]))
            number = int(re.search(rb"script (\d+)", body)[1])
            self.server.bodies.setdefault(number, set()).add(body)
            # An honest server says so when it closes, and then the client does not reuse the connection.
            self.will_close = "close" in headers.get("connection", "")
            if not self.respond(line.split()[1].decode(), body, number) or self.will_close:
                return

    def head(self, status, content_type, *more):
        lines = [f"HTTP/1.1 {status} Status", f"content-type: {content_type}", "x-request-id: r7", *more]
        lines += ["connection: close"] if self.will_close else []
        self.wfile.write("\r\n".join([*lines, "transfer-encoding: chunked", "", ""]).encode())

    def chunks(self, pieces, pause=0.0):
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(pause)

    def respond(self, path, body, number):
        """Returns whether the connection stays open."""
        draw, behaviour = random.Random(number), BEHAVIOURS[number % len(BEHAVIOURS)]
        words = [f"word{draw.randrange(99)} " for _ in range(draw.randint(2, 6))]
        error = {"type": "error", "message": draw.choice(ERRORS), "error": {"message": draw.choice(ERRORS)}}
        is_aws, is_stream = "converse" in path, "stream" in path or bool(json.loads(body).get("stream"))
        if behaviour == "hang up":
            return False
        if behaviour == "error":
            self.head(STATUSES[number // len(BEHAVIOURS) % len(STATUSES)], "application/json", "retry-after: 7")
            self.chunks([json.dumps(error).encode(), b""])
            return True
        whole = json.dumps(_whole_of(path, "".join(words))).encode()
        opening, output = _stream_of(path, words) if is_stream else ([], [whole[:20], whole[20:]])
        kind = (
            "application/json"
            if not is_stream
            else "application/vnd.amazon.eventstream"
            if is_aws
            else "text/event-stream"
        )
        if behaviour == "compressed" and not is_aws:
            self.head(200, kind, "content-encoding: gzip")
            self.chunks([gzip.compress(b"".join([*opening, *output])), b""])
            return True
        self.head(200, kind)
        self.chunks(opening)
        if behaviour == "keep-alives" and not (is_aws and is_stream):
            self.chunks([b": waiting\n\n" if is_stream else b"\n"] * 12, 0.2)
        if behaviour in ("cut", "cut at once"):
            self.chunks(output[: 1 if behaviour == "cut" else 0], 0.05)
            return False
        if behaviour == "late error" and is_stream:
            failure = aws_frame("exception", "validationException", error) if is_aws else events(error)
            output = [*output[: draw.randint(0, 2)], failure]
        self.chunks([*output, b""], 0.05 if behaviour == "slow" else 0)
        return behaviour != "closes"
