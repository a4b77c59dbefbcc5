"""What the two commands that ask a provider share: their options, and how they show the exchange."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from convdoctor.cli.help import ASKING
from convdoctor.errors import UsageError
from convdoctor.output.lines import Line, print_lines
from convdoctor.support.phrases import count

if TYPE_CHECKING:
    from convdoctor.replaying.access import Access
    from convdoctor.replaying.endpoint import Endpoint
    from convdoctor.replaying.replies import Reply
    from convdoctor.replaying.trial import Trial

BaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The provider's address, with or without /v1, or the endpoint's full path.",
        rich_help_panel=ASKING,
    ),
]
ApiKeyEnv = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The environment variable that holds the key.", rich_help_panel=ASKING),
]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--header", metavar="'NAME: VALUE'", help="An extra header. Repeat it for each.", rich_help_panel=ASKING
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Wait this long for each reply (default: 120).", rich_help_panel=ASKING),
]
MaxRequests = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="The most requests to send, including retries (default: 60).", rich_help_panel=ASKING
    ),
]


def headers_from(texts: list[str] | None) -> dict[str, str]:
    return dict(map(_header, texts or ()))


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon or "=" in name:
        name, colon, value = text.partition("=")
    if not (name and colon):  # the text is not quoted, as it may be a key
        raise UsageError("--header", "is not of the form 'NAME: VALUE'", "For example: --header 'X-Team: garden'")
    return name.strip(), value.strip()


def access_flags(access: Access) -> list[str]:
    """Return the same options as words, for a command to run next.

    What may be a secret is left for the user to fill in.
    """
    from convdoctor.replaying.urls import without_values

    flags = ["--base-url", without_values(access.base_url)] if access.base_url else []
    flags += ["--api-key-env", access.api_key_env] if access.api_key_env else []
    return flags + [word for name in access.headers for word in ("--header", f"{name}: …")]


def show_progress(text: str) -> None:
    print_lines([[(f"  {text}", "dim")]], sys.stderr)


def intent_lines(trials: Sequence[Trial], endpoints: Sequence[Endpoint], searching: bool) -> Iterator[Line]:
    """Say what is about to be sent where, and what that costs at most."""
    for trial, endpoint in zip(trials, endpoints, strict=True):
        conversation, variable = trial.conversation, endpoint.key_variable
        facts = [conversation.dialect, conversation.model or "no model named"]
        facts += [f"key from {variable}"] if variable else []
        size = f"{count(len(conversation.messages), 'message')}, about {count(trial.tokens, 'token')}"
        yield [(conversation.id, "bold"), f": {size}"]
        yield ["Endpoint: ", (str(endpoint), "cyan"), f" ({', '.join(facts)})"]
    if searching and trials:
        budget, tokens = trials[0].tally.limit, max(trial.tokens for trial in trials)
        each = min(budget, max(trial.requests_a_culprit for trial in trials))
        yield [f"Finding one culprit takes up to {count(each, 'request')} and {count(each * tokens, 'input token')}."]
        yield [f"The worst case is {count(budget, 'request')} (--max-requests) and {count(budget * tokens, 'token')}."]


def reply_lines(reply: Reply) -> Iterator[Line]:
    """Show a reply with its whole body."""
    if reply.status is not None:
        style = {"accepted": "bold green", "rejected": "bold red", "inconclusive": "bold yellow"}[reply.outcome]
        yield [(f"HTTP {reply.status}", style), "" if reply.body.strip() else " with an empty body"]
    yield from ([row.removesuffix("\r")] for row in reply.body.rstrip("\r\n").split("\n") if reply.body)
