"""Where content is stored: records, the paths into them, and locations for people."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

Json: TypeAlias = Any
JsonPath: TypeAlias = tuple[str | int, ...]
"""A path of keys and indexes into a decoded value."""


@dataclass(frozen=True, slots=True)
class Location:
    """The place of a record, or of a value in it. What does not apply to its store is None."""

    file: str | None = None
    line: int | None = None
    table: str | None = None
    key: str | int | None = None
    pointer: str | None = None

    @property
    def place(self) -> str:
        """The location within its file, in the form that `--record` and `--around` take."""
        record = f"{self.table}:{self.key}" if self.table else str(self.line or "")
        return record + (self.pointer or "")

    def __str__(self) -> str:
        return ":".join(piece for piece in (self.file, self.place) if piece)


def pointer_to(path: JsonPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def members_of(value: Json) -> Iterable[tuple[str | int, Json]]:
    """Return the keys or indexes of an object or a list with their values. Any other value has no members."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def dig(value: Json, path: JsonPath) -> Json:
    """Return the value at `path`, or None where the path leads nowhere."""
    try:
        for step in path:
            if type(value) is not dict:
                value = value[step]
            elif (value := value.get(step)) is None:  # common, and an exception costs ten lookups
                break
    except (LookupError, TypeError):
        return None
    return value


class Record:
    """One stored unit: a line, a row, a literal or a whole document. Compared by identity.

    This class holds a value that has no store. Stores and hosts subclass it.
    """

    __slots__ = ("_value",)

    def __init__(self, value: Json) -> None:
        self._value = value

    @property
    def value(self) -> Json:
        return self._value

    @property
    def is_unloaded(self) -> bool:
        """Whether asking for `value` costs a read and a parse."""
        return False

    @property
    def origin(self) -> Record:
        """The store's own record. It is another one if this record was made of its values."""
        return self

    def locate(self, path: JsonPath = ()) -> Location:
        return Location(pointer=pointer_to(path))

    def verbatim(self, path: JsonPath) -> bytes | None:
        """Return the stored JSON text at `path`, so that moving it does not re-serialise it."""
        return None
