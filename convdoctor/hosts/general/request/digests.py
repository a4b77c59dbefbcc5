"""Detecting that a program finds a file by its digest, in which case any edit would make the program lose it."""

from __future__ import annotations

import json
import os
import re
import string
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

from convdoctor.stores.sqlite_files import is_sqlite
from convdoctor.support.limits import LARGE_FILE, MIB
from convdoctor.syntax.jsontext import try_loads

_ALGORITHMS = ("md5", "sha1", "sha256", "sha512", "blake2b", "blake2s", "sha3_256")
_DIGITS = 12
"""Digests are often shortened. A match of this many characters is no coincidence."""
_IS_IN_DIGESTS = bytes(chr(byte) in f"{string.ascii_letters}{string.digits}_+/-" for byte in range(256))
"""A table that translates each character of hexadecimal and base64 to 1, and any other to 0."""
_INDEX_NAME = re.compile(r"manifest|sums?\b|index|meta|lock|sha\d|md5|digest|hash|integrity|state|head", re.IGNORECASE)
_NEVER_OPENED = ("-wal", "-shm", "-journal")
_SMALL_FOLDER = 50
_LARGEST_INDEX = 16 << 20


def digest_holder(path: str) -> str | None:
    """Name the file that holds this file's digest: the file itself if it is named after it, or one nearby."""
    file = Path(path).absolute()
    digests: set[bytes] = set()
    for name, text in _texts_around(file):
        if candidates := _possible_digests(
            text
        ):  # Hashing a large file in so many ways takes seconds, so it is put off.
            digests = digests or {mark for form in _hashable_forms(file) for mark in _digests(form)}
            if any(mark in candidates for mark in digests):
                return name
    return None


def _possible_digests(text: bytes) -> bytes:
    """Keep only the runs that are long enough. The rest, which is most of a text, is then not searched many times."""
    flags = text.translate(_IS_IN_DIGESTS) + b"\0"
    runs = set()
    end = 0
    while (start := flags.find(b"\1" * _DIGITS, end)) >= 0:
        end = flags.find(b"\0", start)
        runs.add(text[start:end])
    return b" ".join(runs)


def _texts_around(file: Path) -> Iterator[tuple[str, bytes]]:
    yield file.name, os.fsencode(file.parent.name + file.name)
    for other in _possible_holders(file):
        with suppress(OSError):
            if other.is_file() and other.stat().st_size <= _LARGEST_INDEX and not is_sqlite(str(other)):
                yield other.name, other.read_bytes()


def _hashable_forms(file: Path) -> Iterator[Iterable[bytes]]:
    """Yield, in chunks, each thing that a program may have hashed: the file, or its JSON in compact form."""
    if (size := file.stat().st_size) >= LARGE_FILE:
        for opening in (b"", b"blob %d\0" % size):
            with file.open("rb") as opened:
                yield chain([opening], iter(partial(opened.read, MIB), b""))
        return
    content = file.read_bytes()
    forms = {content, content.strip(), b"blob %d\0" % len(content) + content}
    if (value := try_loads(content)) is not None:
        with suppress(TypeError, ValueError, RecursionError):
            forms |= {json.dumps(value, sort_keys=sort, separators=(",", ":")).encode() for sort in (False, True)}
    yield from ([form] for form in forms)


def _digests(chunks: Iterable[bytes]) -> Iterator[bytes]:
    import base64
    import hashlib

    hashes = [hashlib.new(algorithm, usedforsecurity=False) for algorithm in _ALGORITHMS]
    for chunk in chunks:
        for each in hashes:
            each.update(chunk)
    for digest in (each.digest() for each in hashes):
        for text in (digest.hex().encode(), base64.b64encode(digest), base64.urlsafe_b64encode(digest)):
            yield text[:_DIGITS]


def _possible_holders(file: Path) -> Iterator[Path]:
    """List the files nearby. In a large folder, list only indexes and files with the same stem, to stay fast."""
    for folder in dict.fromkeys((file.parent, file.parent.parent)):
        with suppress(OSError):
            by_stem, indexes = _listing(folder, folder.stat().st_mtime_ns)
            names = {*indexes}
            if folder == file.parent:
                stems = by_stem if len(by_stem) <= _SMALL_FOLDER else [file.name.partition(".")[0]]
                names.update(name for stem in stems for name in by_stem.get(stem, ()) if name != file.name)
            yield from (folder / name for name in sorted(names) if folder / name != file)


@lru_cache(maxsize=4)
def _listing(folder: Path, modified: int) -> tuple[dict[str, list[str]], list[str]]:
    """Return the folder's names by stem, and the names that suggest an index. `modified` invalidates the cache."""
    names = [name for name in os.listdir(folder) if not name.endswith(_NEVER_OPENED)]
    by_stem: dict[str, list[str]] = {}
    for name in names:
        by_stem.setdefault(name.partition(".")[0], []).append(name)
    return by_stem, sorted(filter(_INDEX_NAME.search, names), key=len)[:_SMALL_FOLDER]
