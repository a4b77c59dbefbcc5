"""How large a request is, from sizes that are already known. No tokenizer is run."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Kind, Part

CHARACTERS_PER_TOKEN = 4
"""True of English prose. Code, JSON and other scripts take more tokens, so the estimate errs low."""
MEDIA_TOKENS = 1500
"""About what one image at full useful size, or one page, costs."""

_WRITTEN: tuple[Kind, ...] = ("text", "call", "result", "server_call", "server_result")


def size_of(parts: Sequence[Part]) -> int:
    return sum([part.size for part in parts])


def characters(conversation: Conversation) -> int:
    """Reasoning is left out: providers drop most of it before counting."""
    return sum(size_of(conversation.parts(kind)) for kind in _WRITTEN)


def tokens(conversation: Conversation) -> int:
    media = sum(len(conversation.parts(kind)) for kind in MEDIA)
    return characters(conversation) // CHARACTERS_PER_TOKEN + media * MEDIA_TOKENS


def request_bytes(conversation: Conversation) -> int:
    return characters(conversation) + sum(size_of(conversation.parts(kind)) for kind in (*MEDIA, "reasoning"))
