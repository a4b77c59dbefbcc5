"""The rejections that have lately reached a client, so that the healer can tell what the client does next."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from convdoctor.checking.loss_policy import captioned_attachment, unanswered_prompt
from convdoctor.wire.digests import HistoryDigests
from convdoctor.wire.events import CureEvent
from convdoctor.wire.requests import Scope

Value = TypeVar("Value")

HOPELESS_SECONDS = 600
"""How long a request for which nothing worked is passed on without new attempts."""
_TURNS_IN_VAIN = 3
"""After so many hopeless turns in a row, later ones are not retried either. Fewer may have met an outage."""
_GAVE_UP = f"nothing has cured its last {_TURNS_IN_VAIN} turns. Cures are tried again after ten minutes"
_PROMPT_SECONDS = 7 * 24 * 3600
_MOST_ENTRIES = 10_000
_LAST_MESSAGES = 4
_EXCERPT_LENGTH = 100


class Recent(Generic[Value]):
    """A mapping that forgets its entries after a time, and the oldest when it is full. Threads may share it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._entries: dict[Hashable, tuple[float, Value]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry and time.monotonic() < entry[0] else None

    def put(self, key: Hashable, value: Value) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = (time.monotonic() + self._seconds, value)
            if len(self._entries) > _MOST_ENTRIES:
                del self._entries[next(iter(self._entries))]


class HopelessRequests:
    """Remembers the requests for which nothing worked. Only the history counts, since a repeat may have a new id."""

    def __init__(self) -> None:
        self._events: Recent[CureEvent] = Recent(HOPELESS_SECONDS)
        self._failed_turns: Recent[tuple[int, ...]] = Recent(HOPELESS_SECONDS)
        """For a conversation and an error, the number of messages in each of its last hopeless requests."""

    def add(self, scope: Scope, digests: HistoryDigests, error: str, event: CureEvent) -> None:
        length = len(digests.body.messages)
        self._events.put(_history_key(scope, digests, error, length), event)
        # Later turns cannot cure what is before them. But they end the protection of an attachment.
        if event.reason is None and not has_new_attachments(scope, digests):
            key = (scope, digests.opening, error)
            self._failed_turns.put(key, (*(self._failed_turns.get(key) or ()), length)[-_TURNS_IN_VAIN:])

    def event_for(self, scope: Scope, digests: HistoryDigests, error: str) -> CureEvent | None:
        """Return the event for a request that is not worth retrying, because this error has outlasted every cure."""
        if event := self._events.get(_history_key(scope, digests, error, len(digests.body.messages))):
            return event
        lengths = self._failed_turns.get((scope, digests.opening, error)) or ()
        events = [self._events.get(_history_key(scope, digests, error, length)) for length in lengths]
        if len(events) == _TURNS_IN_VAIN and all(events) and events[-1]:
            return replace(events[-1], reason=_GAVE_UP)
        return None


def _history_key(scope: Scope, digests: HistoryDigests, error: str, length: int) -> Hashable:
    return scope, digests.of_exact_prefix(length), digests.body.stored_history, error


class _Prompt(NamedTuple):
    key: Hashable
    """Its place in its conversation, and its first attachment."""
    text: str
    excerpts: list[str]
    """The start of each of its texts."""
    part_count: int
    has_attachments: bool


class RejectedPrompts:
    """Remembers rejected prompts.

    Some agents join the next prompt to the failed one, so a bad attachment stays last.
    """

    def __init__(self) -> None:
        self._prompts: Recent[tuple[list[str], int, int]] = Recent(_PROMPT_SECONDS)

    def add(self, scope: Scope, digests: HistoryDigests) -> None:
        if prompt := _prompt_of(scope, digests):
            self._prompts.put(prompt.key, (prompt.excerpts, len(prompt.text), prompt.part_count))

    def came_back_with_more(self, scope: Scope, digests: HistoryDigests) -> bool:
        """Tell whether the last user message is one that was rejected, with something added to it."""
        prompt = _prompt_of(scope, digests)
        rejected = self._prompts.get(prompt.key) if prompt else None
        if prompt is None or rejected is None:
            return False
        excerpts, length, part_count = rejected
        has_grown = len(prompt.text) > length or prompt.part_count > part_count
        return has_grown and all(excerpt in prompt.text for excerpt in excerpts)


def has_new_attachments(scope: Scope, digests: HistoryDigests) -> bool:
    prompt = _prompt_of(scope, digests)
    return prompt is not None and prompt.has_attachments


def _prompt_of(scope: Scope, digests: HistoryDigests) -> _Prompt | None:
    """An attachment and the caption that follows it count as one prompt."""
    start = max(len(digests.body.messages) - _LAST_MESSAGES, 0)
    last_turns = digests.body.decoded(start)
    message = unanswered_prompt(last_turns)
    if message is None:
        return None
    attached = captioned_attachment(last_turns, message)
    parts = [*(attached.parts if attached else ()), *message.parts]
    index = start + last_turns.messages.index(attached or message)
    before = digests.of_message(index - 1) if index > digests.preamble_length else b""
    attachments = [(part.url, part.digest) for part in parts if part.kind not in ("text", "result")]
    excerpts = [part.text.strip()[:_EXCERPT_LENGTH] for part in message.of("text")]
    key = (scope, index, before, *attachments[:1])
    return _Prompt(key, message.text, excerpts, len(parts), bool(attachments))
