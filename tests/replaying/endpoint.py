"""A test provider on the loopback interface. It imports nothing from convdoctor.

Paths, key headers and error shapes are those of the five providers' SDKs and documentation.
It is strict about form, so that a malformed probe shows up in `malformed`.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import NamedTuple

from tests.helpers.judge import objections

PATHS = {
    "chat": r"/v1/chat/completions",
    "responses": r"/v1/responses",
    "anthropic": r"/v1/messages",
    "gemini": r"/v1beta/models/[^/:]+:generateContent",
    "bedrock": r"/model/[^/:]+/converse",
}
COMPLETIONS = {
    "chat": {"object": "chat.completion", "choices": [{"message": {"role": "assistant", "content": "OK"}}]},
    "responses": {"object": "response", "status": "incomplete", "error": None, "output": []},
    "anthropic": {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "OK"}]},
    "gemini": {"candidates": [{"content": {"role": "model", "parts": [{"text": "OK"}]}}]},
    "bedrock": {"output": {"message": {"role": "assistant", "content": [{"text": "OK"}]}}, "stopReason": "end_turn"},
}
VAGUE = "The request could not be processed."


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict
    text: str

    @property
    def history(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents")


class Raw(NamedTuple):
    """A response as it is. With `missing`, it promises more bytes than it sends. Status 0 is no response."""

    status: int
    body: str
    headers: tuple = ()
    missing: int = 0


def error_body(dialect, message, status=400):
    if dialect == "anthropic":
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    if dialect == "gemini":
        return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}
    if dialect == "bedrock":
        return {"message": message}
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


def rejecting(*poisons):
    return lambda seen: VAGUE if any(poison in seen.text for poison in poisons) else None


class Provider:
    """`rule` is given each well-formed request, and returns None to accept it, an error's message, or a `Raw`."""

    def __init__(self, rule=None, prefix="", strict=True):
        self.rule, self.prefix, self.strict = rule or (lambda seen: None), prefix, strict
        self.seen, self.malformed = [], []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, seen):
        self.seen.append(seen)
        path = seen.path.partition("?")[0]
        routes = {name: self.prefix + route.removeprefix("/v1" * bool(self.prefix)) for name, route in PATHS.items()}
        dialect = next((name for name, route in routes.items() if re.fullmatch(route, path)), None)
        if dialect is None:
            return Raw(404, '{"detail": "Not Found"}')
        problems = _problems(dialect, seen) if self.strict else []
        self.malformed += problems
        verdict = VAGUE if problems else self.rule(seen)
        if isinstance(verdict, Raw):
            return verdict
        return (
            Raw(400, json.dumps(error_body(dialect, verdict)))
            if verdict
            else Raw(200, json.dumps(COMPLETIONS[dialect]))
        )


def _problems(dialect, seen):
    history, found = seen.history, objections(seen.body)
    roles = [message.get("role") for message in history if message.get("role") != "system"]
    if roles[0] != "user" or roles[-1] in ("assistant", "model"):
        found.append("it must begin with the user, and not end with the assistant")
    if dialect in ("anthropic", "bedrock") and any(a == b for a, b in pairwise(roles)):
        found.append("roles must alternate")
    if dialect == "anthropic" and not ("anthropic-version" in seen.headers and "max_tokens" in seen.body):
        found.append("the version header and max_tokens are required")
    if dialect == "bedrock" and '"toolUse"' in seen.text and "toolConfig" not in seen.body:
        found.append("toolConfig is required")
    if dialect in ("gemini", "bedrock") and {"model", "modelId"} & seen.body.keys():
        found.append("the model belongs in the path")
    for index, item in enumerate(history if dialect == "responses" else ()):
        if item.get("type") == "reasoning" and "id" not in history[index + 1]:
            found.append(f"{index}: reasoning lacks its following item")
        if item.get("id", "").startswith("fc_") and history[index - 1].get("type") != "reasoning":
            found.append(f"{index}: a call lacks its reasoning")
    return found


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.server.provider.answer(Seen(self.path, headers, json.loads(text), text))
        if not raw.status:
            return
        body = raw.body.encode()
        self.send_response(raw.status)
        for name, value in (("content-length", len(body) + raw.missing), *raw.headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
