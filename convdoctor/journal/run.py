"""One run's folder: what it did, its patches, and how far it got."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from convdoctor.errors import UnreadableStore
from convdoctor.journal.folders import runs_folder
from convdoctor.model.changes import BytePatch, Patch, RowPatch
from convdoctor.stores import disk
from convdoctor.stores.addresses import BACKUP_MARKER, is_within

FORMAT = 3

State = Literal["preparing", "committing", "done", "abandoned"]
"""No store changes before `committing`. A run found in one of the first two states was interrupted."""


@dataclass
class Target:
    """A file or database that the run writes."""

    address: str
    medium: Literal["file", "database"]
    backup: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    written: bool = False


@dataclass
class Entry:
    """A conversation that the run repairs."""

    host: str
    store: str
    id: str
    targets: list[str]
    steps: list[dict[str, str]]
    """Each with its `rule`, `place`, `message` and `fix`, and where there is any, an excerpt of what it `removed`.

    Format 2 adds `diff`, the lines that the repair showed.
    """
    spends: list[str] = field(default_factory=list)
    parts: int = 0
    """How many parts the conversation had after the repair. Any further ones have been added since."""
    damage: int = 0
    """How many damaged records it had before."""
    errors_left: int = 0
    patches: dict[str, list[int]] = field(default_factory=dict)
    """For each target, the indexes of this conversation's patches. It is empty in format 1."""
    undone: bool = False
    """It was undone by a run that has since been deleted."""
    rewritten: list[str] = field(default_factory=list)
    """Digests of the texts that the repair changed or took out. After an undo the host must send them again."""
    layout: str | None = None
    """The text of the layout that the store was read with, if the user gave one."""
    faults: list[str] | None = None
    """The rules that it broke before the repair. None if the journal does not say."""
    other_ids: list[str] = field(default_factory=list)
    """Its id with and without its tenant. Which of them names it depends on whether other tenants use the same id."""
    outline: str | None = None
    """After a fallback, a digest of the history's form. It shows whether the store still holds that history."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.host, self.store, self.id


@dataclass
class Run:
    id: str
    started: str
    state: State = "preparing"
    undoes: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    """The options that it takes to read the stores again."""
    entries: list[Entry] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    patches_file: str = "patches.json"
    """The name of the file of patches. Format 1 does not store it."""
    patches_sha256: str = ""
    moved: dict[str, str] = field(default_factory=dict)
    """The present address of each store that has moved, by the address that the patches have."""
    backup_folder: str | None = None
    """The run's folder under `--backup-dir`. It gets a copy of the journal and the patches."""
    format: int = FORMAT

    def __post_init__(self) -> None:
        self.folder = runs_folder() / self.id

    @classmethod
    def new(cls) -> Self:
        now = datetime.now(UTC)
        return cls(f"{now:%Y%m%d-%H%M%S}-{os.urandom(4).hex()}", now.isoformat(timespec="microseconds"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / "journal.json").read_bytes())
            if stored["format"] > FORMAT:
                raise UnreadableStore(str(folder), "was written by a newer convdoctor", "Upgrade to use it.")
            entries = [Entry(**entry) for entry in stored["entries"]]
            run = cls(**stored | {"entries": entries, "targets": [Target(**item) for item in stored["targets"]]})
            run._find_files_in(folder)
            return run
        except PermissionError:
            cause = "this run cannot be read, as when another user made it under sudo"
            raise UnreadableStore(str(folder), cause, "Give the folder back to this user with chown.") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise _damaged(folder, error) from None

    def _find_files_in(self, folder: Path) -> None:
        """Look for the run's files in this folder, since a `--backup-dir` may have been moved or mounted elsewhere."""
        self.folder = folder
        if (folder / BACKUP_MARKER).exists():
            self.backup_folder = None
            for target in self.targets:
                target.backup = target.backup and str(folder / re.split(r"[/\\]", target.backup)[-1])

    def move_store(self, old: str, new: str) -> None:
        """Refer to a store by the address at which it is reached now."""
        for entry in self.entries:
            entry.store = _moved(entry.store, old, new)
            entry.targets = [_moved(address, old, new) for address in entry.targets]
            entry.patches = {_moved(address, old, new): indexes for address, indexes in entry.patches.items()}
        in_patches = {current: first for first, current in self.moved.items()}
        for target in self.targets:
            address = _moved(target.address, old, new)
            if address != target.address:
                self.moved[in_patches.get(target.address, target.address)] = address
                target.address = address

    def first_address(self, target: Target) -> str:
        """Return the address that a store had when it was repaired. An undo that reached it elsewhere keeps that."""
        in_patches = next((first for first, current in self.moved.items() if current == target.address), target.address)
        return str(target.facts.get("first_address", in_patches))

    def _folders(self) -> list[Path]:
        """List the folders to write to. The run's own comes last, so that its journal is never ahead of the copy."""
        copy = Path(self.backup_folder) if self.backup_folder else None
        return [copy, self.folder] if copy and copy.is_dir() else [self.folder]

    def save(self, state: State) -> None:
        self.state = state
        self.format = FORMAT
        for folder in self._folders():
            disk.rewrite(folder / "journal.json", _as_json(msgspec.to_builtins(self)))

    def save_patches(self, patches: Sequence[Patch]) -> None:
        """Save the patches. They hold all that was taken out, so this file is also the quarantine."""
        data = _as_json({"format": FORMAT, "patches": [_encoded(patch) for patch in patches]})
        for folder in self._folders():
            disk.write_new(folder / self.patches_file, [data])
        self.patches_sha256 = _digest(data)
        if self.moved:  # the patches have the current addresses now
            for target in self.targets:
                target.facts["first_address"] = self.first_address(target)
            self.moved = {}

    def patches(self) -> list[Patch]:
        try:
            data = (self.folder / self.patches_file).read_bytes()
            if _digest(data) != self.patches_sha256:
                raise ValueError("its patches do not match their checksum")
            patches = map(_decoded, json.loads(data)["patches"])
            return [patch._replace(address=self.moved.get(patch.address, patch.address)) for patch in patches]
        except (OSError, ValueError) as error:
            raise _damaged(self.folder, error, [t.backup for t in self.targets if t.backup]) from None

    def patches_by_address(self) -> dict[str, list[Patch]]:
        by_address: dict[str, list[Patch]] = {}
        for patch in self.patches():
            by_address.setdefault(patch.address, []).append(patch)
        return by_address


def _moved(address: str, old: str, new: str) -> str:
    return new + address[len(old) :] if is_within(address, old) else address


def _damaged(folder: Path, error: Exception, backups: Sequence[str] = ()) -> UnreadableStore:
    advice = f"Restore the backup by hand: {', '.join(backups) or folder / 'backup'}"
    return UnreadableStore(str(folder), f"the journal is damaged ({error})", advice)


def _as_json(value: object) -> bytes:
    """Put each value on a line of its own. With `indent`, Python would use an encoder that is several times slower."""
    return json.dumps(value, separators=(",\n", ": ")).encode()


def _encoded(patch: Patch) -> dict[str, Any]:
    if isinstance(patch, BytePatch):
        before, after = (side.decode("utf-8", "surrogateescape") for side in (patch.before, patch.after))
        return {"address": patch.address, "offset": patch.offset, "before": before, "after": after}
    rows = {"before": _encoded_row(patch.before), "after": _encoded_row(patch.after)}
    assert isinstance(patch, RowPatch)
    return {"address": patch.address, "table": patch.table, **rows}


def _encoded_row(row: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if row is None:
        return None
    return {k: {"base64": base64.b64encode(v).decode()} if isinstance(v, bytes) else v for k, v in row.items()}


def _decoded(stored: dict[str, Any]) -> Patch:
    if "table" in stored:
        return RowPatch(
            stored["address"], stored["table"], _decoded_row(stored["before"]), _decoded_row(stored["after"])
        )
    before, after = (stored[side].encode("utf-8", "surrogateescape") for side in ("before", "after"))
    return BytePatch(stored["address"], stored["offset"], before, after)


def _decoded_row(row: dict[str, Any] | None) -> dict[str, Any] | None:
    if row is None:
        return None
    return {k: base64.b64decode(v["base64"]) if isinstance(v, dict) else v for k, v in row.items()}


def _digest(data: bytes) -> str:
    import hashlib  # every scan reads journals, and this loads OpenSSL

    return hashlib.sha256(data).hexdigest()
