"""Amazon Bedrock Converse."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import (
    TEXT,
    Dialect,
    arguments_value,
    base64_of,
    is_inline,
    object_schema,
    opaque,
    results_in_user_turns,
    string,
    unknown_message,
)
from convdoctor.model.changes import Change
from convdoctor.model.messages import Fields, Kind, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.model.tools import Tool

_CALL: Fields = {"id": ("toolUse", "toolUseId"), "name": ("toolUse", "name"), "content": ("toolUse", "input")}
_RESULT: Fields = {"id": ("toolResult", "toolUseId"), "content": ("toolResult", "content")}
_THOUGHT = ("reasoningContent", "reasoningText")
_REASONING: Fields = {"content": (*_THOUGHT, "text"), "signature": (*_THOUGHT, "signature")}
_MEDIA: tuple[Kind, ...] = ("image", "document", "video", "audio")
_OWN_BLOCKS = frozenset({"text", "toolUse", "toolResult", "reasoningContent", "cachePoint", *_MEDIA})


class Bedrock(Dialect):
    name = "bedrock"
    results_are_blocks = True
    results_share_message = True

    def recognises(self, message: dict[str, Json]) -> bool:
        content = message.get("content")
        return isinstance(content, list) and any(
            isinstance(block, dict) and len(block) == 1 and _OWN_BLOCKS.issuperset(block) for block in content
        )

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict) or "role" not in value:
            return unknown_message(slot, value)
        content = value.get("content")
        if isinstance(content, list):
            parts = [_decode_block(block, slot, ("content", i)) for i, block in enumerate(content)]
        elif isinstance(content, dict):
            return Message(string(value["role"]), [_decode_block(content, slot, ("content",))], (slot,), "object")
        else:
            parts = [] if content is None else [opaque(slot, ("content",), content)]
        return Message(string(value["role"]), parts, (slot,))

    def new_result(self, call: Part, text: str) -> Json:
        return {"toolResult": {"toolUseId": call.id, "content": [{"text": text}], "status": "error"}}

    def text_block(self, text: str, role: str) -> Json:
        return {"text": text}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if field == "media_type":
            value = value.partition("/")[2]
        elif part.kind == "result" and field == "content" and isinstance(value, str):
            value = [{"text": value}]
        return super().set(slot, part, field, value)

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        return results_in_user_turns(messages)

    def render(self, message: Message) -> Json:
        if message.role == "other":
            return message.parts[0].content
        return self.new_message(message.role, self.content_of(message, message.parts, self._block))

    def _block(self, part: Part) -> Json:
        if part.kind == "text":
            return {"text": part.text}
        if part.kind == "call":
            return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": arguments_value(part)}}
        if part.kind == "result":
            content = self.blocks(part.children, self._block) or [{"text": part.text}]
            status = {"status": "error"} if part.failed else {}
            return {"toolResult": {"toolUseId": part.id, "content": content, **status}}
        if part.kind == "reasoning" and part.name == "redacted_thinking" and part.signature:
            return {"reasoningContent": {"redactedContent": part.signature}}
        if part.kind == "reasoning" and "content" in part.fields and part.signature:
            return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": part.signature}}}
        if part.kind in _MEDIA and not part.url:
            named = {"name": part.name or "document"} if part.kind == "document" else {}
            source = {"format": part.media_type.partition("/")[2], **named, "source": {"bytes": part.content}}
            return {part.kind: source}
        return None

    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        specs = [
            {"name": tool.name, "description": tool.description or tool.name}
            | {"inputSchema": {"json": object_schema(tool)}}
            for tool in tools
        ]
        return {"toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]}}

    def system_settings(self, text: str) -> dict[str, Json]:
        return {"system": [{"text": text}]}


def _decode_block(block: Json, slot: Slot, path: JsonPath) -> Part:
    if not isinstance(block, dict):
        return opaque(slot, path, block)
    if "text" in block:
        return Part("text", slot, path, TEXT, block["text"])
    if isinstance(call := block.get("toolUse"), dict):
        call_id, name = string(call.get("toolUseId")), string(call.get("name"))
        kind: Kind = "server_call" if call.get("type") == "server_tool_use" else "call"
        return Part(kind, slot, path, _CALL, call.get("input"), call_id, name)
    if isinstance(result := block.get("toolResult"), dict):
        items = result["content"] if isinstance(result.get("content"), list) else []
        children = [_decode_block(item, slot, (*path, "toolResult", "content", i)) for i, item in enumerate(items)]
        call_id, failed = string(result.get("toolUseId")), result.get("status") == "error"
        kind = "server_result" if result.get("type") else "result"
        return Part(kind, slot, path, _RESULT, None, call_id, children=children, failed=failed)
    if "reasoningContent" in block:
        signature = dig(block, _REASONING["signature"]) or dig(block, ("reasoningContent", "redactedContent"))
        return Part(
            "reasoning", slot, path, _REASONING, dig(block, _REASONING["content"]), signature=base64_of(signature)
        )
    return _media(block, slot, path) or opaque(slot, path, block)


def _media(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part | None:
    """Decode a media block. Only a source of `bytes` has a `content` field. An `s3Location` is a URL."""
    kind = next((kind for kind in _MEDIA if isinstance(dig(block, (kind, "source")), dict)), None)
    if kind is None:
        return None
    source, name = block[kind]["source"], string(block[kind].get("name"))
    fields: dict[str, JsonPath] = {"media_type": (kind, "format"), "name": (kind, "name")}
    file_format = string(block[kind].get("format"))
    media_type = f"{'application' if kind == 'document' else kind}/{file_format}"
    if (data := source.get("bytes")) is not None and is_inline(data) and not isinstance(data, dict | list):
        fields["content"] = (kind, "source", "bytes")
        return Part(kind, slot, path, fields, base64_of(data), name=name, media_type=media_type)
    if uri := dig(source, ("s3Location", "uri")):
        return Part(kind, slot, path, fields, name=name, media_type=media_type, url=string(uri))
    chunks = source["content"] if isinstance(source.get("content"), list) else [source]
    if kind == "document" and (texts := [text for chunk in chunks if isinstance(text := dig(chunk, ("text",)), str)]):
        data = base64_of("\n".join(texts).encode("utf-8", "replace"))
        return Part(kind, slot, path, fields, data, name=name, media_type="text/plain")
    return None
