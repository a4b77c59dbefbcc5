"""The dialects that are met only on the wire.

A variant has the `name` of one of the five dialects, so the same rules judge it. It reads and writes messages in its
own way, so code that writes for a conversation asks `dialect_of`, and not `DIALECTS`.
"""

from __future__ import annotations

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.cohere import Cohere
from convdoctor.dialects.dialect import Dialect
from convdoctor.dialects.interactions import Interactions
from convdoctor.dialects.ollama import Ollama
from convdoctor.model.conversation import Conversation

VARIANTS: dict[str, Dialect] = {dialect.variant: dialect for dialect in (Ollama(), Cohere(), Interactions())}
WIRE_DIALECTS = DIALECTS | VARIANTS


def dialect_of(conversation: Conversation) -> Dialect:
    """Return the dialect, or the variant of it, in which a conversation is sent."""
    shape = next((slot.shape for message in conversation.messages for slot in message.slots), None)
    return shape if isinstance(shape, Dialect) and shape.variant else DIALECTS[conversation.dialect]
