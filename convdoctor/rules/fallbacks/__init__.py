"""The fallbacks: ways to make a rejected history simpler without reading the error.

Each has a rule, so that events, findings and `explain` can name it. The edits are listed in `passes`, which is
imported only when a fallback is used.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule

_MOST_SUSPECTS = 20
_ONLY_SIMPLER_WORKED = (
    "the provider rejected this conversation as it is stored, and accepted a simpler form of it; "
    "`convdoctor repair --simplify` writes that form"
)


def _still_needed(name: str, conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Find what a fallback would change. A rejection that it cured on the wire counts for as long as that is there."""
    from convdoctor.rules.fallbacks.passes import PASSES

    subjects = (hit.subject for find in PASSES[name] for hit in find(conversation))
    stored = (subject for subject in subjects if isinstance(subject, Part | Message) and subject.locate())
    if clue.position is None:
        chosen = islice(stored, _MOST_SUSPECTS)
    else:
        chosen = islice((subject for subject in stored if conversation.position(subject) == clue.position), 1)
    return (Hit(subject, _ONLY_SIMPLER_WORKED) for subject in chosen)


def _fallback(name: str, kind: str, purpose: str, cure: str) -> Rule:
    explanation = (
        "This is a fallback, and not a known fault. When a provider rejects a history and no rule cures it, "
        "convdoctor simplifies the history step by step until it is accepted. `run`, `proxy` and `repair --replay` "
        "do that by themselves, and `repair --simplify` does it without asking the provider."
    )
    suspect = partial(_still_needed, name)
    summary = f"{kind}: {purpose}."
    return Rule(name, summary, explanation, cure, verdicts=NEVER, suspect=suspect, removable=False, purpose=purpose)


SHAPE = _fallback(
    "fallback-shape",
    "Step 1 of simplifying",
    "every message gets its plainest form",
    "Undefined and null keys are removed, required keys are filled in, content that is only text becomes a string, "
    "arguments become an object, and control characters are escaped. All text is kept.",
)
REASONING = _fallback(
    "fallback-reasoning",
    "Step 2 of simplifying",
    "replayed reasoning, item ids and citations are removed",
    "Thinking blocks, encrypted reasoning and signatures are removed, with the item ids and citations that only "
    "their provider can check. All text is kept.",
)
SYSTEM = _fallback(
    "fallback-system",
    "Step 3 of simplifying",
    "there is one system prompt, at the start",
    "The leading system and developer messages are joined. Later ones become labelled user messages, in place.",
)
CALLS = _fallback(
    "fallback-calls",
    "Step 4 of simplifying",
    "each turn has one tool call, with a plain id and its result right after it",
    "Parallel calls are split, missing results get a stand-in, and ids become nine letters and digits. Text and "
    "attachments that share a turn with results move to a user message after it.",
)
TURNS = _fallback(
    "fallback-turns",
    "Step 5 of simplifying",
    "the user and the assistant take turns",
    "A short turn is put between two messages of the same side, and the history starts with the user.",
)
OLD_TOOLS = _fallback(
    "fallback-old-tools",
    "Step 6 of simplifying",
    "earlier tool exchanges become text",
    "The calls and results before the last user message become quoted text. Output is fenced and labelled.",
)
ALL_TEXT = _fallback(
    "fallback-all-text",
    "Step 7 of simplifying",
    "all tool exchanges become text",
    "The remaining calls and results become quoted text. The model can still make new calls.",
)
NO_SYSTEM = _fallback(
    "fallback-no-system",
    "Step 8 of simplifying",
    "there is no system prompt",
    "The text of the system prompt is put at the start of the first user message, and cache markers are removed.",
)
ATTACHMENTS = _fallback(
    "fallback-attachments",
    "A choice in simplifying",
    "attachments are replaced with notes",
    "Each attachment is replaced with a note, so the model no longer sees it. A text file is written out instead. On "
    "the wire, what the user has just attached is never replaced.",
)
ENDING = _fallback(
    "fallback-ending",
    "A choice in simplifying",
    "the request ends with a user turn",
    "A short user turn is added after a last assistant turn. The model then writes a new reply instead of continuing "
    "that one, so each step is tried without this first.",
)
TOKENS = _fallback(
    "fallback-tokens",
    "A choice in simplifying",
    "a chat template's tokens are broken up wherever they occur",
    "Spaces are put into tokens such as `<|im_end|>`, also in what the user and the tools wrote. The model then sees "
    "that text slightly changed, so each step is tried without this first.",
)
TEXT_FILES = _fallback(
    "fallback-text-files",
    "A choice in simplifying",
    "text files are written out in their messages",
    "An attached file that is UTF-8 text becomes labelled text. The model can still read it, but cannot cite it as a "
    "document, so each step is tried without this first.",
)

STEPS = (SHAPE, REASONING, SYSTEM, CALLS, TURNS, OLD_TOOLS, ALL_TEXT, NO_SYSTEM)
"""Each step includes those before it."""
ALTERATIONS = (TEXT_FILES, ENDING, TOKENS)
"""These lose nothing, but change what the model is asked. They are made after the steps, and only if those fail."""
RULES = (*STEPS, *ALTERATIONS, ATTACHMENTS)
NAMES = frozenset(rule.name for rule in RULES)
DRASTIC = frozenset(rule.name for rule in (OLD_TOOLS, ALL_TEXT, NO_SYSTEM, *ALTERATIONS))
"""These keep all text, but the model may well answer differently after them."""


def highest_step(names: Collection[str]) -> int:
    """Return the number of the last step that is among these rules' names, or 0."""
    return max((number for number, rule in enumerate(STEPS, 1) if rule.name in names), default=0)
