"""Which API Hermes uses for a session. The provider and address in the session's billing columns show it."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hosts.hermes.rows import MESSAGE_ITEMS, REASONING_ITEMS, is_active
from convdoctor.stores.database import Row

_ANTHROPIC_PROVIDERS = ("anthropic", "minimax", "minimax-cn", "minimax-oauth")
_ANTHROPIC_MODELS = {"opencode-zen": ("claude-", "qwen"), "opencode-go": ("minimax-", "qwen")}
_RESPONSES_PROVIDERS = ("openai-codex", "xai", "xai-oauth")
_RESPONSES_SERVERS = ("api.openai.com", "api.x.ai", "chatgpt.com")
_CHAT_ONLY_PROVIDERS = ("", "custom", "nous", "copilot-acp")
_NEED_REASONING = ("deepseek", "kimi", "moonshot", "mimo")
_PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "openai": KnownProvider("openai", "responses"),
    "openai-api": KnownProvider("openai", "responses"),
    "openai-codex": KnownProvider("openai", "responses"),
    "deepseek": KnownProvider("deepseek"),
    "mistral": KnownProvider("mistral"),
}
SPEAKS = Speaks(providers=_PROVIDERS)


def needs_reasoning(route: Route) -> bool:
    return any(name in f"{route.provider} {route.model}".lower() for name in _NEED_REASONING)


def is_copilot(route: Route) -> bool:
    return route.provider == "copilot" or route.server.endswith(("githubcopilot.com", "models.github.ai"))


def stored_route(session: Row, rows: Sequence[Row], next_model: str | None) -> Route:
    """Return the session's route. Hermes chooses the API by the model too, so a `next_model` can change the dialect."""
    provider = string(session.get("billing_provider")).lower()
    route = Route(provider, string(session.get("model")), "chat", url=string(session.get("billing_base_url")))
    dialect = _dialect(route._replace(model=next_model or route.model))
    if dialect == "chat" and _got_items(rows):  # The configuration, which is not stored, can also choose the API.
        dialect = "responses"
    return route._replace(dialect=dialect)


def _got_items(rows: Sequence[Row]) -> bool:
    """Tell whether the latest reply came as Responses items. A reply that only calls a tool may have stored none."""
    for row in reversed(rows):
        if row["role"] == "assistant" and is_active(row):
            has_items = bool(row.get(REASONING_ITEMS) or row.get(MESSAGE_ITEMS))
            if has_items or row["content"]:
                return has_items
    return False


def _dialect(route: Route) -> str:
    billed, server = route.provider, route.server
    model = route.model.lower().rpartition("/")[2]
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
