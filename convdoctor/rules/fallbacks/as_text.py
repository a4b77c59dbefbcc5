"""Turning what a provider may not know into text: unknown blocks in step 1, and tool exchanges in steps 6 and 7."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.dialects.known_types import PASSED_ON
from convdoctor.dialects.variants import dialect_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Edit, Fix, Insert
from convdoctor.model.losses import loss_in_key
from convdoctor.model.messages import Part
from convdoctor.model.provider_state import is_item_reference
from convdoctor.rules.content.blocks import readable
from convdoctor.rules.fixes import call_named, flattening, quoted, stored_as_sent
from convdoctor.rules.pairing.server_pairs import server_pairs, server_parts_as_text
from convdoctor.rules.rule import Hit

_SETTINGS = frozenset({
    "cachePoint", "tool_addition", "tool_removal", "toolAddition", "toolRemoval", "additional_tools",
    "configuration_update", "compaction_trigger", "reasoning_deadline", "current_time_reminder", "container_upload",
})  # fmt: skip
"""Blocks and items that configure the provider. As text they would mean nothing."""


def unknown_blocks(conversation: Conversation) -> Iterator[Hit]:
    known = PASSED_ON.get(conversation.dialect, frozenset()) | dialect_of(conversation).own_names
    for part in conversation.parts("opaque"):
        is_bedrock_json = conversation.dialect == "bedrock" and part.name == "json"
        if part.name not in known and part.name != "refusal" and not is_bedrock_json:
            yield from _opaque_as_text(conversation, part)


def old_exchanges(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    asked = (index for index in reversed(range(len(messages))) if _is_question(conversation, index))
    return _exchanges_before(conversation, next(asked, 0))


def _is_question(conversation: Conversation, index: int) -> bool:
    message = conversation.messages[index]
    return message.role == "user" and any(part.kind != "result" for part in message.parts)


def all_exchanges(conversation: Conversation) -> Iterator[Hit]:
    return _exchanges_before(conversation, len(conversation.messages))


def _exchanges_before(conversation: Conversation, end: int) -> Iterator[Hit]:
    def is_early(part: Part) -> bool:
        return (conversation.position(part) or 0) < end

    pairing = conversation.pairing
    for exchange in pairing.exchanges:
        is_waiting = exchange.open and not all(call in pairing.result_of for call in exchange.calls)
        if exchange.first < end and not is_waiting:
            first = exchange.calls[0]
            yield Hit(first, f"{call_named(first)} is a tool exchange", [flattening(conversation, exchange.calls)])
    for call, result in server_pairs(conversation).result_of.items():
        if is_early(call):
            yield Hit(call, f"the server {call_named(call)} is a tool exchange", server_parts_as_text(call, result))
    for part in filter(is_early, conversation.parts("opaque")):
        if part.name not in _SETTINGS and part in conversation.message_of(part).parts:
            yield from _opaque_as_text(conversation, part)


def _opaque_as_text(conversation: Conversation, part: Part) -> Iterator[Hit]:
    """Reasoning and attachments have steps of their own, and a reference has no content to write."""
    message = conversation.message_of(part)
    if loss_in_key(part.name) in ("reasoning", "attachment") or is_item_reference(message):
        return
    if not stored_as_sent(conversation, part):
        return
    text = readable(part)
    edits: list[Edit]
    if not text:
        edits = [Drop(part)]
    elif part.path:
        edits = [AsText(part, text)]
    else:
        # A whole item is what the model did, unless it is the output of a tool, which must not read as the model's.
        role = "user" if part.name.endswith("_output") else "assistant"
        edits = [Insert(message, role, [text]), Drop(message)]
    yield Hit(part, f"this is a block of the type {quoted(part.name)}", [Fix("turn it into text", edits)])
