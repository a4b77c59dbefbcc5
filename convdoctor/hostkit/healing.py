"""What many hosts do to a history in memory before they send it. Each returns a new list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TypeAlias

from convdoctor.model.messages import Kind, Message, Part
from convdoctor.model.numbers import to_text
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json
from convdoctor.syntax.jsontext import SURROGATE, try_loads

HealingStep: TypeAlias = Callable[[list[Message], str], list[Message]]
"""A step takes the messages and the dialect whose message boundaries they have, and returns a new list."""


def drop_orphan_results(messages: list[Message], dialect: str) -> list[Message]:
    return without(messages, pair(messages, dialect).orphans)


def drop_repeated_results(messages: list[Message], dialect: str) -> list[Message]:
    """Keep only the first result of each call."""
    return without(messages, [repeat for repeat, _ in pair(messages, dialect).repeats])


def drop_open_calls(messages: list[Message], dialect: str) -> list[Message]:
    pairing = pair(messages, dialect)
    return without(
        messages, [c for exchange in pairing.exchanges for c in exchange.calls if c not in pairing.result_of]
    )


def answer_open_calls(text: str, failed: bool = True) -> HealingStep:
    return partial(with_stub_results, text=text, failed=failed)


def drop_blank_text(messages: list[Message], dialect: str) -> list[Message]:
    """Drop blank text, and a message that has nothing else."""
    blanks = [part for message in messages for part in message.parts if part.kind == "text" and part.blank]
    return [message for message in without(messages, blanks) if message.parts]


def replace_bad_arguments(replacement: Callable[[str], Json] = lambda text: {}) -> HealingStep:
    """Make a step that replaces arguments which are not a JSON object with what `replacement` makes of their text."""

    def mended(part: Part) -> Part:
        is_text = "json_text" in part.fields
        if part.kind != "call" or isinstance(try_loads(part.content) if is_text else part.content, dict):
            return part
        return part.sent_as(content=to_text(replacement(part.text)) if is_text else replacement(part.text))

    return each_part(mended)


def each_part(alter: Callable[[Part], Part]) -> HealingStep:
    """Make a step that sends `alter(part)` for each part. Use `Part.sent_as` in `alter`."""
    return lambda messages, _: with_each_part(messages, alter)


def without(messages: Sequence[Message], parts: Collection[Part]) -> list[Message]:
    """Return the messages less these parts, and less any message that had nothing else."""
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
    """Return the messages with `alter` applied to every part, those inside results too. Use `Part.sent_as` in it."""

    def visit(part: Part) -> Part:
        children = [visit(child) for child in part.children]
        return alter(part if children == list(part.children) else part.sent_as(children=children))

    altered = [(message, [visit(part) for part in message.parts]) for message in messages]
    return [message if parts == message.parts else message.with_parts(parts) for message, parts in altered]


def map_parts(
    messages: Sequence[Message], alter: Callable[[Part], Part | None], kinds: tuple[Kind, ...] | None = None
) -> list[Message]:
    """Apply `alter` to each top-level part, or to those of these kinds.

    A part is dropped if `alter` returns None. A message that is left empty stays.
    """
    changed = {
        part: altered
        for message in messages
        for part in message.parts
        if (kinds is None or part.kind in kinds) and (altered := alter(part)) is not part
    }
    if not changed:
        return list(messages)
    mapped = []
    for message in messages:
        if not changed.keys().isdisjoint(message.parts):
            message = message.with_parts([kept for part in message.parts if (kept := changed.get(part, part))])
        mapped.append(message)
    return mapped


def with_stub_results(messages: Sequence[Message], dialect: str, text: str, failed: bool = True) -> list[Message]:
    """Make up a result for each call that has none, as a tool message after the real results of its turn.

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


def well_formed(part: Part, replacement: str = "\ufffd") -> Part:
    """Return the part with each lone surrogate in its text replaced."""
    if part.children:
        children = [well_formed(child, replacement) for child in part.children]
        return part if children == part.children else part.sent_as(children=children)
    content = part.content
    if type(content) is str and not content.isascii():
        try:
            content.encode()
        except UnicodeEncodeError:
            return part.sent_as(content=SURROGATE.sub(replacement, content))
    return part


def with_id(part: Part, id: str) -> Part:
    return part if id == part.id else part.sent_as(id=id)


def drop_unsigned_reasoning(messages: list[Message], dialect: str) -> list[Message]:
    unsigned = [part for message in messages for part in message.of("reasoning") if not part.signature]
    return without(messages, unsigned)


def move_late_results(messages: list[Message], dialect: str) -> list[Message]:
    """Move each result that is out of place directly behind its call."""
    pairing = pair(messages, dialect)
    late_results: dict[Part, Message] = {}
    for message in messages:
        for part in message.parts:
            if part in pairing.misplaced:
                late_results[pairing.call_of[part]] = message.with_parts([part], "tool")
    moved = []
    for message in without(messages, pairing.misplaced):
        moved.append(message)
        moved += [late_results[part] for part in message.parts if part in late_results]
    return moved
