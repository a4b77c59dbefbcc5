"""A model's reply, written in each of the five dialects, both whole and as a stream of events."""

import json
from collections.abc import Sequence
from typing import NamedTuple
from uuid import uuid4

from tests.helpers.streams import aws_frame
from tests.helpers.streams import events as server_sent
from tests.provider.messages import Response

THOUGHT, BEFORE_CALL, ANSWER = "Look at the tables first.", "Working on it.", "All done."


class Reply(NamedTuple):
    text: str = ""
    calls: Sequence[tuple[str, str, str]] = ()
    """For each call: its id, the tool's name, and the arguments as text, which need not be valid JSON."""
    thought: str = ""
    """Readable reasoning. It is signed or encrypted, except in Chat Completions."""
    has_opaque_reasoning: bool = False
    """Whether to add the other opaque forms too: redacted thinking, and the signatures of Chat Completions."""


def call(id, name, /, **arguments):
    return id, name, json.dumps(arguments)


def respond(request, reply, new_secret):
    """Write `reply` in the dialect of `request`. `new_secret` makes each signature or piece of encrypted content."""
    dialect = request.dialect or "chat"
    whole, events = _WRITERS[dialect](request.body.get("model"), reply, new_secret)
    if not request.wants_stream:
        return Response(200, json.dumps(whole))
    if dialect == "bedrock":
        frames = [aws_frame("event", kind, event) for kind, event in events]
        return Response(200, frames, {"content-type": "application/vnd.amazon.eventstream"})
    chunks = [server_sent(event) for event in events]
    if dialect == "chat":
        chunks.append(b"data: [DONE]\n\n")
    return Response(200, chunks, {"content-type": "text/event-stream"})


def _new_id(prefix):
    return f"{prefix}_{uuid4().hex[:12]}"


def _parsed(arguments):
    """Parse arguments for a dialect that holds them as an object. Only a stream can carry broken ones."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def write_responses(model, reply, new_secret):
    summary = {"type": "summary_text", "text": reply.thought}
    said = {"type": "output_text", "text": reply.text, "annotations": []}
    items = []
    if reply.thought:
        encrypted = new_secret()
        items.append({"type": "reasoning", "id": _new_id("rs"), "summary": [summary], "encrypted_content": encrypted})
    if reply.text:
        message = {"role": "assistant", "status": "completed", "content": [said]}
        items.append({"type": "message", "id": _new_id("msg"), **message})
    for id, name, arguments in reply.calls:
        call = {"call_id": id, "name": name, "arguments": arguments, "status": "completed"}
        items.append({"type": "function_call", "id": _new_id("fc"), **call})
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 1}}
    whole = {"id": _new_id("resp"), "object": "response", "created_at": 1, "model": model, "status": "completed"}
    whole |= {"output": items, "usage": usage, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [("created", {"response": {**whole, "status": "in_progress", "output": []}})]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        emptied = {key: type(item[key])() for key in ("summary", "content", "arguments") if key in item}
        events.append(("output_item.added", {"output_index": index, "item": item | emptied}))
        if item["type"] == "reasoning":
            at["summary_index"] = 0
            events.append(("reasoning_summary_part.added", {**at, "part": {**summary, "text": ""}}))
            events.append(("reasoning_summary_text.delta", {**at, "delta": reply.thought}))
            events.append(("reasoning_summary_part.done", {**at, "part": summary}))
        elif item["type"] == "message":
            events.append(("content_part.added", {**at, "content_index": 0, "part": {**said, "text": ""}}))
            events.append(("output_text.delta", {**at, "content_index": 0, "delta": reply.text}))
        else:
            events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]


def write_chat(model, reply, new_secret):
    """Use the reasoning keys of DeepSeek, OpenRouter, GitHub Copilot and Google, of which each agent keeps some."""
    calls = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (id, name, arguments) in enumerate(reply.calls)
    ]
    opening = {"role": "assistant"}
    if reply.thought:
        opening["reasoning_content"] = reply.thought
    if reply.has_opaque_reasoning:
        detail = {"type": "reasoning.encrypted", "data": new_secret(), "format": "google-gemini-v1", "index": 0}
        opening["reasoning_details"] = [{**detail, "id": calls[0]["id"] if calls else _new_id("rs")}]
        opening["reasoning_opaque"] = new_secret()
        for each in calls:
            each["extra_content"] = {"google": {"thought_signature": new_secret()}}
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    start = {"id": _new_id("chatcmpl"), "created": 1, "model": model, "object": "chat.completion.chunk"}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [opening, {"content": reply.text}] if reply.text else [opening]
    deltas += [{"tool_calls": [each]} for each in calls]
    events = [{**start, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**start, "choices": [{**end, "delta": {}}], "usage": usage})
    message = {**opening, "content": reply.text or None}
    if calls:
        message["tool_calls"] = [{key: value for key, value in each.items() if key != "index"} for each in calls]
    return {**start, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}, events


def write_anthropic(model, reply, new_secret):
    blocks = []  # each with its deltas
    is_hidden = reply.has_opaque_reasoning and reply.calls  # as when the model's reasoning is not displayed
    if reply.thought:
        thought, signature = "" if is_hidden else reply.thought, new_secret()
        deltas = [{"type": "thinking_delta", "thinking": thought}, {"type": "signature_delta", "signature": signature}]
        blocks.append(({"type": "thinking", "thinking": thought, "signature": signature}, deltas))
    if is_hidden:
        blocks.append(({"type": "redacted_thinking", "data": new_secret()}, []))
    if reply.text:
        blocks.append(({"type": "text", "text": reply.text}, [{"type": "text_delta", "text": reply.text}]))
    for id, name, arguments in reply.calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": _parsed(arguments)}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": arguments}]))
    usage, reason = {"input_tokens": 9, "output_tokens": 4}, "tool_use" if reply.calls else "end_turn"
    start = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model, "usage": usage}
    events = [{"type": "message_start", "message": {**start, "content": []}}]
    for index, (block, deltas) in enumerate(blocks):
        emptied = {key: type(block[key])() for key in ("thinking", "signature", "text", "input") if key in block}
        events.append({"type": "content_block_start", "index": index, "content_block": block | emptied})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]
    return {**start, "content": [block for block, _ in blocks], "stop_reason": reason}, events


def write_gemini(model, reply, new_secret):
    texts = [{"text": reply.text}] if reply.text else []
    calls = [{"functionCall": {"name": name, "args": _parsed(arguments)}} for _, name, arguments in reply.calls]
    parts = texts + calls
    if reply.thought:
        (calls or texts)[0]["thoughtSignature"] = new_secret()
        parts.insert(0, {"text": reply.thought, "thought": True})
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 4, "totalTokenCount": 13}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    whole = {"candidates": [candidate], "usageMetadata": usage}
    return whole, [whole]


def write_bedrock(model, reply, new_secret):
    blocks = []  # each with its start, if it has one, and its deltas
    if reply.thought:
        signed = {"text": reply.thought, "signature": new_secret()}
        deltas = [{"reasoningContent": {key: value}} for key, value in signed.items()]
        blocks.append(({"reasoningContent": {"reasoningText": signed}}, None, deltas))
    if reply.text:
        blocks.append(({"text": reply.text}, None, [{"text": reply.text}]))
    for id, name, arguments in reply.calls:
        use = {"toolUseId": id, "name": name}
        deltas = [{"toolUse": {"input": arguments}}]
        blocks.append(({"toolUse": {**use, "input": _parsed(arguments)}}, {"toolUse": use}, deltas))
    stop = {"stopReason": "tool_use" if reply.calls else "end_turn"}
    metadata = {"usage": {"inputTokens": 9, "outputTokens": 4, "totalTokens": 13}, "metrics": {"latencyMs": 1}}
    events = [("messageStart", {"role": "assistant"})]
    for index, (_, start, deltas) in enumerate(blocks):
        if start:
            events.append(("contentBlockStart", {"contentBlockIndex": index, "start": start}))
        events += [("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", {"contentBlockIndex": index}))
    events += [("messageStop", stop), ("metadata", metadata)]
    message = {"role": "assistant", "content": [block for block, _, _ in blocks]}
    return {"output": {"message": message}, **stop, **metadata}, events


_WRITERS = {
    "responses": write_responses,
    "chat": write_chat,
    "anthropic": write_anthropic,
    "gemini": write_gemini,
    "bedrock": write_bedrock,
}
