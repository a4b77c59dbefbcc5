"""What a `:PRECOMPACTION` record makes the host leave out of the turns before the last user message."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.hosts.autolith.items import Item
from convdoctor.hosts.autolith.sending import item_type
from convdoctor.model.messages import Message
from convdoctor.syntax.sexp import Symbol

_LONGEST_OUTPUT = 4096
_REASONING = ("reasoning", "reasoning_content")


class Precompaction(NamedTuple):
    """The last `:PRECOMPACTION` record, which covers all that earlier ones did."""

    items_before: int
    shortens: bool
    """Releases that write `:OUTPUTS` shorten long outputs. Those that write `:CALLS` drop failed exchanges."""

    def applied(self, messages: Sequence[Message]) -> list[Message]:
        end = next((i for i in reversed(range(self.items_before)) if messages[i].role == "user"), 0)
        earlier = map(_shortened, messages[:end]) if self.shortens else _without_failures(messages[:end])
        return [*earlier, *messages[end:]]


def _shortened(message: Message) -> Message:
    result = next(iter(message.of("result")), None)
    if result is None or result.children or result.size <= _LONGEST_OUTPUT:
        return message
    text = result.text
    half = _LONGEST_OUTPUT // 2
    return message.with_parts([result.sent_as(content=f"{text[:half]}\n[...]\n{text[-half:]}")])


def _without_failures(messages: Sequence[Message]) -> list[Message]:
    calls = {part.id: message for message in messages for part in message.of("call")}
    failed = {part.id: m for m in messages for part in m.of("result") if part.id in calls and _is_error(m)}
    dropped = {*failed.values(), *(calls[call_id] for call_id in failed)}
    dropped |= _reasoning_left_alone(messages, dropped)
    return [message for message in messages if message not in dropped]


def _reasoning_left_alone(messages: Sequence[Message], dropped: set[Message]) -> set[Message]:
    """Find the reasoning items after which everything in the same response is dropped."""
    alone = set()
    has_later_item = has_kept_item = False
    for message in reversed(messages):
        if message.role in ("user", "tool"):
            has_later_item = has_kept_item = False
        elif item_type(message) not in _REASONING:
            has_later_item = True
            has_kept_item = has_kept_item or message not in dropped
        elif has_later_item and not has_kept_item:
            alone.add(message)
    return alone


def _is_error(output: Message) -> bool:
    item = output.slots[0].record
    status = item.parsed().fields.get("STATUS") if isinstance(item, Item) else None
    return status is not None and isinstance(status.value, Symbol) and status.value.name == ":ERROR"
