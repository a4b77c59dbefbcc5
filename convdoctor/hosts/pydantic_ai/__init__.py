"""The JSON that pydantic-ai's `all_messages_json()` gives, as versions 2.82.0 and 1.0.10 load and send it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.files import DocumentHost
from convdoctor.hostkit.host import Sample, version_of
from convdoctor.hostkit.passed_reasoning import pass_reasoning_back
from convdoctor.hostkit.routes import KnownProvider, Route
from convdoctor.hostkit.wire_forms import media_behind_results
from convdoctor.hosts.pydantic_ai.sending import arranged, heal, responses_items, since_compaction
from convdoctor.hosts.pydantic_ai.shape import ModelMessage
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Record, dig

_HEALS_FROM = (2, 82)
_OPENING = rb'(?s)\s*\[\s*\{.*?"(part_kind"\s*:|parts"\s*:\s*\[\s*\{\s*"content"\s*:)'
_FILES = "Files that the tools returned:"
"""Shorter than the tags that the library puts around each."""
_NEXT_STEP = "Give what all_messages_json() gave."
_PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "bedrock": KnownProvider("bedrock", "bedrock"),
    "google": KnownProvider("gemini", "gemini"),
    "openai": KnownProvider("openai"),
    "mistral": KnownProvider("mistral"),
    "deepseek": KnownProvider("deepseek"),
    "ollama": KnownProvider("self-hosted"),
}
"""By the first word of a reply's `provider_name`."""


class PydanticAi(DocumentHost):
    name = "pydantic-ai"
    shape = ModelMessage()

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return re.match(_OPENING, sample.head) is not None

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        [document] = records
        if not isinstance(values := document.value, list):
            raise UnrecognisedStore(self.store, "is not a list of messages", _NEXT_STEP)
        stored = [self.shape.read(document, path) for path in self.message_paths(document)]
        if stored and all(message.role == "other" for message in stored):
            raise UnrecognisedStore(self.store, "holds no pydantic-ai message", _NEXT_STEP)
        replies = [message.slots[0].value for message in stored if message.role == "assistant"]
        reply: Json = next((reply for reply in reversed(replies) if reply.get("model_name")), {})
        route, provider = _route_of(reply)
        sent_in = self.options.dialect or route.dialect
        live = since_compaction(stored, route.provider, sent_in)
        conversation = route.conversation(id, arranged(live, sent_in), provider)
        if live is not stored:
            sent = {message.slots for message in live}
            conversation.about.compacted = True
            conversation.about.unsent = [m for m in stored if m.slots not in sent] if self.options.unsent else []
        conversation.grouped_as_dialect, conversation.behaviour.open_call = None, "unclear"
        conversation.damage = list(filter(None, map(_damage, stored)))
        conversation.about.last_worked = reply.get("timestamp")
        conversation.about.updated = stored[-1].time if stored else None
        conversation.about.host_version = self.options.host_version
        last, version = values[-1] if stored else None, version_of(self.options.host_version)
        # A version that heals writes `state` on every message that it saves, the older ones too.
        if version >= _HEALS_FROM if version else any(dig(value, ("state",)) for value in values):
            heal(conversation, dig(last, ("kind",)) == "response" and dig(last, ("state",)) != "interrupted")
        if sent_in == "chat":
            conversation.messages = media_behind_results(conversation.messages, _FILES)
            conversation.unhealed = conversation.unhealed and media_behind_results(conversation.unhealed, _FILES)
            if any(message.of("reasoning") for message in conversation.messages):
                pass_reasoning_back(conversation)
        elif sent_in == "responses":
            conversation.messages, conversation.grouped_as_dialect = (
                responses_items(conversation.messages, route),
                sent_in,
            )
            conversation.unhealed = conversation.unhealed and responses_items(conversation.unhealed, route)
        return conversation

    def advice(self, conversation: Conversation) -> str:
        return "Have the application load the file again: a history that it holds in memory would overwrite the repair."


def _damage(message: Message) -> Damage | None:
    """A kind of message that is new to us is no fault."""
    value = message.slots[0].value
    is_new_kind = isinstance(kind := dig(value, ("kind",)), str) and kind not in ("request", "response")
    if message.role != "other" or is_new_kind:
        return None
    fix = Fix("move it to the quarantine", [Drop(message)])
    at = message.slots[0].record.locate(message.slots[0].path)
    return Damage("malformed", "fatal", at, "this item is not a message, so the history does not load", fix)


def _route_of(reply: dict[str, Json]) -> tuple[Route, KnownProvider]:
    name = string(reply.get("provider_name"))
    provider = _PROVIDERS.get(name.partition("-")[0], KnownProvider())
    on_responses = provider.dialect == "chat" and string(reply.get("provider_response_id")).startswith("resp_")
    return Route(name, string(reply.get("model_name")), "responses" if on_responses else provider.dialect), provider
