"""Every thinking block has a signature that the provider can verify against it and against what precedes it."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.rules.reasoning import linked
from convdoctor.rules.reasoning.passed_back import signature_of, signed_keys, signed_with_placeholder
from convdoctor.rules.reasoning.thinking import (
    is_not_claude,
    is_thinking,
    removals,
    thinking_blocks,
    thinking_in,
    thinking_messages,
)
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts


def find_unsigned(conversation: Conversation) -> Iterator[Hit]:
    verdicts = NEVER if is_not_claude(conversation) else None
    for block in thinking_blocks(conversation):
        if not block.signature:
            yield Hit(block, "this thinking block has no signature", removals(conversation, [block]), verdicts)


def _from_named_block(conversation: Conversation, clue: Clue) -> list[Part]:
    """Return the thinking blocks from the error's position on, or all of them if none is at that position."""
    blocks = thinking_blocks(conversation)
    start = next((i for i, block in enumerate(blocks) if conversation.position(block) == clue.position), 0)
    return blocks[start:]


def suspect_invalid(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if blocks := _from_named_block(conversation, clue):
        message = "the provider cannot verify a thinking signature; this block or a later one came from elsewhere"
        yield Hit(blocks[0], message, removals(conversation, blocks, "from here on" if blocks[1:] else ""))
    elif items := linked.reasoning_items(conversation):
        message = "a gateway turns this reasoning into thinking, whose signature the provider cannot verify"
        yield Hit(items[0], message, linked.removals(conversation, items))
    elif conversation.dialect in ("gemini", "chat"):
        yield from signed_keys(conversation, "the provider cannot verify a signature in stored reasoning")
        parts = (part for message in conversation.messages for part in message.parts)
        if signed := [
            part for part in parts if part.slot and signature_of(part) not in ("", GEMINI_PLACEHOLDER_SIGNATURE)
        ]:
            edits = [signed_with_placeholder(conversation, part) for part in signed]
            fix = Fix(f"put Google's placeholder in place of each thought signature ({len(signed)})", edits)
            yield Hit(signed[0], "the provider cannot verify a thought signature, and does not say which", [fix])


def find_unbound(conversation: Conversation) -> Iterator[Hit]:
    if conversation.edited_from is None or not conversation.target.is_any("binds-thinking"):
        return
    later = conversation.stored_parts[conversation.edited_from :]
    if thinking_blocks(conversation) and (blocks := [part for part in later if is_thinking(part)]):
        why = f"{conversation.model} binds thinking to everything before it, and this repair changes an earlier record"
        yield Hit(blocks[0], why, removals(conversation, blocks, "after the first change"))


def suspect_unbound(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if blocks := _from_named_block(conversation, clue):
        message = "this thinking is bound to what came before it, and the provider says that has changed"
        yield Hit(blocks[0], message, removals(conversation, blocks, "from here on" if blocks[1:] else ""))


def suspect_modified(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if holders := thinking_messages(conversation):
        named = next((holder for holder in holders if conversation.position(holder) == clue.position), holders[-1])
        blocks = thinking_in(named)
        message = "the provider says that the thinking in this reply is not as it was sent"
        yield Hit(blocks[0], message, removals(conversation, blocks, "of this reply"))


UNSIGNED = Rule(
    "unsigned-thinking",
    "A thinking block has no signature.",
    "The stream broke before the signature arrived, or the block came from another model. Anthropic rejects it, also "
    "on Bedrock (public reports). Compatible servers that never sign accept it. Empty text with a signature is normal.",
    "The block is removed. The reply's text and calls stay.",
    find_unsigned,
    Verdicts(rejects=("anthropic",), usually=("anthropic",), otherwise=None),
    errors=(
        r"thinking\.signature: (field required|input should be a valid string)",
        r"thinking\S{0,20}(missing|without|lacks|requires) (an? |its )?(valid )?signature",
        r"reasoningtext\.signature\S{0,30}(required|null|empty)",
    ),
    reported_as=("invalid-thinking-signature",),
    needs="reasoning",
)

PREFIX_CHANGED = Rule(
    "thinking-prefix-changed",
    "Something before a thinking block changed after it was signed.",
    "Claude 5.1 and later tie each thinking block to everything before it, so any earlier edit, a repair among them, "
    "invalidates it and all later ones. That is a 400 by default for accounts created since 31 August 2026 "
    "(Anthropic's documentation). A changed system prompt or tool list has the same effect.",
    "All thinking from the change onward is removed; every repair on these models does that by itself. Text and "
    "calls stay.",
    find_unbound,
    Verdicts(rejects=("binds-thinking",), otherwise=None),
    errors=(r"bound to (a different|another) (conversation|prefix)", r"prefix_mismatch_behaviou?r\S{0,10}drop_block"),
    suspect=suspect_unbound,
    removable=False,
)

INVALID = Rule(
    "invalid-thinking-signature",
    "The provider cannot verify a signature on stored reasoning.",
    "After a switch of provider, account or gateway the history holds signatures that somebody else made. They look "
    "like any other, so only the error shows it. Anthropic and Gemini reject them (public reports). Signatures do not "
    "expire.",
    "For Claude, thinking is removed from the block that the error names onward, or all of it if it names none. For "
    "Gemini, each signature becomes Google's documented placeholder. Behind a gateway, the reasoning items, "
    "reasoning_details or thinking_blocks that carry the signatures are removed. Text and calls stay.",
    verdicts=NEVER,
    errors=(
        r"invalid (signature|data) in (an? |the )?(redacted_)?thinking",
        r"(corrupt(ed)?|invalid) (thought|thinking)_? signature",
        r"(thought|thinking)_? (block )?signature (is |was )?(not valid|invalid|corrupt|verification failed)",
        r"thought_? signature\S{0,60}base64 decoding failed",
        r"signature\S{0,30}thinking block\S{0,20}(invalid|not valid|not be verified)",
    ),
    suspect=suspect_invalid,
    removable=False,
)

MODIFIED = Rule(
    "modified-thinking",
    "The thinking in the latest reply is not as the provider sent it.",
    "The host trimmed, merged or reordered the blocks of a reply. Anthropic checks the latest one and rejects it "
    "(public reports). The original is not in the store, so only the error shows it.",
    "All thinking in that reply is removed. Its text and calls stay.",
    verdicts=NEVER,
    errors=(
        r"thinking blocks?\S{0,60}(cannot|can not|cant|must not|may not) be (modified|changed|altered)",
        r"blocks must remain as they were",
    ),
    suspect=suspect_modified,
    removable=False,
)
