"""Grouping requests into conversations. Each request repeats the history, and a fault is to be reported once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from convdoctor.formats.captured.requests import CapturedRequest, is_masked
from convdoctor.model.conversation import Conversation, Rejection
from convdoctor.model.messages import Message, Moment, Part
from convdoctor.model.window import preamble_length

_CANDIDATES = 8
"""Of the threads that end in one and the same message, only the latest are tried, so that grouping stays linear."""
_VARYING = re.compile(r"req(uest)?[_-]?(id\W+)?[\w-]{8,}|\d+", re.IGNORECASE)


class Thread:
    """The latest request of a conversation, with what the earlier ones prove."""

    def __init__(self, request: CapturedRequest, conversation: Conversation) -> None:
        self.request, self.conversation = request, conversation
        self.target = (conversation.dialect, conversation.provider, conversation.model)
        self._preamble = preamble_length(conversation.messages)
        # System prompts are left out: many hold the time.
        messages = conversation.messages[self._preamble :]
        held = conversation.settings.get("previous_response_id")
        self._held = bool(held)
        self.digests = [hash(str(held))] * self._held + [_digest(message) for message in messages]
        prompt = next((n for n, m in enumerate(reversed(messages)) if m.role != "user" or m.of("result")), None)
        self.stem = self._held if prompt is None else len(self.digests) - prompt
        """How many digests precede the closing prompt, which an application may drop once it has failed."""
        self.accepted = len(self.digests) if request.outcome == "accepted" else 0
        """How many of the digests a provider has accepted."""
        self.last_worked: Moment = request.time if request.outcome == "accepted" else None
        self.failed = request if request.error else None
        self.failures, self.failing_since = int(bool(request.error)), request.time

    @property
    def is_rejected(self) -> bool:
        return self.failed is not None and self.failed.outcome == "rejected"

    def overlaps(self, earlier: Thread, end: int, earlier_end: int) -> bool:
        """Whether the history up to `end` is the earlier one up to `earlier_end`, or what a window has left of it."""
        is_enough = end == earlier_end or 2 <= end < earlier_end
        return is_enough and self.digests[:end] == earlier.digests[earlier_end - end : earlier_end]

    def replaces(self, earlier: Thread, is_whole: bool) -> bool:
        """Whether nothing would go unreported without the earlier one. `is_whole`: this repeats all of its messages."""
        if earlier.is_rejected and self.request.outcome == "accepted":
            return False
        if is_whole or earlier.request.outcome == "accepted":
            return True
        return bool(self.failed and earlier.failed and _gist(self.failed.error) == _gist(earlier.failed.error))

    def inherit(self, earlier: Thread) -> None:
        self.last_worked = self.last_worked or earlier.last_worked
        if earlier.failed and self.request.outcome != "accepted":
            self.failures, self.failing_since = self.failures + earlier.failures, earlier.failing_since
            if earlier.is_rejected and not self.is_rejected:
                self.failed = earlier.failed

    def as_conversation(self, id: str) -> Conversation:
        conversation = self.conversation
        conversation.id = id
        conversation.about.updated, conversation.about.last_worked = self.request.time, self.last_worked
        conversation.behaviour.open_call = "sent"
        if self.failed:
            record, path = self.failed.error_place or self.failed.place
            location = record.locate(path)
            conversation.about.rejection = Rejection(self.failed.error, self.failing_since, self.failures, location)
        if self.request.lossy or is_masked(conversation):
            conversation.behaviour.max_severity = None
        elif self.accepted >= len(self.digests) > 0 or self.request.outcome == "accepted":
            conversation.behaviour.max_severity = "note"
        elif self.accepted > self._held:
            conversation.behaviour.last_accepted_reply = conversation.messages[
                self._preamble + self.accepted - self._held
            ]
        return conversation


def threads_of(requests: Iterable[CapturedRequest]) -> list[Thread]:
    """`requests` are in the order in which they were sent. Threads are in the order in which they began."""
    threads: list[Thread] = []
    by_ending: dict[tuple[object, int], list[int]] = defaultdict(list)
    for request in requests:
        if request.conversation is None:
            continue
        thread = Thread(request, request.conversation)
        number = _continued(thread, threads, by_ending)
        if number is None:
            number = len(threads)
            threads.append(thread)
        else:
            thread.inherit(threads[number])
            threads[number] = thread
        for end in {len(thread.digests), thread.stem} - {0}:
            by_ending[thread.target, thread.digests[end - 1]].append(number)
    return threads


def _continued(thread: Thread, threads: list[Thread], by_ending: dict[tuple[object, int], list[int]]) -> int | None:
    """The number of the thread that this one replaces. What either has had accepted is credited to the other."""
    for end in range(len(thread.digests), 0, -1):
        for number in reversed(by_ending.get((thread.target, thread.digests[end - 1]), [])[-_CANDIDATES:]):
            earlier = threads[number]
            shared = next((n for n in (len(earlier.digests), earlier.stem) if thread.overlaps(earlier, end, n)), None)
            if shared is None:
                continue
            if end == shared:
                thread.accepted = max(thread.accepted, min(earlier.accepted, end))
                earlier.accepted = max(earlier.accepted, min(thread.accepted, end))
            if thread.replaces(earlier, end == len(earlier.digests)):
                return number
    return None


def _digest(message: Message) -> int:
    """The same wherever the cache markers are, and whether text is a string or a block."""
    return hash((message.role, *map(_part_digest, message.parts)))


def _part_digest(part: Part) -> int:
    if len(part.children) == 1 and part.children[0].kind == "text":
        content = part.children[0].digest
    else:
        content = hash(tuple(map(_part_digest, part.children))) if part.children else part.digest
    return hash((part.kind, part.id, part.name, part.url, part.signature, content))


def _gist(error: str) -> str:
    """An error without its request id and positions."""
    return _VARYING.sub("", error)
