"""`repair --simplify`: taking the next step of the fallbacks in a store, without asking the provider.

Nothing records which steps were taken. A step that has been made finds nothing more to change, so the next run goes on
to the one after it.
"""

from __future__ import annotations

from convdoctor.dialects import render_request
from convdoctor.errors import UsageError
from convdoctor.model.records import Json
from convdoctor.repairing.cases import Case
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.simplifying import (
    LAST_STEP,
    NO_ATTACHMENTS,
    Level,
    is_about_media,
    may_simplify_after,
    passes_for,
)
from convdoctor.rules import fallbacks

_IN_A_STORE = (*map(Level, range(2, LAST_STEP + 1)), Level(LAST_STEP, "all"))
"""No provider tells whether replacing the attachments alone is enough, so what loses nothing comes first."""


def simplify(plan: Plan) -> bool:
    """Extend the plan by one level for each failing conversation. Return whether any has become simpler."""
    simplified = [_take_next_level(plan, case) for case in _chosen(plan)]
    return any(simplified)


def _take_next_level(plan: Plan, case: Case) -> bool:
    clue = case.evidence.clue if case.evidence else None
    request = _request(plan, case)
    reasons: list[str] = []
    for level in (NO_ATTACHMENTS, *_IN_A_STORE) if is_about_media(clue) else _IN_A_STORE:
        mark = plan.view.mark()
        extended = case.copy()
        # A host may undo a change as it sends, and then the step would be offered again and again.
        if plan.extend(extended, passes=passes_for(level, None)) and _request(plan, case) != request:
            plan.replace_case(case, extended)
            return True
        plan.view.reset(mark)
        reasons += extended.outcome.declined
    case.outcome.declined = list(dict.fromkeys(reasons))
    case.outcome.is_simplest = True
    return False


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
