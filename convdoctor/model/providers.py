"""The table of providers: their addresses, dialects and environment variables."""

from __future__ import annotations

import re

from msgspec import Struct

GEMINI_PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
"""The signature that Google documents for a call that no Gemini model signed."""

AZURE_SERVERS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
"""The host names of Azure's deployments of OpenAI models end in one of these."""


class Provider(Struct, frozen=True):
    name: str
    dialects: tuple[str, ...]
    """The dialects that it speaks at `base_url`, the usual one first."""
    origin: str = ""
    """The scheme and host of its API. It is empty if there is no single address."""
    version_path: str = ""
    """The path under `origin` where its endpoints are."""
    sdk_adds_version: bool = False
    """Whether its SDK appends `version_path` itself, so that a base URL must not have it."""
    key_variables: tuple[str, ...] = ()
    url_variable: str = ""
    """The variable from which its own SDK takes the base URL."""
    framework_url_variables: tuple[str, ...] = ()
    """The variables that frameworks such as LangChain and LiteLLM read for the same base URL."""
    other_servers: str = ""
    """A pattern for its host names other than the one in `origin`."""
    compatible_dialects: tuple[str, ...] = ()
    """Other vendors' dialects that it also accepts, at other paths."""

    @property
    def versioned_url(self) -> str:
        return self.origin + self.version_path

    @property
    def base_url(self) -> str:
        """The base URL in the form that its SDK takes."""
        return self.origin if self.sdk_adds_version else self.versioned_url

    @property
    def url_variables(self) -> tuple[str, ...]:
        own = (self.url_variable,) if self.url_variable else ()
        return own + self.framework_url_variables


ANTHROPIC = Provider(
    "anthropic",
    dialects=("anthropic",),
    origin="https://api.anthropic.com",
    version_path="/v1",
    sdk_adds_version=True,
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    url_variable="ANTHROPIC_BASE_URL",
    framework_url_variables=("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
)
OPENAI = Provider(
    "openai",
    dialects=("chat", "responses"),
    origin="https://api.openai.com",
    version_path="/v1",
    key_variables=("OPENAI_API_KEY",),
    url_variable="OPENAI_BASE_URL",
    framework_url_variables=("OPENAI_API_BASE",),
    other_servers=r"chatgpt\.com",
)
GEMINI = Provider(
    "gemini",
    dialects=("gemini",),
    origin="https://generativelanguage.googleapis.com",
    version_path="/v1beta",
    sdk_adds_version=True,
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    url_variable="GOOGLE_GEMINI_BASE_URL",
)
BEDROCK = Provider(
    "bedrock",
    dialects=("bedrock",),
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    framework_url_variables=("ANTHROPIC_BEDROCK_BASE_URL", "AWS_BEDROCK_RUNTIME_ENDPOINT"),
    other_servers=r"bedrock-runtime(-fips)?\.[^.]+\.amazonaws\.com",
    compatible_dialects=("anthropic",),
)
MISTRAL = Provider(
    "mistral",
    dialects=("chat",),
    origin="https://api.mistral.ai",
    version_path="/v1",
    key_variables=("MISTRAL_API_KEY",),
    framework_url_variables=("MISTRAL_BASE_URL", "MISTRAL_API_BASE"),
)
DEEPSEEK = Provider(
    "deepseek",
    dialects=("chat",),
    origin="https://api.deepseek.com",
    version_path="/v1",
    key_variables=("DEEPSEEK_API_KEY",),
    framework_url_variables=("DEEPSEEK_API_BASE",),
    compatible_dialects=("responses", "anthropic"),
)
SELF_HOSTED = Provider("self-hosted", dialects=("chat",), compatible_dialects=("responses", "anthropic"))

PROVIDERS = {each.name: each for each in (ANTHROPIC, OPENAI, GEMINI, BEDROCK, MISTRAL, DEEPSEEK, SELF_HOSTED)}
"""The providers that `--provider` takes, and that rules have verdicts for."""

# No rule has a verdict for these two. Their addresses and keys are needed by `replay` and `run`.
MOONSHOT = Provider("moonshot", ("chat",), "https://api.moonshot.ai", "/v1", key_variables=("MOONSHOT_API_KEY",))
OPENROUTER = Provider(
    "openrouter", ("chat",), "https://openrouter.ai", "/api/v1", key_variables=("OPENROUTER_API_KEY",)
)


def provider_at(server: str) -> str | None:
    """Return the name of the provider whose own API has this host name."""
    for provider in PROVIDERS.values():
        if provider.origin == f"https://{server}":
            return provider.name
        if provider.other_servers and re.fullmatch(provider.other_servers, server):
            return provider.name
    return None


def bedrock_origin(region: str) -> str:
    return f"https://bedrock-runtime.{region}.amazonaws.com"


def vendor_of(dialect: str) -> Provider:
    """Return the provider that defined the dialect. Programs use its SDK, and so its variables, to speak it."""
    return next(provider for provider in PROVIDERS.values() if dialect in provider.dialects)
