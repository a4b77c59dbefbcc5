"""Building the edit that puts results directly after their calls."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Answer
from convdoctor.model.messages import Part
from convdoctor.model.pairing import Exchange

LENIENT_TEMPLATES = ("self-hosted+qwen", "self-hosted+gemma4", "self-hosted+llama3.1")
"""Chat templates that were run and seen to render any sequence of calls and results."""


def answer(conversation: Conversation, exchange: Exchange, results: Sequence[tuple[Part, Part | str]]) -> Answer:
    messages = conversation.messages
    following = (message for message in messages[exchange.end + 1 : exchange.end + 4] if message.role != "system")
    stored = exchange.last_result if exchange.last_result and exchange.last_result.slot else None
    return Answer(results, stored or messages[exchange.end], next(following, None))
