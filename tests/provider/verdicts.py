"""Rules for `Provider.rule`. Each returns None to accept a request, or the message to reject it with."""

import io
import re
from base64 import b64decode, b64encode
from uuid import uuid4

from PIL import Image

from tests.helpers import judge
from tests.provider.messages import VAGUE

REASONING_ERRORS = {
    "responses": "reasoning `encrypted_content` was not issued to this caller",
    "chat": "Corrupted thought signature.",
    "anthropic": "Invalid `signature` in `thinking` block",
    "gemini": "Corrupted thought signature.",
    "bedrock": "Invalid `signature` in `thinking` block",
}
SECRET_START = b64encode(b"secret").decode()
"""How every signature and every piece of encrypted reasoning from the test provider begins."""


def new_secret():
    return b64encode(f"secret-{uuid4().hex}".encode()).decode()


def accept_all(request):
    return None


def rejecting(*texts):
    """Make a rule that rejects a request which holds one of `texts`, without saying why."""
    return lambda request: VAGUE if any(text in request.text for text in texts) else None


def by_judge(request):
    """Reject what the independent judge objects to, in its words."""
    body = request.body.get("request", request.body)  # Gemini's Code Assist wraps the request
    return "; ".join(judge.objections(body)) or None


def vaguely(request):
    """Reject what the independent judge objects to, without saying why."""
    return VAGUE if by_judge(request) else None


def strictly(request):
    """Reject what the judge objects to, and also bad ids, names, signatures and attachments."""
    found = judge.objections(request.body)
    for message in request.body.get("messages", ()):
        for call in message.get("tool_calls") or ():
            found += _chat_call_problems(call)
        for block in _blocks_in(message):
            if request.dialect == "anthropic":
                found += _anthropic_problems(block)
            elif request.dialect == "bedrock":
                found += _bedrock_problems(block)
    return "; ".join(found) or None


def _blocks_in(holder):
    """Yield the blocks of a message, and those inside its tool results."""
    if isinstance(holder.get("content"), list):
        for block in holder["content"]:
            yield block
            yield from _blocks_in(block)


def _chat_call_problems(call):
    if len(call["id"]) > 40:
        yield "Invalid 'messages[2].tool_calls[0].id': string too long."
    if not re.fullmatch(r"[\w-]{1,64}", call["function"]["name"]):
        yield "Invalid 'messages[2].tool_calls[0].function.name': string does not match pattern."


def _anthropic_problems(block):
    kind = block["type"]
    if kind == "tool_use" and not re.fullmatch(r"[\w-]+", block["id"]):
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
    if kind == "text" and not block["text"].strip():
        yield "text content blocks must contain non-whitespace text"
    if kind == "thinking" and not block.get("signature"):
        yield "thinking.signature: Field required"
    elif kind == "thinking" and not block["signature"].startswith(SECRET_START):
        yield REASONING_ERRORS["anthropic"]
    if kind == "image":
        yield from _image_problems(block["source"])
    if block.get("is_error") and not block.get("content"):
        yield "content cannot be empty if `is_error` is true"


def _image_problems(source):
    try:
        image = Image.open(io.BytesIO(b64decode(source["data"])))
    except (OSError, ValueError):
        yield "Could not process image"
        return
    if image.get_format_mimetype() != source["media_type"]:
        yield f"Image does not match the provided media type {source['media_type']}"
    if max(image.size) > 8000:
        yield "At least one of the image dimensions exceed max allowed size: 8000 pixels"


def _bedrock_problems(block):
    if {"text": ""} in block.get("toolResult", {}).get("content", ()):
        yield "text content blocks must be non-empty"
    document = block.get("document", {})
    if document.get("format") == "pdf" and b"%%EOF" not in b64decode(document["source"]["bytes"]):
        yield "The PDF specified was not valid."
