"""What Claude Code sends for an `attachment` record, and how the images in one are repaired.

A record that is sent as text alone stores that text under `rendered`. Any other is built again on each resume. Three
kinds hold images: an image that was mentioned with @, a notebook that was, and a prompt that was typed during a turn.
A PDF or a binary MCP resource is sent only as a line of text.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from convdoctor.dialects.anthropic import Anthropic, decode_block
from convdoctor.dialects.dialect import string
from convdoctor.dialects.shape import remove_message
from convdoctor.hosts.claude_code.branch import Branch
from convdoctor.hosts.claude_code.log import CONTENT, Entry
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig

_FILE_IMAGE: Fields = {"content": ("file", "base64"), "media_type": ("file", "type")}
_NOTEBOOK_IMAGE: Fields = {"content": ("image_data",), "media_type": ("media_type",)}
_CELLS: JsonPath = ("content", "file", "cells")


class _Attachment(Anthropic):
    """The value of a record's `attachment` key. A message that is added beside it is an ordinary Anthropic one."""

    name = "claude-code-attachment"

    def decode(self, value: Json, slot: Slot) -> Message:
        kind = dig(value, ("type",))
        parts: list[Part] = []
        if kind == "file":
            parts += _file_parts(value, slot)
        elif kind == "queued_command":
            parts += _prompt_parts(value.get("prompt"), slot)
        return Message("user", parts, (slot,))

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        path = slot.path + part.path
        if part.fields is _FILE_IMAGE:
            name = slot.value.get("filename")
            file = {"filePath": name, "content": text, "numLines": 1, "startLine": 1, "totalLines": 1}
            return [Put(slot.record, path, {"type": "text", "file": file})]
        if part.fields is _NOTEBOOK_IMAGE:
            text_path = (*path[:-1], "text")
            caption = string(dig(slot.record.value, text_path))
            return [Cut(slot.record, path), Put(slot.record, text_path, f"{caption}\n{text}" if caption else text)]
        return super().as_text(slot, part, role, text)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        return [remove_message(slot) if part.fields is _FILE_IMAGE else Cut(slot.record, slot.path + part.path)]


_SHAPE = _Attachment()


def with_attached_images(branch: Branch) -> Branch:
    """Give parts to the few attachments that hold an image, so that every later step sees the same parts."""
    new_parts = {}
    for entry in branch.entries_to_heal:
        if entry.kind == "attachment" and b'"image"' in entry.raw:
            parts = attachment_parts(entry, entry.value)
            if any(part.slot for part in parts):
                new_parts[entry] = parts
    return branch.with_parts(new_parts)


def attachment_parts(entry: Entry, record: dict[str, Json]) -> list[Part]:
    """Decode what is sent for the record. Only images get a slot, because the host words the text itself."""
    texts = _rendered_texts(record.get("rendered"))
    if texts is None:
        return _SHAPE.decode(record.get("attachment"), Slot(entry, ("attachment",), _SHAPE)).parts
    return _text_parts(*texts)


def _rendered_texts(rendered: Json) -> list[Json] | None:
    """Return the stored texts. The host ignores all of them if there is a block of another kind among them."""
    if not isinstance(rendered, list):
        return None
    texts = []
    for item in rendered:
        content = dig(item, CONTENT)
        if not isinstance(content, list):
            texts.append(content)
        elif all(dig(block, ("type",)) == "text" for block in content):
            texts += [block.get("text") for block in content]
        else:
            return None
    return texts


def _file_parts(attachment: dict[str, Json], slot: Slot) -> Iterator[Part]:
    arguments = json.dumps({"file_path": string(attachment.get("filename"))}, ensure_ascii=False, separators=(",", ":"))
    call = f"Called the Read tool with the following input: {arguments}"
    yield from _text_parts(f"<system-reminder>\n{call}\n</system-reminder>")
    kind = dig(attachment, ("content", "type"))
    if kind == "image":
        yield _image(attachment["content"], slot, CONTENT, _FILE_IMAGE)
    elif kind == "text":
        yield from _text_parts(dig(attachment, ("content", "file", "content")))
    elif kind == "notebook":
        for number, cell in enumerate(_list_at(attachment, _CELLS)):
            yield from _cell_parts(cell, slot, (*_CELLS, number))


def _cell_parts(cell: Json, slot: Slot, path: JsonPath) -> Iterator[Part]:
    yield from _text_parts(dig(cell, ("source",)))
    for number, output in enumerate(_list_at(cell, ("outputs",))):
        yield from _text_parts(dig(output, ("text",)))
        if isinstance(image := dig(output, ("image",)), dict):
            yield _image(image, slot, (*path, "outputs", number, "image"), _NOTEBOOK_IMAGE)


def _prompt_parts(prompt: Json, slot: Slot) -> list[Part]:
    """Decode a queued prompt. The host sends its text and then its images, and leaves out every other block."""
    if not isinstance(prompt, list):
        return _text_parts(prompt)
    parts = [decode_block(block, slot, ("prompt", index)) for index, block in enumerate(prompt)]
    texts = [part.content for part in parts if part.kind == "text"]
    return [*_text_parts(*texts), *(part for part in parts if part.kind == "image")]


def _image(holder: Json, slot: Slot, path: JsonPath, fields: Fields) -> Part:
    data = string(dig(holder, fields["content"]))
    return Part("image", slot, path, fields, data, media_type=string(dig(holder, fields["media_type"])))


def _text_parts(*texts: Json) -> list[Part]:
    sent = (text for text in texts if isinstance(text, str) and text and not text.isspace())
    return [Part("text", content=text.encode("utf-8", "replace").decode()) for text in sent]


def _list_at(holder: Json, path: JsonPath) -> list[Json]:
    items = dig(holder, path)
    return items if isinstance(items, list) else []
