"""What `DocumentHost`, `LogHost` and `RowsHost` share: decoding stored records into a transcript."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hostkit.host import Host, State
from convdoctor.hostkit.routes import Route
from convdoctor.model.changes import Change, Moved, Spawn
from convdoctor.model.conversation import Conversation, Damage, Effect
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, JsonPath, Record, dig


class MessageHost(Host[State]):
    """A host that is described by its class attributes, and overrides a method only where it needs code."""

    shape: ClassVar[Shape]
    """How one stored message is laid out: a dialect, or a `Shape` of the host's own."""
    dialect: ClassVar[str | None] = None
    """The dialect that the program speaks, if that is not its shape."""
    message_path: ClassVar[JsonPath] = ()
    """Where in a record its message lies. A record with nothing there is not sent."""
    time_path: ClassVar[JsonPath | None] = None
    """Where in a record its time lies."""
    bad_record: ClassVar[Effect] = "fatal"
    """What a record that is not JSON does to the host."""

    def message_in(self, record: Record) -> Message | None:
        """Decode a record's message. Return None for a record that is not sent."""
        if self.message_path and dig(record.value, self.message_path) is None:
            return None
        message = self.shape.read(record, self.message_path)
        if self.time_path is not None:
            message.time = dig(record.value, self.time_path)
        return message

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        """Build the conversation. Override this to choose the live records, or to add the model and other facts."""
        return self.as_sent(id, filter(None, map(self.message_in, records)))

    def as_sent(self, id: str, messages: Iterable[Message], dialect: str | None = None) -> Conversation:
        """Return the conversation of these stored messages, after the program's healing."""
        transcript = self.transcript(id)
        transcript.messages = list(messages)
        transcript.grouped_as = self.shape.name if self.shape.name in DIALECTS else None
        transcript.goes_to(Route("", "", dialect or self.dialect or transcript.grouped_as or "chat"))
        return transcript.conversation()

    def add_damage(self, conversation: Conversation, damage: Iterable[Damage]) -> None:
        conversation.damage += [each._replace(fix=None) if self.read_only else each for each in damage]

    def record_for(self, neighbour: Record, message: Json) -> Json:
        """Build a new record around `message`.

        A host with a `message_path` takes no new record unless it overrides this.
        """
        if self.message_path:
            raise Declined(f"no record is added to a store of {self.name}")
        return message

    def in_records(self, changes: Sequence[Change]) -> list[Change]:
        """Wrap each new message of the changes in a record. A moved message keeps the record that it has."""
        if self.read_only:
            raise self.only_read()
        return [self._wrapped(change) if isinstance(change, Spawn) else change for change in changes]

    def _wrapped(self, spawn: Spawn) -> Spawn:
        if isinstance(spawn.value, Moved) and spawn.value.path == self.message_path:
            return spawn._replace(value=Moved(spawn.value.record, ()))
        return spawn._replace(value=self.record_for(spawn.record, spawn.value))
