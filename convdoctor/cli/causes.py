"""What is known about the cause of a provider's error, for the commands that look for its conversation."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.output.lines import Line
from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.size.context import CONTEXT


def cause_lines(error: str) -> Iterator[Line]:
    """Yield nothing for an error that is not recognised."""
    clue = read_error(error)
    if clue.history is False:
        from convdoctor.rules.provider_errors.causes import advice_for

        yield [("The history is not at fault.", "bold"), f" The error is about {clue.cause}."]
        yield [advice_for(clue.cause)]
    elif rule := rules_by_name().get(clue.rule or ""):
        yield [("The error means: ", "bold"), rule.summary]
        yield [("Cause: ", "bold"), rule.explanation]
        if rule is CONTEXT:
            yield ["Have the agent compact the conversation. Most have a command for that, such as /compact."]
