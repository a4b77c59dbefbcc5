"""Messages and their parts, free of any wire format.

A large transcript makes hundreds of thousands of these, so they are msgspec's structs, which are built in C.
They are compared by identity, and a part can drop its content and read it again. The garbage collector does not see
them, which saves time and memory, so a record that keeps its own slot or parts must let go of them when it is done.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Final, Literal, Protocol, TypeAlias

import orjson
from msgspec import Struct

from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Location, Record, dig

Kind: TypeAlias = Literal[
    "text", "call", "result", "reasoning", "image", "document", "audio", "video",
    "server_call", "server_result", "opaque",
]  # fmt: skip
MEDIA: Final[tuple[Kind, ...]] = ("image", "document", "audio", "video")

Form: TypeAlias = Literal["string", "list", "object", "null", "absent"]
"""How a message's content is written. `object` is one block with no list around it."""

Fields: TypeAlias = Mapping[str, JsonPath]
"""Where a block keeps each editable field: content, id, name, signature, media_type.

Two keys stand in for `content` and say how it is stored: `json_text` (arguments as a string
of JSON) and `data_url` (media). A call with neither `content` nor `json_text` takes free text.
"""

Moment: TypeAlias = float | str | datetime | None
"""A time as the host stored it. `model.times.moment` parses it."""

NO_FIELDS: Final[Fields] = {}
_SMALL_INT: Final = (1 << 60) - 1
"""A larger integer takes 50% more memory."""


class ShapeLike(Protocol):
    """What the model and the rules may ask of a message's layout. `dialects.shape.Shape` implements and explains it."""

    name: ClassVar[str]
    content_key: ClassVar[str]
    needless_keys: ClassVar[frozenset[str]]
    media_joins_text: ClassVar[bool]
    makes_ids: ClassVar[bool]
    ids_optional: ClassVar[bool]
    results_may_wait: ClassVar[bool]

    def decode(self, value: Json, slot: Slot) -> Message: ...

    def shown_name(self, call: Part) -> str: ...

    def text_message(self, role: str, text: str) -> Json: ...

    def shared_text(self, part: Part) -> tuple[JsonPath, ...]: ...


class Slot(Struct, eq=False, gc=False):
    """Where one stored message is. If `path` ends in an index, the message is an item of a list."""

    record: Record
    path: JsonPath
    shape: ShapeLike

    @property
    def value(self) -> Json:
        return dig(self.record.value, self.path)

    @property
    def in_list(self) -> bool:
        return bool(self.path) and isinstance(self.path[-1], int)


class Part(Struct, eq=False, gc=False):
    """One block of a message. `slot` is None for a part that the host makes up while sending.

    `content` is the text of a text or reasoning part, the arguments of a call, the base64 of
    media (None if it has a `url`), or the output of a result (None if that is a list: see `children`).
    A Gemini result can have both: its response, and media as children.
    `name` is a tool's or document's name, or the block type of an opaque or server part.
    `extra` holds the keys that are sent beyond those which the fields cover.
    """

    kind: Kind
    slot: Slot | None = None
    path: JsonPath = ()
    fields: Fields = NO_FIELDS
    content: Json = None
    id: str = ""
    name: str = ""
    extra: Mapping[str, Json] | None = None
    children: Sequence[Part] = ()
    failed: bool = False
    signature: str = ""
    media_type: str = ""
    url: str = ""
    altered: bool = False
    size: int = 0
    blank: bool = False

    is_unloaded: ClassVar[bool] = False
    """Whether `unload` has dropped the content from memory. Reading it again costs a parse."""

    def __post_init__(self) -> None:
        content = self.content
        if type(content) is str:
            self.size = len(content)
            if not content or content.isspace():
                self.blank = True
        elif content is not None:
            self.size = _size_of(content)
        else:
            self.blank = all(child.kind == "text" and child.blank for child in self.children)

    def unload(self) -> None:
        """Drop the content from memory; it is read again from the record on demand.

        Only text that is not blank and arguments that are an object are dropped: no rule needs to read those.
        Call it only for records that can be read again, and that hold no lone surrogate.
        """
        is_plain = type(self.content) is (dict if self.kind == "call" else str)
        if is_plain and "content" in self.fields and not (self.blank or self.altered):
            self.content = self.digest
            self.__class__ = _UnloadedPart
        for child in self.children:
            child.unload()

    @property
    def digest(self) -> int:
        """A hash of the content, valid within this process. It is kept by `unload`, so it needs no second read."""
        content = self.content
        try:
            return hash(content if type(content) is str else orjson.dumps(content)) & _SMALL_INT
        except TypeError:
            return hash(repr(content))

    @property
    def raw(self) -> Json:
        """The block as it is stored."""
        return dig(self.slot.value, self.path) if self.slot else None

    @property
    def text(self) -> str:
        """What a person would read: the text, the arguments or the output."""
        if self.children and self.content is None:
            return "\n".join(child.text for child in self.children if child.kind not in MEDIA)
        content = None if self.kind in MEDIA else self.content
        if content is None or isinstance(content, str):
            return content or ""
        return to_text(content)

    @property
    def shown_name(self) -> str:
        return self.slot.shape.shown_name(self) if self.slot and self.kind == "call" else self.name

    def sent_as(self, **changed: Any) -> Part:
        """A copy with the changes that a host makes while sending. It still points at what is stored."""
        names = ("kind", "fields", "id", "name", "extra", "children", "failed", "signature", "media_type", "url")
        values = {name: getattr(self, name) for name in names} | changed
        if "content" not in values:
            values["content"] = self.content
        return Part(slot=self.slot, path=self.path, altered=True, **values)

    def locate(self) -> Location | None:
        return self.slot.record.locate(self.slot.path + self.path) if self.slot else None


class _UnloadedPart(Part, eq=False):
    """A part whose content was dropped from memory, and whose content field holds the digest instead.

    It is a separate class so that reading the content of any other part stays a plain field access.
    """

    is_unloaded = True
    digest = vars(Part)["content"]

    @property  # type: ignore[misc]
    def content(self) -> Json:
        return dig(self.raw, self.fields["content"])

    def unload(self) -> None:
        pass


def _size_of(value: Json) -> int:
    """Estimate the number of characters in a structured value."""
    size, pending = 0, [value]
    for item in pending:
        if type(item) is str:
            size += len(item)
        elif type(item) is dict:
            pending += item.values()
        elif type(item) is list:
            pending += item
        else:
            size += 4
    return size


class Message(Struct, eq=False, gc=False):
    """One message as it is sent. Merging gives it several `slots`; one that the host makes up has none.

    `role` is user, assistant, tool, system, developer, or other (an item that we do not know).
    `extra` holds the keys that are sent beyond role, content and calls.
    """

    role: str
    parts: list[Part]
    slots: tuple[Slot, ...] = ()
    form: Form = "list"
    extra: Mapping[str, Json] | None = None
    time: Moment = None

    @classmethod
    def made_up(cls, role: str, text: str) -> Message:
        """Return a text message that is sent but not stored."""
        return cls(role, [Part("text", content=text)])

    def with_parts(self, parts: list[Part], role: str | None = None) -> Message:
        return Message(role or self.role, parts, self.slots, self.form, self.extra, self.time)

    def of(self, kind: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    @property
    def content_parts(self) -> list[Part]:
        """The parts other than calls, and other than the images and thinking that Ollama keeps beside the content."""
        return [p for p in self.parts if p.kind != "call" and not (p.slot and p.slot.shape.shared_text(p))]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text")

    def locate(self) -> Location | None:
        return self.slots[0].record.locate(self.slots[0].path) if self.slots else None


def merged(messages: Sequence[Message], role: str | None = None) -> Message:
    """Merge consecutive messages into the one message that is sent."""
    first = messages[0]
    if len(messages) == 1 and role in (None, first.role):
        return first
    parts = [part for message in messages for part in message.parts]
    slots = tuple(slot for message in messages for slot in message.slots)
    extra = {key: value for message in messages if message.extra for key, value in message.extra.items()}
    return Message(role or first.role, parts, slots, "list", extra or None, first.time)
