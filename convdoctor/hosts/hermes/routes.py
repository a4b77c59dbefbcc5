"""Which API Hermes speaks for a session, from the provider and the address that it billed."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.routes import KnownProvider, Route
from convdoctor.hosts.hermes.rows import MESSAGE_ITEMS, REASONING_ITEMS, is_active
from convdoctor.options import Options
from convdoctor.stores.database import Row

_ANTHROPIC_PROVIDERS = ("anthropic", "minimax", "minimax-cn", "minimax-oauth")
_ANTHROPIC_MODELS = {"opencode-zen": ("claude-", "qwen"), "opencode-go": ("minimax-", "qwen")}
_RESPONSES_PROVIDERS = ("openai-codex", "xai", "xai-oauth")
_RESPONSES_SERVERS = ("api.openai.com", "api.x.ai", "chatgpt.com")
_CHAT_ONLY_PROVIDERS = ("", "custom", "nous", "copilot-acp")
_NEED_REASONING = ("deepseek", "kimi", "moonshot", "mimo")
PROVIDERS = {
    "anthropic": KnownProvider("anthropic"),
    "openai": KnownProvider("openai"),
    "openai-api": KnownProvider("openai"),
    "openai-codex": KnownProvider("openai"),
    "deepseek": KnownProvider("deepseek"),
    "mistral": KnownProvider("mistral"),
}
"""The dialect depends on the URL and the model too, so `route_of` decides it."""


def needs_reasoning(route: Route) -> bool:
    return any(name in f"{route.provider} {route.model}".lower() for name in _NEED_REASONING)


def is_copilot(route: Route) -> bool:
    return route.provider == "copilot" or route.server.endswith(("githubcopilot.com", "models.github.ai"))


def route_of(session: Row, rows: Sequence[Row], options: Options) -> Route:
    billed, url = string(session.get("billing_provider")).lower(), string(session.get("billing_base_url"))
    route = Route(billed, options.model or string(session.get("model")), "chat", url=url)
    dialect = _dialect(route)
    if dialect == "chat" and _got_items(rows):  # the config, which is not stored, can choose the API
        dialect = "responses"
    return route._replace(dialect=options.dialect or dialect)


def _got_items(rows: Sequence[Row]) -> bool:
    """Whether the latest reply came as Responses items. One that only calls a tool may have left none."""
    for row in reversed(rows):
        if row["role"] == "assistant" and is_active(row):
            has_items = bool(row.get(REASONING_ITEMS) or row.get(MESSAGE_ITEMS))
            if has_items or row["content"]:
                return has_items
    return False


def _dialect(route: Route) -> str:
    billed, server, model = route.provider, route.server, route.model.lower().rpartition("/")[2]
    if billed in _RESPONSES_PROVIDERS or server in _RESPONSES_SERVERS:
        return "responses"
    if billed in _ANTHROPIC_PROVIDERS or server == "api.anthropic.com" or route.url.rstrip("/").endswith("/anthropic"):
        return "anthropic"
    if model.startswith(_ANTHROPIC_MODELS.get(billed, ())):
        return "anthropic"
    if billed == "bedrock":
        return "anthropic" if "anthropic.claude" in model else "bedrock"
    stays_on_chat = billed in _CHAT_ONLY_PROVIDERS or server.endswith("openai.azure.com")
    if stays_on_chat or (billed == "copilot" and model.startswith("gpt-5-mini")):
        return "chat"
    return "responses" if model.startswith("gpt-5") else "chat"
