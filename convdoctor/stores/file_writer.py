"""Replacing a file with its repaired content."""

from __future__ import annotations

import hashlib
import io
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from convdoctor.errors import StoreInUse
from convdoctor.model.changes import BytePatch
from convdoctor.stores import disk, forms, in_place, locks
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.stores.writer import Writer
from convdoctor.support import system

_LATE_WRITER_SECONDS = 2
_LONGEST_LINE_GUARDED = 1 << 16
_STOP_IT = "Stop it, then run the command again."


def content_of(source: Source) -> Iterable[bytes]:
    """Return the patched content, in the form that the file has."""
    if source.form == forms.PLAIN:
        return source.chunks()
    return [forms.encoded(b"".join(source.chunks()), source.form)]


def digest(chunks: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for chunk in chunks:
        total.update(chunk)
    return total.hexdigest()


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(1 << 20), b"")


def guard_of(source: Source, end: int) -> str:
    """Return a digest of the content before `end`, by which undo checks that its offsets are still valid."""
    start = max(0, end - (1 << 20))
    return digest([source.read(start, end - start)])


def line_after(source: Source, offset: int) -> list[Any]:
    """Return the length and digest of the line at `offset`. A new chat may begin as the old one did, up to there."""
    line = source.read(offset, _LONGEST_LINE_GUARDED)
    line = line[: line.find(b"\n") + 1]
    return [len(line), digest([line])]


def link_beside(staged: Path) -> Path:
    """Return the old file's second name during the rename, on a system that cannot rename over an open one."""
    return staged.with_suffix(".old.tmp")


class FileWriter(Writer):
    patches: list[BytePatch]

    def __init__(self, source: Source, run: str, exact: Path | None = None) -> None:
        """`exact` is a file to restore byte for byte. It is given if compressing again would give other bytes."""
        self.source = source
        self.exact = exact
        self.name = source.name
        self.address = source.address
        self.patches = source.net_patches()
        self.path = Path(source.address)
        # Hosts resume or delete files that look like their own, so the name ends in nothing they know.
        self.staged = self.path.with_name(f".convdoctor-{run}-{digest([os.fsencode(self.path.name)])[:8]}.tmp")
        self._held = ExitStack()
        self._end = b""
        self._keep_staged = self._in_place = self._sees_writers = False
        self._original: io.FileIO | None = None

    def holders(self) -> list[str]:
        with open(self.path, "rb", 0) as file:
            self._sees_writers = (has_writer := system.has_writer(file)) is not None
        if has_writer is False:
            return []
        named = locks.holders([self.address], writers_only=True)
        if has_writer:
            return named or ["a process that has it open for writing (this one, another user's or a container's)"]
        if not named and system.others_may_write(self.path):
            return ["a process that may belong to another user"]
        return named

    def work_beside_holders(self, they_only_append: bool) -> bool:
        """Switch to overwriting in place, since appends to a replaced file are lost."""
        if not self._sees_writers and not locks.holders([self.address], writers_only=True):
            return True  # no writer is known, and the user vouches that there is none
        growth = in_place.growth_of(self.patches)
        if growth < 0 or (growth and not they_only_append) or self.source.form != forms.PLAIN:
            return False
        self._in_place = True
        self.may_fail_halfway = True
        return True

    def begin(self) -> None:
        # Opening it for writing refuses a read-only file, which a rename would replace regardless.
        open(self.path, "r+b", 0).close()
        self._open_original()
        self._end = self._old_end()

    def _open_original(self) -> None:
        if self._original is not None:
            return
        self._original = self._held.enter_context(open(self.path, "rb", 0))  # noqa: SIM115
        if system.REPLACES_OPEN_FILES and not system.try_lock(self._original.fileno(), "flock"):
            raise StoreInUse(self.name, "is locked by another program", "Try again when that has finished.")
        self.source.check_unchanged()

    def close_files(self) -> None:
        self._held.close()
        self._original = None
        self.source.close()

    def back_up(self, path: Path) -> None:
        self._open_original()
        assert self._original
        disk.write_new(path, chunks_of(self._original))

    def stage(self, view: View) -> None:
        if self.exact:
            with open(self.exact, "rb") as backup:
                disk.write_new(self.staged, chunks_of(backup), self.source.stat)
        else:
            disk.write_new(self.staged, content_of(self.source), self.source.stat)
        system.copy_extended_attributes(self.path, self.staged)
        disk.sync_folder(self.path.parent)  # recovery reads a missing staged file as a finished rename
        staged = view.files[self.address] = Source(self.name, str(self.staged))
        self._held.callback(staged.close)

    def facts(self) -> dict[str, Any]:
        last = max((patch.offset + len(patch.before) for patch in self.patches), default=0)
        end = last + in_place.growth_of(self.patches)
        return {
            "staged": str(self.staged),
            "in_place": self._in_place,
            "size": self.source.size,
            "guard": [end, guard_of(self.source, end)],
            "line_after": line_after(self.source, end),
        }

    def commit(self) -> None:
        self._open_original()
        self.source.close()
        if not self._in_place and self._has_writer():
            raise StoreInUse(self.name, "has just been opened by another program", _STOP_IT)
        self.source.check_unchanged()
        if self._in_place:
            in_place.write(self.path, self.patches, self.staged)
        elif system.REPLACES_OPEN_FILES:
            disk.replace(self.staged, self.path)
        else:
            self._replace_closed_file()

    def _replace_closed_file(self) -> None:
        """Rename over the file.

        A host may append just before that, so keep a link to the old file for `settle` to check.
        """
        self._held.close()
        self._original = None
        if disk.await_release(self.path):  # or else the link could not be removed again
            self.source.check_unchanged()
            with suppress(OSError):  # FAT has no links
                os.link(self.path, link_beside(self.staged))
            with suppress(PermissionError):
                disk.replace(self.staged, self.path)
                return
        names = ", ".join(locks.holders([self.address])) or "another program"
        raise StoreInUse(self.name, f"cannot be replaced while {names} has it open", _STOP_IT)

    def _has_writer(self) -> bool:
        if self._original is None:
            return False
        found = system.has_writer(self._original)
        return bool(locks.holders([self.address], writers_only=True)) if found is None else found

    def settle(self, keep_in: Path) -> list[str]:
        if self._original is None and link_beside(self.staged).exists():
            self._original = self._held.enter_context(open(link_beside(self.staged), "rb", 0))  # noqa: SIM115
        notes = [] if self._in_place else [*self._await_late_writer(), *self._keep_late_writes(keep_in)]
        disk.sync_folder(self.path.parent)
        return notes

    def _await_late_writer(self) -> list[str]:
        """Wait for a host that opened the old file just before the rename to finish writing to it."""
        deadline = time.monotonic() + _LATE_WRITER_SECONDS
        while self._has_writer():
            if time.monotonic() > deadline:
                has = "still has" if self._sees_writers else "may still have"
                return [f"{self.name}: a process {has} the old file open. Restart it now: its writes go nowhere."]
            time.sleep(0.02)
        return []

    def _keep_late_writes(self, keep_in: Path) -> list[str]:
        """Save what a host that takes no lock wrote to the old file between the last check and the rename."""
        old, then = self._original, self.source.stat
        if old is None or then is None:
            return []
        now = os.fstat(old.fileno())
        if (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns):
            return []
        if now.st_size > then.st_size and self._old_end() == self._end:
            disk.append(self.path, old.read())
            return [f"{self.name}: its host appended to it at the last moment, and that was kept. Restart the host."]
        saved = keep_in / f"late-{self.path.name[-200:]}.bak"
        disk.write_new(saved, chunks_of(old))
        return [f"{self.name}: its host rewrote it at the last moment. That version is not lost: it is {saved}"]

    def _old_end(self) -> bytes:
        """Return the last bytes that were read, which show whether the file was later appended to or rewritten."""
        assert self._original and self.source.stat
        start = self._original.seek(max(0, self.source.stat.st_size - 4096))
        return self._original.read(self.source.stat.st_size - start)

    def clear_up(self) -> None:
        if not system.REPLACES_OPEN_FILES and (link := link_beside(self.staged)).exists():
            self._held.close()
            disk.await_release(link)
            disk.remove(link)

    def leave_for_recovery(self) -> None:
        self._keep_staged = True

    def close(self) -> None:
        self._held.close()
        if not self._keep_staged:
            disk.remove(self.staged)
