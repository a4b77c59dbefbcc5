"""Telling SQLite's files from others. Most files can be told without loading SQLite."""

import os

_SMALLEST_PAGE = 512


def is_sqlite(path: str) -> bool:
    """Ask SQLite whether this is a database.

    Opening and closing the file ourselves would drop this process's locks on it.
    """
    size = os.path.getsize(path)
    if size == 0 or size % _SMALLEST_PAGE:
        return False
    from convdoctor.stores.sqlite import opens_as_database

    return opens_as_database(path)
