"""The JSON that pydantic-ai's `all_messages_json()` returns. Mirrors versions 2.82.0 and 1.0.10."""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.files import DocumentHost
from convdoctor.hostkit.healing import each_part
from convdoctor.hostkit.host import Sample, version_of
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Step, Transcript, TranscriptStep
from convdoctor.hostkit.wire_forms import media_behind_results, with_reasoning_content
from convdoctor.hosts.pydantic_ai.sending import (
    State,
    answer_open_calls,
    drop_empty_text,
    drop_results_without_call,
    one_role_each,
    responses_items,
    sign_first_calls,
    since_compaction,
    version_heals,
    with_object_arguments,
)
from convdoctor.hosts.pydantic_ai.shape import ModelMessage
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Record, dig

_HEALS_SINCE = (2, 82)
_OPENING = rb'(?s)\s*\[\s*\{.*?"(part_kind"\s*:|parts"\s*:\s*\[\s*\{\s*"content"\s*:)'
_FILES_LABEL = "Files that the tools returned:"
"""It stands in for the tags that the library puts around each file."""
_NEXT_STEP = "Give a file that holds what all_messages_json() returned."
_PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    **dict.fromkeys(("bedrock", "bedrock-mantle"), KnownProvider("bedrock", "bedrock")),
    **dict.fromkeys(("google", "google-gla", "google-vertex", "google-cloud"), KnownProvider("gemini", "gemini")),
    "openai": KnownProvider("openai"),
    "mistral": KnownProvider("mistral"),
    "deepseek": KnownProvider("deepseek"),
    "ollama": KnownProvider("self-hosted"),
}
"""By a reply's `provider_name`."""


class PydanticAi(DocumentHost):
    name = "pydantic-ai"
    shape = ModelMessage()
    open_call = "unclear"
    speaks = Speaks(providers=_PROVIDERS)
    sending = (
        Step(drop_empty_text, unless=("chat", "responses"), is_routine=True),
        Step(sign_first_calls, only=("gemini",), is_routine=True),
        Step(each_part(with_object_arguments), when=version_heals),
        Step(drop_results_without_call, when=version_heals),
        TranscriptStep(answer_open_calls),
    )

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return re.match(_OPENING, sample.head) is not None

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        [document] = records
        stored = self._messages_in(document)
        transcript = self.transcript(id)
        reply = _last_reply(stored)
        stored_route = self._route_of(reply)
        dialect = transcript.goes_to(stored_route).dialect
        transcript.replied(reply.get("timestamp"))

        has_changed_vendor = (dialect == "anthropic") != (stored_route.dialect == "anthropic")
        live = stored if has_changed_vendor else since_compaction(stored, stored_route.provider, dialect)
        transcript.messages = one_role_each(live, dialect)
        if live is not stored:
            sent = {message.slots for message in live}
            transcript.left_out(message for message in stored if message.slots not in sent)
            transcript.about.compacted = True
        transcript.damage = list(filter(None, map(_damage, stored)))
        transcript.about.updated = stored[-1].time if stored else None
        transcript.state = _state_of(document.value, transcript.version)
        return transcript.conversation()

    def _messages_in(self, document: Record) -> list[Message]:
        if not isinstance(document.value, list):
            raise UnrecognisedStore(self.store, "is not a list of messages", _NEXT_STEP)
        messages = [self.shape.read(document, path) for path in self.message_paths(document)]
        if messages and all(message.role == "other" for message in messages):
            raise UnrecognisedStore(self.store, "holds no pydantic-ai message", _NEXT_STEP)
        return messages

    def _route_of(self, reply: dict[str, Json]) -> Route:
        provider = string(reply.get("provider_name"))
        dialect = self.speaks.dialect_for(provider)
        if dialect == "chat" and string(reply.get("provider_response_id")).startswith("resp_"):
            dialect = "responses"
        return Route(provider, string(reply.get("model_name")), dialect)

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        route = transcript.route
        if route.dialect == "responses":
            return OnWire(responses_items(messages, route), is_grouped=True)
        if route.dialect == "chat":
            messages = media_behind_results(messages, _FILES_LABEL)
            if any(message.of("reasoning") for message in messages):
                return OnWire(with_reasoning_content(messages), is_grouped=True)
        return OnWire(messages)

    def advice(self, conversation: Conversation) -> str:
        return "Make the application load the file again, or the history in its memory will overwrite the repair."


def _last_reply(messages: list[Message]) -> dict[str, Json]:
    """Return the last stored reply that names its model."""
    replies = (message.slots[0].value for message in reversed(messages) if message.role == "assistant")
    return next((reply for reply in replies if reply.get("model_name")), {})


def _state_of(values: list[Json], version: str | None) -> State:
    given = version_of(version)
    # A version that heals writes `state` on every message that it saves, including the older ones.
    heals = given >= _HEALS_SINCE if given else any(dig(value, ("state",)) for value in values)
    last = values[-1] if values else None
    return State(heals, ends_on_reply=dig(last, ("kind",)) == "response" and dig(last, ("state",)) != "interrupted")


def _damage(message: Message) -> Damage | None:
    """Report an item that is not a message. An unknown `kind` is no fault, since a later version may have added it."""
    if message.role != "other":
        return None
    slot = message.slots[0]
    kind = dig(slot.value, ("kind",))
    if isinstance(kind, str) and kind not in ("request", "response"):
        return None
    fix = Fix("move it to the quarantine", [Drop(message)])
    problem = "this item is not a message, so the history does not load"
    return Damage("malformed", "fatal", slot.record.locate(slot.path), problem, fix)
