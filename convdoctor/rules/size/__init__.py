"""Strings and requests that are too large, and content that a provider refuses to read."""

from convdoctor.rules.size import filtered, strings, totals

RULES = (strings.TOO_LONG, totals.CONTEXT, totals.REQUEST, filtered.FILTERED)
