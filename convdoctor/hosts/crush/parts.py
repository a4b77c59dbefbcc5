"""Crush's parts, each a `{"type": …, "data": …}`. It sends a row's first text only, and from a tool's row none."""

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
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import RowRecord

PART_TYPES = ("text", "reasoning", "tool_call", "tool_result", "finish", "binary", "image_url", "shell_command")
_TEXT: Fields = {"content": ("data", "text")}
_CALL: Fields = {"id": ("data", "id"), "name": ("data", "name"), "json_text": ("data", "input")}
_RESULT: Fields = {"id": ("data", "tool_call_id"), "name": ("data", "name"), "content": ("data", "content")}
_RESULT_MEDIA: Fields = {"content": ("data",), "media_type": ("mime_type",)}
_BINARY: Fields = {"content": ("data", "Data"), "media_type": ("data", "MIMEType")}
_REASONING: Fields = {"content": ("data", "thinking"), "signature": ("data", "signature")}
_THOUGHT_SIGNATURE = ("data", "thought_signature")
_SENT: dict[str, tuple[Kind, ...]] = {
    "user": ("text", "image", "document"),
    "assistant": ("reasoning", "text", "call"),
    "tool": ("result",),
}


class CrushParts(PartList, ReasoningInBlocks):
    name = "crush"
    blocks_at = ()

    def decode(self, value: Json, slot: Slot) -> Message:
        message = super().decode(value, slot)
        if text := next((part for part in message.parts if part.kind == "text" and part.slot), None):
            message.parts = [part for part in message.parts if part.kind != "text" or part is text or not part.slot]
            # It stands for the whole row, since any other part that becomes text joins it.
            text.path, text.fields = (), {"content": (*text.path, "data", "text")}
        if message.role:
            message.parts = [part for kind in _SENT.get(message.role, ()) for part in message.of(kind)]
        return message

    def parts_of(self, block: dict[str, Json], slot: Slot, index: int) -> list[Part]:
        kind, data, at = block.get("type"), block.get("data"), (index,)

        def field(key: str) -> str:
            return string(dig(data, (key,)))

        if kind == "text":
            return [Part("text", slot, at, _TEXT, field("text"))]
        if kind == "shell_command":
            return [Part("text", content=f"$ {field('command')}\n{field('output')}")]
        if kind == "reasoning" and field("thinking"):
            return [
                Part("reasoning", slot, at, _REASONING, field("thinking"), "", "thinking", signature=field("signature"))
            ]
        if kind == "tool_call":
            return [Part("call", slot, at, _CALL, field("input"), field("id"), field("name"))]
        if kind == "binary" and not (mime := field("MIMEType")).startswith("text/"):
            return [Part(media_kind(mime), slot, at, _BINARY, field("Data"), media_type=mime)]
        if kind != "tool_result":
            return []
        id, name, failed = field("tool_call_id"), field("name"), bool(dig(data, ("is_error",)))
        if failed or not field("data"):
            return [Part("result", slot, at, _RESULT, field("content"), id, name, failed=failed)]
        media = Part("image", slot, (*at, "data"), _RESULT_MEDIA, field("data"), media_type=field("mime_type"))
        return [Part("result", slot, at, _RESULT, None, id, name, children=[media])]

    def text_block(self, text: str, role: str) -> Json:
        return {"type": "text", "data": {"text": text}}

    def reasoning_block(self, text: str) -> Json:
        return {"type": "reasoning", "data": {"thinking": text}}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "call" and field == "signature":
            for thought in self.decode(slot.value, slot).of("reasoning"):
                return [Put(slot.record, (*thought.path, *_THOUGHT_SIGNATURE), value)]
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
            said = string(dig(part.raw, ("content",)))
            return [*self.drop(slot, part), Put(record, (*part.path, "content"), f"{said}\n{text}".lstrip("\n"))]
        return super().as_text(slot, part, role, text)

    def as_blocks(self, slot: Slot, part: Part, blocks: list[Json]) -> list[Change]:
        """A result's image becomes an attachment."""
        image = {"MIMEType": dig(part.raw, ("data", "mime_type")), "Data": dig(part.raw, ("data", "data"))}
        return super().as_blocks(slot, part, [blocks[0], *({"type": "binary", "data": image} for _ in blocks[1:])])

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        is_empty = all(dig(block, ("type",)) == "finish" for block in value)
        return [Cut(slot.record, ())] if is_empty and not row_of(slot.record).get("is_summary_message") else []


def with_thought_signature(reply: Message) -> Message:
    """For Gemini, move the signature that is stored with a reply's reasoning to its first call."""
    thoughts, calls = reply.of("reasoning"), reply.of("call")
    if not (thoughts and calls and (signature := string(dig(thoughts[0].raw, _THOUGHT_SIGNATURE)))):
        return reply
    return reply.with_parts([part.sent_as(signature=signature) if part is calls[0] else part for part in reply.parts])


class SendableRow(JsonColumn):
    """Keeps all of an edited row's text where Crush sends it."""

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        cell, blocks = edited_cell(record.row[self.column], tree), tree.apply(record.value)
        kinds = [dig(block, ("type",)) for block in blocks]
        texts = [index for index, kind in enumerate(kinds) if kind == "text"]
        if texts[1:]:
            joined = ChangeTree()
            said = (string(dig(blocks[index], ("data", "text"))) for index in texts)
            joined.take(Put(record, (texts[0], "data", "text"), "\n\n".join(filter(None, said))))
            for index in texts[1:]:
                joined.take(Cut(record, (index,)))
            cell = edited_cell(cell, joined)
        if texts and "tool_result" in kinds:
            raise Declined("Crush sends no text from a row that holds a result")
        return {self.column: cell, **({"role": "user"} if texts and record.row["role"] == "tool" else {})}
