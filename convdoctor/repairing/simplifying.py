"""Choosing how far to simplify a history, and giving the planner the passes that do it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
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
from convdoctor.rules.content.blocks import UNSUPPORTED
from convdoctor.rules.fallbacks.passes import PASSES, Find
from convdoctor.rules.rule import Clue, Rule
from convdoctor.rules.size import request_bytes

_ABOUT_MEDIA_OR_SIZE = frozenset(rule.name for rule in (*media.RULES, UNSUPPORTED, request_bytes.REQUEST))


Replaced: TypeAlias = Literal["older", "newest", "all"]


class Level(NamedTuple):
    """How far to simplify."""

    steps: int
    """How many of the steps to apply."""
    replaces: Replaced | None = None
    """Which attachments to replace with notes."""
    only: frozenset[str] = fallbacks.NAMES
    """Steps whose names are not among these are left out."""

    @property
    def description(self) -> str:
        steps = [f"up to step {self.steps} of {LAST_STEP}"] if self.steps else []
        which = "" if self.replaces == "all" else f"the {self.replaces} "
        return ", ".join([*steps, *([f"without {which}attachments"] if self.replaces else [])])

    @property
    def turns_tools_into_text(self) -> bool:
        return fallbacks.OLD_TOOLS in fallbacks.STEPS[: self.steps]


NO_ATTACHMENTS = Level(0, "all")
LAST_STEP = len(fallbacks.STEPS)

_ORDER = (
    *map(Level, range(1, 6)),
    # Replacing attachments comes before tool exchanges become text, in case that alone is enough. The older ones go
    # first, because under a limit on their number or size the model needs the newest most.
    Level(0, "older"),
    Level(0, "newest"),
    NO_ATTACHMENTS,
    Level(5, "all"),
    *map(Level, range(6, LAST_STEP + 1)),
    Level(7, "all"),
    Level(LAST_STEP, "all"),
)


def is_about_media(clue: Clue | None) -> bool:
    """Tell whether the error is about an attachment, or about a size that attachments usually make."""
    return clue is not None and clue.rule in _ABOUT_MEDIA_OR_SIZE


def levels_for(clue: Clue | None) -> Sequence[Level]:
    """Return the levels in the order in which to try them after this error."""
    if is_about_media(clue):
        return sorted(_ORDER, key=lambda level: level.steps > 0)
    return _ORDER


def may_simplify_after(clue: Clue) -> bool:
    """No change of form cures an error of the settings or an overflow, and refused content is not to be reworded."""
    return clue.history is not False and LossPolicy().why_not_healed(clue) is None


def passes_for(level: Level, policy: LossPolicy | None) -> list[Selector]:
    """Return the passes of a level. `policy` is None where a person sees the diff."""
    passes: list[Selector] = []
    if level.replaces:
        (find,) = PASSES[fallbacks.ATTACHMENTS.name]
        select = partial(_select, fallbacks.ATTACHMENTS, find, "attachment", policy)
        passes.append(select if level.replaces == "all" else partial(_by_age, select, level.replaces == "newest"))
    for rule in (rule for rule in fallbacks.STEPS[: level.steps] if rule.name in level.only):
        may_lose: LossKind | None = None if rule is fallbacks.SHAPE else "reasoning"
        passes += [partial(_select, rule, find, may_lose, policy) for find in PASSES[rule.name]]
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


def _by_age(select: Selector, wants_newest: bool, examination: Examination) -> list[Diagnosis]:
    positions = [
        (examination.conversation.position(diagnosis.subject) or 0, diagnosis)
        for diagnosis in select(examination)
        if isinstance(diagnosis.subject, Part | Message)
    ]
    newest = max((position for position, _ in positions), default=None)
    return [diagnosis for position, diagnosis in positions if (position == newest) == wants_newest]
