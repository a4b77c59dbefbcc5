import sys
from typing import Annotated, Literal

import typer

from convdoctor.output.json_format import as_json
from convdoctor.output.lines import print_lines
from convdoctor.rules import RULES


def command(format: Annotated[Literal["text", "json"], typer.Option(help="How to print them.")] = "text") -> None:
    """List the rules that conversations are checked against.

    \b
    Examples:
      convdoctor rules
      convdoctor explain orphan-tool-result
    """
    if format == "json":
        fields = ("name", "summary", "explanation", "cure")
        sys.stdout.write(as_json([{field: getattr(rule, field) for field in fields} for rule in RULES]))
    else:
        print_lines(line for rule in RULES for line in ([(rule.name, "bold")], [f"    {rule.summary}"]))
