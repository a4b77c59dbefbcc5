"""Remembering the verdicts of sound stores from one scan to the next. Nothing that writes a store relies on it.

A verdict is used again only if the code, the options and every file that it rests on are unchanged. The cache only
saves time, so a file of it that is missing, damaged or cannot be written is no error.
"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from convdoctor.checking.summary import drop_needless_prompts
from convdoctor.checking.witnessed import rejections_file
from convdoctor.hostkit.host import Host
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.options import Options
from convdoctor.reading.discovery import Store
from convdoctor.stores import disk
from convdoctor.stores.inputs import Inputs, Stamp, stamp_of
from convdoctor.support.limits import MIB
from convdoctor.support.masking import masked
from convdoctor.support.system import IS_WINDOWS, is_owned_by_user
from convdoctor.version import __version__

MOST_FILES = 8
MOST_BYTES_PER_FILE = 16 * MIB
_MOST_CONVERSATIONS_OF_A_STORE = 20_000
_WORTH_SAVING = 200_000_000
"""If named files are read in fewer nanoseconds than this, saving would cost more than it gains."""
_DEFAULT_OPTIONS = vars(Options())
_NO_PART_OF_A_VERDICT = ("fingerprints", "pass_over", "also_exclude")


class _Entry(msgspec.Struct, array_like=True):
    stamps: dict[str, Stamp]
    conversations: list[ConversationReport]
    has_prompts: bool


_decode_entry = msgspec.json.Decoder(_Entry).decode


class Cache:
    """The verdicts for one list of names. Each scan replaces the file, so stores that are gone are forgotten."""

    def __init__(self, names: Sequence[str], prompts: bool) -> None:
        """`prompts` says whether the caller needs the prompts of sound conversations."""
        self._needs_prompts = prompts
        self.keeps_prompts = prompts or not names
        """In the agents' own folders they are kept anyway, so that `scan` and `list` serve each other."""
        self._started = time.time_ns()
        folder = user_cache_path("convdoctor", appauthor=False, opinion=False) / "verdicts"
        self._path = folder / f"{_checksum(list(map(os.path.abspath, names)))}.cache"
        self._witnessed = _witnessed()
        self._is_of_single_files = bool(names) and all(map(os.path.isfile, names))
        self._earlier = self._load()
        self._kept: dict[str, msgspec.Raw] = {}
        self._kept_bytes = 0

    def new_inputs(self, store: Store) -> Inputs | None:
        """Return an empty record of inputs, or None if this reading of the store is never remembered."""
        return Inputs(self._started) if _may_be_remembered(store) else None

    def recall(self, store: Store) -> Report | None:
        key = _key_of(store.host)
        if key not in self._earlier or not _may_be_remembered(store):
            return None
        try:
            entry = _decode_entry(self._earlier[key])
        except msgspec.DecodeError:
            return None
        if any(stamp_of(path) != stamp for path, stamp in entry.stamps.items()):
            return None
        if self._needs_prompts and not entry.has_prompts:
            return None
        self._keep(key, self._earlier[key])
        report = Report(entry.conversations, stores=1)
        # A fingerprint depends on the current folder and on the repository, so it is never remembered.
        return None if report.findings and store.host.options.fingerprints else report

    def remember(self, host: Host, report: Report, inputs: Sequence[Inputs]) -> None:
        """Remember a store if it is sound. `inputs` has those of each share in which it was read."""
        is_sound = not (report.failures or any(each.wedged or each.last_error for each in report.conversations))
        has_fingerprints = host.options.fingerprints and report.findings
        if len(report.conversations) > _MOST_CONVERSATIONS_OF_A_STORE:
            return
        if not (report.stores and is_sound and all(each.are_complete for each in inputs)) or has_fingerprints:
            return
        stamps = {path: stamp for each in inputs for path, stamp in each.stamps.items()}
        entry = _Entry(stamps, report.conversations, self.keeps_prompts)
        if any(map(_has_secret, report.conversations)):
            if report.findings:  # A conversation with a finding always has its prompts.
                return
            entry = _Entry(stamps, list(map(copy, report.conversations)), has_prompts=False)
            drop_needless_prompts(entry.conversations)
        # JSON cannot hold everything that a store can, such as a lone surrogate or a key of bytes.
        with suppress(msgspec.MsgspecError, TypeError, ValueError):
            encoded = msgspec.json.encode(entry)
            if _decode_entry(encoded) == entry:
                self._keep(_key_of(host), msgspec.Raw(encoded))

    def _keep(self, key: str, entry: msgspec.Raw) -> None:
        size = len(key) + len(entry) + len('"":,')
        if key not in self._kept and self._kept_bytes + size < MOST_BYTES_PER_FILE:
            self._kept[key] = entry
            self._kept_bytes += size

    def _load(self) -> dict[str, msgspec.Raw]:
        with suppress(OSError, msgspec.DecodeError):
            status = self._path.stat()
            is_private = IS_WINDOWS or (is_owned_by_user(self._path) and not status.st_mode & 0o077)
            if is_private and self._path.is_file() and status.st_size < 2 * MOST_BYTES_PER_FILE:
                first_line, _, body = self._path.read_bytes().partition(b"\n")
                if first_line == self._first_line(body):
                    return msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        return {}

    @cached_property
    def _heading(self) -> str:
        return f"{__version__} {_checksum(_code_stamps())} {zlib.crc32(self._witnessed):08x}"

    def _first_line(self, body: bytes) -> bytes:
        return f"{self._heading} {zlib.crc32(body):08x}".encode()

    def save(self) -> None:
        """Write what this scan has recalled or remembered. Call it only after a scan that read every store."""
        was_quick = self._is_of_single_files and time.time_ns() - self._started < _WORTH_SAVING
        if was_quick or self._kept == self._earlier:
            return
        body = msgspec.json.encode(self._kept)
        with suppress(OSError):
            disk.make_folder(self._path.parent)
            disk.rewrite(self._path, self._first_line(body) + b"\n" + body)
            for old in sorted(self._path.parent.glob("*.cache*"), key=os.path.getmtime)[:-MOST_FILES]:
                disk.remove(old)


def _may_be_remembered(store: Store) -> bool:
    """A plug-in's code and a layout's file may change unseen. The other options need the conversations themselves."""
    options = store.host.options
    needs_reading = store.only is not None or options.error or options.since
    return not (store.host.is_plugin or options.has_layout or needs_reading)


def _has_secret(conversation: ConversationReport) -> bool:
    """What the output would mask must not be copied into another file."""
    return any(prompt and masked(prompt) != prompt for prompt in (conversation.first_prompt, conversation.last_prompt))


def _key_of(host: Host) -> str:
    given = {
        name: sorted(value) if isinstance(value, frozenset) else value
        for name, value in vars(host.options).items()
        if value != _DEFAULT_OPTIONS[name] and name not in _NO_PART_OF_A_VERDICT
    }
    return ascii([host.name, host.store, os.path.abspath(host.store), sorted(host.tables), given])


def _checksum(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def _code_stamps() -> list[Stamp]:
    """Two commits have the same version, and an installation from git may be of either."""
    return [stamp_of(path) for path in sorted(_source_files(str(Path(__file__).parents[1])))]


def _source_files(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (os.path.join(parent, name) for name in names)


def _witnessed() -> bytes:
    """A rejection that `run` has seen makes an error of a store that has not changed."""
    with suppress(OSError):
        return rejections_file().read_bytes()
    return b""
