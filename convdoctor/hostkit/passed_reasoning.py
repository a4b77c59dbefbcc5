"""How stored reasoning goes back to the provider, for hosts that keep one layout for every provider.

On Responses it is an item of its own, and on Chat Completions it is in keys of the reply.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from convdoctor.dialects import RESPONSES
from convdoctor.dialects.shape import Shape
from convdoctor.model.changes import Add, Change
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, JsonPath

ItemKeys: TypeAlias = Mapping[str, Json]
"""The keys of a Responses item other than its role, content and call: `type`, `id`, `encrypted_content` and so on."""


def as_items(messages: Iterable[Message], keys_of: Callable[[Part], ItemKeys | None]) -> list[Message]:
    """Arrange the messages for Responses. `keys_of` is asked about each part of a reply, and None leaves it out."""
    items: list[Message] = []
    for message in messages:
        if message.role != "assistant":
            items += RESPONSES.arrange([message])
            continue
        for part in message.parts:
            if (keys := keys_of(part)) is None:
                continue
            extra = {key: value for key, value in keys.items() if value is not None}
            if part.kind == "reasoning":
                encrypted = extra.pop("encrypted_content", "")
                part = part.sent_as(signature=str(encrypted), fields={})
            role = "other" if extra.get("type") in ("item_reference", "compaction") else "assistant"
            if role == "other":
                part = part.sent_as(kind="opaque", name=extra["type"])
            items.append(Message(role, [part], (part.slot,) if part.slot else (), "list", extra, message.time))
    return items


def summary_of(texts: Iterable[Json]) -> list[Json]:
    """Build the `summary` of a reasoning item."""
    return [{"type": "summary_text", "text": text} for text in texts]


class ReasoningInBlocks(Shape):
    """A shape whose reasoning blocks are sent as `reasoning_content`. A change of that key changes those blocks."""

    blocks_at: JsonPath = ("content",)
    """Where a message keeps its list of blocks."""

    @abstractmethod
    def reasoning_block(self, text: str) -> Json: ...

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if path or key != "reasoning_content":
            return super().set_key(slot, path, key, value)
        if value is not REMOVE:
            return [Add(slot.record, (*slot.path, *self.blocks_at, 0), self.reasoning_block(value))]
        return [change for part in self.decode(slot.value, slot).of("reasoning") for change in self.drop(slot, part)]
