"""The keys at the start of a JSON file, which may be cut off anywhere."""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(rb'"((?:[^"\\]++|\\.)*+)(?:"(\s*:)?|\\?\Z)|[{}]', re.DOTALL)
_DEEPEST = 8


def opening_keys(head: bytes) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield the path of each key, with the offset after its colon. Lists add nothing to a path."""
    if not head.lstrip().startswith((b"{", b"[")):
        return
    path: list[str] = []
    for token in _TOKEN.finditer(head):
        if token[0] == b"{":
            path.append("")
        elif token[0] == b"}":
            del path[-1:]
        elif token[2] and 0 < len(path) <= _DEEPEST:
            path[-1] = token[1].decode("utf-8", "replace")
            yield tuple(path), token.end()
