"""How pydantic-ai lays out a request or a response, and its parts."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import WHOLE, media_kind, opaque, string, unknown_message
from convdoctor.hostkit.passed_reasoning import ReasoningInBlocks
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import MEDIA, Fields, Kind, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_TEXT: Fields = {"content": ("content",)}
_CALL: Fields = {"id": ("tool_call_id",), "name": ("tool_name",), "json_text": ("args",)}
_RESULT: Fields = {"id": ("tool_call_id",), "name": ("tool_name",), "content": ("content",)}
_THINKING: Fields = {"content": ("content",), "signature": ("signature",)}
_THOUGHT_SIGNATURE = ("provider_details", "thought_signature")
_REDACTED_IDS = ("redacted_thinking", "redacted_content")
_WEB_TOOLS = ("web_search", "web_fetch")
_BINARY: Fields = {"content": ("data",), "media_type": ("media_type",)}


class ModelMessage(ReasoningInBlocks):
    """A request or a response. One request may be sent as several messages."""

    name = "pydantic-ai"
    content_key = "parts"
    blocks_at = ("parts",)
    results_are_blocks = True
    results_share_message = True

    def decode(self, value: Json, slot: Slot) -> Message:
        if dig(value, ("kind",)) not in ("request", "response") or not isinstance(value.get("parts"), list):
            return unknown_message(slot, value)
        parts = [part for index, block in enumerate(value["parts"]) for part in _parts(block, slot, ("parts", index))]
        time = value.get("timestamp") or dig(value, ("parts", 0, "timestamp"))
        role = "user" if value["kind"] == "request" else "assistant"
        return Message(role, parts, (slot,), "string" if any(p.kind == "text" for p in parts) else "list", time=time)

    def new_result(self, call: Part, text: str) -> Json:
        return {"tool_name": call.name, "content": text, "tool_call_id": call.id, "part_kind": "tool-return"}

    def text_block(self, text: str, role: str) -> Json:
        kind = {"assistant": "text", "system": "system-prompt"}.get(role, "user-prompt")
        return {"content": text, "part_kind": kind}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return {"parts": blocks, "kind": "response" if role == "assistant" else "request"}

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        wrapped = [
            {"content": [block], "part_kind": "user-prompt"} if part and _is_inside_prompt(part) else block
            for part, block in zip(parts, blocks, strict=True)
        ]
        return self.new_message(role, wrapped)

    def reasoning_block(self, text: str) -> Json:
        return {"content": text, "id": "reasoning_content", "part_kind": "thinking"}

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if key != "id" or value is not REMOVE or not path:
            return super().set_key(slot, path, key, value)
        return [Put(slot.record, (*slot.path, *path, "id"), None)] if dig(slot.value, (*path, "id")) else []

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.kind == "reasoning":
            return [Cut(slot.record, slot.path + path) for path in pieces_of(slot, part)]
        return super().drop(slot, part)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if _is_inside_prompt(part):
            return [Put(slot.record, slot.path + part.path, text)]
        return super().as_text(slot, part, role, text)


def pieces_of(slot: Slot, reasoning: Part) -> list[JsonPath]:
    """Find the parts of one Responses reasoning item, which has a part for each paragraph of its summary."""
    id = string(reasoning.raw.get("id"))
    if not id.startswith("rs_"):
        return [reasoning.path]
    return [("parts", index) for index, block in enumerate(slot.value["parts"]) if dig(block, ("id",)) == id]


def _is_inside_prompt(part: Part) -> bool:
    return len(part.path) > 2


def _parts(block: Json, slot: Slot, path: JsonPath) -> list[Part]:
    content = dig(block, ("content",))
    if isinstance(content, list) and block.get("part_kind") == "user-prompt":
        return [_prompt_item(item, slot, (*path, "content", index)) for index, item in enumerate(content)]
    return [_part(block, slot, path)]


def _part(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = dig(block, ("part_kind",))
    if kind == "tool-call":
        return _call("call", block, slot, path)
    if kind == "tool-return" or (kind == "retry-prompt" and block.get("tool_name") is not None):
        return _result(block, slot, path)
    if kind in ("user-prompt", "system-prompt", "text", "retry-prompt"):
        return Part("text", slot, path, _TEXT, json_text(block.get("content")))
    if kind == "thinking":
        name = "redacted_thinking" if block.get("id") in _REDACTED_IDS else ""
        signature = string(block.get("signature"))
        return Part("reasoning", slot, path, _THINKING, string(block.get("content")), name=name, signature=signature)
    if kind == "compaction":
        return _compaction(block, slot, path)
    if kind in ("builtin-tool-call", "builtin-tool-return") and block.get("provider_name") == "anthropic":
        return _anthropic_tool(block, slot, path)
    return opaque(slot, path, block)


def _call(kind: Kind, block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    id, name = string(block.get("tool_call_id")), string(block.get("tool_name"))
    call = Part(kind, slot, path, _CALL, json_text(block.get("args") or {}), id, name)
    if signature := dig(block, _THOUGHT_SIGNATURE):
        call.signature = string(signature)
        call.fields = {**_CALL, "signature": _THOUGHT_SIGNATURE}
    return call


def _result(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    id, name = string(block.get("tool_call_id")), string(block.get("tool_name"))
    content = block.get("content")
    is_retry = block["part_kind"] == "retry-prompt"
    if not is_retry and (children := _output_with_files(content, slot, (*path, "content"))):
        return Part("result", slot, path, _RESULT, None, id, name, children=children)
    output = "" if content is None else json_text(content)
    return Part("result", slot, path, _RESULT, output, id, name, failed=is_retry)


def _compaction(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    """In a request, a compaction is the application's own summary, which is sent as the user's text."""
    if slot.value["kind"] == "request" and block.get("content"):
        return Part("text", slot, path, _TEXT, json_text(block["content"]))
    return Part("opaque", slot, path, content=block, name="compaction")


def _anthropic_tool(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    """Read the call or the result of a tool that Anthropic runs. Only its web tools are known."""
    name = string(block.get("tool_name"))
    if name in _WEB_TOOLS and block["part_kind"] == "builtin-tool-call":
        return _call("server_call", block, slot, path)
    tool = name.removesuffix("_tool_result")  # Older versions stored the name with this ending.
    if tool not in _WEB_TOOLS:
        return opaque(slot, path, block)
    id = string(block.get("tool_call_id"))
    return Part("server_result", slot, path, _RESULT, block.get("content"), id, f"{tool}_tool_result")


def _output_with_files(content: Json, slot: Slot, path: JsonPath) -> list[Part]:
    """Return the parts of a tool's output if it is a file or a list with one. Files nested deeper are sent as JSON."""
    items = [((*path, i), item) for i, item in enumerate(content)] if isinstance(content, list) else [(path, content)]
    if not any(_is_file(item) for _, item in items):
        return []
    return [
        _prompt_item(item, slot, at) if _is_file(item) else Part("text", slot, at, WHOLE, json_text(item))
        for at, item in items
    ]


def _is_file(item: Json) -> bool:
    """Check more than the `kind`, because a tool's own object may have that key too."""
    kind = dig(item, ("kind",))
    if kind == "binary":
        return "data" in item and "media_type" in item
    return any(kind == f"{medium}-url" for medium in MEDIA) and "url" in item and "media_type" in item


def json_text(value: Json) -> str:
    return value if isinstance(value, str) else to_text(value, separators=(",", ":"))


def _prompt_item(item: Json, slot: Slot, path: JsonPath) -> Part:
    if isinstance(item, str):
        return Part("text", slot, path, WHOLE, item)
    kind, media_type = string(dig(item, ("kind",))), string(dig(item, ("media_type",)))
    if kind == "binary":
        data = string(item.get("data")).replace("-", "+").replace("_", "/")  # It is stored in the URL-safe alphabet.
        return Part(media_kind(media_type), slot, path, _BINARY, data, media_type=media_type)
    if kind == "uploaded-file":
        return Part("opaque", slot, path, content=item, name="file")
    medium = next((medium for medium in MEDIA if kind == f"{medium}-url"), None)
    if medium:
        return Part(medium, slot, path, media_type=media_type, url=string(item.get("url")))
    if kind == "text-content":
        return Part("text", slot, path, _TEXT, string(item.get("content")))
    return opaque(slot, path, item)
