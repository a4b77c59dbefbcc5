"""Gemini's Interactions API. It follows `Step` in Google's google-genai SDK.

As in OpenAI's Responses, each call, result and thought is an item of its own, so it is judged as a variant of that
dialect. None of its items is written in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import (
    TEXT,
    WHOLE,
    Dialect,
    arguments_value,
    beyond,
    each_alone,
    object_schema,
    opaque,
    results_apart,
    string,
    unknown_message,
)
from convdoctor.model.changes import Change
from convdoctor.model.messages import MEDIA, Fields, Kind, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.model.tools import Tool

_ROLES = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_STEP_TYPES = {role: kind for kind, role in _ROLES.items()}
_STEP_KINDS = ("call", "result", "reasoning", "server_call", "server_result")
"""The parts that are a whole step."""
_CALL: Fields = {"id": ("id",), "name": ("name",), "content": ("arguments",)}
_RESULT: Fields = {"id": ("call_id",), "name": ("name",), "content": ("result",)}
_THOUGHT: Fields = {"signature": ("signature",)}
_MEDIA: Fields = {"content": ("data",), "media_type": ("mime_type",)}

_MESSAGE_KEYS = frozenset({"type", "content"})
_CALL_KEYS = frozenset({"type", "id", "name", "arguments"})
_RESULT_KEYS = frozenset({"type", "call_id", "name", "result", "is_error"})
_THOUGHT_KEYS = frozenset({"type", "signature", "summary"})
_TEXT_KEYS = frozenset({"type", "text"})


class Interactions(Dialect):
    name = "responses"
    variant = "interactions"
    history_key = "input"
    results_may_wait = False
    output_limit = ("generation_config", "max_output_tokens")

    def recognises(self, message: dict[str, Json]) -> bool:
        return message.get("type") in (*_ROLES, "function_result", "thought")

    def decode(self, value: Json, slot: Slot) -> Message:
        kind = string(dig(value, ("type",)))
        if kind in _ROLES:
            return _message(_ROLES[kind], value, slot)
        if kind == "function_call":
            call_id, name = string(value.get("id")), string(value.get("name"))
            call = Part("call", slot, (), _CALL, value.get("arguments", {}), call_id, name)
            return Message("assistant", [call], (slot,), "list", beyond(value, _CALL_KEYS))
        if kind == "function_result":
            return Message("tool", [_result(value, slot)], (slot,), "list", beyond(value, _RESULT_KEYS))
        if kind == "thought":
            summary = value["summary"] if isinstance(value.get("summary"), list) else ()
            text = "\n".join(string(dig(block, ("text",))) for block in summary)
            thought = Part("reasoning", slot, (), _THOUGHT, text, signature=string(value.get("signature")))
            return Message("assistant", [thought], (slot,), "list", beyond(value, _THOUGHT_KEYS))
        if kind.endswith(("_call", "_result")):  # every other tool runs on Google's side
            side: Kind = "server_call" if kind.endswith("_call") else "server_result"
            step = Part(side, slot, content=value, id=string(value.get("call_id") or value.get("id")), name=kind)
            return Message("assistant", [step], (slot,))
        return unknown_message(slot, value)

    def new_result(self, call: Part, text: str) -> Json:
        return {"type": "function_result", "call_id": call.id, "name": call.name, "result": text, "is_error": True}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return {"type": _STEP_TYPES.get(role, "user_input"), "content": blocks}

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if key == "role" and not path and isinstance(value, str) and value in _STEP_TYPES:  # a step's type is its role
            key, value = "type", _STEP_TYPES[value]
        return super().set_key(slot, path, key, value)

    def in_own_form(self, message: Message) -> dict[str, Json]:
        stored: dict[str, Json] = message.slots[0].value
        if message.form != "string":
            return stored
        return {**stored, "content": [self.text_block(message.text, message.role)]}

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        pieces = [piece for message in messages for piece in results_apart(message)]
        return [piece.with_parts(parts) for piece in pieces for parts in each_alone(piece.parts, "call")]

    def render(self, message: Message) -> Json:
        first = message.parts[0] if message.parts else None
        if first is None or not (message.role == "other" or first.kind in _STEP_KINDS):
            return {**self.new_message(message.role, self.blocks(message.parts, _block)), **self.extra_of(message)}
        if self.owns(first) and not first.altered:
            return first.raw
        if first.kind == "call":
            return {"type": "function_call", "id": first.id, "name": first.name, "arguments": arguments_value(first)}
        if first.kind == "result":
            output = self.blocks(first.children, _block) or first.text
            return {**self.new_result(first, ""), "result": output, "is_error": first.failed}
        return {"type": "thought", "signature": first.signature} if first.kind == "reasoning" else first.content

    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        functions = [{"name": t.name, "description": t.description, "parameters": object_schema(t)} for t in tools]
        return {"tools": [{"type": "function", **function} for function in functions]}

    def system_settings(self, text: str) -> dict[str, Json]:
        return {"system_instruction": text}


def _message(role: str, step: dict[str, Json], slot: Slot) -> Message:
    message = Message(role, [], (slot,), "list", beyond(step, _MESSAGE_KEYS))
    content = step.get("content")
    if isinstance(content, list):
        message.parts = [_decode_block(block, slot, ("content", index)) for index, block in enumerate(content)]
    elif isinstance(content, dict):
        message.form = "object"
        message.parts = [_decode_block(content, slot, ("content",))]
    elif content is not None:
        message.form = "string"
        message.parts = [Part("text", slot, ("content",), WHOLE, content)]
    elif "added_tools" in step or "removed_tools" in step or "error" in step:  # it has no content, and is not empty
        return unknown_message(slot, step)
    return message


def _result(step: dict[str, Json], slot: Slot) -> Part:
    output = step.get("result")
    children = []
    if isinstance(output, list):
        children = [_decode_block(block, slot, ("result", index)) for index, block in enumerate(output)]
        output = None
    call_id, name = string(step.get("call_id")), string(step.get("name"))
    return Part("result", slot, (), _RESULT, output, call_id, name, None, children or (), step.get("is_error") is True)


def _decode_block(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = dig(block, ("type",))
    if kind == "text":
        return Part("text", slot, path, TEXT, block.get("text"), extra=beyond(block, _TEXT_KEYS))
    if kind not in MEDIA:
        return opaque(slot, path, block)
    media_type = string(block.get("mime_type"))
    if block.get("uri"):
        return Part(kind, slot, path, media_type=media_type, url=string(block["uri"]))
    return Part(kind, slot, path, _MEDIA, string(block.get("data")), media_type=media_type)


def _block(part: Part) -> Json:
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    if part.kind not in MEDIA:
        return None
    source = {"uri": part.url} if part.url else {"data": part.content}
    return {"type": part.kind, **({"mime_type": part.media_type} if part.media_type else {}), **source}
