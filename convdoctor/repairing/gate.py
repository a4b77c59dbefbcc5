"""What every repair must satisfy. No option turns this off."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from convdoctor.dialects.shape import shape_of
from convdoctor.errors import Declined
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Answer, AsText, Drop, Edit, Fix, Insert, Move, SetOption, subjects
from convdoctor.model.findings import Finding
from convdoctor.model.losses import losses_of
from convdoctor.model.messages import MEDIA, Message, Part, Slot
from convdoctor.model.records import JsonPath, dig

Fingerprint: TypeAlias = int | None
"""A hash by which a part is recognised when it is read again in this process. It is None for blank text."""

_UNREADABLE = ("unreadable", "malformed", "encoding")
_ORDINARY_KEY = re.compile(
    r"(?i)role|type|status|tool_calls|cache_control|ts|\w*(time(stamp)?|date|_at)|(created|updated)(at)?"
)
_START_OF_TEXT = 200
"""A host may shorten a long text as it sends it."""
_FEW = 4
"""Taking out this many parts is never "most", unless nothing is left."""


class GateRefusal(Exception):
    """The argument says why the repair is not written."""


def fingerprint(part: Part, role: str) -> Fingerprint:
    if part.blank and part.kind == "text":
        return None
    labels = _stored_labels(part) if part.altered else (part.id, part.name, part.signature)
    facts = (role, part.kind, *labels, part.url, part.media_type, part.failed, part.size, part.digest)
    return hash((facts, *[fingerprint(child, role) for child in part.children]) if part.children else facts) or 1


def _stored_labels(part: Part) -> tuple[object, ...]:
    """Return the stored id, name and signature.

    A host may derive the sent ones from neighbours that a repair changes.
    """
    raw = part.raw
    names = ("id", "name", "signature")
    return tuple(
        str(dig(raw, part.fields[name]) or "") if name in part.fields else getattr(part, name) for name in names
    )


def fingerprints(conversation: Conversation) -> list[Fingerprint]:
    """Return a fingerprint for each of `stored_parts`."""
    messages = conversation.whole or conversation.messages
    return [fingerprint(part, message.role) for message in messages for part in message.parts if part.slot]


class Baseline:
    """A conversation before one round of edits."""

    def __init__(self, conversation: Conversation, edits: Sequence[Edit], fingerprints: list[Fingerprint]) -> None:
        self.fingerprints = fingerprints
        self._kept_texts = list(_texts_to_keep(edits))
        is_named = _are_named(conversation, edits)
        self.untouched = [each for each, named in zip(fingerprints, is_named, strict=True) if each and not named]
        if any(isinstance(edit, SetOption) for edit in edits):
            self._first_named = 0
        else:
            self._first_named = is_named.index(True) if True in is_named else len(is_named)

    def check(self, after: list[Fingerprint]) -> None:
        """Check that all that no edit named is still sent, in order.

        This matters most, since an emptied history scans clean.
        """
        if not still_sent(self.untouched, after):
            raise GateRefusal("the host would no longer send content that the repair was not meant to touch")

    def check_texts(self, conversation: Conversation) -> None:
        """Check that what a fix has moved, or has turned into text, is sent. A host may not find it in its new form."""
        if not self._kept_texts:
            return
        sent = {part.text.strip() for part in conversation.stored_parts if part.kind in ("text", "call", "result")}
        missing = [text for text in self._kept_texts if text not in sent]
        everything = "\n".join(sent) if missing else ""
        if any(text[:_START_OF_TEXT] not in everything for text in missing):
            raise GateRefusal("the host would not send the text that the repair was meant to keep")

    def first_edit(self, after: list[Fingerprint]) -> int:
        pairs = enumerate(zip(self.fingerprints, after, strict=False))
        return min(self._first_named, next((i for i, (old, new) in pairs if old != new), len(after)))


def _texts_to_keep(edits: Sequence[Edit]) -> Iterator[str]:
    for edit in edits:
        if isinstance(edit, AsText) and edit.part.kind in ("call", "result"):
            yield edit.text.strip()
        elif isinstance(edit, Insert | Move | Answer):
            moved = (part for part in subjects(edit) if isinstance(part, Part) and part.kind in ("text", "result"))
            yield from (part.text.strip() for part in moved if not part.blank and not part.altered)


def _are_named(conversation: Conversation, edits: Sequence[Edit]) -> list[bool]:
    """Tell for each part whether an edit names it, something inside it, or something that holds it."""
    named = _named(edits)
    # A host may send a result's attachments after its turn, so they move when its call gets a turn of its own.
    calls = (item for edit in edits if isinstance(edit, Insert) for item in edit.items if isinstance(item, Part))
    results = filter(None, (conversation.pairing.result_of.get(call) for call in calls))
    named.update((result.slot, result.path) for result in results if result.altered)
    slots = {slot for slot, _ in named}
    holders = {(slot, path[:depth]) for slot, path in named for depth in range(len(path))}

    def is_named(part: Part) -> bool:
        if (part.slot, part.path) in holders:
            return True
        return any((part.slot, part.path[:depth]) in named for depth in range(len(part.path) + 1))

    return [part.slot in slots and is_named(part) for part in conversation.stored_parts]


def check_last_id_is_kept(last_id: str | None, linked_ids: Sequence[str]) -> None:
    """A host that is still running links its next turn to this id. Without it, the next resume has no history."""
    if last_id is not None and last_id not in linked_ids:
        raise GateRefusal("it would remove the id of the last record, to which a running host links its next turn")


def check_no_keys_are_merged_away(conversation: Conversation, fix: Fix) -> None:
    """Raise `Declined` if a fix moves a message's content into another, and drops keys that only that message has.

    Such a key can change what its program makes of the record, as a `call_id` on a system message does.
    """
    for message in [*_emptied_by_moves(conversation, fix), *_dropped_with_text_kept(conversation, fix)]:
        if keys := _own_keys(message):
            raise Declined(f"merging that message into another would lose its keys ({', '.join(keys)})")


def _emptied_by_moves(conversation: Conversation, fix: Fix) -> list[Message]:
    moved = {item for edit in fix.edits if isinstance(edit, Insert) for item in edit.items if isinstance(item, Part)}
    sources = {conversation.message_of(part) for part in moved if part.path and conversation.position(part) is not None}
    return [message for message in sources if moved.issuperset(_parts_stored_with(conversation, message))]


def _parts_stored_with(conversation: Conversation, message: Message) -> list[Part]:
    """One stored message may be sent as several items, so the parts of its neighbours can be in its record too."""
    position = conversation.position(message) or 0
    neighbours = conversation.messages[max(position - 1, 0) : position + 2]
    return [part for each in neighbours for part in each.parts if each is message or part.slot in message.slots]


def _dropped_with_text_kept(conversation: Conversation, fix: Fix) -> list[Message]:
    """Return the messages with keys of their own that the fix drops, while it writes their text somewhere else."""
    dropped = [edit.target for edit in fix.edits if isinstance(edit, Drop) and isinstance(edit.target, Message)]
    dropped = [message for message in dropped if message.text.strip() and _own_keys(message)]
    if not dropped or fix.keeps_content:
        return []
    lost = {loss.subject for loss in losses_of(conversation, fix)}
    return [message for message in dropped if lost.isdisjoint(message.parts)]


def _own_keys(message: Message) -> list[str]:
    """List the stored keys that hold something beyond the message's role, content and time."""
    keys = []
    for slot in message.slots:
        stored = slot.value if isinstance(slot.value, dict) else {}
        for key, value in stored.items():
            is_ordinary = key == slot.shape.content_key or _ORDINARY_KEY.fullmatch(str(key))
            if value and not is_ordinary and key not in slot.shape.needless_keys:
                keys.append(str(key))
    return keys


def still_sent(expected: Iterable[Fingerprint], sent: Iterable[Fingerprint]) -> bool:
    remaining = iter(sent)
    return all(item in remaining for item in expected if item)


def _named(edits: Iterable[Edit]) -> set[tuple[Slot | None, JsonPath]]:
    named: set[tuple[Slot | None, JsonPath]] = set()
    for edit in edits:
        for subject in subjects(edit):
            named.update(
                (part.slot, part.path) for part in (subject.parts if isinstance(subject, Message) else [subject])
            )
        if isinstance(edit, AsText) and (slot := edit.part.slot):
            named.update((slot, path) for path in shape_of(slot).shared_text(edit.part))
    return named


class ContentSize(NamedTuple):
    """How much a conversation says. A record that cannot be read counts as one part of the average size."""

    parts: int = 0
    characters: int = 0


def content_size(conversation: Conversation) -> ContentSize:
    said = [p for p in conversation.stored_parts if p.kind != "reasoning" and not (p.blank and p.kind == "text")]
    size = sum(item.size for part in said for item in (part, *part.children) if item.kind not in MEDIA) + len(said)
    unreadable = sum(damage.kind in _UNREADABLE for damage in conversation.damage)
    return ContentSize(len(said) + unreadable, size + unreadable * (size // max(len(said), 1) + 1))


def check_most_is_kept(before: ContentSize, after: ContentSize) -> None:
    """Refuse to take out most of a conversation, since it is likelier that we misread it. Merged parts are not lost."""
    lost = before.parts - after.parts
    if all(2 * new < old for old, new in zip(before, after, strict=True)) and (lost > _FEW or not after.parts):
        raise GateRefusal(
            f"it would take out {lost} of its {before.parts} parts; if that is intended, name them with --record"
        )


def errors_by_rule(findings: Iterable[Finding]) -> Counter[str]:
    return Counter(finding.rule for finding in findings if finding.severity == "error")


def check_no_new_error(before: Iterable[Finding], after: Iterable[Finding]) -> None:
    if new := errors_by_rule(after) - errors_by_rule(before):
        raise GateRefusal(f"it would leave a new error ({', '.join(new)})")


def lasting_digests(parts: Iterable[Part], with_altered: bool = False) -> set[str]:
    """Digest the stored text of parts, so that a later `undo` can tell whether the host sends it again."""
    import hashlib

    written = (part for part in parts if part.kind in ("text", "call", "result"))
    texts = (part.text for part in written if with_altered or not part.altered)
    return {hashlib.sha256(ascii(text).encode()).hexdigest()[:16] for text in texts if text.strip()}
