"""Turning records into messages. The blocks of one reply are joined, and so are consecutive user records."""

from __future__ import annotations

from collections.abc import Iterable

from convdoctor.dialects import ANTHROPIC
from convdoctor.dialects.anthropic import decode_block
from convdoctor.hosts.claude_code.log import CONTENT, Entry
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import dig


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
        if not entry.parts:
            if entry.kind == "attachment":
                attachments.append(entry)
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
    reminders: list[Part] = []
    media: list[Part] = []
    system: list[Part] = []
    for entry in attachments:
        value = entry.value
        for part in _rendered(entry, value.get("rendered")):
            if part.slot:
                media.append(part)
            elif system_turns and value.get("renderedRole") == "system":
                system.append(part)
            else:
                reminders.append(part)
    attachments.clear()
    others = [part for part in user.parts if part.kind != "result"]
    user.parts = [*user.of("result"), *reminders, *others, *media]
    if system:
        messages.append(Message("system", system, time=user.time))


def _rendered(entry: Entry, rendered: object) -> list[Part]:
    """Decode an attachment's blocks.

    Text is the host's own wording, so it gets no slot. Other blocks may be rejected, and need one to be repaired.
    """
    parts = []
    for number, item in enumerate(rendered if isinstance(rendered, list) else ()):
        content = dig(item, CONTENT)
        slot = Slot(entry, ("rendered", number), ANTHROPIC)
        for index, block in enumerate(content if isinstance(content, list) else [{"type": "text", "text": content}]):
            part = decode_block(block, slot, ("content", index))
            if part.kind != "text":
                parts.append(part)
            elif isinstance(part.content, str) and not part.blank:
                parts.append(Part("text", content=part.content.encode("utf-8", "replace").decode()))
    return parts
