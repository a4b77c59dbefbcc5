"""Which dialect a framework speaks, where it stores one layout for every provider."""

from __future__ import annotations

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
