"""Crush's parts, each of which is `{"type": …, "data": …}`.

Crush sends only the first text of a row, and no text from a tool's row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from convdoctor.dialects.dialect import media_kind, string
from convdoctor.errors import Declined
from convdoctor.formats.part_rows import PartList, row_of
from convdoctor.hostkit.json_rows import JsonColumn, edited_cell
from convdoctor.hostkit.passed_reasoning import ReasoningInBlocks
from convdoctor.model.changes import Change, ChangeTree, Cut, Put
from convdoctor.model.messages import Fields, Kind, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.database import RowRecord

PART_TYPES = ("text", "reasoning", "tool_call", "tool_result", "finish", "binary", "image_url", "shell_command")
_TEXT: Fields = {"content": ("data", "text")}
_CALL: Fields = {"id": ("data", "id"), "name": ("data", "name"), "json_text": ("data", "input")}
_RESULT: Fields = {"id": ("data", "tool_call_id"), "name": ("data", "name"), "content": ("data", "content")}
_RESULT_MEDIA: Fields = {"content": ("data",), "media_type": ("mime_type",)}
_BINARY: Fields = {"content": ("data", "Data"), "media_type": ("data", "MIMEType")}
_REASONING: Fields = {"content": ("data", "thinking"), "signature": ("data", "signature")}
_THOUGHT_SIGNATURE = ("data", "thought_signature")
_SENT_KINDS: dict[str, tuple[Kind, ...]] = {
    "user": ("text", "image", "document"),
    "assistant": ("text", "reasoning", "call"),
    "tool": ("result",),
}
"""The kinds of part that are sent for each role, in the order in which they are sent."""


class CrushParts(PartList, ReasoningInBlocks):
    name = "crush"
    blocks_at = ()

    def decode(self, value: Json, slot: Slot) -> Message:
        message = super().decode(value, slot)
        message.parts = _with_first_text_only(message.parts)
        if message.role:
            message.parts = [part for kind in _SENT_KINDS.get(message.role, ()) for part in message.of(kind)]
        return message

    def parts_of(self, block: dict[str, Json], slot: Slot, index: int) -> list[Part]:
        kind = block.get("type")
        data = block.get("data")
        path = (index,)
        if kind == "text":
            return [Part("text", slot, path, _TEXT, _field(data, "text"))]
        if kind == "shell_command":
            return [Part("text", content=f"$ {_field(data, 'command')}\n{_field(data, 'output')}")]
        if kind == "reasoning" and (thinking := _field(data, "thinking")):
            signature = _field(data, "signature")
            return [Part("reasoning", slot, path, _REASONING, thinking, name="thinking", signature=signature)]
        if kind == "tool_call":
            return [Part("call", slot, path, _CALL, _field(data, "input"), _field(data, "id"), _field(data, "name"))]
        if kind == "tool_result":
            return [_result(data, slot, path)]
        if kind == "binary" and not (media_type := _field(data, "MIMEType")).startswith("text/"):
            return [Part(media_kind(media_type), slot, path, _BINARY, _field(data, "Data"), media_type=media_type)]
        return []

    def text_block(self, text: str, role: str) -> Json:
        return {"type": "text", "data": {"text": text}}

    def reasoning_block(self, text: str) -> Json:
        return {"type": "reasoning", "data": {"thinking": text}}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "call" and field == "signature" and (thoughts := self.decode(slot.value, slot).of("reasoning")):
            return [Put(slot.record, (*thoughts[0].path, *_THOUGHT_SIGNATURE), value)]
        return super().set(slot, part, field, value)

    def new_result(self, call: Part, text: str) -> Json:
        data = {"tool_call_id": call.id, "name": call.name, "content": text, "is_error": True}
        return {"type": "tool_result", "data": data}

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        raise Declined("Crush's parts cannot be moved into a row of another role")

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.fields is _RESULT_MEDIA:
            return [Put(slot.record, (*part.path, "data"), "")]
        return [Cut(slot.record, part.path or part.fields["content"][:1])]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        record = slot.record
        if part.kind == "text":
            return self.set(slot, part, "content", text)
        if part.fields is _RESULT_MEDIA:
            output = _field(part.raw, "content")
            return [*self.drop(slot, part), Put(record, (*part.path, "content"), f"{output}\n{text}".lstrip("\n"))]
        return super().as_text(slot, part, role, text)

    def as_blocks(self, slot: Slot, part: Part, blocks: list[Json]) -> list[Change]:
        """Turn a result into the text in `blocks`, and its image into an attachment."""
        image = {"MIMEType": dig(part.raw, ("data", "mime_type")), "Data": dig(part.raw, ("data", "data"))}
        return super().as_blocks(slot, part, [blocks[0], *({"type": "binary", "data": image} for _ in blocks[1:])])

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        is_empty = all(dig(block, ("type",)) == "finish" for block in value)
        return [Cut(slot.record, ())] if is_empty and not row_of(slot.record).get("is_summary_message") else []


def _field(data: Json, key: str) -> str:
    return string(dig(data, (key,)))


def _result(data: Json, slot: Slot, path: JsonPath) -> Part:
    id = _field(data, "tool_call_id")
    name = _field(data, "name")
    failed = bool(dig(data, ("is_error",)))
    image = _field(data, "data")
    if failed or not image:
        return Part("result", slot, path, _RESULT, _field(data, "content"), id, name, failed=failed)
    media = Part("image", slot, (*path, "data"), _RESULT_MEDIA, image, media_type=_field(data, "mime_type"))
    return Part("result", slot, path, _RESULT, None, id, name, children=[media])


def _with_first_text_only(parts: list[Part]) -> list[Part]:
    """Drop every stored text but the first. Text that Crush makes up while sending stays."""
    texts = [part for part in parts if part.kind == "text" and part.slot]
    if not texts:
        return parts
    first, *others = texts
    # Its path is that of the whole row, because any other part that a repair turns into text is joined to it.
    first.fields = {"content": (*first.path, "data", "text")}
    first.path = ()
    return [part for part in parts if part not in others] if others else parts


def with_thought_signature(reply: Message) -> Message:
    """Move the Gemini signature that is stored with a reply's reasoning to its first call."""
    thoughts = reply.of("reasoning")
    calls = reply.of("call")
    if not (thoughts and calls and (signature := string(dig(thoughts[0].raw, _THOUGHT_SIGNATURE)))):
        return reply
    return reply.with_parts([part.sent_as(signature=signature) if part is calls[0] else part for part in reply.parts])


class SendableRow(JsonColumn):
    """Edits a row so that Crush sends all of its text: the texts are joined, and a tool's row becomes the user's."""

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        cells = {self.column: edited_cell(record.row[self.column], tree)}
        blocks = tree.apply(record.value)
        kinds = [dig(block, ("type",)) for block in blocks]
        text_indexes = [index for index, kind in enumerate(kinds) if kind == "text"]
        if not text_indexes:
            return cells
        if "tool_result" in kinds:
            raise Declined("Crush sends no text from a row that holds a result")
        if len(text_indexes) > 1:
            cells[self.column] = edited_cell(cells[self.column], _joining_texts(record, blocks, text_indexes))
        if record.row["role"] == "tool":
            cells["role"] = "user"
        return cells


def _joining_texts(record: RowRecord, blocks: list[Json], indexes: list[int]) -> ChangeTree:
    """Build the changes that join the text blocks at these indexes into the first of them."""
    texts = [string(dig(blocks[index], ("data", "text"))) for index in indexes]
    tree = ChangeTree()
    tree.take(Put(record, (indexes[0], "data", "text"), "\n\n".join(filter(None, texts))))
    for index in indexes[1:]:
        tree.take(Cut(record, (index,)))
    return tree
