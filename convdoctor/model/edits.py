"""What a fix does to a conversation: a small closed set of edits, free of any format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from msgspec import Struct

from convdoctor.model.changes import Change, Patch
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json

REMOVE: Final = object()
"""Give this as the value of `SetKey` or `SetOption` to delete the key."""

CALL_AS_TEXT, RESULT_AS_TEXT = "[Called the tool", "[Output of"
"""How a call and a result begin once a fix has turned them into text."""
MOVED_FROM_RESULT = "[Attachments in the output of"
"""How the label begins that stands before attachments which a fix has taken out of a result."""


class Set(Struct, frozen=True):
    """Give a part a new `content`, `id`, `name`, `signature`, or `media` (a media type and base64).

    A call's content is given as a value; it is encoded where the format stores JSON text.
    """

    part: Part
    field: str
    value: Json


class SetKey(Struct, frozen=True):
    """Set or delete a key of the wire format itself, such as `cache_control`."""

    target: Part | Message
    key: str
    value: Json


class SetOption(Struct, frozen=True):
    """Set or delete a top-level key of a stored request."""

    key: str
    value: Json


class Drop(Struct, frozen=True):
    """Take out a part or a message. A message that this leaves empty is taken out too."""

    target: Part | Message


class AsText(Struct, frozen=True):
    """Put text where the part is."""

    part: Part
    text: str


class Move(Struct, frozen=True):
    """Put a part ahead of another, or behind it."""

    part: Part
    anchor: Part
    before: bool = True


class Insert(Struct, frozen=True):
    """Add a message beside `anchor`, made of new texts and of parts that move into it."""

    anchor: Message
    role: str
    items: Sequence[str | Part]
    before: bool = False


class Answer(Struct, frozen=True):
    """Put results where the dialect wants them. Each call gets a stored result, or the text of a new error result.

    `after` is the last result that is already in place, or else the turn's last message. `follower` is the message
    after that turn, which the results may be able to join.
    """

    results: Sequence[tuple[Part, Part | str]]
    after: Part | Message
    follower: Message | None = None


class Mend(Struct, frozen=True):
    """A host's own fix for damage below the level of messages. Its patches and changes are applied as they are."""

    patches: Sequence[Patch] = ()
    changes: Sequence[Change] = ()


Edit: TypeAlias = Set | SetKey | SetOption | Drop | AsText | Move | Insert | Answer | Mend


class Fix:
    """One way to cure a finding. Findings that one fix cures together share the object.

    `description` completes "repair would …". Costly edits are given as a function,
    which is not called by a scan and may raise `Declined`.

    What a fix loses follows from its edits (`model.losses`). `keeps_content` marks one that looks lossy and is not,
    because it only respells content or removes an identical copy.
    """

    __slots__ = ("_edits", "description", "keeps_content")

    def __init__(
        self, description: str, edits: Sequence[Edit] | Callable[[], Sequence[Edit]], *, keeps_content: bool = False
    ) -> None:
        self.description = description
        self._edits = edits
        self.keeps_content = keeps_content

    @property
    def edits(self) -> Sequence[Edit]:
        if callable(self._edits):
            self._edits = self._edits()
        return self._edits


def subjects(edit: Edit) -> list[Part | Message]:
    """Return the parts and messages that the edit alters, moves or removes."""
    if isinstance(edit, Set | AsText | Move):
        return [edit.part]
    if isinstance(edit, SetKey | Drop):
        return [edit.target]
    if isinstance(edit, Insert):
        return [item for item in edit.items if isinstance(item, Part)]
    if isinstance(edit, Answer):
        return [result for _, result in edit.results if isinstance(result, Part)]
    return []


def labelled_as_instructions(text: str) -> str:
    """Mark both ends, because the user's own words may be joined to it."""
    return f"[System instructions]\n{text}\n[End of the system instructions]"


def as_labelled_user_message(system_message: Message) -> list[Edit]:
    texts = (AsText(part, labelled_as_instructions(part.text)) for part in system_message.of("text"))
    return [SetKey(system_message, "role", "user"), *texts]
