"""The bases for hosts that keep files: JSON documents, or a log with a JSON record on each line."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath
from typing import ClassVar, Self

from convdoctor.errors import Declined, NotUnderstood, UnreadableStore
from convdoctor.hostkit.host import Sample, State, Unchecked, check_mostly_readable
from convdoctor.hostkit.json_log import line_damage, plain_patches, read_document, read_lines
from convdoctor.hostkit.messages import MessageHost
from convdoctor.model.changes import Change, Cut, Patch, Spawn
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.records import Json, JsonPath, Location, Record, dig
from convdoctor.options import Options
from convdoctor.stores.addresses import STDIN
from convdoctor.stores.nested import in_outer_records
from convdoctor.stores.spans import LineRecord
from convdoctor.stores.view import View


class FileHost(MessageHost[State]):
    @classmethod
    @abstractmethod
    def recognises(cls, sample: Sample) -> bool:
        """Tell whether a file that starts so is this host's."""

    @classmethod
    def store_of(cls, sample: Sample) -> str:
        """Return the store that the file belongs to: itself, or a folder that holds one conversation."""
        return sample.path

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        return cls(cls.store_of(sample), options) if options.host == cls.name or cls.recognises(sample) else None

    def conversation_id(self) -> str:
        return "stdin" if self.store == STDIN else PurePath(self.store).stem

    def ids(self, view: View, prefix: str = "") -> list[str]:
        return [id for id in [self.conversation_id()] if id.startswith(prefix)]

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(self.in_records(in_outer_records(changes)))

    def _with_damage(self, id: str, records: Sequence[Record], damage: list[Damage]) -> Conversation:
        check_mostly_readable(self, unreadable=len(damage), readable=len(records))
        conversation = self.conversation_of(id, records)
        self.add_damage(conversation, damage)
        return conversation


class DocumentHost(FileHost[State]):
    """A host that keeps one conversation in one JSON document, or in a folder of them."""

    history_path: ClassVar[JsonPath | None] = ()
    """Where in a document its list of messages lies. None if each document is the record of one message."""

    def files(self) -> Sequence[str]:
        """Return the documents, in order. Override it, with `store_of`, for a folder."""
        return [self.store]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        if only is not None and self.conversation_id() not in only:
            return
        records, damage = list[Record](), list[Damage]()
        for path in self.files():
            source = view.file(path)
            try:
                records.append(
                    read_document(source, "Correct it there or restore it from a backup, then scan it again.")
                )
            except UnreadableStore as error:
                if self.history_path is not None:
                    raise
                damage.append(Damage("unreadable", self.bad_record, Location(path), f"the file {error.cause}"))
            source.close()  # a folder may hold more files than can be open at once
        yield self._with_damage(self.conversation_id(), records, damage)

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        if self.history_path is None:
            return super().conversation_of(id, records)
        return self.as_sent(id, (self.shape.read(r, path) for r in records for path in self.message_paths(r)))

    def message_paths(self, document: Record) -> list[JsonPath]:
        path = self.history_path or ()
        if not isinstance(history := dig(document.value, path), list):
            raise NotUnderstood(self.store, f"holds no list of {self.name} messages", "Check the file, or --host.")
        return [(*path, index) for index in range(len(history))]

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        if any(isinstance(change, Spawn) or (isinstance(change, Cut) and not change.path) for change in changes):
            raise Declined("no file is added to the store or taken out of it")
        return super().write(view, conversation, changes)


class LogHost(FileHost[State]):
    """A host with a JSON record on each line.

    The file is one conversation, unless `thread_path` tells several apart.
    """

    thread_path: ClassVar[JsonPath | None] = None
    """Where in a record the id of its conversation lies."""
    share = slice(None)
    """The conversations that this copy of the host reads, after `split`."""

    @property
    def has_threads(self) -> bool:
        return self.thread_path is not None

    def thread_of(self, value: Json) -> str | None:
        """Return the id of a record's conversation, or None if it belongs to none."""
        named = dig(value, self.thread_path or ())
        return None if named is None else str(named)

    def threads(self, view: View) -> Collection[str]:
        return self._index(view)

    def ids(self, view: View, prefix: str = "") -> list[str]:
        if not self.has_threads:
            return super().ids(view, prefix)
        return [id for id in self.threads(view) if id.startswith(prefix)]

    def split(self, view: View, count: int) -> Sequence[Self]:
        total = len(self.ids(view)) if self.has_threads else 1
        copies = [copy.copy(self) for _ in range(min(count, total // self.worth_a_worker))]
        for index, host in enumerate(copies):
            host.share = slice(total * index // len(copies), total * (index + 1) // len(copies))
        return copies or [self]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        source = view.file(self.store)
        if not self.has_threads:
            if only is None or self.conversation_id() in only:
                lines = list(read_lines(source))
                damage = [line_damage(record, found, self.bad_record) for record, found in lines if found]
                records = [record for record, found in lines if not found]
                yield self._with_damage(self.conversation_id(), records, damage)
            return
        unchecked = Unchecked(self.store)
        for id, (spans, damage) in list(self._index(view).items())[self.share]:
            if only is None or id in only:
                try:
                    yield self._with_damage(id, [LineRecord(source, *span).loaded() for span in spans], damage)
                except NotUnderstood as refusal:
                    unchecked.refuse(id, refusal)
        unchecked.raise_if_any()

    def _index(self, view: View) -> dict[str, tuple[list[tuple[int, int]], list[Damage]]]:
        """Find where each conversation's lines are, so that only one conversation has to be in memory at a time."""
        index: dict[str, tuple[list[tuple[int, int]], list[Damage]]] = defaultdict(lambda: ([], []))
        thread = self.conversation_id()
        for record, found in read_lines(view.file(self.store)):
            if found:  # it is reported with the conversation that was being written
                index[thread][1].append(line_damage(record, found, self.bad_record))
            elif (named := self.thread_of(record.value)) is not None:
                index[thread := named][0].append((record.offset, record.length))
        return index
