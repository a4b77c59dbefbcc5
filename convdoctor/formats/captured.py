"""What recordings and traces share: captured requests, grouped into conversations.

Each request repeats the history, so the grouping is needed to report each fault only once.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar, Literal, TypeAlias

from convdoctor.dialects.dialect import WHOLE, Dialect
from convdoctor.dialects.histories import add_settings, conversation_of
from convdoctor.errors import Declined, UnrecognisedStore
from convdoctor.hostkit.host import Host, Unchecked
from convdoctor.model.conversation import About, Conversation, Damage, Rejection
from convdoctor.model.messages import MEDIA, Message, Moment, Part, Slot
from convdoctor.model.records import JsonPath, Record, dig
from convdoctor.model.window import preamble_length
from convdoctor.stores.addresses import STDIN
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.support.phrases import count
from convdoctor.syntax.jsontext import try_loads

Outcome: TypeAlias = Literal["accepted", "rejected", "unknown"]
"""It is unknown if no answer was captured, or if the answer says nothing about the request, as with a rate limit."""

Place: TypeAlias = tuple[Record, JsonPath]

_MASK = re.compile(
    r"<[\w -]+>|\[[A-Z_ ]+\]|\{\{|\*\*\*|@@@langfuseMedia|\.\.\.|…"
    r"|(?<![A-Za-z0-9+/])(?i:redacted|filtered|scrubbed|masked|truncated|omitted|x{6,})(?![A-Za-z0-9+/])"
)
_MASKED_ARGUMENTS = re.compile(
    r"<[A-Z_ ]+>|\[[A-Z_ ]+\]|\*\*\*|(\.\.\.|…)\W*$|(?i:\b(redacted|filtered|scrubbed|masked|truncated|omitted)\b)"
)
_CHECKED_AT_EACH_END = 200
_CANDIDATES = 8
"""Of the threads that end in one and the same message, only the latest are tried, so that grouping stays linear."""
_VARYING = re.compile(r"req(uest)?[_-]?(id\W+)?[\w-]{8,}|\d+", re.IGNORECASE)
_UNREAD = "unread requests"
_WHY_UNREAD = "the history is left out, cut short, masked or in a layout that is not known"


@dataclass(eq=False, slots=True)
class CapturedRequest:
    conversation: Conversation | None
    """None if its history cannot be read."""
    place: Place
    outcome: Outcome = "unknown"
    error: str = ""
    error_place: Place | None = None
    time: Moment = None
    lossy: bool = False
    """What was captured differs from what was sent, so a fault counts only if the provider's error names it."""


def request_at(record: Record, path: JsonPath, dialect: Dialect) -> Conversation:
    """Read the conversation whose history is at `path`: a list, one message, or the text of a prompt."""
    history = dig(record.value, path)
    if isinstance(history, str):
        slot = Slot(record, path, dialect)
        messages = [Message("user", [Part("text", slot, (), WHOLE, history)], (slot,), "string")]
    elif isinstance(history, list):
        messages = [dialect.read(record, (*path, index)) for index in range(len(history))]
    else:
        messages = [dialect.read(record, path)]
    conversation = conversation_of("", dialect, messages)
    if path and isinstance(path[-1], str):
        add_settings(conversation, dig(record.value, path[:-1]), record, path)
    return conversation


def is_masked(conversation: Conversation) -> bool:
    """Tell whether a recorder has masked or shortened something that a provider checks. Masked prose is harmless."""
    parts = [part for message in conversation.messages for own in message.parts for part in (own, *own.children)]
    values = [message.extra.get("id") for message in conversation.messages if message.extra]
    values += [value for part in parts for value in (part.id, part.signature)]
    values += [value for part in parts if part.kind in MEDIA for value in (part.content, part.url)]
    texts = (value for value in values if value and isinstance(value, str))
    if any(_MASK.search(f"{text[:_CHECKED_AT_EACH_END]} {text[-_CHECKED_AT_EACH_END:]}") for text in texts):
        return True
    return any(_has_masked_arguments(part) for part in parts if part.kind == "call")


def _has_masked_arguments(call: Part) -> bool:
    text = call.content
    if not isinstance(text, str) or isinstance(try_loads(text), dict):
        return False
    return _MASKED_ARGUMENTS.search(text[:_CHECKED_AT_EACH_END] + text[-_CHECKED_AT_EACH_END:]) is not None


class Thread:
    """The latest request of a conversation, with what the earlier ones prove."""

    def __init__(self, request: CapturedRequest, conversation: Conversation) -> None:
        self.request = request
        self.conversation = conversation
        self.target = (conversation.dialect, conversation.provider, conversation.model)
        self._preamble = preamble_length(conversation.messages)
        # System prompts are not compared, because many contain the current time.
        messages = conversation.messages[self._preamble :]
        held = conversation.settings.get("previous_response_id")
        self._has_previous_response = bool(held)
        self.digests = [hash(str(held))] * self._has_previous_response + [_digest(message) for message in messages]
        prompt = next((n for n, m in enumerate(reversed(messages)) if m.role != "user" or m.of("result")), None)
        self.before_prompt = self._has_previous_response if prompt is None else len(self.digests) - prompt
        """How many digests precede the closing prompt, which an application may drop once it has failed."""
        self.accepted = len(self.digests) if request.outcome == "accepted" else 0
        """How many of the digests a provider has accepted."""
        self.last_worked: Moment = request.time if request.outcome == "accepted" else None
        self.failed = request if request.error else None
        self.failures = 1 if request.error else 0
        self.failing_since = request.time

    @property
    def is_rejected(self) -> bool:
        return self.failed is not None and self.failed.outcome == "rejected"

    def overlaps(self, earlier: Thread, end: int, earlier_end: int) -> bool:
        """Tell whether the history up to `end` equals the earlier one up to `earlier_end`, or a window on that."""
        is_enough = end == earlier_end or 2 <= end < earlier_end
        return is_enough and self.digests[:end] == earlier.digests[earlier_end - end : earlier_end]

    def replaces(self, earlier: Thread, is_whole: bool) -> bool:
        """Tell whether the earlier thread can be dropped without losing a finding.

        `is_whole` says that this thread repeats all the messages of the earlier one.
        """
        if earlier.is_rejected and self.request.outcome == "accepted":
            return False
        if is_whole or earlier.request.outcome == "accepted":
            return True
        return bool(
            self.failed
            and earlier.failed
            and _without_varying_parts(self.failed.error) == _without_varying_parts(earlier.failed.error)
        )

    def inherit(self, earlier: Thread) -> None:
        self.last_worked = self.last_worked or earlier.last_worked
        if earlier.failed and self.request.outcome != "accepted":
            self.failures += earlier.failures
            self.failing_since = earlier.failing_since
            if earlier.is_rejected and not self.is_rejected:
                self.failed = earlier.failed

    def as_conversation(self, id: str) -> Conversation:
        conversation = self.conversation
        conversation.id = id
        conversation.about.updated = self.request.time
        conversation.about.last_worked = self.last_worked
        conversation.behaviour.open_call = "sent"
        if self.failed:
            record, path = self.failed.error_place or self.failed.place
            location = record.locate(path)
            conversation.about.rejection = Rejection(self.failed.error, self.failing_since, self.failures, location)
        if self.request.lossy or is_masked(conversation):
            conversation.behaviour.max_severity = None
        elif self.accepted >= len(self.digests) > 0 or self.request.outcome == "accepted":
            conversation.behaviour.max_severity = "note"
        elif self.accepted > self._has_previous_response:
            conversation.behaviour.last_accepted_reply = conversation.messages[
                self._preamble + self.accepted - self._has_previous_response
            ]
        return conversation


def threads_of(requests: Iterable[CapturedRequest]) -> list[Thread]:
    """Group requests, given in the order in which they were sent. Return the threads in the order of their start."""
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
        for end in {len(thread.digests), thread.before_prompt} - {0}:
            by_ending[thread.target, thread.digests[end - 1]].append(number)
    return threads


def _continued(thread: Thread, threads: list[Thread], by_ending: dict[tuple[object, int], list[int]]) -> int | None:
    """Find the index of the thread that this one replaces. Shared messages that were accepted count for both."""
    for end in range(len(thread.digests), 0, -1):
        for number in reversed(by_ending.get((thread.target, thread.digests[end - 1]), [])[-_CANDIDATES:]):
            earlier = threads[number]
            shared = next(
                (n for n in (len(earlier.digests), earlier.before_prompt) if thread.overlaps(earlier, end, n)), None
            )
            if shared is None:
                continue
            if end == shared:
                thread.accepted = max(thread.accepted, min(earlier.accepted, end))
                earlier.accepted = max(earlier.accepted, min(thread.accepted, end))
            if thread.replaces(earlier, end == len(earlier.digests)):
                return number
    return None


def _digest(message: Message) -> int:
    """Hash a message, ignoring cache markers and whether text is a string or a block."""
    return hash((message.role, *map(_part_digest, message.parts)))


def _part_digest(part: Part) -> int:
    if len(part.children) == 1 and part.children[0].kind == "text":
        content = part.children[0].digest
    else:
        content = hash(tuple(map(_part_digest, part.children))) if part.children else part.digest
    return hash((part.kind, part.id, part.name, part.url, part.signature, content))


def _without_varying_parts(error: str) -> str:
    """Remove the request id and the positions from an error."""
    return _VARYING.sub("", error)


class CaptureHost(Host[None]):
    """The base for read-only hosts whose files hold captured requests."""

    read_only = True
    if_empty: ClassVar[str]
    """The next step for a file that holds no history."""
    if_cut: ClassVar[str] = "Record the request with its whole body"
    """The next step for a rejected request whose history cannot be read."""

    @abstractmethod
    def requests(self, source: Source) -> Iterator[CapturedRequest]:
        """Yield the requests to models, in the order in which they were sent."""

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        unread: list[CapturedRequest] = []

        def readable() -> Iterator[CapturedRequest]:
            for request in self.requests(view.file(self.store)):
                if request.conversation is None:
                    unread.append(request)
                else:
                    yield request

        threads = threads_of(readable())
        if not threads and not unread:
            raise UnrecognisedStore(self.store, f"is a {self.name} that holds no conversation", self.if_empty)
        name = "stdin" if self.store == STDIN else PurePath(self.store).stem
        for number, thread in enumerate(threads, 1):
            id = name if len(threads) == 1 else str(number)
            if only is None or id in only:
                yield thread.as_conversation(id)
        if unread and (only is None or _UNREAD in only):
            _refuse_if_rejected(self.store, unread, self.if_cut)
            yield self._unread(unread)

    def _unread(self, requests: list[CapturedRequest]) -> Conversation:
        record, path = requests[0].place
        which = f"this request and {count(len(requests) - 1, 'later one')} were" if requests[1:] else "this request was"
        damage = Damage("malformed", "harmless", record.locate(path), f"{which} not checked: {_WHY_UNREAD}")
        return Conversation(_UNREAD, [], "chat", damage=[damage], about=About(secondary=True))

    def is_stopped(self, conversation: str) -> bool:
        """Return True. A captured request has been sent, so none of its tools is still running."""
        return True

    def only_read(self) -> Declined:
        return Declined(
            f"a {self.name} is read-only; `convdoctor export` prints its request, and that copy can be repaired"
        )


def _refuse_if_rejected(store: str, unread: list[CapturedRequest], next_step: str) -> None:
    """Fail the scan if an unreadable request was rejected. Otherwise it is normal for recorders to omit content."""
    unchecked = Unchecked(store)
    for record, path in (request.place for request in unread if request.outcome == "rejected"):
        cause = f"its request was rejected, and {_WHY_UNREAD}"
        advice = f"{next_step}, or give its error to `convdoctor explain`."
        unchecked.add(f"at line {record.locate(path).line}", cause, advice)
    unchecked.raise_if_any()
