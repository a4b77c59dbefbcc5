"""LangChain's message objects in a caller's memory. Importing this module imports no LangChain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import groupby
from typing import Any, ClassVar

from convdoctor.dialects.shape import put_key
from convdoctor.errors import UsageError
from convdoctor.formats.langchain.messages import TYPES, LangChainMessages
from convdoctor.formats.langchain.sending import INTEGRATION_STEPS, SPEAKS, on_wire, stored_route
from convdoctor.hostkit.transcript import OnWire, Sending, Transcript
from convdoctor.model.changes import Change
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import REMOVE, Fix, as_labelled_user_message
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.options import Options
from convdoctor.syntax.jsontext import try_loads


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

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        """Calls that are stored as a provider's blocks move as LangChain's own, which every integration sends."""
        calls = [part for part in parts if part and part.kind == "call"]
        arguments = [try_loads(call.text) for call in calls]
        if not calls or len(calls) < len(parts) or not all(isinstance(each, dict) for each in arguments):
            return super().message_with(role, parts, blocks)
        parsed = [{"id": call.id, "name": call.name, "args": own} for call, own in zip(calls, arguments, strict=True)]
        return {**self.text_message(role, ""), "tool_calls": parsed}

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        """A copy may become a message of another class. A store names the class elsewhere too, so there it may not."""
        if path or value is REMOVE:
            return super().set_key(slot, path, key, value)
        if key == "role" and "role" not in slot.value:
            return put_key(slot, (), "type", TYPES.get(value, value))
        if key == "tool_calls":  # LangChain reads calls in OpenAI's form from there.
            return put_key(slot, ("additional_kwargs",), key, value)
        return put_key(slot, (), key, value) if key == "tool_call_id" else super().set_key(slot, path, key, value)


def _second_system_prompts(messages: list[Message]) -> Iterator[Damage]:
    """Anthropic's integration raises an exception if it would have to lift more than one system prompt."""
    runs = [list(run) for _, run in groupby(messages, lambda message: message.role == "system")]
    starts = [index for index, run in enumerate(runs) if run[0].role == "system"]
    for index in starts[1:]:
        is_before_reply = index + 1 == len(runs) or runs[index + 1][0].role == "assistant"
        may_stay = runs[index - 1][-1].role != "assistant" and is_before_reply  # Newer models take it there.
        for message in runs[index]:
            if location := message.locate():
                fix = Fix("make it a labelled user message", as_labelled_user_message(message))
                problem = "LangChain's Anthropic integration refuses a second system prompt"
                yield Damage("one-system-prompt", "lossy" if may_stay else "fatal", location, problem, fix)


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
        if route.dialect == "anthropic":
            transcript.damage += _second_system_prompts(transcript.messages)
        transcript.behaviour.open_call = "sent"
        return transcript.conversation()

    def restored(self, healed: list[Json]) -> list[Any]:
        """Turn the fields back into objects. A message that did not change is the caller's own object."""
        return [
            self._originals[id(fields)] if id(fields) in self._originals else self._new(fields) for fields in healed
        ]

    def _new(self, fields: dict[str, Json]) -> Any:
        return self._library.messages_from_dict([{"type": fields["type"], "data": fields}])[0]
