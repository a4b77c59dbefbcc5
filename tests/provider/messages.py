"""HTTP requests and responses, with the paths and error shapes of the five providers' SDKs."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

VAGUE = "The request could not be processed."
_PATH_ENDINGS = {
    "/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    "/converse": "bedrock",
    "/converse-stream": "bedrock",
}


@dataclass
class Request:
    """A request as it arrived. Header names are in lower case, and `raw` is the body, decompressed."""

    method: str
    path: str
    headers: dict
    raw: bytes
    error: str | None = None
    """The message that the provider rejected it with."""

    @property
    def text(self):
        return self.raw.decode()

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @property
    def history(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents")

    @property
    def dialect(self):
        """Return the dialect that the path asks for, or None if the path is not that of a model."""
        path = self.path.partition("?")[0]
        return next((dialect for ending, dialect in _PATH_ENDINGS.items() if path.endswith(ending)), None)

    @property
    def wants_stream(self):
        return "stream" in self.path or bool(self.body.get("stream"))


@dataclass
class Response:
    """A response that is sent as it is. A body of text has a Content-Length; any other is sent chunk by chunk."""

    status: int
    body: str | Iterable[bytes]
    headers: dict = field(default_factory=dict)


NOT_FOUND = Response(404, '{"detail": "Not Found"}')


def rejection(message=VAGUE, status=400, dialect="chat", **headers):
    """Make an error response in the shape of `dialect`. Underscores in header names stand for hyphens."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if dialect == "anthropic":
        body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    elif dialect == "gemini":
        body = {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}
    elif dialect == "bedrock":
        body = {"message": message}
        headers["x-amzn-errortype"] = "ValidationException"
    else:
        body = {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}
    return Response(status, json.dumps(body), headers)
