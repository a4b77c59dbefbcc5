"""Copies of an agent's settings that hold the proxy's address, and carrying back what the agent saves to them."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from convdoctor.errors import Declined
from convdoctor.journal.folders import state_folder
from convdoctor.model.records import Json
from convdoctor.stores import disk
from convdoctor.support.system import copy_extended_attributes
from convdoctor.wire.launching.merging import merge_saved


class SavedSettings(NamedTuple):
    """What became of a settings file that the agent saved to."""

    original: Path
    outcome: Literal["carried back", "kept", "has proxy address"]
    reason: str = ""
    kept_at: Path | None = None

    def __str__(self) -> str:
        if self.outcome == "carried back":
            return f"The settings that the agent saved were written to {self.original}."
        if self.outcome == "kept":
            return (
                f"The settings that the agent saved could not be written to {self.original}, because {self.reason}. "
                f"They are kept in {self.kept_at}. Copy what you need from there, then delete it: it may hold keys."
            )
        return (
            f"The agent saved the proxy's temporary address in {self.original}. It could not be taken out, because "
            f"{self.reason}. Put your provider's address back there."
        )


@dataclass
class _Copy:
    original: Path
    before: bytes | None
    """The original when the copy was made. None if there was no such file."""
    given: bytes | None
    """The copy when the agent started. None for a file that the agent created."""
    is_companion: bool = True
    """Companions are mostly caches and lists that change in every run, so carrying them back is not announced."""
    timestamps: Collection[str] = ()


class Copies:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._copies: dict[Path, _Copy] = {}
        self._folders: dict[Path, Path] = {}
        self._watched: dict[Path, bytes | None] = {}

    def make(
        self, original: Path, content: Json, companions: Iterable[str] = (), timestamps: Collection[str] = ()
    ) -> Path:
        """Write `content` to an owner-only file that stands in for `original`, and return its path.

        `companions` are patterns for the files that the agent looks for beside it. Those are copied unchanged, and
        then a file that the agent creates beside the copy is carried back too. `timestamps` are keys that the agent
        rewrites in every run, whose change is not worth carrying back.
        """
        original, folder = original.absolute(), Path(tempfile.mkdtemp(dir=self._scratch))
        self._write(folder / original.name, original, json.dumps(content, indent=2).encode(), is_companion=False)
        self._copies[folder / original.name].timestamps = timestamps
        for pattern in companions:
            self._folders[folder] = original.parent
            for file in original.parent.glob(pattern):
                if file != original and file.is_file():
                    self._write(folder / file.relative_to(original.parent), file, file.read_bytes(), is_companion=True)
        return folder / original.name

    def watch(self, path: Path) -> None:
        """Note a file of the user's own into which the agent may save the address that it was given."""
        self._watched[path.absolute()] = _read(path)

    def carry_back(self, upstreams: Mapping[str, str]) -> list[SavedSettings]:
        """Bring the originals up to date. `upstreams` gives the upstream's origin for the origin of each proxy."""
        results = [_carry_back(path, copy, upstreams) for path, copy in (*self._copies.items(), *self._new_files())]
        results += [_remove_proxy_address(path, before, upstreams) for path, before in self._watched.items()]
        return [result for result in results if result]

    def _write(self, path: Path, original: Path, data: bytes, is_companion: bool) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(disk.OWNER_ONLY)
        path.write_bytes(data)
        self._copies[path] = _Copy(original, _read(original), data, is_companion)

    def _new_files(self) -> Iterator[tuple[Path, _Copy]]:
        for folder, original_folder in self._folders.items():
            for path in sorted(folder.rglob("*")):
                if path not in self._copies and path.is_file() and path.suffix not in (".lock", ".tmp"):
                    yield path, _Copy(original_folder / path.relative_to(folder), None, None)


def _carry_back(path: Path, copy: _Copy, upstreams: Mapping[str, str]) -> SavedSettings | None:
    try:
        saved = _read(path)
        if saved is None or saved == copy.given:
            return None
        current = _read(copy.original)
        updated = _updated_original(copy, saved, current, upstreams)
        if updated == current:
            return None
        _replace(copy.original, current, updated)
    except (Declined, OSError) as error:
        return SavedSettings(copy.original, "kept", _reason(error), _keep(path, upstreams))
    return None if copy.is_companion else SavedSettings(copy.original, "carried back")


def _updated_original(copy: _Copy, saved: bytes, current: bytes | None, upstreams: Mapping[str, str]) -> bytes | None:
    """Return the original's bytes with the agent's changes applied. Raises Declined if that is not safe."""
    saved = _without_proxies(saved, upstreams)
    if copy.given == copy.before and current in (copy.before, saved):
        return saved  # We changed nothing in this file, so it is exactly what the agent would have written.
    # Both sides lose the proxy's address, so an address that the agent left alone does not count as a change.
    given = copy.given and _without_proxies(copy.given, upstreams)
    return merge_saved(copy.before, given, saved, current, copy.timestamps)


def _remove_proxy_address(path: Path, before: bytes | None, upstreams: Mapping[str, str]) -> SavedSettings | None:
    try:
        current = _read(path)
        if current and current != before and (cleaned := _without_proxies(current, upstreams)) != current:
            _replace(path, current, cleaned)
    except (Declined, OSError) as error:
        return SavedSettings(path, "has proxy address", _reason(error))
    return None


def _without_proxies(data: bytes, upstreams: Mapping[str, str]) -> bytes:
    for proxy, upstream in upstreams.items():
        data = re.sub(re.escape(proxy.encode()) + rb"(?!\d)", upstream.encode(), data)
    return data


def _replace(path: Path, expected: bytes | None, data: bytes | None) -> None:
    """Replace a file atomically, if it still holds `expected`. It keeps its owner and mode, and a link stays a link."""
    path = path.resolve()
    if expected is not None and not os.access(path, os.W_OK):
        raise Declined("that file is read-only")
    disk.make_folder(path.parent)
    staged = path.with_name(f".{path.name}.convdoctor-{os.getpid()}")
    try:
        disk.write_new(staged, [data or b""], like=None if expected is None else path.stat())
        os.utime(staged)
        if expected is not None:
            copy_extended_attributes(path, staged)
        if _read(path) != expected:
            raise Declined("that file was being changed at the same moment")
        disk.replace(staged, path)
    finally:
        disk.remove(staged)
    disk.sync_folder(path.parent)


def _keep(path: Path, upstreams: Mapping[str, str]) -> Path:
    """Save the copy in the state folder, and return its path. If that fails, it has to stay where it is."""
    try:
        disk.make_folder(parent := state_folder() / "settings")
        kept = Path(tempfile.mkdtemp(prefix="", dir=parent), path.name)
        disk.write_new(kept, [_without_proxies(path.read_bytes(), upstreams)])
    except OSError:
        return path
    return kept


def remove_scratch(scratch: Path, saved: Iterable[SavedSettings]) -> None:
    """Remove the temporary folder, unless it holds the only copy of something that the agent saved."""
    if not any(each.kept_at and each.kept_at.is_relative_to(scratch) for each in saved):
        shutil.rmtree(scratch, ignore_errors=True)


def _reason(error: Declined | OSError) -> str:
    return f"the system refused ({error.strerror})" if isinstance(error, OSError) else str(error)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
