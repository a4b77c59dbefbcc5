"""Checking that options name hosts, providers, dialects and rules that exist."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from convdoctor.dialects import DIALECTS
from convdoctor.errors import NOTHING_WRITTEN, UsageError
from convdoctor.model.providers import PROVIDERS
from convdoctor.options import Options
from convdoctor.programs import PROGRAMS
from convdoctor.reading.plugins import entry_points
from convdoctor.rules import rules_by_name


def check_options(options: Options) -> None:
    choices: list[tuple[str, Sequence[str | None], Collection[str]]] = [
        ("--host", [options.host], PROGRAMS if options.host in (None, *PROGRAMS) else [*PROGRAMS, *entry_points()]),
        ("--provider", [options.provider], PROVIDERS),
        ("--dialect", [options.dialect], DIALECTS),
    ]
    for option, values, known in choices:
        if unknown := next((value for value in values if value and value not in known), None):
            raise UsageError(option, f"{unknown} is not known", f"Choose from {', '.join(known)}.")
    named = (*options.select, *options.ignore, *(name for names in options.per_path_ignores.values() for name in names))
    if unknown := next((name for name in named if name not in rules_by_name()), None):
        raise no_such_rule(unknown)
    if options.layout:
        from convdoctor.layouts.loading import given_layout

        for option, value in (("--host", options.host), ("--table", options.table), ("--column", options.columns)):
            if value:
                raise UsageError(option, "cannot be combined with --layout", "Say it in the layout instead.")
        given_layout(options)
    if options.window is not None and options.window < 1:
        raise UsageError("--window", "must be at least 1", "It counts the new user message too.")


def no_such_rule(unknown: str, written: str = NOTHING_WRITTEN) -> UsageError:
    from difflib import get_close_matches

    names = [name for name in rules_by_name() if unknown in name][:3] or get_close_matches(unknown, rules_by_name(), 1)
    hint = f"Did you mean {' or '.join(names)}? " if names else ""
    return UsageError(unknown, "there is no such rule", f"{hint}`convdoctor rules` lists them.", written)
