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
_FAILURES = {"AgentErrorEvent": "error", "UserRejectObservation": "rejection_reason"}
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
        if part.kind == "call" and field in _RESULT:  # the event repeats them, and is paired by its own copy
            changes.append(Put(slot.record, _RESULT[field], value))
        return changes

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        holder = _reply_path(slot.value)
        if key == "reasoning_content":
            return put_key(slot, holder, key, value)
        if key == "id" and value is REMOVE and REASONING_ITEM not in path:  # of the outputs, only a call stores one
            is_stored = dig(slot.value, (*path, "responses_item_id"))
            return put_key(slot, path, "responses_item_id", REMOVE) if is_stored else []
        if key == "status" and dig(slot.value, (*holder, REASONING_ITEM, key)):
            return put_key(slot, (*holder, REASONING_ITEM), key, value)
        if key == "id" and REASONING_ITEM in path:  # without its id the item is not sent, and cannot be loaded
            return [Cut(slot.record, path)]
        return super().set_key(slot, path, key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        return [Cut(slot.record, part.path)]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        record, block = slot.record, self.text_block(text, role)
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
        blocks = [
            {"type": "image", "image_urls": [b]} if isinstance(b, Moved) and "image_urls" in b.path else b
            for b in blocks
        ]
        return [Put(slot.record, (), message_event(slot.value, "user", blocks))]

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        return super().tidy(slot, value) if "tool_call" not in slot.value else []


EVENTS = EventShape()


def time_of(event: Json) -> datetime | None:
    """OpenHands writes local time, without a zone."""
    try:
        return datetime.fromisoformat(event["timestamp"]).astimezone()
    except (LookupError, TypeError, ValueError, OverflowError, OSError):
        return None


def tombstone(event: Json) -> Json:
    """What holds the number of an event that was taken out. A pause is never sent."""
    return {**_identity(event), "source": "user", "kind": "PauseEvent"}


def message_event(event: Json, role: str, blocks: list[Json]) -> Json:
    thinking = {key: event[key] for key in ("reasoning_content", "thinking_blocks", REASONING_ITEM) if event.get(key)}
    message = {"role": role, "content": blocks, **thinking}
    source = "user" if role == "user" else "agent"
    return {**_identity(event), "source": source, "llm_message": message, "kind": "MessageEvent"}


def _identity(event: Json) -> dict[str, Json]:
    return {key: event[key] for key in ("id", "timestamp", "parent_id") if key in event}


def _role_and_parts(event: Json, slot: Slot) -> tuple[str, list[Part]]:
    kind = string(dig(event, ("kind",)))
    if kind == "SystemPromptEvent":
        texts = [key for key in ("system_prompt", "dynamic_context") if event.get(key)]
        return "system", [Part("text", slot, (key,), TEXT, string(dig(event, (key, "text")))) for key in texts]
    if kind == "MessageEvent":
        said = _blocks(event, slot, ("llm_message", "content")) + _blocks(event, slot, ("extended_content",))
        return string(dig(event, ("llm_message", "role"))), _reasoning(event, slot) + said
    if kind == "ActionEvent":
        id, name, arguments = (string(dig(event, ("tool_call", key))) for key in ("id", "name", "arguments"))
        call = Part("call", slot, ("tool_call",), _CALL, arguments, id, name)
        return "assistant", [*_reasoning(event, slot), *_blocks(event, slot, ("thought",)), call]
    if kind == "Condensation":
        return "user", [Part("text", slot, ("summary",), {"content": ()}, string(event.get("summary")))]
    if kind != "ObservationEvent" and kind not in _FAILURES:
        return "other", []
    id, name = string(event.get("tool_call_id")), string(event.get("tool_name"))
    if key := _FAILURES.get(kind):
        return "tool", [Part("result", slot, (), {**_RESULT, "content": (key,)}, string(event.get(key)), id, name)]
    children = _blocks(event, slot, ("observation", "content"))
    return "tool", [Part("result", slot, (), _RESULT, None if children else "", id, name, children=children)]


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
    parts, blocks = [], dig(event, path)
    for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
        at, kind, urls = (*path, index), dig(block, ("type",)), dig(block, ("image_urls",))
        if kind == "text":
            parts.append(Part("text", slot, at, TEXT, string(block.get("text"))))
        elif kind == "image" and isinstance(urls, list) and len(urls) == 1:
            parts.append(media_at_url("image", slot, at, ("image_urls", 0), urls[0]))
        elif kind == "image" and isinstance(urls, list):
            parts += [media_at_url("image", slot, (*at, "image_urls", n), (), url) for n, url in enumerate(urls)]
        elif kind == "redacted_thinking":
            parts.append(Part("reasoning", slot, at, name=kind, signature=string(block.get("data"))))
        elif kind == "thinking":
            signature = string(block.get("signature"))
            parts.append(Part("reasoning", slot, at, _THINKING, block.get("thinking"), name=kind, signature=signature))
        else:
            parts.append(opaque(slot, at, block))
    return parts
