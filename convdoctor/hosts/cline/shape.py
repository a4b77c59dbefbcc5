"""Cline's messages. For every provider they have Anthropic's layout, except for images and tool output."""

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
            return Message("other", [], (slot,))  # `malformed_messages` reports it.
        role = string(value.get("role"))
        content = value.get("content")
        if isinstance(content, str):
            parts = [Part("text", slot, ("content",), WHOLE, content)]
        else:
            blocks = content if isinstance(content, list) else []
            parts = [_part(block, slot, ("content", index)) for index, block in enumerate(blocks)]
        if role == "user":
            parts = [_without_prompt_tags(part) for part in parts]
        return Message(role, parts, (slot,), time=value.get("ts"))

    def reasoning_block(self, text: str) -> Json:
        return {"type": "thinking", "thinking": text}

    def new_result(self, call: Part, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": call.id, "name": call.name, "content": text, "is_error": True}


def _without_prompt_tags(part: Part) -> Part:
    if part.kind == "text" and part.text.startswith(("<user_input", "<user_command")):
        return part.sent_as(content=unwrapped(part.text))
    return part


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
        return _result(block, slot, path)
    part = decode_block(block, slot, path)
    part.extra = None  # Cline rebuilds each block, so unknown keys are not sent.
    if kind == "tool_use":
        part.signature = string(block.get("signature"))
        part.fields = {**part.fields, "signature": ("signature",)}
    return part


def _result(block: Json, slot: Slot, path: JsonPath) -> Part:
    """Decode a tool's result. Cline sends the output as JSON text, followed by the images that it contained."""
    images: list[Part] = []
    output = _without_images(block.get("content"), slot, (*path, "content"), images)
    text = output if isinstance(output, str) else to_text(output, separators=(",", ":"))
    return Part(
        "result",
        slot,
        path,
        _RESULT,
        content=None if images else text,
        id=string(block.get("tool_use_id")),
        name=string(block.get("name")),
        children=[Part("text", content=text), *images] if images else (),
        failed=block.get("is_error") is True,
    )


def _without_images(output: Json, slot: Slot, path: JsonPath, images: list[Part]) -> Json:
    """Return the output without the images in its lists, and add those to `images`."""
    if isinstance(output, dict):
        return {key: _without_images(item, slot, (*path, key), images) for key, item in output.items()}
    if not isinstance(output, list):
        return output
    images += [_image(item, slot, (*path, i)) for i, item in enumerate(output) if _is_image(item)]
    return [_without_images(item, slot, (*path, i), images) for i, item in enumerate(output) if not _is_image(item)]
