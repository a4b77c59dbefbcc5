"""Where a history of LangChain messages is sent, and what the provider's integration makes of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.formats.langchain.reasoning import item_keys
from convdoctor.hostkit.healing import with_each_part, without
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json
from convdoctor.options import Options

_DIALECTS = {
    "anthropic": "anthropic", "bedrock": "bedrock", "bedrock_converse": "bedrock",
    "gemini": "gemini", "google_genai": "gemini", "google_vertexai": "gemini",
}  # fmt: skip
_PROVIDERS = {"mistralai": "mistral", "deepseek": "deepseek", "ollama": "self-hosted"}
"""`openai` is not here: that integration is used for any server which speaks its dialect."""


class Route(NamedTuple):
    dialect: str
    model: str | None
    provider: str | None


def route_of(messages: Sequence[Json], options: Options) -> Route:
    """The latest reply says which integration and model wrote it."""
    found = (message.get("response_metadata") for message in reversed(messages) if type(message) is dict)
    reply: dict[str, Json] = next((metadata for metadata in found if metadata and type(metadata) is dict), {})
    integration = string(reply.get("model_provider"))
    model = string(reply.get("model_name") or reply.get("model") or reply.get("model_id")) or None
    if not integration and "stop_reason" in reply:  # older replies name no integration
        integration = "anthropic"
    openai_style = "responses" if string(reply.get("id")).startswith("resp_") else "chat"
    dialect = options.dialect or _DIALECTS.get(options.provider or integration, openai_style)
    return Route(dialect, model, _PROVIDERS.get(integration))


def unhealed_conversation(route: Route, id: str, stored: list[Message]) -> Conversation:
    """For integrations that mend nothing."""
    grouped_as_dialect = route.dialect if route.dialect in ("chat", "responses") else None
    return Conversation(id, _converted(stored, route), route.dialect, grouped_as_dialect, route.model, route.provider)


def conversation_on(route: Route, id: str, stored: list[Message], healed: list[Message] | None = None) -> Conversation:
    """`healed` is what an agent has made of the `stored` messages, if it mends any."""
    conversation = unhealed_conversation(route, id, stored)
    messages = unhealed = conversation.messages
    if healed and healed != stored:
        messages = _converted(healed, route)
    if route.dialect not in ("chat", "responses"):
        messages = _without_blanks(messages)
    if route.dialect == "anthropic":
        messages = with_each_part(messages, _with_plain_id)
    conversation.messages, conversation.unhealed = messages, unhealed if messages != unhealed else None
    return conversation


def _converted(messages: list[Message], route: Route) -> list[Message]:
    known = [message for message in messages if message.role != "other"]
    return [item for message in known for item in _items(message)] if route.dialect == "responses" else known


def _with_plain_id(part: Part) -> Part:
    """Anthropic's integration replaces an id that Anthropic would reject."""
    if part.kind not in ("call", "result") or re.fullmatch(r"[a-zA-Z0-9_-]*", part.id):
        return part
    import hashlib

    return part.sent_as(id="toolu_" + hashlib.sha256(part.id.encode("utf-8", "replace")).hexdigest()[:24])


def _without_blanks(messages: list[Message]) -> list[Message]:
    """These integrations leave out blank text blocks and empty replies."""
    blanks = [
        part
        for message in messages
        if message.role == "assistant" or (message.form == "list" and not all(part.blank for part in message.parts))
        for part in message.parts
        if part.kind == "text" and part.blank
    ]
    return [message for message in without(messages, blanks) if message.parts or message.role != "assistant"]


def _items(message: Message) -> Iterator[Message]:
    """On the Responses API each call and each piece of reasoning is an item of its own."""
    if message.role != "assistant":
        yield message
        return
    for _, run in groupby(message.parts, lambda part: None if part.kind == "text" else part):
        parts = list(run)
        yield Message("assistant", parts, message.slots, "list", item_keys(parts[0]))
