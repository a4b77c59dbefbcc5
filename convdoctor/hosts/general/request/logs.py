"""Telling a log from a document, and reading one that has a whole conversation on each line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from convdoctor.dialects.histories import (
    history_paths,
)
from convdoctor.errors import NotUnderstood
from convdoctor.hostkit.host import Host, Sample
from convdoctor.hostkit.json_log import line_damage, read_lines
from convdoctor.hosts.general.guessing.checks import (
    refuse_lookalike,
)
from convdoctor.hosts.general.guessing.lookalikes import speaker_of
from convdoctor.hosts.general.request.found import Found, Share, conversation_in, refused
from convdoctor.hosts.general.request.message_lines import (
    UNREADABLE,
    check_damage,
    message_path,
    mixed_lines,
    read_message_lines,
    thread_keys,
)
from convdoctor.model.conversation import About, Conversation, Damage
from convdoctor.model.records import Json, dig
from convdoctor.stores.source import Source
from convdoctor.support.limits import LARGE_FILE, MIB
from convdoctor.syntax.jsonspans import end_of_value
from convdoctor.syntax.jsontext import loads, try_loads


def is_log(source: Source) -> bool:
    """Tell whether the file has a record on each line, and is not one document. Either may be damaged."""
    lines = (line for _, line in source.lines() if line.strip())
    first = next(lines, b"")
    second = next(lines, None)
    if second is None:
        return len(first) < Sample.SIZE * 64 and _starts_with_message(first)
    if isinstance(try_loads(first.strip(b"\0")), dict | list) or _starts_with_message(first):
        return True
    opens_document = re.search(rb"[\[{,]\s*$", first) is not None and first.lstrip().startswith((b"[", b"{"))
    return not opens_document and any(isinstance(try_loads(line), dict | list) for line in chain([second], lines))


def has_several(source: Source) -> bool:
    """Tell whether the first of several lines is a whole conversation, or a message that names its thread."""
    line, newline, _ = source.read(source.start, MIB).partition(b"\n")
    first = try_loads(line) if newline else None
    return bool(history_paths(first) if message_path(first) is None else next(thread_keys(first), None))


def _starts_with_message(line: bytes) -> bool:
    text = line.strip(b"\0 \t").decode("utf-8", "replace")
    try:
        return text.startswith("{") and message_path(loads(text[: end_of_value(text, 0)])) is not None
    except ValueError:
        return False


def read_log(host: Host, source: Source, share: Share) -> Iterator[Found]:
    leading: list[Json] = []
    for record, damage in read_lines(source):
        values = [record.value, *map(try_loads, damage.records if damage else ())]
        if any(message_path(value) is not None for value in values):
            return read_message_lines(host, source, share)
        if any(map(history_paths, values)):
            return _conversation_lines(host, source, share)
        if record.offset < LARGE_FILE:
            leading.append(record.value)
    refuse_lookalike(host.store, leading)
    return iter(())


def _conversation_lines(host: Host, source: Source, share: Share) -> Iterator[Found]:
    """Find a conversation on each line. Those on damaged lines are counted too, so that a repair changes no id."""
    unreadable = Conversation(UNREADABLE, [], "chat", about=About(secondary=True))
    number = total = 0
    damaged = []
    strays: list[NotUnderstood] = []
    start, stop = share.bounds(source.size)
    for record, damage in read_lines(source):
        if record.offset >= stop:
            return
        total += 1
        if damage:
            damaged.append((record, damage))
            unreadable.damage.append(line_damage(record, damage, "fatal"))
            number += sum(len(history_paths(loads(text))) for text in damage.records)
        elif paths := history_paths(record.value):
            for path in paths:
                number += 1
                if record.offset >= start:
                    yield conversation_in(host, str(number), record, path)
        elif dig(record.value, ("messages",)):
            problem = "the messages of this line are not a list of messages, and were not checked"
            unreadable.damage.append(Damage("malformed", "fatal", record.locate(("messages",)), problem))
        elif not _is_request_without_history(record.value):
            refusal = mixed_lines(host.store, record, "a conversation")
            if message_path(record.value) is not None or speaker_of(record.value):
                raise refusal  # This line is a message, so the other lines may be parts of the same conversation.
            strays.append(refusal)
            if record.offset >= start:
                yield refused(f"on line {source.line_at(record.offset)}", refusal)
    check_damage(host.store, damaged, total)
    if strays and 2 * len(strays) >= total:
        raise strays[0]
    if unreadable.damage and share.is_last:
        yield Found(UNREADABLE, lambda: unreadable)


def _is_request_without_history(line: Json) -> bool:
    """Tell whether the line is a request or a batch entry that has no messages, or only a string as its input."""
    requests = (dig(line, envelope) for envelope in ((), ("body",)))
    return any(dig(r, ("messages",)) == [] or isinstance(dig(r, ("input",)), str) for r in requests)
