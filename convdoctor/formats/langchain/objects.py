"""LangChain's message objects in a caller's memory. Importing this module imports no LangChain."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any, ClassVar

from convdoctor.errors import UsageError
from convdoctor.formats.langchain.messages import LangChainMessages
from convdoctor.formats.langchain.sending import INTEGRATION_STEPS, SPEAKS, on_wire, stored_route
from convdoctor.hostkit.transcript import OnWire, Sending, Transcript
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Record
from convdoctor.options import Options


class _Integration:
    """It takes the place of a host, since these messages are in no store."""

    speaks: ClassVar = SPEAKS

    def __init__(self, options: Options) -> None:
        self.options = options

    def healing_steps(self, transcript: Transcript) -> Sending:
        return INTEGRATION_STEPS

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_wire(messages, transcript.route.dialect)


class _CopiedMessages(LangChainMessages):
    """The caller keeps its own objects, and the copy is only sent."""

    needless_keys = frozenset({"id"})


class MessageObjects:
    """This class turns the objects into dictionaries of their fields, and repaired dictionaries back into objects."""

    def __init__(self, given: Sequence[Any]) -> None:
        self._library = import_module("langchain_core.messages")
        try:
            messages = self._library.convert_to_messages(given)
        except (ValueError, NotImplementedError) as error:
            cause = f"holds something that LangChain does not take as a message ({str(error).splitlines()[0]})"
            raise UsageError("messages", cause, "Pass what you would give the model.") from None
        self.fields: list[Json] = [dict(message) for message in messages]
        self._originals = {id(fields): item for fields, item in zip(self.fields, given, strict=True)}

    @staticmethod
    def messages(record: Record, dialect: str) -> list[Message]:
        shape = _CopiedMessages(dialect)
        return [shape.read(record, (index,)) for index in range(len(record.value))]

    def conversation(self, record: Record, options: Options) -> Conversation:
        transcript = Transcript("", _Integration(options))
        route = transcript.goes_to(stored_route(record.value))
        transcript.messages = self.messages(record, route.dialect)
        transcript.behaviour.open_call = "sent"
        return transcript.conversation()

    def restored(self, healed: list[Json]) -> list[Any]:
        """Turn the fields back into objects. A message that did not change is the caller's own object."""
        return [
            self._originals[id(fields)] if id(fields) in self._originals else self._new(fields) for fields in healed
        ]

    def _new(self, fields: dict[str, Json]) -> Any:
        return self._library.messages_from_dict([{"type": fields["type"], "data": fields}])[0]
