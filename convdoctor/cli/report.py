import json
import platform
import re
import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from convdoctor.cli.shared_options import ErrorText, Reading, Store, reads_stores
from convdoctor.model.conversation import Conversation
from convdoctor.output.lines import command_line
from convdoctor.reading.conversations import one_conversation
from convdoctor.reproducing import Reproduction, reproduce
from convdoctor.stores.view import View
from convdoctor.version import __version__


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    format: Annotated[
        Literal["json", "markdown"], typer.Option(help="The request alone, or wrapped for an issue.")
    ] = "json",
    error: ErrorText = None,
) -> None:
    """Print an anonymised request for a bug report.

    The request is small, and has the same fault as the conversation. It keeps the roles, the block types and the form
    of the ids. Text, names, arguments and media are replaced with placeholders. Nothing is sent anywhere.

    \b
    Examples:
      convdoctor report session.jsonl > request.json
      convdoctor report --last --format markdown
    """
    assert store
    with View() as view:
        chosen, conversation = one_conversation(view, store, replace(reading.options, error=error))
        made = reproduce(chosen.host, conversation)
    # Escaped to ASCII, since a lone surrogate may be the fault.
    request = json.dumps(made.body, indent=2)
    if format == "markdown":
        print(_markdown(made, request, chosen.host.name, conversation))
        return
    print(request)
    if made.flags or made.not_shown or not made.errors:
        print(*_remarks(made), sep="\n", file=sys.stderr)


def _remarks(made: Reproduction) -> list[str]:
    scan = command_line(["convdoctor", "scan", *made.flags, "request.json"])
    remarks = [f"This request does not show: {', '.join(made.not_shown)}."] if made.not_shown else []
    if made.errors:
        return [*remarks, f"To see its errors: {scan}"]
    return [*remarks, "No rule finds a fault in it. It has the shape of the conversation's last messages."]


def _markdown(made: Reproduction, request: str, host: str, conversation: Conversation) -> str:
    version = re.match(r"\d{1,4}(\.\d{1,4}){0,3}", conversation.about.host_version or "")
    facts = {
        "Host": f"{host} {version[0] if version else ''}".rstrip(),
        "Provider": f"{conversation.target.provider or 'unknown'} ({conversation.dialect} dialect)",
        "Model": made.model or "not stored",
        "Rules": ", ".join(sorted({*made.errors, *made.not_shown})) or "none",
        "Checked by": f"convdoctor {__version__} on {platform.system()}",
    }
    sections = ["\n".join(f"- **{name}:** {value}" for name, value in facts.items())]
    if made.provider_error:
        sections += ["The provider's error, without what it quotes:", _fenced(made.provider_error, "text")]
    sections += ["A request with the same shape, and none of the content:", _fenced(request, "json")]
    return "\n\n".join([*sections, _fenced("\n".join(_remarks(made)), "text")])


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    printable = "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
    return f"{fence}{language}\n{printable}\n{fence}"
