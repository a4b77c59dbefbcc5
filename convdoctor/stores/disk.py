"""Every durable write to a file. Tests inject faults beneath these functions, so what they test is what ships."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from convdoctor.support import system

OWNER_ONLY = 0o600
_RETRIES = 20
_RETRY_SECONDS = 0.05


def make_folder(path: Path) -> None:
    """Create a folder and its missing parents, owner-only, so that they outlast a crash."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
        sync_folder(path.parent)


def write_new(path: Path, chunks: Iterable[bytes], like: os.stat_result | None = None) -> None:
    """Create a file that did not exist, owner-only or with the owner, mode and times of `like`, and sync it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | system.O_BINARY, OWNER_ONLY)
    try:
        for chunk in chunks:
            _write_all(descriptor, chunk)
        if like is not None:
            _copy_metadata(descriptor, path, like)
        system.sync(descriptor)
    finally:
        os.close(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _copy_metadata(descriptor: int, path: Path, like: os.stat_result) -> None:
    system.copy_owner(like, descriptor)
    os.chmod(path, stat.S_IMODE(like.st_mode))
    os.utime(path, ns=(like.st_atime_ns, like.st_mtime_ns))


def append(path: Path, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | system.O_BINARY)
    try:
        _write_all(descriptor, data)
        system.sync(descriptor)
    finally:
        os.close(descriptor)


def overwrite(path: Path, pieces: Iterable[tuple[int, bytes]]) -> None:
    """Write bytes at their offsets in an existing file. Not atomic, but safe beside a process that appends."""
    descriptor = os.open(path, os.O_WRONLY | system.O_BINARY)
    try:
        for offset, data in pieces:
            os.lseek(descriptor, offset, os.SEEK_SET)
            _write_all(descriptor, data)
        system.sync(descriptor)
    finally:
        os.close(descriptor)


def replace(staged: Path, path: Path) -> None:
    """Rename a file over another. This is atomic, but it is durable only after `sync_folder`."""
    for _ in range(0 if system.REPLACES_OPEN_FILES else _RETRIES):
        with suppress(PermissionError):  # a virus scanner or an indexer has one of them open for a moment
            return os.replace(staged, path)
        time.sleep(_RETRY_SECONDS)
    return os.replace(staged, path)


def await_release(path: Path) -> bool:
    """Give a passing reader a moment to close the file, and say whether it can be replaced now."""
    for _ in range(_RETRIES):
        if not system.is_held_in_place(path):
            return True
        time.sleep(_RETRY_SECONDS)
    return False


def rewrite(path: Path, data: bytes) -> None:
    """Replace one of our own small files, atomically and durably."""
    staged = path.with_name(path.name + ".new")
    remove(staged)
    write_new(staged, [data])
    replace(staged, path)
    sync_folder(path.parent)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR | system.O_BINARY)  # in text mode, Windows cuts off a last byte of 0x1A
    try:
        system.sync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    system.sync_folder(path)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
