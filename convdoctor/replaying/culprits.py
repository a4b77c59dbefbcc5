"""Turning what a search has found into the diagnoses that a repair acts on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.errors import Declined
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Drop, Edit, Fix, Set, SetKey, SetOption
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.repairing.plan import requested
from convdoctor.replaying.bisect import Culprit
from convdoctor.replaying.probes import NOTE, Piece, own_keys
from convdoctor.rules import all_rules
from convdoctor.rules.fixes import call_named, flattening, quoted
from convdoctor.rules.recorded import SINGLED_OUT
from convdoctor.rules.rule import Clue, Hit
from convdoctor.support.masking import masked


def described(piece: Piece) -> str:
    subject = piece.subject
    if isinstance(subject, Message):
        keys = f"the keys {', '.join(own_keys(subject))} of " if piece.aspect == "keys" else ""
        return f"{keys}this {subject.role} message"
    if subject.kind == "call":
        return call_named(subject)
    noun = {"opaque": f"{subject.name} block", "result": "tool result"}.get(subject.kind, subject.kind)
    return f"this {noun.replace('_', ' ')}".replace("  ", " ")


def cures_of(
    searched: Conversation, treatments: Sequence[tuple[Culprit, str]], examination: Examination
) -> list[Diagnosis]:
    """Return, for each culprit, the lossless cure of the rule named with it, or the quarantine if none is named.

    A repair reads the conversation again, so each culprit is looked up by where it was in `searched`.
    """
    again = dict(zip(_subjects(searched), _subjects(examination.conversation), strict=False))
    diagnoses: list[Diagnosis] = []
    for (piece, reply), rule in sorted(treatments, key=lambda treatment: bool(treatment[1])):
        if (subject := again.get(piece.subject)) is not None and subject.locate() == piece.subject.locate():
            culprit = Culprit(Piece(subject, piece.aspect), reply)
            diagnoses += (
                lossless_cures(examination, culprit).get(rule, []) if rule else [_quarantined(examination, culprit)]
            )
    return diagnoses


def _why(culprit: Culprit) -> str:
    said = quoted(masked(" ".join(culprit.reply.message.split())), 200)
    return f"the provider rejects {described(culprit.piece)}: {said}"


def _quarantined(examination: Examination, culprit: Culprit) -> Diagnosis:
    diagnosis = requested(examination, culprit.piece.subject, _why(culprit))
    fixes = [*_narrower(culprit.piece), *diagnosis.fixes]
    return diagnosis._replace(finding=replace(diagnosis.finding, fix=fixes[0].description), fixes=fixes)


def lossless_cures(examination: Examination, culprit: Culprit) -> dict[str, list[Diagnosis]]:
    """Return the fixes that touch the culprit and keep its content, by rule, whichever providers are known to need
    them.

    A provider that wants one of them for the culprit wants it throughout, so each rule's other hits are included.
    """
    conversation, subject = examination.conversation, culprit.piece.subject
    near = _exchange_of(conversation, subject)
    clue = Clue(culprit.reply.message, position=conversation.position(subject))
    cures = {}
    for rule in (rule for rule in all_rules() if not rule.hint and not rule.cumulative):
        hits = list(rule.find(conversation)) if rule.find else []
        hits = hits or (list(rule.suspect(conversation, clue._replace(rule=rule.name))) if rule.suspect else [])
        hits = [hit._replace(fixes=hit.fixes[:1]) for hit in hits if hit.fixes and _keeps_content(hit.fixes[0])]
        if any(hit.subject in near for hit in hits):
            cures[rule.name] = [examination.diagnosis(rule, hit, "error")._replace(singled_out=True) for hit in hits]
    call = conversation.pairing.call_of.get(subject, subject) if isinstance(subject, Part) else None
    if call and call.kind == "call" and culprit.piece.aspect == "all":
        hit = Hit(call, _why(culprit), [flattening(conversation, [call])])
        cures[SINGLED_OUT.name] = [examination.diagnosis(SINGLED_OUT, hit, "error")._replace(singled_out=True)]
    return cures


def _exchange_of(conversation: Conversation, subject: Part | Message) -> set[object]:
    """Return the subject's message, the messages of its call or result, and their parts."""
    parts = subject.parts if isinstance(subject, Message) else [subject]
    things = [subject, *filter(None, map(conversation.pairing.partner, parts))]
    messages = [conversation.messages[at] for thing in things if (at := conversation.position(thing)) is not None]
    return {*messages, *(item for message in messages for part in message.parts for item in (part, *part.children))}


def _keeps_content(fix: Fix) -> bool:
    """Tell whether the fix keeps all that a person or a tool wrote. It may remove empty parts, ids and keys."""
    try:
        return all(map(_is_harmless, fix.edits))
    except Declined:
        return False


def _is_harmless(edit: Edit) -> bool:
    if isinstance(edit, Drop):
        parts = edit.target.parts if isinstance(edit.target, Message) else [edit.target]
        return all(part.blank and part.kind in ("text", "reasoning") for part in parts)
    if isinstance(edit, AsText):
        return edit.part.kind not in MEDIA and edit.part.text in edit.text
    if isinstance(edit, Set) and edit.field in ("content", "media"):
        return edit.part.blank or edit.part.kind == "call"
    return not isinstance(edit, SetOption)


def _subjects(conversation: Conversation) -> Iterator[Part | Message]:
    for message in conversation.messages:
        yield message
        for part in message.parts:
            yield from (part, *part.children)


def _narrower(piece: Piece) -> Iterator[Fix]:
    """Yield the change that the accepted probe made, if that loses less than taking the subject out."""
    subject, aspect = piece
    if isinstance(subject, Message):
        if aspect == "keys":
            yield Fix("move those keys to the quarantine", [SetKey(subject, key, REMOVE) for key in own_keys(subject)])
    elif aspect == "content":
        edit = Set(subject, "content", NOTE) if subject.kind == "result" else AsText(subject, NOTE)
        yield Fix("move it to the quarantine and leave a note in its place", [edit])


def size_clues(conversation: Conversation, span: tuple[int, int]) -> Iterator[Clue]:
    """Yield the errors that a provider might have given for a limit that is crossed within `span`.

    The size rules read their limits from an error's words, so the measured sizes are put into such words. The limit is
    between what passed and what failed, and the least destructive guess comes first.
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
