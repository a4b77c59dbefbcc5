"""Keeping keys out of everything that is shown or stored, even when a provider echoes them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

HIDDEN = "[redacted]"
_LONG = 8
_PUBLIC_HEADERS = r"anthropic-(version|beta)|openai-beta|user-agent|content-type|accept|http-referer|x-title"


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """Any header that is not known to be public may be a credential, unless it is too short to be one."""
    return [
        re.sub(r"(?i)^(bearer|basic|token) +", "", value)
        for name, value in headers.items()
        if re.search("auth|key|token|secret|cookie|pass", name)
        or (len(value) >= _LONG and not re.fullmatch(_PUBLIC_HEADERS, name))
    ]


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) < _LONG:  # a local server's dummy key, such as "x", must not eat into words
            text = re.sub(rf"(?<!\w){_spelt(secret)}(?!\w)", HIDDEN, text)
            continue
        text = re.sub(_spelt(secret), HIDDEN, text)
        # Providers also quote a key with its middle starred out, and a cut reply may end inside one.
        text = re.sub(rf"{_spelt(secret[:4])}[\w-]*(\*{{3,}}|\.{{3}}|…){_spelt(secret[-4:])}", HIDDEN, text)
        text = re.sub(rf"{_spelt(secret[:16])}[\w*-]*", HIDDEN, text)
    return text


def _spelt(secret: str) -> str:
    """A pattern for the secret as it is, and escaped for JSON, a URL or HTML."""
    return "".join(
        re.escape(c) if c.isalnum() else rf"(?:\\*{re.escape(c)}|(?i:(?:\\+u00|%|&#x){ord(c):02x};?))" for c in secret
    )
