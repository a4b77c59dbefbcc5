"""No single string is longer than the provider's schema allows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.rules import ceilings
from convdoctor.rules.ceilings import ceiling, quoted_number
from convdoctor.rules.fixes import flattening
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts
from convdoctor.rules.size.shortening import shortening

KEPT = 100_000
"""The number of characters to keep. A string cut only to the schema's limit would still overflow every context."""

_NAMES = {"call": "this call's arguments have", "result": "this tool output has", "text": "this text has"}


def _longer_than(
    conversation: Conversation, parts: Iterable[Part], limit: int, verdicts: Verdicts | None = None
) -> Iterator[Hit]:
    return (_hit(conversation, part, limit, verdicts) for part in parts if part.size > limit)


def _hit(conversation: Conversation, part: Part, limit: int, verdicts: Verdicts | None) -> Hit:
    length = min(limit, KEPT)
    description = f"replace its middle with a marker, leaving at most {length:,} characters"
    fixes = [Fix(description, lambda: [shortening(part, length)])]
    if part.kind == "call":  # text may be longer than arguments, so this can keep them whole
        fixes.append(flattening(conversation, [part]))
    message = f"{_NAMES[part.kind]} {part.size:,} characters, and the limit is {limit:,}"
    return Hit(part, message, fixes, verdicts)


def _texts_and_results(conversation: Conversation) -> list[Part]:
    return [*conversation.parts("result"), *conversation.parts("text")]


def find(conversation: Conversation) -> Iterator[Hit]:
    if limit := ceiling(ceilings.STRING_LENGTH, conversation.target):
        yield from _longer_than(conversation, _texts_and_results(conversation), limit.value, limit.verdicts)
    if limit := ceiling(ceilings.ARGUMENTS_LENGTH, conversation.target) or limit:
        yield from _longer_than(conversation, conversation.parts("call"), limit.value, limit.verdicts)


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if limit := quoted_number(clue, r"max(imum)? length (of )?#", r"at most # char"):
        parts = conversation.parts("call") if "arguments" in clue.text else _texts_and_results(conversation)
        yield from _longer_than(conversation, parts, limit)


TOO_LONG = Rule(
    "string-too-long",
    "One text, tool output or set of arguments is longer than the provider allows.",
    "A tool printed a huge file or log. According to its error messages in public reports, OpenAI allows 10,485,760 "
    "characters in one string. Its Responses API allows 1,048,576 in a call's arguments.",
    f"The middle of the text is replaced with a visible marker, leaving {KEPT:,} characters. The record keeps its id, "
    "and arguments remain valid JSON. The whole text is kept in the quarantine.",
    find,
    errors=(
        r"(content|output|arguments|text)(\[\d+\])?:? string too long",
        r"(content|output|arguments|text):? string should have at most \d{4,}",
        r"string (with|of) max(imum)? length (of )?\d{5,}",
    ),
    suspect=suspect,
    exact_suspect=True,
    quotes_limit=True,
)
