"""Building the edit that puts results directly after their calls."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Answer
from convdoctor.model.messages import Part
from convdoctor.model.pairing import Exchange

UNKNOWN_OUTCOME = "No result was recorded for this tool call. It may or may not have run; its outcome is unknown."
ADD_STAND_IN = "add an error result which says that the outcome is unknown"

LENIENT_TEMPLATES = ("self-hosted+qwen", "self-hosted+gemma4", "self-hosted+llama3.1")
"""Chat templates that were run and seen to render any sequence of calls and results."""


def takes_a_stand_in(call: Part) -> bool:
    """Tell whether an error result can be written for the call. Two built-in tools of the Responses API allow none."""
    return bool(call.path) or "name" in call.fields or call.name not in ("computer_call", "local_shell_call")


def answer(conversation: Conversation, exchange: Exchange, results: Sequence[tuple[Part, Part | str]]) -> Answer:
    messages = conversation.messages
    following = (message for message in messages[exchange.end + 1 : exchange.end + 4] if message.role != "system")
    stored = exchange.last_result if exchange.last_result and exchange.last_result.slot else None
    return Answer(results, stored or messages[exchange.end], next(following, None))
