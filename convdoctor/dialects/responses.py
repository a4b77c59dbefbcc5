"""OpenAI Responses. Each call, result and reasoning item is a message of its own."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import (
    TEXT,
    WHOLE,
    Dialect,
    arguments_text,
    beyond,
    each_alone,
    is_typed_block,
    media_at_url,
    object_schema,
    opaque,
    results_apart,
    string,
    unknown_message,
    url_of,
    without_extra,
)
from convdoctor.dialects.known_types import PASSED_ON
from convdoctor.errors import Declined
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.model.tools import Tool

CALL: Fields = {"id": ("call_id",), "name": ("name",), "json_text": ("arguments",)}
RESULT: Fields = {"id": ("call_id",), "content": ("output",)}
_FREE_CALL: Fields = {"id": ("call_id",), "name": ("name",)}
_REASONING: Fields = {"signature": ("encrypted_content",)}

_MESSAGE_KEYS = frozenset({"role", "content"})
_CALL_KEYS = frozenset({"call_id", "name", "arguments", "input"})
_RESULT_KEYS = frozenset({"call_id", "output"})
_REASONING_KEYS = frozenset({"encrypted_content"})
_TEXT_KEYS = frozenset({"type", "text"})
_OWN_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_OWN_ITEMS = ("reasoning", "item_reference", "compaction", "tool_search_output", "mcp_approval_response")

OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "tool_search_call": "tool_search_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
}
"""The calls that a host must answer, each with the type of its answer."""
_OUTPUTS = frozenset(OUTPUT_TYPES.values())
_DECLARED = ("function_call", "custom_tool_call", "function_call_output", "custom_tool_call_output")
"""The items of tools that the host declares by name. The others are built in, each with a shape of its own."""


class Responses(Dialect):
    """The Responses dialect. A message's `extra` holds the item's other keys, including `type` and `id`."""

    name = "responses"
    history_key = "input"

    def recognises(self, message: dict[str, Json]) -> bool:
        kind, content = message.get("type"), message.get("content")
        if "role" not in message:
            if not isinstance(kind, str):
                return False
            is_listed = kind in PASSED_ON[self.name] and "id" in message
            return is_listed or kind in _OWN_ITEMS or kind.endswith(("_call", "_call_output"))
        return isinstance(content, list) and any(dig(block, ("type",)) in _OWN_BLOCKS for block in content)

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict):
            return unknown_message(slot, value)
        kind = string(value.get("type"))
        if "role" in value and kind in ("", "message"):
            return _message(value, slot)
        if kind == "reasoning":
            summary = value.get("summary")
            text = "\n".join(string(dig(item, ("text",))) for item in summary) if isinstance(summary, list) else ""
            part = Part("reasoning", slot, (), _REASONING, text, signature=string(value.get("encrypted_content")))
            return Message("assistant", [part], (slot,), "list", beyond(value, _REASONING_KEYS))
        if kind in OUTPUT_TYPES and _runs_on_host(kind, value):
            return Message("assistant", [_call(kind, value, slot)], (slot,), "list", beyond(value, _CALL_KEYS))
        if kind in _OUTPUTS and _runs_on_host(kind, value):
            return Message("tool", [_result(kind, value, slot)], (slot,), "list", beyond(value, _RESULT_KEYS))
        message = unknown_message(slot, value)
        message.extra = value
        return message

    def new_result(self, call: Part, text: str) -> Json:
        stored = call.raw if self.owns(call) else None
        kind = string(dig(stored, ("type",)))
        kind = kind if kind in OUTPUT_TYPES else "function_call"
        called_by = {"caller": caller} if (caller := dig(stored, ("caller",))) else {}
        return {"type": OUTPUT_TYPES[kind], "call_id": call.id, **_failure(kind, text), **called_by}

    def text_block(self, text: str, role: str) -> Json:
        return {"type": "output_text" if role == "assistant" else "input_text", "text": text}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return {"type": "message", "role": role, "content": blocks}

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        arranged: list[Message] = []
        for stored in messages:
            if all(slot.shape.name == self.name for slot in stored.slots) and len(stored.slots) == 1:
                arranged.append(stored)
                continue
            if stored.role != "other":
                for message in results_apart(without_extra(stored)):
                    parts = [part for part in message.parts if part.kind != "reasoning"]
                    arranged += [message.with_parts(group) for group in each_alone(parts, "call")]
        return arranged

    def render(self, message: Message) -> Json:
        parts, extra = message.parts, self.extra_of(message)
        if len(parts) == 1 and (parts[0].kind in ("call", "result", "reasoning") or message.role == "other"):
            return self._item(parts[0], message)
        content: Json = self.content_of(message, parts, lambda part: self._block(part, message.role))
        if message.form == "string" and len(parts) == 1 and parts[0].kind == "text":
            content = parts[0].content
        elif message.form in ("null", "absent") and not parts:
            content = None
        return {**extra, "role": message.role, "content": content}

    def _item(self, part: Part, message: Message) -> Json:
        extra = self.extra_of(message)
        if part.kind == "opaque":
            return extra or part.content
        if part.kind == "reasoning":
            signed = part.signature or "encrypted_content" in (part.raw or ())
            return {"type": "reasoning", **extra, **({"encrypted_content": part.signature or None} if signed else {})}
        if self.owns(part) and (not part.altered or (part.kind == "call" and part.raw.get("type") not in _DECLARED)):
            known = _CALL_KEYS if part.kind == "call" else _RESULT_KEYS
            item = {**extra, **{key: value for key, value in part.raw.items() if key in known}}
            return {**item, "call_id": part.id} if part.altered else item
        if part.kind == "result":
            output = self.blocks(part.children, lambda child: self._block(child, "user")) or part.text
            return {"type": "function_call_output", **extra, "call_id": part.id, "output": output}
        free = extra.get("type") == "custom_tool_call"
        arguments = {"input": part.content} if free else {"arguments": arguments_text(part)}
        return {"type": "function_call", **extra, "call_id": part.id, "name": part.name, **arguments}

    def _block(self, part: Part, role: str) -> Json:
        if part.kind == "text":
            return self.text_block(part.text, role)
        if part.kind == "image":
            return {"type": "input_image", "image_url": url_of(part)}
        if part.kind == "document":
            source = {"file_url": part.url} if part.url else {"file_data": url_of(part)}
            return {"type": "input_file", "filename": part.name or "document", **source}
        return None

    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        functions = [{"name": t.name, "description": t.description, "parameters": object_schema(t)} for t in tools]
        return {"tools": [{"type": "function", **function} for function in functions]}


def _runs_on_host(kind: str, item: dict[str, Json]) -> bool:
    """Tell whether the host must answer the call. A built-in tool may run on the provider's side instead."""
    if kind in _DECLARED:
        return True
    return item.get("execution") != "server" and (item.get("call_id") is not None or kind == "local_shell_call_output")


def _call(kind: str, item: dict[str, Json], slot: Slot) -> Part:
    call_id = string(item.get("call_id"))
    if kind == "function_call":
        return Part("call", slot, (), CALL, item.get("arguments"), call_id, string(item.get("name")))
    if kind == "custom_tool_call":
        return Part("call", slot, (), _FREE_CALL, item.get("input"), call_id, string(item.get("name")))
    asked = {key: value for key, value in item.items() if key not in ("type", "id", "call_id", "status")}
    return Part("call", slot, (), {"id": ("call_id",)}, asked, call_id, kind)


def _result(kind: str, item: dict[str, Json], slot: Slot) -> Part:
    output = item.get("tools" if kind == "tool_search_output" else "output")
    # The SDK's type for a local shell's output names the call by `id`; the Agents SDK sends `call_id`.
    id_key = "id" if kind == "local_shell_call_output" and "call_id" not in item else "call_id"
    call_id = string(item.get(id_key))
    if kind not in _DECLARED:
        fields: Fields = {**(RESULT if isinstance(output, str) else {}), "id": (id_key,)}
        return Part("result", slot, (), fields, output, call_id)
    name = "" if call_id else string(item.get("name"))
    if isinstance(output, list):
        children = [decode_block(block, slot, ("output", i)) for i, block in enumerate(output)]
        return Part("result", slot, (), RESULT, None, call_id, name, children=children or ())
    return Part("result", slot, (), RESULT, output, call_id, name)


def _failure(call_type: str, text: str) -> dict[str, Json]:
    """Return the members of an output which says that a call of this type failed."""
    if call_type == "computer_call":
        raise Declined("the answer to a computer call is a screenshot, which cannot be made up")
    if call_type == "local_shell_call":
        raise Declined("OpenAI's SDKs disagree on how a local shell's output names its call")
    shapes: dict[str, dict[str, Json]] = {
        "shell_call": {"output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]},
        "apply_patch_call": {"status": "failed", "output": text},
        "tool_search_call": {"execution": "client", "status": "incomplete", "tools": []},
        "video_metadata_call": {"execution": "client", "output": text},
        "video_read_call": {"execution": "client", "status": "completed", "output": text},
    }
    return shapes.get(call_type, {"output": text})


def _message(value: dict[str, Json], slot: Slot) -> Message:
    message = Message(string(value["role"]), [], (slot,), "list", beyond(value, _MESSAGE_KEYS))
    content = value.get("content")
    if isinstance(content, list):
        message.parts = [decode_block(block, slot, ("content", i)) for i, block in enumerate(content)]
    elif content is None:
        message.form = "null" if "content" in value else "absent"
    elif is_typed_block(content):
        message.form = "object"
        message.parts = [decode_block(content, slot, ("content",))]
    else:
        message.form = "string"
        message.parts = [Part("text", slot, ("content",), WHOLE, content)]
    return message


def decode_block(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "input_text" or kind == "output_text" or kind == "text":
        return Part("text", slot, path, TEXT, block.get("text"), "", "", beyond(block, _TEXT_KEYS))
    if kind == "input_image" and block.get("image_url") is not None:
        return media_at_url("image", slot, path, ("image_url",), block["image_url"])
    if kind == "input_file":
        for key in ("file_data", "file_url"):
            if block.get(key):
                return media_at_url("document", slot, path, (key,), block[key], string(block.get("filename")))
    return opaque(slot, path, block)
