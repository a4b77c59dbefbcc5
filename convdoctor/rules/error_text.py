"""Normalising an error's text, which gateways, logs, terminals and the clipboard escape and wrap."""

from __future__ import annotations

import re

_LONGEST = 20_000
_ENTITIES = {"quot": '"', "#34": '"', "apos": "'", "#39": "'", "#x27": "'", "lt": "<", "gt": ">", "amp": "&"}


def unwrapped(text: str) -> str:
    """Return the error without escapes, quotes, colours, frames and log prefixes. Case and line breaks stay."""
    if len(text) > _LONGEST:  # a traceback ends with the error, and a dump of the request starts with it
        text = f"{text[: _LONGEST // 2]}\n{text[-_LONGEST // 2 :]}"
    text = re.sub(r"\\+", r"\\", text)
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text)
    text = re.sub(f"&({'|'.join(_ENTITIES)});", lambda found: _ENTITIES[found[1]], text)
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\u200b\ufeff]", "", text)
    text = re.sub(r"\\[nr]", "\n", text).replace("\\t", " ")
    text = re.sub(r"(?m)^[ \t]*(\[?\d{4}-\d\d-\d\d[ T][\d:.,]{8,18}Z?\]?|[>|](?= )|⎿)", "", text)
    return re.sub(r"""[\\'"`‘’“”\u2500-\u259f]|\*\*""", "", text)


def squashed(text: str) -> str:
    """Reduce an error to lower case without whitespace, quotes or backslashes, which is what patterns are matched
    against.

    Pasted errors are wrapped in the middle of words, escaped several times and stripped of backticks. The spaces in a
    rule's patterns only make them readable, and are removed too.
    """
    return "".join(unwrapped(text).split()).lower()
