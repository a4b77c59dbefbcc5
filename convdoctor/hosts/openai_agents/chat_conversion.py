"""How the SDK converts Responses items for Chat Completions, which it also uses to reach LiteLLM."""

from __future__ import annotations

from itertools import pairwise

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import OnWire
from convdoctor.model.messages import Kind, Message, Part, Slot, merged
from convdoctor.model.records import Json, dig

_THOUGHT_SIGNATURE = ("provider_data", "thought_signature")
_THINKING_BLOCKS = ("provider_data", "thinking_blocks")


def first_kind(item: Message) -> Kind | None:
    return item.parts[0].kind if item.parts else None


def parts_of_kind(items: list[Message], kind: Kind) -> list[Part]:
    """Return the calls or the results of these items."""
    return [item.parts[0] for item in items if item.parts and item.parts[0].kind == kind]


def attach_gemini_signatures(items: list[Message]) -> None:
    for call in parts_of_kind(items, "call"):
        if signature := dig(call.raw, _THOUGHT_SIGNATURE):
            call.signature = str(signature)
            call.fields = {**call.fields, "signature": _THOUGHT_SIGNATURE}


def with_reasoning_keys(converted: list[Message], stored: list[Message], route: Route) -> OnWire:
    """Give each reply its reasoning, if the model is DeepSeek or Claude."""
    keys_by_slot: dict[Slot, dict[str, Json]] = {}
    for item, reply in pairwise(stored):
        if reply.role == "assistant" and first_kind(item) == "reasoning" and (keys := _reasoning_keys(item, route)):
            keys_by_slot[reply.slots[0]] = keys
    if not keys_by_slot:
        return OnWire(converted)
    grouped = CHAT.arrange(converted)
    for message in grouped:
        if keys := next(filter(None, map(keys_by_slot.get, message.slots)), None):
            message.extra = keys
    return OnWire(grouped, is_grouped=True)


def _reasoning_keys(reasoning: Message, route: Route) -> dict[str, Json] | None:
    if route.model_matches("deepseek") and reasoning.parts[0].text:
        return {"reasoning_content": reasoning.parts[0].text}
    if route.model_matches("claude|anthropic") and (blocks := thinking_blocks(reasoning)):
        return {"thinking_blocks": blocks}
    return None


def thinking_blocks(item: Message) -> list[Json]:
    """Return Claude's blocks, as LiteLLM gave them for a reasoning item."""
    blocks = dig(item.extra, _THINKING_BLOCKS) if first_kind(item) == "reasoning" else None
    return [block for block in blocks if type(block) is dict] if type(blocks) is list else []


def for_chat(items: list[Message], keeps_thinking: bool = False) -> list[Message]:
    """Apply what the SDK's converter does, apart from grouping the items into messages."""
    converted: list[Message] = []
    turn_began_with_call = False
    for item in items:
        kind = first_kind(item)
        if kind == "reasoning":
            if keeps_thinking and (blocks := thinking_blocks(item)):
                converted.append(_as_thinking(item, blocks))
        elif kind == "call":
            if not converted or converted[-1].role != "assistant":
                turn_began_with_call = True
            converted.append(_with_arguments(item))
        else:
            if item.role == "assistant" and turn_began_with_call:  # Text that is stored behind the calls joins them.
                converted.append(merged([*_pop_last_turn(converted), item]))
            else:
                converted.append(_as_plain_text(item))
            turn_began_with_call = False
    return converted


def _pop_last_turn(messages: list[Message]) -> list[Message]:
    turn = []
    while messages and messages[-1].role == "assistant":
        turn.append(messages.pop())
    return turn[::-1]


def _with_arguments(item: Message) -> Message:
    call = item.parts[0]
    return item if call.content else item.with_parts([call.sent_as(content="{}")])


def _as_plain_text(item: Message) -> Message:
    """Reduce a result to its texts, and send a reply's only text as a string."""
    kind = first_kind(item)
    if kind == "result" and any(child.kind != "text" for child in item.parts[0].children):
        result = item.parts[0]
        texts = [child for child in result.children if child.kind == "text"]
        return item.with_parts([result.sent_as(children=texts, content=None if texts else "[tool output omitted]")])
    if item.role == "assistant" and kind == "text" and len(item.parts) == 1:
        return Message(item.role, item.parts, item.slots, "string", None, item.time)
    return item


def _as_thinking(item: Message, blocks: list[Json]) -> Message:
    """Make a part of each block. All point at the whole item, which repeats their content and so is removed as one."""
    parts = []
    for index, block in enumerate(blocks):
        path = (*_THINKING_BLOCKS, index)
        fields = {"content": (*path, "thinking"), "signature": (*path, "signature")}
        signature = string(block.get("signature") or block.get("data"))
        name = string(block.get("type"))
        parts.append(
            item.parts[0].sent_as(name=name, content=block.get("thinking"), signature=signature, fields=fields)
        )
    return item.with_parts(parts)
