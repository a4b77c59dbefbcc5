"""Where a history of LangChain messages is sent, and what the provider's integration makes of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from convdoctor.dialects.dialect import string
from convdoctor.formats.langchain.reasoning import item_keys
from convdoctor.hostkit.healing import each_part, without
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Step
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json

_DIALECTS = {
    "anthropic": "anthropic", "bedrock": "bedrock", "bedrock_converse": "bedrock",
    "google_genai": "gemini", "google_vertexai": "gemini",
}  # fmt: skip
"""By the integration that a reply names as its `model_provider`. Any other speaks one of OpenAI's dialects."""

SPEAKS = Speaks(
    providers={
        "mistralai": KnownProvider("mistral"),
        "deepseek": KnownProvider("deepseek"),
        "ollama": KnownProvider("self-hosted"),
    }
)
"""Only these integrations show who is called. Others, such as `openai`, serve any server that speaks their dialect."""


def stored_route(messages: Sequence[Json]) -> Route:
    """Return the route of the latest reply that has metadata."""
    reply = _latest_metadata(messages)
    integration = string(reply.get("model_provider"))
    if not integration and "stop_reason" in reply:  # Older replies name no integration.
        integration = "anthropic"
    model = string(reply.get("model_name") or reply.get("model") or reply.get("model_id"))
    openai_dialect = "responses" if string(reply.get("id")).startswith("resp_") else "chat"
    provider = integration if integration in SPEAKS.providers else ""
    return Route(provider, model, _DIALECTS.get(integration, openai_dialect))


def _latest_metadata(messages: Sequence[Json]) -> dict[str, Json]:
    found = (message.get("response_metadata") for message in reversed(messages) if type(message) is dict)
    return next((metadata for metadata in found if metadata and type(metadata) is dict), {})


def _drop_blank_text(messages: list[Message], dialect: str) -> list[Message]:
    """Drop blank text blocks and empty replies. Any other message that is entirely blank is still sent."""
    blanks = [part for message in messages if _loses_blank_text(message) for part in message.of("text") if part.blank]
    return [message for message in without(messages, blanks) if message.parts or message.role != "assistant"]


def _loses_blank_text(message: Message) -> bool:
    return message.role == "assistant" or (message.form == "list" and not all(part.blank for part in message.parts))


def _with_valid_id(part: Part) -> Part:
    """Replace an id that Anthropic would reject."""
    if part.kind not in ("call", "result") or re.fullmatch(r"[a-zA-Z0-9_-]*", part.id):
        return part
    import hashlib

    return part.sent_as(id="toolu_" + hashlib.sha256(part.id.encode("utf-8", "replace")).hexdigest()[:24])


INTEGRATION_STEPS = (
    Step(_drop_blank_text, unless=("chat", "responses")),
    Step(each_part(_with_valid_id), only=("anthropic",)),
)
"""What the Python integrations mend as they send."""


def on_wire(messages: list[Message], dialect: str) -> OnWire:
    known = [message for message in messages if message.role != "other"]
    if dialect == "responses":
        return OnWire([item for message in known for item in _responses_items(message)], is_grouped=True)
    return OnWire(known, is_grouped=dialect == "chat")


def _responses_items(message: Message) -> Iterator[Message]:
    """Make each call and each piece of reasoning an item of its own."""
    if message.role != "assistant":
        yield message
        return
    for _, run in groupby(message.parts, lambda part: None if part.kind == "text" else part):
        parts = list(run)
        yield Message("assistant", parts, message.slots, "list", item_keys(parts[0]))
