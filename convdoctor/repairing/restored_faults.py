"""Telling `scan` that an undo has put back what the provider rejected.

The replies since the repair are stored behind the restored records, so the store alone would look sound.
"""

from __future__ import annotations

from collections.abc import Collection

from convdoctor.checking.witnessed import WitnessedRejections
from convdoctor.journal.run import Entry
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.repairing import gate
from convdoctor.rules import rules_by_name


def record_restored_fault(entry: Entry, restored: Conversation, before: Collection[gate.Fingerprint]) -> None:
    """Record the restored fault. `before` has the conversation's fingerprints before the undo."""
    subjects: list[Part | Message] = []
    for message in restored.messages:
        parts = [part for part in message.parts if part.slot and gate.fingerprint(part, message.role) not in before]
        if parts:
            subjects += [*parts, *(child for part in parts for child in part.children), message]
    if not subjects:
        return
    witnessed = WitnessedRejections()
    for rule in rules_by_name().keys() & {step["rule"] for step in entry.steps}:
        witnessed.add(restored, rule, "", subjects, until_next_reply=True)
