"""An image's type, size and integrity, read from its header and trailer. Pixels are decoded only if those fail."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from convdoctor.media.encoding import Blob, Spelling, standardised

COMMON_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
"""The types that every provider which takes images accepts."""

USEFUL_EDGE = 1568
"""Pixels on the long edge. Anthropic scales anything larger down to this before the model sees it."""

# Not `PIL.Image.open`: it costs a scan 40 ms to import, and 2 to 5 ms an image to decode the base64, against 0.2 to 1.
_SIGNATURES = (
    (rb"\x89PNG\r\n\x1a\n", "image/png"),
    (rb"\xff\xd8\xff", "image/jpeg"),
    (rb"GIF8[79]a", "image/gif"),
    (rb"RIFF....WEBP", "image/webp"),
    (rb"BM....\0\0\0\0", "image/bmp"),
    (rb"II\*\0|MM\0\*", "image/tiff"),
    (rb"\x00\x00\x01\x00", "image/x-icon"),
    (rb"....ftypavi[fs]", "image/avif"),
    (rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", "image/heic"),
    (rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?(<!DOCTYPE svg|<svg)", "image/svg+xml"),
)
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 4096


class ImageFacts(NamedTuple):
    media_type: str | None = None
    """The real type of the bytes, whatever was declared."""
    width: int = 0
    height: int = 0
    """The width and the height are both 0 if they are not known."""
    flaw: str | None = None
    """Why no provider could read it. It completes "this image …"."""
    spelling: Spelling = "standard"

    @property
    def edge(self) -> int:
        return max(self.width, self.height)


def inspect_image(base64: str) -> ImageFacts:
    text, spelling = standardised(base64)
    if not text:
        return ImageFacts(flaw="is not valid base64" if spelling == "invalid" else "is empty", spelling=spelling)
    blob = Blob(text)
    head = blob.read(0, 512)
    media_type = next((name for pattern, name in _SIGNATURES if re.match(pattern, head, re.DOTALL)), None)
    if media_type is None:
        return ImageFacts(flaw=f"holds {_described(head)}, not a picture", spelling=spelling)
    if media_type not in COMMON_TYPES:
        return ImageFacts(media_type, spelling=spelling)
    try:
        width, height = _dimensions(media_type, head, blob)
    except struct.error:
        width = height = 0
    flaw = None
    if not (width and height and _ends_properly(media_type, head, blob)):
        # Phones append their own data behind the picture, so an odd ending proves nothing.
        from convdoctor.media.pixels import is_broken

        flaw = "is cut off or damaged" if is_broken(blob.whole()) else None
    return ImageFacts(media_type, width, height, flaw, spelling)


def _described(head: bytes) -> str:
    start = head.lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        return "a web page"
    if start.startswith(b"%pdf-"):
        return "a PDF"
    return "text" if head.isascii() and b"\0" not in head else "unknown data"


def _dimensions(media_type: str, head: bytes, blob: Blob) -> tuple[int, ...]:
    if media_type == "image/png":
        return struct.unpack_from(">II", head, 16) if head[12:16] == b"IHDR" else (0, 0)
    if media_type == "image/gif":
        return struct.unpack_from("<HH", head, 6)
    return _webp_dimensions(head) if media_type == "image/webp" else _jpeg_dimensions(blob)


def _webp_dimensions(head: bytes) -> tuple[int, ...]:
    if head[12:16] == b"VP8X":
        return tuple(int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", head, 24))
    if head[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", head, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", head, 26)) if head[12:16] == b"VP8 " else (0, 0)


def _jpeg_dimensions(blob: Blob) -> tuple[int, int]:
    """Read the size, skipping from segment to segment. A colour profile or thumbnail can put it far into the file."""
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        lead, marker, length, height, width = struct.unpack(">BBHxHH", blob.read(offset, 9))
        if lead != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            return width, height
        offset += 1 if marker == 0xFF else 2 + length
    return 0, 0


def _ends_properly(media_type: str, head: bytes, blob: Blob) -> bool:
    if media_type == "image/webp":
        return int.from_bytes(head[4:8], "little") + 8 <= blob.size
    endings = {"image/png": b"IEND\xaeB`\x82", "image/jpeg": b"\xff\xd9", "image/gif": b"\0;"}
    return blob.tail(8).endswith(endings[media_type])
