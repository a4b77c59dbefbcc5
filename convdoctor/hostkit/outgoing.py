"""From messages in a host's own shape, each result a tool message, to the conversation that is sent."""

from __future__ import annotations

from collections.abc import Iterable

from convdoctor.dialects.dialect import results_apart
from convdoctor.hostkit.healing import HealingStep
from convdoctor.hostkit.wire_forms import chat_reply, media_behind_results
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message


def outgoing(id: str, messages: Iterable[Message], steps: Iterable[HealingStep], dialect: str) -> Conversation:
    """For a host that chooses its healing steps by the dialect. On Chat, reasoning goes as `reasoning_content`."""
    sent = stored = [piece for message in messages for piece in results_apart(message)]
    for step in steps:
        sent = step(sent, "chat")
    conversation = Conversation(id, sent, dialect, unhealed=stored if sent != stored else None)
    if dialect == "chat":
        said = (message for message in sent if not message.parts or message.parts != message.of("reasoning"))
        on_chat = [chat_reply(message, False) if message.role == "assistant" else message for message in said]
        conversation.messages, conversation.grouped_as_dialect = (
            media_behind_results(on_chat, "Tool result media:"),
            "chat",
        )
    return conversation
