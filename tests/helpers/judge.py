"""A strict test provider's verdict on a request body. It imports nothing from convdoctor.

It holds a request to what nearly every provider of its dialect demands of pairs, arguments, empty content and encoding.
"""

import json
import re
from itertools import takewhile


def objections(request):
    dialect = dialect_of(request)
    history = request.get("messages") or request.get("input") or request.get("contents") or []
    found, owed = [], []
    for index, message in enumerate(history):
        role, blocks = _read(dialect, message)
        if isinstance(message.get("content"), dict):
            found.append(f"{index}: content is an object")
        for position, (kind, key, _) in enumerate(blocks):
            if kind == "result" and key not in owed:
                found.append(f"{index}: result {key} answers no open call")
            elif kind == "result":
                owed.remove(key)
                if dialect == "anthropic" and any(other[0] != "result" for other in blocks[:position]):
                    found.append(f"{index}: result {key} does not lead its message")
        goes_on = _turn_goes_on(dialect, role, blocks, history[index - 1 : index], history[index + 1 :])
        if owed and dialect != "responses" and role != "tool" and not goes_on:
            found.append(f"{index}: calls {owed} are not answered in time")
            owed = []
        calls = [key for kind, key, _ in blocks if kind == "call"]
        if dialect in ("anthropic", "bedrock") and len(set(calls)) < len(calls):
            found.append(f"{index}: call ids repeat")
        owed += calls
        found += [f"{index}: {problem}" for problem in _content_problems(dialect, role, blocks)]
    if re.search("[\ud800-\udfff]", json.dumps(history, ensure_ascii=False)):
        found.append("a string holds half a surrogate pair")
    return found + [f"call {key} is never answered" for key in owed]


def _turn_goes_on(dialect, role, blocks, before, after):
    """Anthropic takes neighbours of one role as one turn, and Gemini does for calls."""
    kinds = {kind for kind, _, _ in blocks}
    if role in ("assistant", "model"):
        for later in takewhile(lambda message: message.get("role") == role, after):
            kinds.update(kind for kind, _, _ in _read(dialect, later)[1])
        return dialect in ("anthropic", "gemini") and "call" in kinds and [m.get("role") for m in before] == [role]
    only_results = kinds == {"result"} and [m.get("role") for m in after[:1]] == ["user"]
    return dialect == "anthropic" and (role == "system" or only_results)


def dialect_of(request):
    if "input" in request or "contents" in request:
        return "responses" if "input" in request else "gemini"
    if "modelId" in request:
        return "bedrock"
    blocks = [b for m in request["messages"] if isinstance(m.get("content"), list) for b in m["content"]]
    if any("type" not in block for block in blocks):
        return "bedrock"
    if any(message["role"] == "tool" or "tool_calls" in message for message in request["messages"]):
        return "chat"
    marked = any(block["type"] in ("tool_use", "tool_result", "thinking", "image") for block in blocks)
    return "anthropic" if marked or request.get("model", "").startswith("claude") else "chat"


def _read(dialect, message):
    """The role, and each block as (kind, id, value)."""
    kind = message.get("type") or ""
    if dialect == "responses" and "call_id" in message:
        if kind.endswith("_output"):
            return "tool", [("result", message["call_id"], None)]
        return "assistant", [("call", message["call_id"], message.get("arguments", "{}"))]
    if "role" not in message:
        return kind, [("other", None, None)]
    if message["role"] == "tool":
        return "tool", [("result", message.get("tool_call_id"), None)]
    content = message.get("content", message.get("parts"))
    content = [content] if isinstance(content, dict) else content
    blocks = [("text", None, content)] if isinstance(content, str) else [_block(block) for block in content or []]
    calls = [("call", call["id"], call["function"].get("arguments")) for call in message.get("tool_calls") or []]
    return message["role"], blocks + calls


def _block(block):
    if block.get("type") == "tool_use":
        return "call", block["id"], block["input"]
    if block.get("type") == "tool_result":
        return "result", block["tool_use_id"], None
    if "toolUse" in block:
        return "call", block["toolUse"]["toolUseId"], block["toolUse"]["input"]
    if "toolResult" in block:
        return "result", block["toolResult"]["toolUseId"], None
    if "functionCall" in block:
        return "call", "by position", block["functionCall"].get("args", {})
    if "functionResponse" in block:
        return "result", "by position", None
    return ("text", None, block["text"]) if "text" in block else ("other", None, None)


def _content_problems(dialect, role, blocks):
    for kind, key, value in blocks:
        if kind == "call" and not _takes_arguments(dialect, value):
            yield f"the arguments of {key} are not acceptable"
        if kind == "text" and not value and dialect in ("anthropic", "bedrock") and role != "system":
            yield "a text block is empty"
    if role != "system" and dialect != "responses" and not blocks:
        yield "the message is empty"


def _takes_arguments(dialect, value):
    if dialect not in ("chat", "responses"):
        return isinstance(value, dict)
    try:
        json.loads(value)
    except (TypeError, ValueError):
        return False
    return True
