"""Findings that rest on what a provider or the user said, not on the records. They have no check of their own."""

from convdoctor.rules.rule import NOTE, Rule

UNEXPLAINED = Rule(
    "unexplained-rejection",
    "A provider's error fits no record.",
    "The host recorded a rejection, or one was given with --error, but it is unknown, too vague, not about the "
    "history, or was mended by other means.",
    "If the conversation still fails, `convdoctor replay --bisect` asks the provider which record it is.",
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
    "The user or the provider picked out this record.",
    "No rule objects to it, but it was named with --record, or replaying showed that the provider rejects it.",
    "It moves to the quarantine, with its call or result.",
)

RULES = (UNEXPLAINED, NOT_RETRIED, SINGLED_OUT)
