"""Applying a remembered cure to a later request of its conversation."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from convdoctor.rules import fallbacks
from convdoctor.rules.attachments import attachments
from convdoctor.wire.bodies import Body
from convdoctor.wire.digests import HistoryDigests
from convdoctor.wire.memory import Cure
from convdoctor.wire.simplifying import clue_of_fallbacks, level_to_repeat, simplify
from convdoctor.wire.treating import Recurrence, Setting, treat
from convdoctor.wire.versions import Version


class Recalled(NamedTuple):
    cure: Cure
    version: Version
    has_grown: bool = False
    """The rules were applied again, so the version holds more than the cure and is worth remembering."""


def needs_rules(cure: Cure, digests: HistoryDigests) -> bool:
    """Tell whether `treated_again` must be used. It costs many times as much as `spliced`."""
    is_simplified = level_to_repeat(cure.faults, cure.recurring) is not None
    return bool(cure.recurring) or is_simplified or not cure.can_be_spliced_into(digests)


def spliced(cure: Cure, digests: HistoryDigests) -> Recalled:
    return Recalled(cure, Version(cure.splice.applied_to(digests.body), remembered=cure.faults))


def treated_again(cure: Cure, digests: HistoryDigests, setting: Setting) -> Recalled | None:
    """Cure the new occurrences of a recurring fault. If the cure no longer fits, make all of it anew."""
    body = digests.body
    rules: Collection[str]
    if cure.can_be_spliced_into(digests):
        version, rules = spliced(cure, digests).version, cure.recurring
        growth = sum(len(piece) if isinstance(piece, range) else 1 for piece in cure.splice.pieces)
        first_new_message = cure.history_length + growth - cure.splice.replaced_count
    else:
        version = Version(body.raw)
        rules = [fault.rule for fault in cure.faults]
        first_new_message = 0
    of_rules = [fault for fault in cure.faults if fault.rule in rules and fault.rule not in fallbacks.NAMES]
    treatments = [fault.treatment for fault in of_rules if fault.treatment]
    has_grown = False
    for index, treatment in enumerate(treatments):
        if treatment in treatments[:index]:
            continue
        treated = treat(version.raw, setting, treatment, Recurrence(rules, first_new_message))
        if treated.raw is not None:
            version, has_grown = Version(treated.raw, remembered=(*version.remembered, *treated.cured)), True
    if level := level_to_repeat(cure.faults, rules):
        if level.replaces and _has_accepted_more(Body(version.raw, body.dialect_name), level.keeps):
            level = level._replace(replaces=None)
        raw, faults = simplify(version.raw, setting, level, clue_of_fallbacks(cure.faults))
        if raw != version.raw:
            version, has_grown = Version(raw, remembered=(*version.remembered, *faults)), True
    return Recalled(cure, version, has_grown) if version.faults else None


def _has_accepted_more(request: Body, limit: int) -> bool:
    """A reply that follows more attachments than the supposed limit shows that there is no such limit."""
    conversation = request.decoded(0)
    return sum(map(conversation.was_answered, attachments(conversation))) > limit
