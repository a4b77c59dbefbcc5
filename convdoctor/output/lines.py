"""Styled lines, and printing them so that nothing stored can act on the terminal."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import IO, TypeAlias

from convdoctor.support.system import passable_text, shell_quote

Span: TypeAlias = str | tuple[str, str]
"""Text, or text and a rich style."""
Line: TypeAlias = Sequence[Span]

COMMAND = "bold cyan"
PATH = "default"
"""The styles of text that is meant to be copied. A line that has one is never wrapped."""
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}

_UNSAFE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_NAMED = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_unread: list[IO[str]] = []
"""The outputs whose reader has gone."""


def visible(text: str) -> str:
    """Show control characters, direction overrides and lone surrogates as escapes."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda found: _NAMED.get(found[0]) or ascii(found[0])[1:-1], text)


def command_line(words: Iterable[str]) -> str:
    """Quote these words for the user's shell. An error's text means the same with any kind of quotes."""
    passed = (passable_text(word) if before == "--error" else word for before, word in pairwise(["", *words]))
    return " ".join(shell_quote(word, escape=visible(word) != word) for word in passed)


def plain(line: Line) -> str:
    return "".join(visible(span if isinstance(span, str) else span[0]) for span in line)


def styled(line: Line) -> tuple[list[tuple[str, str]], bool]:
    """Return the line as printable (text, style) pairs, and whether it may be wrapped."""
    spans = [(visible(span), "") if isinstance(span, str) else (visible(span[0]), span[1]) for span in line]
    return spans, not any(style in (COMMAND, PATH) for _, style in spans)


def print_lines(lines: Iterable[Line], file: IO[str] | None = None) -> None:
    """Print with colour and wrapping on a terminal. Other output is plain, and does not load rich.

    If the reader has gone, as `head` does, the command carries on. What it does must not depend on who reads along.
    """
    file = file or sys.stdout
    try:
        if file.isatty() or os.environ.get("FORCE_COLOR"):
            _print_styled(lines, file)
        else:
            file.writelines(inert(plain(line)) + "\n" for line in lines)
            file.flush()
    except BrokenPipeError:
        discard_output(file)


def discard_output(file: IO[str]) -> None:
    """Discard what is still written to a broken pipe. Python would otherwise fail again as it flushes at the end."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
    _unread.append(file)


def print_outcome(lines: Iterable[Line], file: IO[str] | None = None) -> None:
    """Print what a command has written. If nobody reads `file` any more, that goes to standard error."""
    lines = list(lines)
    print_lines(lines, file)
    if (file or sys.stdout) in _unread:
        print_lines(lines, sys.stderr)


def _print_styled(lines: Iterable[Line], file: IO[str]) -> None:
    from convdoctor.output.terminal import new_console, rows_of

    console = new_console(file)
    for line in lines:
        for row in rows_of(console, *styled(line)):
            # With FORCE_COLOR the reader may be a CI runner.
            safe = row.plain if file.isatty() else inert(row.plain)
            console.print(row if safe == row.plain else safe, soft_wrap=True)


def inert(text: str) -> str:
    """Escape CI workflow commands: runners obey `::name::` at the start of a line, and `##[name]` anywhere."""
    return re.sub(r"^(\s*):(?=:)", r"\1\\:", text).replace("##[", "##\\[") if "::" in text or "##" in text else text
