"""What a provider's package keeps in a part's metadata and sends back: signatures, encrypted reasoning and item ids."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items, summary_of
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig

METADATA_KEYS = ("providerMetadata", "callProviderMetadata", "providerOptions")
_ENCRYPTED = "reasoningEncryptedContent"


def metadata_path(block: Json, *keys: str) -> JsonPath | None:
    """Find the first of these keys in a block's metadata, which is kept under the name of the provider's package."""
    for holder in METADATA_KEYS:
        packages = block.get(holder)
        if type(packages) is not dict:
            continue
        for package in packages:
            if key := next((key for key in keys if dig(packages, (package, key))), None):
                return holder, package, key
    return None


def metadata_value(block: Json, key: str) -> Json:
    path = metadata_path(block, key)
    return dig(block, path) if path else None


def is_item(block: Json) -> bool:
    """Tell whether the block came from the Responses API."""
    return metadata_path(block, "itemId", _ENCRYPTED) is not None


def pieces_of(slot: Slot, reasoning: Part) -> list[JsonPath]:
    """Find the blocks of one reasoning item, which has a block for each paragraph of its summary."""
    id = metadata_value(reasoning.raw, "itemId")
    if not id:
        return [reasoning.path]
    key = slot.shape.content_key
    return [
        (key, index)
        for index, block in enumerate(slot.value[key])
        if block["type"] == "reasoning" and metadata_value(block, "itemId") == id
    ] or [reasoning.path]


def responses_items(messages: Sequence[Message]) -> list[Message]:
    """Arrange the messages for Responses.

    By default the SDK sends references to the items that OpenAI has stored. With `store: false` it asks for
    encrypted reasoning and sends that, so the stored reasoning shows which of the two the application does.
    """
    reasoning = [part for message in messages for part in message.of("reasoning")]
    is_stored = not any(metadata_value(part.raw, _ENCRYPTED) for part in reasoning)

    def keys_of(part: Part) -> ItemKeys | None:
        if part.kind == "reasoning":
            return _reasoning_keys(part, is_stored)
        if part.kind == "opaque" and part.name in ("item_reference", "compaction"):
            return _provider_item_keys(part, is_stored)
        sends_id = part.kind == "text" and is_stored and type(part.raw) is dict
        return {"id": metadata_value(part.raw, "itemId")} if sends_id else {}

    return as_items(messages, keys_of)


def _provider_item_keys(part: Part, is_stored: bool) -> ItemKeys | None:
    """Describe a compaction, or a tool that OpenAI ran."""
    id = metadata_value(part.raw, "itemId") or part.id
    if is_stored:
        return {"type": "item_reference", "id": id}
    encrypted = metadata_value(part.raw, "encryptedContent")
    return {"type": "compaction", "id": id, "encrypted_content": encrypted} if part.name == "compaction" else None


def _reasoning_keys(part: Part, is_stored: bool) -> ItemKeys | None:
    assert part.slot
    paths = pieces_of(part.slot, part)
    if part.path != paths[0] or not is_item(part.raw):
        return None
    id = metadata_value(part.raw, "itemId")
    if is_stored:
        return {"type": "item_reference", "id": id}
    blocks = [dig(part.slot.value, path) for path in paths]
    encrypted = next(filter(None, (metadata_value(block, _ENCRYPTED) for block in reversed(blocks))), None)
    if not encrypted:  # The SDK leaves it out, since OpenAI could not look it up.
        return None
    summary = summary_of(filter(None, (block.get("text") for block in blocks)))
    return {"type": "reasoning", "id": id, "summary": summary, "encrypted_content": encrypted}
