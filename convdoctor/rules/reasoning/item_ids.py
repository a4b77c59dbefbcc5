"""A Responses item's id is well formed and unique. Ids are optional, so removing a bad one loses nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Message
from convdoctor.rules.fixes import quoted, stored_as_sent
from convdoctor.rules.reasoning.linked import (
    id_removal,
    is_encrypted,
    is_reasoning,
    items_of,
    key_of,
    quoted_items,
    removals,
)
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts

_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_MAX_LENGTH = 64


def _id_removal_fixes(conversation: Conversation, item: Message) -> list[Fix]:
    if key_of(item, "type") == "item_reference" or (is_reasoning(item) and not is_encrypted(item)):
        return removals(conversation, [item])
    return [Fix("remove the id", id_removal(conversation, item))]


def _verdicts(conversation: Conversation) -> Verdicts | None:
    """Only OpenAI checks ids. Other servers of this dialect make their own, and accept them back."""
    target = conversation.target
    return NEVER if (target.model or target.provider) and not target.is_any("openai") else None


def find_duplicates(conversation: Conversation) -> Iterator[Hit]:
    first: dict[str, Message] = {}
    for item in items_of(conversation):
        id = key_of(item, "id")
        if not id or not isinstance(id, str) or (original := first.setdefault(id, item)) is item:
            continue
        if stored_as_sent(conversation, item) and original.slots and item.slots[0].value == original.slots[0].value:
            message = f"item {quoted(id)} is stored twice"
            fixes = [Fix("remove the copy", [Drop(item)], keeps_content=True)]
            fixes += _id_removal_fixes(conversation, item)
        else:
            message, fixes = f"an earlier item has the id {quoted(id)} too", _id_removal_fixes(conversation, item)
        yield Hit(item, message, fixes, _verdicts(conversation))


def find_invalid(conversation: Conversation) -> Iterator[Hit]:
    well_formed = re.compile(r"[A-Za-z0-9_-]+").fullmatch
    for item in items_of(conversation):
        if (id := key_of(item, "id")) is None:
            continue
        prefix = _PREFIXES.get(str(key_of(item, "type") or ("" if item.role == "other" else "message")), "")
        if not isinstance(id, str) or not well_formed(id):
            problem = "is not made of letters, digits, _ and -"
        elif len(id) > _MAX_LENGTH:
            problem = f"has {len(id)} characters, and the limit is {_MAX_LENGTH}"
        elif not id.startswith(prefix):
            problem = f"does not begin with {prefix}"
        else:
            continue
        message = f"the item id {quoted(str(id))} {problem}"
        yield Hit(item, message, _id_removal_fixes(conversation, item), _verdicts(conversation))


def suspect_invalid(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    at_position = items_of(conversation)[clue.position :][:1] if clue.position is not None else []
    quotes_an_id = re.search(r"id\W*:\s*\\*['\"]", clue.text) is not None
    for item in quoted_items(conversation, clue) or ([] if quotes_an_id else at_position):
        if id := key_of(item, "id"):
            yield Hit(
                item, f"the provider refuses the item id {quoted(str(id))}", _id_removal_fixes(conversation, item)
            )


DUPLICATE = Rule(
    "duplicate-item-id",
    "Two items have the same id.",
    "A turn was stored twice, or a gateway gave every item the same id. OpenAI's Responses API is reported to reject "
    "that.",
    "An identical copy is removed. Otherwise the later item's id is removed, since ids are optional.",
    find_duplicates,
    Verdicts(rejects=("openai",), usually=("responses",), otherwise=None),
    errors=(r"duplicate items? (found|with|id)", r"remove duplicate items"),
)

INVALID = Rule(
    "invalid-item-id",
    "An item's id has the wrong prefix, length or characters.",
    "Another server generated the id. OpenAI is reported to require 1 to 64 letters, digits, _ and -. The id must "
    "begin with rs, msg, fc or ctc, depending on the item's type. An item with no id is accepted in recorded "
    "traffic.",
    "The item's id is removed, and its call id is kept. A reasoning item that has nothing but an id is removed.",
    find_invalid,
    Verdicts(rejects=("openai",)),
    errors=(r"input\[\d+\]\.id(:|string|empty|expected)", r"expected an id that (begins|starts) with"),
    suspect=suspect_invalid,
)
