"""Reading a file as it was when it was opened, with the patches of a planned repair applied in memory."""

from __future__ import annotations

import codecs
import io
import os
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import IO, Any, TypeAlias

from convdoctor.errors import StoreChanged, UnreadableStore
from convdoctor.model.changes import BytePatch
from convdoctor.stores import forms
from convdoctor.support.limits import LARGE_FILE, MAX_RECORD_BYTES, MIB, MOST_OPEN_FILES
from convdoctor.support.system import STAT_CHANGE_FIELDS

Piece: TypeAlias = range | bytes
"""A stretch of the stored content, or new bytes."""

_CHUNK = MIB


class _OpenSources(threading.local):
    """Keeps few files open, since one repair can touch thousands. A source that was closed reopens when it is read."""

    def __init__(self) -> None:
        self._oldest_first: deque[weakref.ref[Source]] = deque()

    def open(self, source: Source) -> IO[bytes]:
        self._oldest_first.append(weakref.ref(source))
        if len(self._oldest_first) > MOST_OPEN_FILES:
            oldest = self._oldest_first.popleft()()
            if oldest is not None and oldest is not source:
                oldest.close()
        return open(source.address, "rb", 0)


_OPEN_SOURCES = _OpenSources()


class Source:
    """An open file.

    Offsets count its content as UTF-8, whatever its form. Bytes appended after opening are not seen.
    """

    def __init__(self, name: str, address: str, data: bytes | None = None) -> None:
        self.name = name
        """The path as it was given, to show to people."""
        self.address = address
        self.form = forms.PLAIN
        self._file: IO[bytes] | None = None
        self.stat: os.stat_result | None = None
        """It is None for a pipe."""
        self._stored_size = self._open(data)
        self._unpatched: list[Piece] = [range(self._stored_size)] if self._stored_size else []
        self.lay(None)

    def _open(self, data: bytes | None) -> int:
        try:
            file: IO[bytes] = io.BytesIO(data) if data is not None else _OPEN_SOURCES.open(self)
            self._file = file
            if data is None:
                self.stat = os.fstat(file.fileno())
            if not forms.is_plain(file.read(4)):
                file.seek(0)
                with file:
                    self._file, self.form = forms.opened(file)
                if not isinstance(self._file, io.BytesIO):
                    weakref.finalize(self, self._file.close)
                return self._file.seek(0, os.SEEK_END)
        except OSError as error:
            raise UnreadableStore(self.name, f"cannot be read: {error.strerror}", "Check its permissions.") from None
        except ValueError as error:
            raise UnreadableStore(self.name, f"cannot be read: {error}", "Save it as plain UTF-8 and retry.") from None
        return len(data) if data is not None else self.stat.st_size if self.stat else 0

    def close(self) -> None:
        """Close the file descriptor. Reading again reopens the file."""
        if self._file is not None and self.stat is not None and self.form == forms.PLAIN:
            self._file.close()
            self._file = None

    def check_unchanged(self) -> None:
        if then := self.stat:
            now = os.stat(self.address)
            if any(getattr(then, f) != getattr(now, f) for f in STAT_CHANGE_FIELDS):
                advice = "Its host is probably running: stop it, then run the command again."
                raise StoreChanged(self.name, "changed after it was read", advice)

    def _stored(self, offset: int, length: int) -> bytes:
        try:
            if self._file is None:
                self._file = _OPEN_SOURCES.open(self)
            self._file.seek(offset)
            data = self._file.read(length)
            while len(data) < length and (more := self._file.read(length - len(data))):
                data += more
        except OSError as error:
            raise UnreadableStore(self.name, f"cannot be read: {error.strerror}", "Check the disk.") from None
        if len(data) < length:
            raise StoreChanged(self.name, "shrank while it was being read", "Run the command again.")
        return data

    def lay(self, pieces: list[Piece] | None) -> None:
        """Set the content to these pieces, or with None, reset it to what is stored."""
        self.pieces = self._unpatched if pieces is None else pieces
        self._starts = [0, *accumulate(map(len, self.pieces))]
        self.size = self._starts[-1]
        self._line_marks = [(0, 1)]
        self._last_line = (0, 1)
        self.start = len(codecs.BOM_UTF8) if self.read(0, 3) == codecs.BOM_UTF8 else 0
        """Where the content begins, behind a byte order mark."""

    @property
    def patched(self) -> bool:
        return self.pieces is not self._unpatched

    def _slice(self, start: int, end: int) -> Iterator[Piece]:
        index = bisect_right(self._starts, start) - 1
        while index < len(self.pieces) and self._starts[index] < end:
            base = self._starts[index]
            if piece := self.pieces[index][max(start - base, 0) : end - base]:
                yield piece
            index += 1

    def read(self, offset: int, length: int) -> bytes:
        if self.pieces is self._unpatched:
            return self._stored(offset, min(length, self.size - offset)) if offset < self.size and length > 0 else b""
        pieces = self._slice(offset, offset + length)
        return b"".join([p if isinstance(p, bytes) else self._stored(p.start, len(p)) for p in pieces])

    def whole(self) -> bytes:
        """Return everything after the byte order mark, for formats that are parsed in one piece."""
        if self.size > MAX_RECORD_BYTES:
            raise self.too_large()
        return self.read(self.start, self.size)

    def too_large(self) -> UnreadableStore:
        cause = f"holds a record over the limit of {MAX_RECORD_BYTES // MIB} MiB"
        return UnreadableStore(self.name, cause, "If it is a conversation store, save it with one record per line.")

    def chunks(self, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else min(end, self.size)
        return (self.read(offset, min(_CHUNK, end - offset)) for offset in range(0, end, _CHUNK))

    def lines(self, start: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield each line with its offset and its line ending."""
        offset = self.start if start is None else start
        readline = io.BufferedReader(_Stream(self, offset), _CHUNK if self.size > _CHUNK else 1 << 14).readline
        while line := readline(LARGE_FILE):
            if len(line) == LARGE_FILE and not line.endswith(b"\n"):
                self._check_line_length(range(offset, self.size, _CHUNK))
                line += readline()
            yield offset, line
            offset += len(line)

    def _check_line_length(self, chunk_starts: range) -> None:
        """Look for the line's other end chunk by chunk, so that refusing it takes no memory."""
        allowed = MAX_RECORD_BYTES // _CHUNK
        if len(chunk_starts) > allowed and not any(b"\n" in self.read(at, _CHUNK) for at in chunk_starts[:allowed]):
            raise self.too_large()

    def lines_backward(self) -> Iterator[tuple[int, bytes]]:
        """Yield what `lines` does, from the last line to the first."""
        end, length = self.size, _CHUNK
        while end > self.start:
            start = max(self.start, end - length)
            lines = io.BytesIO(self.read(start, end - start)).readlines()
            whole = lines if start == self.start else lines[1:]
            if not whole and length == LARGE_FILE:
                self._check_line_length(range(end - 1 - _CHUNK, self.start - 1, -_CHUNK))
            length = _CHUNK if whole else length * 2
            for line in reversed(whole):
                end -= len(line)
                yield end, line

    def line_at(self, offset: int) -> int:
        """Return the line number, from 1.

        Lines are counted only when a finding needs them, from the nearest known one.
        """
        index = bisect_right(self._line_marks, offset, key=lambda mark: mark[0])
        position, line = self._line_marks[index - 1]
        marks = []
        while offset - position > 1 << 16:
            line += _line_ends_in(self.read(position, 1 << 16))
            position += 1 << 16
            marks.append((position, line))
        self._line_marks[index:index] = marks
        if position < self._last_line[0] <= offset:  # findings come in order
            position, line = self._last_line
        self._last_line = offset, line + _line_ends_in(self.read(position, offset - position))
        return self._last_line[1]

    def patch(self, patches: Iterable[BytePatch]) -> None:
        """Apply patches in memory. Their offsets all refer to the content as it is now."""
        pieces: list[Piece] = []
        position = 0
        for patch in sorted(patches, key=lambda patch: (patch.offset, len(patch.before))):
            if patch.offset < position or self.read(patch.offset, len(patch.before)) != patch.before:
                raise StoreChanged(
                    self.name, f"does not hold what was expected at byte {patch.offset}", "Run it again."
                )
            pieces += self._slice(position, patch.offset)
            pieces += [patch.after] if patch.after else []
            position = patch.offset + len(patch.before)
        self.lay([*pieces, *self._slice(position, self.size)])

    def net_patches(self) -> list[BytePatch]:
        """Return the combined effect of all patches, with offsets into the stored content."""
        patches, position = [], 0
        new: list[bytes] = []
        for piece in [*self.pieces, range(self._stored_size, self._stored_size)]:
            if isinstance(piece, bytes):
                new.append(piece)
                continue
            before, after = self._stored(position, piece.start - position), b"".join(new)
            if before != after:
                patches.append(BytePatch(self.address, position, before, after))
            position, new = piece.stop, []
        return patches


def _line_ends_in(data: bytes) -> int:
    """This is up to ten times as fast as `count`, which compares byte by byte."""
    return len(data) - len(data.replace(b"\n", b""))


class _Stream(io.RawIOBase):
    def __init__(self, source: Source, offset: int) -> None:
        self._source = source
        self._offset = offset

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
