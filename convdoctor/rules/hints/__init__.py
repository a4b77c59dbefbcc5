"""Failures that raise no 400. They are notes: never an error, and never repaired."""

from convdoctor.rules.hints import bulk, calls, replies, silence

RULES = (
    silence.UNANSWERED,
    replies.CUT_OFF,
    replies.ANNOUNCED,
    replies.SAID_TWICE,
    calls.BREAKS_SCHEMA,
    calls.REFUSED,
    calls.REPEATED,
    bulk.OVERSIZED_IMAGE,
    bulk.CROWDED,
)
