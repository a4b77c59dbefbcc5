"""Getting the layout that the options name."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from convdoctor.errors import UsageError
from convdoctor.layouts.model import Layout
from convdoctor.layouts.parsing import parse_layout
from convdoctor.options import Options

_LARGEST = 1 << 20
_parsed = lru_cache(maxsize=16)(parse_layout)


def given_layout(options: Options) -> Layout:
    if options.layout_text:
        return _parsed(options.layout_text, "the layout in the journal")
    name = str(options.layout)
    try:
        with Path(name).open("rb") as file:
            raw = file.read(_LARGEST + 1)
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        advice = "`convdoctor layout STORE` prints one to start from."
        raise UsageError(name, f"this layout cannot be read: {error.strerror}", advice) from None
    except UnicodeError:
        raise UsageError(name, "this layout is not UTF-8 text", "Give --layout a TOML file.") from None
    if len(raw) > _LARGEST:
        raise UsageError(name, "is too large to be a layout", "Give --layout a TOML file, and then the store.")
    return _parsed(text, name)
