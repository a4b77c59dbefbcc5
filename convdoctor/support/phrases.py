"""Counts, times and sizes in words."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import UTC, datetime

_SPANS = ((365 * 86400, "year"), (30 * 86400, "month"), (86400, "day"), (3600, "hour"), (60, "minute"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Join the first names with commas, and say how many are left out."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def age(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for length, noun in _SPANS:
        if seconds >= length * (1 if length == 60 else 2):
            return f"{count(int(seconds // length), noun)} ago"
    return "just now"


def when(time: datetime, is_zoneless: bool) -> str:
    if is_zoneless:
        return f"{time:%Y-%m-%d %H:%M} (no time zone is stored)"
    return f"{time:%Y-%m-%d %H:%M} UTC ({age(time)})"


def size(number: int) -> str:
    # Not `rich.filesize`: plain output does not import rich.
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if number >= unit:
            return f"{number / unit:.1f} {name}"
    return count(number, "byte")


def shortened(text: str, length: int) -> str:
    """Put the text on one line, and cut it to this length with an ellipsis."""
    text = " ".join(text[: length * 4].split()) + ("…" if len(text) > length * 4 else "")
    return text if len(text) <= length else text[: length - 1] + "…"


def from_home(path: str) -> str:
    """Write the user's home folder as `~`."""
    home = os.path.expanduser("~").rstrip(os.sep)
    return f"~{path[len(home) :]}" if home and (path + os.sep).startswith(home + os.sep) else path
