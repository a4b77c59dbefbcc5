"""Items of the Responses API, and the ids that link a reasoning item to the output that it led to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Drop, Edit, Fix, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.reasoning.thinking import NO_REASONING
from convdoctor.rules.rule import Clue


def key_of(item: Message, key: str) -> Json:
    return item.extra.get(key) if item.extra else None


def is_reasoning(item: Message) -> bool:
    return len(item.parts) == 1 and item.parts[0].kind == "reasoning"


def is_encrypted(item: Message) -> bool:
    return is_reasoning(item) and bool(item.parts[0].signature)


def items_of(conversation: Conversation) -> list[Message]:
    return conversation.messages if conversation.dialect == "responses" else []


def reasoning_items(conversation: Conversation) -> list[Message]:
    parts = conversation.parts("reasoning") if conversation.dialect == "responses" else ()
    return [item for item in map(conversation.message_of, parts) if is_reasoning(item)]


def output_after(conversation: Conversation, item: Message) -> Iterator[Message]:
    """Yield the model's items that follow, up to its next reasoning or the next input."""
    messages = conversation.messages
    for index in range((conversation.position(item) or 0) + 1, len(messages)):
        if messages[index].role not in ("assistant", "other") or is_reasoning(messages[index]):
            return
        yield messages[index]


def as_stored(conversation: Conversation, item: Message) -> Message | Part:
    """Give the subject for an edit of an item. A host with a layout of its own stores it as one part of a message."""
    return item if len(item.parts) != 1 or stored_as_sent(conversation, item) else item.parts[0]


def id_removal(conversation: Conversation, item: Message) -> list[Edit]:
    """Remove an item's id. A host that stores it as a piece of a call's id repeats it in the call's results."""
    subject = as_stored(conversation, item)
    results = conversation.pairing.results(subject) if isinstance(subject, Part) and subject.kind == "call" else ()
    return [SetKey(subject, "id", REMOVE), *(SetKey(result, "id", REMOVE) for result in results if result.slot)]


def without_ids(conversation: Conversation, items: Iterable[Message]) -> list[Edit]:
    """Return edits that remove the items' ids, except from items of the provider's own tools, which need them."""
    named = [item for item in items if item.role != "other" and key_of(item, "id") is not None]
    return [edit for item in named for edit in id_removal(conversation, item)]


def removals(conversation: Conversation, items: list[Message]) -> list[Fix]:
    """Return fixes that remove the items, and where the store allows it the ids of outputs that depend on them."""
    what = "remove the item" if len(items) == 1 else f"remove all {len(items)} such items"
    drops: list[Edit] = [Drop(as_stored(conversation, item)) for item in items]
    reasoning = filter(is_reasoning, items)
    unlinking = without_ids(conversation, [output for item in reasoning for output in output_after(conversation, item)])
    thorough = [Fix(f"{what}, and the ids that link later output back", drops + unlinking)] if unlinking else []
    fixes = [*thorough, Fix(what, drops)]
    if all(map(is_reasoning, items)):  # for a store whose records cannot be deleted
        notes: list[Edit] = [AsText(item.parts[0], NO_REASONING) for item in items]
        fixes.append(Fix(f"{what}, and leave a note", notes + unlinking))
    return fixes


def quoted_items(conversation: Conversation, clue: Clue) -> list[Message]:
    text = clue.text[:20_000]
    words = {*clue.ids, *re.findall(r"[\w-]+", text), *re.findall(r"[\w-]+", re.sub(r"\s*\n\s*", "", text))}
    return [item for item in items_of(conversation) if isinstance(id := key_of(item, "id"), str) and id in words]
