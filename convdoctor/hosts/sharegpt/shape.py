"""One turn of a ShareGPT example. A `function_call` turn holds its calls as JSON in a string, and nothing has an id."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.dialects.dialect import WHOLE, string, unknown_message
from convdoctor.dialects.shape import Shape, remove_message
from convdoctor.errors import Declined
from convdoctor.model.changes import Change, ChangeTree, Put
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, dig
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import Style, dumps, try_loads

ROLES = {
    "human": "user", "user": "user", "system": "system",
    "gpt": "assistant", "assistant": "assistant", "model": "assistant", "chatgpt": "assistant", "bard": "assistant",
    "bing": "assistant", "function_call": "assistant",
    "observation": "tool", "tool": "tool", "function_response": "tool", "function": "tool",
}  # fmt: skip
_SPEAKERS = {"user": "human", "assistant": "gpt", "system": "system"}
_VALUE = ("value",)
_TAGGED = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_TAGGED_OBJECT = re.compile(r"""<tool_call>\s*(\{\s*["'].*?)\s*(?:</tool_call>|(?=<tool_call>)|\Z)""", re.DOTALL)
_THOUGHT = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"'\\]*)["']""")


class _Call(NamedTuple):
    start: int
    end: int
    """Where it lies in the turn's text."""
    value: dict[str, Json] | None
    """None if it is not a JSON object."""

    @property
    def arguments_key(self) -> str:
        return (
            "parameters" if self.value and "parameters" in self.value and "arguments" not in self.value else "arguments"
        )


def _calls_in(text: str) -> list[_Call]:
    """Find the calls in a `function_call` turn: an object or a list, alone, after a thought or between tags."""
    thought = _THOUGHT.match(text)
    begin = thought.end() if thought else 0
    is_json = try_loads(text[begin:]) is not None
    tagged = [] if is_json else [found.span(1) for found in _TAGGED.finditer(text, begin)]
    calls = []
    for start, end in tagged or [(begin, len(text))]:
        value = try_loads(text[start:end])
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            raw = text[start:end].encode("utf-8", "surrogatepass")
            spans = JsonText(raw)
            for index, item in enumerate(value):
                first, last = (start + len(raw[:at].decode("utf-8", "surrogatepass")) for at in spans.span((index,)))
                calls.append(_Call(first, last, item))
        else:
            calls.append(_Call(start, end, value if isinstance(value, dict) else None))
    return calls


def _broken_calls_in(reply: str) -> list[_Call]:
    """Find the calls in a Hermes-style reply that cannot be parsed.

    Tags around anything but an object are another model's syntax, or only mentioned.
    """
    thought = _THOUGHT.match(reply)
    calls = []
    for tag in _TAGGED_OBJECT.finditer(reply, thought.end() if thought else 0):
        if reply.count("```", 0, tag.start()) % 2:
            continue
        value = _object_at(reply, tag.start(1))
        call = _Call(*tag.span(1), value)
        arguments = value.get(call.arguments_key) if value else None
        has_broken_arguments = isinstance(arguments, str) and arguments.startswith("{") and try_loads(arguments) is None
        if has_broken_arguments or (value is None and not _is_python_literal(tag[1])):
            calls.append(call)
    return calls


def _object_at(reply: str, start: int) -> dict[str, Json] | None:
    """Parse a call that fills its tag. Its strings may hold tags themselves."""
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(reply, start)
    except (ValueError, RecursionError):
        return None
    return value if re.compile(r"(\s|\\n)*(</?tool_call>|\Z)").match(reply, end) else None


def _is_python_literal(text: str) -> bool:
    """Tell whether a call is a Python dict. Hermes's prompt shows single quotes, and much of its data has them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return isinstance(ast.literal_eval(text), dict)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return False


def _stored_calls(speaker: str, text: str) -> list[_Call]:
    return _calls_in(text) if speaker == "function_call" else _broken_calls_in(text)


class Turns(Shape):
    name = "sharegpt"
    content_key = "value"
    makes_ids = True

    def __init__(self, speakers: dict[str, str] | None = None) -> None:
        """`speakers` are the example's own words for the roles, which new turns get too."""
        self._speakers = {**_SPEAKERS, "tool": "observation", **(speakers or {})}

    def decode(self, value: Json, slot: Slot) -> Message:
        speaker = dig(value, ("from",))
        if not isinstance(speaker, str):
            return unknown_message(slot, value)
        role = ROLES.get(speaker.lower(), "user")
        said = value.get("value")
        if role == "tool":
            parts = [Part("result", slot, (), {"content": _VALUE}, said)]
        elif speaker == "function_call":
            parts = self._calls(speaker, said, slot)
        elif role == "assistant" and "<tool_call>" in string(said) and (broken := self._calls(speaker, said, slot)):
            parts = [Part("text", content=said), *broken]
        else:
            parts = [Part("text", slot, _VALUE, WHOLE, _as_text(said))]
        return Message(role, parts, (slot,), "string")

    def _calls(self, speaker: str, said: Json, slot: Slot) -> list[Part]:
        text = _as_text(said) or ""
        calls = _stored_calls(speaker, text)
        parts = []
        for index, call in enumerate(calls):
            if call.value is None:
                arguments = text[call.start : call.end]
                name = found[1] if (found := _NAME.search(arguments)) else "unknown"
            else:
                arguments = call.value.get(call.arguments_key, {})
                name = string(call.value.get("name"))
            fields: Fields = {"name": (), "json_text" if isinstance(arguments, str) else "content": ()}
            parts.append(Part("call", slot, (*_VALUE, index) if calls[1:] else _VALUE, fields, arguments, name=name))
        return parts

    def new_result(self, call: Part, text: str) -> Json:
        return self.text_message("tool", text)

    def text_message(self, role: str, text: str) -> Json:
        return {"from": self._speakers.get(role, role), "value": text}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        if not all(isinstance(dig(block, ("text",)), str) for block in blocks):
            raise Declined("a turn holds only text")
        return self.text_message(role, "\n".join(block["text"] for block in blocks))

    def prepend(self, slot: Slot, role: str, blocks: list[Json]) -> list[Change]:
        if not isinstance(said := slot.value.get("value"), str) or slot.value["from"] == "function_call":
            raise Declined("this turn takes no text")
        return [Put(slot.record, (*slot.path, *_VALUE), f"{self.new_message(role, blocks)['value']}\n{said}")]

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind != "call":
            return super().set(slot, part, field, value)
        if field not in ("name", "content") or not isinstance(text := slot.value.get("value"), str):
            raise Declined(f"a ShareGPT call has no {field} that could be changed")
        call = _stored_calls(slot.value["from"], text)[int(part.path[1]) if part.path[1:] else 0]
        raw = text[call.start : call.end].encode("utf-8", "surrogatepass")
        if call.value is not None:
            is_text = field == "content" and "json_text" in part.fields
            key = "name" if field == "name" else call.arguments_key
            tree = ChangeTree()
            tree.take(Put(slot.record, (key,), to_text(value) if is_text else value))
            new = JsonText(raw).rewritten(tree)
        elif field == "content" and _NAME.search(part.content):
            new = dumps({"name": part.name, "arguments": value}, Style.of(raw))
        else:
            raise Declined("the call is not JSON, and convdoctor does not guess what it was meant to be")
        changed = text[: call.start] + new.decode("utf-8", "surrogatepass") + text[call.end :]
        return [Put(slot.record, (*slot.path, *_VALUE), changed)]

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        _check_alone(part)
        return [remove_message(slot)]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        _check_alone(part)
        turn = self.text_message("user" if role == "tool" else role, text)
        return [Put(slot.record, (*slot.path, key), item) for key, item in turn.items() if slot.value.get(key) != item]

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        if any(parts):
            raise Declined("a turn is one string, so none of it can move to another")
        return self.new_message(role, blocks)


def _as_text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else to_text(value)


def _check_alone(part: Part) -> None:
    if part.kind == "call" and part.slot and part.slot.value["from"] != "function_call":
        raise Declined("this call is part of the reply's text, so it cannot be taken out")
    if part.path[1:]:
        raise Declined("the calls of one turn share a string, so one of them cannot be taken out")
