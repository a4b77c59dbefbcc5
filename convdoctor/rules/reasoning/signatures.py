"""Every thinking block has a signature that the provider can verify against it and against what precedes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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


def _from_named_block(conversation: Conversation, clue: Clue) -> Sequence[Part]:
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
            fix = Fix(f"replace each thought signature ({len(signed)}) with Google's placeholder", edits)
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
        message = "this thinking depends on the earlier messages, and the provider says that they have changed"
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
    "The stream was interrupted before the signature arrived, or the block came from another model. Anthropic is "
    "reported to reject it, also on Bedrock. Compatible servers that never sign thinking accept it. Empty text with "
    "a signature is normal.",
    "The block is removed. The reply's text and tool calls are kept.",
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
    "In Claude 5.1 and later, a thinking block's signature covers everything before it. Any earlier edit, including "
    "a repair, therefore invalidates that block and all later ones. According to Anthropic's documentation, this "
    "gives a 400 by default for accounts created since 31 August 2026. Changing the system prompt or the list of "
    "tools has the same effect.",
    "All thinking after the change is removed. For these models, every repair does that automatically. Text and tool "
    "calls are kept.",
    find_unbound,
    Verdicts(rejects=("binds-thinking",), otherwise=None),
    errors=(r"bound to (a different|another) (conversation|prefix)", r"prefix_mismatch_behaviou?r\S{0,10}drop_block"),
    suspect=suspect_unbound,
    removable=False,
)

INVALID = Rule(
    "invalid-thinking-signature",
    "The provider cannot verify a signature on stored reasoning.",
    "After a switch of provider, account or gateway, the history contains signatures that another service made. "
    "Anthropic and Gemini are reported to reject them. They look like valid signatures, so convdoctor needs the "
    "provider's error to detect them. Signatures do not expire.",
    "For Claude, the thinking block that the error names and all later ones are removed. If the error names no "
    "block, all thinking is removed. For Gemini, each signature is replaced with Google's documented placeholder. "
    "Behind a gateway, the reasoning items, reasoning_details or thinking_blocks that carry the signatures are "
    "removed. Text and tool calls are kept.",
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
    "The thinking in the latest reply differs from what the provider sent.",
    "The host trimmed, merged or reordered the blocks of a reply. Anthropic checks the latest reply, and is reported "
    "to reject a changed one. The original is not in the store, so convdoctor needs the provider's error to detect "
    "it.",
    "All thinking in that reply is removed. Its text and tool calls are kept.",
    verdicts=NEVER,
    errors=(
        r"thinking blocks?\S{0,60}(cannot|can not|cant|must not|may not) be (modified|changed|altered)",
        r"blocks must remain as they were",
    ),
    suspect=suspect_modified,
    removable=False,
)
