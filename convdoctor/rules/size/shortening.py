"""Cutting the middle out of long content, with a mark that the model and the user can see."""

from __future__ import annotations

import json
from collections.abc import Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Set
from convdoctor.model.messages import Part
from convdoctor.model.records import Json
from convdoctor.syntax.jsontext import try_loads

SHORTEST = 2000
"""No output is cut to fewer characters than this."""
_MARK = "\n\n[… {:,} characters were cut here by convdoctor, because the request was too large …]\n\n"


def shortened(text: str, length: int) -> str:
    """Return the text without its middle. The end is kept because a command's outcome is usually in its last lines."""
    if len(text) <= length:
        return text
    kept = max(0, length - len(_MARK.format(len(text))))
    head = kept * 3 // 4
    return text[:head] + _MARK.format(len(text) - kept) + text[len(text) - (kept - head) :]


def shortening(part: Part, length: int) -> Edit:
    """Make the edit that shortens a part.

    Arguments and structured results stay objects, and keep their keys if possible.
    """
    content = part.content
    if "json_text" in part.fields:
        content = try_loads(content, default=None)
    elif isinstance(content, str):
        return Set(part, "content", shortened(content, length))
    if isinstance(content, dict):
        for share in (2, 8, 32):
            value = _with_short_strings(content, length // share)
            if len(json.dumps(value, ensure_ascii=False, default=str)) <= length:
                return Set(part, "content", value)
    if part.kind == "call":
        return Set(part, "content", {"_shortened_arguments": shortened(part.text, length // 2)})
    return Set(part, "content", shortened(part.text, length))


def _with_short_strings(value: Json, length: int, depth: int = 20) -> Json:
    if isinstance(value, dict) and depth:
        return {key: _with_short_strings(item, length, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and depth:
        return [_with_short_strings(item, length, depth - 1) for item in value]
    return shortened(value, max(length, 200)) if isinstance(value, str) else value


def long_outputs(conversation: Conversation) -> list[Part]:
    """Return the stored tool outputs that could be cut, largest first."""
    pieces = (piece for result in conversation.parts("result") for piece in result.children or (result,))
    long = [piece for piece in pieces if piece.size > SHORTEST and piece.slot and piece.kind in ("text", "result")]
    return sorted(long, key=lambda piece: -piece.size)


def common_length(outputs: Sequence[Part], saving: int) -> int | None:
    """Return the greatest length such that cutting all longer `outputs` to it saves that many characters, if there is
    one.
    """
    total = 0
    for count, output in enumerate(outputs, 1):
        total += output.size
        length = (total - saving) // count
        if length >= (outputs[count].size if count < len(outputs) else SHORTEST):
            return length
    return None
