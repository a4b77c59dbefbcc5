"""Blank images and PDFs that have a real one's format, measurements and flaw."""

from __future__ import annotations

import io
from functools import lru_cache

from convdoctor.media.encoding import encoded
from convdoctor.media.images import inspect_image
from convdoctor.media.pdf import inspect_pdf

_FORMATS = {f"image/{name.lower()}": name for name in ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")}
_OPENINGS = {
    "image/x-icon": b"\0\0\1\0",
    "image/avif": b"\0\0\0\x18ftypavif",
    "image/heic": b"\0\0\0\x18ftypheic",
    "image/svg+xml": b"<svg/>",
}
_SMALL_EDGE = 64
_LARGEST_EDGE = 16_000
_MOST_PIXELS = 20_000_000
_MOST_PAGES = 5000


def blank_for(base64: str, measurements: bool, length: bool) -> str:
    """Make blank media. With `measurements` it has the same pixels or pages, and with `length` as many bytes."""
    image = inspect_image(base64)
    if not base64.strip() or image.spelling == "invalid":
        return "not base64!" if base64.strip() else ""
    padding = len(base64) * 3 // 4 if length else 0
    if image.media_type in _FORMATS:
        edges = (min(edge or _SMALL_EDGE, _LARGEST_EDGE if measurements else _SMALL_EDGE) for edge in image[1:3])
        data = _image(_FORMATS[image.media_type], *edges)
        data = data[:40] if image.flaw else data.ljust(padding, b"\0")
    elif image.media_type:
        data = _OPENINGS[image.media_type].ljust(padding, b" ")
    elif (pdf := inspect_pdf(base64)).flaw in (None, "is cut off", "has a header but no content"):
        data = _pdf(min(pdf.pages or 1, _MOST_PAGES) if measurements else 1, pdf.encrypted)
        data = data[:60] if pdf.flaw else data.ljust(padding, b"\n")
    else:
        data = b"bytes".ljust(padding, b"x")
    if image.spelling == "standard":
        return encoded(data)
    return f"data:;base64,{encoded(data)}" if base64.startswith("data:") else f"{encoded(data)}\n"


@lru_cache(maxsize=32)
def _image(format: str, width: int, height: int) -> bytes:
    from PIL import Image

    short = _MOST_PIXELS // max(width, height)
    size = (width, min(height, short)) if width > height else (min(width, short), height)
    Image.new("1" if format == "PNG" else "L", size).save(saved := io.BytesIO(), format)
    return saved.getvalue()


def _pdf(pages: int, encrypted: bool) -> bytes:
    kids = " ".join(f"{number} 0 R" for number in range(3, pages + 3))
    objects = ["/Type/Catalog/Pages 2 0 R", f"/Type/Pages/Count {pages}/Kids[{kids}]"]
    objects += ["/Type/Page/Parent 2 0 R/MediaBox[0 0 72 72]"] * pages
    body = "".join(f"{number} 0 obj<<{keys}>>endobj\n" for number, keys in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{'/Encrypt<<>>' * encrypted}>>\n%%EOF\n".encode()
