"""Requests with a call that has no result."""

from tests.replaying.histories import request

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/garden-1:generateContent",
    "bedrock": "/model/garden-1/converse",
}


def history_of(body):
    return body.get("messages") or body.get("input") or body["contents"]


def wedged(dialect="chat", rounds=3, lost=1):
    """It ends on a question. Round `lost` has no output."""
    body = request(dialect, rounds + 1)
    del history_of(body)[-3:]
    del history_of(body)[4 * lost + 2 : 4 * lost + 4]
    return body


def sound(dialect="chat", rounds=3):
    body = request(dialect, rounds + 1)
    del history_of(body)[-3:]
    return body
