"""Cline's messages: like Anthropic's whatever the provider, but with images and tool output of its own."""

from __future__ import annotations

from convdoctor.dialects.anthropic import decode_block
from convdoctor.dialects.dialect import WHOLE, string
from convdoctor.hostkit.passed_reasoning import ReasoningInBlocks
from convdoctor.hosts.cline.compaction import unwrapped
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_IMAGE: Fields = {"content": ("data",), "media_type": ("mediaType",)}
_RESULT: Fields = {"id": ("tool_use_id",), "name": ("name",), "content": ("content",)}


class ClineShape(ReasoningInBlocks):
    name = "cline"
    results_are_blocks = True

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict):
            return Message("other", [], (slot,))  # reported as malformed
        role, content = string(value.get("role")), value.get("content")
        if isinstance(content, str):
            parts = [Part("text", slot, ("content",), WHOLE, content)]
        else:
            blocks = content if isinstance(content, list) else []
            parts = [_part(block, slot, ("content", index)) for index, block in enumerate(blocks)]
        if role == "user":
            parts = [p.sent_as(content=unwrapped(p.text)) if _is_wrapped(p) else p for p in parts]
        return Message(role, parts, (slot,), time=value.get("ts"))

    def reasoning_block(self, text: str) -> Json:
        return {"type": "thinking", "thinking": text}

    def new_result(self, call: Part, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": call.id, "name": call.name, "content": text, "is_error": True}


def _is_wrapped(part: Part) -> bool:
    return part.kind == "text" and part.text.startswith(("<user_input", "<user_command"))


def _is_image(block: Json) -> bool:
    return dig(block, ("type",)) == "image" and isinstance(block.get("data"), str)


def _image(block: Json, slot: Slot, path: JsonPath) -> Part:
    return Part("image", slot, path, _IMAGE, block["data"], media_type=string(block.get("mediaType")))


def _part(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = dig(block, ("type",))
    if _is_image(block):
        return _image(block, slot, path)
    if kind == "file":
        return Part("text", slot, path, {"content": ("content",)}, string(block.get("content")))
    if kind == "tool_result":
        images: list[Part] = []
        output = _without_images(block.get("content"), slot, (*path, "content"), images)
        text = output if isinstance(output, str) else to_text(output, separators=(",", ":"))
        id, name, failed = string(block.get("tool_use_id")), string(block.get("name")), block.get("is_error") is True
        children = [Part("text", content=text), *images] if images else ()
        return Part("result", slot, path, _RESULT, None if images else text, id, name, None, children, failed)
    part = decode_block(block, slot, path)
    part.extra = None  # Cline builds each block anew, so no further key is sent
    if kind == "tool_use":
        part.signature, part.fields = string(block.get("signature")), {**part.fields, "signature": ("signature",)}
    return part


def _without_images(output: Json, slot: Slot, path: JsonPath, images: list[Part]) -> Json:
    """Output is sent as JSON text, and the images in its lists behind that. Those are added to `images`."""
    if isinstance(output, dict):
        return {key: _without_images(item, slot, (*path, key), images) for key, item in output.items()}
    if not isinstance(output, list):
        return output
    images += [_image(item, slot, (*path, i)) for i, item in enumerate(output) if _is_image(item)]
    return [_without_images(item, slot, (*path, i), images) for i, item in enumerate(output) if not _is_image(item)]
