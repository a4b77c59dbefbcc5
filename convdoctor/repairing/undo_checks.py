"""Whether an undo keeps the turns that were added since the repair, and makes the host send what it restores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convdoctor.checking.examine import Examination
from convdoctor.dialects import render_request
from convdoctor.errors import StoreChanged
from convdoctor.hostkit.host import Host
from convdoctor.journal.run import Entry
from convdoctor.model.conversation import Conversation
from convdoctor.repairing import gate
from convdoctor.repairing.restored_rows import RowName, rows_after


class BeforeUndo(NamedTuple):
    """A repaired conversation as it is now."""

    id: str
    """The id by which its host knows it now."""
    later_rows: set[RowName]
    """The rows of the parts that were added since the run."""
    fingerprints: list[gate.Fingerprint]
    later_parts: list[gate.Fingerprint]
    """The parts that were added since the repair."""
    damage_count: int
    request_digest: int | None
    """None if the conversation is still as the repair left it."""
    errors: set[str]
    """The rules that it breaks, if it has continued."""
    was_answered: bool = False
    """The model has replied since the repair."""

    @property
    def has_continued(self) -> bool:
        return self.request_digest is not None


def before_undo(entry: Entry, host: Host, conversation: Conversation, is_redo: bool) -> BeforeUndo:
    fingerprints = gate.fingerprints(conversation)
    later_rows = rows_after(conversation, entry.parts) if host.tables else set()
    damage_count = len(conversation.damage)
    if is_redo or len(fingerprints) == entry.parts:
        return BeforeUndo(conversation.id, later_rows, [], [], damage_count, None, set())
    later_parts = fingerprints[entry.parts :]
    digest, errors = _request_digest(conversation), _errors_in(host, conversation)
    later = set(conversation.stored_parts[entry.parts :])
    messages = conversation.whole or conversation.messages
    was_answered = any(message.role == "assistant" and not later.isdisjoint(message.parts) for message in messages)
    return BeforeUndo(
        conversation.id, later_rows, fingerprints, later_parts, damage_count, digest, errors, was_answered
    )


def _errors_in(host: Host, conversation: Conversation) -> set[str]:
    """Return the rules that a conversation breaks. A later reply excuses nothing, since it answered another history."""
    never_accepted = replace(conversation, behaviour=replace(conversation.behaviour, last_accepted_reply=None))
    diagnoses = Examination(never_accepted, host.options, host.store, host.name).run()
    return set(gate.errors_by_rule(diagnosis.finding for diagnosis in diagnoses))


def _request_digest(conversation: Conversation) -> int:
    """Digest the request, and the damage and the healing that lead to it."""
    damage = [each.message for each in conversation.damage]
    unhealed = [
        gate.fingerprint(part, message.role) for message in conversation.unhealed or () for part in message.parts
    ]
    return hash((str(render_request(conversation)), *damage, *unhealed))


def check_no_damage_endangers_later_turns(entry: Entry, restored: Conversation) -> None:
    """Some damage makes a host discard all that follows it, which now includes the turns added since."""
    for damage in restored.damage:
        if damage.effect == "fatal" and damage.kind in ("unclosed", "header"):
            risk = f"with that damage back, {entry.host} would delete the turns that were added since"
            raise StoreChanged(str(damage.location), f"{damage.message}; {risk}")


def check_later_turns_are_kept(entry: Entry, before: BeforeUndo, restored: Conversation) -> None:
    if not before.later_parts:
        return
    is_hidden_by_old_damage = entry.damage and restored.damage
    is_kept = is_hidden_by_old_damage or gate.still_sent(before.later_parts, gate.fingerprints(restored))
    if not is_kept or len(restored.damage) > entry.damage + before.damage_count:
        raise StoreChanged(entry.store, "later turns build on what it changed, and would be cut off")


def check_no_new_error(entry: Entry, host: Host, before: BeforeUndo, restored: Conversation) -> None:
    """An undo brings back the faults that were repaired. Any other comes from joining old records to later turns."""
    if not before.has_continued or entry.faults is None:
        return
    if new := _errors_in(host, restored) - before.errors - set(entry.faults):
        cause = f"together with the turns that were added since, it would cause a new error ({', '.join(sorted(new))})"
        raise StoreChanged(entry.store, cause)


def why_no_effect(entry: Entry, before: BeforeUndo, restored: Conversation) -> str | None:
    """Some hosts copy the history at each turn or compaction, and from then on send the copy."""
    if not before.has_continued:
        return None
    if before.request_digest == _request_digest(restored):
        return f"conversation {entry.id} has continued from a copy of the repaired history"
    if not _has_texts(restored, entry.rewritten):
        return f"conversation {entry.id} has continued without the records that were repaired"
    return None


def _has_texts(conversation: Conversation, digests: Sequence[str]) -> bool:
    """Tell whether the live branch holds these texts. A fault that the undo puts back may make the host drop some."""
    if not digests:
        return True
    messages = [*(conversation.whole or conversation.messages), *(conversation.unhealed or ())]
    parts = (item for message in messages for part in message.parts for item in (part, *part.children))
    return gate.lasting_digests(parts, with_altered=True).issuperset(digests)
