"""A small file in the state folder that recognises content by salted hashes, and holds none of it."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from convdoctor.journal.folders import state_folder
from convdoctor.model.records import Json
from convdoctor.stores import disk
from convdoctor.syntax.jsontext import try_loads


class SaltedFile:
    """Its entries only save work or add evidence, so a file that cannot be read or written is no error."""

    def __init__(self, name: str, entries_key: str, most_entries: int) -> None:
        self._path = state_folder() / name
        self._entries_key = entries_key
        self._most_entries = most_entries
        self._lock = threading.Lock()
        self._salt = os.urandom(16).hex()
        self.entries: dict[str, Json] = {}
        self._load()

    def _load(self) -> None:
        with suppress(OSError, LookupError, TypeError, ValueError):
            stored = try_loads(self._path.read_bytes())
            self._salt, self.entries = str(stored["salt"]), dict(stored[self._entries_key])

    def hash(self, value: object) -> str:
        import hmac  # every scan opens this file, which is usually empty, and this loads OpenSSL

        return hmac.new(self._salt.encode(), ascii(value).encode(), "sha256").hexdigest()[:32]

    def add(self, make_entries: Callable[[], dict[str, Json]]) -> None:
        """Add entries and drop the oldest. They are made only now, since another process may have set the salt."""
        with self._lock:
            self._load()
            new = make_entries()
            kept = [(key, entry) for key, entry in self.entries.items() if key not in new]
            self.entries = dict([*kept, *new.items()][-self._most_entries :])
            with suppress(OSError):
                disk.make_folder(self._path.parent)
                disk.rewrite(self._path, json.dumps({"salt": self._salt, self._entries_key: self.entries}).encode())
