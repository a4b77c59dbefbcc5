"""Every Responses item that is sent back has the keys that the server requires."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Drop, Fix, Insert, SetKey
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, dig
from convdoctor.rules.content.blocks import readable
from convdoctor.rules.fixes import message_at, quoted
from convdoctor.rules.reasoning.linked import is_reasoning, items_of, key_of, removals
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule

_EMPTY_VALUES: dict[tuple[str, str], Json] = {
    ("reasoning", "summary"): [],
    ("function_call_output", "output"): "[no output]",
    ("custom_tool_call_output", "output"): "[no output]",
}
"""The empty value to fill in, by item type and key."""


def find_without_status(conversation: Conversation) -> Iterator[Hit]:
    for item in items_of(conversation):
        replayed = item.role in ("assistant", "tool") or str(key_of(item, "type")).endswith(("_call", "_output"))
        if replayed and item.slots and not key_of(item, "status"):
            fix = Fix('set its status to "completed"', [SetKey(item, "status", "completed")])
            yield Hit(item, "this item has no status", [fix])


def suspect_lacking(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """The provider names the first item only, so every item of that type is looked at."""
    if not clue.field or clue.block is not None:
        return
    example = message_at(conversation, clue.position)
    kinds = {key_of(example, "type")} if example else {kind for kind, key in _EMPTY_VALUES if key == clue.field}
    for item in items_of(conversation):
        kind = key_of(item, "type")
        if kind and kind in kinds and item.slots and dig(item.slots[0].value, (clue.field,)) is None:
            yield Hit(item, f"this item has no {quoted(clue.field)}", _fixes(conversation, item, kind, clue.field))


def _fixes(conversation: Conversation, item: Message, kind: str, key: str) -> list[Fix]:
    if (kind, key) in _EMPTY_VALUES:
        return [Fix(f"add an empty {key}", [SetKey(item, key, _EMPTY_VALUES[kind, key])])]
    if is_reasoning(item):
        return removals(conversation, [item])
    if item.role == "other":
        return [Fix("turn it into text", [Insert(item, "assistant", [readable(item.parts[0])]), Drop(item)])]
    return []


_MISSING = r"missing_? (required )?(parameter|field)?:? input(\[\d*\])?\."

STATUS = Rule(
    "missing-item-status",
    "An item in the history has no status.",
    "Volcengine Ark is reported to require a status on the model's items and on tool outputs. OpenAI does not need "
    "one, and some servers reject the key. convdoctor therefore reports it only if the provider's error names it.",
    'Each such item gets the status "completed". Nothing is lost.',
    find_without_status,
    NEVER,
    errors=(rf"{_MISSING}status", r"input(\[\d*\]|\.\d+)?\.status:? (field |parameter )?(is )?(required|missing)"),
    removable=False,
)

FIELD = Rule(
    "missing-item-field",
    "An item lacks a key that the provider requires.",
    "The host dropped the key when it stored the item. It can be a reasoning item's summary, a tool's output, or the "
    "id of a web search. OpenAI's Responses API is reported to reject such an item, and its error names the key.",
    "An empty summary or output is added. If another key is missing, a reasoning item is removed, and an item from "
    "one of the provider's own tools is converted to text.",
    verdicts=NEVER,
    errors=(rf"{_MISSING}(summary|output|id|encrypted_content|action)",),
    suspect=suspect_lacking,
    removable=False,
)
