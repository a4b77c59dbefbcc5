"""Reasoning has its text, and is sent only to a model that accepts reasoning as input."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Fix, SetKey
from convdoctor.model.messages import Part
from convdoctor.model.records import dig
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.reasoning import linked
from convdoctor.rules.reasoning.passed_back import SIGNED_KEYS
from convdoctor.rules.reasoning.thinking import removals, thinking_blocks
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts

_CHAT_KEYS = ("reasoning_content", "reasoning", "reasoning_text", *SIGNED_KEYS)


def _blank_blocks(conversation: Conversation) -> list[Part]:
    """Redacted reasoning has no text by design."""
    blank = [block for block in thinking_blocks(conversation) if block.blank and block.name != "redacted_thinking"]
    return [block for block in blank if dig(block.raw, ("reasoningContent", "redactedContent")) is None]


def find_without_text(conversation: Conversation) -> Iterator[Hit]:
    for block in _blank_blocks(conversation):
        if block.content is not None or block.altered or not stored_as_sent(conversation, block):
            continue
        if conversation.dialect == "anthropic" or isinstance(
            dig(block.raw, ("reasoningContent", "reasoningText")), dict
        ):
            yield Hit(block, "this reasoning has no text, not even an empty one", removals(conversation, [block]))


def suspect_without_text(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    for block in _blank_blocks(conversation):
        yield Hit(block, "the provider requires text in this reasoning", removals(conversation, [block]))


def suspect_unsupported(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    problem = "the model does not accept reasoning as input"
    if items := linked.reasoning_items(conversation):
        yield Hit(items[0], problem, linked.removals(conversation, items))
        return
    chunks = [part for part in conversation.parts("opaque") if part.name == "thinking"]  # Mistral's form
    if blocks := [block for block in (*conversation.parts("reasoning"), *chunks) if block.slot]:
        yield Hit(blocks[0], problem, removals(conversation, blocks))
    for message in conversation.messages:
        if keys := [key for key in _CHAT_KEYS if dig(message.extra, (key,))]:
            yield Hit(message, problem, [Fix("delete its reasoning", [SetKey(message, key, REMOVE) for key in keys])])


WITHOUT_TEXT = Rule(
    "reasoning-without-text",
    "A reasoning block has no text.",
    "Bedrock can return reasoning that has only a signature. It is reported to reject that block when it is sent "
    "back with missing or null text. An empty text with a signature is accepted in recorded traffic, so convdoctor "
    "reports that case only if the provider's error names it.",
    "The block is removed. The reply's text and tool calls are kept.",
    find_without_text,
    Verdicts(rejects=("anthropic", "bedrock")),
    errors=(
        r"reasoningtext\.text\S{0,60}(null|required|empty)",
        r"missing required parameter in messages\S{0,60}reasoningtext: text",
        r"reasoningcontent: \w+, must be one of",
        r"thinking blocks? must contain (non-whitespace )?thinking",
        r"thinking\.thinking: (field required|input should be a valid string)",
    ),
    suspect=suspect_without_text,
    needs="reasoning",
)

UNSUPPORTED = Rule(
    "unsupported-reasoning",
    "The history contains reasoning, but the model does not accept reasoning as input.",
    "The conversation began with a reasoning model. Some models on Bedrock and at Mistral are reported to reject "
    "that reasoning when it is sent back. convdoctor needs the provider's error to detect it.",
    "All reasoning is removed. Text and tool calls are kept.",
    verdicts=NEVER,
    errors=(
        r"(cannot|cant|must not) contain reasoning",
        r"reasoning input is not (enabled|supported)",
        r"(does not|doesnt) support (the )?reasoning_? (content|input|blocks?)",
    ),
    suspect=suspect_unsupported,
    removable=False,
)
