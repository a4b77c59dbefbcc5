"""What a request's address says about it: the dialect, the provider, and sometimes the model."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from convdoctor.dialects import BEDROCK
from convdoctor.model.providers import provider_at
from convdoctor.model.records import Json, JsonPath

ENVELOPES: tuple[JsonPath, ...] = (
    ("request",),  # Gemini CLI, when it is signed in with a Google account
    ("generateContentRequest",),  # Gemini's token count
    ("generate_content_request",),
    ("input", "converse"),  # Bedrock's token count
)
"""The keys under which some routes wrap an ordinary request."""
ENCODED_REQUEST: JsonPath = ("input", "invokeModel", "body")
"""Where Bedrock's token count holds an InvokeModel request, in base64."""


class _Route(NamedTuple):
    ending: str
    """A pattern for the end of the path. Its group, if it has one, is the model."""
    dialect: str | None
    """None if the route takes the format of whichever model it is for."""
    counts_tokens: bool = False


_GOOGLE_MODEL = r"(?:/(?:models|tunedModels)/([^/]+))?"

# The first that fits decides.
_ROUTES = (
    _Route(r"/(?:chat|agents)/completions", "chat"),
    _Route(r"/responses(?:/compact)?", "responses"),
    _Route(r"/messages", "anthropic"),
    _Route(_GOOGLE_MODEL + r":(?:generateContent|streamGenerateContent)", "gemini"),
    _Route(r"/model/(.+)/converse(?:-stream)?", "bedrock"),
    _Route(r"/model/(.+)/invoke(?:-with-response-stream)?", None),
    _Route(r"/publishers/anthropic/models/count-tokens:rawPredict", "anthropic", counts_tokens=True),
    _Route(r"/publishers/anthropic/models/([^/]+):(?:rawPredict|streamRawPredict)", "anthropic"),
    _Route(_GOOGLE_MODEL + r":(?:rawPredict|streamRawPredict)", None),
    _Route(r"/api/chat", "ollama"),
    _Route(r"/v2/chat", "cohere"),
    _Route(r"/interactions", "interactions"),
    _Route(r"/messages/count_tokens", "anthropic", counts_tokens=True),
    _Route(r"/responses/input_tokens", "responses", counts_tokens=True),
    _Route(r"/chat/completions/input_tokens", "chat", counts_tokens=True),  # llama.cpp
    _Route(r"/tokenizers/estimate-token-count", "chat", counts_tokens=True),  # Moonshot
    _Route(_GOOGLE_MODEL + r":(?:countTokens|computeTokens)", "gemini", counts_tokens=True),
    _Route(r"/model/(.+)/count-tokens", None, counts_tokens=True),
)


class Destination(NamedTuple):
    dialect: str | None
    """A key of `WIRE_DIALECTS`, or None if only the body shows it. See `dialect_in`."""
    upstream: str
    """The origin and the path before the endpoint's own. The query is left out, because it may hold a key."""
    provider: str | None
    model: str | None
    counts_tokens: bool = False

    def dialect_in(self, envelope: JsonPath, keys: Container[str], first_message: Json) -> str:
        """Decide the dialect of a request, from the envelope that holds it, its keys and its first message."""
        if self.dialect:
            return self.dialect
        if "converse" in envelope:
            return "bedrock"
        if "anthropic_version" in keys or re.search("anthropic|claude", self.model or ""):
            return "anthropic"
        # Amazon's Nova models take the messages of Converse. The other models that take messages take those of Chat.
        return "bedrock" if isinstance(first_message, dict) and BEDROCK.recognises(first_message) else "chat"


def destination_of(method: str, url: str) -> Destination | None:
    """Work out a request's destination. Return None for a route that is not known to carry a history."""
    parts = urlsplit(url)
    path, host = unquote(parts.path).rstrip("/"), parts.hostname or ""
    if method == "POST":
        for route in _ROUTES:
            if found := re.search(route.ending + "$", path):
                upstream = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path[: found.start()]}"
                model = found[1] if found.re.groups else None
                return Destination(route.dialect, upstream, provider_at(host), model, route.counts_tokens)
    return None
