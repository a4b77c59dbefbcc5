import sys
from typing import Annotated, Literal

import typer

from convdoctor.output.json_format import as_json
from convdoctor.output.lines import print_lines
from convdoctor.reading.choices import no_such_rule
from convdoctor.rules import all_rules, rules_by_name


def command(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A rule to explain.")] = None,
    format: Annotated[Literal["text", "json"], typer.Option(help="How to print them.")] = "text",
) -> None:
    """List the rules that conversations are checked against, or explain one.

    \b
    Examples:
      convdoctor rules
      convdoctor rules orphan-tool-result
    """
    if name is not None and name not in rules_by_name():
        raise no_such_rule(name, written="")
    rules = [rules_by_name()[name]] if name else all_rules()
    if format == "json":
        fields = ("name", "summary", "explanation", "cure")
        described = [{field: getattr(rule, field) for field in fields} for rule in rules]
        sys.stdout.write(as_json(described[0] if name else described))
        return
    print_lines(line for rule in rules for line in ([(rule.name, "bold")], [f"    {rule.summary}"]))
    if name:
        print_lines([[], [("Cause: ", "bold"), rules[0].explanation], [], [("Cure: ", "bold"), rules[0].cure]])
