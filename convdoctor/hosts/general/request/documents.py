"""Reading a file that is one JSON document, or several in a row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from convdoctor.dialects.histories import (
    conversation_of,
    history_paths,
    is_message,
    stored_dialect,
)
from convdoctor.errors import UnreadableStore, UnrecognisedStore, not_understood
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.json_log import parsed_document
from convdoctor.hosts.general.guessing.checks import (
    accept,
    refuse_lookalike,
)
from convdoctor.hosts.general.guessing.lookalikes import speaker_of
from convdoctor.hosts.general.guessing.message_lists import MessageList
from convdoctor.hosts.general.request.found import Found, conversation_in, file_id, refused
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord
from convdoctor.syntax.jsonspans import end_of_value
from convdoctor.syntax.jsontext import loads, why_invalid

_LOOKS_LIKE_HISTORY = (
    rb'"role"\s*:\s*"(user|assistant|system|developer|tool|model)"|"call_id"\s*:|"(messages|contents)"\s*:\s*\[\s*\{'
)
_MOST_OWN_LISTS = 4
"""An object with more lists of messages than this is not one conversation's. It holds conversations by their ids."""

Pattern: TypeAlias = tuple[str | None, ...]
"""A path in which None stands for any index."""


def no_history(store: str) -> UnrecognisedStore:
    advice = (
        "Give a request body, a list of messages, or a file with a message or a conversation on each line. "
        "If it has messages in a form of its own, `convdoctor layout STORE` drafts a layout to give with --layout."
    )
    return UnrecognisedStore(store, "holds no conversation", advice)


def read_documents(host: Host, source: Source) -> Iterator[Found]:
    records = _records(host, source)
    if len(records) > 1 and any(is_message(record.value) for record in records):
        yield Found(file_id(host.store), partial(_conversation_of_messages, host, records))
        return
    found = [(record, path) for record in records for path in history_paths(record.value)]
    if not found:
        refuse_lookalike(host.store, [record.value for record in records])
    lists_in = Counter((record, path[:-1]) for record, path in found)
    for number, (record, path) in enumerate(found, 1):
        name = file_id(host.store) if len(found) == 1 else str(number)
        yield conversation_in(host, name, record, path, is_alone=lists_in[record, path[:-1]] > _MOST_OWN_LISTS)
    patterns = {pattern_of(path) for _, path in found}
    known = set(found)
    for record in records:
        yield from unread_beside(host, record, patterns, known)


def pattern_of(path: JsonPath) -> Pattern:
    return tuple(step if isinstance(step, str) else None for step in path)


def unread_beside(
    host: Host, record: Record, patterns: Collection[Pattern], known: Collection[tuple[Record, JsonPath]]
) -> Iterator[Found]:
    """Refuse each unrecognised list that has a prompt and is at the same kind of path as the file's conversations."""
    for path in (path for pattern in patterns for path in _paths_like(record.value, pattern)):
        if (record, path) not in known and "user" in map(speaker_of, dig(record.value, path)):
            refusal = not_understood(host.store, "most of its records do not read as messages")
            yield refused(f"at {record.locate(path).pointer}", refusal)


def _paths_like(value: Json, pattern: Pattern) -> Iterator[JsonPath]:
    """Yield the path of each list that fits the pattern."""
    if not pattern:
        if isinstance(value, list):
            yield ()
        return
    steps: Sequence[str | int] = ()
    if pattern[0] is not None:
        steps = [pattern[0]]
    elif type(value) is list:
        steps = range(len(value))
    for step in steps:
        yield from ((step, *rest) for rest in _paths_like(dig(value, (step,)), pattern[1:]))


def _conversation_of_messages(host: Host, records: list[DocumentRecord]) -> Conversation:
    dialect = stored_dialect([record.value for record in records], host.options)
    if not all(is_message(r.value) or (dialect.name == "responses" and is_item(r.value)) for r in records):
        raise not_understood(host.store, "it has records of other kinds among its messages")
    conversation = conversation_of(file_id(host.store), dialect, map(dialect.read, records))
    return accept(MessageList(conversation, host.store), host.options)


def _records(host: Host, source: Source) -> list[DocumentRecord]:
    """Parse one document, or several in a row, which is how `jq` prints a log."""
    raw = source.whole()
    try:
        return [parsed_document(source, raw)]
    except ValueError as error:
        if records := _documents_in_a_row(source, raw):
            return records
        if not re.search(_LOOKS_LIKE_HISTORY, raw):
            raise no_history(host.store) from None
        advice = "Correct it there or restore it from a backup, then scan it again."
        raise UnreadableStore(host.store, f"is not valid JSON: {why_invalid(error)}", advice) from None


def is_item(value: Json) -> bool:
    """Tell whether the value may be a Responses item of an unknown kind."""
    return isinstance(value, dict) and isinstance(value.get("type"), str) and "id" in value


def _documents_in_a_row(source: Source, raw: bytes) -> list[DocumentRecord]:
    text = raw.decode("latin-1")  # Its offsets are then those of the bytes.
    records = []
    offset = 0
    content = re.compile(r"\S")
    try:
        while found := content.search(text, offset):
            start = found.start()
            offset = end_of_value(text, start)
            records.append(DocumentRecord(source, source.start + start, offset - start, loads(raw[start:offset])))
    except ValueError:
        return []
    return records
