"""A strict provider on loopback, for real agents: Messages and Chat Completions. It imports nothing from convdoctor."""

import base64
import io
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from tests.helpers import judge


class ScriptedProvider(ThreadingHTTPServer):
    """`script` holds the next replies: a text, or a list of calls as (id, name, arguments as text)."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests = [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Agents are killed in mid-request."""


def objections(request, is_anthropic):
    found = judge.objections(request)
    for message in request["messages"]:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        blocks = blocks + [inner for b in blocks if isinstance(b.get("content"), list) for inner in b["content"]]
        names = [call["function"]["name"] for call in message.get("tool_calls") or []]
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        found += [f"{word} does not match the pattern" for word in names + ids if not re.fullmatch(r"[\w-]+", word)]
        if is_anthropic:
            found += ["text is blank" for block in blocks if block["type"] == "text" and not block["text"].strip()]
            found += filter(None, (_image_problem(block["source"]) for block in blocks if block["type"] == "image"))
    return found


def _image_problem(source):
    try:
        image = Image.open(io.BytesIO(base64.b64decode(source["data"])))
    except (OSError, ValueError):
        return "an image cannot be decoded"
    if image.get_format_mimetype() != source["media_type"]:
        return "an image is of another type"
    return "an image is too large" if max(image.size) > 8000 else None


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())


class _Handler(QuietHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_anthropic, reply = "/messages" in self.path, "A title"
        if request.get("tools"):  # without tools it asks for a title or a summary
            found = objections(request, is_anthropic)
            self.server.requests.append((request, found))
            if found:
                error = {"type": "invalid_request_error", "message": "; ".join(found)}
                return self.answer(400, "application/json", json.dumps({"type": "error", "error": error}))
            reply = self.server.script.pop(0) if self.server.script else "All done."
        text, calls = (reply, []) if isinstance(reply, str) else ("Working on it.", reply)
        whole, events = (_messages if is_anthropic else _chat)(request["model"], text, calls)
        if not request.get("stream"):
            return self.answer(200, "application/json", json.dumps(whole))
        lines = [(f"event: {e['type']}\n" if is_anthropic else "") + f"data: {json.dumps(e)}\n\n" for e in events]
        return self.answer(200, "text/event-stream", "".join(lines) + ("" if is_anthropic else "data: [DONE]\n\n"))


def _messages(model, text, calls):
    usage, reason = {"input_tokens": 9, "output_tokens": 4}, "tool_use" if calls else "end_turn"
    start = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model, "usage": usage}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    content = [{"type": "text", "text": text}]
    for id, name, arguments in calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((block, {"type": "input_json_delta", "partial_json": arguments}))
        content.append({**block, "input": json.loads(arguments) if arguments.endswith("}") else {}})
    events = [{"type": "message_start", "message": {**start, "content": []}}]
    for index, (block, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]
    return {**start, "content": content, "stop_reason": reason}, events


def _chat(model, text, calls):
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    start = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": model, "object": "chat.completion.chunk"}
    made = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (id, name, arguments) in enumerate(calls)
    ]
    said, end = {"role": "assistant", "content": text}, {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    events = [{**start, "choices": [{"index": 0, "delta": d}]} for d in [said, *({"tool_calls": [c]} for c in made)]]
    events.append({**start, "choices": [{**end, "delta": {}}], "usage": usage})
    choice = {**end, "message": {**said, "tool_calls": made or None}}
    return {**start, "object": "chat.completion", "choices": [choice], "usage": usage}, events
