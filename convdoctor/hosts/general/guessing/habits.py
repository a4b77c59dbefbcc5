"""What an unknown program evidently does to its stored messages before it sends them.

A provider would have rejected each of these, so a later reply shows that the program mends it. That is no fault.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.dialects import DIALECTS
from convdoctor.formats.thread_keys import Fields
from convdoctor.formats.understanding import SENT_KEYS, before_last_reply
from convdoctor.hosts.general.guessing.replies import is_marked_failed
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.window import preamble_length


def apply_habits(conversation: Conversation, fields: Sequence[Fields], error: str | None) -> None:
    """Mend the messages likewise. `fields` are stored with each one. A key that the provider's `error` names stays."""
    stored = conversation.messages
    if not before_last_reply(stored):
        return
    if _may_need_mending(stored, fields):
        _mend(conversation, fields, error)
    _lift_system_prompt(conversation)


def _may_need_mending(messages: Sequence[Message], fields: Sequence[Fields]) -> bool:
    """Most histories have nothing that `_mend` looks at, and need not be copied."""
    for message, own in zip(messages, fields, strict=True):
        if message.extra or "status" in own or "error" in own:
            return True
        for part in message.parts:
            if part.kind == "reasoning" or (part.kind == "call" and type(part.content) is dict):
                return True
    return False


def _mend(conversation: Conversation, fields: Sequence[Fields], error: str | None) -> None:
    stored = conversation.messages
    messages = conversation.messages = [message.with_parts(list(message.parts)) for message in stored]
    earlier = before_last_reply(messages)
    if conversation.dialect != "responses":
        _drop_own_keys(messages, earlier, set(re.findall(r"\w+", error or "")))
    _serialise_arguments(messages, earlier)
    _drop_unsigned_thinking(messages, earlier, conversation.dialect)
    failed = {message for message, own in zip(messages, fields, strict=True) if _is_failed_turn(message, own)}
    if not failed.isdisjoint(earlier):
        conversation.messages = [message for message in messages if message not in failed]
    sent = conversation.messages
    if len(sent) < len(stored) or any(
        (a.parts, a.extra) != (b.parts, b.extra) for a, b in zip(sent, stored, strict=True)
    ):
        conversation.unhealed = conversation.unhealed or stored
        if reply := conversation.behaviour.last_accepted_reply:
            conversation.behaviour.last_accepted_reply = messages[stored.index(reply)]
    else:
        conversation.messages = stored


def _drop_own_keys(messages: Sequence[Message], earlier: Sequence[Message], named: set[str]) -> None:
    """Also keys that a fixed schema gives every message, and that are empty."""
    extras = [message.extra for message in earlier if message.extra]
    own = {key for extra in extras for key in extra} - SENT_KEYS - named
    empty = {key for extra in extras for key, value in extra.items() if value in (None, [])}
    for message in messages if own or empty else ():
        kept = {k: v for k, v in (message.extra or {}).items() if k not in own and (v or k not in empty)}
        message.extra = kept or None


def _serialise_arguments(messages: Sequence[Message], earlier: Sequence[Message]) -> None:
    calls = [(m, index) for m in messages for index, part in enumerate(m.parts) if "json_text" in part.fields]
    if calls and calls[0][0] in earlier and all(isinstance(m.parts[index].content, dict) for m, index in calls):
        for message, index in calls:
            call = message.parts[index]
            fields = {"content" if name == "json_text" else name: path for name, path in call.fields.items()}
            message.parts[index] = call.sent_as(fields=fields)


def _drop_unsigned_thinking(messages: Sequence[Message], earlier: Sequence[Message], dialect: str) -> None:
    """Only where none has a signature: the program keeps the thinking for display."""
    thinking: list[Part] = [part for message in messages for part in message.of("reasoning")]
    is_unsigned = dialect == "anthropic" and not any(part.signature for part in thinking)
    if is_unsigned and any(message.of("reasoning") for message in earlier):
        for message in messages:
            message.parts = [part for part in message.parts if part.kind != "reasoning"] or message.parts


def _is_failed_turn(message: Message, own: Fields) -> bool:
    is_empty = message.role == "assistant" and all(part.kind == "text" and part.blank for part in message.parts)
    return is_empty and is_marked_failed(own)


def _lift_system_prompt(conversation: Conversation) -> None:
    """For dialects that take it beside the messages."""
    messages = conversation.messages
    if start := preamble_length(messages):
        text = "\n\n".join(message.text for message in messages[:start])
        if system := DIALECTS[conversation.dialect].system_settings(text):
            conversation.settings, conversation.messages = {**system, **conversation.settings}, messages[start:]
            conversation.unhealed = conversation.unhealed and conversation.unhealed[start:]
