"""From the events to what is sent: the SDK's view of them, then LiteLLM's changes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import drop_blank_text, without
from convdoctor.hostkit.passed_reasoning import ItemKeys, summary_of
from convdoctor.hosts.openhands.events import EVENTS, REASONING_ITEM
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Record, dig


def stored_messages(events: Sequence[Record]) -> list[Message]:
    """Less what condensation has forgotten. The actions of one reply are one message."""
    view: list[Message] = []
    for record in events:
        event, message = record.value, EVENTS.read(record)
        if event["kind"] == "Condensation":
            forgotten = set(map(string, event.get("forgotten_event_ids") or ()))
            view = [kept for kept in view if _view_id(kept.slots[0].value) not in forgotten]
            if event.get("summary") is not None and isinstance(event.get("summary_offset"), int):
                view.insert(event["summary_offset"], message)
        elif message.role != "other":
            view.append(message)
    replies = groupby(view, lambda m: m.slots[0].value.get("llm_response_id", m) if m.of("call") else m)
    return [_combined(list(reply)) for _, reply in replies]


def _combined(actions: list[Message]) -> Message:
    """Join the actions of one reply. When there are several, the SDK loses their Responses reasoning item."""
    reply = merged(actions)
    if len(actions) == 1:
        return reply
    return reply.with_parts([part for part in reply.parts if REASONING_ITEM not in part.path])


def _view_id(event: Json) -> str:
    return string(event.get("id")) + ("-summary" if event["kind"] == "Condensation" else "")


def healed(messages: list[Message], dialect: str) -> list[Message]:
    pairing = pair(messages, "chat")
    gone = [*pairing.orphans, *(repeat for repeat, _ in pairing.repeats)]
    for exchange in pairing.exchanges:
        calls = exchange.calls
        if any(call not in pairing.result_of and not _will_run(call) for call in calls):
            gone += [*messages[exchange.first].parts, *filter(None, map(pairing.result_of.get, calls))]
        elif dialect == "anthropic":
            first = {call.id: call for call in reversed(calls)}
            gone += [part for call in calls if first[call.id] is not call for part in (call, *pairing.results(call))]
    return drop_blank_text(without(messages, gone), dialect)


def reasoning_of(reply: Message) -> str:
    event = reply.slots[0].value
    return string(event.get("llm_message", event).get("reasoning_content"))


def item_keys(part: Part) -> ItemKeys | None:
    """Give a part's keys on Responses."""
    if part.kind == "call":
        made_up = part.id if part.id.startswith("fc") else f"fc_{part.id}"
        return {"type": "function_call", "id": dig(part.raw, ("responses_item_id",)) or made_up}
    if part.kind != "reasoning":
        return {"type": "message"}
    if REASONING_ITEM not in part.path or (item := part.raw).get("id") is None:
        return None
    summary: list[Json] = item["summary"] if isinstance(item.get("summary"), list) else []
    content: list[Json] = item["content"] if isinstance(item.get("content"), list) else []
    return {
        "type": "reasoning",
        "id": item["id"],
        "summary": summary_of(summary),
        "content": [{"type": "reasoning_text", "text": text} for text in content] or None,
        **{key: item.get(key) or None for key in ("encrypted_content", "status")},
    }


def _will_run(call: Part) -> bool:
    """An open call whose arguments were valid runs again, and its result is stored behind the next prompt."""
    return call.slot is not None and call.slot.value.get("action") is not None
