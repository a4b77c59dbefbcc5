"""A request has at most four prompt-cache markers."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Drop, Fix, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, dig
from convdoctor.rules.rule import Hit, Rule, Verdicts

MAX_MARKERS = 4
"""The limit in Anthropic's error text. Markers on the system prompt and the tools count too."""


def _in_settings(settings: dict[str, Json]) -> int:
    lists = (settings.get("system"), settings.get("tools"), dig(settings, ("toolConfig", "tools")))
    blocks = [block for listed in lists if isinstance(listed, list) for block in listed]
    return sum(bool(dig(block, ("cache_control",)) or dig(block, ("cachePoint",))) for block in (settings, *blocks))


def _in_history(conversation: Conversation) -> list[Part | Message]:
    marked: list[Part | Message] = []
    for message in conversation.messages:
        for part in message.parts:
            if not (part.extra or part.children or part.kind == "opaque"):  # This runs on every part.
                continue
            if part.children:
                marked += [child for child in part.children if child.extra and child.extra.get("cache_control")]
            if (part.extra and part.extra.get("cache_control")) or (
                part.kind == "opaque" and part.name == "cachePoint"
            ):
                marked.append(part)
        if message.extra and message.extra.get("cache_control"):
            marked.append(message)
    return marked


def find(conversation: Conversation) -> Iterator[Hit]:
    marked = _in_history(conversation)
    count = len(marked) + _in_settings(conversation.settings) if marked else 0
    stored = [subject for subject in marked if subject.locate()] if count > MAX_MARKERS else []
    for subject in stored[: count - MAX_MARKERS]:
        own_block = isinstance(subject, Part) and subject.kind == "opaque"
        fix = Fix("delete this marker", [Drop(subject) if own_block else SetKey(subject, "cache_control", REMOVE)])
        yield Hit(subject, f"the request has {count} cache markers, and the limit is {MAX_MARKERS}", [fix])


RULE = Rule(
    "too-many-cache-breakpoints",
    "The request has more than four cache markers.",
    "The host marks the newest message for caching and stores the marker, so the markers accumulate. Anthropic is "
    "reported to allow four, including those on the system prompt and the tools.",
    "The oldest stored markers are deleted. No content changes.",
    find,
    Verdicts(rejects=("anthropic",), warns=("claude", "unknown-target"), otherwise=None),
    errors=(r"maximum of \d+ blocks with cache_?control", r"too many cache_?(control|points?|breakpoints)"),
    removable=False,
    cumulative=True,
)
