"""Applying the fallbacks to a request body."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from convdoctor.checking.evidence import Evidence
from convdoctor.model.losses import in_order
from convdoctor.repairing.planning import Policy
from convdoctor.repairing.simplifying import NO_ATTACHMENTS, Level, passes_for
from convdoctor.repairing.single import plan_for_body
from convdoctor.rules import fallbacks
from convdoctor.rules.attachments import attachments
from convdoctor.rules.rule import Clue
from convdoctor.wire.treating import Setting, cured_faults, planned_body
from convdoctor.wire.versions import CuredFault, Treatment, Version

NO_CLUE = Clue("")


def simplify(raw: bytes, setting: Setting, level: Level, clue: Clue) -> tuple[bytes, list[CuredFault]]:
    """Return the simplified body, and what was done to it.

    The rules then add what the provider needs in the simpler history, such as a placeholder for the reasoning that
    has gone. `clue` is an error that an earlier step has drawn, which may name such a need.
    """
    policy = Policy(allowed_fixes=setting.policy.keeping_fixes, passes=passes_for(level, setting.policy))
    plan = plan_for_body(raw, setting.path, setting.options, Evidence(clue), policy)
    simplified = plan.conversation(plan.cases[0]) if level.replaces else None
    faults = cured_faults(plan, Treatment(clue, attachments_left=len(attachments(simplified)) if simplified else None))
    if not faults:
        return raw, []
    return planned_body(plan), _one_for_each_step(faults)


def _one_for_each_step(faults: list[CuredFault]) -> list[CuredFault]:
    """A step changes many messages, and which of them was at fault is not known."""
    steps = dict.fromkeys(fault.rule for fault in faults if fault.rule in fallbacks.NAMES)
    joined = []
    for name in steps:
        own = [fault for fault in faults if fault.rule == name]
        joined.append(own[0]._replace(position=None, lost=in_order(kind for fault in own for kind in fault.lost)))
    return joined + [fault for fault in faults if fault.rule not in steps]


class Simplifier:
    """Simplifies the versions of one request. A step builds on the last result, so that no step is made twice."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self.clue = NO_CLUE
        self._source: Version | None = None
        self._latest: dict[str | None, tuple[int, Version]] = {}
        """For each choice on attachments, the number of steps made so far and their result."""

    def simplified(self, source: Version, level: Level) -> Version:
        if source is not self._source:
            self._source = source
            self._latest = {None: (0, source)}
        if level.replaces not in self._latest:
            self._latest[level.replaces] = (0, self._applied(source, Level(0, level.replaces)))
        steps_made, version = self._latest[level.replaces]
        if level.steps < steps_made:
            return self._applied(source, level)
        if level.steps:
            version = self._applied(version, Level(level.steps))
            self._latest[level.replaces] = (level.steps, version)
        return self._applied(version, Level(0).with_alterations()) if level.alters else version

    def can_replace_attachments(self, source: Version) -> bool:
        if source is not self._source or NO_ATTACHMENTS.replaces not in self._latest:
            self.simplified(source, NO_ATTACHMENTS)
        added = self._latest[NO_ATTACHMENTS.replaces][1].cured[len(source.cured) :]
        return any(fault.rule == fallbacks.ATTACHMENTS.name for fault in added)

    def _applied(self, version: Version, level: Level) -> Version:
        raw, faults = simplify(version.raw, self._setting, level, self.clue)
        return version.with_cures(raw, faults) if faults else version


def level_to_repeat(faults: Sequence[CuredFault], recurring: Collection[str]) -> Level | None:
    """Tell how far to simplify the later turns of a conversation that was cured with these faults.

    A provider that wants a simple form wants it in every turn, so the steps that changed something are repeated. But
    one bad piece of reasoning or one bad attachment says nothing about the next, so those are removed unasked only if
    they have been rejected twice. As many attachments then stay as the provider accepted both times.
    """
    used = {fault.rule for fault in faults} & fallbacks.NAMES
    used -= {fallbacks.REASONING.name, fallbacks.ATTACHMENTS.name}.difference(recurring)
    if not used:
        return None
    if {fallbacks.OLD_TOOLS.name, fallbacks.NO_SYSTEM.name} <= used:
        used.add(fallbacks.ALL_TEXT.name)  # It lies between those two, and changes nothing in a turn without a call.
    level = Level(fallbacks.highest_step(used), only=frozenset(used))
    limit = attachments_left(faults) if fallbacks.ATTACHMENTS.name in used else None
    return level if limit is None else level._replace(replaces="surplus", keeps=limit)


def attachments_left(faults: Sequence[CuredFault]) -> int | None:
    """Return how many attachments were left by the last of these fallbacks that replaced any."""
    replacings = (fault.treatment for fault in reversed(faults) if fault.rule == fallbacks.ATTACHMENTS.name)
    return next((treatment.attachments_left for treatment in replacings if treatment), None)


def clue_of_fallbacks(faults: Sequence[CuredFault]) -> Clue:
    """Return the error with which the last of these fallbacks was applied."""
    treatments = [fault.treatment for fault in faults if fault.rule in fallbacks.NAMES and fault.treatment]
    return treatments[-1].clue if treatments else NO_CLUE
