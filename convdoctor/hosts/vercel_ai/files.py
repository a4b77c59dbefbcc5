"""A chat in a JSON file: a list of messages, or an object that has one under `messages`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from convdoctor.errors import not_understood
from convdoctor.hostkit.files import DocumentHost
from convdoctor.hostkit.host import Sample
from convdoctor.hosts.vercel_ai.recognising import are_own, why_unread
from convdoctor.hosts.vercel_ai.sending import AiSdkHost, message_at
from convdoctor.hosts.vercel_ai.shapes import with_results_in_calls
from convdoctor.model.changes import Change
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, Record, dig
from convdoctor.syntax.jsontext import try_loads

_SIGN = re.compile(rb'"toolCallId"|"parts"\s*:\s*\[\s*\{')
_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class ChatFile(AiSdkHost[None], DocumentHost[None]):
    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if not _SIGN.search(sample.head):
            return False
        first_line, _, rest = sample.head.strip().partition(b"\n")
        if rest and try_loads(first_line):
            return False  # This is JSON Lines.
        return are_own(list(_leading_messages(sample.head.decode("utf-8", "replace").lstrip())))

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        (document,) = records
        path = () if type(document.value) is list else ("messages",)
        history = dig(document.value, path)
        if type(history) is not list:
            raise not_understood(self.store, "it holds no list of messages")
        if why := why_unread(history):
            raise not_understood(self.store, why)
        return self.conversation_from(id, [message_at(document, (*path, index)) for index in range(len(history))])

    def in_records(self, changes: Sequence[Change]) -> list[Change]:
        return with_results_in_calls(changes)


def _leading_messages(head: str) -> Iterator[Json]:
    """Yield the complete messages at the start of a file. `head` may end anywhere."""
    with suppress(ValueError, RecursionError):
        list_start = _start_of_messages(head) if head.startswith("{") else 0
        position = list_start + 1
        while True:
            message, position = _next_value(head, position)
            yield message


def _start_of_messages(head: str) -> int:
    """Return where the value of an object's key `messages` begins. Raise ValueError if `head` has no such key."""
    key, position = _next_value(head, 1)
    while key != "messages":
        _, position = _next_value(head, position)
        key, position = _next_value(head, position)
    return _after_separators(head, position)


def _next_value(text: str, position: int) -> tuple[Json, int]:
    """Return the next JSON value, and where it ends."""
    return _DECODER.raw_decode(text, _after_separators(text, position))


def _after_separators(text: str, position: int) -> int:
    found = _SEPARATORS.match(text, position)
    return found.end() if found else position
