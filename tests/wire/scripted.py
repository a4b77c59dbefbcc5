"""Seeded scripts that say exactly what the test provider writes to its socket. It imports nothing from convdoctor."""

import gzip
import json
import random
import re
import time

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


def by_script(request):
    """A rule for the test provider. A request that says `script N` always gets the same bytes in answer."""

    def answer(handler):
        # An honest server says so when it closes, and then the client does not reuse the connection.
        will_close = "close" in request.headers.get("connection", "")
        stays_open = _Writer(handler.wfile, will_close).respond(request.path, request.raw, script_number(request))
        handler.close_connection = will_close or not stays_open

    return answer


def script_number(request):
    return int(re.search(rb"script (\d+)", request.raw)[1])


class _Writer:
    def __init__(self, wfile, will_close):
        self.wfile, self.will_close = wfile, will_close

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
