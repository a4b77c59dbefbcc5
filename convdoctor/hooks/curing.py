"""Deciding what to do about an agent's failed turn. Nobody sees a diff, so the wire's policy on loss applies."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Literal, NamedTuple

from convdoctor.checking.examine import Diagnosis
from convdoctor.checking.loss_policy import LossPolicy
from convdoctor.checking.scan import scan_stores
from convdoctor.errors import ConvdoctorError, StoreChanged
from convdoctor.hostkit.recorded import is_bad_request
from convdoctor.journal.history import History
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.findings import ConversationReport
from convdoctor.model.losses import losses_of
from convdoctor.model.messages import Message, Part
from convdoctor.options import ExactId, Options
from convdoctor.output.brief import what_changes
from convdoctor.output.lines import visible
from convdoctor.repairing.apply import write_in_place
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.plan import Plan, plan_repair
from convdoctor.repairing.planning import Policy
from convdoctor.repairing.recovery import recover
from convdoctor.repairing.simplifying import may_simplify_after
from convdoctor.repairing.simplifying_stores import entries_in_vain, simplify
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import address_of
from convdoctor.stores.view import View
from convdoctor.support.masking import masked

MOST_REPAIRS = 4
"""How often a conversation is repaired unasked, with no reply in between."""
_ATTEMPTS_TO_WRITE = 3
_ASK_CONVDOCTOR = "Run `convdoctor` in this project's folder."
_NO_SAFE_CURE = f"convdoctor knows no cure that is safe to apply unasked. {_ASK_CONVDOCTOR}"
_UNEXPLAINED = (
    "convdoctor does not know this error. Try a new conversation. If that works, run `convdoctor` in this folder."
)


class FailedTurn(NamedTuple):
    host: str
    id: str
    store: str | None = None
    """Without it, the conversation is looked for where the host keeps its stores."""
    error: str | None = None
    """The provider's error, if the agent passes it on. Otherwise the one that it recorded is used."""

    @property
    def options(self) -> Options:
        return Options(host=self.host, conversation=[ExactId(self.id)], error=self.error)


class Outcome(NamedTuple):
    kind: Literal["repaired", "stale", "stuck"]
    """With `stale`, the store was repaired earlier and the agent still sends the history that it has in memory."""
    line: str
    """One line for the user. The adapter adds how to carry on."""


def report_of(turn: FailedTurn) -> ConversationReport | None:
    report = scan_stores([turn.store] if turn.store else [], turn.options, prompts=False)
    return next(iter(report.conversations), None)


def failing(turn: FailedTurn) -> ConversationReport | None:
    """Return the conversation's report if its last turn failed in a way that a change of its history could cure."""
    found = report_of(turn)
    return found if found and may_be_cured(turn, found) else None


def may_be_cured(turn: FailedTurn, found: ConversationReport) -> bool:
    error = turn.error or (found.last_error if found.is_failing else None)
    if not error or not may_simplify_after(clue := read_error(error)):
        return False
    return bool(clue.history or found.is_failing or is_bad_request(error))


def cure(turn: FailedTurn) -> Outcome | None:
    """Repair the store, with a backup. Return None if there is nothing to say."""
    found = failing(turn)
    if found is None:
        return None
    if found.needs_reload:
        return Outcome("stale", "convdoctor has repaired this conversation, but the old history is still in memory.")
    repairs = entries_in_vain(History(), (found.host, address_of(found.store), found.id), found.last_worked)
    if len(repairs) >= MOST_REPAIRS:
        return Outcome("stuck", f"convdoctor has tried {MOST_REPAIRS} repairs in vain. {_ASK_CONVDOCTOR}")
    try:
        return _repair(turn, found)
    except ConvdoctorError as error:
        cause = visible(masked(f"{os.path.basename(error.place)}: {error.cause}")).removeprefix(": ").rstrip(".")
        return Outcome("stuck", f"convdoctor could not repair this conversation ({cause}). {_ASK_CONVDOCTOR}")


def _repair(turn: FailedTurn, found: ConversationReport, attempts_left: int = _ATTEMPTS_TO_WRITE) -> Outcome:
    with View() as view:
        recover(view, found.store, None)
        plan = _plan(view, turn, found)
        if not plan.changed:
            return Outcome("stuck", _NO_SAFE_CURE if _blames_history(turn, found) else _UNEXPLAINED)
        try:
            result = write_in_place(plan, Safeguards(force=True))  # The process that holds it is the one that asks.
        except StoreChanged:  # The agent has added a record, which the next plan keeps.
            if attempts_left == 1:
                raise
        else:
            changes = visible(what_changes(plan.changed[0].outcome))
            return Outcome("repaired", f"convdoctor: {changes}. To undo: convdoctor undo {result.run}")
    return _repair(turn, found, attempts_left - 1)


def _blames_history(turn: FailedTurn, found: ConversationReport) -> bool:
    return found.wedged or bool(read_error(turn.error or found.last_error or "").history)


def _harmless_fixes_of_new_faults(conversation: Conversation, diagnosis: Diagnosis) -> list[Fix]:
    """A fault that the model has never answered may be behind an unknown error, and mending it costs nothing."""
    subject = diagnosis.subject
    if not isinstance(subject, Part | Message) or conversation.was_answered(subject):
        return []
    return [fix for fix in LossPolicy().keeping_fixes(conversation, diagnosis) if not losses_of(conversation, fix)]


def _plan(view: View, turn: FailedTurn, found: ConversationReport) -> Plan:
    losses = LossPolicy(new_input_was_rejected=found.failed_turns > 1)
    options = replace(turn.options, at_rest=0)  # The turn has ended, so no call is still running.
    if not _blames_history(turn, found):
        # On the wire the provider tells whether a simpler history helps. A store would stay changed either way.
        policy = Policy(strict=True, allowed_fixes=_harmless_fixes_of_new_faults)
        return plan_repair(view, [found.store], options, policy)
    plan = plan_repair(view, [found.store], options, Policy(allowed_fixes=losses.allowed_fixes))
    if not plan.changed and not found.wedged:
        simplify(plan, losses)
    return plan
