import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from convdoctor.cli.shared_options import confirm, is_interactive
from convdoctor.errors import UsageError
from convdoctor.journal.folders import runs_folder
from convdoctor.journal.history import History, runs_in_backup_dir
from convdoctor.journal.keeping import bytes_kept, delete_entries
from convdoctor.journal.run import Run
from convdoctor.output.lines import Line, print_lines
from convdoctor.output.text import failure_lines
from convdoctor.repairing.past_runs import entries_for
from convdoctor.repairing.recovery import recover
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.support.phrases import count, size


def command(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[STORE|RUN]", help="Only this run, or those of this store or --backup-dir folder."),
    ] = None,
    older_than: Annotated[int | None, typer.Option(metavar="DAYS", min=0, help="Only runs older than this.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them. They can then no longer be undone.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """List or delete the backups that repairs have made.

    Each repair also keeps a journal and the content that it removed (the quarantine), which `undo` needs. These are
    listed and deleted with the backup. Nothing else ever deletes them.

    \b
    Examples:
      convdoctor backups
      convdoctor backups --older-than 90 --delete
    """
    in_folder = {folder.name for folder in runs_in_backup_dir(target)} if target else set()
    backup_dir, target = (target, None) if in_folder else (None, target)
    with View() as view:
        print_lines(([note] for note in recover(view, target, backup_dir)), sys.stderr)
    history = History(backup_dir)
    runs = [run for run in history.runs if entries_for(run, run.entries, target, whole_id=True)]
    if in_folder:
        runs = [run for run in runs if run.id in in_folder]
    if older_than is not None:
        cutoff = (datetime.now(UTC) - timedelta(days=older_than)).isoformat()
        runs = [run for run in runs if run.started < cutoff]
    for run in runs:
        print_lines(_run_lines(history, run))
    print_lines([[f"{_total(runs)} in {backup_dir or runs_folder()}"]])
    print_lines((line for failure in history.damaged for line in failure_lines(failure)), sys.stderr)
    if delete and runs:
        _delete(history, runs, target, yes)


def _total(runs: list[Run]) -> str:
    return f"{count(len(runs), 'run')}, {size(sum(map(bytes_kept, runs)))}"


def _delete(history: History, runs: list[Run], target: str | None, yes: bool) -> None:
    if not yes:
        if not is_interactive():
            raise UsageError("--delete", "needs --yes when there is no terminal to ask on", "Add --yes.")
        what = f"what these runs keep of {shown(target)}" if target else _total(runs)
        confirm(f"Delete {what} for good?")
    before = sum(map(bytes_kept, runs))
    for run in runs:
        named = entries_for(run, run.entries, target, whole_id=True)
        if kept := delete_entries(history, run, named):
            print_lines([[f"Kept {kept}: it also holds the repair of a conversation that was not named."]])
    freed = before - sum(map(bytes_kept, runs))
    print(f"Deleted {size(freed)} from {count(len(runs), 'run')}.")


def _run_lines(history: History, run: Run) -> Iterator[Line]:
    yield [(run.id, "bold"), f"  {size(bytes_kept(run)):>9}  {history.describe(run)}"]
    yield from ([(f"  {target.address}", "dim")] for target in run.targets)
