"""Comparing the request that a layout gives with one that the program really sent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import NamedTuple

from convdoctor.errors import ConvdoctorError, NotUnderstood, UnrecognisedStore
from convdoctor.layouts.healing import HEALING_STEPS
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.numbers import to_text
from convdoctor.model.window import preamble_length
from convdoctor.options import ExactId, Options
from convdoctor.reading.conversations import each_conversation, one_conversation
from convdoctor.reading.discovery import find_stores
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads


class Said(NamedTuple):
    """What a provider can tell of a message. Keys and spacing that mean nothing are left out."""

    role: str
    parts: tuple[str, ...]


class Mismatch(NamedTuple):
    stored: Sequence[tuple[Said, Message]]
    sent: Sequence[tuple[Said, Message]]


@dataclass
class Comparison:
    conversation: str
    equal: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    stored_earlier: int = 0
    """The number of messages in the store before those that the request has."""
    stored_later: int = 0
    sent_later: int = 0
    sent: int = 0
    heals: list[str] = field(default_factory=list)
    """The healing steps that make the layout's request more like the real one."""
    other_dialect: str | None = None
    """The request's dialect, if a scan through the layout would assume another."""


def compare(view: View, store: str, request_file: str, options: Options) -> Comparison:
    """Compare the request with the conversation that is most like it."""
    try:
        request = one_conversation(view, request_file, Options(host="request")).conversation
    except UnrecognisedStore:
        advice = "Give --against a request body as JSON, such as one that --save-rejected has saved."
        raise UnrecognisedStore(shown(request_file), "is not a request", advice) from None
    sent = _said_in(request.messages)
    wanted = {part for said, _ in sent for part in said.parts}
    search = find_stores(view, [store], replace(options, dialect=request.dialect))
    if search.failures and not search.stores:
        raise search.failures[0]
    best, most = None, -1
    try:
        for _, conversation in each_conversation(view, search):
            stored = _said_in(conversation.messages)
            shared = len(wanted.intersection(part for said, _ in stored for part in said.parts))
            if shared > most:
                best, most = conversation, shared
    except NotUnderstood:
        if 2 * most <= len(wanted):  # The request probably belongs to a conversation that was refused.
            raise
    if best is None or not (most or options.conversation):
        cause = f"has no conversation that shares a message with {request_file}"
        raise UnrecognisedStore(shown(store), cause, "To compare them all the same, name one with --conversation.")
    comparison = _compared(best.id, _said_in(best.messages), sent)
    if comparison.mismatches:
        comparison.heals = _explaining_steps(best, sent)
    if options.has_layout and _dialect_assumed(view, store, options, best.id) not in (request.dialect, None):
        comparison.other_dialect = request.dialect
    return comparison


def _dialect_assumed(view: View, store: str, options: Options, id: str) -> str | None:
    with suppress(ConvdoctorError):
        return one_conversation(view, store, replace(options, conversation=[ExactId(id)])).conversation.dialect
    return None


def _explaining_steps(conversation: Conversation, sent: list[tuple[Said, Message]]) -> list[str]:
    names = []
    messages = conversation.messages
    first = best = _compared(conversation.id, _said_in(messages), sent)
    for name, step in HEALING_STEPS.items():
        healed = step(list(messages), conversation.dialect)
        comparison = _compared(conversation.id, _said_in(healed), sent)
        if _differing(comparison) < _differing(best):
            names.append(name)
            messages, best = healed, comparison
    # Dropping a message that was misread makes a difference smaller too, but does not explain it.
    return names if len(best.mismatches) < len(first.mismatches) else []


def _differing(comparison: Comparison) -> int:
    return sum(len(mismatch.stored) + len(mismatch.sent) for mismatch in comparison.mismatches)


def _compared(id: str, stored: list[tuple[Said, Message]], sent: list[tuple[Said, Message]]) -> Comparison:
    result = Comparison(id, sent=len(sent))
    matcher = SequenceMatcher(None, [said for said, _ in stored], [said for said, _ in sent])
    for change, start, stop, sent_start, sent_stop in matcher.get_opcodes():
        is_last = stop == len(stored) and sent_stop == len(sent)
        only_sent = sent[sent_start:sent_stop]
        if change == "equal":
            result.equal += stop - start
        elif change == "delete" and is_last:
            result.stored_later = stop - start
        elif change == "delete" and start == 0:
            result.stored_earlier = stop
        elif change == "insert" and is_last and _is_one_prompt(only_sent):
            result.sent_later = 1
        else:
            result.mismatches.append(Mismatch(stored[start:stop], only_sent))
    return result


def _is_one_prompt(messages: Sequence[tuple[Said, Message]]) -> bool:
    return len(messages) == 1 and messages[0][1].role == "user" and not messages[0][1].of("result")


def _said_in(messages: Sequence[Message]) -> list[tuple[Said, Message]]:
    """The system prompt is left out, since few stores hold it."""
    messages = messages[preamble_length(messages) :]
    return [(Said(message.role, tuple(_described(message.parts))), message) for message in messages]


def _described(parts: Sequence[Part]) -> Iterator[str]:
    """List the parts in the order that providers require, with all text as one."""
    for part in parts:
        if part.kind == "result":
            yield f"result {part.id}: {_normalised(part.text)}"
            yield from (f"[{child.kind}]" for child in part.children if child.kind in MEDIA)
        elif part.kind == "reasoning":
            yield "[reasoning]"
    if text := " ".join(word for part in parts if part.kind == "text" for word in part.text.split()):
        yield text
    for part in parts:
        if part.kind == "call":
            yield f"call {part.id}: {part.name}({_normalised(part.text)})"
        elif part.kind not in ("text", "result", "reasoning"):
            yield f"[{part.kind}]"


def _normalised(text: str) -> str:
    value = try_loads(text)
    return to_text(value) if isinstance(value, dict | list) else " ".join(text.split())
