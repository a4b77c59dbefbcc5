"""What the SDK does to a session's items before it sends them."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from itertools import pairwise

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import string
from convdoctor.dialects.responses import Responses
from convdoctor.hostkit.host import version_of
from convdoctor.model.conversation import Conversation, Damage, Effect
from convdoctor.model.edits import Edit, Fix, Set
from convdoctor.model.messages import Message, Part, Slot, merged
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Location, dig
from convdoctor.options import Options

_HEALS_SINCE = (0, 28)
"""The first version that was seen to heal. 0.3.3 sends what is stored."""

_THOUGHT_SIGNATURE = ("provider_data", "thought_signature")
_THINKING_BLOCKS = ("provider_data", "thinking_blocks")
_FAKE_ID = "__fake_id__"
_PRIVATE_KEYS = frozenset({"provider_data", "created_by", "_agents_tool_description", "_agents_tool_title"})


class _Items(Responses):
    def text_message(self, role: str, text: str) -> Json:
        """The one form that the SDK's converter to Chat takes for any role."""
        return {"role": role, "content": text}


ITEMS = _Items()


def conversation_of(id: str, items: list[Message], options: Options) -> Conversation:
    replies = (item.extra for item in reversed(items) if item.role == "assistant" and item.extra)
    reply = next((keys for keys in replies if "id" in keys), {})
    dialect = options.dialect or ("chat" if reply.get("id") == _FAKE_ID else "responses")
    model = dig(reply, ("provider_data", "model"))
    if dialect == "chat" and options.error and not options.dialect and any(_thinking_of(item) for item in items):
        dialect = "anthropic"  # the error is about the request that LiteLLM made for Claude
    conversation = Conversation(id, items, dialect, "responses", model if isinstance(model, str) else None)
    conversation.behaviour.open_call = "sent"
    version = version_of(options.host_version)
    # A version that heals notes its model on every reply that came over Chat.
    if version >= _HEALS_SINCE if version else reply.get("id") != _FAKE_ID or "provider_data" in reply:
        _heal(conversation)
        if options.error:  # it may show that an older version sent the open last turn, or a split pair, after all
            conversation.unhealed = items if conversation.messages != items else None
            conversation.behaviour.window_cut = "mended" if version else "may-split"
    if dialect != "responses":
        conversation.messages = _for_chat(conversation.messages, dialect == "anthropic")
        conversation.unhealed = conversation.unhealed and _for_chat(conversation.unhealed, dialect == "anthropic")
    if dialect == "chat":
        _pass_back(conversation, items, (options.model or conversation.model or "").lower())
    return conversation


def _pass_back(conversation: Conversation, items: list[Message], model: str) -> None:
    """On Chat, the converter gives a call its Gemini signature, and for DeepSeek or Claude a reply its reasoning."""
    thoughts: dict[Slot, dict[str, Json]] = {}
    for item, reply in pairwise(items):
        if item.parts and item.parts[0].kind == "reasoning" and reply.role == "assistant":
            if "deepseek" in model and item.parts[0].text:
                thoughts[reply.slots[0]] = {"reasoning_content": item.parts[0].text}
            elif ("claude" in model or "anthropic" in model) and (blocks := _thinking_of(item)):
                thoughts[reply.slots[0]] = {"thinking_blocks": blocks}
    for call in _halves(items, "call"):
        if signature := dig(call.raw, _THOUGHT_SIGNATURE):
            call.signature, call.fields = str(signature), {**call.fields, "signature": _THOUGHT_SIGNATURE}
    if thoughts:
        conversation.messages, conversation.grouped_as_dialect = CHAT.arrange(conversation.messages), "chat"
        conversation.unhealed = conversation.unhealed and CHAT.arrange(conversation.unhealed)
        for message in conversation.messages:
            if thought := next(filter(None, map(thoughts.get, message.slots)), None):
                message.extra = thought


def _heal(conversation: Conversation) -> None:
    items = _without_private(conversation.messages) if conversation.dialect == "responses" else conversation.messages
    calls, results = _halves(items, "call"), _halves(items, "result")
    answered = {part.id for part in results}
    unanswered = {part for part in calls if part.id not in answered}
    conversation.behaviour.window_cut = "mended"
    if unanswered:
        conversation.unhealed = _less_open_end(items, unanswered)
        items = _without_calls(items, unanswered)
    conversation.messages = _merged_by_id(items)
    if len(conversation.messages) < len(items):
        conversation.damage += _repeated_ids(items, conversation)


def _halves(items: list[Message], kind: str) -> list[Part]:
    return [item.parts[0] for item in items if item.parts and item.parts[0].kind == kind]


def _without_private(items: list[Message]) -> list[Message]:
    kept = []
    for item in items:
        keys = item.extra
        if keys and (keys.get("id") == _FAKE_ID or not _PRIVATE_KEYS.isdisjoint(keys)):
            if keys.get("type") == "reasoning" and keys.get("provider_data"):
                continue
            item = item.with_parts(item.parts)
            item.extra = {k: v for k, v in keys.items() if k not in _PRIVATE_KEYS and (k, v) != ("id", _FAKE_ID)}
        kept.append(item)
    return kept


def _without_calls(items: list[Message], calls: set[Part]) -> list[Message]:
    """The reasoning directly before a dropped call goes with it."""
    kept, dropping = [], False
    for item in reversed(items):
        first = item.parts[0] if item.parts else None
        dropping = first in calls or (dropping and first is not None and first.kind == "reasoning")
        if not dropping:
            kept.append(item)
    return kept[::-1]


def _less_open_end(items: list[Message], unanswered: set[Part]) -> list[Message]:
    """Calls of the last turn may be awaiting approval, which the session does not record. They are no loss yet."""
    start = len(items)
    while start and items[start - 1].role == "tool":
        start -= 1
    while start and items[start - 1].role == "assistant":
        start -= 1
    return items[:start] + _without_calls(items[start:], unanswered)


def _merge_key(item: Message) -> tuple[str, str] | None:
    if not item.parts:
        return None
    kind = item.parts[0].kind
    if kind == "call" or kind == "result":
        return (kind, item.parts[0].id) if item.parts[0].id else None
    if item.extra and (kind == "reasoning" or item.role == "other"):
        id = item.extra.get("id")
        return (str(item.extra.get("type")), id) if type(id) is str and id != _FAKE_ID else None
    return None


def _merged_by_id(items: list[Message]) -> list[Message]:
    """Of items with one id the latest is sent: a call or reasoning in the first one's place, any other in its own."""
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


def _repeated_ids(items: list[Message], conversation: Conversation) -> Iterator[Damage]:
    """Merging loses the earlier exchange, and on Chat it parts the call that is left from its result."""
    by_id: dict[str, list[Part]] = {}
    for call in _halves(items, "call"):
        by_id.setdefault(call.id, []).append(call)
    result_of = pair(items, "responses").result_of
    parted: set[str] = set()
    if conversation.dialect != "responses":
        parted = {part.id for part in pair(CHAT.arrange(_for_chat(conversation.messages)), "chat").misplaced}
    for id, calls in by_id.items():
        exchanges = [[call, *([result_of[call]] if call in result_of else [])] for call in calls]
        calls_differ = len({(call.name, call.text) for call in calls}) > 1
        results_differ = len({result_of[call].text for call in calls if call in result_of}) > 1
        if not id or len(calls) == 1 or not (id in parted or calls_differ or results_differ):
            continue
        edits: list[Edit] = []
        for exchange in exchanges[1:]:
            new = "c" + uuid.uuid4().hex[:8]
            edits += [Set(part, "id", new) for part in exchange]
        effect: Effect = "fatal" if id in parted else "lossy"
        outcome = "sends the call apart from its result" if id in parted else "leaves out the earlier exchange"
        message = f'the call id "{id}" is used again, so the SDK merges the calls and {outcome}'
        fix = Fix("give each later call a new id, and its result too", edits)
        yield Damage("unique-call-ids", effect, calls[1].locate() or Location(), message, fix)


def _thinking_of(item: Message) -> list[Json]:
    """Return Claude's blocks, as LiteLLM gave them for a reasoning item."""
    blocks = dig(item.extra, _THINKING_BLOCKS) if item.parts and item.parts[0].kind == "reasoning" else None
    return [block for block in blocks if type(block) is dict] if type(blocks) is list else []


def _as_thinking(reasoning: Part, index: int, block: Json) -> Part:
    """Each block stands for the whole item, which repeats its text and signature and so is removed as one."""
    fields = {"content": (*_THINKING_BLOCKS, index, "thinking"), "signature": (*_THINKING_BLOCKS, index, "signature")}
    signature = string(block.get("signature") or block.get("data"))
    name, text = string(block.get("type")), block.get("thinking")
    return reasoning.sent_as(name=name, content=text, signature=signature, fields=fields)


def _for_chat(items: list[Message], keeps_thinking: bool = False) -> list[Message]:
    """What the SDK's converter does beyond regrouping."""
    converted: list[Message] = []
    calls_lead = False
    for item in items:
        first = item.parts[0] if item.parts else None
        kind = first.kind if first else None
        if first and kind == "reasoning":
            if keeps_thinking and (blocks := _thinking_of(item)):
                converted.append(item.with_parts([_as_thinking(first, i, block) for i, block in enumerate(blocks)]))
            continue
        if first and kind == "call":
            calls_lead = calls_lead or not converted or converted[-1].role != "assistant"
            converted.append(item if first.content else item.with_parts([first.sent_as(content="{}")]))
            continue
        if first and kind == "result" and any(child.kind != "text" for child in first.children):
            texts = [child for child in first.children if child.kind == "text"]
            item = item.with_parts([first.sent_as(children=texts, content=None if texts else "[tool output omitted]")])
        elif item.role == "assistant" and calls_lead:  # text stored behind its turn's calls joins them
            turn = [item]
            while converted and converted[-1].role == "assistant":
                turn.append(converted.pop())
            item = merged(turn[::-1])
        elif item.role == "assistant" and kind == "text" and len(item.parts) == 1:
            item = Message(item.role, item.parts, item.slots, "string", None, item.time)
        calls_lead = False
        converted.append(item)
    return converted
