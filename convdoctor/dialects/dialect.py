"""A wire format: a shape that requests can also be rendered in."""

from __future__ import annotations

from abc import abstractmethod
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from os import PathLike
from typing import ClassVar

from convdoctor.dialects.shape import BYTES, Shape, is_lone_block, put_key
from convdoctor.model.changes import Change
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Kind, Message, Part, Slot, merged
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.model.tools import Tool
from convdoctor.syntax.jsontext import try_loads

WHOLE: Fields = {"content": ()}
TEXT: Fields = {"content": ("text",)}


class Dialect(Shape):
    history_key: ClassVar[str] = "messages"
    variant: ClassVar[str] = ""
    """The name of the API, if it writes this dialect in a way of its own. See `variants`."""
    output_limit: ClassVar[JsonPath] = ()
    """Where a variant's request limits the length of the reply."""
    own_names: ClassVar[frozenset[str]] = frozenset()
    """The keys of a message, and the names of opaque parts, that a variant defines beyond its dialect's."""
    media_joins_text = True

    @abstractmethod
    def recognises(self, message: dict[str, Json]) -> bool:
        """Tell whether the message has a key or block that only this dialect has."""

    @abstractmethod
    def arrange(self, messages: Sequence[Message]) -> list[Message]:
        """Regroup the parts of another shape's messages into the messages of this dialect."""

    @abstractmethod
    def render(self, message: Message) -> Json:
        """Return the message as JSON for a request."""

    @abstractmethod
    def declare(self, tools: Sequence[Tool]) -> dict[str, Json]:
        """Return the top-level keys that offer these tools."""

    def system_settings(self, text: str) -> dict[str, Json] | None:
        """Return the top-level keys for a system prompt, if this dialect does not send it as a message."""
        return None

    def in_own_form(self, message: Message) -> dict[str, Json]:
        """Return a variant's stored message with its content in the form that the API takes. Nothing is lost."""
        return dict(message.slots[0].value)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if value is not REMOVE or key in (dig(slot.value, path) or ()):
            return put_key(slot, path, key, value)
        # A host that sends this record in another dialect makes such a key of its reasoning blocks.
        if key == "reasoning_content" and (blocks := self.decode(slot.value, slot).of("reasoning")):
            return [change for block in blocks for change in self.drop(slot, block)]
        return super().set_key(slot, path, key, value)

    def owns(self, part: Part) -> bool:
        """Tell whether the part was stored in this dialect."""
        return part.slot is not None and part.slot.shape.name == self.name

    def blocks(self, parts: Sequence[Part], build: Callable[[Part], Json]) -> list[Json]:
        """Render each part as it is stored if possible, and otherwise with `build`.

        Leave out what `build` cannot express.
        """
        blocks = []
        for part in parts:
            if (
                self.owns(part)
                and not part.altered
                and part.path
                and (type(part.path[-1]) is int or is_lone_block(part))
            ):
                blocks.append(part.raw)
            elif (block := build(part)) is not None:
                blocks.append({**block, **part.extra} if part.extra and self.owns(part) else block)
        return blocks

    def content_of(self, message: Message, parts: Sequence[Part], build: Callable[[Part], Json]) -> Json:
        """Return the list of blocks, or the single block if this dialect's record has no list around it."""
        blocks = self.blocks(parts, build)
        return blocks[0] if message.form == "object" and len(blocks) == 1 and self.owns(parts[0]) else blocks

    def extra_of(self, message: Message) -> Mapping[str, Json]:
        return message.extra or {}


def unknown_message(slot: Slot, value: Json) -> Message:
    return Message("other", [opaque(slot, (), value)], (slot,))


def opaque(slot: Slot, path: JsonPath, block: Json) -> Part:
    name = block.get("type") or next((k for k in block if block[k] is not None), "") if isinstance(block, dict) else ""
    return Part("opaque", slot, path, content=block, name=string(name))


def string(value: Json) -> str:
    """Convert the value to a string, and None to "", since a damaged record may lack an id or a name."""
    return value if type(value) is str else "" if value is None else str(value)


def base64_of(value: Json) -> str:
    """Return media or a signature as it is sent. SDKs encode the bytes that they are given."""
    return b64encode(value).decode("ascii") if isinstance(value, BYTES) else string(value)


def is_inline(data: Json) -> bool:
    """Tell whether the data is the media itself, and not a path or an open file that an SDK reads as it sends."""
    return not (isinstance(data, PathLike) or hasattr(data, "read"))


def is_typed_block(content: Json) -> bool:
    return type(content) is dict and type(content.get("type")) is str


def beyond(block: dict[str, Json], known: frozenset[str]) -> dict[str, Json] | None:
    if known.issuperset(block):
        return None
    others = {}
    for key in block:  # A comprehension takes half as long again on Python 3.11.
        if key not in known:
            others[key] = block[key]
    return others


def media_kind(media_type: str) -> Kind:
    kinds: dict[str, Kind] = {"image": "image", "audio": "audio", "video": "video"}
    return kinds.get(media_type.partition("/")[0], "document")


def media_at_url(kind: Kind, slot: Slot, path: JsonPath, field: JsonPath, url: Json, name: str = "") -> Part:
    """Return media given as a URL, which may be a data URL that holds it."""
    url = string(url)
    header, comma, data = url.partition(",") if url.startswith("data:") else ("", "", "")
    if not comma or not header.endswith(";base64"):
        return Part(kind, slot, path, name=name, url=url)
    return Part(kind, slot, path, {"data_url": field}, data, name=name, media_type=header[5:].partition(";")[0])


def url_of(part: Part) -> str:
    return part.url or f"data:{part.media_type};base64,{part.content or ''}"


def arguments_text(call: Part) -> Json:
    """Return a call's arguments for a dialect that sends them as a string of JSON."""
    if "json_text" in call.fields:
        return call.content
    return to_text(arguments_value(call))


def arguments_value(call: Part) -> Json:
    """Return a call's arguments for a dialect that sends them as a value. Text that is not JSON stays text."""
    if "json_text" in call.fields:
        return try_loads(call.content, default=call.content)
    return call.content if "content" in call.fields or call.slot is None else {"input": call.text}


def results_in_user_turns(messages: Sequence[Message], mix: bool = True) -> list[Message]:
    """Make results user content and merge neighbours of one role. Without `mix`, results get turns of their own."""

    def side(message: Message) -> str:
        return message.role if message.role == "assistant" or (message.role == "tool" and not mix) else "user"

    sent = [message for message in messages if message.role != "other"]
    arranged = [merged(list(run), "user" if role == "tool" else role) for role, run in groupby(sent, side)]
    return [without_extra(message) for message in arranged]


def without_extra(message: Message) -> Message:
    """Return the message without its extra keys, which belong to another dialect."""
    if not message.extra:
        return message
    return Message(message.role, message.parts, message.slots, message.form, None, message.time)


def results_apart(message: Message) -> list[Message]:
    """Split a message into a tool message for each result, and messages with the other parts between them, in order."""
    if message.role == "tool" and len(message.parts) == 1:
        return [message]
    role = "user" if message.role == "tool" else message.role
    groups = each_alone(message.parts, "result")
    return [message.with_parts(parts, "tool" if parts[0].kind == "result" else role) for parts in groups] or [message]


def each_alone(parts: Sequence[Part], kind: Kind) -> list[list[Part]]:
    """Group the parts so that each one of this kind is alone, and the others are in the runs between them."""
    return [list(run) for _, run in groupby(parts, lambda part: part if part.kind == kind else None)]


def object_schema(tool: Tool) -> Json:
    return tool.schema or {"type": "object", "properties": {}}
