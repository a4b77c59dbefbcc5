"""`convdoctor` with no arguments: find this project's failing conversation, ask once, and repair it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial

from convdoctor.checking.urgent import Urgent, find_urgent, is_recent
from convdoctor.cli import in_use
from convdoctor.cli.causes import cause_lines
from convdoctor.cli.shared_options import confirm, is_interactive
from convdoctor.cli.writing import caution_for
from convdoctor.errors import HEAL_ON_THE_WIRE, StoreInUse, UnrecognisedStore
from convdoctor.model.findings import ConversationReport
from convdoctor.options import ExactId, Options
from convdoctor.output.brief import brief_lines
from convdoctor.output.conversations import heading_lines
from convdoctor.output.diff import aftercare_lines, reload_lines
from convdoctor.output.lines import COMMAND, Line, command_line, print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.text import NOT_ALL_READ, as_argument, failure_lines
from convdoctor.repairing.apply import RepairResult, check_is_free, write_in_place
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.plan import Plan, plan_repair
from convdoctor.repairing.planning import Policy
from convdoctor.repairing.recovery import recover
from convdoctor.repairing.simplifying_stores import may_help, simplify
from convdoctor.rules import fallbacks
from convdoctor.stores.view import View
from convdoctor.support.masking import masked
from convdoctor.support.parallel import usable_cores
from convdoctor.support.phrases import count, from_home, shortened

_QUESTION = "Back up and repair?"


def cure() -> int:
    """Return the exit status."""
    with View() as view, progress_bar("Looking") as progress:
        urgent = find_urgent(view, usable_cores(), progress)
    troubled = urgent.here or urgent.elsewhere
    if not troubled:
        return _all_is_well(urgent)
    if not urgent.here:
        print_lines([["Nothing in this project is failing, but this conversation elsewhere is:"], []])
    found = troubled[0]
    if urgent.here and urgent.elsewhere and not is_recent(found) and is_recent(urgent.elsewhere[0]):
        print_lines(_newer_failure_lines(urgent.elsewhere[0]))
    print_lines(_heading(found))
    status = _deal_with(found)
    print_lines(_others_lines(urgent))
    return status


def _all_is_well(urgent: Urgent) -> int:
    report = urgent.report
    if not report.conversations and not report.failures:
        advice = "To check a file or a database, run `convdoctor scan STORE`. `convdoctor --help` lists the commands."
        raise UnrecognisedStore("", "No conversation was found in the folders of known agents", advice)
    checked = count(len(report.conversations), "conversation")
    if report.failures:
        unread = (f"{count(len(report.failures), 'store')} could NOT be checked", "bold yellow")
        print_lines([[unread, f". Nothing else is failing ({checked} checked)."]])
    else:
        print_lines([[("Nothing is failing", "bold green"), f", in this project or any other ({checked} checked)."]])
    for repaired in (each for each in report.conversations if each.after_repair == "not-retried"):
        print_lines([[f"Conversation {repaired.id} is repaired, and has not been tried since."]])
    print_lines(
        [
            ["A refused key, a rate limit or an outage does not count. To have an error explained:"],
            ["  ", ("convdoctor scan --error -", COMMAND)],
        ]
    )
    print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
    return 2 if report.failures else 0


def _newer_failure_lines(newer: ConversationReport) -> Iterator[Line]:
    where = from_home(newer.project) if newer.project else "another project"
    yield [(f"A conversation in {where} has failed more recently than the one below. If you mean that one:", "yellow")]
    yield ["  ", (_command(newer, "scan"), COMMAND)]
    yield []


def _heading(found: ConversationReport) -> Iterator[Line]:
    yield from heading_lines(found, found.id, prompts=sys.stdout.isatty())
    if found.is_failing and not found.wedged:
        yield [("  Error:  ", "dim"), shortened(masked(found.last_error or ""), 140)]


def _deal_with(found: ConversationReport) -> int:
    if found.needs_reload:
        print_lines(reload_lines(found))
        return 1
    if found.blames_history is False and not found.wedged:
        print_lines(cause_lines(found.last_error or ""))
        return 0
    with View() as view:
        plan = _plan(view, found)
        if not plan.changed:
            print_lines(_no_cure_lines(found, plan))
            return 1
        print_lines(_plan_lines(plan))
        if not is_interactive():
            print_lines(_command_lines(found, plan))
            return 1
        if not (why := in_use.why_held(in_use.to_write(plan))):
            return _repair(plan, ask=True)
        print_lines([in_use.wait_line(why)])
        confirm(_QUESTION)
        in_use.wait_for_release(in_use.to_write(plan))
        agreed_to = list(_plan_lines(plan))
    with View() as view:  # The agent may have written as it let go.
        plan = _plan(view, found)
        if not plan.changed:
            print_lines([["The conversation has changed meanwhile, and needs no repair now. Nothing was written."]])
            return 0
        has_changed = list(_plan_lines(plan)) != agreed_to
        if has_changed:
            print_lines([["The conversation has changed meanwhile:"], *_plan_lines(plan)])
        return _repair(plan, ask=has_changed)


def _plan(view: View, found: ConversationReport) -> Plan:
    if is_interactive():
        print_lines(([note] for note in recover(view, found.store, None)), sys.stderr)
    plan = plan_repair(view, [found.store], Options(host=found.host, conversation=[ExactId(found.id)]), Policy())
    is_rejected = found.is_failing or found.rule in fallbacks.NAMES  # The latter is known from `run` or `undo`.
    if not plan.changed and is_rejected and not found.read_only and all(map(may_help, plan.cases)):
        simplify(plan)
    return plan


def _is_simplifying(plan: Plan) -> bool:
    return not fallbacks.NAMES.isdisjoint(plan.changed[0].outcome.rules_used)


def _plan_lines(plan: Plan) -> Iterator[Line]:
    if _is_simplifying(plan):
        yield ["  No rule explains the error. If a new conversation fails too, the history is not at fault."]
        yield ["  Otherwise a simpler history often cures it, and keeps all text."]
    yield from brief_lines(plan.changed[0].outcome, with_fault=not _is_simplifying(plan))
    if caution := caution_for(plan):
        yield [(caution, "bold yellow")]


def _command_lines(found: ConversationReport, plan: Plan) -> Iterator[Line]:
    options = ["--simplify"] if _is_simplifying(plan) else []
    yield ["Nothing was written. To see the diff and repair, with a backup:"]
    try:
        is_running = _is_running(plan)
    except StoreInUse:
        is_running = False
        yield [f"  (Quit {found.host} first, since it has the conversation open.)"]
    yield ["  ", (_command(found, "repair", *options, *(["--force"] if is_running else [])), COMMAND)]
    if is_running and found.reload_command:
        yield [f"Then type in {found.host}: ", (found.reload_command, COMMAND)]


def _repair(plan: Plan, ask: bool) -> int:
    is_running = _is_running(plan)
    if ask:
        confirm(_QUESTION)
    result = write_in_place(plan, Safeguards(force=is_running))
    print_lines(_done_lines(result, is_running, _is_simplifying(plan)))
    return result.exit_status()


def _is_running(plan: Plan) -> bool:
    """Raises `StoreInUse` if the agent is running and has to be stopped first."""
    return in_use.is_running(plan.changed[0].host, partial(check_is_free, plan))


def _done_lines(result: RepairResult, is_running: bool, is_simplifying: bool) -> Iterator[Line]:
    left = sum(finding.severity == "error" for finding in result.remaining)
    yield [("Repaired.", "bold green"), f" {count(left, 'error')} could not be. {HEAL_ON_THE_WIRE}" if left else ""]
    yield from ([(note, "yellow")] for note in result.notes)
    yield from aftercare_lines(result.conversations, is_running)
    yield ["Undo:   ", (command_line(["convdoctor", "undo", result.run or ""]), COMMAND)]
    if is_simplifying:
        yield ["If it fails again, run `convdoctor` again for the next step."]


def _no_cure_lines(found: ConversationReport, plan: Plan) -> Iterator[Line]:
    if found.last_error and not all(map(may_help, plan.cases)):
        yield from cause_lines(found.last_error)
    else:
        reason = next((f": {reason}" for outcome in plan.outcomes for reason in outcome.declined), "")
        yield [f"Its store cannot be repaired any further{reason}."]
        yield ["To have its requests healed as they are sent, start the agent like this:"]
        yield ["  ", (command_line(["convdoctor", "run", "--", *(found.resume_command or ["COMMAND"])]), COMMAND)]
    yield ["For other ways out: ", (_command(found, "scan"), COMMAND)]


def _command(found: ConversationReport, *words: str) -> str:
    """An id alone is enough if it cannot be taken for a path, or for the id of another agent's conversation."""
    is_distinct = len(found.id) >= 24 and found.id.replace("-", "").replace("_", "").isalnum()
    named = [found.id] if is_distinct else ["--conversation", found.id, as_argument(found.store)]
    return command_line(["convdoctor", *words, *named])


def _others_lines(urgent: Urgent) -> Iterator[Line]:
    others = len(urgent.here) + len(urgent.elsewhere) - 1
    if urgent.report.not_read:
        yield [(NOT_ALL_READ, "dim")]
    elif others:
        yield [(f"`convdoctor scan` shows {count(others, 'other failing conversation')}.", "dim")]
    elif urgent.report.failures:
        yield [("Some other conversations could not be read. `convdoctor scan` says why.", "dim")]
