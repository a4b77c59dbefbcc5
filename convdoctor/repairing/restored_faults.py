"""Telling `scan` that an undo has put back what the provider rejected.

The replies since the repair are stored behind the restored records, so the store alone would look sound.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

from convdoctor.checking.witnessed import WitnessedRejections
from convdoctor.errors import UnreadableStore
from convdoctor.hostkit.host import Host
from convdoctor.journal.run import Entry
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.reading.conversations import conversations
from convdoctor.repairing import gate
from convdoctor.rules import rules_by_name
from convdoctor.stores.view import View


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


class Forks:
    """The conversations that inherit from a repaired one. Make this before the undo's patches are laid."""

    def __init__(self, view: View, host: Host) -> None:
        self._view = view
        self._before = {fork: gate.fingerprints(found) for fork in host.forks(view) for found in self._read(fork)}

    def _read(self, fork: Host) -> Iterator[Conversation]:
        with suppress(UnreadableStore):
            yield from conversations(self._view, fork)

    def changed(self) -> Iterator[tuple[Conversation, set[gate.Fingerprint]]]:
        """Yield each fork that the undo changes, with its fingerprints before that."""
        for fork, before in self._before.items():
            yield from ((found, set(before)) for found in self._read(fork) if gate.fingerprints(found) != before)
