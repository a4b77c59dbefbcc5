"""The copies of a tool call in one LangChain message.

A call is parsed into `tool_calls` or `invalid_tool_calls`, and may be repeated raw in `additional_kwargs`, in
`tool_call_chunks` and as a content block. Integrations differ in which they send, so all must change together.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.messages import Fields, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

PARSED: Fields = {"id": ("id",), "name": ("name",), "content": ("args",)}
UNPARSED: Fields = {"id": ("id",), "name": ("name",), "json_text": ("args",)}
RAW: Fields = {"id": ("id",), "name": ("function", "name"), "json_text": ("function", "arguments")}
CALL_BLOCKS: dict[str, Fields] = {
    "tool_use": {"id": ("id",), "name": ("name",), "content": ("input",)},
    "function_call": {"id": ("call_id",), "name": ("name",), "json_text": ("arguments",)},
    "custom_tool_call": {"id": ("call_id",), "name": ("name",)},
    "tool_call": PARSED,
    "invalid_tool_call": UNPARSED,
    "tool_call_chunk": UNPARSED,
}
GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"

_LEGACY: Fields = {"name": ("name",), "json_text": ("arguments",)}
_LEGACY_PATH = ("additional_kwargs", "function_call")
_KEYED_BY_ID = ("__openai_function_call_ids__", GEMINI_SIGNATURES)


class Copy(NamedTuple):
    path: JsonPath
    fields: Fields
    value: dict[str, Json]

    def field(self, name: str) -> str:
        return string(dig(self.value, self.fields[name]))

    def part(self, slot: Slot) -> Part:
        if self.fields is PARSED:  # Nearly every call is of this kind, so it has a fast path.
            get = self.value.get
            return Part("call", slot, self.path, PARSED, get("args"), string(get("id")), string(get("name")))
        arguments = dig(self.value, self.fields.get("content") or self.fields.get("json_text") or ("input",))
        return Part("call", slot, self.path, self.fields, arguments, self.field("id"), self.field("name"))


def _listed(message: Json, path: JsonPath, fields: Fields) -> list[Copy]:
    calls = dig(message, path)
    if not calls or type(calls) is not list:
        return []
    return [
        Copy((*path, index), RAW if "function" in call else fields, call)
        for index, call in enumerate(calls)
        if type(call) is dict
    ]


def parsed_calls(message: Json) -> list[Copy]:
    return _listed(message, ("tool_calls",), PARSED)


def invalid_calls(message: Json) -> list[Copy]:
    return _listed(message, ("invalid_tool_calls",), UNPARSED)


def has_raw_calls(message: dict[str, Json]) -> bool:
    more = message.get("additional_kwargs")
    return type(more) is dict and "tool_calls" in more


def raw_calls(message: Json) -> list[Copy]:
    return _listed(message, ("additional_kwargs", "tool_calls"), RAW)


def block_calls(message: Json) -> list[Copy]:
    blocks = _listed(message, ("content",), {})
    return [
        b._replace(fields=CALL_BLOCKS[kind]) for b in blocks if (kind := string(b.value.get("type"))) in CALL_BLOCKS
    ]


def stored_id(call: Part) -> str:
    """Return the id with which a call is stored. An integration may send a different one."""
    return string(dig(call.raw, call.fields["id"])) if call.altered else call.id


def _copies(message: Json, call: Part) -> Iterator[Copy]:
    """Yield every copy of a call. If the message repeats an id, the nth call with it matches the nth copy."""
    places = (
        parsed_calls(message) + invalid_calls(message),
        raw_calls(message),
        _listed(message, ("tool_call_chunks",), UNPARSED),
        block_calls(message),
    )
    id = stored_id(call)
    alike = [[copy for copy in place if copy.field("id") == id] for place in places]
    rank = next((i for place in alike for i, copy in enumerate(place) if copy.path == call.path), 0)
    yield from (place[rank] for place in alike if rank < len(place))
    is_last_call = any(place[-1].path == call.path for place in places if place)
    if is_last_call:
        yield from _legacy_copy(message, call)


def _legacy_copy(message: Json, call: Part) -> Iterator[Copy]:
    """Gemini's integration repeats the last call as `function_call`, without its id."""
    legacy = dig(message, _LEGACY_PATH)
    if isinstance(legacy, dict) and legacy.get("name") == call.name:
        yield Copy(_LEGACY_PATH, _LEGACY, legacy)


def set_in_all(slot: Slot, call: Part, field: str, value: Json) -> list[Change]:
    """Change a field in every copy. An invalid call stays in `invalid_tool_calls`, so that no tool loop runs it."""
    changes: list[Change] = []
    for copy in _copies(slot.value, call):
        at = slot.path + copy.path
        if field in copy.fields:
            changes.append(Put(slot.record, at + copy.fields[field], value))
        elif field == "content" and "json_text" in copy.fields:
            changes.append(Put(slot.record, at + copy.fields["json_text"], to_text(value)))
        if field == "content" and "partial_json" in copy.value:
            changes.append(Put(slot.record, (*at, "partial_json"), to_text(value)))
    if not changes:
        raise Declined(f"this call has no {field} that could be changed")
    if field == "id":
        changes += _entries_under_new_id(slot, stored_id(call), value)
    return changes


def _entries_under_new_id(slot: Slot, old_id: str, new_id: str) -> Iterator[Change]:
    """Copy the call's item id and signature, which are kept in tables by the call's id."""
    for key in _KEYED_BY_ID:
        if entry := dig(slot.value, ("additional_kwargs", key, old_id)):
            yield Put(slot.record, (*slot.path, "additional_kwargs", key, new_id), entry)


def drop_all(slot: Slot, call: Part) -> list[Change]:
    return [Cut(slot.record, slot.path + copy.path) for copy in _copies(slot.value, call)]
