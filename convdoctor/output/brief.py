"""A repair in a line or two, for those who are not shown its diff."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.losses import describe_losses, in_order
from convdoctor.model.repairs import ConversationRepair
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


def _fixes(repair: ConversationRepair) -> str:
    """A fallback makes many small edits, none of which is a diagnosis, so it is described by its purpose."""
    purposes = list(dict.fromkeys(step.purpose for step in repair.steps if step.purpose))
    texts = [_first_few([step.fix for step in repair.steps if not step.purpose], "change")]
    if purposes:
        texts.append(f"simplify the history so that {', and '.join(purposes)}")
    places = f" ({count(len(repair.steps), 'place')})" if len(repair.steps) > 1 else ""
    return "; ".join(filter(None, texts)) + places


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
