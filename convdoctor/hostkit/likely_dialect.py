"""Which dialect a framework speaks, where it stores one layout for every provider."""

from __future__ import annotations

from collections.abc import Iterable

from convdoctor.model.messages import Message
from convdoctor.options import Options

_BY_CALL_ID = {"tooluse_": "bedrock", "toolu_": "anthropic", "srvtoolu_": "anthropic", "call_": "chat"}


def named_dialect(options: Options, stored_model: str | None = None) -> str | None:
    """By the options, else by the model's name."""
    if options.dialect:
        return options.dialect
    if options.provider:
        return options.provider if options.provider in ("anthropic", "bedrock", "gemini") else "chat"
    if not (model := options.model or stored_model):
        return None
    name = model.rpartition("/")[2]
    if "anthropic." in name or "amazon." in name:
        return "bedrock"
    return "anthropic" if name.startswith("claude") else "gemini" if name.startswith("gemini") else "chat"


def dialect_by_call_ids(messages: Iterable[Message]) -> str | None:
    """Providers give their calls ids with a prefix of their own. The latest call counts."""
    parts = (part for message in messages for part in message.parts)
    ids = [p.id for p in parts if p.kind == "call" or (p.kind == "server_call" and p.id.startswith("srvtoolu_"))]
    return next((dialect for prefix, dialect in _BY_CALL_ID.items() if ids and ids[-1].startswith(prefix)), None)
