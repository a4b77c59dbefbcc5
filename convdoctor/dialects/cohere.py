"""Cohere's `/v2/chat`, a variant of Chat Completions. It follows `ChatMessageV2` in Cohere's SDK.

Cohere is reported to refuse text content in a message with calls. What the model says beside them is its `tool_plan`.
"""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.chat import Chat
from convdoctor.dialects.dialect import WHOLE
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, dig

_PLAN = "tool_plan"
_TOOL_DATA = "tool_data"
"""Our name for a `document` block in a result. It holds the tool's output as JSON, and is not an attachment."""
_THINKING: Fields = {"content": ("thinking",)}


class Cohere(Chat):
    variant = "cohere"
    output_limit = ("max_tokens",)
    own_names = frozenset({"citations", _TOOL_DATA})

    def decode(self, value: Json, slot: Slot) -> Message:
        message = super().decode(value, slot)
        for result in message.of("result"):
            for child in result.children:
                if child.kind == "opaque" and child.name == "document":
                    child.name = _TOOL_DATA
        if message.role != "assistant":
            return message
        for index, part in enumerate(message.parts):
            if part.kind == "opaque" and part.name == "thinking":
                message.parts[index] = Part("reasoning", slot, part.path, _THINKING, part.content.get("thinking"))
        if value.get(_PLAN):
            message.parts.insert(0, Part("text", slot, (_PLAN,), WHOLE, value[_PLAN]))
            message.extra = {key: item for key, item in (message.extra or {}).items() if key != _PLAN} or None
        return message

    def shared_text(self, part: Part) -> tuple[JsonPath, ...]:
        return (("content",), (_PLAN,)) if part.kind == "call" else ()

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        changes = super().tidy(slot, value)
        placed = _with_text_in_place(value)
        for key in (_PLAN, "content"):
            if key not in placed and key in value:
                changes.append(Cut(slot.record, (*slot.path, key)))
            elif placed.get(key) != value.get(key):
                changes.append(Put(slot.record, (*slot.path, key), placed[key]))
        return changes

    def in_own_form(self, message: Message) -> dict[str, Json]:
        return _with_text_in_place(message.slots[0].value)

    def message_with(self, role: str, parts: Sequence[Part | None], blocks: list[Json]) -> Json:
        return _with_text_in_place(super().message_with(role, parts, blocks))

    def render(self, message: Message) -> Json:
        plans = [part for part in message.parts if part.path == (_PLAN,)]
        if not plans:
            return super().render(message)
        rest = super().render(message.with_parts([part for part in message.parts if part not in plans]))
        rendered = {**rest, _PLAN: plans[0].content}
        return rendered if message.of("call") else _with_text_in_place(rendered)


def _with_text_in_place(message: dict[str, Json]) -> dict[str, Json]:
    """Move an assistant's text into the plan if the message has calls, and into the content if it has none."""
    if message.get("role") != "assistant":
        return message
    plan, content = message.get(_PLAN), message.get("content")
    rest = {key: value for key, value in message.items() if key not in (_PLAN, "content")}
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []
    if not message.get("tool_calls"):
        if not plan:
            return message
        return {**rest, "content": [{"type": "text", "text": plan}, *blocks] if blocks else plan}
    if not any(dig(block, ("type",)) == "text" for block in blocks) and content != "":
        return message
    texts = [block.get("text") for block in blocks if dig(block, ("type",)) == "text"]
    others = [block for block in blocks if dig(block, ("type",)) != "text"]
    plan = "\n".join(str(text) for text in (plan, *texts) if text)
    return {**rest, **({_PLAN: plan} if plan else {}), **({"content": others} if others else {})}
