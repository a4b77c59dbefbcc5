"""The keys of a message or block that its decoded form does not cover."""

from __future__ import annotations

from collections.abc import Mapping

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json
from convdoctor.rules.fixes import stored_as_sent

_NEVER_CONTENT = frozenset({"type", "id", "index", "status", "name", "phase", "cache_control", "thought"})
_LISTS = frozenset({"annotations", "citations", "logprobs", "tool_calls"})
"""SDKs write these even when they hold nothing."""


def extra_keys(conversation: Conversation, subject: Part | Message) -> Mapping[str, Json]:
    if conversation.dialect not in ("gemini", "bedrock") or not stored_as_sent(conversation, subject):
        return subject.extra or {}
    # These two dialects do not fill `extra`, so the keys are read from the stored value.
    if isinstance(subject, Message):
        stored, own = subject.slots[0].value, {"role", subject.slots[0].shape.content_key}
    else:
        stored, own = subject.raw, {str(path[0]) for key, path in subject.fields.items() if path and key != "signature"}
    return {key: value for key, value in stored.items() if key not in own} if isinstance(stored, dict) else {}


def keys_with_content(keys: Mapping[str, Json]) -> list[str]:
    """Return the keys that may hold content. An unknown key does, unless it is null."""
    return [
        key
        for key, value in keys.items()
        if value is not None and key not in _NEVER_CONTENT and (value or key not in _LISTS)
    ]
