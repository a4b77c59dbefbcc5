"""A strict OpenAI-style provider on loopback, for Chat and Responses. It imports nothing from convdoctor."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

from tests.helpers import judge


class Provider(HTTPServer):
    """Answers with the calls that `script` holds next, else with text. A faulty history gets a 400."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.numbers = [], [], count(1)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def will_call(self, *calls):
        """Each call is (id, name, arguments as text)."""
        self.script.append(calls)

    def answer(self, request):
        self.requests.append(request)
        if objections := judge.objections(request):
            return 400, {"error": {"type": "invalid_request_error", "message": "; ".join(objections)}}
        calls, number = self.script.pop(0) if self.script else (), next(self.numbers)
        return 200, (_response if "input" in request else _completion)(request["model"], number, calls)


def _completion(model, number, calls):
    message = {"role": "assistant", "content": None if calls else f"Reply {number}."}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": text}} for id, name, text in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}


def _response(model, number, calls):
    text = {"type": "output_text", "text": f"Reply {number}.", "annotations": []}
    output = [
        {"type": "function_call", "id": f"fc_{number}_{id}", "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in calls
    ] or [{"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [text]}]
    return {
        "id": f"resp_{number}", "object": "response", "created_at": 1, "model": model, "status": "completed",
        "output": output, "parallel_tool_calls": True, "tool_choice": "auto", "tools": [],
    }  # fmt: skip


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, reply = self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
