"""Cutting a history to its latest messages without separating calls from their results."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from convdoctor.model.messages import Message

INSTRUCTION_ROLES = ("system", "developer")


def preamble_length(messages: Sequence[Message]) -> int:
    """Count the system messages that lead the history. Hosts put these in front of whatever they keep."""
    return next((i for i, message in enumerate(messages) if message.role not in INSTRUCTION_ROLES), len(messages))


def cut_index(messages: Sequence[Message], keep: int) -> int:
    """Return the index of the first message behind the preamble that is among the last `keep`."""
    return max(preamble_length(messages), len(messages) - max(keep, 0))


def whole_exchanges_from(messages: Sequence[Message], start: int) -> int:
    """Return the first index from `start` on at which no later result has lost its call."""
    call_at: dict[str, int] = {}
    for index, message in enumerate(messages):
        for part in message.parts:
            if part.kind == "call":
                call_at[part.id] = index
            elif part.kind == "result" and index >= start > call_at.get(part.id, -1 if index == start else index):
                start = index + 1
    return start


def last_exchange(messages: Sequence[Message]) -> list[int]:
    """Return the indexes of the last reply with its results, and of the question that led to it."""
    first, start = preamble_length(messages), len(messages)
    awaited: set[str] = set()
    called = {part.id for message in messages for part in message.of("call")}
    while start > first:
        message = messages[start - 1]
        in_reply = message.role in ("assistant", "other")
        if start < len(messages) and not awaited and not in_reply:
            break
        start -= 1
        awaited.update(part.id for part in message.of("result") if part.id in called)
        awaited.difference_update(part.id for part in message.of("call"))
    asked = (i for i in reversed(range(first, start)) if messages[i].role == "user" and not messages[i].of("result"))
    return [*islice(asked, 1), *range(start, len(messages))]
