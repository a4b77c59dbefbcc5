"""Conversions that many programs make when they hand messages to a provider. Hosts use them in `to_wire`.

Unlike healing steps, they mend no fault: they only change how the same content is laid out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import results_apart
from convdoctor.model.messages import MEDIA, Form, Message, Part


def with_results_apart(messages: Iterable[Message]) -> list[Message]:
    """Give each result a tool message of its own."""
    return [piece for message in messages for piece in results_apart(message)]


def as_string(result: Part) -> Part:
    """Return the result with its texts joined, and without its media."""
    if not result.children:
        return result
    text = "\n".join(child.text for child in result.children if child.kind == "text")
    return result.sent_as(content=text, children=())


def media_behind_results(messages: Sequence[Message], label: str) -> list[Message]:
    """Move the media of results into a user message that follows them, for an API whose results take only text."""
    sent: list[Message] = []
    for is_tool, group in groupby(messages, lambda message: message.role == "tool"):
        media: list[Part] = []
        for message in group:
            if is_tool and any(part.children for part in message.parts):
                media += [child for part in message.parts for child in part.children if child.kind in MEDIA]
                message = message.with_parts([as_string(part) for part in message.parts])
            sent.append(message)
        if media:
            sent.append(Message("user", [Part("text", content=label), *media]))
    return sent


def reasoning_text(reply: Message) -> str:
    return "\n".join(part.text for part in reply.of("reasoning"))


def chat_reply(message: Message, keeps_reasoning: bool, no_text: Form = "null") -> Message:
    """Lay out an assistant message for Chat Completions, where reasoning is a key and not a block."""
    parts = [part for part in message.parts if part.kind != "reasoning"]
    thought = reasoning_text(message)
    form: Form = "string" if any(part.kind == "text" for part in parts) else no_text
    extra = {"reasoning_content": thought} if thought or keeps_reasoning else None
    return Message("assistant", parts, message.slots, form, extra, message.time)


def as_chat_messages(messages: Iterable[Message], media_label: str) -> list[Message]:
    """Lay out messages for Chat Completions one by one, leaving out a reply that holds only reasoning."""
    converted = []
    for message in messages:
        if message.parts and message.parts == message.of("reasoning"):
            continue
        converted.append(chat_reply(message, keeps_reasoning=False) if message.role == "assistant" else message)
    return media_behind_results(converted, media_label)


def with_reasoning_content(
    messages: Sequence[Message], reasoning_of: Callable[[Message], str] = reasoning_text
) -> list[Message]:
    """Group the messages for Chat Completions, and give each reply its reasoning as `reasoning_content`."""
    thoughts = {message.slots: reasoning_of(message) for message in messages if message.role == "assistant"}
    grouped = CHAT.arrange(messages)
    for message in grouped:
        if message.role == "assistant" and (thought := thoughts.get(message.slots)):
            message.extra = {"reasoning_content": thought}
    return grouped
