"""How events become a request: the SDK selects and mends them, and then LiteLLM converts them for the provider."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import without
from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items, summary_of
from convdoctor.hostkit.routes import KnownProvider, Route
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.hostkit.wire_forms import media_behind_results, with_reasoning_content
from convdoctor.hosts.openhands.shape import REASONING_ITEM, SHAPE
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.pairing import pair
from convdoctor.model.providers import provider_at
from convdoctor.model.records import Json, Record, dig

PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "openai": KnownProvider("openai"),
    "gemini": KnownProvider("gemini", "gemini"),
    "bedrock": KnownProvider("bedrock", "bedrock"),
    "mistral": KnownProvider("mistral"),
    "deepseek": KnownProvider("deepseek"),
}
"""By LiteLLM's prefix of a model's name."""
RESPONSES_MODELS = "(?i)gpt-5|codex-mini-latest"
_MODELS_THAT_GET_REASONING = "deepseek|kimi|openrouter/minimax-m2"


def route_of(llm: Json) -> Route:
    """Work out the route from the agent's stored `llm` settings."""
    prefix, _, model = string(dig(llm, ("model",))).rpartition("/")
    route = Route(prefix, model, _dialect(prefix.partition("/")[0], model), url=string(dig(llm, ("base_url",))))
    if route.url and not prefix:
        return route._replace(provider=provider_at(route.server) or "custom")
    return route


def _dialect(prefix: str, model: str) -> str:
    if re.search(RESPONSES_MODELS, model):
        return "responses"
    if prefix in ("", "vertex_ai") and model.startswith(("claude", "gemini")):
        return "anthropic" if model.startswith("claude") else "gemini"
    return PROVIDERS.get(prefix, KnownProvider()).dialect


def live_messages(events: Sequence[Record]) -> list[Message]:
    """Return the messages that no condensation has removed. The actions of one reply become one message."""
    messages: list[Message] = []
    for record in events:
        message = SHAPE.read(record)
        if record.value["kind"] == "Condensation":
            messages = _condensed(messages, record.value, message)
        elif message.role != "other":
            messages.append(message)
    return [_combined(list(group)) for _, group in groupby(messages, _reply_key)]


def _condensed(messages: list[Message], condensation: Json, summary: Message) -> list[Message]:
    forgotten = set(map(string, condensation.get("forgotten_event_ids") or ()))
    kept = [message for message in messages if _id_in_view(message.slots[0].value) not in forgotten]
    if condensation.get("summary") is not None and isinstance(condensation.get("summary_offset"), int):
        kept.insert(condensation["summary_offset"], summary)
    return kept


def _id_in_view(event: Json) -> str:
    """Return the id by which a later condensation names the event's message."""
    return string(event.get("id")) + ("-summary" if event["kind"] == "Condensation" else "")


def _reply_key(message: Message) -> object:
    """Return a key that the actions of one reply share, and that is unique for any other message."""
    return message.slots[0].value.get("llm_response_id", message) if message.of("call") else message


def _combined(actions: list[Message]) -> Message:
    """Join the actions of one reply. When there are several, the SDK loses their Responses reasoning item."""
    reply = merged(actions)
    if len(actions) == 1:
        return reply
    return reply.with_parts([part for part in reply.parts if REASONING_ITEM not in part.path])


def drop_unfinished_replies(messages: list[Message], dialect: str) -> list[Message]:
    """Drop each reply that has an open call which will not run again, together with the results of its other calls."""
    pairing = pair(messages, dialect)
    dropped: list[Part] = []
    for exchange in pairing.exchanges:
        if any(call not in pairing.result_of and not _will_run(call) for call in exchange.calls):
            dropped += messages[exchange.first].parts
            dropped += filter(None, map(pairing.result_of.get, exchange.calls))
    return without(messages, dropped)


def _will_run(call: Part) -> bool:
    """An open call whose arguments were valid runs again, and its result is stored after the next prompt."""
    return call.slot is not None and call.slot.value.get("action") is not None


def drop_calls_with_repeated_id(messages: list[Message], dialect: str) -> list[Message]:
    """Drop each call that has the id of an earlier call in the same reply, together with its result."""
    pairing = pair(messages, dialect)
    dropped: list[Part] = []
    for exchange in pairing.exchanges:
        used_ids = set()
        for call in exchange.calls:
            if call.id in used_ids:
                dropped += [call, *pairing.results(call)]
            used_ids.add(call.id)
    return without(messages, dropped)


def on_wire(messages: list[Message], transcript: Transcript) -> OnWire:
    route = transcript.route
    if route.dialect == "responses":
        return OnWire(as_items(messages, _item_keys), is_grouped=True)
    if route.dialect == "gemini":
        return OnWire(media_behind_results(messages, "Image from the tool:"))
    full_name = transcript.options.model or f"{route.provider}/{route.model}"
    if route.dialect == "chat" and re.search(_MODELS_THAT_GET_REASONING, full_name, re.IGNORECASE):
        return OnWire(with_reasoning_content(messages, _reasoning_content), is_grouped=True)
    return OnWire(messages)


def _reasoning_content(reply: Message) -> str:
    event = reply.slots[0].value
    return string(event.get("llm_message", event).get("reasoning_content"))


def _item_keys(part: Part) -> ItemKeys | None:
    if part.kind == "call":
        default_id = part.id if part.id.startswith("fc") else f"fc_{part.id}"
        return {"type": "function_call", "id": dig(part.raw, ("responses_item_id",)) or default_id}
    if part.kind != "reasoning":
        return {"type": "message"}
    if REASONING_ITEM in part.path and part.raw.get("id") is not None:
        return _reasoning_item_keys(part.raw)
    return None


def _reasoning_item_keys(item: dict[str, Json]) -> ItemKeys:
    summary = item["summary"] if isinstance(item.get("summary"), list) else []
    content = item["content"] if isinstance(item.get("content"), list) else []
    return {
        "type": "reasoning",
        "id": item["id"],
        "summary": summary_of(summary),
        "content": [{"type": "reasoning_text", "text": text} for text in content] or None,
        "encrypted_content": item.get("encrypted_content") or None,
        "status": item.get("status") or None,
    }
