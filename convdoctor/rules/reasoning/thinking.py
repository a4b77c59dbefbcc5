"""Finding and removing Claude's thinking blocks."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Edit, Fix
from convdoctor.model.messages import Message, Part
from convdoctor.rules.remembering import once_per_conversation

NO_REASONING = "[The reasoning for this step was removed.]"


def is_thinking(part: Part) -> bool:
    """Tell whether Claude is sent this part as thinking. Reasoning in a format without signatures is not sent."""
    if part.kind != "reasoning":
        return False
    return part.name == "redacted_thinking" or ("content" in part.fields and "signature" in part.fields)


@once_per_conversation
def thinking_blocks(conversation: Conversation) -> Sequence[Part]:
    if conversation.dialect not in ("anthropic", "bedrock"):
        return []
    return [part for part in conversation.parts("reasoning") if is_thinking(part)]


@once_per_conversation
def thinking_messages(conversation: Conversation) -> Sequence[Message]:
    blocks = set(thinking_blocks(conversation))
    messages = conversation.messages if blocks else ()
    return [message for message in messages if message.role == "assistant" and not blocks.isdisjoint(message.parts)]


def thinking_in(message: Message) -> list[Part]:
    return [part for part in message.parts if is_thinking(part)]


def removals(conversation: Conversation, blocks: Sequence[Part], which: str = "") -> list[Fix]:
    """Return fixes that remove the blocks. A reply left empty is removed too, or gets a note if it cannot be."""
    what = "the thinking block" if len(blocks) == 1 else f"the {len(blocks)} thinking blocks"
    description, stored = f"remove {what} {which}".rstrip(), [block for block in blocks if block.slot]
    gone = set(stored)
    holders = dict.fromkeys(
        conversation.message_of(block) for block in stored if conversation.position(block) is not None
    )
    noted = {message.parts[0] for message in holders if gone.issuperset(message.parts)}
    in_place: list[Edit] = [AsText(block, NO_REASONING) if block in noted else Drop(block) for block in stored]
    fallback = [Fix(f"{description}, and leave a note", in_place)] if noted else []
    return [Fix(description, [Drop(block) for block in stored]), *fallback]


def is_not_claude(conversation: Conversation) -> bool:
    """Tell whether another model is served in Anthropic's dialect. Such servers have their own rules about thinking."""
    target = conversation.target
    return not target.is_any("anthropic", "claude") and bool(target.model or target.provider)


def final_turn(conversation: Conversation) -> list[Message]:
    """Return the assistant's messages since the user last spoke. Tool results do not end a turn."""
    turn = []
    for message in reversed(conversation.messages):
        if message.role == "user" and not message.of("result"):
            break
        if message.role == "assistant":
            turn.append(message)
    return turn[::-1]
