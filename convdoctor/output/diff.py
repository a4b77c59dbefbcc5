"""A repair as a diff of decoded values: the arguments as they read, not layers of backslashes or pages of base64."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from convdoctor.model.findings import ConversationReport, Finding
from convdoctor.model.losses import describe_losses
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, Location
from convdoctor.model.repairs import NOTHING, ConversationRepair, Difference, Step
from convdoctor.output.lines import COMMAND, PATH, SEVERITY_STYLES, Line, command_line, plain
from convdoctor.output.text import finding_lines, path_word, place_line
from convdoctor.support.masking import masked
from convdoctor.support.phrases import count, from_home, shortened, size
from convdoctor.support.system import command_in_folder

_CONTEXT = 60
_MOST_CHARACTERS = 400
_MOST_LINES = 10
_MOST_DIFFERENCES = 12
_FEW_STEPS = 3


def plan_lines(repairs: Sequence[ConversationRepair], unmasked: bool = False, verbose: bool = False) -> Iterator[Line]:
    """Yield the diff. Pass `unmasked` only for a terminal, since any other output may be a log."""
    for repair in repairs:
        left = [finding for finding in repair.remaining if finding.severity != "note" or not repair.steps]
        if repair.postponed or not (repair.steps or left or repair.declined):
            continue
        project = [f"  {from_home(repair.project)}"] if repair.project else []
        yield [(repair.id, "bold"), f"  {repair.host}", *((text, PATH) for text in project)]
        if repair.config:
            yield [(f"  Settings from {repair.config}", "dim")]
        yield from _changes_lines(repair, unmasked, verbose)
        yield from _left_lines(left, bool(repair.steps), verbose)
        for reason in repair.declined:
            yield [("  Declined: ", "bold yellow"), reason]
        yield []


def _left_lines(left: list[Finding], has_steps: bool, verbose: bool) -> Iterator[Line]:
    shown = [finding for finding in left if verbose or not has_steps or finding.severity == "error"]
    if shown and has_steps:
        yield []
        yield ["  Not repaired:"]
    for finding in shown:
        yield from finding_lines(finding)
    if len(shown) < len(left):
        yield [(f"  -v also shows {count(len(left) - len(shown), 'warning')}, which this leaves alone.", "dim")]


def _changes_lines(repair: ConversationRepair, unmasked: bool, verbose: bool) -> Iterator[Line]:
    files = {difference.location.file for step in repair.steps for difference in step.differences}
    steps = repair.steps
    if len(files) == 1 and (file := files.pop()):
        yield ["  ", (from_home(file), PATH)]
        steps = list(map(_without_file, steps))
    yield from _all_step_lines(steps, unmasked)
    if repair.also_removed:
        yield ["  ", ("Taken out with them:", "bold")]
    for text in repair.also_removed:
        yield from _difference_lines(Difference(Location(), text), unmasked)
    for reason in dict.fromkeys(reason for step in steps for reason in step.passed_over) if verbose else ():
        yield [(f"  A fix that would be tried first was not possible: {reason}", "dim")]
    for reason in dict.fromkeys(repair.not_simplified) if verbose else ():
        yield [(f"  Not simplified: {reason}", "dim")]
    for note, times in Counter(repair.bookkeeping if verbose else ()).items():
        yield [(f"  Also, {count(times, 'record')}: {note}", "dim")]
    if repair.bookkeeping and not verbose:
        yield [(f"  -v also shows {count(len(repair.bookkeeping), 'change')} to keep the store consistent.", "dim")]


def _without_file(step: Step) -> Step:
    differences = [each._replace(location=replace(each.location, file=None)) for each in step.differences]
    return replace(step, differences=differences)


def _all_step_lines(steps: Sequence[Step], unmasked: bool) -> Iterator[Line]:
    """A fallback can change every message, so only the first changes of each kind are shown in full."""
    for (rule, lost), group in groupby(steps, lambda step: (step.findings[0].rule, step.lost)):
        alike = list(group)
        is_abridged = rule.startswith("fallback-") and len(alike) > _MOST_DIFFERENCES
        for step in alike[:_FEW_STEPS] if is_abridged else alike:
            yield []
            yield from _step_lines(step, unmasked)
        if is_abridged:
            more = count(len(alike) - _FEW_STEPS, "more change")
            yield []
            yield ["  ", (f"… and {more} of {rule}, which lose {describe_losses(lost)}", "cyan")]


def _step_lines(step: Step, unmasked: bool) -> Iterator[Line]:
    first = step.findings[0]
    more = f" ×{len(step.findings)}" if len(step.findings) > 1 else ""
    yield ["  ", (first.rule + more, SEVERITY_STYLES[first.severity]), f": {first.message}"]
    yield ["  ", (f"Fix: {step.fix}", "bold")]
    # A host's own fix says in its description what goes to the quarantine.
    if lost := [kind for kind in step.lost if kind != "unknown"]:
        yield ["  ", (f"Loses: {describe_losses(lost)}", "yellow")]
    yield from _step_difference_lines(step, unmasked)


def _step_difference_lines(step: Step, unmasked: bool) -> Iterator[Line]:
    for difference in step.differences[:_MOST_DIFFERENCES]:
        location = difference.location
        yield place_line(location, "  " if location.file else "  at line " if location.line else "  at ")
        yield from _difference_lines(difference, unmasked)
    if len(step.differences) > _MOST_DIFFERENCES:
        rest = ", ".join(difference.location.place for difference in step.differences[_MOST_DIFFERENCES:])
        yield ["  ", (f"and likewise at {rest}", "cyan")]


def _difference_lines(difference: Difference, unmasked: bool) -> Iterator[Line]:
    if difference.after is NOTHING and not difference.location.pointer:
        difference = difference._replace(before=_without_envelope(difference.before))
    before, after = (None if side is NOTHING else _readable(side, unmasked) for side in difference[1:])
    if before is not None and after is not None and max(len(before), len(after)) > _MOST_CHARACTERS:
        alike = next((i for i, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), 0)
        skip = max(alike - _CONTEXT, 0)
        before, after = (("…" if skip else "") + text[skip:] for text in (before, after))
    for sign, text, style in (("-", before, "red"), ("+", after, "green")):
        if text is not None:
            for row in _folded(text):
                yield [(f"    {sign} {row}", style)]


def _without_envelope(record: Json) -> Json:
    """Strip the ids, times and flags from a whole record that wraps a message, since they would hide what it says."""
    if not isinstance(record, dict) or "role" in record or not any(isinstance(item, dict) for item in record.values()):
        return record
    return {key: item for key, item in record.items() if isinstance(item, dict | list) or " " in str(item)}


def diff_text(step: Step) -> str:
    """Return the step's lines for the journal, from which an undo is previewed."""
    return "\n".join(plain(line) for line in _step_difference_lines(step, unmasked=False))


def undo_lines(diff: str, redo: bool) -> Iterator[Line]:
    """Yield `diff_text` with its sides swapped, unless the repair is being made again."""
    for is_change, group in groupby(diff.split("\n"), lambda row: row.startswith(("    - ", "    + "))):
        rows = list(group)
        if not is_change:
            for row in rows:
                yield ["  ", (row.strip(), PATH)]
            continue
        for is_added, text in sorted((((row[4] == "+") == redo, row[6:]) for row in rows), key=lambda row: row[0]):
            yield [(f"    + {text}", "green") if is_added else (f"    - {text}", "red")]


def excerpt_of_removed(step: Step) -> str:
    """Return the start of what a step replaces or takes out."""
    old = [difference.before for difference in step.differences[:3] if difference.before is not NOTHING]
    return " | ".join(shortened(_readable(value), 200) for value in old)


def _readable(value: Json, unmasked: bool = False) -> str:
    if isinstance(value, bytes):
        text = value.decode("utf-8", "backslashreplace").removesuffix("\n")
    else:
        value = _without_bulk(value)
        text = value if isinstance(value, str) and value.strip() else to_text(value)
    return text if unmasked else masked(text)


def _without_bulk(value: Json, depth: int = 0) -> Json:
    if isinstance(value, str):
        return re.sub(r"[A-Za-z0-9+/=]{200,}", lambda found: f"<{size(len(found[0]))} of base64>", value)
    if isinstance(value, bytes):
        return f"<{size(len(value))}>"
    if isinstance(value, dict | list) and depth > 20:
        return "…"
    if isinstance(value, dict):
        return {key: _without_bulk(item, depth + 1) for key, item in value.items()}
    return [_without_bulk(item, depth + 1) for item in value] if isinstance(value, list) else value


def _folded(text: str) -> list[str]:
    if len(text) > _MOST_CHARACTERS + 100:
        hidden = count(len(text) - _MOST_CHARACTERS, "character")
        text = f"{text[: _MOST_CHARACTERS - 100]} … {hidden} … {text[-100:]}"
    rows = text.split("\n")
    if len(rows) > _MOST_LINES:
        rows[_MOST_LINES - 3 : -2] = [f"… {count(len(rows) - _MOST_LINES + 1, 'line')} …"]
    return rows


def quit_first_lines(repairs: Sequence[ConversationRepair]) -> Iterator[Line]:
    """Advise quitting an agent that keeps the history in memory and cannot reload it. Most show no sign of running."""
    for host in dict.fromkeys(repair.host for repair in repairs if repair.steps and _must_be_restarted(repair)):
        yield [(f"If {host} has this conversation open, quit it first: it keeps the old history.", "bold yellow")]


def _must_be_restarted(repair: ConversationRepair) -> bool:
    return bool(repair.resume_command) and not (repair.rereads_store or repair.reload_command)


def aftercare_lines(repairs: Sequence[ConversationRepair], is_running: bool = False) -> Iterator[Line]:
    """Say how to carry on. `is_running` says that the agent is known to have the conversation open."""
    changed = [repair for repair in repairs if repair.steps]
    yield from ([advice] for advice in dict.fromkeys(repair.advice for repair in changed) if advice)
    if not is_running:
        for command in list(dict.fromkeys(_resume(repair) for repair in changed if repair.resume_command))[:10]:
            yield ["Resume: ", (command, COMMAND)]
    for repair in changed[:1]:
        if repair.rereads_store and is_running:
            yield [f"Carry on in {repair.host}. It needs no restart."]
        elif repair.reload_command and len(changed) == 1:
            yield [
                f"In {repair.host}, type: " if is_running else "Or if it is still open, type: ",
                (repair.reload_command, COMMAND),
            ]
        elif _must_be_restarted(repair):
            yield [f"If {repair.host} has it open, restart that, since it keeps the old history."]


def reload_lines(conversation: ConversationReport) -> Iterator[Line]:
    cause = f"{conversation.host} sent the old history from its memory"
    if conversation.error_rank is None:
        yield [f"Conversation {conversation.id} is repaired, but {cause}."]
    else:  # The pasted error may be from before the repair.
        yield [f"Conversation {conversation.id} is repaired. If this error has come since then, {cause}."]
    if conversation.reload_command:
        yield ["If it is still open, type: ", (conversation.reload_command, COMMAND)]
    if conversation.resume_command:
        heading = "Or resume it: " if conversation.reload_command else "Quit it, and resume: "
        yield [heading, (_resume(conversation), COMMAND)]
    elif not conversation.reload_command:
        yield ["Restart it."]


def _resume(repair: ConversationRepair | ConversationReport) -> str:
    command, project = command_line(repair.resume_command or ()), repair.project
    is_elsewhere = project and os.path.isdir(project) and not os.path.samefile(project, os.curdir)
    return command_in_folder(path_word(project), command) if project and is_elsewhere else command
