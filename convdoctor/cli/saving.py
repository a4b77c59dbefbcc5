"""Writing a scan's report or baseline to a file, but never over a store."""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.errors import UsageError, WriteFailed
from convdoctor.model.findings import Report


def save(name: str, text: str, report: Report) -> None:
    stores = {each.store for each in report.conversations} | {failure.place for failure in report.failures}
    try:
        if os.path.isfile(name) and any(os.path.exists(store) and os.path.samefile(name, store) for store in stores):
            raise UsageError(name, "is a store that was scanned, and is not overwritten", "Give another file.")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
    except OSError as error:
        raise WriteFailed(name, f"cannot be written: {error.strerror}", "Give another file.") from None
