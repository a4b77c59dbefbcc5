"""A chat in a JSON file: a list of messages, or an object that has one under `messages`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from convdoctor.errors import HEAL_ON_THE_WIRE, NotUnderstood
from convdoctor.hostkit.files import DocumentHost
from convdoctor.hostkit.host import Sample
from convdoctor.hosts.vercel_ai import VercelAi
from convdoctor.hosts.vercel_ai.recognising import are_own, why_unread
from convdoctor.model.changes import Change
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, Record, dig
from convdoctor.syntax.jsontext import try_loads

_PUNCTUATION = re.compile(r"[\s,:]*")


class ChatFile(DocumentHost):
    name = VercelAi.name

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        first_line, _, rest = sample.head.strip().partition(b"\n")
        if rest and try_loads(first_line):
            return False  # a document on each line
        return are_own(list(_leading_messages(sample.head.decode("utf-8", "replace").lstrip())))

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        from convdoctor.hosts.vercel_ai.sending import conversation_of, message_at

        (document,) = records
        path = () if type(document.value) is list else ("messages",)
        history = dig(document.value, path)
        if cause := why_unread(history) if type(history) is list else "it holds no list of messages":
            raise NotUnderstood(self.store, f"was not checked: {cause}", HEAL_ON_THE_WIRE)
        return conversation_of(id, [message_at(document, (*path, i)) for i in range(len(history))], self.options)

    def in_records(self, changes: Sequence[Change]) -> list[Change]:
        from convdoctor.hosts.vercel_ai.shapes import with_results_in_calls

        return list(with_results_in_calls(changes))

    def advice(self, conversation: Conversation) -> str:
        from convdoctor.hosts.vercel_ai.sending import ADVICE

        return ADVICE


def _leading_messages(head: str) -> Iterator[Json]:
    """The whole messages at the start of a file, which may be cut anywhere."""
    decoder = json.JSONDecoder()

    def next_start(end: int) -> int:
        found = _PUNCTUATION.match(head, end)
        return found.end() if found else end

    with suppress(ValueError, RecursionError):
        position, key = 0 if head.startswith("[") else next_start(1), None
        while head.startswith("{") and key != "messages":
            key, end = decoder.raw_decode(head, position)
            position = next_start(end if key == "messages" else decoder.raw_decode(head, next_start(end))[1])
        position += 1
        while True:
            message, position = decoder.raw_decode(head, next_start(position))
            yield message
