"""Wrapping and colouring text through rich. Only `Text` objects reach it, so nothing is read as markup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO

from rich.console import Console
from rich.text import Text


def new_console(file: IO[str] | None = None) -> Console:
    return Console(file=file, highlight=False, markup=False, emoji=False)


def rows_of(console: Console, spans: Sequence[tuple[str, str]], may_wrap: bool) -> list[Text]:
    """Wrap a line of (text, style) pairs to the console's width, with its continuations indented beneath its text."""
    text = Text.assemble(*spans)
    if text.cell_len <= console.width or not may_wrap:
        return [text]
    indent = min(len(text.plain) - len(text.plain.lstrip(" +-│")), console.width // 2)
    rows = text[indent:].wrap(console, console.width - indent, overflow="fold")
    for row in rows:
        row.rstrip()
    return [(text[:indent] if number == 0 else Text(" " * indent)) + row for number, row in enumerate(rows)]
