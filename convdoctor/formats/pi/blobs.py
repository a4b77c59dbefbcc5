"""Images that oh-my-pi, a fork of pi, keeps outside the session. Their `data` only names a file in `blobs`."""

from __future__ import annotations

import re
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from convdoctor.model.records import Record

REFERENCE = "blob:sha256:"


def blob_named(reference: str, record: Record) -> str | None:
    """Read the blob as base64. Its folder lies beside `sessions`, so a copied session has none."""
    name, file = reference.removeprefix(REFERENCE), record.locate().file
    if file and re.fullmatch("[0-9a-f]{64}", name):
        for folder in (parent for parent in Path(file).absolute().parents if parent.name == "sessions"):
            with suppress(OSError):
                return b64encode((folder.parent / "blobs" / name).read_bytes()).decode()
    return None
