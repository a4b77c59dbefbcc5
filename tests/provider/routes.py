"""The routes beyond the five usual ones: token counts, InvokeModel, Ollama, Cohere and Gemini's Interactions.

`on_any_route` is a rule for a `Provider` with `any_path`. The shapes are those of each provider's SDK.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import replace

from tests.helpers import judge
from tests.helpers.streams import aws_frame, events
from tests.provider.messages import VAGUE, Response, rejection
from tests.provider.replies import ANSWER, Reply, respond, write_anthropic, write_bedrock, write_chat

_COUNTS = {
    "/count_tokens": {"input_tokens": 9},
    "/count-tokens:rawPredict": {"input_tokens": 9},
    "/input_tokens": {"object": "response.input_tokens", "input_tokens": 9},
    "/estimate-token-count": {"data": {"total_tokens": 9}},
    ":countTokens": {"totalTokens": 9},
    ":computeTokens": {"tokensInfo": []},
    "/count-tokens": {"inputTokens": 9},
}
_EVENTS = {"content-type": "text/event-stream"}


def on_any_route(request):
    """Reject, without saying why, what the route's API refuses. Answer the rest in the route's own format."""
    path, body = request.path.partition("?")[0], unwrapped(request.body)
    if path.endswith("/api/chat"):
        return Response(400, json.dumps({"error": VAGUE})) if any(ollama_objections(body)) else _ollama(body)
    if path.endswith("/v2/chat"):
        return (
            Response(400, json.dumps({"id": "1", "message": VAGUE})) if any(cohere_objections(body)) else _cohere(body)
        )
    if path.endswith("/interactions"):
        error = {"error": {"code": "invalid_request", "message": VAGUE}}
        return Response(400, json.dumps(error)) if any(interactions_objections(body)) else _interaction(body)
    if judge.objections(body):
        return rejection(dialect="bedrock" if "/model/" in path else "gemini" if "contents" in body else "chat")
    if count := next((count for ending, count in _COUNTS.items() if path.endswith(ending)), None):
        return Response(200, json.dumps(count))
    if "agent_id" in body:  # the reply names the agent's model
        return respond(replace(request, raw=json.dumps({**body, "model": "garden-1"}).encode()), Reply(ANSWER), None)
    return _invoked(path, body) if "/invoke" in path else None


def unwrapped(body):
    """Return the ordinary request inside a token count's envelope."""
    if isinstance(counted := body.get("input"), dict):
        return counted.get("converse") or json.loads(b64decode(counted["invokeModel"]["body"]))
    return body.get("generateContentRequest") or body.get("request") or body


def ollama_objections(body):
    """Ollama checks the types. The pairs are checked as a hosted model behind it would, by position."""
    owed = 0
    for message in body["messages"]:
        if not isinstance(message.get("content") or "", str):
            yield "content is no string"
        if not all(isinstance(image, str) and not image.startswith("data:") for image in message.get("images") or ()):
            yield "an image is not base64"
        if message["role"] == "tool":
            owed -= 1
            continue
        if owed:
            yield "calls and results do not match"
        owed = len(message.get("tool_calls") or ())
        if not all(isinstance(call["function"]["arguments"], dict) for call in message.get("tool_calls") or ()):
            yield "arguments are no object"
    if owed:
        yield "calls and results do not match"


def cohere_objections(body):
    keys = {"assistant": {"tool_calls", "tool_plan", "citations"}, "tool": {"tool_call_id"}}
    blocks = {"assistant": {"text", "thinking"}, "tool": {"text", "document"}, "user": {"text", "image_url"}}
    plain = []
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        kinds = {block["type"] for block in content} if isinstance(content, list) else {"text"} if content else set()
        if message.keys() - {"role", "content"} - keys.get(role, set()) or kinds - blocks.get(role, {"text"}):
            yield "unknown field"
        if message.get("tool_calls") and "text" in kinds:
            yield "messages with non-empty 'tool_calls' cannot contain content items of type 'text'"
        if not message.get("tool_calls") and not kinds:
            yield "must have non-empty content or tool calls"
        plain.append({**message, "content": "text"})
    yield from judge.objections({"messages": plain})


def interactions_objections(body):
    keys = {
        "user_input": {"content"},
        "model_output": {"content"},
        "system_input": {"content"},
        "thought": {"signature", "summary"},
        "function_call": {"id", "name", "arguments"},
        "function_result": {"call_id", "name", "result", "is_error"},
        "google_search_call": {"id", "arguments", "signature"},
        "google_search_result": {"call_id", "result", "signature"},
    }
    owed = []
    for step in body["input"]:
        kind = step.get("type")
        if kind not in keys or step.keys() - {"type"} - keys[kind]:
            yield "unknown field"
        content = step.get("content", [])
        if not isinstance(content, list) or any(block["type"] not in ("text", "image") for block in content):
            yield "unknown content"
        if kind == "function_call":
            owed.append(step["id"])
            if not isinstance(step["arguments"], dict):
                yield "arguments are no object"
        elif kind == "function_result" and step["call_id"] in owed:
            owed.remove(step["call_id"])
        elif owed or (kind == "function_result" and "previous_interaction_id" not in body):
            yield "calls and results do not match"
    if owed:
        yield "calls and results do not match"


def _ollama(body):
    said = {"model": body["model"], "message": {"role": "assistant", "content": ANSWER}, "done": False}
    if body.get("stream") is False:
        return Response(200, json.dumps({**said, "done": True}))
    last = {**said, "message": {"role": "assistant", "content": ""}, "done": True}
    lines = [json.dumps(line).encode() + b"\n" for line in (said, last)]
    return Response(200, lines, {"content-type": "application/x-ndjson"})


def _cohere(body):
    if not body.get("stream"):
        message = {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]}
        return Response(200, json.dumps({"id": "1", "finish_reason": "COMPLETE", "message": message}))
    stream = [
        {"type": "message-start", "id": "1", "delta": {"message": {"role": "assistant"}}},
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": ANSWER}}}},
        {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}},
    ]
    return Response(200, list(map(events, stream)), _EVENTS)


def _interaction(body):
    said, done = {"type": "text", "text": ANSWER}, {"id": "v1_1", "status": "completed"}
    if not body.get("stream"):
        return Response(200, json.dumps({**done, "steps": [{"type": "model_output", "content": [said]}]}))
    stream = [
        {"event_type": "interaction.created", "interaction": {**done, "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        {"event_type": "step.delta", "index": 0, "delta": said},
        {"event_type": "interaction.completed", "interaction": done},
    ]
    return Response(200, list(map(events, stream)), _EVENTS)


def _invoked(path, body):
    dialect = "anthropic" if "anthropic_version" in body else judge.dialect_of(body)
    whole, stream = {"anthropic": write_anthropic, "bedrock": write_bedrock}.get(dialect, write_chat)(
        "model", Reply(ANSWER), None
    )
    if not path.endswith("-stream"):
        return Response(200, json.dumps(whole))
    chunks = [json.dumps(dict([event]) if dialect == "bedrock" else event).encode() for event in stream]
    frames = [aws_frame("event", "chunk", {"bytes": b64encode(chunk).decode()}) for chunk in chunks]
    return Response(200, frames, {"content-type": "application/vnd.amazon.eventstream"})
