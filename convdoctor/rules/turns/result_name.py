"""For Gemini, a tool result has the name of the function that was called."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Set
from convdoctor.rules.fixes import call_named, flattening, quoted
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

_WRONG_NAME = Verdicts(rejects=("gemini3",), otherwise=None)
"""Gemini 2.0 and 2.5 accept any name in recorded traffic."""


def _mismatches(conversation: Conversation) -> Iterator[Hit]:
    for call, result in conversation.pairing.result_of.items():
        if result.name != call.name and call.name and result.slot:
            problem = f"is named {quoted(result.name)}" if result.name else "has no name"
            fix = Fix("give it the call's name", [Set(result, "name", call.name)])
            fixes, verdicts = [fix, flattening(conversation, [call])], _WRONG_NAME if result.name else None
            yield Hit(result, f"the result of {call_named(call)} {problem}", fixes, verdicts)


def find(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect == "gemini":
        yield from _mismatches(conversation)


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """A gateway to Gemini takes the name from the tool message, where Chat itself needs none."""
    if conversation.dialect == "chat":
        yield from _mismatches(conversation)


RULE = Rule(
    "tool-result-name-mismatch",
    "A tool result does not have the name of the function that was called.",
    "Gemini matches results to calls by name. It is reported to reject an empty name, and Gemini 3 also rejects a "
    "wrong one, often with only INVALID_ARGUMENT as the error. Histories that were converted from another API format "
    "often lack the names.",
    "The result gets the call's name.",
    find,
    Verdicts(usually=("gemini",), otherwise=None),
    errors=(
        r"function_?response\.name\S{0,30} (cannot be empty|required|must not be empty)",
        r"function_?response name\S{0,60} (does not|must) match",
        r"^\W*name cannot be empty",
    ),
    suspect=suspect,
)
