"""Finding the rule, the cause and the position that a provider's error names."""

from __future__ import annotations

import re
from functools import cache

from convdoctor.rules import all_rules
from convdoctor.rules.error_text import squashed
from convdoctor.rules.provider_errors import causes
from convdoctor.rules.provider_errors.fragments import rule_of_fragment
from convdoctor.rules.provider_errors.output_limit import blames_output_limit
from convdoctor.rules.provider_errors.positions import field_in, position_in, quoted_ids
from convdoctor.rules.rule import Clue

_TRIED_LAST = (
    "invalid-tool-call-id", "invalid-tool-name", "empty-message", "invalid-tool-arguments", "corrupt-image",
    "roles-not-alternating", "foreign-content-block", "trailing-assistant", "request-too-large",
    "unknown-field", "unknown-role", "content-not-string",
)  # fmt: skip
"""Rules whose words also turn up in the errors of narrower ones."""

_ABOUT_SIZE = ("context-overflow", "request-too-large")


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    ordered = sorted((rule for rule in all_rules() if rule.errors), key=lambda rule: rule.name in _TRIED_LAST)
    return [(rule.name, re.compile("|".join(rule.errors).replace(" ", ""))) for rule in ordered]


def _other_cause(error: str, rule: str | None, is_from_rendering: bool) -> str | None:
    """Return what an error is about, if that is the settings, the account or an outage."""
    cause = causes.by_request_path(error) if rule != "too-many-cache-breakpoints" else None
    cause = cause or (causes.by_wording(error) if rule is None else None)
    cause = cause or (causes.by_account_limit(error) if rule in _ABOUT_SIZE else None)
    return cause.subject if cause and not (cause is causes.OUTAGE and is_from_rendering) else None


def parse_error(text: str) -> Clue:
    """Parse an error.

    Errors about tools or options often read like those about history, so a JSON path decides first.
    """
    whole = squashed(text)
    error, is_from_rendering = causes.without_echo(whole), causes.is_from_rendering(whole)
    rule, match = next(((name, m) for name, pattern in _patterns() if (m := pattern.search(error))), (None, None))
    found = position_in(error, match.end() if match else 0)
    if rule == "dead-media-url" and causes.is_timeout(error):
        return Clue(text, rule, False, cause=causes.DOWNLOAD.subject)
    if rule == "context-overflow" and blames_output_limit(error):
        return Clue(text, history=False, cause=causes.OUTPUT_LIMIT.subject)
    if found is None and (subject := _other_cause(error, rule, is_from_rendering)):
        return Clue(text, history=False, cause=subject)
    rule = rule or rule_of_fragment(error)
    field = field_in(text)
    if rule is None and found is None and not field and not is_from_rendering:
        return Clue(text)
    position, block = found or (None, None)
    return Clue(text, rule, True, position, block, quoted_ids(text), field=field)
