"""The options of every command that reads a store."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from convdoctor.cli.help import CHOOSING, READING
from convdoctor.dialects import DIALECTS
from convdoctor.errors import UsageError
from convdoctor.model.providers import PROVIDERS
from convdoctor.model.records import dig
from convdoctor.options import ExactId, Options
from convdoctor.output.lines import print_lines
from convdoctor.syntax.jsontext import loads, why_invalid

_SHARED: dict[str, tuple[Any, str, str]] = {
    "conversation": (list[str] | None, "ID", "A conversation, by its id or a unique prefix."),
    "conversations_from": (str | None, "FILE", "A file with a whole id on each line, or - for standard input."),
    "match": (str | None, "HOW", "How --conversation matches an id: prefix (the default) or exact."),
    "since": (str | None, "AGE", "Only conversations that changed within this time, such as 24h or 7d."),
    "newest": (bool | None, "", "In place of a STORE: the conversation that runs this, or this project's newest."),
    "host": (str | None, "NAME", "The program that wrote the store. `convdoctor hosts` lists them."),
    "host_version": (str | None, "VERSION", "The version of the host that will resume the conversation."),
    "provider": (str | None, "NAME", f"The provider whose rules apply: {', '.join(PROVIDERS)}."),
    "model": (str | None, "NAME", "The model that the request goes to."),
    "dialect": (
        str | None,
        "NAME",
        f"The API format that the host sends, if it stores another: {', '.join(DIALECTS)}.",
    ),
    "window": (int | None, "N", "The host sends only the last N messages, the new user message among them."),
    "at_rest": (
        str | None,
        "AGE",
        "An open call at the very end counts as killed once it is this old, such as 90s or 2h (default: 15m).",
    ),
    "tools": (Path | None, "FILE", "The tools on offer, as a JSON list in any dialect."),
    "config": (str | None, "FILE", "The configuration, in place of the nearest convdoctor.toml or pyproject.toml."),
    "exclude": (list[str] | None, "PATTERN", "Leave these paths of a folder out, besides the configured ones."),
    "layout": (str | None, "FILE", "A file that describes the store. `convdoctor layout` prints one to start from."),
    "table": (str | None, "NAME", "The table that holds the messages."),
    "column": (
        list[str] | None,
        "FIELD=NAME",
        "The column for a field: role, content, tool_calls, tool_call_id, name, reasoning_content, message (a whole "
        "JSON message), conversation, tenant, author, order, time, model or deleted. Repeat it for each.",
    ),
}


def text_from_standard_input() -> str:
    if is_interactive():
        print("Paste the error, then press Enter and Ctrl-D.", file=sys.stderr)
    raw = sys.stdin.buffer.read()
    return raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace").strip()


def _error_text(given: str | None) -> str | None:
    if given != "-":
        return given
    if sum(word == "-" and before != "--output" for before, word in pairwise(sys.argv)) > 1:
        raise UsageError(
            "--error -", "cannot share standard input with another -", "Give one of them as a file or text."
        )
    if text := text_from_standard_input():
        return text
    raise UsageError("--error -", "standard input is empty", "Pipe or paste the provider's error.")


ErrorText = Annotated[
    str | None,
    typer.Option(
        "--error",
        metavar="TEXT",
        help="The provider's error as pasted, or - for standard input. It leads to the record.",
        callback=_error_text,
    ),
]


class Reading(NamedTuple):
    options: Options
    flags: list[str]
    """The same options as words, for a command that the user is told to run next."""


def reads_stores(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, which it receives as its parameter `reading`."""
    own = inspect.signature(command, eval_str=True).parameters
    takes_many = "stores" in own or "limit" in own
    names = [name for name in _SHARED if takes_many or name not in ("conversations_from", "match", "since", "exclude")]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_option(name, "last" in own))
        for name in names
    ]

    @wraps(command, assigned=("__name__", "__doc__"))
    def with_reading(**arguments: Any) -> None:
        given = {name: value for name in names if (value := arguments.pop(name)) is not None}
        newest, reading = given.pop("newest", False), _reading(given)
        if newest:
            reading = _with_latest(reading, arguments)
        elif arguments.get("store", "") is None and not takes_many:
            raise UsageError("STORE", "is missing", "Name one, or add --last. `convdoctor list` shows the ids.")
        command(reading=reading, **arguments)

    parameters = [*(parameter for name, parameter in own.items() if name != "reading"), *shared]
    with_reading.__dict__["__signature__"] = inspect.Signature(parameters)
    with_reading.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reading


def _option(name: str, last_is_taken: bool) -> Any:
    kind, metavar, text = _SHARED[name]
    panel = (
        CHOOSING if name in ("conversation", "conversations_from", "match", "since", "newest", "exclude") else READING
    )
    if name == "newest":
        flag = "--newest" if last_is_taken else "--last"
        return Annotated[kind, typer.Option(flag, help=text, hidden=last_is_taken, rich_help_panel=panel)]
    return Annotated[kind, typer.Option(_flag(name), metavar=metavar, help=text, rich_help_panel=panel)]


def _with_latest(reading: Reading, arguments: dict[str, Any]) -> Reading:
    """Put the store of the newest conversation among the command's arguments."""
    from convdoctor.reading.latest import latest_here

    if arguments.get("store") or arguments.get("stores") or reading.options.conversation:
        raise UsageError("--last", "cannot be combined with a STORE or --conversation", "Give one of them.")
    store, id = latest_here(reading.options)
    print_lines([[(f"--last is conversation {id}.", "dim")]], sys.stderr)
    arguments.update({"stores": [store]} if "stores" in arguments else {"store": store})
    return Reading(replace(reading.options, conversation=id), [*reading.flags, "--conversation", id])


def ids_from(name: str) -> list[str]:
    """Read a list of ids. An empty list is refused, because choosing no conversation would mean all of them."""
    from convdoctor.stores.view import View

    with View() as view:
        lines = view.file(name).whole().decode("utf-8", "surrogateescape").splitlines()
    ids = [ExactId(line) for line in lines if line.strip()]
    if not ids:
        raise UsageError(name, "lists no conversation", "Give --conversations-from one id on each line.")
    return [*ids]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _reading(given: dict[str, Any]) -> Reading:
    if given.get("conversations_from") == "-":  # a command to paste cannot read that input again
        given["match"] = "exact"
        given["conversation"] = [*given.get("conversation", ()), *ids_from(given.pop("conversations_from"))]
    flags = [
        word
        for name, value in given.items()
        for item in (value if isinstance(value, list) else [value])
        for word in (_flag(name), str(item))
    ]
    if (match := given.pop("match", "prefix")) not in ("prefix", "exact"):
        raise UsageError("--match", f"{match} is not known", "Choose prefix or exact.")
    if match == "exact" and "conversation" in given:
        given["conversation"] = list(map(ExactId, given["conversation"]))
    given["also_exclude"] = given.pop("exclude", ())
    columns = dict(map(_column, given.pop("column", ())))
    tools = _tools(given.pop("tools")) if "tools" in given else None
    if "conversations_from" in given:
        given["conversation"] = [*given.get("conversation", ()), *ids_from(given.pop("conversations_from"))]
    if "since" in given:
        given["since"] = datetime.now(UTC) - timedelta(seconds=min(seconds_in(given["since"], "--since"), 1e10))
    if "at_rest" in given:
        given["at_rest"] = seconds_in(given["at_rest"], "--at-rest")
    return Reading(Options(**given, columns=columns, tools=tools), flags)


def seconds_in(age: str, option: str) -> float:
    """Parse a number with the unit s, m, h, d or w. A bare number is minutes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|h|d|w)?(?:ec|in|our|ay|eek)?(?:ond|ute)?s?", age.strip().lower())
    if not found:
        raise UsageError(option, f"{age} is not an age", "Give a number and a unit, such as 90s, 15m, 24h or 7d.")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}[found[2] or "m"]


def _column(text: str) -> tuple[str, str]:
    field, equals, name = text.partition("=")
    if not (field and equals and name):
        raise UsageError("--column", f"{text} is not of the form FIELD=NAME", "For example: --column content=body")
    return field, name


def _tools(path: Path) -> list[Any]:
    from convdoctor.stores.source import Source

    advice = "Give a JSON list of tools, or a request body that has one."
    source = Source(str(path), str(path))
    try:
        value = loads(source.whole())
    except ValueError as error:
        raise UsageError(str(path), f"is not JSON: {why_invalid(error)}", advice) from None
    finally:
        source.close()
    tools = value if isinstance(value, list) else dig(value, ("tools",)) or dig(value, ("toolConfig", "tools"))
    if not isinstance(tools, list):
        raise UsageError(str(path), "holds no list of tools", advice)
    return tools


def is_interactive() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and (sys.stdout.isatty() or sys.stderr.isatty())


def confirm(question: str) -> None:
    """Ask on a terminal; without one, go ahead. A no means that the job was not done."""
    if not is_interactive():
        return
    try:
        agreed = typer.confirm(question, err=not sys.stdout.isatty())
    except typer.Abort:
        agreed = False
    if not agreed:
        print("Nothing was written.", file=sys.stderr)
        sys.exit(2)


Store = Annotated[
    str | None, typer.Argument(metavar="[STORE]", help="A file, folder, URL or conversation id.", show_default=False)
]
Stores = Annotated[
    list[str] | None,
    typer.Argument(metavar="[STORE]...", help="Files, folders, URLs, conversation ids, or - for standard input."),
]
Prompts = Annotated[bool, typer.Option("--prompts", help="Quote prompts even if the output is not a terminal.")]
NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Read unchanged stores again, and neither use nor write the cache.")
]
