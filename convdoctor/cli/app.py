"""The typer application, which parses the options of every command."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from convdoctor.cli.help import COMMAND_GROUPS, GroupedCommands, GroupedHelp
from convdoctor.stores.addresses import shown
from convdoctor.version import __version__

COMMANDS = tuple(name for group in COMMAND_GROUPS.values() for name in group)
"""Each is the function `command` in the module of its name. That may have `CONTEXT_SETTINGS` and a `COMMAND_CLASS`."""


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
        kind = getattr(module, "COMMAND_CLASS", GroupedHelp)
        app.command(name, cls=kind, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def invoke(words: list[str]) -> None:
    """Run the command, and mask its usage errors, which quote arguments that may hold a password."""
    secret = {word: shown(word) for word in words if shown(word) != word}
    if secret:
        sys.stderr = _WithoutPasswords(secret)
    build_app(_commands_needed(words))(words, prog_name="convdoctor")


def _commands_needed(words: list[str]) -> Iterable[str]:
    """All are needed only to complete a name, or to suggest one for a mistyped name."""
    if words in (["--help"], ["-h"], ["--version"]):
        return ()
    return words[:1] if words and words[0] in COMMANDS else COMMANDS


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
