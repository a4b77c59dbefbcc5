"""Wire formats: decoding messages, changing them, and rendering a request."""

from __future__ import annotations

from collections.abc import Iterable

from convdoctor.dialects.anthropic import Anthropic
from convdoctor.dialects.bedrock import Bedrock
from convdoctor.dialects.chat import OWN_KEYS, Chat
from convdoctor.dialects.dialect import Dialect
from convdoctor.dialects.gemini import Gemini
from convdoctor.dialects.responses import Responses
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json

ANTHROPIC = Anthropic()
CHAT = Chat()
RESPONSES = Responses()
GEMINI = Gemini()
BEDROCK = Bedrock()
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (ANTHROPIC, CHAT, RESPONSES, GEMINI, BEDROCK)}

_ENOUGH_SIGNS = 4
"""The first dialect that this many messages show signs of is taken."""


def detect_dialect(messages: Iterable[Json]) -> Dialect | None:
    """Return the dialect that most messages show signs of, or None for plain text that several dialects share."""
    signs: list[Dialect] = []
    for message in messages:
        if isinstance(message, dict) and not _is_plain_text(message):
            signs += [dialect for dialect in DIALECTS.values() if dialect.recognises(message)]
            if signs and signs.count(signs[-1]) >= _ENOUGH_SIGNS:
                break
    return max(signs, key=signs.count, default=None)


def _is_plain_text(message: dict[str, Json]) -> bool:
    is_text = type(message.get("content")) is str and message.get("role", "tool") != "tool"
    return is_text and OWN_KEYS.isdisjoint(message)


def render_request(conversation: Conversation) -> dict[str, Json]:
    """Build the request body that the host would send, without the next user message. Indexes match `messages`."""
    dialect = DIALECTS[conversation.dialect]
    request = dict(conversation.settings)
    if conversation.model and dialect not in (GEMINI, BEDROCK):  # these two name the model in the URL
        request["model"] = conversation.model
    if conversation.tools and not {"tools", "toolConfig"} & request.keys():
        request |= dialect.declare(conversation.tools)
    request[dialect.history_key] = [dialect.render(message) for message in conversation.messages]
    return request
