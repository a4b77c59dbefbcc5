"""The program around the commands: which one is run, and what becomes of a failure."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise, takewhile

from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.output.lines import discard_output, print_lines
from convdoctor.output.text import failure_lines
from convdoctor.support.limits import MAX_NESTING
from convdoctor.support.masking import masked
from convdoctor.support.system import expand_paths, prepare_output

_TEXT_OPTIONS = ("--error", "--conversation", "--select", "--ignore", "--model", "--table", "--column", "--exclude")
_INTERRUPTED = 130
_WHOLE = "No store is left half-written; `convdoctor undo --list` shows whether one was changed."


def run() -> None:
    prepare_output()
    sys.setrecursionlimit(8 * MAX_NESTING)  # rewriting a value takes several frames for each of its levels
    try:
        with _object_for_mistakes(sys.argv[1:]):
            _dispatch()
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


def _object_for_mistakes(words: list[str]) -> AbstractContextManager[None]:
    """A script that asks a writing command for JSON gets an object even if its options are wrong."""
    asks_for_json = "--format=json" in words or ("--format", "json") in pairwise(words)
    if not (asks_for_json and words[0] in ("repair", "rewind", "undo")):
        return nullcontext()
    from convdoctor.cli.for_scripts import accounting_for_mistakes

    return accounting_for_mistakes()


def _dispatch() -> None:
    _refuse_empty_values(sys.argv[1:])
    words = sys.argv[1:] = _with_show_last_told_apart(sys.argv[1:])
    # Left to itself, typer expands variables and wildcards in every word on Windows, in a prompt or a password too.
    if words[:1] not in (["run"], ["explain"]):
        words = expand_paths(words, _TEXT_OPTIONS)
    try:
        if not words and "_CONVDOCTOR_COMPLETE" not in os.environ:  # A shell asks for completions with no arguments.
            from convdoctor.cli.cure import cure

            sys.exit(cure())
        if words[:1] == ["scan"] and not any(word.startswith("-") for word in words):
            # There is no option to parse, and importing typer takes as long as the rest of a small scan.
            from convdoctor.cli.scanning import ScanCommand

            sys.exit(ScanCommand(words[1:]).run())
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        discard_output(sys.stdout)
        sys.exit(1)
    from convdoctor.cli.app import invoke

    invoke(words)


def _refuse_empty_values(words: list[str]) -> None:
    """Refuse an empty word, which an unset shell variable gives. It must not count as an option that was left out."""
    for before, word in pairwise(["", *takewhile(lambda word: word != "--", words)]):
        if not word or (word.startswith("--") and word.find("=") == len(word) - 1):
            place = word.rstrip("=") or (before if before.startswith("--") else "An argument")
            raise UsageError(place, "is empty, or is followed by an empty argument", "Is a shell variable unset?")


def _with_show_last_told_apart(words: list[str]) -> list[str]:
    """Tell `show --last N`, which counts messages, from `--last` alone, which is the newest conversation."""
    if words[:1] != ["show"]:
        return words
    pairs = pairwise([*words, ""])
    return ["--newest" if word == "--last" and not following.isdecimal() else word for word, following in pairs]


def _bug(error: Exception) -> ConvdoctorError:
    if isinstance(error, MemoryError):
        return ConvdoctorError("", "There is not enough memory", "Try one conversation at a time.", _WHOLE)
    if isinstance(error, RecursionError):
        cause = f"A record is nested more than {MAX_NESTING} levels deep"
        return ConvdoctorError("", cause, "Flatten or remove it, then retry.", _WHOLE)
    cause = f"Internal error ({type(error).__name__}: {masked(str(error))[:200]})"
    return ConvdoctorError("", cause, "Please report it; CONVDOCTOR_DEBUG=1 shows where it happened.", _WHOLE)
