"""The shape of projected messages that can hold attachments or Claude's thinking."""

from __future__ import annotations

from convdoctor.dialects import anthropic
from convdoctor.dialects.chat import Chat
from convdoctor.model.messages import MEDIA, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath


class ProjectedChat(Chat):
    def decode_any(self, value: dict[str, Json], slot: Slot) -> Message:
        message = super().decode_any(value, slot)
        for index, part in enumerate(message.parts):
            if part.kind == "opaque" and part.name in ("thinking", "redacted_thinking"):
                message.parts[index] = anthropic.decode_block(part.content, slot, part.path)
        return message

    def shared_text(self, part: Part) -> tuple[JsonPath, ...]:
        """A store may have only one place for text, which a note in place of an attachment then joins."""
        return (("content",),) if part.kind in MEDIA else super().shared_text(part)


PROJECTED_CHAT = ProjectedChat()
