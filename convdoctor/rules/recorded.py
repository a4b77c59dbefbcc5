"""Findings that rest on what a provider or the user said, not on the records. They have no check of their own."""

from convdoctor.rules.rule import NOTE, Rule

UNEXPLAINED = Rule(
    "unexplained-rejection",
    "convdoctor cannot match a provider's error to a record.",
    "The host recorded a rejection, or you gave one with --error. The error is unknown, too vague or not about the "
    "history, or its cause has already been fixed in some other way.",
    "If the conversation still fails, `convdoctor replay --bisect` finds the record by sending test requests to the "
    "provider.",
    verdicts=NOTE,
)

NOT_RETRIED = Rule(
    "repaired-not-retried",
    "The last error is older than the last repair.",
    "A repair has dealt with this error, and the conversation has not been tried since.",
    "Resume the conversation. If it fails again, scan it again.",
    verdicts=NOTE,
)

SINGLED_OUT = Rule(
    "singled-out",
    "This record was chosen with --record, or found by replaying.",
    "No rule finds a fault in it. Either you named it with --record, or test requests showed that the provider "
    "rejects it.",
    "The record is moved to the quarantine, along with its tool call or result.",
)

RULES = (UNEXPLAINED, NOT_RETRIED, SINGLED_OUT)
