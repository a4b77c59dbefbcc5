"""From what a search found to the diagnoses that a repair acts on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convdoctor.examine import Diagnosis, Examination
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Fix, Set, SetKey
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.repairing.plan import requested
from convdoctor.replaying.bisect import Culprit
from convdoctor.replaying.probes import NOTE, Piece, own_keys
from convdoctor.rules.fixes import call_named, quoted
from convdoctor.rules.rule import Clue


def described(piece: Piece) -> str:
    subject = piece.subject
    if isinstance(subject, Message):
        keys = f"the keys {', '.join(own_keys(subject))} of " if piece.aspect == "keys" else ""
        return f"{keys}this {subject.role} message"
    if subject.kind == "call":
        return call_named(subject)
    noun = {"opaque": f"{subject.name} block", "result": "tool result"}.get(subject.kind, subject.kind)
    return f"this {noun.replace('_', ' ')}".replace("  ", " ")


def quarantined(examination: Examination, searched: Conversation, culprits: Sequence[Culprit]) -> list[Diagnosis]:
    """A repair reads the conversation anew, so each culprit is found again by where it was in `searched`."""
    again = dict(zip(_subjects(searched), _subjects(examination.conversation), strict=False))
    diagnoses = []
    for piece, reply in culprits:
        subject = again.get(piece.subject)
        if subject is not None and subject.locate() == piece.subject.locate():
            why = f"the provider rejects {described(piece)}: {quoted(' '.join(reply.message.split()), 200)}"
            diagnosis = requested(examination, subject, why)
            fixes = [*_narrower(Piece(subject, piece.aspect)), *diagnosis.fixes]
            finding = replace(diagnosis.finding, fix=fixes[0].description)
            diagnoses.append(diagnosis._replace(finding=finding, fixes=fixes))
    return diagnoses


def _subjects(conversation: Conversation) -> Iterator[Part | Message]:
    for message in conversation.messages:
        yield message
        for part in message.parts:
            yield from (part, *part.children)


def _narrower(piece: Piece) -> Iterator[Fix]:
    """What the accepted probe did, where that loses less than taking the subject out."""
    subject, aspect = piece
    if isinstance(subject, Message):
        if aspect == "keys":
            yield Fix("move those keys to the quarantine", [SetKey(subject, key, REMOVE) for key in own_keys(subject)])
    elif aspect == "content":
        edit = Set(subject, "content", NOTE) if subject.kind == "result" else AsText(subject, NOTE)
        yield Fix("move it to the quarantine and leave a note in its place", [edit])


def size_clues(conversation: Conversation, span: tuple[int, int]) -> Iterator[Clue]:
    """The errors that a more talkative provider might have given for a limit that is crossed within `span`.

    The size rules read their limits from an error's words, so the measured ones are put in such words.
    The least destructive comes first: the limit lies somewhere between what passed and what failed.
    """
    passed, failed, everything = (_parts(conversation.messages[:end]) for end in (*span, None))
    if any(part.kind in MEDIA for part in failed[len(passed) :]):
        for parts in (failed, passed):
            yield Clue(f"limit of {sum(part.size for part in parts)} bytes", "request-too-large", True)
        yield Clue(f"maximum of {sum(part.kind in MEDIA for part in passed)} images", "too-many-images", True)
    for limit in (_characters(failed) - 1, _characters(passed)):
        yield Clue(f"{_characters(everything) // 4 + 1} tokens > {limit // 4} maximum", "context-overflow", True)


def _parts(messages: Sequence[Message]) -> list[Part]:
    return [item for message in messages for part in message.parts for item in (part, *part.children)]


def _characters(parts: Sequence[Part]) -> int:
    return sum(part.size for part in parts if part.kind not in MEDIA)
