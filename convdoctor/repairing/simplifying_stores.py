"""`repair --simplify`: taking the next step of the fallbacks in a store, without asking the provider."""

from __future__ import annotations

from datetime import datetime
from itertools import dropwhile

from convdoctor.checking.loss_policy import LossPolicy
from convdoctor.dialects import render_request
from convdoctor.errors import UsageError
from convdoctor.journal.history import History
from convdoctor.journal.run import Entry
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json
from convdoctor.model.times import moment
from convdoctor.repairing.cases import Case
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.simplifying import (
    ALTERATIONS,
    LAST_STEP,
    NO_ATTACHMENTS,
    SIMPLEST,
    SIMPLEST_WITHOUT_ATTACHMENTS,
    Level,
    is_about_media,
    may_simplify_after,
    outline_of,
    passes_for,
    without_risky_levels,
)
from convdoctor.rules import fallbacks
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import address_of

_IN_A_STORE = (
    *map(Level, range(2, 6)),
    Level(5).with_alterations(),
    *map(Level, range(6, LAST_STEP + 1)),
    SIMPLEST_WITHOUT_ATTACHMENTS,
)
"""No provider tells whether replacing the attachments alone is enough, so what loses nothing comes first."""


def simplify(plan: Plan, unasked: LossPolicy | None = None) -> bool:
    """Extend the plan by one level for each failing conversation. Return whether any has become simpler.

    `unasked` is the policy on loss where no person sees the diff. Tool exchanges then never become text.
    """
    history = History()
    simplified = [_take_next_level(plan, case, history, unasked) for case in _chosen(plan)]
    return any(simplified)


def simplify_as_asked(plan: Plan) -> None:
    """Do what `--simplify` means. After the last step, that is to make the newer turns as simple as the rest."""
    if plan.options.error and not may_simplify_after(read_error(plan.options.error)):
        advice = "Leave out --simplify. `convdoctor explain` says what to do about that error."
        raise UsageError("--simplify", "a simpler history cannot cure the error that --error gives", advice)
    history = History()
    for case in _chosen(plan):
        if not _take_next_level(plan, case, history, None):
            _take_first_of(plan, case, [SIMPLEST], None, taken=0)


def _take_next_level(plan: Plan, case: Case, history: History, unasked: LossPolicy | None) -> bool:
    conversation = plan.conversation(case)
    if conversation is None:
        return False
    taken = _steps_taken(history, case, conversation)
    needed = fallbacks.highest_step({finding.rule for finding in case.outcome.found})  # as `run` has found
    levels = [level for level in _IN_A_STORE if level.alters or level.steps >= max(taken + 1, needed)]
    if unasked:
        levels = [level for level in levels if not level.turns_tools_into_text]
    clue = case.evidence.clue if case.evidence else None
    levels = [NO_ATTACHMENTS, *levels] if is_about_media(clue) else without_risky_levels(levels, clue)
    case.outcome.declined = []
    if _take_first_of(plan, case, levels, unasked, taken):
        return True
    case.outcome.is_simplest = True
    return False


def _take_first_of(plan: Plan, case: Case, levels: list[Level], unasked: LossPolicy | None, taken: int) -> bool:
    """Plan the first level that changes the request. If none does, note in `case` what the store declined."""
    request = _request(plan, case)
    for level in levels:
        mark = plan.view.mark()
        extended = case.copy()
        is_simpler = plan.extend(extended, passes=passes_for(level, unasked)) and _goes_further(extended, level, taken)
        if is_simpler and _request(plan, case) != request:  # A host may undo a change as it sends.
            extended.outcome.is_simplest = False
            plan.replace_case(case, extended)
            return True
        plan.view.reset(mark)
        case.outcome.declined = list(dict.fromkeys([*case.outcome.declined, *extended.outcome.declined]))
    return False


def _steps_taken(history: History, case: Case, conversation: Conversation) -> int:
    """Return the last step that was taken in vain, which is one that no reply has followed.

    Some agents load a repair only into a fork, so the steps of the conversations before it count too. They count
    for nothing if the store no longer holds what they made, as after a backup was copied over it.
    """
    about = conversation.about
    keys = [(case.host.name, *each) for each in ((address_of(case.host.store), case.outcome.id), *about.forked_from)]
    entries = [entry for key in keys for entry in entries_in_vain(history, key, moment(about.last_worked))]
    held = dropwhile(lambda entry: entry.outline != outline_of(conversation, entry.parts), entries)
    steps = (fallbacks.highest_step({step["rule"] for step in entry.steps}) for entry in held)
    return next(filter(None, steps), 0)


def entries_in_vain(history: History, key: tuple[str, str, str], last_worked: datetime | None) -> list[Entry]:
    """Return the repairs of one conversation that no reply has followed, the newest first."""
    runs = (run for run in history.runs if not run.undoes and not _is_after(last_worked, moment(run.started)))
    return [entry for run in runs for entry in history.entries_in_force(run) if entry.key == key]


def _is_after(time: datetime | None, other: datetime | None) -> bool:
    return time is not None and other is not None and time > other


def _goes_further(case: Case, level: Level, taken: int) -> bool:
    """Each rejected prompt gives the earlier steps a little more to do, and that alone is no progress."""
    used = case.outcome.rules_used
    if level.replaces:
        return fallbacks.ATTACHMENTS.name in used
    return fallbacks.highest_step(used) > taken or not ALTERATIONS.isdisjoint(used)


def _request(plan: Plan, case: Case) -> Json:
    conversation = plan.conversation(case)
    return render_request(conversation) if conversation else None


def _chosen(plan: Plan) -> list[Case]:
    """Choose the conversations that are named or failing. A sound one would lose its reasoning for nothing."""
    if plan.options.conversations:
        return plan.cases
    failing = [case for case in plan.cases if _is_failing(case)]
    if plan.policy.limit is not None:
        failing = failing[: plan.policy.limit]
    main = failing or [case for case in plan.cases if not case.is_secondary]
    if not failing and len(main) > 1:
        cause = f"none of the {len(main)} conversations has recorded a rejection of its history"
        raise UsageError("--simplify", cause, "Name one with --conversation. `convdoctor list` shows their ids.")
    return main


def _is_failing(case: Case) -> bool:
    if any(finding.rule in fallbacks.NAMES for finding in case.outcome.found):
        return True
    evidence = case.evidence
    return evidence is not None and evidence.own and not evidence.spent and may_help(case)


def may_help(case: Case) -> bool:
    """Tell whether the conversation's error, if one is known, is of a kind that a simpler history can cure."""
    return case.evidence is None or may_simplify_after(case.evidence.clue)
