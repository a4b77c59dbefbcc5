"""A repair in a line or two, for those who are not shown its diff."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.losses import describe_losses, in_order
from convdoctor.model.repairs import ConversationRepair, Step
from convdoctor.output.lines import Line
from convdoctor.support.masking import masked
from convdoctor.support.phrases import count, shortened

_MOST_NAMED = 2
_LONGEST_FAULT = 140


def _losses(repair: ConversationRepair) -> str:
    lost = in_order(kind for step in repair.steps for kind in step.lost)
    return describe_losses(lost) if lost else "nothing"


def _first_few(texts: list[str], noun: str) -> str:
    different = list(dict.fromkeys(texts))
    more = f"; and {count(len(different) - _MOST_NAMED, f'more {noun}')}" if different[_MOST_NAMED:] else ""
    return "; ".join(different[:_MOST_NAMED]) + more


def _fix(step: Step) -> str:
    """A fallback has no fault that is named beside it, so its fix needs to say what it is about."""
    first = step.findings[0]
    return (
        f"{shortened(masked(first.message), _LONGEST_FAULT)}: {step.fix}"
        if first.rule.startswith("fallback-")
        else step.fix
    )


def _fixes(repair: ConversationRepair) -> str:
    places = f" ({count(len(repair.steps), 'place')})" if len(repair.steps) > 1 else ""
    return _first_few(list(map(_fix, repair.steps)), "change") + places


def what_changes(repair: ConversationRepair) -> str:
    rules = _first_few([step.findings[0].rule for step in repair.steps], "rule")
    return f"repaired this conversation ({rules}: {_fixes(repair)}), which loses {_losses(repair)}"


def brief_lines(repair: ConversationRepair, with_fault: bool = True) -> Iterator[Line]:
    findings = [finding for step in repair.steps for finding in step.findings]
    if with_fault:
        more = f" (and {count(len(findings) - 1, 'more fault')})" if findings[1:] else ""
        yield [("  Fault:  ", "dim"), shortened(masked(findings[0].message), _LONGEST_FAULT) + more]
    yield [("  Repair: ", "dim"), _fixes(repair)]
    is_lossy = any(step.lost for step in repair.steps)
    yield [("  Loses:  ", "dim"), (_losses(repair), "yellow" if is_lossy else "")]
