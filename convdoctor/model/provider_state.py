"""Whether the provider keeps earlier turns that the request does not repeat."""

from __future__ import annotations

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import JsonPath, dig

_HISTORY_SETTINGS: tuple[JsonPath, ...] = (
    ("previous_response_id",),
    ("previous_interaction_id",),
    ("conversation",),
    ("cachedContent",),
    ("cached_content",),
    ("config", "cachedContent"),
    ("config", "cached_content"),
    ("google", "cached_content"),  # Gemini's Chat Completions endpoint
    ("thread", "previous_message_id"),
)
HISTORY_SETTING_KEYS = frozenset(path[0] for path in _HISTORY_SETTINGS)
"""The top-level keys of a request that can refer to earlier turns."""


def held_by_provider(conversation: Conversation) -> bool:
    """Tell whether the provider holds earlier turns, so that a call or the first user message may be absent here."""
    return continues_stored_history(conversation) or (
        conversation.dialect == "responses" and any(map(is_item_reference, conversation.messages))
    )


def continues_stored_history(conversation: Conversation) -> bool:
    """Tell whether the request's settings refer to earlier turns, which the provider puts ahead of the messages."""
    settings = conversation.settings
    # In other dialects `conversation` is a key of some program's export, not of the request.
    paths = [path for path in _HISTORY_SETTINGS if path != ("conversation",) or conversation.dialect == "responses"]
    return bool(settings) and any(dig(settings, path) or dig(settings, ("extra_body", *path)) for path in paths)


def is_item_reference(message: Message) -> bool:
    """Tell whether a Responses item only refers to one that the provider keeps. Its `type` is optional."""
    item = message.extra if message.role == "other" else None
    if not item:
        return False
    return item.get("type") == "item_reference" or (item.get("type") is None and item.keys() - {"type"} == {"id"})
