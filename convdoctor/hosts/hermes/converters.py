"""What Hermes's converters to Anthropic's Messages API and Bedrock's Converse API do, apart from regrouping."""

from __future__ import annotations

import json
import re

from convdoctor.dialects import anthropic
from convdoctor.hostkit.healing import map_parts, with_id
from convdoctor.hostkit.routes import Route
from convdoctor.hosts.hermes.rows import THINKING, items_of
from convdoctor.model.messages import Message, Part

_SCREENSHOTS_KEPT = 3
_EMPTY = "(empty)"


def make_ids_plain(messages: list[Message], dialect: str) -> list[Message]:
    def plain(part: Part) -> Part:
        if part.kind not in ("call", "result"):
            return part
        return with_id(part, re.sub(r"[^a-zA-Z0-9_-]", "_", part.id) or "tool_0")

    return map_parts(messages, plain)


def fill_empty_for_anthropic(messages: list[Message], dialect: str) -> list[Message]:
    return [message.with_parts(_anthropic_parts(message)) for message in messages]


def _anthropic_parts(message: Message) -> list[Part]:
    parts = message.parts
    if message.role == "tool":
        return [part if part.size or part.children else part.sent_as(content="(no output)") for part in parts]
    if message.role == "assistant":
        return _without_blank_string(message) or [Part("text", content=_EMPTY)]
    if message.role != "system" and all(part.blank for part in message.of("text")):
        return [Part("text", content="(empty message)")]  # This also replaces images that have no text beside them.
    return parts


def _without_blank_string(message: Message) -> list[Part]:
    """Return the parts of a message. Hermes makes no block from a reply's content if that is a blank string."""
    if message.role != "assistant" or message.form == "list":
        return message.parts
    return [part for part in message.parts if part.kind != "text" or not part.blank]


def drop_old_screenshots(messages: list[Message], dialect: str) -> list[Message]:
    results = [message.parts[0] for message in messages if message.role == "tool"]
    with_images = [result for result in results if any(child.kind == "image" for child in result.children)]
    old = set(with_images[:-_SCREENSHOTS_KEPT])
    if not old:
        return messages
    return map_parts(messages, lambda part: _without_images(part) if part in old else part)


def _without_images(result: Part) -> Part:
    note = Part("text", content="[screenshot removed to save context]")
    return result.sent_as(children=[note if child.kind == "image" else child for child in result.children])


def with_latest_thinking(messages: list[Message], route: Route) -> list[Message]:
    """Add the thinking of the latest reply. Hermes sends no other, and sends it only to Anthropic's own server."""
    reply = next((message for message in reversed(messages) if message.role == "assistant"), None)
    if not reply or not reply.slots or (route.url and "anthropic.com" not in route.url):
        return messages
    with_thinking = reply.with_parts(_thinking(reply) + reply.parts)
    return [with_thinking if message is reply else message for message in messages]


def _thinking(reply: Message) -> list[Part]:
    slot = reply.slots[0]
    parts = []
    for index, block in items_of(slot.record, THINKING):
        if block.get("type") in ("thinking", "redacted_thinking"):
            part = anthropic.decode_block(block, slot, (THINKING, index))
            if part.signature:
                parts.append(part)
            elif part.size:
                parts.append(part.sent_as(kind="text", name="", extra=None))
    return parts


def flatten_for_bedrock(messages: list[Message], dialect: str) -> list[Message]:
    """Turn a result's blocks, and an image that is only a link, into text."""

    def flattened(part: Part) -> Part:
        if part.kind == "result" and part.children:
            return part.sent_as(content=json.dumps([child.raw for child in part.children]), children=())
        if part.kind == "image" and part.url:
            return part.sent_as(kind="text", content=f"[Image: {part.url}]", url="")
        return part

    return map_parts(messages, flattened)


def fill_empty_for_bedrock(messages: list[Message], dialect: str) -> list[Message]:
    sent = []
    for message in messages:
        parts = [_filled(part) for part in _without_blank_string(message)]
        sent.append(message.with_parts(parts or [Part("text", content=_EMPTY)]))
    return sent


def _filled(part: Part) -> Part:
    return part.sent_as(content=_EMPTY) if part.kind in ("text", "result") and part.blank else part


def start_with_user(messages: list[Message], dialect: str) -> list[Message]:
    if messages and messages[0].role == "assistant":
        return [Message.made_up("user", _EMPTY), *messages]
    return messages
