"""Messages as tracers rewrite them: OpenTelemetry's parts, LangChain's objects, and loose copies of Chat Completions.

Only what pairs calls with results is trusted. Media, reasoning and unknown parts are not as they were sent.
"""

from __future__ import annotations

from convdoctor.dialects.dialect import string, unknown_message
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.formats.langchain.messages import ROLES
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import Json, JsonPath, dig

NOT_TRACED = "[not in the trace]"

_CLASSES = {"HumanMessage": "user", "AIMessage": "assistant", "ToolMessage": "tool", "SystemMessage": "system"}
_ROLES = {**ROLES, **_CLASSES, "model": "assistant"}
_TEXTS = ("text", "input_text", "output_text")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool-result", "tool_result")
_ID_KEYS = ("tool_call_id", "toolCallId", "tool_use_id", "call_id", "id")
_CALL_LISTS: tuple[JsonPath, ...] = (("tool_calls",), ("toolCalls",), ("invalid_tool_calls",))


def is_tool_definition(value: Json) -> bool:
    """Langfuse's LangChain handler appends the tools on offer to the messages, under the role `tool`."""
    content = dig(value, ("content",))
    is_unpaired = dig(value, ("role",)) == "tool" and "tool_call_id" not in value
    return is_unpaired and isinstance(content, dict) and not content.keys().isdisjoint(("function", "name", "type"))


class TracedMessages(Shape):
    name = "trace"

    def __init__(self, dialect: str) -> None:
        self._signature = GEMINI_PLACEHOLDER_SIGNATURE if dialect == "gemini" else ""

    def decode(self, value: Json, slot: Slot) -> Message:
        at = _fields_path(value)
        fields = dig(value, at)
        role = _role_of(value, fields)
        if role is None or not isinstance(fields, dict):
            return unknown_message(slot, value)
        key = "parts" if "parts" in fields else "content"
        parts = self._content_parts(fields.get(key), slot, (*at, key))
        if role == "tool" and not any(part.kind == "result" for part in parts):
            return Message(role, [_result(fields, slot, (), fields.get(key))], (slot,))
        known = {part.id for part in parts if part.kind == "call"}
        parts += [call for call in self._listed_calls(fields, slot, at) if call.id not in known]
        # Tracers leave out what they cannot represent, so a message with nothing in it need not have been empty.
        return Message(role, parts or [Part("text", content=NOT_TRACED)], (slot,))

    def _content_parts(self, content: Json, slot: Slot, path: JsonPath) -> list[Part]:
        if isinstance(content, list):
            return [part for index, block in enumerate(content) if (part := self._part(block, slot, (*path, index)))]
        return [Part("text", slot, path, content=content)] if isinstance(content, str) and content else []

    def _part(self, block: Json, slot: Slot, path: JsonPath) -> Part | None:
        kind = dig(block, ("type",)) if isinstance(block, dict) else None
        if kind in _CALLS:
            return self._call(block, slot, path)
        if kind in _RESULTS:
            return _result(block, slot, path, _first(block, "response", "result", "output", "content"))
        text = _first(block, "text", "content") if kind in _TEXTS else block
        return Part("text", slot, path, content=text) if isinstance(text, str) and text.strip() else None

    def _listed_calls(self, fields: dict[str, Json], slot: Slot, at: JsonPath) -> list[Part]:
        lists = [path for path in _CALL_LISTS if dig(fields, path)] or [("additional_kwargs", "tool_calls")]
        return [
            self._call(call, slot, (*at, *path, index))
            for path in lists
            if isinstance(calls := dig(fields, path), list)
            for index, call in enumerate(calls)
            if isinstance(call, dict)
        ]

    def _call(self, call: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
        function = call["function"] if isinstance(call.get("function"), dict) else call
        arguments = _first(function, "arguments", "args", "input") or {}
        fields: Fields = {"json_text" if isinstance(arguments, str) else "content": ()}
        id, name = string(_first(call, *_ID_KEYS)), string(_first(function, "name", "toolName"))
        return Part("call", slot, path, fields, arguments, id, name, signature=self._signature)

    def new_result(self, call: Part, text: str) -> Json:
        raise Declined("a trace is read-only; `convdoctor export` prints its request, and that copy can be repaired")


def _fields_path(message: Json) -> JsonPath:
    """Find a message's fields. LangChain nests them under `kwargs` or `data`."""
    return next(((key,) for key in ("kwargs", "data") if isinstance(dig(message, (key,)), dict)), ())


def _role_of(message: Json, fields: Json) -> str | None:
    names = (dig(fields, ("role",)), dig(fields, ("type",)), dig(message, ("type",)), dig(message, ("id", -1)))
    return next((_ROLES[name] for name in names if isinstance(name, str) and name in _ROLES), None)


def _result(holder: dict[str, Json], slot: Slot, path: JsonPath, output: Json) -> Part:
    id, name = string(_first(holder, *_ID_KEYS)), string(_first(holder, "name", "toolName"))
    return Part("result", slot, path, content=output or NOT_TRACED, id=id, name=name)


def _first(holder: dict[str, Json], *keys: str) -> Json:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)
