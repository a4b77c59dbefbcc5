"""The events that are messages: a prompt, a notification, a reply, or a tool's result."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Sequence

from convdoctor.dialects.anthropic import decode_block
from convdoctor.dialects.dialect import WHOLE, media_kind, string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hosts.copilot_cli.schema import new_id
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

MESSAGE_EVENTS = ("user.message", "system.notification", "assistant.message", "tool.execution_complete")
CALL: Fields = {"id": ("toolCallId",), "name": ("name",), "content": ("arguments",)}
RESPONSES_ITEM = "item"
"""The name of a reasoning part that was received on Responses."""
REASONING_SOURCE: JsonPath = ("reasoningBlocks", "provider")
FROM_CLAUDE = "anthropic-messages"
"""Only the reasoning of a reply with this source is sent as `reasoning_content`."""
_FILE_LINE = "taggedFilesEntry"
_REASONING_KEYS = ("reasoningBlocks", "reasoningOpaque", "reasoningText", "encryptedContent")
_TIME_STAMP = re.compile(r"<current_datetime>[^<]*</current_datetime>\s*(?=\S)")


class EventShape(Shape):
    name = "copilot-cli"

    def __init__(self) -> None:
        self.assets: dict[str, str] = {}
        """The base64 of each `session.binary_asset`, by its id."""

    def decode(self, value: Json, slot: Slot) -> Message:
        if value["type"] == "tool.execution_complete":
            return Message("tool", [_result(value["data"], slot)], (slot,))
        time = value.get("timestamp")
        path = _text_path(value)
        text = Part("text", slot, path, WHOLE, _text(dig(value, path)))
        if value["type"] == "assistant.message":
            texts = [text] if text.content else []
            return Message("assistant", [*_reasoning(value, slot), *texts, *_calls(value, slot)], (slot,), time=time)
        if time_stamp := _TIME_STAMP.match(text.content):
            text = text.sent_as(content=text.content[time_stamp.end() :])
        attachments = self._attachments(value, slot)
        return Message("user", [text, *attachments], (slot,), "list" if attachments else "string", time=time)

    def _attachments(self, event: Json, slot: Slot) -> list[Part]:
        """A file of a type that the model accepts is sent in full. For any other, only a line with its name is sent."""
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
        raise Declined("the parts of one event cannot be moved to another")

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if field != "media":
            return super().set(slot, part, field, value)
        # An asset is named by its hash and may be shared, so the new image is stored in the prompt instead.
        media_type, data = value
        blob = {"type": "blob", "mimeType": media_type, "data": data, "byteLength": len(b64decode(data))}
        return [Put(slot.record, part.path, {**blob, "displayName": string(part.raw.get("displayName"))})]

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if key in ("reasoning_opaque", "reasoning_text", "reasoning_content") and value is REMOVE:
            return _without_reasoning(slot)
        if key == "reasoning_content":
            return _with_reasoning_content(slot, value)
        if key == "id" and value is REMOVE and (holder := _holder_of_call_id(slot, path)):
            return _with_new_call_id(slot, holder)
        return super().set_key(slot, path, key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.kind == "reasoning":
            return _without_reasoning(slot)
        return super().drop(slot, part)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind == "result":
            return [Put(slot.record, (key,), value) for key, value in self.text_message("user", text).items()]
        if part.path[:2] == ("data", "attachments"):  # The note replaces the file's line, and the prompt stays.
            name = string(part.raw.get("displayName"))
            file = {"type": "file", "path": part.raw.get("path") or name, "displayName": name, _FILE_LINE: text}
            return [Put(slot.record, part.path, file)]
        path = _text_path(slot.value)
        if part.kind == "text":
            return [Put(slot.record, path, text)]
        joined = "\n".join(filter(None, [string(dig(slot.value, path)), text]))
        return [Put(slot.record, path, joined), *self.drop(slot, part)]


def _result(data: dict[str, Json], slot: Slot) -> Part:
    success = data.get("success")
    failed = not success if type(success) is bool else bool(data.get("error"))
    key, inner_key = ("error", "message") if failed and data.get("error") else ("result", "content")
    output = data.get(key)
    if isinstance(output, dict):
        output = output.get(inner_key)
    fields = {"id": ("data", "toolCallId"), "content": ("data", key, inner_key)}
    return Part("result", slot, (), fields, _text(output), _text(data.get("toolCallId")), failed=failed)


def _calls(event: Json, slot: Slot) -> list[Part]:
    return [
        Part("call", slot, path, CALL, _arguments(call), _text(call.get("toolCallId")), _text(call.get("name")))
        for path, call in _objects(event, ("data", "toolRequests"))
    ]


def _reasoning(event: Json, slot: Slot) -> list[Part]:
    """Decode a reply's reasoning. A Responses item gets no fields, so that no rule takes it for Claude's thinking."""
    parts = []
    for at, block in _objects(event, ("data", "reasoningBlocks", "blocks")):
        if block.get("type") == "reasoning":
            parts.append(Part("reasoning", slot, at, content="", name=RESPONSES_ITEM))
        elif (part := decode_block(block, slot, at)).kind == "reasoning":
            parts.append(part)
    return parts


def _without_reasoning(slot: Slot) -> list[Change]:
    return [Cut(slot.record, ("data", key)) for key in _REASONING_KEYS if key in slot.value["data"]]


def _with_reasoning_content(slot: Slot, placeholder: str) -> list[Change]:
    """Store the reply's reasoning as unsigned thinking, which is sent on Chat Completions but never to Claude.

    The placeholder is used only if no text of the reasoning is stored.
    """
    data = slot.value["data"]
    if dig(data, REASONING_SOURCE) not in (None, FROM_CLAUDE):
        raise Declined("Copilot CLI sends no reasoning_content for a reply that it received on Responses")
    text = data.get("reasoningText") or placeholder
    thinking = {"type": "thinking", "thinking": text, "signature": ""}
    needed = {"reasoningBlocks": {"provider": FROM_CLAUDE, "blocks": [thinking]}, "reasoningText": text}
    return [Put(slot.record, ("data", key), value) for key, value in needed.items() if not data.get(key)]


def _holder_of_call_id(slot: Slot, path: JsonPath) -> JsonPath | None:
    """Return the path of the object that has the call's id, if the part at `path` is a call or a result."""
    if slot.value["type"] == "tool.execution_complete":
        return ("data",)
    return path if "toolRequests" in path else None


def _with_new_call_id(slot: Slot, holder: JsonPath) -> list[Change]:
    """Change a call's id, because its item id on Responses is made from that and cannot be removed.

    The call and its result each derive the same new id, which differs from turn to turn.
    """
    data = slot.value["data"]
    path = (*holder, "toolCallId")
    id = new_id(dig(slot.value, path), data.get("interactionId"), data.get("turnId"))
    return [Put(slot.record, path, f"call_{id.replace('-', '')}")]


def _text(value: Json) -> str:
    """Read a value that should be text. One that violates the schema is read as it will be after its repair."""
    if isinstance(value, str):
        return value
    return "" if value is None else to_text(value)


def _text_path(event: Json) -> JsonPath:
    return ("data", "content" if event["data"].get("transformedContent") is None else "transformedContent")


def _arguments(call: dict[str, Json]) -> Json:
    return {} if call.get("arguments") is None else call["arguments"]


def _objects(event: Json, path: JsonPath) -> list[tuple[JsonPath, dict[str, Json]]]:
    """Return the objects in the list at `path`, each with its own path."""
    items = dig(event, path)
    if not isinstance(items, list):
        return []
    return [((*path, index), item) for index, item in enumerate(items) if isinstance(item, dict)]
