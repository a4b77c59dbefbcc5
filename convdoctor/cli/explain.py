import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from convdoctor.checking.loss_policy import LossPolicy, Withheld
from convdoctor.cli.causes import cause_lines
from convdoctor.cli.shared_options import text_from_standard_input
from convdoctor.errors import UsageError
from convdoctor.output.json_format import as_json
from convdoctor.output.lines import COMMAND, Line, command_line, print_lines
from convdoctor.rules import all_rules, rules_by_name
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.provider_errors.causes import advice_for
from convdoctor.rules.rule import Clue, Rule
from convdoctor.rules.size.filtered import is_refusal
from convdoctor.support.masking import masked

_FIND_IT = "To find the conversation and the record (add a file or database if it is not from a coding agent):"
_LONGEST_REPEATED = 2000
"""A longer error is not repeated in the command that is offered."""


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="TEXT", help="An error as pasted, a rule's name, or - for standard input.")
    ],
    format: Annotated[Literal["text", "json"], typer.Option(help="How to print the answer.")] = "text",
) -> None:
    """Explain a provider's error or a rule.

    For an error, it prints the likely cause and how to cure it. The text may be wrapped, escaped or truncated. No
    store is read, and nothing is sent anywhere.

    \b
    Examples:
      convdoctor explain 'messages.3: tool_use ids were found without tool_result blocks'
      convdoctor explain orphan-tool-result
      convdoctor explain - < error.log
    """
    text = (text_from_standard_input() if words == ["-"] else " ".join(words)).strip()
    if not text:
        raise UsageError("TEXT", "is empty", "Give the provider's error, or a rule's name.")
    clue = Clue("", text, True) if text in rules_by_name() else read_error(text)
    if format == "json":
        sys.stdout.write(as_json(_as_object(clue)))
    else:
        print_lines(_lines(clue))


def _alike(clue: Clue) -> list[Rule]:
    """Return the other faults that providers report in the same words."""
    return [rule for rule in all_rules() if clue.text and clue.rule in rule.reported_as]


def _as_object(clue: Clue) -> dict[str, Any]:
    rule = rules_by_name().get(clue.rule or "") if clue.history else None
    return {
        "rule": clue.rule,
        "history": clue.history,
        "position": clue.position,
        "block": clue.block,
        "field": clue.field or None,
        "guess": bool(clue.history and not clue.rule),
        "refusal": is_refusal(clue.text),
        "ids": list(clue.ids),
        "cause": rule.summary if rule else clue.cause or None,
        "explanation": rule.explanation if rule else None,
        "cure": rule.cure if rule else advice_for(clue.cause) if clue.cause else None,
        "also": [other.name for other in _alike(clue)],
    }


def _lines(clue: Clue) -> Iterator[Line]:
    if clue.history is False:
        yield from cause_lines(clue.text)
    elif clue.rule:
        yield from _rule_lines(rules_by_name()[clue.rule], clue)
    else:
        yield from _unknown_lines(clue)


def _rule_lines(rule: Rule, clue: Clue) -> Iterator[Line]:
    yield [(rule.name, "bold"), f": {rule.summary}"]
    if is_refusal(clue.text):
        yield ["  This is a refusal: the provider took the request, often with status 200, and declined to answer."]
    yield from _place_lines(clue)
    for heading, text in (("Cause: ", rule.explanation), ("Cure: ", rule.cure)):
        yield []
        yield [(heading, "bold"), text]
    if alike := _alike(clue):
        yield []
        yield [f"The same error is given for {', '.join(rule.name for rule in alike)}. A scan tells which."]
    if clue.text:
        yield from ([], [_FIND_IT])
        yield ["  ", (_scan_command(clue), COMMAND)]


def _scan_command(clue: Clue) -> str:
    return command_line(["convdoctor", "scan", "--error", masked(" ".join(clue.text.split()))[:_LONGEST_REPEATED]])


def _place_lines(clue: Clue) -> Iterator[Line]:
    if clue.position is not None:
        block = "" if clue.block is None else f", block {clue.block}"
        yield [
            f"  At message {clue.position}{block} of the request, counted from 0. The store may number it differently."
        ]
    if clue.ids:
        yield [f"  It quotes {', '.join(clue.ids)}."]


def _unknown_lines(clue: Clue) -> Iterator[Line]:
    from difflib import get_close_matches

    if nearest := get_close_matches(clue.text[:80], rules_by_name(), 1, 0.7):
        yield [f"This is not recognised, as an error or as a rule. Did you mean {nearest[0]}?"]
        return
    if clue.history:
        yield [("No rule knows this error.", "bold"), " It points into the history, so the place is a guess."]
    else:
        yield [("This error is not recognised.", "bold")]
    if doubt := LossPolicy().after(clue).doubt:
        kind = "the conversation is too long" if doubt is Withheld.MAYBE_OVERFLOW else "the content was refused"
        yield [f"Its words may mean that {kind}, so no fallback removes an attachment after it."]
    yield from _place_lines(clue)
    if clue.field:
        yield [f"  It names the field {clue.field}."]
    if re.search(r"(?<!\d)40[13](?!\d)", clue.text):
        yield ["A 401 or 403 is usually about the key, but a filter or a stale id in the history can cause one too."]
    yield ["If a new conversation fails too, the history is not at fault."]
    yield ["With an API key, `convdoctor replay --bisect` has the provider point out the record."]
    yield from ([], [_FIND_IT])
    yield ["  ", (_scan_command(clue), COMMAND)]
