import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from convdoctor.cli.shared_options import Reading, Store, reads_stores
from convdoctor.cli.writing import Backup, BackupDir, DryRun, Force, Output, Verbose, Writing, Yes
from convdoctor.output.diff import plan_lines
from convdoctor.output.lines import Line, print_lines
from convdoctor.repairing.recovery import recover
from convdoctor.repairing.rewind import Rewind
from convdoctor.stores.view import View
from convdoctor.support.masking import masked


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="PLACE", help="Take out everything from this line, key, pointer or call id on."),
    ] = None,
    verbose: Verbose = False,
    backup: Backup = True,
    backup_dir: BackupDir = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    force: Force = False,
) -> None:
    """Remove the turns after the last successful reply.

    Use it as a last resort, when `repair` finds no fix. It needs no API key. Like `repair`, it shows the diff and
    makes a backup. It prints the prompts that it removed, so that you can send them again.

    \b
    Examples:
      convdoctor rewind --last
      convdoctor rewind session.jsonl --to 212
    """
    assert store
    writing = Writing(backup, backup_dir, dry_run, yes, output, force)
    writing.check()
    screen = writing.screen
    with View() as view:
        if not dry_run:
            print_lines(([note] for note in recover(view, store, backup_dir)), sys.stderr)
        rewind = Rewind(view, store, reading.options, to)
        print_lines(plan_lines(rewind.plan.outcomes, screen.isatty(), verbose), screen)
        result = writing.carry_out(rewind.plan, "rewind")
    print_lines(_prompt_lines(rewind.prompts, screen.isatty()), screen)
    writing.report(result, "rewound")
    raise typer.Exit(result.exit_status())


def _prompt_lines(prompts: list[str], unmasked: bool) -> Iterator[Line]:
    if prompts:
        yield [("The prompts in those turns, to send again (one of them may be the poison):", "bold")]
    for prompt in dict.fromkeys(prompts):
        yield from ([f"  │ {row}"] for row in (prompt if unmasked else masked(prompt)).splitlines())
        yield []
