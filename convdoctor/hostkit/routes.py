"""Where a host sends its next request. `choose_route` is the one place that decides the dialect."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from convdoctor.model import providers
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.model_names import target_for
from convdoctor.options import Options

ALL_DIALECTS = ("anthropic", "chat", "responses", "gemini", "bedrock")

_RESELLERS = "vertex|azure|codex|cloud|gateway|oauth"
"""Words in a program's name for a provider which show that the provider's models are reached through someone else."""
_DIALECTS_BY_CALL_ID = {"tooluse_": "bedrock", "toolu_": "anthropic", "srvtoolu_": "anthropic", "call_": "chat"}


class KnownProvider(NamedTuple):
    """What one of a program's own names for providers stands for."""

    name: str | None = None
    """The name that `--provider` takes, if there is one."""
    dialect: str = "chat"
    """The dialect in which the program speaks to it."""


class Speaks(NamedTuple):
    """The dialects and providers that a program can use."""

    dialects: tuple[str, ...] = ALL_DIALECTS
    providers: Mapping[str, KnownProvider] = {}
    """By the program's own names for them."""
    responses_models: str = ""
    """A pattern, if the program calls some of OpenAI's models on Responses and the others on Chat Completions."""

    def dialect_for(self, provider: str) -> str:
        """Return the dialect for one of the program's provider names. It is `chat` for a name that is not listed."""
        return self.providers.get(provider, KnownProvider()).dialect


MODELS_DEV: Mapping[str, KnownProvider] = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "google-vertex-anthropic": KnownProvider("anthropic", "anthropic"),
    "openai": KnownProvider("openai", "responses"),
    "openai-codex": KnownProvider("openai", "responses"),
    "azure": KnownProvider(None, "responses"),
    "azure-openai-responses": KnownProvider(None, "responses"),
    "google": KnownProvider("gemini", "gemini"),
    "google-vertex": KnownProvider("gemini", "gemini"),
    "amazon-bedrock": KnownProvider("bedrock", "bedrock"),
    "mistral": KnownProvider("mistral"),
    "deepseek": KnownProvider("deepseek"),
}
"""The provider names that several agents share, because they use the models.dev catalogue or copied it."""


class Route(NamedTuple):
    """The provider, model and dialect of a request."""

    provider: str
    """The program's own name for the provider. It is empty if the store does not say who is called."""
    model: str
    dialect: str
    api: str = ""
    """The program's own name for the dialect, if it stores one."""
    url: str = ""
    """The base URL, if the store has it. It only tells who is called; convdoctor never sends anything to it."""
    dialect_is_guessed: bool = False
    """The store does not show the dialect, so the name given with `--model` is better evidence."""

    @property
    def server(self) -> str:
        """The host name in `url`."""
        found = re.match(r"\w+://(?:[^/@]*@)?([^/:]*)", self.url)
        return found[1].lower() if found else ""

    def model_matches(self, pattern: str) -> bool:
        return re.search(pattern, self.model.lower()) is not None


def choose_route(speaks: Speaks, stored: Route, options: Options) -> Route:
    """Apply `--dialect`, `--provider` and `--model` to the route that the store shows.

    The dialect is that of `--dialect`. Otherwise it is the one in which the program speaks to `--provider`, and
    otherwise the stored one. `provider` and `url` stay as they are stored, because `replay` must know what the store
    itself says.
    """
    if not (options.dialect or options.provider or options.model):
        return stored
    dialect, model = stored.dialect, stored.model
    provider = options.provider
    if not provider and options.model and stored.dialect_is_guessed:
        provider = providers.vendor_of(dialect_by_model_name(options.model) or dialect).name
    if provider:
        dialect = _dialect_for_provider(providers.PROVIDERS[provider], speaks, stored)
        if stored.dialect not in (dialect, options.dialect) and not _may_serve_stored_model(speaks, stored, dialect):
            model = ""
    if options.model and speaks.responses_models and _is_openai(provider, speaks, stored):
        dialect = "responses" if re.search(speaks.responses_models, options.model) else "chat"
    dialect = options.dialect or dialect
    api = stored.api if dialect == stored.dialect else ""
    return stored._replace(dialect=dialect, model=options.model or model, api=api)


def _is_openai(provider: str | None, speaks: Speaks, stored: Route) -> bool:
    """Tell whether the program will use its client for OpenAI, whichever server that client is pointed at."""
    return (provider or speaks.providers.get(stored.provider, KnownProvider()).name) == "openai"


def _may_serve_stored_model(speaks: Speaks, stored: Route, new_dialect: str) -> bool:
    """Tell whether the options describe the stored provider better, and do not name another vendor in its place."""
    is_users_own = bool(stored.provider) and stored.provider not in speaks.providers
    if is_users_own and stored.dialect == "chat" and not stored.api:  # Chat Completions was only assumed for it
        return True
    return new_dialect != "chat" and dialect_by_model_name(stored.model) == new_dialect


def _dialect_for_provider(provider: providers.Provider, speaks: Speaks, stored: Route) -> str:
    if _may_already_go_to(provider, speaks, stored):
        return stored.dialect
    programs_choices = [known.dialect for known in speaks.providers.values() if known.name == provider.name]
    for dialect in (*programs_choices, *provider.dialects):
        if dialect in speaks.dialects:
            return dialect
    return stored.dialect


def _may_already_go_to(provider: providers.Provider, speaks: Speaks, stored: Route) -> bool:
    """Tell whether `--provider` may only be naming the server that the conversation already uses."""
    if stored_provider := _provider_named_by(stored, speaks):
        return stored_provider == provider.name
    if stored.dialect in provider.dialects:
        return True
    return stored.dialect in provider.compatible_dialects and not stored.dialect_is_guessed


def _provider_named_by(route: Route, speaks: Speaks) -> str | None:
    """Return our name for the route's provider, unless its URL shows that another server is called."""
    known = speaks.providers.get(route.provider)
    if not known or (route.url and providers.provider_at(route.server) != known.name):
        return None
    return known.name


def note_provider(conversation: Conversation, route: Route, speaks: Speaks) -> None:
    """Record in the conversation who the store says is called."""
    if not route.provider and not route.url:
        return
    conversation.provider = _provider_named_by(route, speaks)
    if conversation.provider:
        conversation.resold = re.search(_RESELLERS, route.provider) is not None
    else:
        mark_custom_provider(conversation, route.provider or route.server)


def mark_custom_provider(conversation: Conversation, name: str, relays_openai: bool = False) -> None:
    """Record that the store names a server other than that of the model's maker. An empty `name` records nothing.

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


def dialect_by_model_name(model: str | None) -> str | None:
    """Guess the dialect from a model's name, for a program that stores one layout for every provider."""
    if not model:
        return None
    name = model.rpartition("/")[2]
    if "anthropic." in name or "amazon." in name:
        return "bedrock"
    if name.startswith("claude"):
        return "anthropic"
    return "gemini" if name.startswith("gemini") else "chat"


def dialect_by_call_ids(messages: Sequence[Message]) -> str | None:
    """Guess the dialect from the id of the latest call, which each provider gives a prefix of its own."""
    for message in reversed(messages):
        for part in reversed(message.parts):
            if part.kind == "call" or (part.kind == "server_call" and part.id.startswith("srvtoolu_")):
                matching = (dialect for prefix, dialect in _DIALECTS_BY_CALL_ID.items() if part.id.startswith(prefix))
                return next(matching, None)
    return None
