"""The layout of pi's messages. Blocks are under `content`, and each tool result is a message of its own."""

from __future__ import annotations

import re
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from convdoctor.dialects.dialect import WHOLE, opaque, string, unknown_message
from convdoctor.dialects.shape import Shape
from convdoctor.formats.pi import reasoning
from convdoctor.model.changes import Add, Change, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.stores.inputs import depends_on

_CALL: Fields = {"id": ("id",), "name": ("name",), "content": ("arguments",), "signature": ("thoughtSignature",)}
_TEXT: Fields = {"content": ("text",), "signature": ("textSignature",)}
_THINKING: Fields = {"content": ("thinking",), "signature": ("thinkingSignature",)}
_IMAGE: Fields = {"content": ("data",), "media_type": ("mimeType",)}
_RESULT: Fields = {"id": ("toolCallId",), "name": ("toolName",), "content": ("content",)}
_TEXT_RESULT: Fields = {**_RESULT, "content": ("content", 0, "text")}
_RESULT_KEYS = ("toolCallId", "toolName", "isError")
_BLOB_PREFIX = "blob:sha256:"
"""oh-my-pi, a fork of pi, keeps images outside the session. Their `data` is this prefix and the name of a file."""


class PiShape(Shape):
    name = "pi"

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict):
            return unknown_message(slot, value)
        role = value.get("role", value.get("type"))
        if role == "toolResult":
            return Message("tool", [_result(value, slot)], (slot,))
        if role == "bashExecution":
            return Message("user", [Part("text", slot, content=_shell_text(value))], (slot,))
        if role not in ("user", "assistant", "custom", "hookMessage", "custom_message"):
            return unknown_message(slot, value)
        role = "assistant" if role == "assistant" else "user"
        content = value.get("content")
        if isinstance(content, str):
            return Message(role, [Part("text", slot, ("content",), WHOLE, content)], (slot,), "string")
        return Message(role, _blocks(content, slot), (slot,))

    def new_result(self, call: Part, text: str) -> Json:
        call_id = dig(call.raw, ("id",)) or call.id  # The stored id, not the one converted for the provider.
        content = [self.text_block(text, "tool")]
        return {"role": "toolResult", "toolCallId": call_id, "toolName": call.name, "content": content, "isError": True}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "result" and field == "content":
            return self._replace_texts(slot, string(value))
        return super().set(slot, part, field, value)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if key in reasoning.CHAT_KEYS:
            return reasoning.set_chat_key(slot, key, value)
        is_output = dig(slot.value, (*path, "type")) in ("text", "toolCall") or "toolCallId" in slot.value
        if is_output and key == "id" and value is REMOVE:
            return reasoning.remove_output_id(slot, path)
        return reasoning.set_item_key(slot, path, key, value) or super().set_key(slot, path, key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        return [*super().drop(slot, part), *reasoning.native_copies(slot, part)]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind != "result":
            return super().as_text(slot, part, role, text)
        gone = [Cut(slot.record, (*slot.path, key)) for key in _RESULT_KEYS if key in slot.value]
        return [Put(slot.record, (*slot.path, "role"), "user"), *gone, *self._replace_texts(slot, text)]

    def _replace_texts(self, slot: Slot, text: str) -> list[Change]:
        """Replace a result's texts with one text, and keep its images."""
        record, path = slot.record, (*slot.path, "content")
        block = self.text_block(text, "user")
        content = dig(record.value, path)
        if not isinstance(content, list):
            return [Put(record, path, [block])]
        texts = [index for index, item in enumerate(content) if dig(item, ("type",)) == "text"]
        if not texts:
            return [Add(record, (*path, 0), block)]
        return [Put(record, (*path, texts[0], "text"), text), *(Cut(record, (*path, index)) for index in texts[1:])]


PI = PiShape()


def _blocks(content: Json, slot: Slot) -> list[Part]:
    return [_block(block, slot, ("content", i)) for i, block in enumerate(content)] if type(content) is list else []


def _block(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text":
        return Part("text", slot, path, _TEXT, string(block.get("text")), signature=string(block.get("textSignature")))
    if kind == "toolCall":
        call_id, name = string(block.get("id")), string(block.get("name"))
        signature = string(block.get("thoughtSignature"))
        return Part("call", slot, path, _CALL, block.get("arguments"), call_id, name, signature=signature)
    if kind == "thinking":
        signature = string(block.get("thinkingSignature"))
        if block.get("redacted"):
            return Part("reasoning", slot, path, name="redacted_thinking", signature=signature)
        return Part("reasoning", slot, path, _THINKING, string(block.get("thinking")), name=kind, signature=signature)
    if kind == "image":
        return _image(block, slot, path)
    return opaque(slot, path, block)


def _image(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    stored = string(block.get("data"))
    data = _read_blob(stored, slot.record) if stored.startswith(_BLOB_PREFIX) else stored
    if data is None:  # A part without a slot cannot be changed, so no repair removes an image that was not checked.
        return Part("text", content=f"[An image that is kept outside the session: {stored}]")
    return Part("image", slot, path, _IMAGE, data, media_type=string(block.get("mimeType")))


def _read_blob(reference: str, record: Record) -> str | None:
    """Read an image of oh-my-pi as base64. The folder `blobs` lies beside `sessions`, so a copied session has none."""
    name = reference.removeprefix(_BLOB_PREFIX)
    file = record.locate().file
    if not file or not re.fullmatch("[0-9a-f]{64}", name):
        return None
    for folder in Path(file).absolute().parents:
        if folder.name == "sessions":
            blob = folder.parent / "blobs" / name
            depends_on(blob)
            with suppress(OSError):
                return b64encode(blob.read_bytes()).decode()
    return None


def _result(value: dict[str, Json], slot: Slot) -> Part:
    content = value.get("content")
    children = _blocks(content, slot)
    call_id, name = string(value.get("toolCallId")), string(value.get("toolName"))
    failed = value.get("isError") is True
    if len(children) == 1 and children[0].kind == "text" and children[0].slot:
        return Part("result", slot, (), _TEXT_RESULT, children[0].content, call_id, name, failed=failed)
    if children:
        return Part("result", slot, (), _RESULT, None, call_id, name, children=children, failed=failed)
    return Part("result", slot, (), _RESULT, content if isinstance(content, str) else "", call_id, name, failed=failed)


def _shell_text(value: dict[str, Json]) -> str:
    """Describe a shell command that the user ran, as pi does for the model."""
    output = f"```\n{value['output']}\n```" if value.get("output") else "(no output)"
    text = f"Ran `{value.get('command')}`\n{output}"
    if value.get("cancelled"):
        return f"{text}\n\n(command cancelled)"
    if value.get("exitCode"):
        return f"{text}\n\nCommand exited with code {value['exitCode']}"
    return text
