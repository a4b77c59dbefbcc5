"""Anthropic Messages."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import (
    TEXT,
    WHOLE,
    Dialect,
    arguments_value,
    base64_of,
    beyond,
    is_inline,
    is_typed_block,
    object_schema,
    opaque,
    results_in_user_turns,
    string,
    unknown_message,
)
from convdoctor.model.changes import Change, Put
from convdoctor.model.messages import Fields, Kind, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.model.tools import Tool

_CALL: Fields = {"id": ("id",), "name": ("name",), "content": ("input",)}
_RESULT: Fields = {"id": ("tool_use_id",), "content": ("content",)}
_THINKING: Fields = {"content": ("thinking",), "signature": ("signature",)}
_MEDIA: Fields = {"content": ("source", "data"), "media_type": ("source", "media_type")}

_MESSAGE_KEYS = frozenset({"role", "content"})
_TEXT_KEYS = frozenset({"type", "text"})
_CALL_KEYS = frozenset({"type", "id", "name", "input"})
_RESULT_KEYS = frozenset({"type", "tool_use_id", "content", "is_error"})
_THINKING_KEYS = frozenset({"type", "thinking", "signature", "data"})
_MEDIA_KEYS = frozenset({"type", "source"})
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")


class Anthropic(Dialect):
    name = "anthropic"
    results_are_blocks = True
    results_share_message = True

    def recognises(self, message: dict[str, Json]) -> bool:
        content = message.get("content")
        content = [content] if isinstance(content, dict) else content
        return isinstance(content, list) and any(
            isinstance(block, dict) and (block.get("type") in _OWN_BLOCKS or ("source" in block and "type" in block))
            for block in content
            if not (isinstance(block, dict) and isinstance(block.get("thinking"), list))  # Mistral's own thinking
        )

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict) or "role" not in value:
            return unknown_message(slot, value)
        content = value.get("content")
        extra = None if len(value) == 2 and content is not None else beyond(value, _MESSAGE_KEYS)
        message = Message(string(value["role"]), [], (slot,), "list", extra)
        if isinstance(content, list):
            message.parts = [decode_block(block, slot, ("content", i)) for i, block in enumerate(content)]
        elif content is None:
            message.form = "null" if "content" in value else "absent"
        elif isinstance(content, str):
            message.form = "string"
            message.parts = [Part("text", slot, ("content",), WHOLE, content)]
        elif is_typed_block(content):
            message.form = "object"
            message.parts = [decode_block(content, slot, ("content",))]
        else:
            message.parts = [opaque(slot, ("content",), content)]
        return message

    def new_result(self, call: Part, text: str) -> Json:
        toolset = {"toolset_name": name} if call.extra and (name := call.extra.get("toolset_name")) else {}
        return {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": True, **toolset}

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        marker = dig(part.extra, ("cache_control",))
        if not marker or not part.path or not isinstance(part.path[-1], int):
            return super().as_text(slot, part, role, text)
        return [Put(slot.record, slot.path + part.path, {**self.text_block(text, role), "cache_control": marker})]

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        return results_in_user_turns(messages)

    def render(self, message: Message) -> Json:
        parts = message.parts
        if message.role == "other":
            return parts[0].content
        rendered = {
            "role": message.role,
            "content": self.content_of(message, parts, self._block),
            **self.extra_of(message),
        }
        if message.form == "string" and len(parts) == 1 and parts[0].kind == "text":
            rendered["content"] = parts[0].content
        elif message.form in ("null", "absent") and not parts:
            rendered["content"] = None
        return rendered

    def _result_block(self, result: Part) -> Json:
        content = self.blocks(result.children, self._block) if result.children else result.text
        outcome: dict[str, Json] = {"is_error": True} if result.failed else {}
        status = result.extra.get("status") if result.extra else None
        if status and not self.owns(result):  # This is the result of an asynchronous tool.
            outcome = {"status": "failed" if result.failed else status}
        return {"type": "tool_result", "tool_use_id": result.id, "content": content, **outcome}

    def _block(self, part: Part) -> Json:
        if part.kind == "text":
            return {"type": "text", "text": part.text}
        if part.kind == "call":
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments_value(part)}
        if part.kind == "result":
            return self._result_block(part)
        if part.kind in ("image", "document"):
            inline = {"type": "base64", "media_type": part.media_type, "data": part.content}
            return {"type": part.kind, "source": {"type": "url", "url": part.url} if part.url else inline}
        if part.kind == "reasoning" and part.name == "redacted_thinking" and part.signature:
            return {"type": part.name, "data": part.signature}
        if part.kind == "reasoning" and "content" in part.fields and "signature" in part.fields:
            return {"type": "thinking", "thinking": part.text, "signature": part.signature}
        if self.owns(part):
            return part.raw if isinstance(part.raw, dict) else None
        return _converted_block(part) if part.altered else None

    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        declared = [{"name": t.name, "description": t.description, "input_schema": object_schema(t)} for t in tools]
        return {"tools": declared}

    def system_settings(self, text: str) -> dict[str, Json]:
        return {"system": text}


def _converted_block(part: Part) -> Json:
    """Build a block that only Anthropic has, from a part that a host has converted for it."""
    if part.kind == "server_call":
        return {"type": "server_tool_use", "id": part.id, "name": part.name, "input": arguments_value(part)}
    if part.kind == "server_result":
        return {"type": part.name, "tool_use_id": part.id, "content": part.content}
    return part.content if part.kind == "opaque" and part.name == "compaction" else None


def decode_block(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text":
        return Part("text", slot, path, TEXT, block.get("text"), "", "", beyond(block, _TEXT_KEYS))
    if kind == "tool_use":
        return _call("call", block, slot, path)
    if kind == "tool_result":
        content, children = block.get("content"), []
        if isinstance(content, list):
            children = [decode_block(item, slot, (*path, "content", i)) for i, item in enumerate(content)]
            content = None
        call_id, extra = string(block.get("tool_use_id")), beyond(block, _RESULT_KEYS)
        failed = block.get("is_error") is True
        return Part("result", slot, path, _RESULT, content, call_id, "", extra, children or (), failed)
    if kind == "thinking" or kind == "redacted_thinking":
        signature = string(block.get("signature" if kind == "thinking" else "data"))
        fields = _THINKING if kind == "thinking" else {}
        extra = beyond(block, _THINKING_KEYS)
        return Part("reasoning", slot, path, fields, block.get("thinking"), "", kind, extra, signature=signature)
    if (kind == "image" or kind == "document") and isinstance(block.get("source"), dict):
        return _media("image" if kind == "image" else "document", block, slot, path)
    if kind == "server_tool_use":
        return _call("server_call", block, slot, path)
    if isinstance(kind, str) and kind.endswith("_tool_result") and kind != "mcp_tool_result":
        return Part("server_result", slot, path, _RESULT, block.get("content"), string(block.get("tool_use_id")), kind)
    return opaque(slot, path, block)


def _call(kind: Kind, block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    call_id, name = string(block.get("id")), string(block.get("name"))
    return Part(kind, slot, path, _CALL, block.get("input"), call_id, name, beyond(block, _CALL_KEYS))


def _media(kind: Kind, block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    source, extra = block["source"], beyond(block, _MEDIA_KEYS)
    if source.get("type") == "url":
        return Part(kind, slot, path, extra=extra, url=string(source.get("url")))
    if source.get("type") != "base64" or not is_inline(source.get("data")):
        return opaque(slot, path, block)
    media_type = string(source.get("media_type"))
    return Part(kind, slot, path, _MEDIA, base64_of(source.get("data")), extra=extra, media_type=media_type)
