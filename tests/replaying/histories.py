"""Healthy request bodies of any length in each dialect. Every text, argument, output and image is unique."""

import base64
import json
import struct
import zlib

DIALECTS = ("chat", "responses", "anthropic", "gemini", "bedrock")


def image(number):
    """A PNG of one pixel, as base64."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0), zlib.compress(b"\0" + number.to_bytes(3, "big"))
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return base64.b64encode(png).decode()


def request(dialect, rounds, images=(), padding=0):
    """Each round is a question, a call, its output and an answer. Those in `images` ask with a picture."""
    history = [
        message
        for n in range(rounds)
        for message in _ROUNDS[dialect](
            f"question {n}.", image(n) if n in images else None, f"call_{n}", {"bed": f"argument {n}."},
            f"output {n}." + " crocus" * padding, f"answer {n}.",
        )
    ]  # fmt: skip
    model_key = "modelId" if dialect == "bedrock" else "model"
    return {model_key: "garden-1", {"responses": "input", "gemini": "contents"}.get(dialect, "messages"): history}


def write(folder, body, name="chat.json"):
    path = folder / name
    path.write_text(json.dumps(body, indent=1), encoding="utf-8")
    return path


def at(body, pointer):
    for step in pointer.split("/")[1:]:
        body = body[int(step) if isinstance(body, list) else step]
    return body


def _chat(question, picture, call, arguments, output, answer):
    pictured = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}]
    function = {"name": "look", "arguments": json.dumps(arguments)}
    return [
        {"role": "user", "content": [{"type": "text", "text": question}, *pictured] if picture else question},
        {"role": "assistant", "content": None, "tool_calls": [{"id": call, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call, "content": output},
        {"role": "assistant", "content": answer},
    ]


def _responses(question, picture, call, arguments, output, answer):
    pictured = [{"type": "input_image", "image_url": f"data:image/png;base64,{picture}"}] if picture else []
    return [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": question}, *pictured]},
        {"type": "function_call", "call_id": call, "name": "look", "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": call, "output": output},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]},
    ]


def _anthropic(question, picture, call, arguments, output, answer):
    source = {"type": "base64", "media_type": "image/png", "data": picture}
    pictured = [{"type": "image", "source": source}] if picture else []
    return [
        {"role": "user", "content": [{"type": "text", "text": question}, *pictured]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": "look", "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": output}]},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]


def _gemini(question, picture, call, arguments, output, answer):
    pictured = [{"inlineData": {"mimeType": "image/png", "data": picture}}] if picture else []
    return [
        {"role": "user", "parts": [{"text": question}, *pictured]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"output": output}}}]},
        {"role": "model", "parts": [{"text": answer}]},
    ]


def _bedrock(question, picture, call, arguments, output, answer):
    pictured = [{"image": {"format": "png", "source": {"bytes": picture}}}] if picture else []
    return [
        {"role": "user", "content": [{"text": question}, *pictured]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": call, "name": "look", "input": arguments}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": call, "content": [{"text": output}]}}]},
        {"role": "assistant", "content": [{"text": answer}]},
    ]


_ROUNDS = dict(zip(DIALECTS, (_chat, _responses, _anthropic, _gemini, _bedrock), strict=True))
