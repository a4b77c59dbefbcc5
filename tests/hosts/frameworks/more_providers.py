"""The loopback provider, speaking Anthropic's Messages, Bedrock's Converse and streamed Chat Completions too."""

import json
from base64 import b64decode
from http.server import BaseHTTPRequestHandler

from tests.helpers import judge
from tests.hosts.frameworks.provider import Provider


class AnyDialectProvider(Provider):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.root = self.url.removesuffix("/v1")

    def reply_to(self, path, request):
        """The status, and a body or a list of events."""
        if path.endswith("/chat/completions"):
            status, reply = self.answer(request)
            return status, _chat_events(reply) if status == 200 and request.get("stream") else reply
        self.requests.append(request)
        if objections := "; ".join([*judge.objections(request), *_empty_results(request)]):
            error = {"type": "invalid_request_error", "message": objections}
            return 400, {"type": "error", "error": error, "message": objections}
        calls, number = self.script.pop(0) if self.script else (), next(self.numbers)
        if path.endswith("/converse"):
            return 200, _converse(number, calls)
        message = _message(request["model"], number, calls)
        return 200, _message_events(message) if request.get("stream") else message


def _empty_results(request):
    for block in (
        b for message in request["messages"] if isinstance(message["content"], list) for b in message["content"]
    ):
        if {"text": ""} in block.get("toolResult", {}).get("content", ()):
            yield "text content blocks must be non-empty"
        pdf = block.get("document", {}).get("source", {}).get("bytes")
        if pdf and b"%%EOF" not in b64decode(pdf):
            yield "The PDF specified was not valid."
        if block.get("is_error") and not block.get("content"):
            yield "content cannot be empty if `is_error` is true"


def _converse(number, calls):
    blocks = [{"toolUse": {"toolUseId": id, "name": name, "input": json.loads(text)}} for id, name, text in calls]
    return {
        "output": {"message": {"role": "assistant", "content": blocks or [{"text": f"Reply {number}."}]}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        "metrics": {"latencyMs": 1},
    }


def _message(model, number, calls):
    blocks = [{"type": "tool_use", "id": id, "name": name, "input": json.loads(text)} for id, name, text in calls]
    return {
        "id": f"msg_{number}", "type": "message", "role": "assistant", "model": model,
        "content": blocks or [{"type": "text", "text": f"Reply {number}."}],
        "stop_reason": "tool_use" if calls else "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1},
    }  # fmt: skip


def _message_events(message):
    events = [{"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start, delta = (
                {**block, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    end = {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    return [*events, end, {"type": "message_stop"}]


def _chat_events(reply):
    (choice,) = reply["choices"]
    delta = choice["message"]
    for index, call in enumerate(delta.get("tool_calls", ())):
        call["index"] = index
    choices = [{"index": 0, "delta": delta}, {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]
    return [{**reply, "object": "chat.completion.chunk", "choices": [each]} for each in choices]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"object": "list", "data": [{"id": "gpt-4.1", "object": "model", "owned_by": "openai"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(*self.server.reply_to(self.path.partition("?")[0], request))

    def _send(self, status, reply):
        kind, text = "application/json", json.dumps(reply)
        if isinstance(reply, list):
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in reply]
            kind = "text/event-stream"
            text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, reply, strict=True))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        if status == 400:
            self.send_header("x-amzn-ErrorType", "ValidationException")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
