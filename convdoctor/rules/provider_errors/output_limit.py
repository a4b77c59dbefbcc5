"""Recognising a context overflow that is caused by the request's `max_tokens`, not by the history."""

from __future__ import annotations

import re

_LIMIT = r"context(?:length|size|window)(?:is|of)(?:only)?(?P<limit>\d+)"
_FORMS = (
    rf"{_LIMIT}.{{0,120}}?\((?P<input>\d+)(?:in(?:the|your)|oftextinput)(?:[^)]{{0,40}}?(?P<more>\d+)(?:oftool|inthefunc))?",
    rf"{_LIMIT}.{{0,120}}?(?:has|contains|atleast)(?P<input>\d+)inputtokens",
    rf"{_LIMIT}.{{0,120}}?(?P<input>\d+)tokensfromtheinput",
    r"(?P<input>\d+)\+\d+>(?P<limit>\d+)",
)
_MENTIONS_OUTPUT = r"max_(completion_|output_|new_)?tokens|(in|for)the(completion|output)|outputtokens"
_LEAST_ROOM = 16_000
"""The fewest tokens to leave for output.

With less, or under a tenth of a small context, a lower limit would not last.
"""


def blames_output_limit(error: str) -> bool:
    """Tell whether the limit on output causes the overflow. `error` must be squashed."""
    error = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", error)
    found = next(filter(None, (re.search(form, error) for form in _FORMS)), None)
    if not found or not re.search(_MENTIONS_OUTPUT, error):
        return False
    counts = {name: int(digits[:12]) for name, digits in found.groupdict("0").items()}
    return counts["limit"] - counts["input"] - counts.get("more", 0) >= min(_LEAST_ROOM, counts["limit"] // 10)
