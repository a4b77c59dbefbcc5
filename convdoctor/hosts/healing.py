"""What many hosts do to a history in memory before they send it. Each returns a new list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from convdoctor.model.messages import Message, Part
from convdoctor.model.pairing import pair


def without(messages: Sequence[Message], parts: Collection[Part]) -> list[Message]:
    """The messages less these parts, and less any message that had nothing else."""
    if not parts:
        return list(messages)
    gone = set(parts)
    kept = []
    for message in messages:
        remaining = [part for part in message.parts if part not in gone]
        if len(remaining) == len(message.parts):
            kept.append(message)
        elif remaining:
            kept.append(message.with_parts(remaining))
    return kept


def with_each_part(messages: Sequence[Message], alter: Callable[[Part], Part]) -> list[Message]:
    """The messages with `alter` applied to every part, those inside results too. Use `Part.sent_as` in it."""

    def visit(part: Part) -> Part:
        children = [visit(child) for child in part.children]
        return alter(part if children == list(part.children) else part.sent_as(children=children))

    altered = [(message, [visit(part) for part in message.parts]) for message in messages]
    return [message if parts == message.parts else message.with_parts(parts) for message, parts in altered]


def with_stub_results(messages: Sequence[Message], dialect: str, text: str, failed: bool = True) -> list[Message]:
    """Each call that has no result anywhere gets a made-up one, as a tool message behind its turn's own results.

    `dialect` is the one whose message boundaries `messages` has.
    """
    pairing = pair(messages, dialect)
    stubs: dict[int, list[Message]] = {}
    for exchange in pairing.exchanges:
        end = exchange.end
        while end + 1 < len(messages) and messages[end + 1].role == "tool":
            end += 1
        for call in exchange.calls:
            if call not in pairing.result_of:
                result = Part("result", content=text, id=call.id, name=call.name, failed=failed)
                stubs.setdefault(end, []).append(Message("tool", [result]))
    return [item for index, message in enumerate(messages) for item in (message, *stubs.get(index, ()))]
