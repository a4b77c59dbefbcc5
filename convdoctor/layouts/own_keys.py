"""What a repair may write into a layout that was guessed, where the program that reads it is not known."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from convdoctor.errors import Declined
from convdoctor.formats.thread_keys import TIME, TURN, Fields, is_named
from convdoctor.model.changes import Add, Change, Cut, Moved, Put, Spawn, resolve
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import dig

_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


def check_types_are_kept(changes: Sequence[Change]) -> None:
    for change in changes:
        if isinstance(change, Put) and change.path:
            old = _KINDS.get(type(dig(change.record.value, change.path)))
            new = _KINDS.get(type(resolve(change.value)))
            if old and new and old != new:
                raise Declined(f"{change.path[-1]} would become {new}, and the program that reads it may expect {old}")


def changes_the_list(conversation: Conversation, changes: Sequence[Change]) -> bool:
    """Tell whether a whole message is added, moved or taken out."""
    return any(is_whole_message(conversation, change) for change in changes)


def is_whole_message(conversation: Conversation, change: Change) -> bool:
    """Tell whether a change adds or removes a message. All messages are at the same depth in their records."""
    depth = next((len(slot.path) for message in conversation.messages for slot in message.slots), 0)
    return isinstance(change, Spawn) or (isinstance(change, Add | Cut) and len(change.path) <= depth)


class NewFields:
    """The values that a new message gets for the fields that a program stores with each message."""

    def __init__(self, fields: Sequence[Fields], known: Collection[str]) -> None:
        """`fields` are those of each message of the conversation. The caller fills in the `known` ones."""
        self._fields = fields
        self._known = known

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
        """Copy the values that the whole conversation shares, and the neighbour's time and turn. Optional ones are
        None.
        """
        values: dict[str, Any] = {}
        for name in self._values:
            if name in self._optional:
                values[name] = None
            elif name in self._shared or is_named(f"{TIME}|{TURN}", name):
                values[name] = neighbour[name]
            else:
                raise Declined(f"a new message would need a value for {name}, whose meaning is not known")
        return values


class JsonLayout(NamedTuple):
    """The program's own keys that are stored with a conversation's messages, which a repair must respect."""

    new_fields: NewFields
    """The values for a new message's own object, or for the record that wraps it."""
    fixed_by: str | None
    """A key that refers to the messages by position or by id, so that none may be added or taken out."""
    wrapper: str | None
    """The key under which each record holds its message."""


def within_layout(conversation: Conversation, layout: JsonLayout | None, changes: Sequence[Change]) -> Sequence[Change]:
    """Return the changes, with each new message stored as the others are. Raise `Declined` if they do not fit."""
    if layout is None:
        return changes
    check_types_are_kept(changes)
    if layout.fixed_by and changes_the_list(conversation, changes):
        raise Declined(f"{layout.fixed_by} refers to the messages as they are, so none can be added or taken out")
    completed = []
    for change in changes:
        if isinstance(change, Spawn | Add) and is_whole_message(conversation, change):
            change = _with_programs_keys(change, layout)
        completed.append(change)
    return completed


def _with_programs_keys(new: Spawn | Add, layout: JsonLayout) -> Change:
    if isinstance(new.value, Moved):  # A message that moves takes its whole record along.
        return new._replace(value=Moved(new.value.record, ())) if layout.wrapper else new
    neighbour_path = (*new.path[:-1], max(int(new.path[-1]) - 1, 0)) if isinstance(new, Add) else ()
    values = layout.new_fields.beside(dig(new.record.value, neighbour_path))
    own = {key: value for key, value in values.items() if value is not None}
    return new._replace(value={**own, layout.wrapper: new.value} if layout.wrapper else {**new.value, **own})
