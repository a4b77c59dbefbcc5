"""Turning whatever a user gives as a base URL into the address of one dialect's endpoint."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import SplitResult, quote, urlsplit

from convdoctor.errors import UsageError
from convdoctor.model import providers

_FULL_PATHS = {
    "chat": r"/chat/completions$",
    "responses": r"/responses$",
    "anthropic": r"/messages$",
    "gemini": r":(streamG|g)enerateContent$",
    "bedrock": r"/model/.+/converse(-stream)?$",
}
_ENDINGS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
_VERSION = r"/v\d+((alpha|beta)\d*)?(/|$)"


def parse_url(text: str, place: str) -> SplitResult:
    """Parse a URL. An error never quotes the text, which may hold a password."""
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        url = url._replace(scheme=url.scheme or ("http" if is_local(url) else "https"))
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"[\0- \x7f]", text):
            return url._replace(path=url.path.rstrip("/"), fragment="")
    except ValueError:
        pass
    raise UsageError(place, "is not an HTTP address", "For example: http://localhost:8080/v1")


def is_local(url: SplitResult) -> bool:
    try:
        address = ipaddress.ip_address(url.hostname or "")
    except ValueError:
        return url.hostname == "localhost"
    return address.is_loopback or address.is_unspecified


def is_azure(url: SplitResult) -> bool:
    """Recognise Azure by the host, or by the path and version that OpenAI's Azure client also sends to gateways."""
    return (url.hostname or "").endswith(providers.AZURE_SERVERS) or (
        "/openai/" in f"{url.path}/" and "api-version=" in url.query
    )


def origin_of(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def dialect_at(url: SplitResult) -> str | None:
    """Return the dialect that a full path gives away."""
    return next((dialect for dialect, path in _FULL_PATHS.items() if re.search(path, url.path)), None)


def addresses(base: SplitResult, dialect: str, model: str) -> list[str]:
    """List the addresses to try, the likeliest first. A second differs only in `/v1`, which users often get wrong."""
    query = "&".join(pair for pair in base.query.split("&") if pair != "alt=sse")
    bare = base._replace(netloc=base.netloc.rpartition("@")[2], query=query)
    return [bare._replace(path=path).geturl() for path in _paths(base, dialect, model)]


def _paths(base: SplitResult, dialect: str, model: str) -> list[str]:
    path = base.path
    if dialect_at(base) == dialect:
        return [path.removesuffix("-stream").replace(":streamGenerateContent", ":generateContent")]
    versioned = re.search(_VERSION, path) is not None
    if dialect == "bedrock":
        ending = f"/model/{quote(model, safe='')}/converse"
        return list(dict.fromkeys([path.removesuffix("/v1") + ending, path + ending]))
    if dialect == "gemini":
        root = path.removesuffix("/models") + ("" if versioned else "/v1beta")
        collection = "tunedModels" if model.startswith("tunedModels/") else "models"
        return [f"{root}/{collection}/{quote(model.removeprefix(f'{collection}/'), safe='')}:generateContent"]
    as_given, with_version = path + _ENDINGS[dialect], f"{path}/v1{_ENDINGS[dialect]}"
    if re.search(_VERSION, "/" + path.rpartition("/")[2]):
        return [as_given]
    # Anthropic's SDK adds the version to a base URL. OpenAI's expects it there, or a gateway's own path.
    adds_version = dialect == "anthropic" or not (versioned or "/deployments/" in path)
    return [with_version, as_given] if adds_version else [as_given, with_version]


def without_values(address: str) -> str:
    """Make an address fit to be shown, with no user or password, and no value in its query but a version."""
    address = re.sub(r"^(\w+://)?[^/?]*@", r"\1", address)
    return re.sub(r"([?&](?!api-version=)[^=&]*=)[^&]*", r"\1…", address)
