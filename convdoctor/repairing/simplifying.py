"""Choosing how far to simplify a history, and giving the planner the passes that do it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.checking.loss_policy import LossPolicy
from convdoctor.errors import Declined
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.losses import LossKind, losses_of
from convdoctor.model.messages import Message, Part
from convdoctor.repairing.planning import Selector
from convdoctor.rules import fallbacks, media
from convdoctor.rules.attachments import attachments
from convdoctor.rules.content.blocks import UNSUPPORTED
from convdoctor.rules.fallbacks.passes import PASSES, TIDYING, Find
from convdoctor.rules.rule import Clue, Rule
from convdoctor.rules.size import request_bytes

_ABOUT_MEDIA_OR_SIZE = frozenset(rule.name for rule in (*media.RULES, UNSUPPORTED, request_bytes.REQUEST))


Replaced: TypeAlias = Literal["older", "newest", "second newest", "third newest", "all", "newer", "surplus"]
_AGES: dict[Replaced, slice] = {
    "older": slice(1, None),
    "newer": slice(None, -1),
    "newest": slice(0, 1),
    "second newest": slice(1, 2),
    "third newest": slice(2, 3),
}
"""Which of the messages that have attachments each choice means, counting from the newest."""

ALTERATIONS = frozenset(rule.name for rule in fallbacks.ALTERATIONS)


class Level(NamedTuple):
    """How far to simplify."""

    steps: int
    """How many of the steps to apply."""
    replaces: Replaced | None = None
    """Which attachments to replace with notes."""
    only: frozenset[str] = fallbacks.NAMES - ALTERATIONS
    """Steps and alterations whose names are not among these are left out."""
    keeps: int = 0
    """With `surplus`, how many of the newest attachments stay."""

    @property
    def description(self) -> str:
        words = [f"up to step {self.steps} of {LAST_STEP}"] if self.steps else []
        if self.alters:
            words.append("with the further changes that lose nothing")
        if self.replaces == "surplus":
            words.append(f"with only the newest {self.keeps} of its attachments")
        elif self.replaces:
            which = "" if self.replaces == "all" else f"the {self.replaces} "
            words.append(f"without {which}attachments")
        return ", ".join(words)

    @property
    def turns_tools_into_text(self) -> bool:
        return fallbacks.OLD_TOOLS in fallbacks.STEPS[: self.steps]

    @property
    def alters(self) -> bool:
        return not ALTERATIONS.isdisjoint(self.only)

    def with_alterations(self) -> Level:
        return self._replace(only=fallbacks.NAMES)


NO_ATTACHMENTS = Level(0, "all")
LAST_STEP = len(fallbacks.STEPS)
SIMPLEST = Level(LAST_STEP).with_alterations()
SIMPLEST_WITHOUT_ATTACHMENTS = SIMPLEST._replace(replaces="all")


def _without_and_with_alterations(steps: int, replaces: Replaced | None = None) -> tuple[Level, Level]:
    level = Level(steps, replaces)
    return level, level.with_alterations()


_ORDER = (
    *map(Level, range(1, 5)),
    *_without_and_with_alterations(5),
    # Replacing attachments comes before tool exchanges become text, in case that alone is enough. The older ones go
    # first, because under a limit on their number or size the model needs the newest most.
    Level(0, "second newest"),
    Level(0, "third newest"),
    Level(0, "older"),
    Level(0, "newest"),
    NO_ATTACHMENTS,
    Level(5, "newest"),
    *_without_and_with_alterations(5, "all"),
    *_without_and_with_alterations(6),
    *_without_and_with_alterations(7),
    *_without_and_with_alterations(LAST_STEP),
    *_without_and_with_alterations(7, "all"),
    *_without_and_with_alterations(LAST_STEP, "all"),
)


def is_about_media(clue: Clue | None) -> bool:
    """Tell whether the error is about an attachment, or about a size that attachments usually make."""
    return clue is not None and clue.rule in _ABOUT_MEDIA_OR_SIZE


def levels_for(clue: Clue | None) -> Sequence[Level]:
    """Return the levels in the order in which to try them after this error."""
    if is_about_media(clue):
        return sorted(_ORDER, key=lambda level: level.steps > 0)
    return without_risky_levels(_ORDER, clue)


def without_risky_levels(levels: Sequence[Level], clue: Clue | None) -> list[Level]:
    """Leave out the levels that replace attachments, if the error may be an overflow or a refusal."""
    is_in_doubt = LossPolicy().after(clue).doubt is not None
    return [level for level in levels if not (level.replaces and is_in_doubt)]


def may_simplify_after(clue: Clue) -> bool:
    """No change of form cures an error of the settings or an overflow, and refused content is not to be reworded."""
    return clue.history is not False and LossPolicy().why_not_healed(clue) is None


def passes_for(level: Level, policy: LossPolicy | None) -> list[Selector]:
    """Return the passes of a level. `policy` is None where a person sees the diff."""
    passes: list[Selector] = []
    if level.replaces:
        (find,) = PASSES[fallbacks.ATTACHMENTS.name]
        select: Selector = partial(_select, fallbacks.ATTACHMENTS, find, "attachment", policy)
        if level.replaces == "surplus":
            select = partial(_all_but_newest, select, level.keeps)
        passes.append(partial(_by_age, select, _AGES[level.replaces]) if level.replaces in _AGES else select)
    for rule in (rule for rule in (*fallbacks.STEPS[: level.steps], *fallbacks.ALTERATIONS) if rule.name in level.only):
        for find in PASSES[rule.name]:
            owner = fallbacks.SHAPE if find in TIDYING else rule
            passes.append(partial(_select, owner, find, None if rule is fallbacks.SHAPE else "reasoning", policy))
    return passes


def _select(
    rule: Rule, find: Find, may_lose: LossKind | None, policy: LossPolicy | None, examination: Examination
) -> list[Diagnosis]:
    conversation = examination.conversation
    diagnoses = []
    for hit in find(conversation):
        fixes = [fix for fix in hit.fixes if _is_allowed(conversation, rule, fix, may_lose, policy)]
        if fixes:
            diagnoses.append(examination.diagnosis(rule, hit._replace(fixes=fixes), "warning"))
    return diagnoses


def _is_allowed(
    conversation: Conversation, rule: Rule, fix: Fix, may_lose: LossKind | None, policy: LossPolicy | None
) -> bool:
    """What a fix loses is worked out from its edits, so no pass can lose more than its step says."""
    try:
        losses = losses_of(conversation, fix)
    except Declined:
        return False
    if any(loss.kind != may_lose for loss in losses):
        return False
    return policy is None or policy.why_not_used(conversation, rule.name, losses) is None


def _all_but_newest(select: Selector, keeps: int, examination: Examination) -> list[Diagnosis]:
    kept = set(attachments(examination.conversation)[::-1][:keeps])
    return [diagnosis for diagnosis in select(examination) if diagnosis.subject not in kept]


def _by_age(select: Selector, ages: slice, examination: Examination) -> list[Diagnosis]:
    positions = [
        (examination.conversation.position(diagnosis.subject) or 0, diagnosis)
        for diagnosis in select(examination)
        if isinstance(diagnosis.subject, Part | Message)
    ]
    chosen = set(sorted({position for position, _ in positions}, reverse=True)[ages])
    return [diagnosis for position, diagnosis in positions if position in chosen]


def outline_of(conversation: Conversation, length: int) -> str:
    """Digest the form of the first stored parts. The size of a prompt is left out, since some agents add to it."""
    messages = conversation.whole or conversation.messages
    parts = ((message, part) for message in messages for part in message.parts if part.slot)
    facts = [
        (owner.role, list(owner.extra or ()), part.kind, part.path, part.id, owner.role == "assistant" and part.size)
        for owner, part in islice(parts, length)
    ]
    return sha256(ascii(facts).encode()).hexdigest()[:16]
