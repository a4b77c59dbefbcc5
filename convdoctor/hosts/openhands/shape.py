"""OpenHands' events as messages. An event keeps its file, its id and its time, whatever it is turned into."""

from __future__ import annotations

from datetime import datetime

from convdoctor.dialects.dialect import TEXT, media_at_url, opaque, string
from convdoctor.dialects.shape import Shape, put_key
from convdoctor.errors import Declined
from convdoctor.model.changes import Add, Change, Cut, Moved, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig

NO_NEW_EVENT = "OpenHands numbers its event files, so none can be put between two others"
_CALL: Fields = {"id": ("id",), "name": ("name",), "json_text": ("arguments",)}
_RESULT: Fields = {"id": ("tool_call_id",), "name": ("tool_name",)}
_FAILURE_TEXT_KEYS = {"AgentErrorEvent": "error", "UserRejectObservation": "rejection_reason"}
_THINKING: Fields = {"content": ("thinking",), "signature": ("signature",)}
REASONING_ITEM = "responses_reasoning_item"


class EventShape(Shape):
    name = "openhands"
    media_joins_text = True

    def decode(self, value: Json, slot: Slot) -> Message:
        role, parts = _role_and_parts(value, slot)
        return Message(role, parts, (slot,), time=time_of(value))

    def new_result(self, call: Part, text: str) -> Json:
        raise Declined(NO_NEW_EVENT)

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        changes = super().set(slot, part, field, value)
        if part.kind == "call" and field in _RESULT:  # The event has copies, which OpenHands uses for pairing.
            changes.append(Put(slot.record, _RESULT[field], value))
        return changes

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        holder = _reply_path(slot.value)
        if key == "reasoning_content":
            return put_key(slot, holder, key, value)
        if key == "id" and value is REMOVE and REASONING_ITEM not in path:  # Otherwise only a call stores an item id.
            is_stored = dig(slot.value, (*path, "responses_item_id"))
            return put_key(slot, path, "responses_item_id", REMOVE) if is_stored else []
        if key == "status" and dig(slot.value, (*holder, REASONING_ITEM, key)):
            return put_key(slot, (*holder, REASONING_ITEM), key, value)
        if key == "id" and REASONING_ITEM in path:  # An item without an id can be neither loaded nor sent.
            return [Cut(slot.record, path)]
        return super().set_key(slot, path, key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        return [Cut(slot.record, part.path)]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        record = slot.record
        block = self.text_block(text, role)
        if part.kind == "result":
            return self.as_blocks(slot, part, [block])
        if part.kind in ("call", "reasoning"):
            path = ("thought",) if "thought" in record.value else ("llm_message", "content")
            index = len(dig(record.value, path) or ()) if part.kind == "call" else 0
            return [Cut(record, part.path), Add(record, (*path, index), block)]
        if "image_urls" in part.path:
            return [Cut(record, part.path), Add(record, part.path[:-2], block)]
        return [Put(record, part.path, block)]

    def as_blocks(self, slot: Slot, part: Part, blocks: list[Json]) -> list[Change]:
        content = [_with_image_block(block) for block in blocks]
        return [Put(slot.record, (), message_event(slot.value, "user", content))]

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        return super().tidy(slot, value) if "tool_call" not in slot.value else []


SHAPE = EventShape()


def time_of(event: Json) -> datetime | None:
    """Read an event's time. OpenHands writes local time, without a zone."""
    try:
        return datetime.fromisoformat(event["timestamp"]).astimezone()
    except (LookupError, TypeError, ValueError, OverflowError, OSError):
        return None


def pause_event(event: Json) -> Json:
    """Build the event that takes the place of a removed one. A pause is never sent."""
    return {**_identity(event), "source": "user", "kind": "PauseEvent"}


def message_event(event: Json, role: str, blocks: list[Json]) -> Json:
    thinking = {key: event[key] for key in ("reasoning_content", "thinking_blocks", REASONING_ITEM) if event.get(key)}
    message = {"role": role, "content": blocks, **thinking}
    source = "user" if role == "user" else "agent"
    return {**_identity(event), "source": source, "llm_message": message, "kind": "MessageEvent"}


def _identity(event: Json) -> dict[str, Json]:
    return {key: event[key] for key in ("id", "timestamp", "parent_id") if key in event}


def _with_image_block(block: Json) -> Json:
    """Wrap a URL that was moved out of a list of images in a block of its own."""
    if isinstance(block, Moved) and "image_urls" in block.path:
        return {"type": "image", "image_urls": [block]}
    return block


def _role_and_parts(event: Json, slot: Slot) -> tuple[str, list[Part]]:
    kind = string(dig(event, ("kind",)))
    if kind == "SystemPromptEvent":
        keys = [key for key in ("system_prompt", "dynamic_context") if event.get(key)]
        return "system", [Part("text", slot, (key,), TEXT, string(dig(event, (key, "text")))) for key in keys]
    if kind == "MessageEvent":
        content = _blocks(event, slot, ("llm_message", "content")) + _blocks(event, slot, ("extended_content",))
        return string(dig(event, ("llm_message", "role"))), _reasoning(event, slot) + content
    if kind == "ActionEvent":
        return "assistant", [*_reasoning(event, slot), *_blocks(event, slot, ("thought",)), _call(event, slot)]
    if kind == "Condensation":
        return "user", [Part("text", slot, ("summary",), {"content": ()}, string(event.get("summary")))]
    if kind == "ObservationEvent" or kind in _FAILURE_TEXT_KEYS:
        return "tool", [_result(event, slot)]
    return "other", []


def _call(event: Json, slot: Slot) -> Part:
    id, name, arguments = (string(dig(event, ("tool_call", key))) for key in ("id", "name", "arguments"))
    return Part("call", slot, ("tool_call",), _CALL, arguments, id, name)


def _result(event: Json, slot: Slot) -> Part:
    id = string(event.get("tool_call_id"))
    name = string(event.get("tool_name"))
    if key := _FAILURE_TEXT_KEYS.get(event["kind"]):
        return Part("result", slot, (), {**_RESULT, "content": (key,)}, string(event.get(key)), id, name)
    children = _blocks(event, slot, ("observation", "content"))
    return Part("result", slot, (), _RESULT, None if children else "", id, name, children=children)


def _reply_path(event: Json) -> JsonPath:
    return ("llm_message",) if "llm_message" in event else ()


def _reasoning(event: Json, slot: Slot) -> list[Part]:
    holder = _reply_path(event)
    parts = _blocks(event, slot, (*holder, "thinking_blocks"))
    if isinstance(item := dig(event, (*holder, REASONING_ITEM)), dict):
        summary = "\n".join(map(string, texts)) if isinstance(texts := item.get("summary"), list) else ""
        parts.append(Part("reasoning", slot, (*holder, REASONING_ITEM), content=summary))
    return parts


def _blocks(event: Json, slot: Slot, path: JsonPath) -> list[Part]:
    blocks = dig(event, path)
    if not isinstance(blocks, list):
        return []
    return [part for index, block in enumerate(blocks) for part in _parts_of(block, slot, (*path, index))]


def _parts_of(block: Json, slot: Slot, path: JsonPath) -> list[Part]:
    kind = dig(block, ("type",))
    if kind == "text":
        return [Part("text", slot, path, TEXT, string(block.get("text")))]
    if kind == "image" and isinstance(urls := block.get("image_urls"), list):
        if len(urls) == 1:
            return [media_at_url("image", slot, path, ("image_urls", 0), urls[0])]
        return [media_at_url("image", slot, (*path, "image_urls", index), (), url) for index, url in enumerate(urls)]
    if kind == "redacted_thinking":
        return [Part("reasoning", slot, path, name=kind, signature=string(block.get("data")))]
    if kind == "thinking":
        signature = string(block.get("signature"))
        return [Part("reasoning", slot, path, _THINKING, block.get("thinking"), name=kind, signature=signature)]
    return [opaque(slot, path, block)]
