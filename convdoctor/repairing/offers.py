"""Checking that a command works before it is suggested, so that a user never pastes one that then declines.

Most scans suggest no command, so the planner is imported only when it is needed.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from convdoctor.errors import ConvdoctorError
from convdoctor.model.findings import ConversationReport, Finding
from convdoctor.model.records import Location
from convdoctor.options import ExactId, Options
from convdoctor.stores.view import View


class Rehearsed(NamedTuple):
    fixes: dict[tuple[str, Location], str]
    """The fix of each finding, by its rule and place."""
    why_no_change: str | None = None


class Rehearsal:
    """Plans commands on a view and takes them back. Nothing is written."""

    def __init__(self, view: View, options: Options, is_error_placed: bool = True) -> None:
        """`view` must know the passwords and the piped input that the scan was given.

        `is_error_placed` says that the reports show which conversations a pasted error is about.
        """
        self._view = view
        self._options = options
        self._is_error_placed = is_error_placed
        self._repairs: dict[tuple[str, str, str, bool], Rehearsed] = {}

    def why_no_repair(self, conversation: ConversationReport, strict: bool = False) -> str | None:
        """Return the reason why `repair` would change nothing in this conversation, or None if it would."""
        return self._repair(conversation, strict).why_no_change

    def planned_fix(self, conversation: ConversationReport, finding: Finding, strict: bool) -> str | None:
        """Return what `repair` would do about a finding. A store may decline the fix that the finding names."""
        return self._repair(conversation, strict).fixes.get((finding.rule, finding.location))

    def _repair(self, conversation: ConversationReport, strict: bool) -> Rehearsed:
        key = (conversation.host, conversation.store, conversation.id, strict)
        if key not in self._repairs:
            options = self._options_for(conversation)
            if self._is_error_placed and conversation.error_rank is None:
                options = replace(options, error=None)
            self._repairs[key] = rehearse_repair(self._view, conversation.store, options, strict)
        return self._repairs[key]

    def can_simplify(self, conversation: ConversationReport) -> bool:
        """Tell whether `repair --simplify` would change the conversation, and might cure its error."""
        from convdoctor.repairing.plan import plan_repair
        from convdoctor.repairing.planning import Policy
        from convdoctor.repairing.simplifying_stores import may_help, simplify

        try:
            plan = plan_repair(self._view, [conversation.store], self._options_for(conversation), Policy())
            return all(map(may_help, plan.cases)) and simplify(plan)
        except ConvdoctorError:
            return False
        finally:
            self._view.discard_patches()

    def can_rewind(self, conversation: ConversationReport) -> bool:
        from convdoctor.repairing.rewind import Rewind

        try:
            Rewind(self._view, conversation.store, replace(self._options_for(conversation), error=None), None)
        except ConvdoctorError:
            return False
        finally:
            self._view.discard_patches()
        return True

    def _options_for(self, conversation: ConversationReport) -> Options:
        return replace(self._options, conversation=[ExactId(conversation.id)], since=None, pass_over=False)


def rehearse_repair(view: View, store: str, options: Options, strict: bool) -> Rehearsed:
    from convdoctor.repairing.plan import plan_repair
    from convdoctor.repairing.planning import Policy

    try:
        plan = plan_repair(view, [store], options, Policy(strict))
    except ConvdoctorError as error:
        return Rehearsed({}, error.cause)
    finally:
        view.discard_patches()
    if plan.changed:
        steps = [step for outcome in plan.outcomes for step in outcome.steps]
        return Rehearsed({(each.rule, each.location): step.fix for step in reversed(steps) for each in step.findings})
    reasons = [reason for outcome in plan.outcomes for reason in outcome.declined]
    return Rehearsed({}, reasons[0] if reasons else "none of its faults has a fix")
