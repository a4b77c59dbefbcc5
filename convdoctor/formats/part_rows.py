"""The base for agents with a table of sessions and a row for each message, whose parts are a JSON list."""

from __future__ import annotations

import uuid
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from convdoctor.dialects.dialect import string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import RowsHost, Session
from convdoctor.hostkit.transcript import Transcript
from convdoctor.model.changes import Add, Change, Moved, RowPatch, Spawn
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message, Part, Slot
from convdoctor.model.records import Json, Record
from convdoctor.options import Options
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.syntax.jsontext import Style, dumps


class PartList(Shape):
    """A stored message is a list of parts, and its role is a column. A new one is `{"role": …, "content": parts}`."""

    results_are_blocks = True
    media_joins_text = True

    @abstractmethod
    def parts_of(self, block: dict[str, Json], slot: Slot, index: int) -> list[Part]: ...

    def decode(self, value: Json, slot: Slot) -> Message:
        blocks = [(index, block) for index, block in enumerate(value) if isinstance(block, dict)]
        parts = [part for index, block in blocks for part in self.parts_of(block, slot, index)]
        return Message(string(row_of(slot.record).get("role")), parts, (slot,))

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind != "result":
            return super().as_text(slot, part, role, text)
        # Decode the result again, because the one that is sent may have lost its media.
        (stored,) = self.parts_of(part.raw, slot, int(part.path[0]))
        media = [Moved(slot.record, child.path) for child in stored.children if child.kind in MEDIA]
        return self.as_blocks(slot, part, [self.text_block(text, role), *media])

    def prepend(self, slot: Slot, role: str, blocks: list[Json]) -> list[Change]:
        """Add results before a message. They get a row of their own, unless that message holds only results."""
        if all(part.kind == "result" for part in self.decode(slot.value, slot).parts):
            return [Add(slot.record, (0,), block) for block in blocks]
        return [Spawn(slot.record, (), self.new_message(role, blocks), before=True)]


def row_of(record: Record) -> Row:
    return record.row if isinstance(record, RowRecord) else {}


@dataclass(slots=True, eq=False)
class _ListedSession(Session):
    own_row: Row
    """Its row of the table `sessions`."""


class PartRowsHost(RowsHost):
    """Rows are ordered by a time in seconds. Within one second they are in the order in which they were added."""

    owns_database = True
    shape: ClassVar[PartList]
    message_id: ClassVar[str]
    """The column that holds a message's UUID."""

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        if host := super().for_database(database, options):
            host.tables = list(database.tables)  # Nothing else in the database is sent, even if it looks like messages.
        return host

    @abstractmethod
    def fill(self, transcript: Transcript, session: Row, records: Sequence[RowRecord]) -> None:
        """Note what the rows say. `session` is the row of the table `sessions`. May raise `NotUnderstood`."""

    def is_record(self, value: Json) -> bool:
        return isinstance(value, list)

    def sessions(self, database: Database, layout: TableLayout, only: Collection[str] | None) -> Iterator[Session]:
        """Skip the messages that a deleted session has left behind."""
        for session in super().sessions(database, layout, only):
            if row := database.first(self.table("sessions"), {"id": session.id}):
                yield _ListedSession(session.id, database, layout, session.rows, row)

    def conversation_in(self, session: Session, records: Sequence[RowRecord]) -> Conversation:
        assert isinstance(session, _ListedSession)
        transcript = self.transcript(session.id)
        transcript.about.updated = session.rows[-1][self.layout.order]
        transcript.about.secondary = bool(session.own_row.get("parent_session_id"))
        self.fill(transcript, session.own_row, records)
        return transcript.conversation()

    def messages_in(self, records: Iterable[RowRecord]) -> Iterator[Message]:
        """Yield the messages that have parts to send. One that holds only results gets the role `tool`."""
        for record in records:
            message = self.shape.read(record)
            message.time = record.row[self.layout.order]
            if message.role == "user" and all(part.kind == "result" for part in message.parts):
                message.role = "tool"
            if message.parts:
                yield message

    def patches(self, session: Session, changes: Sequence[Change]) -> list[RowPatch]:
        in_place = [change for change in changes if not isinstance(change, Spawn)]
        added = [self._new_row(session, change) for change in changes if isinstance(change, Spawn)]
        return [*super().patches(session, in_place), *added]

    def new_cells(self, message: Json) -> dict[str, Any]:
        """Return the role and the parts of a new row, and the columns that it must not copy from its neighbour."""
        return {"role": message["role"], self.layout.message: message["content"]}

    def _new_row(self, session: Session, spawn: Spawn) -> RowPatch:
        """A new row gets the time of the row before it, and so sorts after every row of that second."""
        table = session.layout.table
        time = self.layout.order
        rows = session.rows
        neighbour = next(index for index, row in enumerate(rows) if row is row_of(spawn.record))
        previous = neighbour - 1 if spawn.before else neighbour
        is_last = previous + 1 == len(rows)
        if previous < 0 or (not is_last and rows[previous][time] == rows[previous + 1][time]):
            raise Declined("rows are sorted by their time, so none can be added between two rows of the same second")
        row = {**rows[previous], **self.new_cells(spawn.value), self.message_id: str(uuid.uuid4())}
        row[self.layout.message] = dumps(row[self.layout.message], Style.of(b"[]")).decode()
        for column in self.layout.ties:
            row[column] = session.database.fresh_integer(table, column)
        return session.database.insert(table, row)
