"""Every rule, in the order in which findings are looked for and fixes are tried.

A family of rules is imported when it is first needed, since most scans need only some of them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from importlib import import_module

from convdoctor.rules.rule import Rule

_FAMILIES = (
    "store", "pairing", "turns", "calls", "content", "roles", "reasoning", "media", "size", "recorded", "fallbacks",
    "hints",
)  # fmt: skip
"""Each is a module with a tuple `RULES`."""


def rules_except(families: Collection[str]) -> list[Rule]:
    modules = (import_module(f"{__name__}.{family}") for family in _FAMILIES if family not in families)
    return [rule for module in modules for rule in module.RULES]


@cache
def all_rules() -> tuple[Rule, ...]:
    return tuple(rules_except(()))


@cache
def rules_by_name() -> Mapping[str, Rule]:
    return {rule.name: rule for rule in all_rules()}
