"""The two layouts of a message. In a `UIMessage` a call and its result are one stored part."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convdoctor.dialects.dialect import TEXT, WHOLE, media_at_url, media_kind, opaque, string
from convdoctor.dialects.shape import add_message
from convdoctor.hostkit.passed_reasoning import ReasoningInBlocks
from convdoctor.hosts.vercel_ai.metadata import metadata_path, metadata_value, pieces_of
from convdoctor.model.changes import Add, Change, Cut, Put, Spawn, resolve
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_REDACTED = ("redactedData", "redactedContent")
_ID_AND_NAME: Fields = {"id": ("toolCallId",), "name": ("toolName",)}
_MODEL_CALL: Fields = {**_ID_AND_NAME, "content": ("input",)}
_MODEL_RESULT: Fields = {**_ID_AND_NAME, "content": ("output",)}
_DENIED = "Tool call execution denied."


class _Failure(NamedTuple):
    """It stands for a new error result until `with_results_in_calls` writes it into the call's own part."""

    call: Part
    text: str


def with_results_in_calls(changes: Sequence[Change]) -> list[Change]:
    """Replace each addition of a result to a `UIMessage` with changes to the part that holds its call."""
    replaced: list[Change] = []
    for change in changes:
        if isinstance(change, Add | Spawn) and isinstance(change.value, _Failure):
            replaced += _mark_as_failed(change.value.call, change.value.text)
        else:
            replaced.append(change)
    return replaced


def _mark_as_failed(call: Part, text: str) -> Iterator[Change]:
    assert call.slot
    record = call.slot.record
    path = call.slot.path + call.path
    yield Put(record, (*path, "state"), "output-error")
    yield Put(record, (*path, "errorText"), text)
    if call.raw.get("approval") and not call.raw["approval"].get("approved"):
        yield Cut(record, (*path, "approval"))  # The SDK accepts a failed call only if its approval was given.


class _Blocks(ReasoningInBlocks):
    """What the two layouts share: reasoning is blocks, and item ids are in the blocks' metadata."""

    def reasoning_block(self, text: str) -> Json:
        return {"type": "reasoning", "text": text}

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if key != "id" or value is not REMOVE or not path:
            return super().set_key(slot, path, key, value)
        stored = metadata_path(dig(slot.value, path), "itemId")
        return [Cut(slot.record, slot.path + path + stored)] if stored else []

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if dig(part.raw, ("type",)) == "reasoning":
            return [Cut(slot.record, slot.path + path) for path in pieces_of(slot, part)]
        return super().drop(slot, part)


class UiMessages(_Blocks):
    name = "vercel-ui"
    content_key = "parts"
    blocks_at = ("parts",)

    def decode(self, value: Json, slot: Slot) -> Message:
        parts = [part for i, block in enumerate(value["parts"]) for part in self._parts(block, slot, ("parts", i))]
        return Message(value["role"], _with_running_results(parts, value["parts"]), (slot,))

    def _parts(self, block: Json, slot: Slot, path: JsonPath) -> list[Part]:
        kind = string(dig(block, ("type",)))
        if kind == "steering-message":
            inner = enumerate(block.get("parts") or ())
            return [part for i, item in inner for part in self._parts(item, slot, (*path, "parts", i))]
        if kind.startswith("tool-") or kind == "dynamic-tool":
            return _ui_exchange(block, slot, path)
        if kind == "file" and block.get("providerReference"):  # The SDK sends the provider's id, and not the URL.
            return [opaque(slot, path, block)]
        if kind == "file":
            return [media_at_url(media_kind(string(block.get("mediaType"))), slot, path, ("url",), block.get("url"))]
        return _other_parts(block, slot, path)

    def new_result(self, call: Part, text: str) -> Json:
        return _Failure(call, text)

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return {"id": str(uuid.uuid4()), "role": role, "parts": blocks}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "call" and field == "name" and "name" not in part.fields:
            return [Put(slot.record, (*slot.path, *part.path, "type"), f"tool-{value}")]
        return super().set(slot, part, field, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.kind != "result":
            return super().drop(slot, part)
        at = slot.path + part.path
        outcome = [Cut(slot.record, (*at, key)) for key in ("output", "errorText", "approval") if key in part.raw]
        return [Put(slot.record, (*at, "state"), "input-available"), *outcome]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind in ("result", "server_result"):  # The stored part itself is replaced by the call's text.
            return [Add(slot.record, (*slot.path, "parts", int(part.path[1]) + 1), self.text_block(text, role))]
        return super().as_text(slot, part, role, text)


def _with_running_results(parts: list[Part], blocks: list[Json]) -> list[Part]:
    """Answer each async call that has no output yet. The start of its step holds what the SDK sends meanwhile."""
    lists = [block["runningToolResults"] for block in blocks if type(block.get("runningToolResults")) is list]
    if not lists:
        return parts
    running = {string(dig(result, ("toolCallId",))): result for results in lists for result in results}
    for part in parts:
        if part.kind == "result":
            running.pop(part.id, None)
    sent = []
    for part in parts:
        sent.append(part)
        if part.kind == "call" and part.id in running:
            text = string(dig(running[part.id], ("output", "value")))
            extra = _status_of(running[part.id])
            sent.append(Part("result", None, part.path, content=text, id=part.id, name=part.name, extra=extra))
    return sent


def _status_of(result: dict[str, Json]) -> dict[str, Json] | None:
    """Return the status of an async tool's result. A `running` result is followed by the real one."""
    status = metadata_value(result, "status")
    return {"status": status} if status in ("running", "completed", "failed") else None


def _ui_exchange(block: dict[str, Json], slot: Slot, path: JsonPath) -> list[Part]:
    """Return the call in a tool part, followed by its result if it has one."""
    if block.get("state") == "input-streaming":
        return []
    call = _ui_call(block, slot, path)
    result = _ui_result(block, call)
    exchange = [call, result] if result else [call]
    return [_on_server(part, block) for part in exchange] if block.get("providerExecuted") else exchange


def _ui_call(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    has_only_raw_input = block.get("state") == "output-error" and block.get("input") is None and "rawInput" in block
    key = "rawInput" if has_only_raw_input else "input"
    fields: dict[str, JsonPath] = {"id": ("toolCallId",), "content": (key,)}
    name = block["type"].removeprefix("tool-")
    if block["type"] == "dynamic-tool":
        fields["name"] = ("toolName",)
        name = string(block.get("toolName"))
    call = Part("call", slot, path, fields, block.get(key), string(block.get("toolCallId")), name)
    return _signed(call, block, "thoughtSignature")


def _ui_result(block: dict[str, Json], call: Part) -> Part | None:
    state = block.get("state")
    place: JsonPath
    if state in ("output-available", "output-error"):
        place = ("output",) if state == "output-available" else ("errorText",)
        output = dig(block, place)
        if type(output) is not str:
            output = to_text(output)
    elif state == "output-denied" or (state == "approval-responded" and dig(block, ("approval", "approved")) is False):
        place = ("approval", "reason")
        output = dig(block, place)
        if output is None:
            output = _DENIED
    else:
        return None
    fields: Fields = {"id": ("toolCallId",), "content": place}
    return Part("result", call.slot, call.path, fields, output, call.id, call.name, failed=state != "output-available")


def _signed(part: Part, block: dict[str, Json], *keys: str) -> Part:
    """Give the part the signature that its metadata has under one of these keys."""
    if path := metadata_path(block, *keys):
        part.signature = string(dig(block, path))
        part.fields = {**part.fields, "signature": path}
        if path[-1] in _REDACTED:
            part.name = "redacted_thinking"
    return part


def _on_server(part: Part, block: dict[str, Json]) -> Part:
    """Mark a `UIMessage`'s call or result as that of a tool which the provider runs."""
    if part.kind == "call":
        part.kind = "server_call"
        return part
    output = part.content if part.failed else block.get("output")
    return Part("server_result", part.slot, part.path, part.fields, output, part.id, part.name, failed=part.failed)


def _other_parts(block: Json, slot: Slot, path: JsonPath) -> list[Part]:
    kind = dig(block, ("type",))
    if kind == "custom" and block.get("kind") == "openai.compaction":
        return [Part("opaque", slot, path, content=block, name="compaction")]
    return [_text_or_reasoning(block, slot, path)] if kind in ("text", "reasoning") else []


def _text_or_reasoning(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    if block["type"] == "text":
        return _signed(Part("text", slot, path, TEXT, block.get("text")), block, "thoughtSignature")
    reasoning = Part("reasoning", slot, path, TEXT, block.get("text"))
    return _signed(reasoning, block, "signature", "thoughtSignature", *_REDACTED)


class ModelMessages(_Blocks):
    name = "vercel-model"
    results_are_blocks = True

    def decode(self, value: Json, slot: Slot) -> Message:
        role, content = value["role"], value["content"]
        if type(content) is str:
            return Message(role, [Part("text", slot, ("content",), WHOLE, content)], (slot,), "string")
        parts = [part for i, block in enumerate(content) for part in self._parts(block, slot, ("content", i), role)]
        return Message(role, parts, (slot,))

    def _parts(self, block: Json, slot: Slot, path: JsonPath, role: str) -> list[Part]:
        kind = block["type"]
        if kind == "tool-call":
            return [_model_call(block, slot, path)]
        if kind == "tool-result":
            return [_model_result(block, slot, path, role)]
        if kind in ("image", "file"):
            return [_media(block, slot, path)]
        return _other_parts(block, slot, path)

    def new_result(self, call: Part, text: str) -> Json:
        output = {"type": "error-text", "value": text}
        return {"type": "tool-result", "toolCallId": call.id, "toolName": call.name, "output": output}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return super().new_message("tool" if _are_results(blocks) else role, blocks)

    def text_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def prepend(self, slot: Slot, role: str, blocks: list[Json]) -> list[Change]:
        if _are_results(blocks) and slot.value["role"] != "tool":
            return [add_message(slot, self.new_message("tool", blocks), before=True)]
        return super().prepend(slot, role, blocks)

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "result" and field == "content":
            value = {"type": "error-text" if part.failed else "text", "value": value}
        return super().set(slot, part, field, value)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        """Move the text of a result into a user message, since a tool message can hold only results."""
        if part.kind != "result":
            return super().as_text(slot, part, role, text)
        if len(slot.value["content"]) == 1:
            return [Put(slot.record, (*slot.path, "role"), "user"), *super().as_text(slot, part, "user", text)]
        return [*self.drop(slot, part), add_message(slot, self.text_message("user", text))]


def _model_call(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    id, name = string(block.get("toolCallId")), string(block.get("toolName"))
    call = Part("call", slot, path, _MODEL_CALL, block.get("input"), id, name)
    if block.get("providerExecuted"):
        call.kind = "server_call"
    return _signed(call, block, "thoughtSignature")


def _model_result(block: dict[str, Json], slot: Slot, path: JsonPath, role: str) -> Part:
    id, name = string(block.get("toolCallId")), string(block.get("toolName"))
    form = string(dig(block, ("output", "type")))
    output = dig(block, ("output", "value"))
    if role != "tool":
        return Part("server_result", slot, path, _ID_AND_NAME, output, id, name, failed=form.startswith("error"))
    result = Part("result", slot, path, _MODEL_RESULT, None, id, name, _status_of(block))
    if form == "content" and type(output) is list:
        items = ((item, (*path, "output", "value", i)) for i, item in enumerate(output) if type(item) is dict)
        return result.sent_as(children=[_output_item(item, slot, at) for item, at in items])
    if form == "execution-denied":
        output = dig(block, ("output", "reason")) or _DENIED
    text = output if type(output) is str and not form.endswith("json") else to_text(output)
    return result.sent_as(content=text, failed=form.startswith("error"))


def _are_results(blocks: list[Json]) -> bool:
    return any(dig(resolve(block), ("type",)) == "tool-result" for block in blocks)


def _output_item(item: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    return Part("text", slot, path, TEXT, item.get("text")) if item.get("type") == "text" else _media(item, slot, path)


def _media(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    """Read an image or a file. Its data is base64 or a URL, by itself or in an object that says which."""
    places: list[JsonPath] = [("image",), ("data",), ("url",), ("data", "data"), ("data", "url")]
    place = next((place for place in places if type(dig(block, place)) is str), None)
    if place is None:
        return opaque(slot, path, block)
    data = dig(block, place)
    media_type = string(block.get("mediaType"))
    kind = "image" if string(block.get("type")).startswith("image") else media_kind(media_type)
    if ":" in data[:12]:
        return media_at_url(kind, slot, path, place, data)
    return Part(kind, slot, path, {"content": place, "media_type": ("mediaType",)}, data, media_type=media_type)
