"""Writes the man pages beside this file from the commands and the rules: `python man/generate.py`."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from convdoctor.cli.app import build_app
from convdoctor.rules import all_rules
from convdoctor.version import __version__

DATE = "2026-12-29"

ENVIRONMENT = {
    "XDG_CACHE_HOME": "Verdicts of sound stores are cached in convdoctor under it (~/.cache).",
    "XDG_STATE_HOME": "Backups, journals and quarantines are kept in convdoctor/runs under it (~/.local/state).",
    "NO_COLOR": "Turns colour off.",
    "CONVDOCTOR_DEBUG": "Shows the traceback of an internal error.",
}


def escaped(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")
    text = re.sub(r"[^\x00-\x7f]", lambda found: f"\\[u{ord(found[0]):04X}]", text)
    return f"\\&{text}" if text.startswith(".") else text


def prose(text: str) -> Iterator[str]:
    """A sentence begins a line, as roff wants it."""
    for sentence in re.split(r"(?<=[.?!]) +(?=[A-Z`])", " ".join(text.split())):
        yield from map(escaped, textwrap.wrap(sentence, 56, break_long_words=False, break_on_hyphens=False))


def item(tag: str, text: str) -> Iterator[str]:
    yield from (".TP", f"\\fB{escaped(tag)}\\fR", *prose(text))


def heading(name: str, section: int, summary: str) -> Iterator[str]:
    yield f'.TH {name.upper()} {section} {DATE} "convdoctor {__version__}"'
    yield from (".SH NAME", f"{escaped(name)} \\-", *prose(summary[0].lower() + summary[1:].rstrip(".")))


def parameters(command: Any) -> Iterator[str]:
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            yield from item(parameter.metavar, parameter.help or "")
            continue
        choices = "|".join(getattr(parameter.type, "choices", ()))
        value = "" if parameter.is_flag else f" {parameter.metavar or choices or 'VALUE'}"
        yield from item(", ".join([*parameter.opts, *parameter.secondary_opts]) + value, parameter.help or "")


def command_page(words: str, command: Any, commands: dict[str, Any]) -> Iterator[str]:
    paragraphs = inspect.cleandoc(command.help).split("\n\n")
    arguments = ["[COMMAND]"] if commands else [p.metavar for p in command.params if p.param_type_name == "argument"]
    yield from heading(words.replace(" ", "-"), 1, summary_of(command))
    yield from (".SH SYNOPSIS", f".B {words}", escaped(" ".join(["[OPTIONS]", *arguments])), ".SH DESCRIPTION")
    for number, paragraph in enumerate(p for p in paragraphs if not p.startswith("\b")):
        yield from ([".PP"] if number else [])
        yield from prose(paragraph)
    if commands:
        yield ".SH COMMANDS"
        yield from (line for name, sub in commands.items() for line in item(name, summary_of(sub)))
    yield from (".SH OPTIONS", *parameters(command))
    for paragraph in (p for p in paragraphs if p.startswith("\b")):
        title, *lines = paragraph.strip("\b\n").split("\n")
        yield from (f".SH {title.rstrip(':').upper()}", ".nf", *(escaped(line.strip()) for line in lines), ".fi")
    if commands:
        yield ".SH ENVIRONMENT"
        yield from (line for name, text in ENVIRONMENT.items() for line in item(name, text))
    related = [f"convdoctor-{name} (1)," for name in commands] or ["convdoctor (1),"]
    yield from (".SH SEE ALSO", *(f".BR {escaped(page)}" for page in [*related, "convdoctor-rules (7)"]))


def summary_of(command: Any) -> str:
    return " ".join(inspect.cleandoc(command.help).split("\n\n")[0].split()).split(". ")[0].rstrip(".") + "."


def rules_page() -> Iterator[str]:
    yield from heading("convdoctor-rules", 7, "The faults that convdoctor knows")
    yield ".SH DESCRIPTION"
    yield from prose(
        "An error means that the next request is rejected, or that the host cannot load the conversation. "
        "A warning means that the host works around the damage, or that only some providers reject it. "
        "A note is never a failure. No hosted provider was called to establish these rules: unless a rule says "
        "that something was run, it rests on public reports, recorded traffic and documentation."
    )
    yield ".SH RULES"
    for rule in all_rules():
        yield from (f".SS {escaped(rule.name)}", *prose(rule.summary), ".PP", *prose(rule.explanation))
        yield from (".PP", ".B Cure:", *prose(rule.cure))
    yield from (".SH SEE ALSO", ".BR convdoctor (1),", ".BR convdoctor\\-explain (1)")


def pages() -> dict[str, str]:
    program: Any = typer.main.get_command(build_app())
    lines = {"convdoctor.1": command_page("convdoctor", program, program.commands)}
    lines |= {f"convdoctor-{n}.1": command_page(f"convdoctor {n}", c, {}) for n, c in program.commands.items()}
    lines["convdoctor-rules.7"] = rules_page()
    return {name: "\n".join(page) + "\n" for name, page in lines.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / f"man{name[-1]}" / name).write_text(text, encoding="ascii", newline="\n")
