"""Normalising base64, and decoding a slice of it without decoding the rest."""

from __future__ import annotations

import binascii
from typing import Literal, TypeAlias

Spelling: TypeAlias = Literal["standard", "loose", "invalid"]
"""How base64 is written. `loose` can be read, but is wrapped, unpadded, URL-safe or has a `data:` prefix."""

_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def standardised(text: str) -> tuple[str, Spelling]:
    """Return the same bytes in standard base64, and how `text` spelled them. Invalid text gives an empty string."""
    if not text.isascii():
        return "", "invalid"
    if _is_standard(text.encode()):
        return text, "standard"
    bare = text.partition(",")[2] if text.startswith("data:") else text
    digits = bare.encode().translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    padded = digits + b"=" * (-len(digits) % 4)
    return (padded.decode(), "loose") if _is_standard(padded) else ("", "invalid")


def _is_standard(text: bytes) -> bool:
    rest = text.translate(None, _ALPHABET)
    return len(text) % 4 == 0 and rest in (b"", b"=", b"==") and text.endswith(rest)


def encoded(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


class Blob:
    """The bytes that standard base64 stands for. Only the part that is read is decoded."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.size = len(text) // 4 * 3 - text[-2:].count("=")

    def read(self, start: int, length: int) -> bytes:
        group, skip = divmod(start, 3)
        groups = (skip + length + 2) // 3
        return binascii.a2b_base64(self._text[group * 4 : (group + groups) * 4])[skip : skip + length]

    def tail(self, length: int) -> bytes:
        return self.read(max(0, self.size - length), length)

    def whole(self) -> bytes:
        return binascii.a2b_base64(self._text)
