"""What a store's name refers to."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from urllib.parse import unquote

from convdoctor.support.masking import without_password
from convdoctor.support.system import path_from_url, real_path

STDIN = "-"
BACKUP_MARKER = ".convdoctor-backup"
"""A folder with this file holds backups, which a search must neither report nor repair."""

DATABASES_REACHED: dict[str, str] = {}
"""The address at which this process has reached each PostgreSQL database, by the database's own identity."""

_URL = r"(postgres(?:ql)?)(?:\+\w+)?://"
_KEYWORDS = r"\s*(host|hostaddr|port|dbname|user|password|service|sslmode)\s*="


def is_url(store: str) -> bool:
    """Tell whether this is a PostgreSQL URL, or libpq's `host=… dbname=…`."""
    if store.startswith(("prisma://", "prisma+postgres://")):  # so that connecting can say why it is refused
        return True
    return ("://" in store and re.match(_URL, store) is not None) or is_keyword_string(store)


def is_keyword_string(store: str) -> bool:
    return "=" in store and re.match(_KEYWORDS, store) is not None and not os.path.lexists(store)


def from_sqlite_url(store: str) -> str:
    """Return the path in SQLAlchemy's `sqlite+driver:///PATH` or Prisma's `file:PATH`.

    Any other name stays as it is.
    """
    found = re.match(r"(?:sqlite3?(?:\+\w+)?:///(?:file:)?|file:(?://(?=/))?)([^?]+)", store)
    return path_from_url(unquote(found[1])) if found and not os.path.lexists(store) else store


def is_stream(store: str) -> bool:
    """Tell whether this is standard input, or a pipe such as the shell's `<(…)` gives."""
    with suppress(OSError, ValueError):
        return store == STDIN or (not is_url(store) and stat.S_ISFIFO(os.stat(store).st_mode))
    return False


def shown(store: str) -> str:
    """Return the store's name without any password."""
    return without_password(store) if "://" in store or is_keyword_string(store) else store


def address_of(store: str) -> str:
    """Return one name for a store however it was reached: a resolved path, or a URL without driver or password."""
    if is_url(store):
        return re.sub(_URL, "postgresql://", shown(store), count=1)
    return store if store == STDIN else real_path(from_sqlite_url(store))


def is_within(address: str, other: str) -> bool:
    """Tell whether `address` is `other`, or is in the folder `other`."""
    return address == other or address.startswith(other.rstrip(os.sep) + os.sep)


def is_pattern(name: str) -> bool:
    """Tell whether a name has wildcards that no shell has expanded, as in a workflow file."""
    return ("*" in name or "?" in name) and "://" not in name and not os.path.lexists(name)
