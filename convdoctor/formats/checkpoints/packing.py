"""LangGraph's msgpack. An extension value names a class to build; here it stays data, and nothing is imported."""

from __future__ import annotations

from typing import Final

from convdoctor.errors import Declined
from convdoctor.model.changes import ChangeTree
from convdoctor.model.records import Json, dig

KEYWORDS, PYDANTIC_1, PYDANTIC_2, SNAPSHOT, TRANSCRIPT = 2, 4, 5, 7, 8

INSIDE: Final = "\0"
"""The step of a path that leads into an extension value."""


class Extension:
    __slots__ = ("code", "data")

    def __init__(self, code: int, data: bytes) -> None:
        self.code, self.data = code, data

    def __repr__(self) -> str:
        return f"<stored object of {len(self.data)} bytes>"


def unpack(data: bytes) -> Json:
    """Decode msgpack, or raise ValueError."""
    import ormsgpack

    return ormsgpack.unpackb(data, ext_hook=Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def pack(value: Json) -> bytes:
    import ormsgpack

    try:
        return ormsgpack.packb(
            value, default=lambda kept: ormsgpack.Ext(kept.code, kept.data), option=ormsgpack.OPT_NON_STR_KEYS
        )
    except TypeError as error:
        raise Declined(f"msgpack cannot hold the new value ({error})") from None


def unpack_exactly(data: bytes) -> Json:
    """Decode data that will be packed again. Decline if packing would not give the same bytes."""
    value = unpack(data)
    if pack(value) != data:
        raise Declined("packing the checkpoint again would alter bytes that the repair does not mean to change")
    return value


def changed(value: Json, tree: ChangeTree) -> Json:
    """Return a copy with the changes made. Extension values that hold no change keep their bytes."""
    if isinstance(value, Extension) and not tree.replaced:
        return Extension(value.code, pack(changed(unpack_exactly(value.data), tree.below[INSIDE])))
    if tree.replaced:
        return tree.apply(value)
    level = ChangeTree()
    level.added = tree.added
    for step, node in tree.below.items():
        child = level.at((step,))
        child.cut = node.cut
        if not node.cut:
            child.replaced, child.value = True, changed(dig(value, (step,)), node)
    return level.apply(value)
