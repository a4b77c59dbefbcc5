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
from convdoctor.model.conversation import Conversation
from convdoctor.options import Options
from convdoctor.replaying import aws
from convdoctor.replaying.access import Access
from convdoctor.replaying.settings import ANTHROPIC_HEADERS
from convdoctor.replaying.urls import addresses, dialect_at, is_azure, is_local, origin_of, parse_url, without_values
from convdoctor.support.masking import secrets_in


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


class _Home(NamedTuple):
    url: str
    dialects: tuple[str, ...]
    key_variables: tuple[str, ...]
    url_variable: str = ""


def _homes() -> dict[str, _Home]:
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""
    bedrock = f"https://bedrock-runtime.{region}.amazonaws.com" if re.fullmatch(r"[a-z0-9-]+", region) else ""
    anthropic_keys, gemini_keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    return {
        "anthropic": _Home("https://api.anthropic.com", ("anthropic",), anthropic_keys, "ANTHROPIC_BASE_URL"),
        "openai": _Home("https://api.openai.com/v1", ("chat", "responses"), ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
        "gemini": _Home(
            "https://generativelanguage.googleapis.com", ("gemini",), gemini_keys, "GOOGLE_GEMINI_BASE_URL"
        ),
        "bedrock": _Home(bedrock, ("bedrock",), ("AWS_BEARER_TOKEN_BEDROCK",), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
        "mistral": _Home("https://api.mistral.ai/v1", ("chat",), ("MISTRAL_API_KEY",)),
        "deepseek": _Home("https://api.deepseek.com/v1", ("chat",), ("DEEPSEEK_API_KEY",)),
        "moonshot": _Home("https://api.moonshot.ai/v1", (), ("MOONSHOT_API_KEY",)),
        "openrouter": _Home("https://openrouter.ai/api/v1", (), ("OPENROUTER_API_KEY",)),
    }


def endpoint_for(conversation: Conversation, access: Access, options: Options) -> Endpoint:
    dialect, model = conversation.dialect, conversation.model
    given = access.base_url
    base = _usual_base(conversation, options) if given is None else parse_url(given, "--base-url")
    owner, official = _owner(base, dialect)
    if not model and (official or (dialect in ("gemini", "bedrock") and dialect_at(base) != dialect)):
        raise UsageError(conversation.id, "the store names no model", "Give it with --model NAME.")
    own = {name.lower(): _fit_to_send(name, value, "--header") for name, value in access.headers.items()}
    has_own_key = _holds_key(own) or "key=" in base.query
    custom = _custom_headers(owner)
    variable, region = access.api_key_env, None
    if variable is None and owner and not has_own_key:
        variable = next((name for name in owner.key_variables if os.environ.get(name, "").strip()), None)
        region = _region_to_sign_for(base) if not variable and "bedrock" in owner.dialects else None
        if official and not (variable or region or _holds_key(custom)):
            advice = f"Set {owner.key_variables[0]}, or name another variable with --api-key-env."
            if "bedrock" in owner.dialects:
                advice += " With the extra convdoctor[aws], your AWS credentials will do too."
            raise UsageError(base.hostname or "", "needs a key", advice, "Nothing was sent or written.")
    headers = {**_protocol_headers(conversation), **_login(base)}
    headers |= _key_header(variable, dialect, base) if variable is not None else {}
    headers |= custom | own
    in_query = [value for name, value in parse_qsl(base.query) if name not in ("api-version", "alt", "beta")]
    secrets = (*secrets_in(headers), *in_query, unquote(base.password or ""))
    return Endpoint(tuple(addresses(base, dialect, model or "")), headers, secrets, variable, is_local(base), region)


def _region_to_sign_for(base: SplitResult) -> str | None:
    named = re.match(r"bedrock-runtime\.([a-z0-9-]+)\.", base.netloc)
    region = named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return region if region and aws.can_sign() else None


def _usual_base(conversation: Conversation, options: Options) -> SplitResult:
    """Another machine is chosen only if the user or the store names the provider: a model's name is no address."""
    homes, dialect, model = _homes(), conversation.dialect, conversation.model or ""
    asked = None if "provider" in options.configured else options.provider
    provider = asked or conversation.provider
    home = homes.get(provider or "")
    # `vendor/model` is a router's name for a model, and `model@version` is Vertex AI's.
    has_routers_name = "@" in model or ("/" in model and dialect not in ("gemini", "bedrock"))
    # Where the store names another server, --provider says only whose rules that server follows.
    routed = conversation.resold or (has_routers_name and not asked)
    # Kimi shares DeepSeek's rules but not its servers.
    if home and (dialect not in home.dialects or routed or "kimi" in conversation.target.tags):
        home = None
    variable = _author_of(dialect).url_variable
    has_own_way = home and not home.url_variable and any(map(os.environ.get, home.key_variables))
    if os.environ.get(variable) and not has_own_way:
        base = parse_url(os.environ[variable], variable)
        if is_local(base) or (home and home.url_variable == variable):
            return base
    if home and home.url:
        return parse_url(home.url, "")
    other = "set AWS_REGION" if home else "name a hosted provider with --provider"
    if not home and provider == "bedrock":
        other = "add --dialect bedrock"
    cause = "its endpoint is not known"
    if options.provider and not asked and not home:
        cause += ", and a provider in a config file does not choose one"
    advice = f"Give its address with --base-url, or {other}."
    if conversation.resold:
        cause = "it used a custom provider, a gateway or a cloud service, whose address is not known"
        advice = "Give that address with --base-url."
    raise UsageError(conversation.id, cause, advice, "Nothing was sent or written.")


def _owner(base: SplitResult, dialect: str) -> tuple[_Home | None, bool]:
    """The provider whose key may go to this address, and whether the address is that provider's own."""
    homes = _homes()
    if base.scheme == "https" and re.fullmatch(r"bedrock-runtime\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com", base.netloc):
        return homes["bedrock"], True
    for home in homes.values():
        if home.url and origin_of(parse_url(home.url, "")) == origin_of(base):
            return home, True
    home = _author_of(dialect)
    return (home if _same_server(base, os.environ.get(home.url_variable, "")) else None), False


def _author_of(dialect: str) -> _Home:
    """The provider whose SDK, and so whose variables, a host uses for this dialect."""
    return next(home for home in _homes().values() if dialect in home.dialects)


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


def _custom_headers(owner: _Home | None) -> dict[str, str]:
    """Those that Anthropic's SDK adds. They may hold a key, so they go only where Anthropic's key may."""
    variable = "ANTHROPIC_CUSTOM_HEADERS"
    lines = os.environ.get(variable, "").splitlines() if owner and "anthropic" in owner.dialects else []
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
        raise UsageError(place, "holds a character that an HTTP header cannot", "Check what was pasted.")
    return value.strip()
