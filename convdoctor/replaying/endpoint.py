"""Where a conversation is sent, and with which key.

An address comes from the user's options or environment, or is that of a provider which the user or the store names.
No URL is ever read from a store.
A key that the user did not name goes only to its provider's address, or to the one in that provider's variable.
"""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote

from convdoctor.errors import UsageError
from convdoctor.model import providers
from convdoctor.model.conversation import Conversation
from convdoctor.model.providers import Provider
from convdoctor.options import Options
from convdoctor.replaying import aws
from convdoctor.replaying.access import Access
from convdoctor.replaying.settings import ANTHROPIC_HEADERS
from convdoctor.replaying.urls import addresses, dialect_at, is_azure, is_local, origin_of, parse_url, without_values
from convdoctor.support.masking import secrets_in

_NOT_SENT = "Nothing was sent or written."


@dataclass(frozen=True)
class Endpoint:
    addresses: tuple[str, ...] = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    key_variable: str | None
    local: bool
    aws_region: str | None = None
    """Set if each request is to be signed with the user's AWS credentials."""

    def __str__(self) -> str:
        return without_values(self.addresses[0])


def endpoint_for(conversation: Conversation, access: Access, options: Options) -> Endpoint:
    dialect, model = conversation.dialect, conversation.model
    if access.base_url is None:
        base = _default_base(conversation, options)
    else:
        base = parse_url(access.base_url, "--base-url")
    owner = _owner_of(base, dialect)
    needs_model_in_path = dialect in ("gemini", "bedrock") and dialect_at(base) != dialect
    if not model and (owner.is_official or needs_model_in_path):
        raise UsageError(conversation.id, "the store names no model", "Give it with --model NAME.")

    given_headers = {name.lower(): _fit_to_send(name, value, "--header") for name, value in access.headers.items()}
    sdk_headers = _custom_headers(owner.provider)
    variable, region = access.api_key_env, None
    if variable is None and not _holds_key(given_headers) and "key=" not in base.query:
        variable, region = _default_credentials(owner, base, has_key=_holds_key(sdk_headers))

    headers = _protocol_headers(conversation) | _login(base)
    if variable is not None:
        headers |= _key_header(variable, dialect, base)
    headers |= sdk_headers | given_headers
    in_query = [value for name, value in parse_qsl(base.query) if name not in ("api-version", "alt", "beta")]
    secrets = (*secrets_in(headers), *in_query, unquote(base.password or ""))
    return Endpoint(tuple(addresses(base, dialect, model or "")), headers, secrets, variable, is_local(base), region)


class _Owner(NamedTuple):
    provider: Provider | None
    """The provider whose key may be sent to an address."""
    is_official: bool
    """The address is the provider's own, rather than the one in its variable."""


def _owner_of(base: SplitResult, dialect: str) -> _Owner:
    if base.scheme == "https" and re.fullmatch(r"bedrock-runtime\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com", base.netloc):
        return _Owner(providers.BEDROCK, True)
    for provider in (*providers.PROVIDERS.values(), providers.MOONSHOT, providers.OPENROUTER):
        if _same_server(base, _official_url(provider)):
            return _Owner(provider, True)
    vendor = providers.vendor_of(dialect)
    if _same_server(base, os.environ.get(vendor.url_variable, "")):
        return _Owner(vendor, False)
    return _Owner(None, False)


def _default_credentials(owner: _Owner, base: SplitResult, has_key: bool) -> tuple[str | None, str | None]:
    """Return the variable that holds the owner's key, or else the AWS region to sign for."""
    provider = owner.provider
    if provider is None:
        return None, None
    for variable in provider.key_variables:
        if os.environ.get(variable, "").strip():
            return variable, None
    region = _region_to_sign_for(base) if provider is providers.BEDROCK else None
    if owner.is_official and not region and not has_key:
        advice = f"Set {provider.key_variables[0]}, or name another variable with --api-key-env."
        if provider is providers.BEDROCK:
            advice += " If convdoctor[aws] is installed, your AWS credentials are used too."
        raise UsageError(base.hostname or "", "needs a key", advice, _NOT_SENT)
    return None, region


def _aws_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""


def _region_to_sign_for(base: SplitResult) -> str | None:
    named = re.match(r"bedrock-runtime\.([a-z0-9-]+)\.", base.netloc)
    region = named[1] if named else _aws_region()
    return region if region and aws.can_sign() else None


def _official_url(provider: Provider) -> str:
    if provider is providers.BEDROCK and re.fullmatch(r"[a-z0-9-]+", _aws_region()):
        return providers.bedrock_origin(_aws_region())
    return provider.base_url


def _default_base(conversation: Conversation, options: Options) -> SplitResult:
    """Choose the address when there is no `--base-url`.

    Another machine is chosen only if the user or the store names the provider. A model's name is not enough.
    """
    provider = _provider_called(conversation, options)
    variable = providers.vendor_of(conversation.dialect).url_variable
    # If Mistral's key is set, for example, then OPENAI_BASE_URL is not meant for Mistral.
    has_own_key = provider and not provider.url_variable and any(map(os.environ.get, provider.key_variables))
    if os.environ.get(variable) and not has_own_key:
        base = parse_url(os.environ[variable], variable)
        if is_local(base) or (provider and provider.url_variable == variable):
            return base
    if provider and (url := _official_url(provider)):
        return parse_url(url, "")
    raise _no_address(conversation, options, provider)


def _named_by_user(options: Options) -> str | None:
    """A config file comes with the repository, so its provider does not decide where a key is sent."""
    return None if "provider" in options.configured else options.provider


def _provider_called(conversation: Conversation, options: Options) -> Provider | None:
    """Return the hosted provider whose own API takes this conversation, if the user or the store names one."""
    dialect, model = conversation.dialect, conversation.model or ""
    named_by_user = _named_by_user(options)
    provider = providers.PROVIDERS.get(named_by_user or conversation.provider or "")
    if provider is None or provider is providers.SELF_HOSTED or dialect not in provider.dialects:
        return None
    if conversation.resold:  # --provider then says only whose rules that other server follows.
        return None
    if "kimi" in conversation.target.tags:  # Kimi has DeepSeek's rules, but not its servers.
        return None
    # `vendor/model` is a router's name for a model, and `model@version` is Vertex AI's.
    has_routers_name = "@" in model or ("/" in model and dialect not in ("gemini", "bedrock"))
    return None if has_routers_name and not named_by_user else provider


def _no_address(conversation: Conversation, options: Options, provider: Provider | None) -> UsageError:
    if conversation.resold:
        cause = "it used a custom provider, a gateway or a cloud service, whose address is not known"
        return UsageError(conversation.id, cause, "Give that address with --base-url.", _NOT_SENT)
    cause = "its endpoint is not known"
    if provider:
        alternative = "set AWS_REGION"
    elif (_named_by_user(options) or conversation.provider) == "bedrock":
        alternative = "add --dialect bedrock"
    else:
        alternative = "name a hosted provider with --provider"
    if options.provider and not _named_by_user(options) and not provider:
        cause += ", and a provider in a config file does not choose one"
    return UsageError(conversation.id, cause, f"Give its address with --base-url, or {alternative}.", _NOT_SENT)


def _same_server(base: SplitResult, configured: str) -> bool:
    try:
        return origin_of(parse_url(configured, "")) == origin_of(base)
    except UsageError:
        return False


def _key_header(variable: str, dialect: str, base: SplitResult) -> dict[str, str]:
    if not (key := os.environ.get(variable, "").strip()):
        # What does not look like a variable's name is probably the key itself.
        named = variable if re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]{1,12}", variable) else "that variable"
        raise UsageError("--api-key-env", f"{named} is not set", "Give the name of the variable, not the key.")
    key = _fit_to_send("key", key, variable)
    if dialect == "gemini":
        return {"x-goog-api-key": key}
    if dialect == "anthropic" and variable != "ANTHROPIC_AUTH_TOKEN":
        return {"x-api-key": key}
    return {"api-key": key} if is_azure(base) else {"authorization": f"Bearer {key}"}


def _holds_key(headers: Mapping[str, str]) -> bool:
    return any(re.search("authorization|api-key", name) for name in headers)


def _custom_headers(owner: Provider | None) -> dict[str, str]:
    """Return the headers that Anthropic's SDK adds. They may hold a key, so they go only where Anthropic's key may."""
    variable = "ANTHROPIC_CUSTOM_HEADERS"
    lines = os.environ.get(variable, "").splitlines() if owner is providers.ANTHROPIC else []
    pairs = [line.split(":", 1) for line in lines if ":" in line]
    return {name.strip().lower(): _fit_to_send(name.strip(), value.strip(), variable) for name, value in pairs}


def _login(base: SplitResult) -> dict[str, str]:
    if not base.username:
        return {}
    login = f"{unquote(base.username)}:{unquote(base.password or '')}"
    return {"authorization": "Basic " + base64.b64encode(login.encode()).decode()}


def _protocol_headers(conversation: Conversation) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if conversation.dialect == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
        betas = conversation.settings.get("betas")
        if isinstance(betas, list) and (names := [b for b in map(str, betas) if re.fullmatch(r"[a-z0-9.-]+", b)]):
            headers["anthropic-beta"] = ",".join(names)
        for key, name in ANTHROPIC_HEADERS.items():
            if isinstance(value := conversation.settings.get(key), str):
                headers[name] = _fit_to_send(name, value, f"{conversation.id}: {key}")
    return headers


def _fit_to_send(name: str, value: str, place: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name) or not (value.isascii() and value.isprintable()):
        raise UsageError(place, "holds a character that an HTTP header cannot contain", "Check what was pasted.")
    return value.strip()
