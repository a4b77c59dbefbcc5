"""The reasoning and the item ids that LangChain's integrations send back.

A reply is stored in the provider's own blocks, in the standard blocks of `output_version="v1"`, or, by
langchain-openai 0.3, with its reasoning and ids in `additional_kwargs`.
"""

from __future__ import annotations

from convdoctor.dialects import anthropic
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.passed_reasoning import summary_of
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.messages import Part, Slot
from convdoctor.model.records import Json, JsonPath, dig

RAW_OUTPUT = ("response_metadata", "output")
_OLD_REASONING = ("additional_kwargs", "reasoning")
_OLD_CALL_IDS = ("additional_kwargs", "__openai_function_call_ids__")
_INTEGRATIONS = {"anthropic": ("anthropic",), "bedrock": ("bedrock", "bedrock_converse")}


def sent_part(block: dict[str, Json], slot: Slot, path: JsonPath, dialect: str) -> Part | None:
    """Read a reasoning block. It goes back only to the kind of provider that wrote it."""
    kind = block["type"]
    if dialect == "anthropic" and kind.endswith("thinking"):
        part = anthropic.decode_block(block, slot, path)
        part.extra = None
        return part
    if dialect == "bedrock" and dig(block, ("reasoning_content", "signature")):
        return _signed(block, slot, path, ("reasoning_content", "text"), ("reasoning_content", "signature"))
    if kind != "reasoning":
        return None
    writer = dig(slot.value, ("response_metadata", "model_provider"))
    if writer in _INTEGRATIONS.get(dialect, ()) and dig(block, ("extras", "signature")):
        return _signed(block, slot, path, ("reasoning",), ("extras", "signature"))
    is_item = "summary" in block or string(block.get("id")).startswith("rs_")
    if dialect == "responses" and is_item and path == pieces_of(slot.value, path)[0]:
        return _item(block, slot, path)
    return None


def redacted_part(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    """Read Anthropic's redacted thinking from the `non_standard` block that wraps it in `output_version="v1"`."""
    field = ("value", "data")
    data = string(dig(block, field))
    return Part("reasoning", slot, path, {"signature": field}, name="redacted_thinking", signature=data)


def in_old_layout(message: dict[str, Json], slot: Slot) -> list[Part]:
    stored = dig(message, _OLD_REASONING)
    return [_item(stored, slot, _OLD_REASONING)] if isinstance(stored, dict) and stored else []


def _signed(block: Json, slot: Slot, path: JsonPath, text: JsonPath, signature: JsonPath) -> Part:
    fields = {"content": text, "signature": signature}
    return Part("reasoning", slot, path, fields, string(dig(block, text)), signature=string(dig(block, signature)))


def _item(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    field = ("extras", "encrypted_content") if "extras" in block else ("encrypted_content",)
    return Part("reasoning", slot, path, {"signature": field}, "", signature=string(dig(block, field)))


def pieces_of(message: Json, path: JsonPath) -> list[JsonPath]:
    """Find the blocks of one reasoning item. In standard blocks, each paragraph of its summary has its own."""
    block = dig(message, path)
    if path[0] != "content" or "summary" in block or not string(block.get("id")).startswith("rs_"):
        return [path]
    return [("content", index) for index, other in enumerate(message["content"]) if dig(other, ("id",)) == block["id"]]


def _id_path(message: Json, path: JsonPath) -> JsonPath | None:
    """Find the stored id of the Responses item that is made from the part at `path`."""
    block = dig(message, path)
    if not isinstance(block, dict):
        return None
    if path[0] == "content" and block.get("type") == "text":
        candidates: list[JsonPath] = [(*path, "id"), ("id",), *_raw_message_ids(message, path)]
        return next((place for place in candidates if string(dig(message, place)).startswith("msg_")), None)
    if path[0] == "content" or path == _OLD_REASONING:
        candidates = [(*path, "id")]
    else:
        candidates = _item_ids_of_call(message, block.get("id"))
    return next((place for place in candidates if dig(message, place)), None)


def _item_ids_of_call(message: Json, call_id: Json) -> list[JsonPath]:
    """List the places that may hold the item id of a parsed call."""
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    indexes = [index for index, block in enumerate(blocks) if dig(block, ("id",)) == call_id]
    return [*(("content", index, "extras", "item_id") for index in indexes), (*_OLD_CALL_IDS, string(call_id))]


def _raw_message_ids(message: Json, text: JsonPath) -> list[JsonPath]:
    """Find the id of a text's item in the raw output, which is the only place where LangChain.js keeps it."""
    items = dig(message, RAW_OUTPUT)
    if not isinstance(items, list):
        return []
    indexes = [index for index, item in enumerate(items) if dig(item, ("type",)) == "message"]
    earlier_texts = sum(dig(block, ("type",)) == "text" for block in message["content"][: text[1]])
    return [(*RAW_OUTPUT, indexes[earlier_texts], "id")] if earlier_texts < len(indexes) else []


def id_removal(slot: Slot, path: JsonPath) -> list[Change]:
    if (stored := _id_path(slot.value, path)) is None:
        return []
    if stored == ("id",):  # Reducers need every message to have an id.
        return [Put(slot.record, (*slot.path, "id"), f"lc_{slot.value['id']}")]
    if dig(slot.value, (*path, "type")) == "reasoning":
        return [Cut(slot.record, (*slot.path, *piece, "id")) for piece in pieces_of(slot.value, path)]
    return [Cut(slot.record, slot.path + stored)]


def item_keys(part: Part) -> dict[str, Json] | None:
    """Give the keys of the Responses item that a part of a reply is sent as."""
    block = part.raw
    if not part.slot or not isinstance(block, dict):
        return None
    if part.kind == "opaque":
        return {key: value for key, value in block.items() if key != "index"}
    place = _id_path(part.slot.value, part.path)
    named = {"id": dig(part.slot.value, place)} if place else {}
    if part.kind == "text":
        return {"type": "message", **named} if named else None
    if part.kind != "reasoning":
        return {"type": block["type"] if part.path[0] == "content" else "function_call", **named}
    return {"type": "reasoning", **named, **_reasoning_text(part.slot.value, part.path)}


def _reasoning_text(message: Json, path: JsonPath) -> dict[str, Json]:
    """Return the `summary` of a reasoning item, and its `content` if it has any."""
    block = dig(message, path)
    texts = (dig(message, (*piece, "reasoning")) for piece in pieces_of(message, path))
    keys = {"summary": block.get("summary") or summary_of(filter(None, texts))}
    if block.get("content"):
        keys["content"] = block["content"]
    return keys
