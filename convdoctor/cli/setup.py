import difflib
from collections.abc import Iterator
from typing import Annotated

import typer

from convdoctor.cli.shared_options import confirm, is_interactive
from convdoctor.errors import UsageError
from convdoctor.hooks.installing import AGENTS, AgentSetup, FileChange, carry_out, plan_setup
from convdoctor.output.lines import PATH, Line, print_lines
from convdoctor.support.masking import masked
from convdoctor.support.phrases import count, from_home


def command(
    agents: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AGENT]...", help=f"{', '.join(AGENTS)}. By default, those that are installed."),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take out what setup has added.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Let your agents cure a failed turn by themselves.

    It adds a small adapter to each agent, which calls convdoctor when a turn fails because of its history. It shows
    the changes and asks first. The rest of a settings file stays as it is.

    \b
    Examples:
      convdoctor setup
      convdoctor setup claude-code --yes
      convdoctor setup --remove
    """
    setups = plan_setup(agents or [], remove)
    if not setups and not remove:
        advice = f"Install one, or name it: {', '.join(AGENTS)}. For other programs, use `convdoctor run`."
        raise UsageError("", "No agent that has an adapter was found", advice)
    changing = [setup for setup in setups if setup.changes]
    print_lines(line for setup in setups for line in _setup_lines(setup, remove))
    if not changing:
        print("There is nothing to take out." if remove else "There is nothing to add.")
        return
    if not yes and not is_interactive():
        raise UsageError("setup", "changes your settings, and there is no terminal to ask on", "Add --yes.")
    if not yes:
        confirm("Make these changes?")
    carry_out(changing, remove)
    print_lines([[("Done.", "bold green"), " Restart the agents that are running."]])
    if not remove:
        print_lines([setup.installation.next_step] for setup in changing if setup.installation.next_step)
        print("`convdoctor setup --remove` takes it out again.")


def _setup_lines(setup: AgentSetup, remove: bool) -> Iterator[Line]:
    title = (setup.program.title, "bold")
    if not setup.changes:
        if not remove:
            yield [title, " is set up already."]
        return
    yield [title] if remove else [title, f": {setup.installation.effect}"]
    for change in setup.changes:
        yield from _change_lines(change)
        as_written = setup.installation.files.get(change.path, "").encode()
        if change.before and not change.is_settings and change.before != as_written:
            yield [("    It was edited, or written by another version. Copy it first if you need it.", "yellow")]
    yield []


def _change_lines(change: FileChange) -> Iterator[Line]:
    path = (from_home(str(change.path)), PATH)
    before, after = ((side or b"").decode("utf-8", "replace").splitlines() for side in (change.before, change.after))
    if change.after is None:
        yield ["  Delete ", path]
    elif not change.is_settings:
        yield ["  Write ", path, f" ({count(len(after), 'line')})"]
    else:
        yield ["  Change " if before else "  Write ", path]
        for row in list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]:
            if not row.startswith("@"):
                yield [(f"    {row[0]} {masked(row[1:].expandtabs(4))}", "green" if row[0] == "+" else "red")]
