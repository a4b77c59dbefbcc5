"""How large a request is, from sizes that are already known. No tokenizer is run."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Kind, Part
from convdoctor.rules.attachments import images
from convdoctor.rules.remembering import once_per_conversation

CHARACTERS_PER_TOKEN = 4
"""This holds for English prose. Code, JSON and other scripts take more tokens, so the estimate is on the low side."""
_MEDIA_TOKENS = 1500
"""About what one image at full useful size, or one page, costs."""
_PIXELS_PER_TOKEN = 750
"""From Anthropic's vision guide."""

_WRITTEN: tuple[Kind, ...] = ("text", "call", "result", "server_call", "server_result")
IN_REQUEST: tuple[Kind, ...] = (*_WRITTEN, *MEDIA, "reasoning")
"""The kinds of part whose size `request_bytes` counts."""


def size_of(parts: Sequence[Part]) -> int:
    return sum([part.size for part in parts])


@once_per_conversation
def _size_by_kind(conversation: Conversation) -> dict[Kind, int]:
    return {kind: size_of(conversation.parts(kind)) for kind in conversation.kinds}


def characters(conversation: Conversation) -> int:
    """Count the characters, without reasoning, since providers drop most of that before they count."""
    return sum(size for kind, size in _size_by_kind(conversation).items() if kind in _WRITTEN)


def tokens(conversation: Conversation) -> int:
    media = [part for kind in MEDIA for part in conversation.parts(kind)]
    return characters(conversation) // CHARACTERS_PER_TOKEN + tokens_of(conversation, media)


def tokens_of(conversation: Conversation, parts: Sequence[Part]) -> int:
    written = size_of([part for part in parts if part.kind in _WRITTEN])
    return written // CHARACTERS_PER_TOKEN + sum(_media_tokens(conversation, p) for p in parts if p.kind in MEDIA)


def _media_tokens(conversation: Conversation, part: Part) -> int:
    facts = images(conversation).get(part)
    return min(_MEDIA_TOKENS, facts.width * facts.height // _PIXELS_PER_TOKEN + 1) if facts else _MEDIA_TOKENS


def request_bytes(conversation: Conversation) -> int:
    return sum(size for kind, size in _size_by_kind(conversation).items() if kind in IN_REQUEST)
