"""What `repair` and `rewind` share: their options for writing, and the way from a plan to its result."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, NamedTuple

import typer

from convdoctor.cli.in_use import to_write, wait_for_release, wait_line, why_held
from convdoctor.cli.shared_options import confirm, is_interactive
from convdoctor.errors import HEAL_ON_THE_WIRE, UsageError
from convdoctor.model.repairs import ConversationRepair
from convdoctor.output.diff import aftercare_lines, quit_first_lines
from convdoctor.output.lines import COMMAND, PATH, Line, command_line, print_lines, print_outcome
from convdoctor.output.progress import progress_bar
from convdoctor.output.text import failure_lines
from convdoctor.repairing.apply import RepairResult, check_is_free, unwritten, write_in_place
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.copies import write_copy
from convdoctor.repairing.plan import Plan
from convdoctor.rules import fallbacks
from convdoctor.support.phrases import count, from_home

_WRITING = "Writing"
Backup = Annotated[
    bool, typer.Option("--backup/--no-backup", help="Copy the store before changing it.", rich_help_panel=_WRITING)
]
BackupDir = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Put the backup here, with all that undo needs.", rich_help_panel=_WRITING),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the diff and write nothing.", rich_help_panel=_WRITING)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.", rich_help_panel=_WRITING)]
Output = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Write a repaired copy, or with -, print it.", rich_help_panel=_WRITING),
]
Force = Annotated[
    bool, typer.Option("--force", help="Go ahead although the store is in use.", rich_help_panel=_WRITING)
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also show the bookkeeping, and the warnings that are not repaired.")
]


class Writing(NamedTuple):
    backup: bool
    backup_dir: str | None
    dry_run: bool
    yes: bool
    output: str | None
    force: bool

    @property
    def screen(self) -> IO[str]:
        return sys.stderr if self.output == "-" else sys.stdout

    def check(self, format: str) -> None:
        if format == "json" and self.output == "-":
            raise UsageError("--format json", "cannot share standard output with --output -", "Give --output a file.")
        if not (self.backup or self.yes or self.dry_run or self.output or is_interactive()):
            raise UsageError("--no-backup", "needs --yes when there is no terminal to ask on", "Add --yes, or drop it.")

    def carry_out(self, plan: Plan, verb: str, caution: str | None = None) -> RepairResult:
        """`caution` is printed just before the question."""
        if caution:
            print_lines([[(caution, "bold yellow")]], self.screen)
        if self.dry_run or not (plan.changed or self.output):
            return unwritten(plan)
        if self.output:
            return write_copy(plan, self.output)
        safeguards = Safeguards(self.backup, Path(self.backup_dir) if self.backup_dir else None, self.force)
        held_because = None if self.force else why_held(to_write(plan))
        if not self.yes and is_interactive():
            if held_because:
                print_lines([wait_line(held_because)], self.screen)
            else:
                check_is_free(plan, safeguards)
                print_lines(quit_first_lines(plan.outcomes), self.screen)
            confirm(f"Back up and {verb}?" if self.backup else f"{verb.title()} with NO backup?")
        if held_because:
            wait_for_release(to_write(plan))
        with progress_bar("Writing"):
            return write_in_place(plan, safeguards)

    def report(self, result: RepairResult, done: str, strict_command: str | None = None) -> None:
        """Print the result. `done` is the verb in the past tense. `strict_command` would repair the warnings too."""
        verdict = [*_verdict_lines(result, done), *_left_lines(result, strict_command)]
        print_outcome([*verdict, *_written_lines(result, self.output, self.backup_dir)], self.screen)
        print_lines((line for failure in result.failures for line in failure_lines(failure)), sys.stderr)


def caution_for(plan: Plan) -> str | None:
    """Return what a person must be told before agreeing to a fallback that changes much."""
    used = {rule for outcome in plan.outcomes for rule in outcome.rules_used}
    cautions = []
    if fallbacks.OLD_TOOLS.name in used or fallbacks.ALL_TEXT.name in used:
        cautions.append("This turns tool calls and their results into quoted text, and the agent will show them so.")
    if fallbacks.ATTACHMENTS.name in used:
        cautions.append("This replaces attachments with notes, so the model will no longer see them.")
    return " ".join(cautions) or None


def _verdict_lines(result: RepairResult, done: str) -> Iterator[Line]:
    changed = [repair for repair in result.conversations if repair.steps]
    if not changed:
        yield _unchanged_line(result)
        return
    how_many = count(len(changed), "conversation")
    if not result.written:
        yield [f"Dry run: {how_many} would be {done}. Nothing was written."]
        return
    errors = _errors_left(result)
    left = f"; {count(errors, 'error')} could not be repaired" if errors else ""
    yield [(f"{done.title()} {how_many}", "bold green"), (left, "bold red"), "."]
    if any(repair.guessed for repair in changed):
        yield ["The store's layout was inferred from its contents, so check that its program resumes."]
    else:
        yield [("The result was read back and checked. Only the next turn can prove the cure.", "dim")]


def _unchanged_line(result: RepairResult) -> Line:
    if any(repair.postponed and repair.declined for repair in result.conversations):
        return ["Nothing was written."]
    ending = "." if result.written else ". Nothing was written."
    if any(repair.is_simplest for repair in result.conversations):
        return [("The history is already as simple as its store allows", "bold red"), ending]
    if errors := _errors_left(result):
        return [(f"{count(errors, 'error')} could not be repaired", "bold red"), ending]
    return [("Nothing to repair", "bold green"), ending]


def _errors_left(result: RepairResult) -> int:
    """Count the errors in the conversations whose repair was tried."""
    tried = (repair for repair in result.conversations if not repair.postponed)
    findings = (finding for repair in tried for finding in (repair.remaining if result.written else repair.found))
    return sum(finding.severity == "error" for finding in findings)


def _left_lines(result: RepairResult, strict_command: str | None) -> Iterator[Line]:
    remaining = [finding for repair in result.conversations if not repair.postponed for finding in repair.remaining]
    is_done = result.written or not any(repair.steps for repair in result.conversations)
    is_stuck = any(repair.is_simplest for repair in result.conversations)
    if is_done and (is_stuck or any(finding.severity == "error" for finding in remaining)):
        yield [HEAL_ON_THE_WIRE]
    yield from _postponed_lines([repair for repair in result.conversations if repair.postponed])
    warnings = [finding for finding in remaining if finding.severity == "warning" and finding.fix]
    if warnings and strict_command:
        yield [f"To repair {'the warning' if len(warnings) == 1 else 'the warnings'} too:"]
        yield ["  ", (strict_command, COMMAND)]


def _postponed_lines(postponed: list[ConversationRepair]) -> Iterator[Line]:
    over_the_limit = 0
    for repair in postponed:
        if repair.declined:
            yield [(f"Left out {repair.id}: {repair.declined[0]}", "yellow")]
        elif any(finding.severity == "error" for finding in repair.found):
            over_the_limit += 1
    if over_the_limit:
        yield [f"{count(over_the_limit, 'more wedged conversation')} left for a later run (--limit)."]


def _written_lines(result: RepairResult, output: str | None, backup_dir: str | None) -> Iterator[Line]:
    if result.written and output and output != "-":
        yield [f"The copy is {output}; the store itself is unchanged."]
    yield from ([(note, "yellow")] for note in result.notes)
    for path in result.backups:
        yield ["Backup: ", (from_home(path), PATH)]
    if result.run:
        yield from aftercare_lines(result.conversations)
        where = ["--backup-dir", os.path.abspath(backup_dir)] if backup_dir else []
        yield ["Undo:   ", (command_line(["convdoctor", "undo", *where, result.run]), COMMAND)]
