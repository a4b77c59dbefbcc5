"""The reasoning and item ids that pi sends back. It stores them as text, often JSON, in its blocks' signatures."""

from __future__ import annotations

from collections.abc import Sequence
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


def _stored_blocks(message: Json, path: JsonPath) -> list[tuple[JsonPath, dict[str, Json]]]:
    blocks = dig(message, path)
    if not isinstance(blocks, list):
        return []
    return [((*path, index), block) for index, block in enumerate(blocks) if isinstance(block, dict)]


def _native_reasoning(message: Json) -> list[tuple[JsonPath, dict[str, Json]]]:
    return [(path, item) for path, item in _stored_blocks(message, _NATIVE_ITEMS) if item.get("type") == "reasoning"]


def _is_same_item(one: Json, other: Json) -> bool:
    key = "encrypted_content" if dig(one, ("encrypted_content",)) else "id"
    return bool(dig(one, (key,))) and dig(one, (key,)) == dig(other, (key,))


def with_native_reasoning(reply: Message) -> Message:
    """Add the reasoning that oh-my-pi stores only among a reply's items, and not in a thinking block."""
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


def responses_items(messages: Sequence[Message], sends_ids: bool, repeats_ids: bool = False) -> list[Message]:
    """Arrange the messages for Responses. With `repeats_ids`, all texts of a reply get the same made-up id."""
    numbers = count()
    positions = {part: index for index, each in enumerate(messages) for part in each.parts} if repeats_ids else {}

    def keys_of(part: Part) -> ItemKeys | None:
        # A later pi makes up unique ids, though not these.
        keys = _item_keys(part, f"msg_{positions[part]}" if part in positions else f"msg_pi_{next(numbers)}")
        keeps_id = sends_ids and part.slot and "providerPayload" not in part.slot.value
        return keys if keys is None or keeps_id else {**keys, "id": None}

    return as_items(messages, keys_of)


def _item_keys(part: Part, made_up_id: str) -> ItemKeys | None:
    """Return the keys of a part's item. Another model's part has no id, because that was in its signature."""
    if part.kind == "reasoning":
        item = part.raw if part.path[:-1] == _NATIVE_ITEMS else _decoded(part.signature)
        return item if isinstance(item, dict) else None
    if part.kind == "call":
        id = string(dig(part.raw, ("id",))).partition("|")[2] if "signature" in part.fields else ""
        return {"type": "function_call", "id": id if id.startswith("fc_") else None}
    signature = _decoded(part.signature)
    id = string(dig(signature, ("id",))) if signature else part.signature
    if not 0 < len(id) <= _LONGEST_ID:
        id = made_up_id
    return {"type": "message", "status": "completed", "id": id, "phase": dig(signature, ("phase",))}


def chat_keys(reply: Message) -> dict[str, Json]:
    """Return the keys that carry a reply's reasoning on Chat Completions. Its signatures say which keys those are."""
    thinking = reply.of("reasoning")
    signatures = [_decoded(part.signature) for part in thinking]
    if details := _reasoning_details(reply, signatures):
        return {"reasoning_details": details}
    opaque: Json = next((found for found in reversed(signatures) if dig(found, ("reasoning_opaque",))), {})
    keys: dict[str, Json] = {}
    if readable := [part for part in thinking if not part.blank]:
        key = opaque.get("field") or readable[0].signature
        if key in _READABLE_KEYS:
            keys[key] = "\n".join(part.text for part in readable)
    if opaque:
        keys["reasoning_opaque"] = opaque["reasoning_opaque"]
    return keys


def _reasoning_details(reply: Message, thinking_signatures: list[Json]) -> list[Json]:
    """Return the list that a thinking block's signature holds, or else the details that are stored on the calls."""
    for signature in thinking_signatures:
        if isinstance(signature, list):
            return signature
    call_signatures = (_decoded(call.signature) for call in reply.of("call"))
    return [detail for detail in call_signatures if isinstance(detail, dict)]


def set_chat_key(slot: Slot, key: str, value: Json) -> list[Change]:
    """Set or remove a reasoning key. Removing it keeps the text, because thinking without a signature is not sent."""
    blocks = _stored_blocks(slot.value, ("content",))
    if value is REMOVE:
        signed = [(*path, key) for path, block in blocks for key in (_SIGNATURE, "thoughtSignature") if key in block]
        return [Cut(slot.record, slot.path + path) for path in signed]
    if thinking := next((path for path, block in blocks if string(block.get("thinking")).strip()), None):
        return [Put(slot.record, (*slot.path, *thinking, _SIGNATURE), key)]
    return [Add(slot.record, (*slot.path, "content", 0), {"type": "thinking", "thinking": value, _SIGNATURE: key})]


def set_item_key(slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
    """Change a key of the reasoning item at `path`, or of every such item in the reply if `path` is empty."""
    changes: list[Change] = []
    for at, block in _stored_blocks(slot.value, ("content",)):
        item = _decoded(block.get(_SIGNATURE))
        if path in ((), at) and isinstance(item, dict) and (key in item or value is not REMOVE):
            tree = ChangeTree()
            tree.take(Cut(Record(item), (key,)) if value is REMOVE else Put(Record(item), (key,), value))
            changes.append(Put(slot.record, (*slot.path, *at, _SIGNATURE), edited_cell(block[_SIGNATURE], tree)))
    return changes


def remove_output_id(slot: Slot, path: JsonPath) -> list[Change]:
    """Remove the item id of a text, a call or a result. Calls and results store it as `CALL_ID|ITEM_ID`."""
    block = dig(slot.value, path)
    where = slot.path + path
    if block.get("type") == "text":
        return [Cut(slot.record, (*where, "textSignature"))] if "textSignature" in block else []
    key = "id" if path else "toolCallId"
    call_id, bar, _ = string(block.get(key)).partition("|")
    return [Put(slot.record, (*where, key), call_id)] if bar else []
