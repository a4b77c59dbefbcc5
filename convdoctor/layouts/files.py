"""Reading and repairing a JSON document, or JSON lines, through a layout."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Self

from convdoctor.dialects.histories import history_path
from convdoctor.errors import NotUnderstood, UnrecognisedStore
from convdoctor.hostkit.files import LogHost
from convdoctor.hostkit.host import Sample, Unchecked
from convdoctor.hostkit.json_log import plain_patches, read_document
from convdoctor.layouts.host import LayoutHost, State
from convdoctor.layouts.model import Layout
from convdoctor.layouts.paths import Path
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.stored import FileSource, Source
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.options import Options
from convdoctor.stores.view import View


class LayoutFile(LayoutHost, LogHost[State]):
    @classmethod
    def with_layout(cls, path: str, options: Options, layout: Layout) -> Self:
        host = cls(path, options)
        host.use(layout)
        return host

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return False

    @cached_property
    def _projector(self) -> Projector:
        return Projector(self.described_by)

    @cached_property
    def _key_paths(self) -> list[Path]:
        return list(map(Path, self.described_by.conversation))

    @property
    def has_threads(self) -> bool:
        return bool(self.described_by.conversation) or self.described_by.records is not None

    def thread_of(self, value: Json) -> str | None:
        found = [next((match for _, match in path.matches(value)), None) for path in self._key_paths]
        return "/".join(map(str, found)) if any(each is not None for each in found) else self.conversation_id()

    def threads(self, view: View) -> Collection[str]:
        return super().threads(view) if self.described_by.file == "jsonl" else self._in_document(view)

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        if self.described_by.file == "jsonl":
            yield from super().read(view, only)
            return
        unchecked = Unchecked(self.store)
        for id, sources in list(self._in_document(view).items())[self.share]:
            try:
                if only is None or id in only:
                    yield self._from_sources(id, sources)
            except NotUnderstood as refusal:
                unchecked.refuse(id, refusal)
        unchecked.raise_if_any()

    def _in_document(self, view: View) -> dict[str, list[Source]]:
        layout = self.described_by
        document = read_document(view.file(self.store), 'If it has a record on each line, set file = "jsonl".')
        records = layout.records
        if records is None and isinstance(document.value, list) and not (layout.message.each or layout.message.json):
            records = Path("$[*]")
        matches = records.matches(document.value) if records else [((), document.value)]
        if not matches and layout.records and document.value:
            cause = f"has nothing at {layout.records.text}, where {layout.source_name} expects its records"
            raise UnrecognisedStore(self.store, cause, "Check the key records.")
        holds_conversations = bool(layout.records and layout.message.each and not layout.conversation)
        grouped: dict[str, list[Source]] = {}
        for path, value in matches:
            id = (holds_conversations and _name_of(path, layout.records)) or self.thread_of(value) or ""
            grouped.setdefault(id, []).append(FileSource(path, value, document))
        return grouped

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        return self._from_sources(id, [FileSource((), record.value, record) for record in records])

    def _from_sources(self, id: str, sources: list[Source]) -> Conversation:
        layout = self.described_by
        whole = None if layout.message.each or len(sources) != 1 else layout.message.json
        for at, value in whole.matches(sources[0].value, sources[0].path)[:1] if whole else ():
            if (inner := history_path(value)) is not None:
                conversation = self.history_at(id, sources[0].record, (*at, *inner))
                if not inner:  # The keys beside a list are the program's own, and not those of a request.
                    conversation.settings = {}
                    conversation.settings_at = None
                conversation.host_state = State(self._projector, ())
                self.add_facts(self._projector, sources, conversation)
                return conversation
        return self.conversation_from(id, self._projector, sources)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(self.stored_changes(conversation, changes))


def _name_of(path: JsonPath, records: Path | None) -> str:
    """Name a conversation by the steps to it that the layout leaves open, so that no two get the same name."""
    fixed = records.names if records else []
    if len(fixed) == len(path):
        return "/".join(str(step) for step, name in zip(path, fixed, strict=True) if step != name)
    return "/".join(map(str, path[:-1] if fixed and path and path[-1] == fixed[-1] else path))


def may_describe(layout: Layout, sample: Sample) -> bool:
    """Tell whether the start of a file has the first keys that a layout looks for."""
    message = layout.message
    role = message.role.paths[0] if message.role and message.role.paths else None
    first = layout.records or message.each or message.json or role
    names = [name for name in first.names if name][:1] if first else []
    return sample.head.lstrip()[:1] in (b"{", b"[") and all(f'"{name}"'.encode() in sample.head for name in names)
