"""The program around the commands: its help, and what becomes of a failure."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable
from importlib import import_module
from itertools import pairwise, takewhile
from typing import Annotated

import typer

from convdoctor.cli.help import COMMAND_GROUPS, GroupedCommands, GroupedHelp
from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.output.lines import print_lines
from convdoctor.output.text import failure_lines
from convdoctor.stores.addresses import shown
from convdoctor.support.limits import MAX_NESTING
from convdoctor.support.masking import masked
from convdoctor.support.system import expand_paths, prepare_output
from convdoctor.version import __version__

COMMANDS = tuple(name for group in COMMAND_GROUPS.values() for name in group)
"""Each is the function `command` in the module of that name, which may also have click's `CONTEXT_SETTINGS`."""

_TEXT_OPTIONS = ("--error", "--conversation", "--select", "--ignore", "--model", "--table", "--column")
_INTERRUPTED = 130
_WHOLE = "No store is left half-written; `convdoctor undo --list` shows whether one was changed."


def _print_version(asked: bool) -> None:
    if asked:
        print(f"convdoctor {__version__}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Cure an LLM conversation whose stored history gets every request rejected.

    With no command, it finds this project's failing conversation, says what is wrong, asks, and repairs it with a
    backup.

    \b
    Examples:
      convdoctor                   cure this project's conversation
      convdoctor setup             let your agents do that by themselves
      convdoctor scan chat.json    find the bad record in a file or database
      convdoctor repair chat.json

    \b
    Exit status:
      0  no error remains
      1  an error was found or remains
      2  the command could not do its job
    """


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="convdoctor",
        callback=_program,
        cls=GroupedCommands,
        subcommand_metavar="[COMMAND] [ARGS]...",
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module = import_module(f"{__package__}.{name}")
        app.command(name, cls=GroupedHelp, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def run() -> None:
    prepare_output()
    sys.setrecursionlimit(8 * MAX_NESTING)  # rewriting a value takes several frames for each of its levels
    asked = sys.argv[1:2]
    try:
        if not asked and "_CONVDOCTOR_COMPLETE" not in os.environ:  # A shell asks for completions with no arguments.
            _cure()
        _refuse_empty_values(sys.argv[1:])
        sys.argv[1:] = _with_show_last_told_apart(sys.argv[1:])
        _invoke(build_app(asked if asked and asked[0] in COMMANDS else COMMANDS))
    except SystemExit as leaving:
        if leaving.code == _INTERRUPTED:
            print(f"convdoctor: Interrupted. {_WHOLE}", file=sys.stderr)
        raise
    except ConvdoctorError as error:
        print_lines(failure_lines(error), sys.stderr)
        sys.exit(2)
    except Exception as error:
        if os.environ.get("CONVDOCTOR_DEBUG"):
            raise
        print_lines(failure_lines(_bug(error)), sys.stderr)
        sys.exit(2)


def _cure() -> None:
    from convdoctor.cli.cure import cure

    try:
        sys.exit(cure())
    except typer.Exit as leaving:
        sys.exit(leaving.exit_code)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _refuse_empty_values(words: list[str]) -> None:
    """Refuse an empty word, which an unset shell variable gives. It must not count as an option that was left out."""
    for before, word in pairwise(["", *takewhile(lambda word: word != "--", words)]):
        if not word or re.fullmatch(r"--[\w-]+=", word):
            place = word.rstrip("=") or (before if before.startswith("--") else "An argument")
            raise UsageError(place, "is empty, or is followed by an empty argument", "Is a shell variable unset?")


def _with_show_last_told_apart(words: list[str]) -> list[str]:
    """Tell `show --last N`, which counts messages, from `--last` alone, which is the newest conversation."""
    if words[:1] != ["show"]:
        return words
    pairs = pairwise([*words, ""])
    return ["--newest" if word == "--last" and not following.isdecimal() else word for word, following in pairs]


def _invoke(app: typer.Typer) -> None:
    """Run the command, and mask its usage errors, which quote arguments that may hold a password."""
    secret = {word: shown(word) for word in sys.argv[1:] if shown(word) != word}
    if secret:
        sys.stderr = _WithoutPasswords(secret)
    # Given no words, typer expands variables and wildcards in all of them on Windows, in a prompt or a password too.
    words = sys.argv[1:]
    takes_text = words[:1] in (["run"], ["explain"])
    app(words if takes_text else expand_paths(words, _TEXT_OPTIONS), prog_name="convdoctor")


class _WithoutPasswords(io.TextIOWrapper):
    def __init__(self, replacements: dict[str, str]) -> None:
        super().__init__(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", write_through=True)
        self._replacements = replacements

    def write(self, text: str) -> int:
        for word, harmless in self._replacements.items():
            text = text.replace(word, harmless).replace(repr(word)[1:-1], harmless)
        written = super().write(text)
        self.flush()
        return written


def _bug(error: Exception) -> ConvdoctorError:
    if isinstance(error, MemoryError):
        return ConvdoctorError("", "There is not enough memory", "Try one conversation at a time.", _WHOLE)
    if isinstance(error, RecursionError):
        cause = f"A record is nested more than {MAX_NESTING} levels deep"
        return ConvdoctorError("", cause, "Flatten or remove it, then retry.", _WHOLE)
    cause = f"Internal error ({type(error).__name__}: {masked(str(error))[:200]})"
    return ConvdoctorError("", cause, "Please report it; CONVDOCTOR_DEBUG=1 shows where it happened.", _WHOLE)
