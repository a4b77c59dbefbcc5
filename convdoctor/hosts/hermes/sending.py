"""What Hermes mends in memory before each request. It keeps the request valid by dropping what does not fit."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import well_formed
from convdoctor.hostkit.routes import Route
from convdoctor.hosts.hermes.routes import needs_reasoning
from convdoctor.hosts.hermes.rows import REASONING_ITEMS, THINKING
from convdoctor.model.messages import Message, Part, merged
from convdoctor.stores.database import RowRecord
from convdoctor.syntax.jsontext import try_loads

_NO_RESULT = "[Result unavailable — see context summary above]"
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_OWN_KEYS = ("call_id", "response_item_id")
_INVALID = object()


def loaded(records: Sequence[RowRecord], route: Route) -> list[Message]:
    """The rows as messages, less the replies that hold only reasoning."""
    messages: list[Message] = []
    for record in records:
        message, row = CHAT.read(record), record.row
        message.time = row.get("timestamp")
        if message.role == "assistant":
            thought = string(row.get("reasoning_content") or row.get("reasoning"))
            unusable_items = row.get(REASONING_ITEMS) and route.dialect != "responses"
            has_reasoning = thought.strip() or row.get(THINKING) or unusable_items
            if has_reasoning and _is_blank(message):
                continue
            message.extra = {"reasoning_content": thought or " "} if needs_reasoning(route) else {}
            if route.dialect == "chat" and (details := record.value.get(THINKING)):
                message.extra = {**message.extra, THINKING: details}
        if message.role in _ROLES:
            messages.append(message)
    return messages


def each_mended(messages: Sequence[Message], route: Route) -> list[Message]:
    """Broken arguments become `{}`. The notice of that, which Hermes puts ahead of the result, is left out here."""
    unsent = _OWN_KEYS if route.model_matches("gemini|gemma") else (*_OWN_KEYS, "extra_content")
    return [message.with_parts([_mended(part, unsent) for part in message.parts]) for message in messages]


def _is_blank(message: Message) -> bool:
    return all(part.kind == "text" and part.blank for part in message.parts)


def _mended(part: Part, unsent_keys: Sequence[str]) -> Part:
    part = well_formed(part)
    if part.kind != "call":
        return part
    arguments = part.content
    if not isinstance(arguments, str) or try_loads(arguments, _INVALID) is _INVALID:
        arguments = "{}"
    name = part.name if part.name.strip() else "invalid_tool_call"
    extra = {key: value for key, value in (part.extra or {}).items() if key not in unsent_keys}
    return part.sent_as(content=arguments, name=name, extra=extra)


def _joined(messages: Sequence[Message], role: str) -> list[Message]:
    runs: list[list[Message]] = []
    for message in messages:
        previous = runs[-1][-1] if runs else None
        joinable = previous and (role == "assistant" or previous.form == message.form == "string")
        if previous and joinable and previous.role == message.role == role:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] if len(run) == 1 else _merged_into_one(run) for run in runs]


def _merged_into_one(run: Sequence[Message]) -> Message:
    message = merged(run)
    message.parts = [part for part in message.parts if part.kind != "text" or not part.blank] or message.parts[:1]
    message.form = "string"
    return message


def in_turns(messages: Sequence[Message]) -> list[Message]:
    """Neighbours of one role are merged. So is a last user message, with the next one: it may as well be empty."""
    turns = _joined(_joined(messages, "assistant"), "user")
    return turns[:-1] if turns and turns[-1].role == "user" and _is_blank(turns[-1]) else turns


def healed(messages: Sequence[Message]) -> list[Message]:
    """Results with no call in their turn are dropped, missing ones made up, and a repeated id is sent only once."""
    return _without_repeats(_with_stubs(in_turns(_without_orphans(messages))))


def _without_orphans(messages: Sequence[Message]) -> list[Message]:
    kept: list[Message] = []
    waiting: set[str] = set()
    for message in _joined(messages, "assistant"):
        if message.role in ("assistant", "user"):
            waiting = {call.id for call in message.of("call") if call.id}
        elif message.role == "tool":
            if message.parts[0].id not in waiting:
                continue
            waiting.remove(message.parts[0].id)
        kept.append(message)
    return kept


def _with_stubs(messages: Sequence[Message]) -> list[Message]:
    answered = {message.parts[0].id for message in messages if message.role == "tool"}
    sent = []
    for message in messages:
        sent.append(message)
        for call in message.of("call"):
            if call.id and call.id not in answered:
                stub = Part("result", content=_NO_RESULT, id=call.id, name=call.name)
                sent.append(Message("tool", [stub], form="string", extra={"name": call.name}))
    return sent


def _without_repeats(messages: Sequence[Message]) -> list[Message]:
    seen: set[tuple[str, str]] = set()
    sent = []
    for message in messages:
        kept = []
        for part in message.parts:
            if (part.kind, part.id) not in seen:
                kept.append(part)
            if part.id:
                seen.add((part.kind, part.id))
        if len(kept) < len(message.parts):
            if message.role == "tool":
                continue
            message = message.with_parts(kept)
            if not message.of("call"):  # the list stays, empty
                message.extra = {**(message.extra or {}), "tool_calls": []}
        sent.append(message)
    return sent
