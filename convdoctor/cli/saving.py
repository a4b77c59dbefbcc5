"""Writing a scan's report or baseline to a file, but never over a store."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.checking.baseline import is_baseline
from convdoctor.errors import UnreadableStore, UnrecognisedStore, UsageError, WriteFailed
from convdoctor.options import Options
from convdoctor.reading.conversations import each_conversation
from convdoctor.reading.discovery import find_stores, is_database
from convdoctor.stores.view import View


def check_destinations(output: str | None, new_baseline: str | None) -> None:
    """One misplaced argument, as in `--output *.json`, must not cost a conversation."""
    if new_baseline and _has_content(new_baseline) and not is_baseline(new_baseline):
        raise UsageError(new_baseline, "exists, and is not a baseline", "Give --write-baseline another file.")
    if output and _has_content(output) and (is_baseline(output) or _may_be_a_store(output)):
        raise UsageError(output, "is a store or a baseline, and is not overwritten", "Give --output another file.")


def _has_content(name: str) -> bool:
    return os.path.isfile(name) and os.path.getsize(name) > 0


def _may_be_a_store(name: str) -> bool:
    try:
        if is_database(name):
            return True
        with View() as view:
            search = find_stores(view, [name], Options())
            for failure in search.failures:
                raise failure
            return any(each_conversation(view, search))
    except UnrecognisedStore:
        return False
    except UnreadableStore:  # It holds conversations that are damaged or not understood.
        return True


def save(name: str, text: str) -> None:
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
    except OSError as error:
        raise WriteFailed(name, f"cannot be written: {error.strerror}", "Give another file.") from None
