"""Gemini generateContent. Keys are read in camelCase and in the snake_case that the Python SDK saves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.dialects.dialect import (
    TEXT,
    Dialect,
    arguments_value,
    base64_of,
    media_kind,
    object_schema,
    opaque,
    results_in_user_turns,
    string,
    unknown_message,
)
from convdoctor.model.changes import Change, Moved, Put
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig, members_of
from convdoctor.model.tools import Tool

_RESULT_KEYS = ("functionResponse", "function_response")


class Gemini(Dialect):
    name = "gemini"
    history_key = "contents"
    content_key = "parts"
    results_are_blocks = True

    def recognises(self, message: dict[str, Json]) -> bool:
        parts = message.get("parts")
        parts = [parts] if isinstance(parts, dict) else parts
        if "content" in message or not isinstance(parts, list) or not (parts or "role" in message):
            return False
        tagged = any(isinstance(part, dict) and ("type" in part or "part_kind" in part) for part in parts)
        return not tagged and message.get("role", "user") in ("user", "model", "function", "tool")

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict) or not ("parts" in value or "role" in value):
            return unknown_message(slot, value)
        role, blocks = value.get("role"), value.get("parts")
        role = "assistant" if role == "model" else "system" if role == "system" else "user"
        if isinstance(blocks, list):
            return Message(role, [decode_block(block, slot, ("parts", i)) for i, block in enumerate(blocks)], (slot,))
        if isinstance(blocks, dict):  # the API takes one value for any repeated field
            return Message(role, [decode_block(blocks, slot, ("parts",))], (slot,), "object")
        return Message(role, [opaque(slot, ("parts",), blocks)] if blocks else [], (slot,))

    def new_result(self, call: Part, text: str) -> Json:
        return {"functionResponse": {**_id_of(call), "name": call.name, "response": {"error": text}}}

    def text_block(self, text: str, role: str) -> Json:
        return {"text": text}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return {"role": "model" if role == "assistant" else role, "parts": blocks}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "result" and field == "content" and not isinstance(value, dict):
            value = {"output": value}
        return super().set(slot, part, field, value)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        """The `parts` of a function's response hold only media, so text for one of them goes into the response."""
        if len(part.path) < 4 or part.path[-2] != "parts" or part.path[-3] not in _RESULT_KEYS:
            return super().as_text(slot, part, role, text)
        where = (*slot.path, *part.path[:-2], "response")
        response = dig(slot.record.value, where)
        blob = next((value for value in part.raw.values() if isinstance(value, dict)), {})
        name = blob.get("displayName") or blob.get("display_name")
        key = f"part_{part.path[-1]}"
        if not isinstance(response, dict):
            value = {key: text} if response is None else {"output": Moved(slot.record, where), key: text}
            return [Put(slot.record, where, value), *self.drop(slot, part)]
        paths = list(_references(response, name, where)) or [(*where, key)]
        return [*(Put(slot.record, path, text) for path in paths), *self.drop(slot, part)]

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        names: dict[str, str] = {}

        def named(part: Part) -> Part:
            if part.kind == "call":
                names[part.id] = part.name
            nameless = part.kind == "result" and not part.name and not self.owns(part)
            return part.sent_as(name=names.get(part.id, "")) if nameless else part

        arranged = results_in_user_turns(messages, mix=False)
        return [message.with_parts([named(part) for part in message.parts]) for message in arranged]

    def render(self, message: Message) -> Json:
        if message.role == "other":
            return message.parts[0].content
        turn = self.new_message(message.role, self.content_of(message, message.parts, self._block))
        # Any role but the model's and the system's is read as the user's, and sent as it is stored.
        is_own = message.role == "user" and len(message.slots) == 1 and message.slots[0].shape is self
        return turn | {"role": message.slots[0].value.get("role") or "user"} if is_own else turn

    def _block(self, part: Part) -> Json:
        signed = {"thoughtSignature": part.signature} if part.signature else {}
        if part.kind == "reasoning":  # a host names the reasoning that it sends back to Gemini
            return {"text": part.text, "thought": True, **signed} if part.name == "thought" else None
        if part.kind == "text":
            return {"text": part.text, **signed}
        if part.kind == "call":
            return {"functionCall": {**_id_of(part), "name": part.name, "args": arguments_value(part)}, **signed}
        if part.kind == "result":
            structured = isinstance(part.content, dict)
            response = part.content if structured else {"error" if part.failed else "output": part.text}
            media = {"parts": self.blocks(part.children, self._block)} if part.children and self.owns(part) else {}
            return {"functionResponse": {**_id_of(part), "name": part.name, "response": response, **media}}
        if part.url:
            return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
        if part.media_type:
            return {"inlineData": {"mimeType": part.media_type, "data": part.content}}
        return None

    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        declared = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": object_schema(tool)}
            for tool in tools
        ]
        return {"tools": [{"functionDeclarations": declared}]}

    def system_settings(self, text: str) -> dict[str, Json]:
        return {"systemInstruction": {"parts": [{"text": text}]}}


def _references(value: Json, name: Json, path: JsonPath) -> Iterator[JsonPath]:
    """Find where a response refers to one of its parts. Such a reference must be removed with the part."""
    for key, item in members_of(value):
        if item == {"$ref": name}:
            yield (*path, key)
        else:
            yield from _references(item, name, (*path, key))


def _id_of(part: Part) -> dict[str, str]:
    return {"id": part.id} if part.id else {}


def _key(block: dict[str, Json], camel: str, snake: str) -> str | None:
    return next((key for key in (camel, snake) if isinstance(block.get(key), dict)), None)


def decode_block(block: Json, slot: Slot, path: JsonPath) -> Part:
    if not isinstance(block, dict):
        return opaque(slot, path, block)
    snake = "thought_signature" in block or "function_call" in block
    signature_key = "thought_signature" if snake and "thoughtSignature" not in block else "thoughtSignature"
    signature = base64_of(block.get(signature_key))
    signable: Fields = {"signature": (signature_key,)}
    if key := _key(block, "functionCall", "function_call"):
        call, fields = block[key], {"id": (key, "id"), "name": (key, "name"), "content": (key, "args"), **signable}
        arguments = {} if call.get("args") is None else call["args"]
        call_id, name = string(call.get("id")), string(call.get("name"))
        return Part("call", slot, path, fields, arguments, call_id, name, signature=signature)
    if key := _key(block, *_RESULT_KEYS):
        result, fields = block[key], {"id": (key, "id"), "name": (key, "name"), "content": (key, "response")}
        call_id, name = string(result.get("id")), string(result.get("name"))
        items = result["parts"] if isinstance(result.get("parts"), list) else ()
        children = [decode_block(item, slot, (*path, key, "parts", i)) for i, item in enumerate(items)]
        return Part("result", slot, path, fields, result.get("response"), call_id, name, children=children or ())
    if key := _key(block, "inlineData", "inline_data") or _key(block, "fileData", "file_data"):
        return _media(block[key], key, slot, path)
    if block.get("thought"):
        return Part("reasoning", slot, path, {**TEXT, **signable}, block.get("text"), signature=signature)
    if block.get("text") is not None or not any(block.values()):
        return Part("text", slot, path, {**TEXT, **signable}, block.get("text"), signature=signature)
    return opaque(slot, path, block)


def _media(blob: dict[str, Json], key: str, slot: Slot, path: JsonPath) -> Part:
    type_key = "mime_type" if "mime_type" in blob else "mimeType"
    media_type = string(blob.get(type_key))
    if url := blob.get("fileUri") or blob.get("file_uri"):
        return Part(media_kind(media_type), slot, path, media_type=media_type, url=string(url))
    fields = {"content": (key, "data"), "media_type": (key, type_key)}
    return Part(media_kind(media_type), slot, path, fields, base64_of(blob.get("data")), media_type=media_type)
