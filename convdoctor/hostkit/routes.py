"""Where a host sends its next request, and the hosts' own names for providers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.providers import target_for


class Provider(NamedTuple):
    """What one of a host's provider names stands for. Each host's vocabulary is a mapping from its names to these."""

    name: str | None = None
    """As `--provider` takes it."""
    dialect: str = "chat"
    server: str = ""
    """The provider's own host name, for a host that stores the URL which it calls."""


MODELS_DEV: Mapping[str, Provider] = {
    "anthropic": Provider("anthropic", "anthropic"),
    "google-vertex-anthropic": Provider("anthropic", "anthropic"),
    "openai": Provider("openai", "responses"),
    "openai-codex": Provider("openai", "responses"),
    "azure": Provider(None, "responses"),
    "azure-openai-responses": Provider(None, "responses"),
    "google": Provider("gemini", "gemini"),
    "google-vertex": Provider("gemini", "gemini"),
    "amazon-bedrock": Provider("bedrock", "bedrock"),
    "mistral": Provider("mistral"),
    "deepseek": Provider("deepseek"),
}
"""The names that several agents share, through the models.dev catalogue or by copying it."""


class Route(NamedTuple):
    """The provider, model and dialect of the next request."""

    provider: str
    """In the host's own vocabulary, as is `api`."""
    model: str
    dialect: str
    api: str = ""
    url: str = ""
    heals: bool = True
    """False for a version of the host that was not seen to mend anything for this provider."""

    @property
    def server(self) -> str:
        """The host name in `url`."""
        found = re.match(r"\w+://(?:[^/@]*@)?([^/:]*)", self.url)
        return found[1].lower() if found else ""

    def model_matches(self, pattern: str) -> bool:
        return re.search(pattern, self.model.lower()) is not None

    def conversation(self, id: str, messages: list[Message], known: Provider | None) -> Conversation:
        """`messages` have the dialect's boundaries. `known` is the provider's entry in the host's vocabulary."""
        name = known.name if known and self.server in ("", known.server) else None
        resold = re.search("vertex|azure|codex|cloud|gateway|oauth", self.provider) is not None
        conversation = Conversation(id, messages, self.dialect, self.dialect, self.model or None, name, resold)
        if not name:
            mark_custom_provider(conversation, self.provider or self.server)
        return conversation


def mark_custom_provider(conversation: Conversation, name: str, relays_openai: bool = False) -> None:
    """Record that the store names a server other than that of the model's maker. An empty `name` says nothing.

    The conversation is then never replayed to the maker. Any server can call a model `gpt-5`, and on Responses each
    takes back the items and ids that it made, so OpenAI's rules are assumed only for Azure, or if it `relays_openai`.
    """
    if not name:
        return
    conversation.resold = True
    named_like = target_for(None, conversation.model, conversation.dialect).provider
    relays_openai = relays_openai or "azure" in name.lower()
    if named_like == "openai" and conversation.dialect == "responses" and not relays_openai:
        conversation.provider = "self-hosted"
