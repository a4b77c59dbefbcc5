"""Decoding and shrinking with Pillow. Import this where it is used: Pillow is slow to load."""

from __future__ import annotations

import hashlib
import io
import threading
import warnings
from collections import OrderedDict

from PIL import Image, ImageOps, JpegImagePlugin

from convdoctor.errors import Declined
from convdoctor.media.encoding import Blob, encoded, standardised

MAX_PIXELS = 128_000_000
"""No larger image is decoded, which bounds memory at about 1 GB. A JPEG counts at the reduced scale it is read at."""

# Named, so that stored bytes never reach the decoders that run other programs.
_FORMATS = ("PNG", "GIF", "WEBP", "BMP", "TIFF", "ICO", "AVIF")
_SMALLEST_EDGE = 64

# A healed request brings the same image on every turn. Not `lru_cache`, which would hold each original as its key.
_CACHE_CHARACTERS = 32_000_000
_cache: OrderedDict[tuple[bytes, int, int], tuple[str, str]] = OrderedDict()
_cache_lock = threading.Lock()


class _TooManyPixels(Declined):
    def __init__(self) -> None:
        super().__init__(f"the image has more than the {MAX_PIXELS:,} pixels that convdoctor decodes")


def is_broken(data: bytes) -> bool:
    """Tell whether the image fails to decode. One that is too large to decode is not called broken."""
    try:
        _decoded(data, _SMALLEST_EDGE)
    except Declined as reason:
        return not isinstance(reason, _TooManyPixels)
    return False


def shrunk(base64: str, edge: int, max_length: int = 2_000_000) -> tuple[str, str]:
    """Return the media type and base64 of an upright copy within `edge` pixels and `max_length` characters.

    Photos become JPEG. Anything else becomes PNG if that fits, which keeps small print legible. Raises `Declined`.
    """
    key = (hashlib.sha256(base64.encode("utf-8", "replace")).digest(), edge, max_length)
    with _cache_lock:
        result = _cache.get(key)
    result = result or _shrink(base64, edge, max_length)
    with _cache_lock:
        _cache[key] = result
        _cache.move_to_end(key)
        while sum(len(text) for _, text in _cache.values()) > _CACHE_CHARACTERS:
            _cache.popitem(last=False)
    return result


def _shrink(base64: str, edge: int, max_length: int) -> tuple[str, str]:
    image, was_jpeg = _decoded(Blob(standardised(base64)[0]).whole(), edge)
    while True:
        # Not `thumbnail`, which since Pillow 13 rounds the short side of a thin image down to no pixels at all.
        image = image.resize(_size_within(image, edge), Image.Resampling.LANCZOS, reducing_gap=2.0)
        for kind in ("jpeg",) if was_jpeg else ("png", "jpeg"):
            if len(text := encoded(_saved(image, kind))) <= max_length:
                return f"image/{kind}", text
        edge = max(image.size) * 3 // 4
        if edge < _SMALLEST_EDGE:
            raise Declined("the image cannot be made small enough")


def _size_within(image: Image.Image, edge: int) -> tuple[int, int]:
    scale = min(1.0, edge / max(image.size))
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _decoded(data: bytes, edge: int) -> tuple[Image.Image, bool]:
    is_jpeg = data.startswith(b"\xff\xd8\xff")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = _opened(data, is_jpeg, edge)
            if image.width * image.height > MAX_PIXELS:
                raise _TooManyPixels
            image.load()
            return _in_plain_mode(_upright(image)), is_jpeg
    except Image.DecompressionBombError:
        raise _TooManyPixels from None
    except Declined:
        raise
    except Exception as error:  # Pillow's decoders raise nearly anything on damaged data
        raise Declined("the image cannot be decoded") from error


def _opened(data: bytes, is_jpeg: bool, edge: int) -> Image.Image:
    if not is_jpeg:
        Image.init()
        return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    # Not through `Image.open`, which refuses a 200-megapixel photo before its scale can be reduced.
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    image.draft(None, _size_within(image, edge))
    return image


def _upright(image: Image.Image) -> Image.Image:
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except Exception:  # damaged metadata is no reason to lose the picture
        return image
    return image


def _in_plain_mode(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        return image.convert("I").point(lambda level: level * (1 / 256)).convert("L")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _saved(image: Image.Image, kind: str) -> bytes:
    if kind == "jpeg" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    output = io.BytesIO()
    image.save(output, kind, quality=85, icc_profile=None)
    return output.getvalue()
