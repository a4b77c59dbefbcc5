"""Keeping keys, tokens and passwords out of what is printed. Output ends up in CI logs and cron mail."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache

from convdoctor.support.secret_settings import secret_spans

HIDDEN = "[redacted]"
_LONG = 8
_PUBLIC_HEADERS = r"anthropic-(version|beta)|openai-beta|user-agent|content-type|accept|http-referer|x-title"
_KEYWORD_PASSWORD = r"(?i)(?:^|(?<=\s))\w*password\s*=\s*(?:'(?:\\.|[^'\\])*'?|(?:\\.|[^\s\\])*) ?"


def _word_start(alternatives: str) -> str:
    """Return a pattern for `\\b(?:…)`. One that begins with the letters is searched for several times as fast."""
    return "(?:" + "|".join(rf"{each}(?<!\w{each})" for each in alternatives.split("|")) + ")"


_KEY_PREFIXES = _word_start("sk|pk|rk|xai|gsk|hf|r8|pplx|nvapi|glpat|npm|pypi|gh[pousr]|github_pat|xox[a-z]")

# The first group stays, so that a reader can tell what stood there.
_SECRETS = (
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)(?:[^-]|-(?!----))*+",
    "(" + _KEY_PREFIXES + r"[-_])(?=[\w-]{0,60}\d|[\w-]{24})[\w-]{10,}",
    "(" + _word_start(r"AIza|AKIA|ASIA|ABSK|ya29\.") + r")[\w+/=-]{10,}",
    "(" + _word_start("eyJ") + r")[\w-]{8,}(?:\.[\w-]*){0,2}",
    "(" + _word_start("Bearer|Basic") + r" +)(?=[\w.~+/=-]{0,60}[\d=])[\w.~+/=-]{8,}",
    # A password may hold / and @. Digits before a path are a port.
    r"(://[^\s:/\"'\[]{0,100}:)(?!\d{1,5}[/?,\\])[^\s\"]{1,200}(?=@)",
    r"(://)[\w-]{20,200}(?=@)",
    r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+",
    r"(curl [^\n]{0,200}?(?<= )(?:-u|--user) [\"']?[^\s:]{1,100}:)(?:\\+u|[^\s\"'\\])+",
    r"((?:mysql|mariadb)\w* [^\n]{0,200}?(?<= )-p[\"']?)(?:\\+u|[^\s\"'\\])+",
    r"(IDENTIFIED BY ')[^']+",
    r"([?&](?:amp;)?[\w.%-]{1,60}=)(?!\[redacted\])[^\s&\"'<>\\)]+",
    # In a sentence, only a value with a digit can be told from the next word.
    r"((?:key|Key|KEY|secret|Secret|token|Token|password|Password)"
    r"(?:(?<=(?i:api key)):|(?: provided:| is:?)) {1,3}\\*[\"']?)"
    r"(?=[\w.~+/@!#$%*-]{0,60}\d)[\w.~+/@!#$%*=-]{8,}",
)


def masked(text: str) -> str:
    """Hide whatever is named as a secret or looks like one, and every value in a URL's query."""
    kept, position = [], 0
    for start, end in secret_spans(text):
        kept.append(text[position:start])
        position = end
    text = HIDDEN.join([*kept, text[position:]])
    for pattern in _secret_patterns():
        text = pattern.sub(_hidden, text)
    return text


@cache
def _secret_patterns() -> list[re.Pattern[str]]:
    return list(map(re.compile, _SECRETS))


def _hidden(found: re.Match[str]) -> str:
    return found[1] + HIDDEN


def without_password(address: str) -> str:
    """Return a database URL or a libpq keyword string that still works, given the password some other way."""
    if "://" not in address or re.match(r"\s*\w+\s*=", address):
        return re.sub(_KEYWORD_PASSWORD, "", address).strip()
    address = re.sub(r"(?<=[?&])(\w*password|api_key)=[^&]*&?", "", address, flags=re.IGNORECASE)
    # A user's name may hold an @, and a password anything; `host:5432/db?user=a@b` holds no password.
    address = re.sub(r"(://[^:/]*):(?!\d+/[\w-]*\?\w+=).*@", r"\1@", address, flags=re.DOTALL)
    return address.rstrip("?&")


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """Return the header values that may be credentials: all but the public ones and the very short."""
    return [
        re.sub(r"(?i)^(bearer|basic|token) +", "", value)
        for name, value in headers.items()
        if re.search("auth|key|token|secret|cookie|pass", name)
        or (len(value) >= _LONG and not re.fullmatch(_PUBLIC_HEADERS, name))
    ]


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) < _LONG:  # a local server's dummy key, such as "x", must not eat into words
            text = re.sub(rf"(?<!\w){_escaped_pattern(secret)}(?!\w)", HIDDEN, text)
            continue
        text = re.sub(_escaped_pattern(secret), HIDDEN, text)
        # Providers also quote a key with its middle starred out, and a cut reply may end inside one.
        text = re.sub(
            rf"{_escaped_pattern(secret[:4])}[\w-]*(\*{{3,}}|\.{{3}}|…){_escaped_pattern(secret[-4:])}", HIDDEN, text
        )
        text = re.sub(rf"{_escaped_pattern(secret[:16])}[\w*-]*", HIDDEN, text)
    return text


def _escaped_pattern(secret: str) -> str:
    """Return a pattern for the secret as it is, and escaped for JSON, a URL or HTML."""
    return "".join(
        re.escape(c) if c.isalnum() else rf"(?:\\*{re.escape(c)}|(?i:(?:\\+u00|%|&#x){ord(c):02x};?))" for c in secret
    )
