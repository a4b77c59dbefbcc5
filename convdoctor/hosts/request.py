"""JSON and JSONL of no known host: a request body, a message list, a message a line, or a conversation a line."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import Self

from convdoctor.errors import UnreadableStore, UnrecognisedStore
from convdoctor.hosts.host import Host, Sample
from convdoctor.hosts.json_log import line_damage, plain_patches, read_lines, too_deep
from convdoctor.hosts.wire import (
    THREAD_KEYS,
    check_calls_are_read,
    conversation_at,
    conversation_of,
    history_paths,
    is_message,
    stored_dialect,
)
from convdoctor.model.changes import Change, Moved, Patch, Spawn
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.records import Json, Steps, dig
from convdoctor.options import Options
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord, LineRecord
from convdoctor.stores.view import View
from convdoctor.syntax.jsonlines import Salvage
from convdoctor.syntax.jsonspans import end_of_value
from convdoctor.syntax.jsontext import TooDeep, loads, try_loads, why_invalid

_LOOKS_LIKE_HISTORY = (
    rb'"role"\s*:\s*"(user|assistant|system|developer|tool|model)"|"call_id"\s*:|"(messages|contents)"\s*:\s*\[\s*\{'
)
_OPENS_DOCUMENT = rb'\s*(\{\s*"|\[\s*([\[{"]|null))'
_WRAPPER = "message"
"""The key under which a log's line may hold its message, beside a time and the like."""
_UNREADABLE = "unreadable lines"
"""The conversation that stands for lines which cannot be told to belong to any other."""
_TIME_KEYS = ("timestamp", "created_at", "ts", "time")


class Request(Host):
    name = "request"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Any JSON may hold a conversation far from its start, so reading has the last word."""
        lines = [line for line in (raw.strip(b"\0 \t\r") for raw in sample.head.split(b"\n", 200)[:200]) if line]
        # Prose or code that quotes a message is no log with damaged lines.
        is_log = 0 < len(lines) <= 2 * sum(line.startswith((b"{", b"[{", BOM_UTF8 + b"{")) for line in lines)
        is_json = is_log or (re.match(_OPENS_DOCUMENT, sample.head) and not (lines[1:] and try_loads(lines[0])))
        return cls(sample.path, options) if is_json else None

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        source = view.file(self.store)
        conversations = self._log(source) if _is_log(source) else self._documents(source)
        found = False
        for conversation in conversations:
            found = True
            check_calls_are_read(conversation, self.store)
            if only is None or conversation.id in only:
                yield conversation
        if not found and not source.patched:
            raise self._no_history()

    def _no_history(self) -> UnrecognisedStore:
        advice = "Give a request body, a list of messages, or a file with a message or a conversation on each line."
        return UnrecognisedStore(self.store, "holds no conversation", advice)

    @property
    def _id(self) -> str:
        return "stdin" if self.store == "-" else PurePath(self.store).stem

    def _documents(self, source: Source) -> Iterator[Conversation]:
        records = self._read_documents(source)
        if len(records) > 1 and any(is_message(record.value) for record in records):
            records = [record for record in records if is_message(record.value)]
            dialect = stored_dialect([record.value for record in records], self.options)
            yield conversation_of(self._id, dialect, map(dialect.read, records))
            return
        found = [(record, path) for record in records for path in history_paths(record.value)]
        for number, (record, path) in enumerate(found, 1):
            yield conversation_at(self._id if len(found) == 1 else str(number), record, path, self.options)

    def _read_documents(self, source: Source) -> list[DocumentRecord]:
        """One document, or several in a row, as `jq` prints a log."""
        raw = source.whole()
        try:
            return [DocumentRecord(source, source.start, len(raw), loads(raw))]
        except TooDeep as error:
            raise too_deep(source, 0, error) from None
        except ValueError as error:
            if records := _documents_in_a_row(source, raw):
                return records
            if not re.search(_LOOKS_LIKE_HISTORY, raw):
                raise self._no_history() from None
            advice = "Mend it there or restore it from a backup, then scan it again."
            raise UnreadableStore(self.store, f"is not valid JSON: {why_invalid(error)}", advice) from None

    def _log(self, source: Source) -> Iterator[Conversation]:
        lines = read_lines(source)
        leading: list[tuple[LineRecord, Salvage | None]] = []
        for record, damage in lines:
            leading.append((record, damage))
            values = [record.value, *map(try_loads, damage.records if damage else ())]
            if any(_message_path(value) is not None for value in values):
                yield from self._threads([*leading, *lines])
            elif any(map(history_paths, values)):
                yield from self._conversation_lines(chain(leading, lines))

    def _threads(self, lines: list[tuple[LineRecord, Salvage | None]]) -> Iterator[Conversation]:
        """One conversation, or several if every line names its thread."""
        records = [record for record, _ in lines if _message_path(record.value) is not None or _is_item(record.value)]
        keys = (k for pattern in THREAD_KEYS for r in records[:1] for k in r.value if re.fullmatch(pattern, k.lower()))
        key = next((key for key in keys if all(record.value.get(key) is not None for record in records)), None)
        threads: dict[str, list[LineRecord]] = {}
        for record in records if key else ():
            threads.setdefault(str(record.value[key]), []).append(record)
        found = [self._of_lines(name, own) for name, own in (threads or {self._id: records}).items()]
        if key and any(damage for _, damage in lines):
            found.append(Conversation(_UNREADABLE, [], "chat", secondary=True))
        found[-1].damage += [line_damage(record, damage, "fatal") for record, damage in lines if damage]
        read = set(records)
        if other := next((r for r, _ in lines if r not in read and dig(r.value, ("role",)) is not None), None):
            problem = "lines of this and any other role that is not known were not checked"
            found[-1].damage.append(Damage("malformed", "harmless", other.locate(("role",)), problem))
        return iter(found)

    def _of_lines(self, name: str, records: list[LineRecord]) -> Conversation:
        found = [(record, _message_path(record.value)) for record in records]
        dialect = stored_dialect([dig(record.value, path or ()) for record, path in found], self.options)
        if dialect.name != "responses":
            found = [(record, path) for record, path in found if path is not None]
        conversation = conversation_of(name, dialect, (dialect.read(record, path or ()) for record, path in found))
        for message, (record, _) in zip(conversation.messages, found, strict=True):
            message.time = next((record.value[key] for key in _TIME_KEYS if key in record.value), None)
        return conversation

    def _conversation_lines(self, lines: Iterator[tuple[LineRecord, Salvage | None]]) -> Iterator[Conversation]:
        """Conversations are numbered without regard to damaged lines, so that mending one renames no other."""
        unreadable = Conversation(_UNREADABLE, [], "chat", secondary=True)
        number = 0
        for record, damage in lines:
            if damage:
                unreadable.damage.append(line_damage(record, damage, "fatal"))
                number += sum(len(history_paths(loads(text))) for text in damage.records)
            elif not (paths := history_paths(record.value)) and dig(record.value, ("messages",)):
                problem = "the messages of this line are not a list of messages, and were not checked"
                unreadable.damage.append(Damage("malformed", "fatal", record.locate(("messages",)), problem))
            else:
                for path in paths:
                    number += 1
                    yield conversation_at(str(number), record, path, self.options)
        if unreadable.damage:
            yield unreadable

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches([_wrapped(change) if isinstance(change, Spawn) else change for change in changes])


def _message_path(line: Json) -> Steps | None:
    if is_message(line):
        return ()
    # Lines that link to each other are some host's tree, of which a flat reading raises false alarms.
    wraps = isinstance(line, dict) and is_message(line.get(_WRAPPER)) and not any("parent" in key for key in line)
    return (_WRAPPER,) if wraps else None


def _wrapped(new: Spawn) -> Spawn:
    """A new line is wrapped as its neighbour is, and a message that moves takes its own line along."""
    if not new.path:
        return new
    if isinstance(new.value, Moved):
        return new._replace(value=Moved(new.value.record, ()))
    return new._replace(value={**new.record.value, _WRAPPER: new.value})


def _is_item(value: Json) -> bool:
    """A Responses item of a kind that we do not know."""
    return isinstance(value, dict) and isinstance(value.get("type"), str) and "id" in value


def _is_log(source: Source) -> bool:
    """One record a line, as opposed to one document. Both begin with a bracket, and either may be damaged."""
    lines = (line for _, line in source.lines() if line.strip())
    first, second = next(lines, b""), next(lines, None)
    if second is None:
        return len(first) < Sample.SIZE * 64 and _starts_with_message(first)
    if isinstance(try_loads(first.strip(b"\0")), dict | list) or _starts_with_message(first):
        return True
    opens_document = re.search(rb"[\[{,]\s*$", first) is not None and first.lstrip().startswith((b"[", b"{"))
    return not opens_document and any(isinstance(try_loads(line), dict | list) for line in chain([second], lines))


def _starts_with_message(line: bytes) -> bool:
    text = line.strip(b"\0 \t").decode("utf-8", "replace")
    try:
        return text.startswith("{") and _message_path(loads(text[: end_of_value(text, 0)])) is not None
    except ValueError:
        return False


def _documents_in_a_row(source: Source, raw: bytes) -> list[DocumentRecord]:
    text, records, offset = raw.decode("latin-1"), [], 0
    content = re.compile(r"\S")
    try:
        while found := content.search(text, offset):
            start, offset = found.start(), end_of_value(text, found.start())
            records.append(DocumentRecord(source, source.start + start, offset - start, loads(raw[start:offset])))
    except ValueError:
        return []
    return records
