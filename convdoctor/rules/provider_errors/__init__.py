"""Parsing a provider's error, as people paste it, into the rule and the position that it names."""

from __future__ import annotations

from functools import lru_cache

from convdoctor.rules.rule import Clue


@lru_cache(maxsize=16)
def read_error(text: str) -> Clue:
    from convdoctor.rules.provider_errors.parsing import parse_error  # Most scans meet no error.

    return parse_error(text)
