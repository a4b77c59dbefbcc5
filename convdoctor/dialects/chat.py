"""OpenAI Chat Completions, which most other providers and local servers speak too."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import (
    TEXT,
    WHOLE,
    Dialect,
    arguments_text,
    beyond,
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
from convdoctor.model.changes import Add, Change, Cut, Moved, Put
from convdoctor.model.messages import Fields, Form, Message, Part, Slot, merged
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.model.tools import Tool

_CALL: Fields = {"id": ("id",), "name": ("function", "name"), "json_text": ("function", "arguments")}
_VALUE_CALL: Fields = {"id": ("id",), "name": ("function", "name"), "content": ("function", "arguments")}
_CUSTOM_CALL: Fields = {"id": ("id",), "name": ("custom", "name")}
_RESULT: Fields = {"id": ("tool_call_id",), "name": ("name",), "content": ("content",)}

_MESSAGE_KEYS = frozenset({"role", "content"})
_CALLING_KEYS = _MESSAGE_KEYS | {"tool_calls"}
_RESULT_KEYS = _MESSAGE_KEYS | {"tool_call_id"}
_TEXT_KEYS = frozenset({"type", "text"})
_CALL_KEYS = frozenset({"id", "type", "function"})
OWN_KEYS = frozenset({"tool_calls", "tool_call_id", "thinking_blocks", "reasoning_details"})
_OWN_BLOCKS = ("image_url", "input_audio", "file")


class Chat(Dialect):
    name = "chat"

    def recognises(self, message: dict[str, Json]) -> bool:
        if not OWN_KEYS.isdisjoint(message) or message.get("role") == "tool":
            return True
        content = message.get("content")
        return isinstance(content, list) and any(dig(block, ("type",)) in _OWN_BLOCKS for block in content)

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict) or "role" not in value:
            return unknown_message(slot, value)
        role, content = value["role"], value.get("content")
        # These two shortcuts give what `decode_any` would. They cover three quarters of a history, and save its time.
        if type(content) is str and (role == "user" or role == "assistant") and "tool_calls" not in value:
            extra = None if len(value) == 2 else beyond(value, _MESSAGE_KEYS)
            return Message(role, [Part("text", slot, ("content",), WHOLE, content)], (slot,), "string", extra)
        id = value.get("tool_call_id")
        if type(content) is str and role == "tool" and type(id) is str and "name" not in value:
            extra = None if len(value) == 3 else beyond(value, _RESULT_KEYS)
            return Message(role, [Part("result", slot, (), _RESULT, content, id)], (slot,), "string", extra)
        return self.decode_any(value, slot)

    def decode_any(self, value: dict[str, Json], slot: Slot) -> Message:
        role = string(value["role"])
        content = value.get("content")
        calls = value.get("tool_calls")
        form: Form = "string"
        parts: list[Part] = []
        if type(content) is list:
            form, parts = "list", [decode_block(block, slot, ("content", i)) for i, block in enumerate(content)]
        elif content is None:
            form = "null" if "content" in value else "absent"
        elif role != "tool" and is_typed_block(content):
            form, parts = "object", [decode_block(content, slot, ("content",))]
        elif role != "tool" and (content or not calls):
            parts = [Part("text", slot, ("content",), WHOLE, content)]
        if role == "tool":
            output, call_id = None if form == "list" else content, string(value.get("tool_call_id"))
            result = Part("result", slot, (), _RESULT, output, call_id, string(value.get("name")), None, parts or ())
            return Message(role, [result], (slot,), form, beyond(value, _RESULT_KEYS))
        if not calls or type(calls) is not list:
            return Message(role, parts, (slot,), form, beyond(value, _MESSAGE_KEYS))
        if len(calls) == 1:  # the usual case: no path is made, and the list keeps no room to grow
            parts = parts + [decode_call(calls[0], slot, ("tool_calls", 0))]  # noqa: RUF005
        else:
            parts += [decode_call(call, slot, ("tool_calls", i)) for i, call in enumerate(calls)]
        return Message(role, parts, (slot,), form, beyond(value, _CALLING_KEYS))

    def new_result(self, call: Part, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def text_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        is_call = [part is not None and part.kind == "call" for part in parts]
        calls = [block for block, call in zip(blocks, is_call, strict=True) if call]
        content = [block for block, call in zip(blocks, is_call, strict=True) if not call]
        return {"role": role, "content": content or "", **({"tool_calls": calls} if calls else {})}

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        record, content = slot.record, (*slot.path, "content")
        if part.kind == "result":
            return _as_user_message(slot, text)
        if not self.shared_text(part):
            return super().as_text(slot, part, role, text)
        said = slot.value.get("content")
        if isinstance(said, list):
            return [Add(record, (*content, len(said)), self.text_block(text, role)), *self.drop(slot, part)]
        if isinstance(said, dict):
            return [Put(record, content, [Moved(record, content), self.text_block(text, role)]), *self.drop(slot, part)]
        return [Put(record, content, f"{said}\n{text}" if said else text), *self.drop(slot, part)]

    def as_blocks(self, slot: Slot, part: Part, blocks: list[Json]) -> list[Change]:
        return _as_user_message(slot, blocks)

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        if removal := super().tidy(slot, value):
            return removal
        emptied: list[Change] = []
        if value.get("tool_calls") == [] and slot.value.get("tool_calls"):
            emptied.append(Cut(slot.record, (*slot.path, "tool_calls")))
        if value.get("content") == [] and slot.value.get("content"):
            emptied.append(Put(slot.record, (*slot.path, "content"), ""))
        return emptied

    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        runs: list[list[Message]] = []
        for stored in messages:
            parts = [part for part in stored.parts if part.kind not in ("reasoning", "server_call", "server_result")]
            if stored.role == "other" or (stored.parts and not parts):
                continue
            own = all(slot.shape.name == self.name for slot in stored.slots)
            message = stored if own else without_extra(stored.with_parts(parts))
            only_calls = bool(parts) and all(part.kind == "call" for part in parts)
            if runs and not own and only_calls and runs[-1][-1].role == "assistant" and not parts[0].path:
                runs[-1].append(message)
            else:
                runs += [[piece] for piece in results_apart(message)]
        return [_with_form(merged(run)) for run in runs]

    def render(self, message: Message) -> Json:
        if message.role == "other":
            return message.parts[0].content
        rendered: dict[str, Json] = {"role": message.role}
        if message.role == "tool" and message.parts:
            result = message.parts[0]
            content = self.blocks(result.children, _block) if result.children else result.text
            if self.owns(result) and not result.altered:
                content = result.raw.get("content")
            return {**rendered, "tool_call_id": result.id, "content": content, **self.extra_of(message)}
        said = [part for part in message.parts if part.kind != "call"]
        if message.form == "string" and len(said) <= 1 and all(part.kind == "text" for part in said):
            rendered["content"] = said[0].content if said else ""
        elif said or message.form != "absent":
            rendered["content"] = self.content_of(message, said, _block) if said or message.form == "list" else None
        if calls := message.of("call"):
            rendered["tool_calls"] = self.blocks(calls, _block)
        return {**rendered, **self.extra_of(message)}

    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        functions = [{"name": t.name, "description": t.description, "parameters": object_schema(t)} for t in tools]
        return {"tools": [{"type": "function", "function": function} for function in functions]}


def _as_user_message(slot: Slot, content: Json) -> list[Change]:
    """Turn a tool message into a user message, key by key, so that the host's other keys stay."""
    record = slot.record
    gone = [Cut(record, (*slot.path, key)) for key in ("tool_call_id", "name") if key in slot.value]
    return [Put(record, (*slot.path, "role"), "user"), Put(record, (*slot.path, "content"), content), *gone]


def _with_form(message: Message) -> Message:
    """Give null content, not an empty list, to a message of another shape that holds only calls."""
    foreign = any(slot.shape.name != Chat.name for slot in message.slots) or not message.slots
    if foreign and message.form == "list" and message.parts and all(part.kind == "call" for part in message.parts):
        return Message(message.role, message.parts, message.slots, "null", message.extra, message.time)
    return message


def decode_block(block: Json, slot: Slot, path: JsonPath) -> Part:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text":
        return Part("text", slot, path, TEXT, block.get("text"), "", "", beyond(block, _TEXT_KEYS))
    if kind == "image_url":
        field = ("image_url", "url") if isinstance(block.get("image_url"), dict) else ("image_url",)
        return media_at_url("image", slot, path, field, dig(block, field))
    if kind == "file" and (data := dig(block, ("file", "file_data"))):
        name = string(block["file"].get("filename"))
        return media_at_url("document", slot, path, ("file", "file_data"), data, name)
    if kind == "input_audio" and (data := dig(block, ("input_audio", "data"))):
        media_type = "audio/" + string(block["input_audio"].get("format"))
        return Part("audio", slot, path, {"content": ("input_audio", "data")}, data, media_type=media_type)
    return opaque(slot, path, block)


def decode_call(call: Json, slot: Slot, path: JsonPath) -> Part:
    if not isinstance(call, dict):
        return opaque(slot, path, call)
    call_id, function = string(call.get("id")), call.get("function")
    if not isinstance(function, dict) and "arguments" in call:  # a home-made form, which its host must wrap
        key = "content" if isinstance(call["arguments"], dict) else "json_text"
        flat: Fields = {"id": ("id",), "name": ("name",), key: ("arguments",)}
        return Part("call", slot, path, flat, call["arguments"], call_id, string(call.get("name"))).sent_as()
    if not isinstance(function, dict):
        name = string(dig(call, ("custom", "name")) or call.get("name"))
        return Part("call", slot, path, _CUSTOM_CALL, dig(call, ("custom", "input")), call_id, name)
    arguments, name = function.get("arguments"), string(function.get("name"))
    # Ollama's own API and chat templates take an object, and give such calls no id.
    fields = _VALUE_CALL if type(arguments) is dict and not call_id else _CALL
    return Part("call", slot, path, fields, arguments, call_id, name, beyond(call, _CALL_KEYS))


def _block(part: Part) -> Json:
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    if part.kind == "call":
        function = {"name": part.name, "arguments": arguments_text(part)}
        signed = {"extra_content": {"google": {"thought_signature": part.signature}}} if part.signature else {}
        return {"id": part.id, "type": "function", "function": function, **signed}
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    if part.kind == "document":
        return {"type": "file", "file": {"filename": part.name or "document", "file_data": url_of(part)}}
    return None
