"""Turning records into messages. The blocks of one reply are joined, and so are consecutive user records."""

from __future__ import annotations

from collections.abc import Iterable

from convdoctor.hosts.claude_code.attachments import attachment_parts
from convdoctor.hosts.claude_code.log import CONTENT, Entry
from convdoctor.model.messages import Message, Part


def messages_of(entries: Iterable[Entry], system_turns: bool = False) -> list[Message]:
    """Join entries into messages. With `system_turns`, an attachment may become a system message."""
    messages: list[Message] = []
    reply: list[Entry] = []
    user: list[Entry] = []
    attachments: list[Entry] = []

    def close_exchange() -> None:
        if reply:
            messages.append(_joined("assistant", reply))
            reply.clear()
        if user:
            message = _joined("user", user)
            messages.append(message)
            user.clear()
            if attachments or len(message.parts) > 1:
                _arrange(messages, message, attachments, system_turns)

    for entry in entries:
        if entry.kind == "attachment":
            attachments.append(entry)
        elif not entry.parts:
            continue
        elif entry.kind == "user":
            user.append(entry)
        else:
            # A tool may finish, and its result be stored, while later blocks of the same reply still arrive.
            if not (reply and entry.reply and entry.reply == reply[0].reply and (not user or user[-1].results)):
                close_exchange()
            reply.append(entry)
    close_exchange()
    return messages


def _joined(role: str, entries: list[Entry]) -> Message:
    first = entries[0]
    if len(entries) == 1 and first.slot and (parts := first.parts):
        return Message(role, parts, (first.slot,), "string" if parts[0].path is CONTENT else "list", None, first.time)
    parts = []
    slots = []
    for entry in entries:
        if entry.parts and entry.slot:
            parts += entry.parts
            slots.append(entry.slot)
    return Message(role, parts, tuple(slots), "list", None, first.time)


def _arrange(messages: list[Message], user: Message, attachments: list[Entry], system_turns: bool) -> None:
    """Order a user message: results first, then the attachments since the last turn, then what the user said."""
    attached: list[Part] = []
    system: list[Part] = []
    for entry in attachments:
        if entry.parts:
            attached += entry.parts
            # With the slot, a fix that removes this message removes the attachment too.
            user.slots += tuple({part.slot for part in entry.parts if part.slot})
            continue
        record = entry.value
        if system_turns and record.get("renderedRole") == "system":
            system += attachment_parts(entry, record)
        else:
            attached += attachment_parts(entry, record)
    attachments.clear()
    others = [part for part in user.parts if part.kind != "result"]
    user.parts = [*user.of("result"), *attached, *others]
    if system:
        messages.append(Message("system", system, time=user.time))
