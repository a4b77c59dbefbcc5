"""Ollama's own `/api/chat`, a variant of Chat Completions. It follows `Message` in Ollama's api/types.go.

Content is always one string, images lie in a list beside it, and arguments are an object. Ids are optional: a result
may name only its tool, or nothing at all.
"""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.chat import Chat
from convdoctor.dialects.dialect import WHOLE, arguments_value, opaque, string
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.messages import MEDIA, Fields, Kind, Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_CALL: Fields = {"id": ("id",), "name": ("function", "name"), "content": ("function", "arguments")}
_RESULT: Fields = {"id": ("tool_call_id",), "name": ("tool_name",), "content": ("content",)}
_DECODED_KEYS = ("images", "thinking", "tool_name")
_TYPES_BY_BASE64_START = {"iVBORw0K": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_WAVE_IN_BASE64 = "QVZF"
"""Characters 12 to 15 of a WAV file in base64. It begins as WebP does, and Ollama takes audio in `images` too."""


class Ollama(Chat):
    variant = "ollama"
    ids_optional = True
    output_limit = ("options", "num_predict")

    def decode(self, value: Json, slot: Slot) -> Message:
        if not isinstance(value, dict) or "role" not in value:
            return super().decode(value, slot)
        message = self.decode_any(value, slot)
        message.extra = {key: item for key, item in (message.extra or {}).items() if key not in _DECODED_KEYS} or None
        images = value["images"] if isinstance(value.get("images"), list) else ()
        media = [_media(data, slot, ("images", index)) for index, data in enumerate(images)]
        if message.role == "tool":
            result = message.parts[0]
            name, children = string(value.get("tool_name")) or result.name, [*result.children, *media]
            message.parts = [Part("result", slot, (), _RESULT, result.content, result.id, name, None, children or ())]
            return message
        for call in message.of("call"):
            if isinstance(call.raw.get("function"), dict):
                call.fields = _CALL
        if value.get("thinking"):
            media.insert(0, Part("reasoning", slot, ("thinking",), WHOLE, value["thinking"]))
        # Beside thinking or an image, an empty string is how this API says that there is no text.
        message.parts = media + [part for part in message.parts if not (media and part.content == "")]
        return message

    def new_result(self, call: Part, text: str) -> Json:
        return {"role": "tool", "content": text, **_names_of(call)}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return self.message_with(role, [None] * len(blocks), blocks)

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        texts = []
        others: dict[str, Json] = {}
        for part, block in zip(parts, blocks, strict=True):
            if part is None:
                texts.append(block["text"])
            elif part.kind == "call":
                others.setdefault("tool_calls", []).append(block)
            elif _is_in_images(part):
                others.setdefault("images", []).append(block)
            elif part.kind == "reasoning":
                others["thinking"] = part.text
            else:
                texts.append(part.text)
        return {"role": role, "content": "\n\n".join(texts), **others}

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if field == "media" and _is_in_images(part):  # no type is declared
            return super().set(slot, part, "content", value[1])
        return super().set(slot, part, field, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if part.kind == "reasoning":
            return [Cut(slot.record, slot.path + part.path)]
        return super().drop(slot, part)

    def shared_text(self, part: Part) -> tuple[JsonPath, ...]:
        return (("content",),) if part.kind in ("call", "reasoning") or _is_in_images(part) else ()

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        changes = super().as_text(slot, part, role, text)
        if part.kind == "result" and "tool_name" in slot.value:
            changes.append(Cut(slot.record, (*slot.path, "tool_name")))
        return changes

    def as_blocks(self, slot: Slot, part: Part, blocks: list[Json]) -> list[Change]:
        """Write only the text. A result's images are already where a user's message keeps them."""
        if not all(_is_in_images(child) for child in part.children if child.kind in MEDIA):
            return super().as_blocks(slot, part, blocks)
        return self.as_text(slot, part, "user", blocks[0]["text"])

    def prepend(self, slot: Slot, role: str, blocks: list[Json]) -> list[Change]:
        content = slot.value.get("content") or ""
        if not isinstance(content, str) or not all(dig(block, ("type",)) == "text" for block in blocks):
            return super().prepend(slot, role, blocks)
        texts = [*(block["text"] for block in blocks), content]
        return [Put(slot.record, (*slot.path, "content"), "\n\n".join(filter(None, texts)))]

    def in_own_form(self, message: Message) -> dict[str, Json]:
        """Write content of Chat Completions, or a bare JSON value, as a string and a list of images."""
        stored: dict[str, Json] = message.slots[0].value
        content = stored.get("content")
        if content is None or isinstance(content, str):
            return stored
        parts = [each for part in message.parts for each in (part, *part.children)]
        blocks = [part for part in parts if part.path[:1] == ("content",)]
        if not blocks and content != []:
            return {**stored, "content": to_text(content)}
        if any(part.kind not in ("text", "image") or part.url for part in blocks):
            return stored  # Ollama has no place for a link or another kind of block
        text = "\n\n".join(part.text for part in blocks if part.kind != "image")
        images = [part.content for part in parts if part.kind == "image" or _is_in_images(part)]
        return {**stored, "content": text, **({"images": images} if images else {})}

    def render(self, message: Message) -> Json:
        if message.role == "other":
            return message.parts[0].content
        if message.role == "tool" and message.parts:
            result = message.parts[0]
            images = [child.content for child in result.children if _is_in_images(child)]
            rendered = {**self.new_result(result, result.text), **({"images": images} if images else {})}
        else:
            blocks = [part.raw if self.owns(part) and not part.altered else _block(part) for part in message.parts]
            rendered = self.message_with(message.role, message.parts, blocks)
        return {**rendered, **self.extra_of(message)}


def _is_in_images(part: Part) -> bool:
    return part.path[:1] == ("images",)


def _names_of(part: Part) -> dict[str, str]:
    """Return the keys by which a result names its call."""
    names = {"tool_name": part.name, "tool_call_id": part.id}
    return {key: name for key, name in names.items() if name}


def _media(data: Json, slot: Slot, path: JsonPath) -> Part:
    if not isinstance(data, str):
        return opaque(slot, path, data)
    kind: Kind = "image"
    media_type = next((name for start, name in _TYPES_BY_BASE64_START.items() if data.startswith(start)), "")
    if media_type == "image/webp" and data[12:16] == _WAVE_IN_BASE64:
        kind, media_type = "audio", "audio/wav"
    return Part(kind, slot, path, WHOLE, data, media_type=media_type)


def _block(part: Part) -> Json:
    if part.kind != "call":
        return part.content
    return {**({"id": part.id} if part.id else {}), "function": {"name": part.name, "arguments": arguments_value(part)}}
