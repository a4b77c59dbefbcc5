"""Every rule, in the order in which findings are looked for and fixes are tried."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec

from convdoctor.rules.rule import Rule

_FAMILIES = (
    "store", "pairing", "turns", "calls", "content", "roles", "reasoning", "media", "size", "recorded", "hints",
)  # fmt: skip

RULES: tuple[Rule, ...] = tuple(
    rule
    for family in _FAMILIES
    if find_spec(f"{__name__}.{family}")
    for rule in import_module(f"{__name__}.{family}").RULES
)
BY_NAME: dict[str, Rule] = {rule.name: rule for rule in RULES}
