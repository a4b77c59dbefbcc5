"""The three forms in which LangChain serialises a message: flat, in an envelope, or as a call of its constructor."""

from __future__ import annotations

from convdoctor.errors import Declined
from convdoctor.formats.langchain.messages import role_of
from convdoctor.model.changes import Add, Change, Cut, Moved, Put, Spawn
from convdoctor.model.records import Json, JsonPath, Location, Record, dig

_CLASSES = {
    "human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage",
    "system": "SystemMessage", "function": "FunctionMessage",
}  # fmt: skip
_TYPES = {name: kind for kind, name in _CLASSES.items()}


class Unwrapped(Record):
    """A message without its wrapper. The rules change it as if it were a record of its own."""

    __slots__ = ("at", "key", "outer")

    def __init__(self, message: Json, outer: Record, at: JsonPath, key: JsonPath) -> None:
        self._value = message
        self.outer = outer
        self.at = at
        """Where the wrapper is in the outer record."""
        self.key = key
        """Where the message is in the wrapper."""

    def locate(self, path: JsonPath = ()) -> Location:
        return self.outer.locate((*self.at, *self.key, *path) if path else self.at)

    def wrapped_alike(self, message: Json) -> Json:
        """Return a new message in the same form as this one."""
        if isinstance(message, Moved) or not self.key:
            return message
        if self.key == ("data",):
            return {"type": message["type"], "data": message}
        if message["type"] not in _CLASSES:
            raise Declined(f"LangChain has no class for a message of type {message['type']}")
        wrapper = dig(self.outer.value, self.at)
        return {**wrapper, "id": [*wrapper["id"][:-1], _CLASSES[message["type"]]], "kwargs": message}


def unwrapped(outer: Record, at: JsonPath) -> Unwrapped | None:
    """Return the message at this place, or None if there is none. LangChain loads it by its wrapper's type."""
    stored = dig(outer.value, at)
    key: JsonPath = ()
    match stored:
        case {"lc": 1, "type": "constructor", "id": [*_, str(name)], "kwargs": dict(message)}:
            key = ("kwargs",)
            message = {**message, "type": _TYPES.get(name.removesuffix("Chunk"), message.get("type"))}
        case {"type": str(kind), "data": dict(message)}:
            key = ("data",)
            message = {**message, "type": kind}
        case _:
            message = stored
    return Unwrapped(message, outer, at, key) if role_of(message) and "content" in message else None


def in_outer_record(change: Change) -> Change:
    """Return the change of the file's own record that makes this change of a message."""
    record = change.record
    if not isinstance(record, Unwrapped):
        return change
    outer, at = record.outer, record.at
    path = (*at, *record.key, *change.path) if change.path else at
    if isinstance(change, Cut):
        return Cut(outer, path)
    value = _from_outer_records(change.value)
    if isinstance(change, Put) and not change.path:
        return Put(outer, at, record.wrapped_alike(value))
    if not isinstance(change, Spawn):
        return type(change)(outer, path, value)
    if not at:
        return Spawn(outer, (), record.wrapped_alike(value), change.before)
    return Add(outer, (*at[:-1], int(at[-1]) + (not change.before)), record.wrapped_alike(value))


def _from_outer_records(value: Json) -> Json:
    """Point what is moved at the file's own record, so that it keeps its bytes. A whole message keeps its wrapper."""
    if isinstance(value, Moved) and isinstance(record := value.record, Unwrapped):
        return Moved(record.outer, (*record.at, *record.key, *value.path) if value.path else record.at)
    if type(value) is dict:
        return {key: _from_outer_records(item) for key, item in value.items()}
    return list(map(_from_outer_records, value)) if type(value) is list else value
