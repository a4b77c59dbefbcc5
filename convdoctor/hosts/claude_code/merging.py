"""From records to messages: the blocks of one reply are joined, and so are neighbouring user records."""

from __future__ import annotations

from collections.abc import Iterable

from convdoctor.dialects import ANTHROPIC
from convdoctor.dialects.anthropic import decode_block
from convdoctor.hosts.claude_code.log import CONTENT, Entry
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import dig


def messages_of(entries: Iterable[Entry], system_turns: bool = False) -> list[Message]:
    """A record whose parts are gone adds nothing. With `system_turns`, attachments may be messages of that role."""
    messages: list[Message] = []
    context: list[Entry] = []
    user: Message | None = None
    reply: Message | None = None
    reply_id: object = None
    late_result = False
    for entry in entries:
        parts, slot = entry.parts, entry.slot
        if not parts or slot is None:
            if entry.kind == "attachment":
                context.append(entry)
        elif entry.kind == "user":
            if user is None:
                user = Message("user", parts[:], (slot,), "string" if parts[0].path is CONTENT else "list")
                user.time = entry.time
                messages.append(user)
                late_result = len(parts) > 1
            else:
                late_result = late_result or len(parts) > 1 or user.parts[-1].kind != "result"
                _extend(user, parts, slot)
        # A tool may finish, and its result be stored, while later blocks of the same reply still arrive.
        elif reply and entry.reply == reply_id and reply_id and (user is None or user.of("result")):
            _extend(reply, parts, slot)
        else:
            if user and (late_result or context):
                _finish(messages, user, context, system_turns)
            reply, reply_id, user = Message("assistant", parts[:], (slot,), "list", None, entry.time), entry.reply, None
            messages.append(reply)
    if user:
        _finish(messages, user, context, system_turns)
    return messages


def _extend(message: Message, parts: list[Part], slot: Slot) -> None:
    message.parts += parts
    message.slots += (slot,)
    message.form = "list"


def _finish(messages: list[Message], user: Message, context: list[Entry], system_turns: bool) -> None:
    """Results go first, then the attachments since the last user turn, then what the user said."""
    reminders: list[Part] = []
    media: list[Part] = []
    system: list[Part] = []
    for entry in context:
        value = entry.value
        for part in _rendered(entry, value.get("rendered")):
            is_system = system_turns and value.get("renderedRole") == "system"
            (media if part.slot else system if is_system else reminders).append(part)
    context.clear()
    others = [part for part in user.parts if part.kind != "result"]
    user.parts = [*user.of("result"), *reminders, *others, *media]
    if system:
        messages.append(Message("system", system, time=user.time))


def _rendered(entry: Entry, rendered: object) -> list[Part]:
    """Text is the host's own wording, so it counts as made up. Other blocks can be poison, and keep their place."""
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
