"""Skipping ordinary Lisp forms with one regular expression. What it does not match is left to `sexp.read`.

The patterns apply to masked text, in which every quote opens or closes a string.
"""

from __future__ import annotations

import re

STRING = rb'"[^"]*+"'
BASE_STRING_OPENING = rb"#A\(\(\d++\)\s++BASE-CHAR\s++\.\s++"
KEYWORD = rb":[A-Z0-9-]++"
# Each choice opens with a character or a set, which lets the engine pass over it without trying it.
_ATOMS = (rb"[-+:0-9A-Za-z][-+./0-9A-Za-z_]*+", rb"#\\[0-9A-Za-z][-0-9A-Za-z_]*+")

# Masks are bytes that UTF-8 never holds, and as long as what they stand for, so offsets stay true.
_BACKSLASH = b"\xff\xfe"
_QUOTE = b"\xff\xfd"
_UNMASK = bytes.maketrans(b"\xfe\xfd", b'\\"')
_BASE_STRING = re.compile(rb'#A\(\((\d++)\)\s++BASE-CHAR\s++\.\s++"([^"]*+)"')


def value_pattern(depth: int) -> bytes:
    """Build a pattern for a plain atom, a string, or lists of them to this depth."""
    lists = [rb"\((?>(?:%b\s*+)*)\)" % value_pattern(depth - 1)] if depth else []
    return b"(?:%b)" % b"|".join([STRING, *lists, *_ATOMS, BASE_STRING_OPENING + STRING + rb"\)"])


def masked(data: bytes) -> bytes:
    """Mask the escapes in `data`, which must be UTF-8, so that every quote opens or closes a string."""
    return data.replace(b"\\\\", _BACKSLASH).replace(b'\\"', _QUOTE)


def string_bytes(body: bytes) -> bytes:
    """Return the text between the quotes of a masked string."""
    return body.translate(_UNMASK, b"\xff\\")


def counts_hold(text: bytes, start: int, end: int) -> bool:
    """Tell whether each `#A(…)` string in this stretch of masked text is ASCII, and as long as it says."""
    for length, body in _BASE_STRING.findall(text, start, end):
        plain = string_bytes(body)
        if b"%d" % len(plain) != length or not plain.isascii():
            return False
    return True
