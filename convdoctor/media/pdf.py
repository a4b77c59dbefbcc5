"""A PDF's integrity and page count. No content is interpreted."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from msgspec import Struct

from convdoctor.media.encoding import Blob, standardised

# Not pypdf: it costs a scan 120 ms to import, and counts 100 pages in 21 ms, against 0.8.
_MAX_INFLATED = 64 << 20
"""The most bytes of object streams that are unpacked from one file."""
_REACH = 1 << 18
"""How far from a page tree's type its other keys are looked for. Its list of pages may lie between them."""
_MAX_NODES = 2000


class PdfFacts(Struct, frozen=True):
    pages: int | None = None
    flaw: str | None = None
    """Why no provider could read it. It completes "this PDF …"."""
    encrypted: bool = False


def inspect_pdf(base64: str) -> PdfFacts:
    text, spelling = standardised(base64)
    if not text:
        return PdfFacts(flaw="is not valid base64" if spelling == "invalid" else "is empty")
    data = Blob(text).whole()
    if b"%PDF-" not in data[:1024]:
        return PdfFacts(flaw="holds something else")
    if b"endobj" not in data:
        return PdfFacts(flaw="has a header but no content")
    if b"trailer" not in data and b"%%EOF" not in data:
        return PdfFacts(flaw="is cut off")
    return PdfFacts(_pages(data), encrypted=re.search(rb"/Encrypt[\s<]", data) is not None)


def _pages(data: bytes) -> int | None:
    """Return the count at the root of the page tree.

    A file that was saved again has several roots, and the last counts.
    """
    pieces = [data, *_object_streams(data)]
    counts = [count for piece in pieces for count in _root_counts(piece)]
    if counts:
        return counts[-1]
    return sum(len(re.findall(rb"/Type\s*/Page(?![a-zA-Z])", piece)) for piece in pieces) or None


def _root_counts(data: bytes) -> Iterator[int]:
    for _, found in zip(range(_MAX_NODES), re.finditer(rb"/Type\s*/Pages(?![a-zA-Z])", data), strict=False):
        start = data.rfind(b"<<", max(0, found.start() - _REACH), found.start())
        end = data.find(b">>", found.end(), found.end() + _REACH)
        node = data[start:end] if min(start, end) >= 0 else b""
        if b"/Parent" not in node and (count := re.search(rb"/Count\s+(\d{1,9})(?!\d|\s+\d+\s+R)", node)):
            yield int(count[1])


def _object_streams(data: bytes) -> Iterator[bytes]:
    budget, end = _MAX_INFLATED, 0
    while budget > 0 and (start := data.find(b"/ObjStm", end)) >= 0:
        start = data.find(b"stream", start)
        if start < 0 or (end := data.find(b"endstream", start)) < 0:
            return
        try:
            inflated = zlib.decompressobj().decompress(data[start + len(b"stream") : end].lstrip(b"\r\n"), budget)
        except zlib.error:
            continue
        budget -= len(inflated)
        yield inflated
