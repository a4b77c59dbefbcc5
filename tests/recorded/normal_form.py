"""A request's history in one form for all five dialects. It imports nothing from convdoctor.

The form keeps what a provider judges: roles, order, message boundaries, text, calls, results, reasoning, item ids and
attachments. It leaves out the system prompt, the tools, sampling settings and hints such as `cache_control`.
A block of a kind that is not known here is kept whole, so that a difference in it shows.
"""

import json
import re

from tests.helpers.judge import dialect_of

_CHAT_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_opaque", "reasoning_details")


def normal_form(request):
    """Return a list of messages, each `{"role": ..., "parts": [...]}`. Every part has a `kind`."""
    dialect = dialect_of(request)
    history = request.get("messages") or request.get("input") or request.get("contents") or []
    messages = [_read_item(item) if dialect == "responses" else _read_message(item) for item in history]
    while messages and messages[0]["role"] in ("system", "developer"):
        del messages[0]
    return messages


def without_additions(messages, prompt, injected=(), beside_prompt=()):
    """Take out the new user turn, the matches of `beside_prompt` in that turn, and those of `injected` anywhere."""
    *earlier, last = _without_each(messages, injected)
    (last,) = _without_each([last], beside_prompt)
    assert last["role"] == "user" and last["parts"][-1] == _text(prompt), f"The request ends with {last}."
    if len(last["parts"]) == 1:
        return earlier
    return [*earlier, {**last, "parts": last["parts"][:-1]}]


def _without_each(messages, patterns):
    for pattern in patterns:
        shortened = _without(messages, re.compile(pattern, re.DOTALL))
        assert shortened != messages, f"The request has no added text that matches {pattern!r}."
        messages = shortened
    return messages


def _without(holders, pattern):
    """Remove the pattern's matches from messages or parts, and drop whatever held nothing else."""
    kept = []
    for holder in holders:
        if holder.get("parts"):
            holder = {**holder, "parts": _without(holder["parts"], pattern)}
            if not holder["parts"]:
                continue
        elif holder.get("kind") == "text" and holder["text"]:
            holder = {**holder, "text": pattern.sub("", holder["text"])}
            if not holder["text"]:
                continue
        kept.append(holder)
    return kept


def _part(kind, **fields):
    return {"kind": kind, **{name: value for name, value in fields.items() if value is not None}}


def _text(text):
    return _part("text", text=text)


def _read_message(message):
    parts = []
    if reasoning := {key: message[key] for key in _CHAT_REASONING_KEYS if message.get(key)}:
        parts.append(_part("reasoning", **reasoning))
    content = message.get("content", message.get("parts"))
    if message["role"] == "tool":
        parts.append(_part("result", id=message.get("tool_call_id"), parts=_read_content(content)))
    elif content or not message.get("tool_calls"):  # beside calls, providers take "" and null alike
        parts += _read_content(content)
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], _parsed(call["function"].get("arguments"))
        parts.append(_part("call", id=call["id"], name=name, arguments=arguments, signature=call.get("extra_content")))
    return {"role": message["role"], "parts": parts}


def _read_item(item):
    """Read one item of the Responses API as a message of its own."""
    kind = item.get("type", "message")
    if kind == "message":
        role, parts = item["role"], _read_content(item["content"])
    elif kind == "reasoning":
        summary = [each["text"] for each in item.get("summary") or ()]
        role, parts = "assistant", [_part("reasoning", summary=summary, encrypted=item.get("encrypted_content"))]
    elif kind in ("function_call", "custom_tool_call"):
        arguments = _parsed(item.get("arguments", item.get("input")))
        role, parts = "assistant", [_part("call", id=item["call_id"], name=item["name"], arguments=arguments)]
    elif kind in ("function_call_output", "custom_tool_call_output"):
        role, parts = "tool", [_part("result", id=item.get("call_id"), parts=_read_content(item["output"]))]
    else:
        role, parts = kind, [_part("other", block=item)]
    return {"role": role, "item_id": item.get("id"), "parts": parts}


def _parsed(arguments):
    """Parse arguments that are held as JSON text, since the spaces in it make no difference."""
    try:
        return json.loads(arguments)
    except (TypeError, ValueError):
        return {"not JSON text": arguments}


def _read_content(content):
    if isinstance(content, str):
        return [_text(content)]
    return [_read_typed_block(block) if "type" in block else _read_keyed_block(block) for block in content or ()]


def _read_typed_block(block):
    """Read a block of Anthropic's Messages or of one of OpenAI's two APIs."""
    match block["type"]:
        case "text" | "input_text" | "output_text":
            return _text(block["text"])
        case "tool_use":
            return _part("call", id=block["id"], name=block["name"], arguments=block["input"])
        case "tool_result":
            parts = _read_content(block.get("content"))
            return _part("result", id=block["tool_use_id"], parts=parts, is_error=block.get("is_error") or None)
        case "thinking":
            return _part("reasoning", text=block["thinking"], signature=block.get("signature"))
        case "redacted_thinking":
            return _part("reasoning", encrypted=block["data"])
        case "image" | "document" if "data" in block["source"]:
            return _part("attachment", type=block["source"]["media_type"], data=block["source"]["data"])
        case "image_url":
            return _attachment_at(block["image_url"]["url"])
        case "input_image" if "image_url" in block:
            return _attachment_at(block["image_url"])
        case "file" | "input_file" if "file_data" in block.get("file", block):
            return _attachment_at(block.get("file", block)["file_data"])
    return _part("other", block=block)


def _attachment_at(url):
    if inline := re.fullmatch(r"data:([^;,]*);base64,(.*)", url, re.DOTALL):
        return _part("attachment", type=inline[1], data=inline[2])
    return _part("attachment", url=url)


def _read_keyed_block(block):
    """Read a part of Gemini's or a block of Bedrock's, which is known by its key."""
    match block:
        case {"text": text}:
            part = _part("reasoning" if block.get("thought") else "text", text=text)
        case {"thought": True}:
            part = _part("reasoning", text="")
        case {"functionCall": call}:
            part = _part("call", id=call.get("id"), name=call["name"], arguments=call.get("args"))
        case {"functionResponse": result}:
            fields = {"id": result.get("id"), "name": result["name"], "response": result.get("response")}
            part = _part("result", **fields, parts=_read_content(result.get("parts")))
        case {"inlineData": inline}:
            # Google's JSON takes both spellings of a key and both alphabets of base64. Its Python SDK uses the second.
            data = inline["data"].replace("-", "+").replace("_", "/")
            part = _part("attachment", type=inline.get("mimeType") or inline.get("mime_type"), data=data)
        case {"toolUse": call}:
            part = _part("call", id=call["toolUseId"], name=call["name"], arguments=call["input"])
        case {"toolResult": result}:
            is_error = result.get("status") == "error" or None
            part = _part("result", id=result["toolUseId"], parts=_read_content(result["content"]), is_error=is_error)
        case {"image": file} | {"document": file} if "bytes" in file["source"]:
            part = _part("attachment", type=file["format"], data=file["source"]["bytes"])
        case _:
            return _part("other", block=block)
    return {**part, "signature": block["thoughtSignature"]} if "thoughtSignature" in block else part
