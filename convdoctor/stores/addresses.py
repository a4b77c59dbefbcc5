"""What a store's name refers to."""

from __future__ import annotations

import os
import re
from pathlib import Path

STDIN = "-"
BACKUP_MARKER = ".convdoctor-backup"
"""A folder with this file holds backups, which a search must neither report nor repair."""
_URL = r"(postgres(?:ql)?)(?:\+\w+)?://"


def is_url(store: str) -> bool:
    return "://" in store and re.match(_URL, store) is not None


def is_stream(store: str) -> bool:
    """Standard input, or a pipe such as the shell's `<(…)` gives."""
    return store == STDIN or Path(store).is_fifo()


def shown(store: str) -> str:
    """The store's name without any password."""
    if "://" not in store:
        return store
    store = re.sub(r"(?<=[?&])\w*password=[^&]*&?", "", store, flags=re.IGNORECASE)
    # A user's name may hold an @, and a password anything; `host:5432/db?user=a@b` holds no password.
    store = re.sub(r"(://[^:/]*):(?!\d+/\w*\?).*@", r"\1@", store, flags=re.DOTALL)
    return store.rstrip("?&")


def address_of(store: str) -> str:
    """One name for a store however it was reached: a resolved path, or a URL without driver or password."""
    if is_url(store):
        return re.sub(_URL, "postgresql://", shown(store), count=1)
    return store if store == STDIN else os.path.realpath(store)


def is_within(address: str, other: str) -> bool:
    """`address` is `other`, or lies in the folder `other`."""
    return address == other or address.startswith(other.rstrip(os.sep) + os.sep)
