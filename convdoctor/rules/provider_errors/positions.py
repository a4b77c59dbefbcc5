"""Where an error points: an index into the request, or the ids that it quotes."""

from __future__ import annotations

import re
from typing import NamedTuple

from convdoctor.rules.error_text import unwrapped

_N = r"(\d{1,7})(?!\d)"
_FORMS = (
    (rf"messages\.{_N}\.member(?:\.content\.{_N})?", 1),  # Bedrock's validator; counting from 1 is inferred
    (
        rf"(?:(?<!foundin)messages|contents|(?<!use\.)input)\.{_N}(?!\.member)(?:\.(?:\w+\.)?(?:content|parts)\.{_N})?",
        0,
    ),
    (rf"(?:messages?|contents|input)\.?\[{_N}\](?:\.?\[?(?:content|parts)\]?\.?\[{_N})?", 0),
    (rf"(?<!the)(?:messages|input)(?:,|->|/){_N}(?:,(?:\w+,)?content,(?:list\S{{0,200}}?\],)?{_N})?", 0),
    (rf"messageat(?:position|index){_N}()", 0),
    (rf"functioncall[\w.:-]{{1,200}},position{_N}()", 1),  # Gemini's signatures; counting from 1 is inferred
    (rf"inthe{_N}\.contentblock()", 0),
)
"""Patterns that capture a message's and a block's index, each with the number that it counts from."""

_PREFIXED_ID = r"(?:srvtoolu|toolu|tooluse|call|rs|msg|fco?|ctco?|ws|resp|chatcmpl-tool)[_-][\w-]+"
_ID = r"[\w|-]+(?:[.:][\w|-]+)*"
_BEFORE_IDS = (
    r"(?:immediately\s+after|_result\s+blocks|response\s+messages|(?:with|following)\s+ids?|call_id)\s*:\s*"
    r"|(?:call\s+id\s+was|for\s+(?:function|custom\s+tool)\s+call(?!\s+output)|with\s+call_id|with\s+id)\s+"
    r"|tool\s+id\(|(?:duplicate|unexpected)\s+tool\s+call\s+id\s+"
)

_FIELD = re.compile(
    r"(?<![\w./-])(?:body\.|request\.|GenerateContentRequest\.)?(?:messages|input|contents)"
    r"(?:\.?\[\d*\]|\.\w+){0,12}\.([A-Za-z_]\w*)(?![\w(]|\.\w)"
)
_NOT_KEYS = frozenset({
    "py", "js", "mjs", "ts", "tsx", "go", "rs", "rb", "java", "cs", "json", "jsonl", "txt", "md", "db", "log", "csv",
    "create", "stream", "parse", "append", "map", "filter", "length", "member",
})  # fmt: skip
"""Tracebacks name files and methods in the same way."""


class Position(NamedTuple):
    position: int
    block: int | None


def position_in(error: str, near: int) -> Position | None:
    """Return the position in the last path before the offset `near`, or else in the first after it.

    A traceback may hold other paths. `error` must be squashed. `line 1 column N` is an offset into the body, and not a
    position.
    """
    found = sorted(
        ((match.start(), match, base) for form, base in _FORMS for match in re.finditer(form, error)),
        key=lambda entry: entry[0],
    )
    if not found:
        return None
    _, match, base = next((entry for entry in reversed(found) if entry[0] < near), found[0])
    return Position(max(int(match[1]) - base, 0), max(int(match[2]) - base, 0) if match[2] else None)


def field_in(text: str) -> str:
    """Return the key at the end of a path into the history. The path need not have an index."""
    found = _FIELD.search(unwrapped(text))
    return found[1] if found and found[1] not in _NOT_KEYS else ""


def quoted_ids(text: str) -> tuple[str, ...]:
    """Call and item ids, in their own case and order."""
    text = unwrapped(text)
    # A line break splits an id if what follows it is no ordinary word in the middle of a sentence.
    text = re.sub(r"(?<=[\w-])[ \t]*\r?\n\s{0,200}(?=[A-Za-z]{0,64}[\d_-]|[A-Za-z]{1,64}(?:[.,)]|$))", "", text)
    listed = re.findall(rf"(?:{_BEFORE_IDS})({_ID}(?:,\s*{_ID})*)", text, re.IGNORECASE)
    ids = [name for names in listed for name in re.split(r",\s*", names) if re.search(r"\d", name)]
    for name in re.findall(_PREFIXED_ID, text):
        if re.search(r"[\dA-Z]", name) and not any(name in longer for longer in ids):
            ids.append(name)
    return tuple(dict.fromkeys(name for name in ids if not name.startswith(("param:", "type:", "code:"))))
