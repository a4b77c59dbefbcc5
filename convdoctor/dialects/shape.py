"""How messages of one layout are decoded and changed.

The wire dialects are shapes, and so are the layouts that hosts store in. The defaults suit a
message that keeps its blocks in a list under `content`; a shape overrides what differs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Sequence
from typing import ClassVar, cast

from convdoctor.errors import Declined
from convdoctor.model.changes import Add, Change, Cut, Moved, Put, Spawn
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig

BYTES = (bytes, bytearray, memoryview)
"""How the Python SDKs of Gemini and Bedrock take media and signatures."""


class Shape(ABC):
    name: ClassVar[str]
    content_key: ClassVar[str] = "content"
    needless_keys: ClassVar[frozenset[str]] = frozenset()
    """The keys of a message that may be dropped when it is merged into another."""
    results_are_blocks: ClassVar[bool] = False
    """Results are blocks of a user message, not messages of their own."""
    results_share_message: ClassVar[bool] = False
    """Result blocks may lead a user message that has other content."""
    media_joins_text: ClassVar[bool] = False
    """A result's media blocks are valid in a user message too, so a result that becomes text needs no new message."""
    makes_ids: ClassVar[bool] = False
    """The host generates all call ids in one format, so a provider that has ever replied accepts them."""
    ids_optional: ClassVar[bool] = False
    """A result may answer a call by its position, where either has no id."""
    results_may_wait: ClassVar[bool] = True
    """Where each call is an item of its own, other items may stand between it and its result."""

    def read(self, record: Record, path: JsonPath = ()) -> Message:
        return self.decode(dig(record.value, path) if path else record.value, Slot(record, path, self))

    @abstractmethod
    def decode(self, value: Json, slot: Slot) -> Message:
        """Decode a stored message. This never raises: what is unknown or malformed becomes an opaque part."""

    @abstractmethod
    def new_result(self, call: Part, text: str) -> Json:
        """Return an error result for `call`: a block or a message, as `results_are_blocks` says."""

    def shown_name(self, call: Part) -> str:
        """Return the tool's name for people, where the host encodes the one that it sends."""
        return call.name

    def text_block(self, text: str, role: str) -> Json:
        return {"type": "text", "text": text}

    def new_message(self, role: str, blocks: list[Json]) -> Json:
        return {"role": role, self.content_key: blocks}

    def text_message(self, role: str, text: str) -> Json:
        return self.new_message(role, [self.text_block(text, role)])

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        """Return a new message of `blocks`, each of which is the moved part beside it in `parts`, or new text."""
        return self.new_message(role, blocks)

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if field == "media":
            return self._set_media(slot, part, *value)
        if field == "content" and "json_text" in part.fields:
            field, value = "json_text", to_text(value)
        if field not in part.fields:
            raise Declined(f"this {part.kind} block has no {field} that could be changed")
        return [Put(slot.record, slot.path + part.path + part.fields[field], value)]

    def _set_media(self, slot: Slot, part: Part, media_type: str, data: str) -> list[Change]:
        if "data_url" in part.fields:
            return self.set(slot, part, "data_url", f"data:{media_type};base64,{data}")
        as_bytes = isinstance(dig(part.raw, part.fields.get("content", ())), BYTES)
        changes = self.set(slot, part, "content", b64decode(data) if as_bytes else data) if data != part.content else []
        if media_type != part.media_type:
            changes += self.set(slot, part, "media_type", media_type)
        return changes

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        """Set or delete a key that is sent. Only wire dialects store those; other shapes override or decline."""
        raise Declined(f"the host makes the {key} key itself; it is not stored")

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        if not part.path:
            return [remove_message(slot)]
        if isinstance(part.path[-1], int):
            return [Cut(slot.record, slot.path + part.path)]
        return [Put(slot.record, slot.path + part.path, [] if is_lone_block(part) else "")]

    def shared_text(self, part: Part) -> tuple[JsonPath, ...]:
        """Return the places where `as_text` may join this part's text to other text of its message."""
        return (("content",),) if part.kind == "call" else ()

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if not part.path:
            return [Put(slot.record, slot.path, self.text_message("user" if role == "tool" else role, text))]
        is_block = isinstance(part.path[-1], int) or is_lone_block(part)
        return [Put(slot.record, slot.path + part.path, self.text_block(text, role) if is_block else text)]

    def as_blocks(self, slot: Slot, part: Part, blocks: list[Json]) -> list[Change]:
        """Put a user's blocks where a result is."""
        if not part.path:
            return [Put(slot.record, slot.path, self.new_message("user", blocks))]
        where = slot.path + part.path
        if not isinstance(index := where[-1], int):
            return [Put(slot.record, where, blocks)]
        return [
            Put(slot.record, where, blocks[0]),
            *(Add(slot.record, (*where[:-1], index + 1), b) for b in blocks[1:]),
        ]

    def prepend(self, slot: Slot, role: str, blocks: list[Json]) -> list[Change]:
        """Put blocks at the start of a message."""
        path = (*slot.path, self.content_key)
        content = dig(slot.record.value, path)
        if isinstance(content, list):
            return [Add(slot.record, (*path, 0), block) for block in blocks]
        if isinstance(content, dict):
            return [Put(slot.record, path, [*blocks, Moved(slot.record, path)])]
        text = [self.text_block(content, role)] if isinstance(content, str) and content else []
        return [Put(slot.record, path, blocks + text)]

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        """Return further changes for a message that has lost parts and would now be `value`.

        By default, remove it if empty.
        """
        parts = self.decode(value, Slot(Record(value), (), self)).parts
        return [remove_message(slot)] if all(part.kind == "text" and not part.size for part in parts) else []


def shape_of(slot: Slot) -> Shape:
    """Return the slot's shape with its editing methods, which the model's type for it leaves out."""
    return cast(Shape, slot.shape)


def is_lone_block(part: Part) -> bool:
    """Tell whether the part is a single object where a list of blocks belongs."""
    return part.slot is not None and part.path == (part.slot.shape.content_key,) and isinstance(part.raw, dict)


def remove_message(slot: Slot) -> Change:
    return Cut(slot.record, slot.path if slot.in_list else ())


def add_message(slot: Slot, value: Json, before: bool = False) -> Change:
    if slot.in_list:
        return Add(slot.record, (*slot.path[:-1], int(slot.path[-1]) + (not before)), value)
    return Spawn(slot.record, slot.path, value, before)


def put_key(slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
    where = (*slot.path, *path, key)
    return [Cut(slot.record, where) if value is REMOVE else Put(slot.record, where, value)]
