"""A provider on loopback whose every reply has signed or encrypted reasoning. It imports nothing from convdoctor.

It speaks Responses, Chat Completions, Messages and Gemini. After `change_key` it refuses all that it issued before.
"""

import json
import threading
import uuid
from base64 import b64encode
from http.server import ThreadingHTTPServer

from tests.helpers.scripted_provider import QuietHandler

THOUGHT, BEFORE_CALL, ANSWER = "Look at the tables first.", "Working on it.", "All done."
ERRORS = {
    "responses": "reasoning `encrypted_content` was not issued to this caller",
    "chat": "Corrupted thought signature.",
    "anthropic": "Invalid `signature` in `thinking` block",
    "gemini": "Corrupted thought signature.",
}
_PATHS = {"/responses": "responses", "/completions": "chat", "/messages": "anthropic", "enerateContent": "gemini"}


class ReasoningProvider(ThreadingHTTPServer):
    """`script` holds the next replies' calls, each a list of (id, name, arguments as text). Later replies are text."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.issued = [], [], []
        self.refused = {}
        """For each text that a request must not hold, the error. None stands for the API's error about reasoning."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def secret(self):
        self.issued.append(b64encode(f"secret-{uuid.uuid4().hex}".encode()).decode())
        return self.issued[-1]

    def change_key(self):
        self.refused |= dict.fromkeys(self.issued)

    def handle_error(self, request, client_address):
        """Agents are killed in mid-request."""


class _Handler(QuietHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request, server, calls = json.loads(text), self.server, []
        api = next((api for ending, api in _PATHS.items() if self.path.partition("?")[0].endswith(ending)), None)
        if api is None:
            return self.answer(404, "application/json", "{}")
        if request.get("tools"):  # without tools it asks for a title or a summary
            found = [error or ERRORS[api] for held, error in server.refused.items() if held in text]
            server.requests.append((request, found))
            if found:
                error = {"type": "invalid_request_error", "code": 400, "message": found[0]}
                return self.answer(400, "application/json", json.dumps({"type": "error", "error": error}))
            calls = server.script.pop(0) if server.script else []
        reply = {"responses": _responses, "chat": _chat, "anthropic": _messages, "gemini": _gemini}[api]
        whole, events = reply(request.get("model"), server.secret, BEFORE_CALL if calls else ANSWER, calls)
        if not (request.get("stream") or "stream" in self.path):
            return self.answer(200, "application/json", json.dumps(whole))
        lines = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
        return self.answer(200, "text/event-stream", "".join(lines) + ("data: [DONE]\n\n" if api == "chat" else ""))


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def _responses(model, secret, text, calls):
    summary, said = {"type": "summary_text", "text": THOUGHT}, {"type": "output_text", "text": text, "annotations": []}
    items = [
        {"type": "reasoning", "id": _id("rs"), "summary": [summary], "encrypted_content": secret()},
        {"type": "message", "id": _id("msg"), "role": "assistant", "status": "completed", "content": [said]},
    ]
    for id, name, arguments in calls:
        call = {"call_id": id, "name": name, "arguments": arguments, "status": "completed"}
        items.append({"type": "function_call", "id": _id("fc"), **call})
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 1}}
    whole = {"id": _id("resp"), "object": "response", "created_at": 1, "model": model, "status": "completed"}
    whole |= {"output": items, "usage": usage, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [("created", {"response": {**whole, "status": "in_progress", "output": []}})]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        emptied = {key: type(item[key])() for key in ("summary", "content", "arguments") if key in item}
        events.append(("output_item.added", {"output_index": index, "item": item | emptied}))
        if item["type"] == "reasoning":
            at["summary_index"] = 0
            events.append(("reasoning_summary_part.added", {**at, "part": {**summary, "text": ""}}))
            events.append(("reasoning_summary_text.delta", {**at, "delta": THOUGHT}))
            events.append(("reasoning_summary_part.done", {**at, "part": summary}))
        elif item["type"] == "message":
            events.append(("content_part.added", {**at, "content_index": 0, "part": {**said, "text": ""}}))
            events.append(("output_text.delta", {**at, "content_index": 0, "delta": text}))
        else:
            events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]


def _chat(model, secret, text, calls):
    """With the keys of DeepSeek, OpenRouter, GitHub Copilot and Google, of which each agent keeps some."""
    detail = {"type": "reasoning.encrypted", "data": secret(), "format": "google-gemini-v1", "index": 0}
    thought = {"role": "assistant", "reasoning_content": THOUGHT, "reasoning_opaque": secret()}
    thought["reasoning_details"] = [{**detail, "id": calls[0][0] if calls else _id("rs")}]
    made = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        | {"extra_content": {"google": {"thought_signature": secret()}}}
        for index, (id, name, arguments) in enumerate(calls)
    ]
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    start = {"id": _id("chatcmpl"), "created": 1, "model": model, "object": "chat.completion.chunk"}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [thought, {"content": text}, *({"tool_calls": [call]} for call in made)]
    events = [{**start, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**start, "choices": [{**end, "delta": {}}], "usage": usage})
    choice = {**end, "message": {**thought, "content": text, "tool_calls": made or None}}
    return {**start, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _messages(model, secret, text, calls):
    """The thinking before a call has no text, as when the model's reasoning is not displayed."""
    thought, signature = "" if calls else THOUGHT, secret()
    usage, reason = {"input_tokens": 9, "output_tokens": 4}, "tool_use" if calls else "end_turn"
    start = {"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "usage": usage}
    thinking = [{"type": "thinking_delta", "thinking": thought}, {"type": "signature_delta", "signature": signature}]
    blocks = [({"type": "thinking", "thinking": thought, "signature": signature}, thinking)]
    blocks += [({"type": "redacted_thinking", "data": secret()}, [])] if calls else []
    blocks.append(({"type": "text", "text": text}, [{"type": "text_delta", "text": text}]))
    for id, name, arguments in calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": arguments}]))
    events = [{"type": "message_start", "message": {**start, "content": []}}]
    for index, (block, deltas) in enumerate(blocks):
        emptied = {key: type(block[key])() for key in ("thinking", "signature", "text", "input") if key in block}
        events.append({"type": "content_block_start", "index": index, "content_block": block | emptied})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]
    return {**start, "content": [block for block, _ in blocks], "stop_reason": reason}, events


def _gemini(model, secret, text, calls):
    parts = [{"text": THOUGHT, "thought": True}, {"text": text}]
    parts += [{"functionCall": {"name": name, "args": json.loads(arguments)}} for _, name, arguments in calls]
    parts[2 if calls else 1]["thoughtSignature"] = secret()
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 4, "totalTokenCount": 13}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    whole = {"candidates": [candidate], "usageMetadata": usage}
    return whole, [whole]
