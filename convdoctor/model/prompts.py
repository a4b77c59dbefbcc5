"""Telling what a person typed from what agents put into user messages."""

from __future__ import annotations

import re

_OPENINGS = (
    "[Request interrupted",
    "Caveat: The messages below",
    "# AGENTS.md instructions",
    "[Output of ",
    "The convdoctor plugin sent",
)
_TAGGED = re.compile(r"<([a-z][\w]*[-_ ][\w -]*)(?: [^>]*)?>")


def is_boilerplate(text: str) -> bool:
    """Tell whether an agent wrote this text. Agents wrap theirs in tags such as `<system-reminder>`."""
    start = text[:200].lstrip()
    return start.startswith(_OPENINGS) or bool(start[:1] == "<" and _TAGGED.match(start) and text.rstrip()[-1:] == ">")
