"""What a repair may write into a layout that was guessed, where the program that reads it is not known."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from convdoctor.errors import Declined
from convdoctor.formats.thread_keys import TIME, TURN, Fields, is_named
from convdoctor.model.changes import Add, Change, Cut, Put, Spawn, resolve
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import dig

_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


def check_types_are_kept(changes: Sequence[Change]) -> None:
    for change in changes:
        if isinstance(change, Put) and change.path:
            old, new = (_KINDS.get(type(v)) for v in (dig(change.record.value, change.path), resolve(change.value)))
            if old and new and old != new:
                raise Declined(f"{change.path[-1]} would become {new}, and the program that reads it may expect {old}")


def changes_the_list(conversation: Conversation, changes: Sequence[Change]) -> bool:
    """Whether a whole message is added, moved or taken out."""
    return any(is_whole_message(conversation, change) for change in changes)


def is_whole_message(conversation: Conversation, change: Change) -> bool:
    """All of a conversation's messages lie at the same depth of their records."""
    depth = next((len(slot.path) for message in conversation.messages for slot in message.slots), 0)
    return isinstance(change, Spawn) or (isinstance(change, Add | Cut) and len(change.path) <= depth)


class NewFields:
    """The values that a new message gets for the fields that a program stores with each message."""

    def __init__(self, fields: Sequence[Fields], known: Collection[str]) -> None:
        """`fields` are those of each message of the conversation. The caller fills in the `known` ones."""
        self._fields, self._known = fields, known

    @cached_property
    def _values(self) -> dict[str, list[Any]]:
        names = {name: None for own in self._fields for name in own if name not in self._known}
        return {name: [own.get(name) for own in self._fields] for name in names}

    @cached_property
    def _optional(self) -> set[str]:
        return {name for name, values in self._values.items() if any(value is None for value in values)}

    @cached_property
    def _shared(self) -> set[str]:
        return {name for name, values in self._values.items() if 1 < values.count(values[0]) == len(values)}

    def beside(self, neighbour: Mapping[str, Any]) -> dict[str, Any]:
        """What the whole conversation shares, and the neighbour's time and turn. What may be left out is None."""
        values: dict[str, Any] = {}
        for name in self._values:
            if name in self._optional:
                values[name] = None
            elif name in self._shared or is_named(f"{TIME}|{TURN}", name):
                values[name] = neighbour[name]
            else:
                raise Declined(f"a new message would need a value for {name}, whose meaning is not known")
        return values
