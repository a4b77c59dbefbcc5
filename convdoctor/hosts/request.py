"""JSON and JSONL of no known host: a request body, a message list, a message a line, or a conversation a line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import Self

from convdoctor.errors import UnreadableStore, UnrecognisedStore
from convdoctor.hosts.host import Host, Sample
from convdoctor.hosts.json_log import line_damage, plain_patches, read_lines, too_deep
from convdoctor.hosts.wire import conversation_at, conversation_of, history_path, is_message, stored_dialect
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json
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
_TIME_KEYS = ("timestamp", "created_at", "ts", "time")


class Request(Host):
    name = "request"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Any JSON may hold a conversation far from its start, so reading has the last word."""
        is_json = sample.head.lstrip(b"\0 \t\r\n").startswith((b"{", b"[")) or any(map(is_message, sample.objects))
        return cls(sample.path, options) if is_json else None

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        source = view.file(self.store)
        conversations = self._log(source) if _is_log(source) else self._documents(source)
        found = False
        for conversation in conversations:
            found = True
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
        found = []
        for record in records:
            if (path := history_path(record.value)) is not None:
                found.append((record, path))
            elif isinstance(record.value, list):
                paths = enumerate(map(history_path, record.value))
                found += [(record, (index, *path)) for index, path in paths if path is not None]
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
            if any(map(is_message, values)):
                yield self._message_lines([*leading, *lines])
            elif any(history_path(value) is not None for value in values):
                yield from self._conversation_lines(chain(leading, lines))

    def _message_lines(self, lines: list[tuple[LineRecord, Salvage | None]]) -> Conversation:
        records = [record for record, _ in lines if is_message(record.value) or _is_item(record.value)]
        dialect = stored_dialect([record.value for record in records], self.options)
        if dialect.name != "responses":
            records = [record for record in records if is_message(record.value)]
        conversation = conversation_of(self._id, dialect, map(dialect.read, records))
        for message, record in zip(conversation.messages, records, strict=True):
            message.time = next((record.value[key] for key in _TIME_KEYS if key in record.value), None)
        conversation.damage += [line_damage(record, damage, "fatal") for record, damage in lines if damage]
        return conversation

    def _conversation_lines(self, lines: Iterator[tuple[LineRecord, Salvage | None]]) -> Iterator[Conversation]:
        """Conversations are numbered without regard to damaged lines, so that mending one renames no other."""
        unreadable = Conversation("unreadable lines", [], "chat", secondary=True)
        number = 0
        for record, damage in lines:
            if damage:
                unreadable.damage.append(line_damage(record, damage, "fatal"))
                number += sum(history_path(loads(text)) is not None for text in damage.records)
            elif (path := history_path(record.value)) is not None:
                number += 1
                yield conversation_at(str(number), record, path, self.options)
        if unreadable.damage:
            yield unreadable

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(changes)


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
        return text.startswith("{") and is_message(loads(text[: end_of_value(text, 0)]))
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
