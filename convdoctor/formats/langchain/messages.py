"""LangChain's messages, which LangGraph stores too.

Mirrors langchain-core 1.9.6, langchain-openai 1.8.11 and langchain-anthropic 1.9.3.
A message is stored in one form and converted for each provider, so a shape is made for the dialect that is sent.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from convdoctor.dialects import anthropic, chat, responses
from convdoctor.dialects.dialect import TEXT, WHOLE, media_at_url, media_kind, opaque, string, unknown_message
from convdoctor.dialects.shape import Shape, put_key
from convdoctor.errors import Declined
from convdoctor.formats.langchain import calls, reasoning
from convdoctor.model.changes import Add, Change, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Form, Kind, Message, Part, Slot
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.syntax.jsontext import try_loads

ROLES = {
    "human": "user", "user": "user", "HumanMessageChunk": "user",
    "ai": "assistant", "assistant": "assistant", "AIMessageChunk": "assistant",
    "tool": "tool", "ToolMessageChunk": "tool",
    "system": "system", "SystemMessageChunk": "system", "developer": "developer",
    "function": "function", "FunctionMessageChunk": "function",
}  # fmt: skip
"""By a message's `type`, or by the `role` of a chat message or a plain mapping."""

TYPES = {"user": "human", "assistant": "ai", "developer": "system"}
_RESULT: Fields = {"id": ("tool_call_id",), "name": ("name",), "content": ("content",)}
_MEDIA: dict[str, Kind] = {"image": "image", "file": "document", "audio": "audio", "video": "video"}
_SENT_CALL_BLOCKS = {
    "anthropic": ("tool_use",),
    "bedrock": ("tool_use",),
    "responses": ("function_call", "custom_tool_call"),
}


def role_of(message: Json) -> str | None:
    if type(message) is not dict:
        return None
    name = message.get("role") or message.get("type")
    return ROLES.get(name) if type(name) is str else None


def role_by_keys(message: Json) -> str | None:
    """Infer the role of an unknown type that holds a call or a result, so that its other half stays paired."""
    if dig(message, ("tool_call_id",)):
        return "tool"
    return "assistant" if dig(message, ("tool_calls",)) else None


class LangChainMessages(Shape):
    name = "langchain"

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect

    def sends_invalid_calls(self, reply: dict[str, Json]) -> bool:
        return True

    def decode(self, value: Json, slot: Slot) -> Message:
        role = role_of(value) or role_by_keys(value)
        if role is None:
            return unknown_message(slot, value)
        if role == "tool":
            return self._tool_message(value, slot)
        content = value.get("content")
        form: Form = "list" if type(content) is list else "string"
        parts = self._blocks(content, slot) if form == "list" else []
        more_calls = self._calls(value, slot, parts) if role == "assistant" else []
        if form == "string":
            if content or not more_calls:
                parts = [Part("text", slot, ("content",), WHOLE, content)]
        elif self.dialect == "responses":
            parts = [*reasoning.in_old_layout(value, slot), *parts]
        if more_calls and not parts:
            form = "null"
        extra = _chat_keys(value, bool(more_calls)) if self.dialect == "chat" else None
        return Message(role, parts + more_calls, (slot,), form, extra)

    def _tool_message(self, value: dict[str, Json], slot: Slot) -> Message:
        id, name = string(value.get("tool_call_id")), string(value.get("name"))
        content = value.get("content")
        failed = value.get("status") == "error"
        if type(content) is list:
            result = Part("result", slot, (), _RESULT, None, id, name, None, self._blocks(content, slot), failed)
            return Message("tool", [result], (slot,), "list")
        result = Part("result", slot, (), _RESULT, content, id, name, None, (), failed)
        return Message("tool", [result], (slot,), "string")

    def _blocks(self, content: list[Json], slot: Slot) -> list[Part]:
        parts = (self._block(block, slot, ("content", index)) for index, block in enumerate(content))
        return [part for part in parts if part]

    def _block(self, block: Json, slot: Slot, path: JsonPath) -> Part | None:
        if type(block) is not dict:
            return Part("text", slot, path, WHOLE, block) if type(block) is str else opaque(slot, path, block)
        kind = string(block.get("type"))
        if kind == "text":
            return Part("text", slot, path, TEXT, block.get("text"))
        if kind in calls.CALL_BLOCKS:
            is_sent = kind in _SENT_CALL_BLOCKS.get(self.dialect, ())
            return calls.Copy(path, calls.CALL_BLOCKS[kind], block).part(slot) if is_sent else None
        if kind in ("thinking", "redacted_thinking", "reasoning", "reasoning_content"):
            return reasoning.sent_part(block, slot, path, self.dialect)
        if self.dialect == "anthropic":
            if dig(block, ("value", "type")) == "redacted_thinking":
                return reasoning.redacted_part(block, slot, path)
            if kind == "tool_result" and role_of(slot.value) == "user":
                return anthropic.decode_block(block, slot, path)
        return _media_or_provider_block(kind, block, slot, path)

    def _calls(self, reply: dict[str, Json], slot: Slot, blocks: list[Part]) -> list[Part]:
        """Return the calls that are sent in addition to those in `blocks`. Some of `blocks` may be replaced."""
        listed = self._listed_calls(reply, slot)
        if self.dialect == "gemini":
            for call in listed:  # The integration makes up a signature that is missing.
                stored = dig(reply, ("additional_kwargs", calls.GEMINI_SIGNATURES, call.id))
                call.signature = string(stored) or GEMINI_PLACEHOLDER_SIGNATURE
        if not listed or not blocks:
            return listed
        if self.dialect in ("anthropic", "bedrock"):
            return _replace_call_blocks(blocks, listed)
        in_blocks = {part.id for part in blocks if part.kind == "call"}
        return [call for call in listed if call.id not in in_blocks]

    def _listed_calls(self, reply: dict[str, Json], slot: Slot) -> list[Part]:
        """Return the calls that the integration takes from the reply's lists. Raw calls are only its last resort."""
        parsed = [copy.part(slot) for copy in calls.parsed_calls(reply)] if reply.get("tool_calls") else []
        if reply.get("invalid_tool_calls") and self.sends_invalid_calls(reply):
            return parsed + self._invalid_calls(reply, slot)
        if not parsed and calls.has_raw_calls(reply):
            return [copy.part(slot) for copy in calls.raw_calls(reply)]
        return parsed

    def _invalid_calls(self, reply: dict[str, Json], slot: Slot) -> list[Part]:
        invalid = [copy.part(slot) for copy in calls.invalid_calls(reply)]
        if self.dialect == "anthropic":
            return [_as_object(call) for call in invalid if call.id and call.name]
        return invalid if self.dialect in ("chat", "responses") else []

    def new_result(self, call: Part, text: str) -> Json:
        call_id = calls.stored_id(call)
        return {**_new("tool", text), "name": call.name or None, "tool_call_id": call_id, "status": "error"}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return _new(role, blocks)

    def text_message(self, role: str, text: str) -> Json:
        return _new(role, text)

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        moved = [part for part in parts if part and part.kind == "call"]
        if not moved:
            return _new(role, blocks)
        if len(moved) < len(parts) or not all(call.fields is calls.PARSED and not call.altered for call in moved):
            raise Declined("this call is not stored in LangChain's usual form, so it cannot move to another message")
        # Every integration builds its own copies of a call from this list.
        return {**_new(role, ""), "tool_calls": blocks}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        signature = ("additional_kwargs", calls.GEMINI_SIGNATURES, part.id)
        if field == "signature" and value == GEMINI_PLACEHOLDER_SIGNATURE and dig(slot.value, signature):
            return [Cut(slot.record, slot.path + signature)]  # The integration then sends the placeholder.
        if part.kind == "call":
            return calls.set_in_all(slot, part, field, value)
        return super().set(slot, part, field, value)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if not path:
            return self._set_message_key(slot, key, value)
        if key == "id" and value is REMOVE:
            return reasoning.id_removal(slot, path)
        if path[0] == "content" and len(path) == 2 and key in slot.value["content"][path[1]]:
            return put_key(slot, path, key, value)
        return super().set_key(slot, path, key, value)

    def _set_message_key(self, slot: Slot, key: str, value: Json) -> list[Change]:
        if key == "id" and value is REMOVE and role_of(slot.value) == "tool":
            return []  # A result's id is not sent.
        if key == "name":
            return put_key(slot, (), key, None if value is REMOVE else value)
        if dig(slot.value, ("additional_kwargs", key)) is not None:
            return put_key(slot, ("additional_kwargs",), key, value)
        return super().set_key(slot, (), key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.kind == "result" and part.path:
            raise Declined("this result is a block of a user message, and cannot become a message of its own")
        if part.kind == "reasoning":
            return [Cut(slot.record, slot.path + path) for path in reasoning.pieces_of(slot.value, part.path)]
        return calls.drop_all(slot, part) if part.kind == "call" else super().drop(slot, part)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if not part.path:  # The id stays, since reducers and applications refer to it.
            return [Put(slot.record, slot.path, {**_new("user", text), "id": slot.value.get("id")})]
        if part.kind != "call":
            return super().as_text(slot, part, role, text)
        said = slot.value.get("content")
        content = (*slot.path, "content")
        if isinstance(said, list):
            return [Add(slot.record, (*content, len(said)), self.text_block(text, role)), *self.drop(slot, part)]
        return [Put(slot.record, content, f"{said}\n{text}" if said else text), *self.drop(slot, part)]

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        if removal := super().tidy(slot, value):
            return removal
        raw = ("additional_kwargs", "tool_calls")  # An empty list here would be sent as it is.
        return [Cut(slot.record, slot.path + raw)] if dig(value, raw) == [] and dig(slot.value, raw) else []


def _media_or_provider_block(kind: str, block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    """Read one of LangChain's media blocks, or a block that is stored in a provider's own format."""
    if kind in _MEDIA and "source" not in block:
        return _media(_MEDIA[kind], block, slot, path)
    if kind == "media" and "mime_type" in block:  # Gemini's integration writes these.
        return _media(media_kind(string(block["mime_type"])), block, slot, path)
    if kind.startswith(("input_", "output_")) and kind != "input_audio":
        return responses.decode_block(block, slot, path)
    decode = anthropic.decode_block if "source" in block else chat.decode_block
    return decode(block, slot, path)


def _replace_call_blocks(blocks: list[Part], listed: list[Part]) -> list[Part]:
    """Put each listed call in the place of the block with its id, and return the calls that have no block."""
    remaining = list(listed)
    for index, block in enumerate(blocks):
        if block.kind == "call" and (same := next((call for call in remaining if call.id == block.id), None)):
            blocks[index] = same
            remaining.remove(same)
    return remaining


def _as_object(call: Part) -> Part:
    """Anthropic's integration sends arguments that it cannot parse as an empty object."""
    arguments = try_loads(call.content)
    return call.sent_as(fields=calls.PARSED, content=arguments if isinstance(arguments, dict) else {})


def _new(role: str, content: Json) -> dict[str, Json]:
    return {"content": content, "type": TYPES.get(role, role), "id": str(uuid.uuid4())}


def _media(kind: Kind, block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    key = "base64" if "base64" in block else "data"
    if type(block.get(key)) is str:
        type_key = "mimeType" if "mimeType" in block else "mime_type"  # LangChain.js writes `mimeType`.
        fields = {"content": (key,), "media_type": (type_key,)}
        return Part(kind, slot, path, fields, block[key], media_type=string(block.get(type_key)))
    if key := next((key for key in ("url", "file_uri") if block.get(key)), ""):
        return media_at_url(kind, slot, path, (key,), block[key])
    return chat.decode_block(block, slot, path)


def _chat_keys(value: dict[str, Json], has_calls: bool) -> dict[str, Json] | None:
    """Return the keys that are sent on Chat Completions beside the role, the content and the calls."""
    keys = {"name": value["name"]} if value.get("name") is not None else {}
    more = value.get("additional_kwargs")
    if more and type(more) is dict:
        if not has_calls and more.get("tool_calls") == []:
            keys["tool_calls"] = []
        elif not has_calls and more.get("function_call"):
            keys["function_call"] = more["function_call"]
        if "reasoning_content" in more and dig(value, ("response_metadata", "model_provider")) == "deepseek":
            keys["reasoning_content"] = more["reasoning_content"]
    return keys or None
