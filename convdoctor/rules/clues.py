"""From a provider's error, as people paste it, to the rule and the position that it names."""

from __future__ import annotations

import re
from functools import cache

from convdoctor.rules.rule import Clue, Rule


def squashed(text: str) -> str:
    """Pasted errors are wrapped mid-word, escaped several times over and stripped of backticks.

    So patterns are matched against lower case with no whitespace, quotes or backslashes.
    The spaces in a rule's patterns are only there to be read, and are taken out too.
    """
    return re.sub(r"""\\+[nrt]|[\s\\'"`]""", "", text[:20_000]).lower()


@cache
def _patterns() -> list[tuple[Rule, re.Pattern[str]]]:
    from convdoctor.rules import RULES

    return [(rule, re.compile("|".join(rule.errors).replace(" ", ""))) for rule in RULES if rule.errors]


def read_error(text: str) -> Clue:
    plain = squashed(text)
    rule = next((rule for rule, pattern in _patterns() if pattern.search(plain)), None)
    if rule is None:
        return Clue(text)
    found = re.search(r"(?:messages|input|contents)\.?\[?(\d+)", plain)
    return Clue(text, rule.name, True, int(found[1]) if found else None)
