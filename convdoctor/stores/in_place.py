"""Changing a file that another process has open and appends to. Replacing it would lose what that process writes next.

To lengthen such a file, a blank line of the missing length is appended first. The other process can only write behind
that line, so everything up to its end can then be overwritten.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from convdoctor.errors import StoreChanged
from convdoctor.model.changes import BytePatch
from convdoctor.stores import disk


def growth_of(patches: Sequence[BytePatch]) -> int:
    return sum(len(patch.after) - len(patch.before) for patch in patches)


def write(path: Path, patches: Sequence[BytePatch], staged: Path) -> None:
    """Apply the patches. `staged` is a file that has their result."""
    pieces = _of_equal_length(patches, staged)
    if growth := growth_of(patches):
        disk.append(path, _blank_line(growth))
        if _read(path, pieces) != [piece.before for piece in pieces]:
            raise StoreChanged(str(path), "was appended to during the repair", "Run it again.")
    disk.overwrite(path, [(piece.offset, piece.after) for piece in pieces])


def finish(path: Path, patches: Sequence[BytePatch], staged: Path) -> bool:
    """Complete an interrupted `write`, which is the only write that is not atomic. False if it had not begun."""
    pieces = _of_equal_length(patches, staged)
    found = _read(path, pieces)
    if found == [piece.before for piece in pieces]:
        return False
    for piece, held in zip(pieces, found, strict=True):
        sides = zip(held, piece.before, piece.after, strict=False)
        if len(held) != len(piece.before) or any(byte not in (old, new) for byte, old, new in sides):
            return False  # It has been rewritten since, and holds nothing of ours.
    disk.overwrite(path, [(piece.offset, piece.after) for piece in pieces])
    return True


def _of_equal_length(patches: Sequence[BytePatch], staged: Path) -> list[BytePatch]:
    """Join neighbouring patches, with what lies between them, until each is as long as what it replaces."""
    if all(len(patch.before) == len(patch.after) for patch in patches):
        return list(patches)
    result = staged.read_bytes()
    growth = growth_of(patches)
    room = BytePatch(patches[0].address, len(result) - growth, _blank_line(growth), b"")
    joined: list[BytePatch] = []
    start, shift = 0, 0
    before: list[bytes] = []
    for patch, following in zip([*patches, room], [*patches[1:], room, room], strict=True):
        start = start if before else patch.offset
        before.append(patch.before)
        shift += len(patch.after) - len(patch.before)
        end = patch.offset + len(patch.before) + shift
        if shift:
            before.append(result[end : following.offset + shift])
        else:
            joined.append(BytePatch(patch.address, start, b"".join(before), result[start:end]))
            before = []
    return joined


def _blank_line(length: int) -> bytes:
    return b"\n".rjust(length) if length else b""


def _read(path: Path, pieces: Sequence[BytePatch]) -> list[bytes]:
    found = []
    with open(path, "rb") as file:
        for piece in pieces:
            file.seek(piece.offset)
            found.append(file.read(len(piece.before)))
    return found
