"""Writing a scan's report or baseline to a file, but never over a store or a file of the project."""

from __future__ import annotations

import os
import re
from pathlib import Path

from convdoctor.checking.baseline import is_baseline
from convdoctor.errors import UnreadableStore, UnrecognisedStore, UsageError, WriteFailed
from convdoctor.options import Options
from convdoctor.reading.conversations import each_conversation
from convdoctor.reading.discovery import find_stores, is_database
from convdoctor.stores.view import View
from convdoctor.support.limits import MIB
from convdoctor.support.repositories import is_tracked_by_git

_LARGEST_READ = 16 * MIB
_REPORT = (
    rb'\A\{\s*"version": 1,\s*"findings"|"driver": \{\s*"name": "convdoctor"|<testsuites [^>]*name="convdoctor"'
    rb"|\A::(error|warning|notice) "
)
"""What a report has in the formats json, sarif, junit and github. One in text cannot be told from a document."""


def check_destinations(output: str | None, new_baseline: str | None) -> None:
    """One misplaced argument, as in `--output *.json`, must not cost a conversation."""
    if new_baseline and _has_content(new_baseline) and not is_baseline(new_baseline):
        raise UsageError(new_baseline, "exists, and is not a baseline", "Give --write-baseline another file.")
    if output and _has_content(output) and (is_baseline(output) or _may_be_a_store(output)):
        raise UsageError(output, "is a store or a baseline, and is not overwritten", "Give --output another file.")
    if output and _has_content(output) and _is_of_the_project(output):
        cause = "is not an earlier report, and is not overwritten"
        raise UsageError(output, cause, "Give --output another file, or delete this one first.")


def _is_of_the_project(name: str) -> bool:
    """Tell whether this is a committed file, a configuration or some JSON, and not one of our reports."""
    with open(name, "rb") as file:
        content = file.read(_LARGEST_READ)
    if re.search(_REPORT, content):
        return False
    return name.endswith(".toml") or is_tracked_by_git(name) or bool(re.match(rb'\s*[{[]\s*["{]', content))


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
