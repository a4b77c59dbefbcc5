"""Step 2: nothing is replayed that only the provider which wrote it can check."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Drop, Edit, Fix, Set, SetKey
from convdoctor.model.losses import loss_in_key
from convdoctor.model.messages import Message, Part
from convdoctor.model.provider_state import is_item_reference
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import dig
from convdoctor.rules.fixes import every_part, quoted
from convdoctor.rules.reasoning import linked
from convdoctor.rules.reasoning.passed_back import NOT_RECORDED, signature_of, signed_with_placeholder
from convdoctor.rules.reasoning.thinking import NO_REASONING
from convdoctor.rules.rule import Hit

_CITATIONS = ("citations", "annotations", "logprobs")


def blocks(conversation: Conversation) -> Iterator[Hit]:
    problem = "this is the model's replayed reasoning"
    for message in conversation.messages:
        if _is_reasoning_item(conversation, message):
            yield Hit(message, problem, linked.removals(conversation, [message]))
        elif parts := [part for part in message.parts if part.slot and _is_reasoning(part)]:
            # A store whose records cannot be deleted gets a note in place of a reply that was only reasoning.
            with_note: list[Edit] = [AsText(parts[0], NO_REASONING), *map(Drop, parts[1:])]
            fixes = [Fix("remove it", list(map(Drop, parts))), Fix("replace it with a note", with_note)]
            yield Hit(parts[0], problem, fixes)


def _is_reasoning_item(conversation: Conversation, message: Message) -> bool:
    if conversation.dialect != "responses" or not message.slots:
        return False
    is_reference = is_item_reference(message) and str(linked.key_of(message, "id")).startswith("rs_")
    return is_reference or linked.is_reasoning(message)


def _is_reasoning(part: Part) -> bool:
    return part.kind == "reasoning" or (part.kind == "opaque" and loss_in_key(part.name) == "reasoning")


def keys_and_signatures(conversation: Conversation) -> Iterator[Hit]:
    """Find reasoning outside blocks. Placeholders stay, because a rule has put them there for this provider."""
    for message in conversation.messages:
        if message.role != "other" and dig(message.extra, ("reasoning_content",)) != NOT_RECORDED:
            yield from _reasoning_keys(message)
    for part in every_part(conversation):
        if part.slot and part.kind != "reasoning" and signature_of(part) != GEMINI_PLACEHOLDER_SIGNATURE:
            yield from _reasoning_keys(part)
            yield from _signature(conversation, part)


def placeholders(conversation: Conversation) -> Iterator[Hit]:
    """Find the placeholders of replies whose calls have become text."""
    for message in conversation.messages:
        if message.role == "assistant" and not message.of("call"):
            yield from _reasoning_keys(message)


def _reasoning_keys(subject: Part | Message) -> Iterator[Hit]:
    if keys := [key for key in subject.extra or () if loss_in_key(key) == "reasoning"]:
        fix = Fix(f"delete {', '.join(map(quoted, keys))}", [SetKey(subject, key, REMOVE) for key in keys])
        yield Hit(subject, "this holds the model's replayed reasoning", [fix])


def _signature(conversation: Conversation, part: Part) -> Iterator[Hit]:
    if not part.signature:
        return
    path = part.fields.get("signature", ())
    fixes = [Fix("delete the signature", [SetKey(part, str(path[0]), REMOVE)])] if len(path) == 1 else []
    if part.kind == "call":
        fixes.append(Fix("sign it with Google's placeholder", [signed_with_placeholder(conversation, part)]))
    else:
        fixes.append(Fix("empty the signature", [Set(part, "signature", "")]))
    yield Hit(part, "this is signed with the model's reasoning", fixes)


def provider_marks(conversation: Conversation) -> Iterator[Hit]:
    """Find item ids and citations. They refer to what a provider holds, which another provider or account does not."""
    for message in conversation.messages:
        edits: list[Edit] = []
        for part in message.of("text"):
            edits += [SetKey(part, key, REMOVE) for key in _CITATIONS if dig(part.extra, (key,))]
        if message.role == "assistant" and dig(message.extra, ("citations",)):  # Cohere has them on the message.
            edits.append(SetKey(message, "citations", REMOVE))
        if conversation.dialect == "responses" and _works_without_id(message):
            edits += linked.without_ids(conversation, [message])
            if conversation.behaviour.is_verbatim and linked.key_of(message, "status"):
                edits.append(SetKey(message, "status", REMOVE))
        if edits and message.slots:
            fix = Fix("delete them", edits)
            yield Hit(message, "this has an id, a status or citations that its provider wrote", [fix])


def _works_without_id(item: Message) -> bool:
    kind = str(linked.key_of(item, "type") or "message")
    return kind.startswith(("message", "function_call", "custom_tool_call"))
