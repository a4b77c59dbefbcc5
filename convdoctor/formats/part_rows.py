"""For agents that keep a table of sessions, and a row for each message with its role and a JSON list of its parts."""

from __future__ import annotations

import uuid
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from convdoctor.dialects.dialect import string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hostkit.databases import Session, SessionTablesHost
from convdoctor.hostkit.healing import HealingStep
from convdoctor.hostkit.host import Unchecked
from convdoctor.hostkit.json_rows import JsonColumn, RowCodec, json_records, row_patches
from convdoctor.model.changes import Add, Change, Moved, Patch, RowPatch, Spawn
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message, Part, Slot
from convdoctor.model.records import Json, Record
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.ordering import Reordering
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import Style, dumps


class PartList(Shape):
    """A message is the list of its parts. A new one is `{"role": …, "content": parts}`."""

    results_are_blocks = media_joins_text = True

    @abstractmethod
    def parts_of(self, block: dict[str, Json], slot: Slot, index: int) -> list[Part]: ...

    def decode(self, value: Json, slot: Slot) -> Message:
        blocks = [(index, block) for index, block in enumerate(value) if isinstance(block, dict)]
        parts = [part for index, block in blocks for part in self.parts_of(block, slot, index)]
        return Message(string(row_of(slot.record).get("role")), parts, (slot,))

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind != "result":
            return super().as_text(slot, part, role, text)
        (stored,) = self.parts_of(part.raw, slot, int(part.path[0]))  # as sent, it may be without its media
        media = [Moved(slot.record, child.path) for child in stored.children if child.kind in MEDIA]
        return self.as_blocks(slot, part, [self.text_block(text, role), *media])

    def prepend(self, slot: Slot, role: str, blocks: list[Json]) -> list[Change]:
        """Results never share a row with a prompt."""
        if all(part.kind == "result" for part in self.decode(slot.value, slot).parts):
            return [Add(slot.record, (0,), block) for block in blocks]
        return [Spawn(slot.record, (), self.new_message(role, blocks), before=True)]


def row_of(record: Record) -> Row:
    return record.row if isinstance(record, RowRecord) else {}


class PartRowsHost(SessionTablesHost[Session]):
    """Rows are ordered by a time in seconds, and within one second as they were added."""

    owns_database = True
    shape: ClassVar[PartList]
    message_id: ClassVar[str]
    """The column that holds a message's UUID."""

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        if host := super().for_database(database, options):
            host.tables = list(database.tables)  # whatever else looks like messages is never sent
        return host

    @abstractmethod
    def conversation_of(self, database: Database, session: Row, records: Sequence[RowRecord]) -> Conversation:
        """`session` is its row of the table `sessions`. Raises `Declined` if it is not understood."""

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        database, unchecked = view.database(self.store), Unchecked(self.store)
        for session in self.sessions(database, only):
            if not (row := database.first(self.table("sessions"), {"id": session.id})):
                continue  # what a deleted session left behind
            table, removal = session.table, partial(self.patches, database, session)
            records, damage = json_records(
                database, table.name, table.message, session.rows, _is_list, "fatal", removal
            )
            try:
                if len(damage) > max(len(records), 1):
                    raise Declined(f"most of its rows are not messages of {self.name}")
                conversation = self.conversation_of(database, row, records)
            except Declined as cause:
                unchecked.add(session.id, str(cause))
                continue
            conversation.damage += damage
            conversation.host_state, conversation.behaviour.open_call = session, "sent"
            conversation.about.updated = session.rows[-1][table.order]
            conversation.about.secondary = bool(row.get("parent_session_id"))
            conversation.about.host_version = self.options.host_version
            yield conversation
        unchecked.raise_if_any()

    def messages_in(self, records: Sequence[RowRecord]) -> list[Message]:
        """Those that have parts to send. One that holds only results is a tool's."""
        messages = [self.shape.read(record) for record in records]
        for message, record in zip(messages, records, strict=True):
            message.time = record.row[self.layout.order]
            if message.role == "user" and all(part.kind == "result" for part in message.parts):
                message.role = "tool"
        return [message for message in messages if message.parts]

    def healed(self, id: str, stored: list[Message], dialect: str, steps: Sequence[HealingStep]) -> Conversation:
        sent = stored
        for step in steps:
            sent = step(sent, "chat")
        return Conversation(id, sent, dialect, unhealed=stored if sent != stored else None)

    def codec(self) -> RowCodec:
        return JsonColumn(self.layout.message)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return self.patches(view.database(self.store), self.state_of(conversation), changes)

    def patches(self, database: Database, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        reordering = Reordering(database, session.table.name, session.table.order)
        in_place = [change for change in changes if not isinstance(change, Spawn)]
        added = [self._new_row(database, session, change) for change in changes if isinstance(change, Spawn)]
        return [*row_patches(reordering, session.rows, in_place, self.codec()), *added]

    def new_cells(self, message: Json) -> dict[str, Any]:
        """The role and the parts of a new row, and the columns that it must not take from its neighbour."""
        return {"role": message["role"], self.layout.message: message["content"]}

    def _new_row(self, database: Database, session: Session, spawn: Spawn) -> RowPatch:
        """It gets the time of the row before it, and so sorts behind every row of that second."""
        table, rows, neighbour = session.table, session.rows, row_of(spawn.record)
        index = next(index for index, row in enumerate(rows) if row is neighbour) - spawn.before
        if index < 0 or (index + 1 < len(rows) and rows[index][table.order] == rows[index + 1][table.order]):
            raise Declined("no row can be put between two rows of the same second")
        row = {**rows[index], **self.new_cells(spawn.value), self.message_id: str(uuid.uuid4())}
        row[table.message] = dumps(row[table.message], Style.of(b"[]")).decode()
        row |= {column: database.fresh_integer(table.name, column) for column in table.ties}
        return database.insert(table.name, row)


def _is_list(value: Json) -> bool:
    return isinstance(value, list)
