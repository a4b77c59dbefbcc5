"""What a request's address says about it: the dialect, the provider, and sometimes the model."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from convdoctor.model.providers import provider_at

# The first that fits decides. A group is the model.
_DIALECTS = (
    (r"/chat/completions", "chat"),
    (r"/responses(?:/compact)?", "responses"),
    (r"/messages", "anthropic"),
    (r"/publishers/anthropic/models/([^/]+):(?:rawPredict|streamRawPredict)", "anthropic"),
    (r"/model/(.*(?:anthropic|claude|arn:).*)/invoke(?:-with-response-stream)?", "anthropic"),
    (r"/model/(.+)/converse(?:-stream)?", "bedrock"),
    (r"(?:/(?:models|tunedModels)/([^/]+))?:(?:generateContent|streamGenerateContent)", "gemini"),
)


class Destination(NamedTuple):
    dialect: str
    upstream: str
    """The origin and the path before the endpoint's own. The query is left out, because it may hold a key."""
    provider: str | None
    model: str | None


def destination_of(method: str, url: str) -> Destination | None:
    """Work out a request's destination. Return None for a request that carries no history."""
    parts = urlsplit(url)
    path, host = unquote(parts.path).rstrip("/"), parts.hostname or ""
    if method == "POST":
        for pattern, dialect in _DIALECTS:
            if found := re.search(pattern + "$", path):
                upstream = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path[: found.start()]}"
                return Destination(dialect, upstream, provider_at(host), found[1] if found.re.groups else None)
    return None
