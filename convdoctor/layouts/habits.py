"""What an unknown program evidently does to its stored messages before it sends them.

A provider would reject each of these things. If a reply follows one, the program must mend it, so it is no fault.
Each step returns the list that it was given if it has nothing to change.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from convdoctor.dialects import DIALECTS
from convdoctor.formats.thread_keys import Fields
from convdoctor.formats.understanding import SENT_KEYS, before_last_reply
from convdoctor.layouts.replies import is_marked_failed
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json
from convdoctor.model.window import preamble_length


def apply_habits(conversation: Conversation, fields: Sequence[Fields], error: str | None) -> None:
    """Mend the messages as the program does.

    `fields` holds what is stored with each message. A key that the provider's `error` names is not dropped.
    """
    stored = conversation.messages
    if not before_last_reply(stored):
        return
    sent = stored
    if conversation.dialect != "responses":
        sent = _without_own_keys(sent, set(re.findall(r"\w+", error)) if error else set())
    sent = _with_arguments_as_text(sent)
    if conversation.dialect == "anthropic":
        sent = _without_unsigned_thinking(sent)
    if sent is not stored and (reply := conversation.behaviour.last_accepted_reply):
        conversation.behaviour.last_accepted_reply = sent[stored.index(reply)]
    sent = _without_failed_turns(sent, fields)
    if sent is not stored:
        conversation.messages = sent
        conversation.unhealed = conversation.unhealed or stored
    _lift_system_prompt(conversation)


def _without_own_keys(messages: list[Message], named_in_error: set[str]) -> list[Message]:
    """Drop the keys that no provider takes, and the empty keys that a fixed schema gives every message."""
    accepted = [message.extra for message in before_last_reply(messages) if message.extra]
    names = set().union(*accepted)
    own = names - SENT_KEYS - named_in_error
    empty = {name for name in names - own if any(extra.get(name, True) in (None, []) for extra in accepted)}
    if not own and not empty:
        return messages

    def sent_keys(extra: Mapping[str, Json]) -> dict[str, Json] | None:
        return {key: value for key, value in extra.items() if key not in own and (value or key not in empty)} or None

    sent = []
    for message in messages:
        extra = sent_keys(message.extra) if message.extra and not own.issuperset(message.extra) else None
        sent.append(Message(message.role, message.parts, message.slots, message.form, extra, message.time))
    return sent


def _with_arguments_as_text(messages: list[Message]) -> list[Message]:
    """Treat arguments as JSON text if every call stores them as an object, and a reply has followed one."""
    if not any(_calls_with_json_text(before_last_reply(messages))):
        return messages
    if not all(isinstance(call.content, dict) for call in _calls_with_json_text(messages)):
        return messages
    return [message.with_parts(list(map(_as_value, message.parts))) for message in messages]


def _calls_with_json_text(messages: Sequence[Message]) -> Iterator[Part]:
    return (part for message in messages for part in message.parts if "json_text" in part.fields)


def _as_value(part: Part) -> Part:
    if "json_text" not in part.fields:
        return part
    return part.sent_as(fields={"content" if name == "json_text" else name: at for name, at in part.fields.items()})


def _without_unsigned_thinking(messages: list[Message]) -> list[Message]:
    """Drop the thinking if none of it has a signature. The program then keeps it only for display."""
    if any(part.kind == "reasoning" and part.signature for message in messages for part in message.parts):
        return messages
    if not any(part.kind == "reasoning" for message in before_last_reply(messages) for part in message.parts):
        return messages
    kept = [[part for part in message.parts if part.kind != "reasoning"] or message.parts for message in messages]
    if kept == [message.parts for message in messages]:
        return messages
    return [message.with_parts(parts) for message, parts in zip(messages, kept, strict=True)]


def _without_failed_turns(messages: list[Message], fields: Sequence[Fields]) -> list[Message]:
    blank = [index for index, message in enumerate(messages) if not message.parts or message.parts[0].blank]
    failed = {messages[index] for index in blank if _is_failed_turn(messages[index], fields[index])}
    if not failed or failed.isdisjoint(before_last_reply(messages)):
        return messages
    return [message for message in messages if message not in failed]


def _is_failed_turn(message: Message, own: Fields) -> bool:
    is_empty = message.role == "assistant" and all(part.kind == "text" and part.blank for part in message.parts)
    return is_empty and is_marked_failed(own)


def _lift_system_prompt(conversation: Conversation) -> None:
    """Move the opening system messages to the settings, in a dialect that takes them outside the messages."""
    messages = conversation.messages
    if start := preamble_length(messages):
        text = "\n\n".join(message.text for message in messages[:start])
        if system := DIALECTS[conversation.dialect].system_settings(text):
            conversation.settings = {**system, **conversation.settings}
            conversation.messages = messages[start:]
            if conversation.unhealed:
                conversation.unhealed = conversation.unhealed[start:]
