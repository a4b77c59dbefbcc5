"""Recognising that a JSON value holds a conversation, although no host can read it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from convdoctor.model.records import Json, dig

USERS = frozenset({"user", "human", "customer", "user_message", "user.message", "humanmessage", "usermessage"})
ASSISTANTS = frozenset({
    "assistant", "ai", "bot", "model", "gpt", "llm", "chatbot",
    "assistant_message", "assistant.message", "aimessage", "assistantmessage",
})  # fmt: skip
_SPEAKERS = dict.fromkeys(USERS, "user") | dict.fromkeys(ASSISTANTS, "assistant")
_SPEAKER_PATHS = (
    *((key,) for key in ("role", "from", "sender", "speaker", "author", "type", "kind", "source")),
    *((key, "role") for key in ("message", "author", "data", "content", "payload", "info")),
    ("message", "author", "role"),
)
_CONTENT_KEYS = ("content", "text", "message", "parts", "value", "data", "body", "blocks", "payload", "msg")
_DEPTH = 4


def speaker_of(value: Json) -> str | None:
    """Return `user` or `assistant`, if the value is an object that has content and names one of them as its speaker."""
    if not isinstance(value, dict) or not (any(key in value for key in _CONTENT_KEYS) or _has_role_and_parts(value)):
        return None
    if isinstance(by_user := value.get("isCreatedByUser"), bool):
        return "user" if by_user else "assistant"
    for path in _SPEAKER_PATHS:
        if isinstance(name := dig(value, path), str) and name.lower() in _SPEAKERS:
            return _SPEAKERS[name.lower()]
    return None


def _has_role_and_parts(value: dict[str, Json]) -> bool:
    """Tell whether a list of objects is stored next to a role. Whatever its key, it holds a message's parts."""
    return "role" in value and any(isinstance(dig(item, (0,)), dict) for item in value.values())


def is_dialogue(values: Iterable[Json]) -> bool:
    speakers: set[str | None] = set()
    for value in values:
        speakers.add(speaker_of(value))
        if speakers >= {"user", "assistant"}:
            return True
    return False


def containers(value: Json, depth: int = _DEPTH) -> Iterator[Json]:
    """Yield the value and the lists and objects in it, down to this depth."""
    if isinstance(value, dict | list):
        yield value
        if depth:
            for item in items_of(value):
                yield from containers(item, depth - 1)


def items_of(container: Json) -> Iterable[Json]:
    return container.values() if isinstance(container, dict) else list(container)


def dialogue_in(value: Json) -> Json:
    """Find the first list or object in the value that holds messages of both a user and an assistant."""
    return next((found for found in containers(value) if is_dialogue(items_of(found))), None)
