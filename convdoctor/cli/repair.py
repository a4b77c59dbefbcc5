import sys
from dataclasses import replace
from typing import IO, Annotated

import typer

from convdoctor.checking.scan import scan_stores
from convdoctor.cli.causes import cause_lines
from convdoctor.cli.endpoint import (
    ApiKeyEnv,
    BaseUrl,
    Headers,
    MaxRequests,
    Timeout,
    headers_from,
    intent_lines,
    reply_lines,
    show_progress,
)
from convdoctor.cli.for_scripts import Format, accounting
from convdoctor.cli.help import ASKING, CHOOSING
from convdoctor.cli.shared_options import ErrorText, Reading, Store, confirm, is_interactive, reads_stores
from convdoctor.cli.writing import Backup, BackupDir, DryRun, Force, Output, Verbose, Writing, Yes, caution_for
from convdoctor.errors import UsageError
from convdoctor.options import ExactId, Options
from convdoctor.output.conversations import by_urgency, error_lines, heading_lines, short_ids
from convdoctor.output.diff import plan_lines
from convdoctor.output.lines import command_line, print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.scan import MOST_REHEARSED, ScanText
from convdoctor.output.text import as_argument, failure_lines
from convdoctor.repairing.apply import RepairResult, unwritten
from convdoctor.repairing.offers import Rehearsal, rehearse_repair
from convdoctor.repairing.plan import Plan, plan_repair
from convdoctor.repairing.planning import Policy
from convdoctor.repairing.recovery import recover
from convdoctor.replaying.access import Access, access_from, both_replay_and_simplify, check_unused
from convdoctor.stores.addresses import is_stream, shown
from convdoctor.stores.view import View
from convdoctor.support.parallel import usable_cores
from convdoctor.support.phrases import count


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    strict: Annotated[bool, typer.Option("--strict", help="Repair warnings too.")] = False,
    error: ErrorText = None,
    quarantine: Annotated[
        bool, typer.Option("--quarantine", help="Take bad items out instead of rewriting them. Undo puts them back.")
    ] = False,
    record: Annotated[
        str | None,
        typer.Option(metavar="PLACE", help="Take out this record: a line, table:key, JSON pointer or call id."),
    ] = None,
    simplify: Annotated[
        bool,
        typer.Option(
            "--simplify", help="If no rule explains the error, simplify the history by a step. Repeat it to go further."
        ),
    ] = False,
    format: Format = "text",
    verbose: Verbose = False,
    backup: Backup = True,
    backup_dir: BackupDir = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    force: Force = False,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Repair only this many conversations.", rich_help_panel=CHOOSING),
    ] = None,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Find what the provider still rejects, and write once it accepts.", rich_help_panel=ASKING
        ),
    ] = False,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    header: Headers = None,
    timeout: Timeout = None,
    max_requests: MaxRequests = None,
) -> None:
    """Repair stored conversations, with a diff and a backup.

    It shows the diff, makes a backup, writes the repair and reads it back to verify it. Anything that it removes is
    saved (in the quarantine), and `undo` restores it. Without a STORE, it searches the default folders of known
    agents, and offers to repair the conversations that have errors.

    \b
    Examples:
      convdoctor repair --backup chat.json
      convdoctor repair --dry-run state.db
      convdoctor repair session.jsonl --record 14
      convdoctor repair --simplify session.jsonl
      convdoctor repair --replay --base-url http://localhost:8080 chat.json
    """
    writing = Writing(backup, backup_dir, dry_run, yes, output, force)
    writing.check(format)
    access = access_from(base_url, api_key_env, headers_from(header), timeout, max_requests)
    if not replay:
        check_unused(access)
    elif simplify:
        raise both_replay_and_simplify()
    options = access.applied_to(replace(reading.options, error=error))
    with accounting(format) as account:
        if store is None:
            store, options = _offer(options, reading.flags, simplify)
        screen = writing.screen
        with View() as view:
            if not dry_run:
                print_lines(([note] for note in recover(view, store, backup_dir)), sys.stderr)
            with progress_bar("Planning"):
                plan = plan_repair(view, [store], options, Policy(strict, quarantine, limit), record)
                if simplify:
                    from convdoctor.repairing import simplifying_stores

                    simplifying_stores.simplify_as_asked(plan)
            accepted = not replay or _replayed(plan, access, yes, screen)
            print_lines(plan_lines(plan.outcomes, screen.isatty(), verbose), screen)
            if not accepted:
                account.add_repair(unwritten(plan), "repaired")
                print_lines([[("The provider would still reject it", "bold red"), ". Nothing was written."]], screen)
                raise typer.Exit(1)
            result = writing.carry_out(plan, "repair", caution_for(plan))
            account.add_repair(result, "repaired")
            is_about_warnings = verbose or not plan.changed
            offers_strict = is_about_warnings and not (strict or output) and _can_repair_warnings(view, result, options)
        chosen = (
            ["--conversation", options.conversations[0]] if options.conversation != reading.options.conversation else []
        )
        words = ["convdoctor", "repair", "--backup", "--strict", *reading.flags, *chosen, as_argument(shown(store))]
        writing.report(result, "repaired", command_line(words) if offers_strict else None)
        if simplify and result.written:
            print_lines([["If the provider still rejects it, the same command takes the next step."]], screen)
        raise typer.Exit(result.exit_status(strict))


def _can_repair_warnings(view: View, result: RepairResult, options: Options) -> bool:
    """Plan `repair --strict` on the store as it is now, for the first few conversations that have warnings left."""
    warned = [
        repair
        for repair in result.conversations
        if not repair.postponed and any(finding.severity == "warning" and finding.fix for finding in repair.remaining)
    ]
    with view.fresh() as now:
        for repair in warned[:MOST_REHEARSED]:
            own = replace(options, conversation=[ExactId(repair.id)], since=None, error=None)
            if is_stream(repair.store) or rehearse_repair(now, repair.store, own, strict=True).fixes:
                return True
    return False


def _replayed(plan: Plan, access: Access, yes: bool, screen: IO[str]) -> bool:
    """Extend the plan until the provider accepts it. Return False if it never does."""
    from convdoctor.replaying.client import Client
    from convdoctor.replaying.repair import ReplayedRepair

    with Client(access, show_progress) as client:
        replayed = ReplayedRepair(plan, client, lambda reply: print_lines(reply_lines(reply), screen))
        print_lines(intent_lines([cure.trial for cure in replayed.cures], replayed.endpoints, searching=True), screen)
        print_lines(
            [["Simpler forms of the history are tried before anything is removed, at one request each."]], screen
        )
        if not yes:
            confirm("Send them?")
        accepted = replayed.run()
    if accepted:
        what = "the repaired history" if plan.changed else "the history as it is stored"
        print_lines(
            [[], [(f"The provider accepts {what}", "bold green"), f" ({count(client.tally.requests, 'request')})."]],
            screen,
        )
        print_lines(
            ([caveat] for caveat in dict.fromkeys(c for cure in replayed.cures for c in cure.trial.caveats)), screen
        )
    print_lines([[]], screen)
    return accepted


def _offer(options: Options, flags: list[str], with_failing: bool) -> tuple[str, Options]:
    """List the wedged conversations and ask which to repair. One is never picked without asking."""
    report = scan_stores([], options, workers=usable_cores())
    print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
    offered = [c for c in report.conversations if c.wedged or (with_failing and c.is_failing)]
    wedged = by_urgency([c for c in offered if c.error_rank is not None or not options.error])
    if not wedged:
        rehearsal = Rehearsal(View(), options)
        print_lines(
            ScanText(report, [], flags, rehearsal, cause_lines, options.error, True, sys.stdout.isatty()).lines()
        )
        print("Nothing was written.")
        raise typer.Exit(report.exit_status())
    ids = short_ids(report.conversations)
    for number, found in enumerate(wedged, 1):
        heading = heading_lines(found, ids[found.id], sys.stdout.isatty(), lead=f"{number}. ")
        print_lines([*heading, *error_lines(found, 64), []])
    if not is_interactive():
        raise UsageError("", "No conversation was named", "Run `convdoctor repair ID` with one of these ids.")
    answer = typer.prompt("Which one? Type its number, or press Enter to quit", default="", show_default=False)
    if not answer.isdecimal() or not 1 <= int(answer) <= len(wedged):
        raise UsageError("", "No conversation was chosen")
    chosen = wedged[int(answer) - 1]
    return chosen.store, replace(options, conversation=chosen.id)
