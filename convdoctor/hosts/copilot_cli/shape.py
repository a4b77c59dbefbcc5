"""The events that are messages: a prompt, a notification, a reply, or a tool's result."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Sequence

from convdoctor.dialects.anthropic import decode_block
from convdoctor.dialects.dialect import WHOLE, media_kind, string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

MESSAGES = ("user.message", "system.notification", "assistant.message", "tool.execution_complete")
CALL: Fields = {"id": ("toolCallId",), "name": ("name",), "content": ("arguments",)}
_FILE_LINE = "taggedFilesEntry"
RESPONSES_ITEM = "item"
_THINKING_KEYS = ("reasoningBlocks", "reasoningOpaque", "reasoningText", "encryptedContent")
_CLOCK = re.compile(r"<current_datetime>[^<]*</current_datetime>\s*(?=\S)")


class Events(Shape):
    name = "copilot-cli"

    def __init__(self) -> None:
        self.assets: dict[str, str] = {}
        """The base64 of each `session.binary_asset`, by its id."""

    def decode(self, value: Json, slot: Slot) -> Message:
        kind, data = value["type"], value["data"]
        if kind == "tool.execution_complete":
            failed = not data["success"] if type(data.get("success")) is bool else bool(data.get("error"))
            output = ("error", "message") if failed and data.get("error") else ("result", "content")
            fields = {"id": ("data", "toolCallId"), "content": ("data", *output)}
            held = data.get(output[0])
            text, id = _text(held.get(output[1]) if isinstance(held, dict) else held), _text(data.get("toolCallId"))
            return Message("tool", [Part("result", slot, (), fields, text, id, failed=failed)], (slot,))
        path = _text_path(value)
        text = _text(dig(value, path))
        said = Part("text", slot, path, WHOLE, text)
        if kind != "assistant.message":
            clock = _CLOCK.match(text)
            parts = [said.sent_as(content=text[clock.end() :]) if clock else said, *self._attachments(value, slot)]
            return Message("user", parts, (slot,), "list" if parts[1:] else "string", time=value.get("timestamp"))
        calls = [
            Part("call", slot, at, CALL, _arguments(call), _text(call.get("toolCallId")), _text(call.get("name")))
            for at, call in _objects(value, ("data", "toolRequests"))
        ]
        parts = [*_reasoning(value, slot), *([said] if text else []), *calls]
        return Message("assistant", parts, (slot,), time=value.get("timestamp"))

    def _attachments(self, event: Json, slot: Slot) -> list[Part]:
        """A file that the model takes is sent whole. Of any other it gets one line, which names it."""
        parts = []
        for path, item in _objects(event, ("data", "attachments")):
            if data := item.get("data") or self.assets.get(string(item.get("assetId"))):
                kind = media_kind(media_type := string(item.get("mimeType")))
                name = "" if kind == "image" else string(item.get("displayName"))
                parts.append(Part(kind, slot, path, content=data, media_type=media_type, name=name))
            elif line := string(item.get(_FILE_LINE)):
                parts.append(Part("text", slot, path, {"content": (_FILE_LINE,)}, line))
        return parts

    def new_result(self, call: Part, text: str) -> Json:
        data = {"toolCallId": call.id, "success": False, "error": {"message": text}}
        return {"type": "tool.execution_complete", "data": data}

    def text_message(self, role: str, text: str) -> Json:
        return {"type": "assistant.message" if role == "assistant" else "user.message", "data": {"content": text}}

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        raise Declined("the parts of an event cannot move to another")

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if field != "media":
            return super().set(slot, part, field, value)
        media_type, data = value  # the asset is named by its hash and may be shared, so the new image goes inline
        blob = {"type": "blob", "mimeType": media_type, "data": data, "byteLength": len(b64decode(data))}
        return [Put(slot.record, part.path, {**blob, "displayName": string(part.raw.get("displayName"))})]

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if key in ("reasoning_opaque", "reasoning_text") and value is REMOVE:
            return _without_reasoning(slot)
        return super().set_key(slot, path, key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.kind == "reasoning":
            return _without_reasoning(slot)
        return super().drop(slot, part)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind == "result":
            return [Put(slot.record, (key,), value) for key, value in self.text_message("user", text).items()]
        if part.path[:2] == ("data", "attachments"):  # the note becomes the file's line, so the prompt is untouched
            name = string(part.raw.get("displayName"))
            file = {"type": "file", "path": part.raw.get("path") or name, "displayName": name, _FILE_LINE: text}
            return [Put(slot.record, part.path, file)]
        path = _text_path(slot.value)
        if part.kind == "text":
            return [Put(slot.record, path, text)]
        joined = "\n".join(filter(None, [string(dig(slot.value, path)), text]))
        return [Put(slot.record, path, joined), *self.drop(slot, part)]


def _reasoning(event: Json, slot: Slot) -> list[Part]:
    """A Responses item has no fields, so it is never taken for Claude's thinking."""
    parts = []
    for at, block in _objects(event, ("data", "reasoningBlocks", "blocks")):
        if block.get("type") == "reasoning":
            parts.append(Part("reasoning", slot, at, content="", name=RESPONSES_ITEM))
        elif (part := decode_block(block, slot, at)).kind == "reasoning":
            parts.append(part)
    return parts


def _without_reasoning(slot: Slot) -> list[Change]:
    return [Cut(slot.record, ("data", key)) for key in _THINKING_KEYS if key in slot.value["data"]]


def _text(value: Json) -> str:
    """What breaks the schema is read as it will be once it is mended."""
    return value if isinstance(value, str) else "" if value is None else to_text(value)


def _text_path(event: Json) -> JsonPath:
    return ("data", "content" if event["data"].get("transformedContent") is None else "transformedContent")


def _arguments(call: dict[str, Json]) -> Json:
    return {} if call.get("arguments") is None else call["arguments"]


def _objects(event: Json, path: JsonPath) -> list[tuple[JsonPath, dict[str, Json]]]:
    items = dig(event, path)
    return [((*path, i), x) for i, x in enumerate(items if isinstance(items, list) else ()) if isinstance(x, dict)]
