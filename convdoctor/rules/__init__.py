"""Every rule, in the order in which findings are looked for and fixes are tried."""

from __future__ import annotations

from convdoctor.rules import (
    calls,
    content,
    fallbacks,
    hints,
    media,
    pairing,
    reasoning,
    recorded,
    roles,
    size,
    store,
    turns,
)
from convdoctor.rules.rule import Rule

_FAMILIES = (store, pairing, turns, calls, content, roles, reasoning, media, size, recorded, fallbacks, hints)

RULES: tuple[Rule, ...] = tuple(rule for family in _FAMILIES for rule in family.RULES)
BY_NAME: dict[str, Rule] = {rule.name: rule for rule in RULES}
