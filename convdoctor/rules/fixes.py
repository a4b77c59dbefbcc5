"""Fixes and phrases that several rules share."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import CALL_AS_TEXT, RESULT_AS_TEXT, AsText, Drop, Edit, Fix, Insert, Move, Set
from convdoctor.model.messages import MEDIA, Message, Part


def quoted(text: str, length: int = 60) -> str:
    """Quote stored text for a finding's message, cut to a readable length."""
    return f'"{text if len(text) <= length else text[: length - 1] + "…"}"'


def call_named(call: Part) -> str:
    return (
        f"call {quoted(call.id)} to {quoted(call.shown_name)}" if call.id else f"the call to {quoted(call.shown_name)}"
    )


def take_out(conversation: Conversation, subject: Part | Message) -> Fix:
    """Make the fix that quarantines a part or a message, with the other half of each call and result in it."""
    parts = subject.parts if isinstance(subject, Message) else [subject]
    partners = [other for part in parts if (other := conversation.uncut.pairing.partner(part)) and other not in parts]
    partners = [partner for partner in partners if partner.slot]
    what = "it" if not partners else "it and its result" if partners[0].kind == "result" else "it and its call"
    return Fix(f"move {what} to the quarantine", [Drop(subject), *map(Drop, partners)])


def call_as_text(call: Part) -> AsText:
    return AsText(call, f"{CALL_AS_TEXT} {call.shown_name} with: {call.text}]")


def fenced(output: str) -> str:
    """Quote a tool's output on lines of its own, so that it does not read as what the user asks for."""
    if not output.strip():
        return ""
    longest = max(map(len, re.findall("`{3,}", output)), default=2)
    fence = "`" * (longest + 1)
    return f"\n{fence}\n{output}\n{fence}"


def result_as_text(conversation: Conversation, result: Part, why: str = "") -> list[Edit]:
    """Turn a result into user text. Its media follows, in the same record if the format allows that."""
    call = conversation.pairing.call_of.get(result)
    name = call.shown_name if call else result.name
    origin = f"the tool {name}" if name else f"tool call {result.id}" if result.id else "a tool"
    outcome = ", which failed" if result.failed else ""
    text = f"{RESULT_AS_TEXT} {origin}{outcome}{why}]{fenced(result.text)}"
    media = [child for child in result.children if child.kind in MEDIA]
    if result.slot and result.slot.shape.media_joins_text:
        return [AsText(result, text), *(Move(child, result, before=False) for child in media)]
    if not media or conversation.position(result) is None:
        return [AsText(result, text)]
    return [AsText(result, text), Insert(conversation.message_of(result), "user", media)]


def unused_id(call: Part, taken: set[str]) -> str:
    """Make a new id for a call, and add it to `taken`. Every provider accepts nine letters and digits.

    The id depends on the call alone, so it stays the same as the history grows or is trimmed. Calls that are equal in
    id, name and arguments are numbered in order.
    """
    from hashlib import sha256

    seed = sha256(f"{call.id}\0{call.name}\0{call.text}".encode("utf-8", "replace")).digest()

    def candidate(number: int) -> str:
        return "c" + sha256(b"%b%d" % (seed, number)).hexdigest()[:8]

    free = 0
    while candidate(free) in taken:  # doubling, then bisection: a looping agent makes thousands of equal calls
        free = 2 * free + 1
    new = candidate(bisect_left(range(free), True, key=lambda number: candidate(number) not in taken))
    taken.add(new)
    return new


def with_new_id(conversation: Conversation, call: Part, taken: set[str]) -> list[Edit]:
    """Return edits that give a call and its results an id which is not in `taken`."""
    new = unused_id(call, taken)
    return [Set(part, "id", new) for part in (call, *conversation.pairing.results(call))]


def exchanges_as_text(conversation: Conversation, calls: Iterable[Part]) -> list[Edit]:
    """Return the calls and their stored results, as text."""
    edits: list[Edit] = []
    for call in calls:
        edits.append(call_as_text(call))
        for result in conversation.pairing.results(call):
            edits += result_as_text(conversation, result)
    return edits


def flattening(conversation: Conversation, calls: Sequence[Part]) -> Fix:
    """Make a fix that turns calls and their results into text. It adds, moves and deletes no record."""
    what = "the call and its result" if len(calls) == 1 else "the calls and their results"
    return Fix(f"turn {what} into text", partial(exchanges_as_text, conversation, calls))


def every_part(conversation: Conversation) -> Iterator[Part]:
    """Yield every part in order, including those inside tool results."""
    for message in conversation.messages:
        for part in message.parts:
            yield part
            yield from part.children


def stored_as_sent(conversation: Conversation, subject: Part | Message) -> bool:
    """Tell whether it is stored in the dialect that is sent, so that it reaches the provider unchanged."""
    slots = subject.slots if isinstance(subject, Message) else [subject.slot]
    return bool(slots) and all(slot is not None and slot.shape.name == conversation.dialect for slot in slots)


def is_in_memory(subject: Part | Message) -> bool:
    """Tell whether it was passed to the library as a Python value, and is in no store."""
    location = subject.locate()
    return location is not None and location.file is None and location.table is None


def message_at(conversation: Conversation, position: int | None) -> Message | None:
    """Return the message at the index that a provider's error gives, if there is one."""
    messages = conversation.messages
    return messages[position] if position is not None and 0 <= position < len(messages) else None
