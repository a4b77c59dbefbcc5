import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from convdoctor.cli.for_scripts import Account, Format, accounting, runs_json
from convdoctor.cli.in_use import is_running, wait_for_release, wait_line, why_held
from convdoctor.cli.shared_options import confirm, ids_from, is_interactive
from convdoctor.errors import NOTHING_WRITTEN, ConvdoctorError
from convdoctor.hostkit.host import Host
from convdoctor.journal.history import History, runs_in_backup_dir
from convdoctor.journal.run import Entry
from convdoctor.output.diff import undo_lines
from convdoctor.output.lines import COMMAND, PATH, Line, command_line, print_lines, print_outcome
from convdoctor.output.text import failure_lines
from convdoctor.repairing.commit import Safeguards
from convdoctor.repairing.past_runs import entries_for
from convdoctor.repairing.recovery import recover_before_undo
from convdoctor.repairing.undo import Undo, UndoResult
from convdoctor.stores.view import View
from convdoctor.support.phrases import from_home


def command(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[STORE|RUN]", help="A store, a conversation id, a run's id, or a --backup-dir folder."),
    ] = None,
    list_runs: Annotated[bool, typer.Option("--list", help="Show the runs and what each quarantined.")] = False,
    conversation: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Only this conversation, by its id or a prefix. Repeat it for each."),
    ] = None,
    conversations_from: Annotated[
        str | None, typer.Option(metavar="FILE", help="A file with a whole id on each line, or - for standard input.")
    ] = None,
    backup_dir: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Also look for runs in this folder, and put the undo's backup there."),
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            "--store", metavar="STORE", help="Where the run's store or folder is now, or its URL with a password."
        ),
    ] = None,
    format: Format = "text",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead although the store is in use, or it has no effect.")
    ] = False,
) -> None:
    """Reverse the last repair, and keep the turns added since.

    Without an argument, that is your newest run on any store, or with --backup-dir the newest in that folder.

    If a conversation cannot be undone, for example because the repaired records have changed, it is left as it is and
    its backup's path is printed. The other conversations are still undone, and the exit status is 2.

    \b
    Examples:
      convdoctor undo chat.json
      convdoctor undo state.db --conversation 9b9f
      convdoctor undo /mnt/backups --store state.db
      convdoctor undo --list
    """
    if list_runs:
        _recover(target, backup_dir, store)
        _list_runs(target, backup_dir, format)
        return
    with accounting(format) as account:
        if finished := _recover(target, backup_dir, store):
            print_lines(_result_lines(finished))
            account.add_undo(finished, ())
            return
        listed = ids_from(conversations_from) if conversations_from else ()
        safeguards = Safeguards(backup_dir=Path(backup_dir) if backup_dir else None, force=force)
        _undo(target, store, [*(conversation or ()), *listed], safeguards, yes, account)
    if account.failures:
        raise typer.Exit(2)


def _recover(target: str | None, backup_dir: str | None, store: str | None) -> UndoResult | None:
    with View() as view:
        notes, finished = recover_before_undo(view, target, backup_dir, store)
    print_lines(([note] for note in notes), sys.stderr)
    return finished


def _undo(
    target: str | None, store: str | None, ids: Sequence[str], safeguards: Safeguards, yes: bool, account: Account
) -> None:
    backup_dir = str(safeguards.backup_dir) if safeguards.backup_dir else None

    def undo_newest_run(only: Sequence[str]) -> UndoResult:
        with View() as view:
            undo = Undo(view, target, safeguards.force, only, backup_dir, store)
            preview = _preview_lines(undo.entries, bool(undo.run.undoes))
            print_lines([[("Taking back ", "bold"), undo.run.id], *preview])
            planned_notes = list(undo.notes)
            print_lines([(note, "yellow")] for note in planned_notes)
            running = None
            held_because = None if safeguards.force else why_held(undo.conversations_to_lock())
            if not yes and is_interactive():
                print_lines([wait_line(held_because)] if held_because else [])
                running = None if held_because else _running_agent(undo, safeguards)
                confirm(f"{running[0].name} is running. Undo it all the same?" if running else "Undo it?")
            if held_because:
                wait_for_release(undo.conversations_to_lock())
            result = undo.write(safeguards._replace(force=True) if running else safeguards)
        print_outcome(_result_lines(result, planned_notes))
        if running and (reload := running[0].reloading(running[1])):
            print_lines([[f"In {running[0].name}, type: ", (reload, COMMAND)]])
        print_lines((line for failure in result.failures for line in failure_lines(failure)), sys.stderr)
        account.add_undo(result, undo.entries)
        return result

    left = undo_newest_run(ids).missing_ids
    try:
        while left:  # a list may name conversations of several runs
            left = undo_newest_run(left).missing_ids
    except ConvdoctorError as error:
        print_lines([["The runs above were taken back, but the rest of the list was not:"]], sys.stderr)
        if error.written == NOTHING_WRITTEN:
            error.written = "Only the conversations above were changed."
        raise


def _running_agent(undo: Undo, safeguards: Safeguards) -> tuple[Host, str] | None:
    """Return the host and the conversation, if an agent runs that can take the undo as it took the repair."""
    conversations = undo.conversations_to_lock()
    host = conversations[0][0] if len(conversations) == 1 else None
    if safeguards.force or not host or not (host.rereads_store or host.reload_command):
        undo.check_is_free(safeguards)
        return None
    return conversations[0] if is_running(host, undo.check_is_free) else None


def _result_lines(result: UndoResult, already_said: Sequence[str] = ()) -> Iterator[Line]:
    verdict = ("Undone", "bold green") if result.has_effect else ("Records restored", "bold yellow")
    yield [verdict, f": {', '.join(map(from_home, result.stores))}"]
    yield from ([(note, "yellow")] for note in result.notes if note not in already_said)
    yield ["Redo: ", (command_line(["convdoctor", "undo", result.run]), COMMAND)]


def _list_runs(target: str | None, backup_dir: str | None, format: str) -> None:
    if target and runs_in_backup_dir(target):
        target, backup_dir = None, target
    history = History(backup_dir, with_undos_by_others=True)
    if format == "json":
        sys.stdout.write(runs_json(history, [(run, entries_for(run, run.entries, target)) for run in history.runs]))
    else:
        print_lines(list(_run_lines(history, target)) or [["No run is on record."]])
    print_lines((line for failure in history.damaged for line in failure_lines(failure)), sys.stderr)


def _run_lines(history: History, name: str | None) -> Iterator[Line]:
    for run in history.runs:
        if entries := entries_for(run, run.entries, name):
            yield [(run.id, "bold"), f"  {history.describe(run)}"]
            if not run.undoes:
                yield from _entry_lines(entries)
                in_force = {entry.key for entry in history.entries_in_force(run)}
                if in_force and (undone := [entry.id for entry in entries if entry.key not in in_force]):
                    yield [f"  Undone: {', '.join(undone)}"]
            yield ["  Quarantine: ", (str(run.folder / run.patches_file), PATH)]
            for backup in filter(None, (target.backup for target in run.targets)):
                yield ["  Backup: ", (backup, PATH)]
            yield []


def _preview_lines(entries: list[Entry], redo: bool) -> Iterator[Line]:
    for entry in entries:
        if not any("diff" in step for step in entry.steps):  # journal format 1
            yield from _entry_lines([entry])
            continue
        yield []
        yield [(entry.id, "bold"), f"  {entry.host}"]
        for step in (step for step in entry.steps if "diff" in step):
            yield ["  ", (step["rule"], "bold"), f": {step['message']}"]
            yield from undo_lines(step["diff"], redo)
    yield []


def _entry_lines(entries: list[Entry]) -> Iterator[Line]:
    for entry in entries:
        yield [f"  {entry.id}  {entry.host}  {entry.store}"]
        for step in entry.steps:
            yield ["    ", (step["rule"], "bold"), " at ", (step["place"], "cyan"), f": {step['fix']}"]
            if step.get("removed"):
                yield [(f"      - {step['removed']}", "dim")]
