"""One round for one conversation: choosing the fixes that do not collide, and having the host make patches of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from convdoctor.checking.examine import Diagnosis
from convdoctor.dialects.editing import changes_for, tidying
from convdoctor.dialects.shape import remove_message
from convdoctor.errors import Declined, PluginFailed
from convdoctor.hostkit.host import Host
from convdoctor.model.changes import Add, BytePatch, Change, Cut, Patch, RowPatch, Spawn
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Answer, Edit, Fix, Insert, Mend, Move, SetKey, subjects
from convdoctor.model.losses import in_order, losses_of
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.repairs import Step, differences
from convdoctor.repairing.gate import GateRefusal, check_no_keys_are_merged_away
from convdoctor.repairing.row_patches import merged_by_row
from convdoctor.rules import rules_by_name
from convdoctor.rules.fixes import take_out
from convdoctor.stores.view import View

if TYPE_CHECKING:
    from convdoctor.layouts.tool_output import ToolOutput


@dataclass(eq=False, repr=False)
class Round:
    steps: dict[Fix, Step] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_waiting_fixes: bool = False
    """Some fix collided with one that was chosen, and waits for the next round."""


class RoundPlanner:
    def __init__(self, view: View, host: Host, conversation: Conversation, quarantine: bool) -> None:
        self.view = view
        self.host = host
        self.conversation = conversation
        self.quarantine = quarantine

    def plan(self, targets: Sequence[Diagnosis]) -> Round:
        """Plan the first stage that has fixes.

        Singled-out records come first, since they are known only by their present position. Damage comes next, since it
        hides other faults.
        """
        declined: list[str] = []
        for stage in range(3):
            chosen = self._patched([target for target in targets if _stage(target) == stage])
            if chosen.patches:
                return chosen
            declined += chosen.declined
        return Round(declined=declined)

    def _patched(self, targets: Sequence[Diagnosis]) -> Round:
        """Choose fixes and make patches.

        The host is asked about each fix alone, which is slow, only if it declines them all.
        """
        reasons = []
        for ask_host, limit in ((False, None), (True, None), (True, 1)):
            chosen = self._choose(targets, ask_host, limit)
            try:
                tidied = tidying(chosen.edits, chosen.changes)
                chosen.patches += self._write(chosen.changes + tidied)
                chosen.notes = ["a message that this leaves empty is removed too"] * _count_removals(
                    chosen.edits, tidied
                )
                chosen.notes += [patch.note for patch in chosen.patches if patch.is_bookkeeping]
                return chosen
            except Declined as reason:
                reasons.append(str(reason))
        return Round(declined=reasons)

    def _write(self, changes: list[Change]) -> Sequence[Patch]:
        try:
            return merged_by_row(self.view, self.host.write(self.view, self.conversation, changes)) if changes else []
        except PluginFailed as failure:
            if not self.host.tables:
                raise
            raise GateRefusal(failure.cause) from failure  # The database's other conversations are still repaired.

    @cached_property
    def _tool_output(self) -> ToolOutput | None:
        if not self.host.hides_tool_output:
            return None
        from convdoctor.layouts.tool_output import ToolOutput

        return ToolOutput(self.conversation, self.host.options.removal_asked)

    def _fixes(self, target: Diagnosis) -> Sequence[Fix]:
        subject = target.subject
        if (
            self.quarantine
            and target.removable
            and isinstance(subject, Part | Message)
            and self._is_bad(subject, target)
        ):
            return [take_out(self.conversation, subject), *target.fixes]
        return target.fixes

    def _is_bad(self, subject: Part | Message, target: Diagnosis) -> bool:
        """Tell whether `--quarantine` may take the subject out.

        It may not if a person wrote it, if it is only misplaced or has a stray key, or if a window cut off its partner.
        """
        conversation = self.conversation
        index = conversation.position(subject)
        parts = subject.parts if isinstance(subject, Message) else [subject]
        is_written = any(part.kind == "text" and not part.blank for part in parts)
        if is_written and index is not None and conversation.messages[index].role not in ("assistant", "tool"):
            return False
        if any(conversation.uncut.pairing.partner(part) is not conversation.pairing.partner(part) for part in parts):
            return False
        if not target.fixes or any(part.kind in MEDIA for part in parts):  # its fix would be costly to look at
            return True
        try:
            return not all(map(_keeps_all, target.fixes[0].edits))
        except Declined:
            return True

    def _choose(self, targets: Sequence[Diagnosis], ask_host: bool, limit: int | None) -> Round:
        """Take each target's first fix that is not declined. One that collides with another waits a round."""
        chosen, changed_paths = Round(), _ChangedPaths()
        relied_on: set[object] = set()
        for target in targets:
            declined_before = len(chosen.declined)
            fix, changes = self._first_possible_fix(target, chosen, ask_host)
            if fix is None:
                continue
            if fix in chosen.steps:
                chosen.steps[fix].findings.append(target.finding)
                chosen.steps[fix].call_ids += _call_ids(target.subject)
                continue
            patches = [patch for edit in fix.edits if isinstance(edit, Mend) for patch in edit.patches]
            # Ready-made patches know nothing of changes to the same records, so a round has only one kind.
            mixes_kinds = (patches and chosen.changes) or (changes and chosen.patches)
            touched = _touched(fix.edits, patches)
            collides = mixes_kinds or len(chosen.steps) == limit or not relied_on.isdisjoint(touched)
            if collides or not changed_paths.take(changes):
                chosen.has_waiting_fixes = True
                continue
            relied_on |= touched
            shown = differences(self.host.as_stored(self.conversation, changes), patches, target.finding.location)
            lost = in_order(loss.kind for loss in losses_of(self.conversation, fix))
            purpose = rules_by_name()[target.finding.rule].purpose
            chosen.steps[fix] = Step([target.finding], fix.description, shown, lost, _call_ids(target.subject), purpose)
            chosen.steps[fix].passed_over = chosen.declined[declined_before:]
            chosen.edits += fix.edits
            chosen.changes += changes
            chosen.patches += patches
        return chosen

    def _first_possible_fix(self, target: Diagnosis, chosen: Round, ask_host: bool) -> tuple[Fix | None, list[Change]]:
        for fix in self._fixes(target):
            if fix in chosen.steps:
                return fix, []
            try:
                check_no_keys_are_merged_away(self.conversation, fix)
                changes = changes_for(self.conversation, fix.edits)
                if self._tool_output:
                    changes = self._tool_output.kept_from_the_user(changes)
                if ask_host:
                    self._write(changes + tidying(fix.edits, changes))
                return fix, changes
            except Declined as reason:
                chosen.declined.append(str(reason))
        return None, []


def _call_ids(subject: object) -> list[str]:
    parts = subject.parts if isinstance(subject, Message) else [subject] if isinstance(subject, Part) else []
    return [part.id for part in parts if part.id and part.kind in ("call", "result")]


class _ChangedPaths:
    """The paths that this round's fixes have changed. A fix that overlaps any of them waits for the next round."""

    def __init__(self) -> None:
        self._changed: set[object] = set()
        self._holding_changes: set[object] = set()
        self._gaps: set[object] = set()

    def take(self, changes: Sequence[Change]) -> bool:
        changed = set[object]()
        holding = set[object]()
        gaps = set[object]()
        for change in changes:
            record, path = change.record, change.path
            if isinstance(change, Spawn):
                gaps.add((record, change.before))
                continue
            (gaps if isinstance(change, Add) else changed).add((record, path))
            holding.update((record, path[:length]) for length in range(len(path)))
        clash = changed & self._changed or changed & self._holding_changes or holding & self._changed
        if clash or gaps & self._gaps:
            return False
        self._changed |= changed
        self._holding_changes |= holding
        self._gaps |= gaps
        return True


def _count_removals(edits: Sequence[Edit], tidied: Sequence[Change]) -> int:
    """Count the messages that tidying removes. Its other changes only take an empty key out of a message."""
    parts = (subject for edit in edits for subject in subjects(edit) if isinstance(subject, Part))
    removals = {remove_message(part.slot) for part in parts if part.slot}
    return sum(isinstance(change, Cut) and change in removals for change in tidied)


def _keeps_all(edit: Edit) -> bool:
    if isinstance(edit, Answer):
        return all(isinstance(result, Part) for _, result in edit.results)
    return isinstance(edit, Move | Insert | SetKey)


def _stage(target: Diagnosis) -> int:
    if target.singled_out:
        return 0
    return 1 if isinstance(target.subject, Damage) else 2


def _touched(edits: Sequence[Edit], patches: Sequence[Patch]) -> set[object]:
    """Return what a fix relies on staying as it is: one that renames a call must not meet one that answers it."""
    things: list[Part | Message] = [subject for edit in edits for subject in subjects(edit)]
    things += [call for edit in edits if isinstance(edit, Answer) for call, _ in edit.results]
    parts = [part for thing in things for part in (thing.parts if isinstance(thing, Message) else [thing])]
    touched: set[object] = {(part.slot, part.path) for part in parts if part.slot}
    for patch in patches:
        if isinstance(patch, BytePatch):
            touched.add((patch.address, patch.offset))
        elif isinstance(patch, RowPatch):
            touched.add((patch.address, patch.table, *(patch.before or {}).items()))
    return touched
