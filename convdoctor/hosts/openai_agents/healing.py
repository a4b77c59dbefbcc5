"""What the SDK mends in a session's items before it sends them. Each item has at most one call or result."""

from __future__ import annotations

import uuid
from collections.abc import Iterator

from convdoctor.dialects import CHAT
from convdoctor.hosts.openai_agents.chat_conversion import first_kind, for_chat, parts_of_kind
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Edit, Fix, Set
from convdoctor.model.messages import Message, Part
from convdoctor.model.pairing import pair
from convdoctor.model.records import Location

FAKE_ID = "__fake_id__"
"""The id that the SDK gives to the items of a reply that came over Chat Completions."""
_PRIVATE_KEYS = frozenset({"provider_data", "created_by", "_agents_tool_description", "_agents_tool_title"})


def drop_private_keys(items: list[Message], dialect: str) -> list[Message]:
    """Drop the SDK's own keys and fake ids, and the reasoning of other providers."""
    kept = []
    for item in items:
        keys = item.extra
        if keys and (keys.get("id") == FAKE_ID or not _PRIVATE_KEYS.isdisjoint(keys)):
            if keys.get("type") == "reasoning" and keys.get("provider_data"):
                continue
            item = item.with_parts(item.parts)
            item.extra = {k: v for k, v in keys.items() if k not in _PRIVATE_KEYS and (k, v) != ("id", FAKE_ID)}
        kept.append(item)
    return kept


def drop_open_calls_of_last_turn(items: list[Message], dialect: str) -> list[Message]:
    start = len(items)
    while start and items[start - 1].role == "tool":
        start -= 1
    while start and items[start - 1].role == "assistant":
        start -= 1
    if not parts_of_kind(items[start:], "call"):
        return items
    return items[:start] + _without_calls(items[start:], _open_calls(items))


def drop_open_calls(items: list[Message], dialect: str) -> list[Message]:
    calls = _open_calls(items)
    return _without_calls(items, calls) if calls else items


def _open_calls(items: list[Message]) -> set[Part]:
    answered = {result.id for result in parts_of_kind(items, "result")}
    return {call for call in parts_of_kind(items, "call") if call.id not in answered}


def _without_calls(items: list[Message], calls: set[Part]) -> list[Message]:
    """Leave out these calls, and the reasoning directly before each of them."""
    kept = []
    is_dropping = False
    for item in reversed(items):
        if first_kind(item) != "reasoning":
            is_dropping = bool(item.parts) and item.parts[0] in calls
        if not is_dropping:
            kept.append(item)
    return kept[::-1]


def merge_items_with_one_id(items: list[Message], dialect: str) -> list[Message]:
    """Keep the latest item with each id. A call or reasoning takes the first one's place, and any other its own."""
    keys = [_merge_key(item) for item in items]
    latest = {key: index for index, key in enumerate(keys) if key}
    if len(latest) == len(keys) - keys.count(None):
        return items
    sent = []
    for index, (item, key) in enumerate(zip(items, keys, strict=True)):
        if key is None:
            sent.append(item)
        elif key in latest and (key[0] in ("call", "reasoning", "mcp_approval_request") or latest[key] == index):
            sent.append(items[latest.pop(key)])
    return sent


def _merge_key(item: Message) -> tuple[str, str] | None:
    if not item.parts:
        return None
    kind = item.parts[0].kind
    if kind == "call" or kind == "result":
        return (kind, item.parts[0].id) if item.parts[0].id else None
    if item.extra and (kind == "reasoning" or item.role == "other"):
        id = item.extra.get("id")
        return (str(item.extra.get("type")), id) if type(id) is str and id != FAKE_ID else None
    return None


def reused_id_damage(stored: list[Message], dialect: str) -> Iterator[Damage]:
    """Report each reused call id. Merging loses the earlier exchange, and on Chat separates a call from its result."""
    ids = [call.id for call in parts_of_kind(stored, "call")]
    if len(set(ids)) == len(ids):
        return
    items = drop_open_calls(stored, dialect)
    calls_by_id: dict[str, list[Part]] = {}
    for call in parts_of_kind(items, "call"):
        calls_by_id.setdefault(call.id, []).append(call)
    result_of = pair(items, "responses").result_of
    separated = _ids_separated_by_merging(items, dialect)
    for id, calls in calls_by_id.items():
        if id and len(calls) > 1 and (id in separated or _exchanges_differ(calls, result_of)):
            yield _reused_id(calls, result_of, is_separated=id in separated)


def _ids_separated_by_merging(items: list[Message], dialect: str) -> set[str]:
    if dialect == "responses":
        return set()
    sent = CHAT.arrange(for_chat(merge_items_with_one_id(items, dialect)))
    return {part.id for part in pair(sent, "chat").misplaced}


def _exchanges_differ(calls: list[Part], result_of: dict[Part, Part]) -> bool:
    outputs = {result_of[call].text for call in calls if call in result_of}
    return len(outputs) > 1 or len({(call.name, call.text) for call in calls}) > 1


def _reused_id(calls: list[Part], result_of: dict[Part, Part], is_separated: bool) -> Damage:
    edits: list[Edit] = []
    for call in calls[1:]:
        new_id = "c" + uuid.uuid4().hex[:8]
        edits.append(Set(call, "id", new_id))
        if call in result_of:
            edits.append(Set(result_of[call], "id", new_id))
    effect: Effect = "fatal" if is_separated else "lossy"
    outcome = "sends the call apart from its result" if is_separated else "leaves out the earlier exchange"
    message = f'the call id "{calls[0].id}" is used again, so the SDK merges the calls and {outcome}'
    fix = Fix("give each later call a new id, and its result too", edits)
    return Damage("unique-call-ids", effect, calls[1].locate() or Location(), message, fix)
