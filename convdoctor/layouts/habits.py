"""What an unknown program evidently does to its stored messages before it sends them.

A provider would reject each of these things. If a reply follows one, the program must mend it, so it is no fault. In
the functions here, `earlier` holds the messages before the last reply.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.dialects import DIALECTS
from convdoctor.formats.thread_keys import Fields
from convdoctor.formats.understanding import SENT_KEYS, before_last_reply
from convdoctor.layouts.replies import is_marked_failed
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.window import preamble_length


def apply_habits(conversation: Conversation, fields: Sequence[Fields], error: str | None) -> None:
    """Mend the messages as the program does.

    `fields` holds what is stored with each message. A key that the provider's `error` names is not dropped.
    """
    stored = conversation.messages
    if not before_last_reply(stored):
        return
    if _may_need_mending(stored, fields):
        _mend(conversation, fields, error)
    _lift_system_prompt(conversation)


def _may_need_mending(messages: Sequence[Message], fields: Sequence[Fields]) -> bool:
    """Tell whether `_mend` could change anything. Most histories need not be copied."""
    for message, own in zip(messages, fields, strict=True):
        if message.extra or "status" in own or "error" in own:
            return True
        for part in message.parts if message.role == "assistant" else ():
            if part.kind == "reasoning" or (part.kind == "call" and type(part.content) is dict):
                return True
    return False


def _mend(conversation: Conversation, fields: Sequence[Fields], error: str | None) -> None:
    stored = conversation.messages
    copies = [message.with_parts(list(message.parts)) for message in stored]
    earlier = before_last_reply(copies)
    if conversation.dialect != "responses":
        _drop_own_keys(copies, earlier, set(re.findall(r"\w+", error or "")))
    _serialise_arguments(copies, earlier)
    _drop_unsigned_thinking(copies, earlier, conversation.dialect)
    sent = _without_failed_turns(copies, earlier, fields)
    if _are_alike(sent, stored):
        return
    conversation.messages = sent
    conversation.unhealed = conversation.unhealed or stored
    if reply := conversation.behaviour.last_accepted_reply:
        conversation.behaviour.last_accepted_reply = copies[stored.index(reply)]


def _are_alike(sent: Sequence[Message], stored: Sequence[Message]) -> bool:
    if len(sent) != len(stored):
        return False
    return all((a.parts, a.extra) == (b.parts, b.extra) for a, b in zip(sent, stored, strict=True))


def _without_failed_turns(
    messages: list[Message], earlier: Sequence[Message], fields: Sequence[Fields]
) -> list[Message]:
    failed = {message for message, own in zip(messages, fields, strict=True) if _is_failed_turn(message, own)}
    if failed.isdisjoint(earlier):
        return messages
    return [message for message in messages if message not in failed]


def _drop_own_keys(messages: Sequence[Message], earlier: Sequence[Message], named_in_error: set[str]) -> None:
    """Drop the keys that no provider takes, and the empty keys that a fixed schema gives every message."""
    accepted = [item for message in earlier if message.extra for item in message.extra.items()]
    own = {key for key, _ in accepted} - SENT_KEYS - named_in_error
    empty = {key for key, value in accepted if value in (None, [])}
    if not own and not empty:
        return

    def is_sent(key: str, value: object) -> bool:
        return key not in own and bool(value or key not in empty)

    for message in messages:
        message.extra = {key: value for key, value in (message.extra or {}).items() if is_sent(key, value)} or None


def _serialise_arguments(messages: Sequence[Message], earlier: Sequence[Message]) -> None:
    """Treat arguments as JSON text if every call stores them as an object, and a reply has followed one."""
    calls = [(m, index) for m in messages for index, part in enumerate(m.parts) if "json_text" in part.fields]
    if calls and calls[0][0] in earlier and all(isinstance(m.parts[index].content, dict) for m, index in calls):
        for message, index in calls:
            call = message.parts[index]
            fields = {"content" if name == "json_text" else name: path for name, path in call.fields.items()}
            message.parts[index] = call.sent_as(fields=fields)


def _drop_unsigned_thinking(messages: Sequence[Message], earlier: Sequence[Message], dialect: str) -> None:
    """Drop the thinking if none of it has a signature. The program then keeps it only for display."""
    thinking: list[Part] = [part for message in messages for part in message.of("reasoning")]
    is_unsigned = dialect == "anthropic" and not any(part.signature for part in thinking)
    if is_unsigned and any(message.of("reasoning") for message in earlier):
        for message in messages:
            message.parts = [part for part in message.parts if part.kind != "reasoning"] or message.parts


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
