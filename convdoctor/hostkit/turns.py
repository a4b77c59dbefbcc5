"""What a session's replies and failures tell: where the next request goes, and what the provider has accepted."""

from __future__ import annotations

from convdoctor.hostkit.recorded import rejection_among
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Moment, Slot
from convdoctor.model.records import Json, JsonPath, Location, Record
from convdoctor.options import Options


class _Inside(Record):
    """A place inside a record, for a document that holds many turns."""

    def __init__(self, record: Record, path: JsonPath) -> None:
        self._record, self._path = record, path

    def locate(self, path: JsonPath = ()) -> Location:
        return self._record.locate(self._path + path)


class Turns:
    """A host reports each reply and failure, oldest first, and keeps `model` and `dialect` up to date."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.dialect = "chat"
        self.version: str | None = None
        self._failures: list[tuple[str, Moment, Record]] = []
        self._worked: Moment = None
        self._answered_by: tuple[str | None, str | None] | None = None
        self._reply: Slot | None = None

    def use(self, model: Json = None, dialect: str | None = None, version: Json = None) -> None:
        """What is missing or no text leaves things as they are."""
        self.model = model if model and isinstance(model, str) else self.model
        self.version = version if version and isinstance(version, str) else self.version
        self.dialect = dialect or self.dialect

    def replied(self, slot: Slot, time: Moment) -> None:
        self._failures, self._worked, self._reply, self._answered_by = [], time, slot, (self.model, self.version)

    def failed(self, text: Json, time: Moment, record: Record, path: JsonPath = ()) -> None:
        if text and isinstance(text, str):
            self._failures.append((text, time, _Inside(record, path)))

    def follow(self, options: Options) -> None:
        """A provider of another dialect is not asked for the stored model."""
        own_dialect = options.provider in ("anthropic", "gemini", "bedrock")
        if options.provider and self.dialect not in ([options.provider] if own_dialect else ["chat", "responses"]):
            self.model, self.dialect = None, options.provider if own_dialect else "chat"
        self.use(options.model, options.dialect, options.host_version)

    def describe(self, conversation: Conversation, was_run: bool) -> None:
        """`was_run`: the host was tried in this version and with this provider. Otherwise its store is the evidence."""
        about = conversation.about
        conversation.model, about.host_version, about.last_worked = self.model, self.version, self._worked
        about.rejection = rejection_among(self._failures)
        if not was_run and not about.rejection and self._reply and self._answered_by == (self.model, self.version):
            conversation.behaviour.last_accepted_reply = next(
                (m for m in conversation.messages if self._reply in m.slots), None
            )
