"""The reasoning and item ids that pi replays. It keeps them as text, often JSON, in the signatures of its blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.json_rows import edited_cell
from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items
from convdoctor.model.changes import Add, Change, ChangeTree, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.syntax.jsontext import try_loads

_SIGNATURE = "thinkingSignature"
_READABLE_KEYS = ("reasoning_content", "reasoning", "reasoning_text")
CHAT_KEYS = (*_READABLE_KEYS, "reasoning_details", "reasoning_opaque")
_NATIVE_ITEMS = ("providerPayload", "items")
"""Where oh-my-pi, a fork, keeps a reply's Responses items. It sends those without their ids."""
_LONGEST_ID = 64


def _decoded(signature: Json) -> Json:
    return try_loads(signature) if isinstance(signature, str) and signature.startswith(("{", "[")) else None


def _stored_blocks(message: Json, path: JsonPath) -> Iterator[tuple[JsonPath, dict[str, Json]]]:
    blocks = dig(message, path)
    for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
        if isinstance(block, dict):
            yield (*path, index), block


def _native_reasoning(message: Json) -> list[tuple[JsonPath, dict[str, Json]]]:
    return [(path, item) for path, item in _stored_blocks(message, _NATIVE_ITEMS) if item.get("type") == "reasoning"]


def _is_same_item(one: Json, other: Json) -> bool:
    key = "encrypted_content" if dig(one, ("encrypted_content",)) else "id"
    return bool(dig(one, (key,))) and dig(one, (key,)) == dig(other, (key,))


def with_native_reasoning(reply: Message) -> Message:
    """Add the reasoning that oh-my-pi keeps among a reply's items and in no thinking block."""
    if not reply.slots or not (native := _native_reasoning(reply.slots[0].value)):
        return reply
    signed = [_decoded(part.signature) for part in reply.of("reasoning")]
    added = [
        Part("reasoning", reply.slots[0], path, content="")
        for path, item in native
        if not any(_is_same_item(item, other) for other in signed)
    ]
    return reply.with_parts([*added, *reply.parts])


def native_copies(slot: Slot, thinking: Part) -> list[Change]:
    """Remove oh-my-pi's copy of a thinking block's item, which would be sent in its place."""
    item = _decoded(dig(thinking.raw, (_SIGNATURE,)))
    copies = [path for path, native in _native_reasoning(slot.value) if _is_same_item(item, native)]
    return [Cut(slot.record, slot.path + path) for path in copies]


def responses_items(messages: Iterable[Message], sends_ids: bool) -> list[Message]:
    """Arrange the messages for Responses."""
    numbers = count()

    def keys_of(part: Part) -> ItemKeys | None:
        keys = _item_keys(part, next(numbers))
        keeps_id = sends_ids and part.slot and "providerPayload" not in part.slot.value
        return keys if keys is None or keeps_id else {**keys, "id": None}

    return as_items(messages, keys_of)


def _item_keys(part: Part, number: int) -> ItemKeys | None:
    """Give the keys of a part's item. What another model wrote has lost its signature, and with it its id."""
    if part.kind == "reasoning":
        item = part.raw if part.path[:-1] == _NATIVE_ITEMS else _decoded(part.signature)
        return item if isinstance(item, dict) else None
    if part.kind == "call":
        id = string(dig(part.raw, ("id",))).partition("|")[2] if "signature" in part.fields else ""
        return {"type": "function_call", "id": id if id.startswith("fc_") else None}
    signature = _decoded(part.signature)
    id = string(dig(signature, ("id",))) if signature else part.signature
    if not 0 < len(id) <= _LONGEST_ID:
        id = f"msg_pi_{number}"  # pi makes one up too, in a way of its own
    return {"type": "message", "status": "completed", "id": id, "phase": dig(signature, ("phase",))}


def chat_keys(reply: Message) -> dict[str, Json]:
    """Give the keys in which a reply's reasoning is sent on Chat Completions. Its signatures say which."""
    thinking = reply.of("reasoning")
    signatures = [_decoded(part.signature) for part in thinking]
    on_calls = [detail for call in reply.of("call") if isinstance(detail := _decoded(call.signature), dict)]
    if details := next((signature for signature in signatures if isinstance(signature, list)), on_calls):
        return {"reasoning_details": details}
    readable = [part for part in thinking if not part.blank]
    opaque: Json = next((found for found in reversed(signatures) if dig(found, ("reasoning_opaque",))), {})
    key = opaque.get("field") or (readable[0].signature if readable else None)
    keys = {key: "\n".join(part.text for part in readable)} if readable and key in _READABLE_KEYS else {}
    return {**keys, "reasoning_opaque": opaque["reasoning_opaque"]} if opaque else keys


def set_chat_key(slot: Slot, key: str, value: Json) -> list[Change]:
    """Thinking that has no signature is not sent, so its text can stay."""
    blocks = list(_stored_blocks(slot.value, ("content",)))
    if value is REMOVE:
        signed = [(*path, key) for path, block in blocks for key in (_SIGNATURE, "thoughtSignature") if key in block]
        return [Cut(slot.record, slot.path + path) for path in signed]
    if thinking := next((path for path, block in blocks if string(block.get("thinking")).strip()), None):
        return [Put(slot.record, (*slot.path, *thinking, _SIGNATURE), key)]
    return [Add(slot.record, (*slot.path, "content", 0), {"type": "thinking", "thinking": value, _SIGNATURE: key})]


def set_item_key(slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
    """Change a key of the reasoning item at `path`, or with no path of each one in the reply."""
    changes: list[Change] = []
    for at, block in _stored_blocks(slot.value, ("content",)):
        item = _decoded(block.get(_SIGNATURE))
        if path in ((), at) and isinstance(item, dict) and (key in item or value is not REMOVE):
            tree = ChangeTree()
            tree.take(Cut(Record(item), (key,)) if value is REMOVE else Put(Record(item), (key,), value))
            changes.append(Put(slot.record, (*slot.path, *at, _SIGNATURE), edited_cell(block[_SIGNATURE], tree)))
    return changes


def remove_output_id(slot: Slot, path: JsonPath) -> list[Change]:
    """Remove the item id of a text, a call or a result. The last two keep it behind the call's id and a bar."""
    block, where = dig(slot.value, path), slot.path + path
    if block.get("type") == "text":
        return [Cut(slot.record, (*where, "textSignature"))] if "textSignature" in block else []
    key = "id" if path else "toolCallId"
    call_id, bar, _ = string(block.get(key)).partition("|")
    return [Put(slot.record, (*where, key), call_id)] if bar else []
