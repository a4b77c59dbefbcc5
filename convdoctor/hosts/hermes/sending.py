"""How Hermes loads its rows, and what it mends before each request. It mostly drops whatever does not fit."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import map_parts, well_formed
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hosts.hermes.responses import item_placeholders
from convdoctor.hosts.hermes.routes import needs_reasoning
from convdoctor.hosts.hermes.rows import REASONING_ITEMS, THINKING
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.records import Json
from convdoctor.stores.database import RowRecord
from convdoctor.syntax.jsontext import try_loads

_NO_RESULT = "[Result unavailable — see context summary above]"
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_INTERNAL_KEYS = ("call_id", "response_item_id")
_INVALID = object()


def loaded(records: Sequence[RowRecord], route: Route) -> list[Message]:
    """Return the messages as Hermes loads them: merged into turns, and without replies that hold only reasoning."""
    messages: list[Message] = []
    for record in records:
        message = CHAT.read(record)
        message.time = record.row.get("timestamp")
        if message.role == "assistant":
            if _has_reasoning(record, route) and _is_blank(message):
                continue
            message.extra = _reasoning_keys(record, route)
            if route.dialect == "responses":
                message.parts = [*item_placeholders(record), *message.parts]
        if message.role in _ROLES:
            messages.append(message)
    return merge_turns(messages, "chat")


def _thought(record: RowRecord) -> str:
    return string(record.row.get("reasoning_content") or record.row.get("reasoning"))


def _has_reasoning(record: RowRecord, route: Route) -> bool:
    has_unusable_items = record.row.get(REASONING_ITEMS) and route.dialect != "responses"
    return bool(_thought(record).strip() or record.row.get(THINKING) or has_unusable_items)


def _reasoning_keys(record: RowRecord, route: Route) -> dict[str, Json]:
    keys: dict[str, Json] = {}
    if needs_reasoning(route):
        keys["reasoning_content"] = _thought(record) or " "
    if route.dialect == "chat" and (details := record.value.get(THINKING)):
        keys[THINKING] = details
    return keys


def _is_blank(message: Message) -> bool:
    return all(part.kind == "text" and part.blank for part in message.parts)


def _merge_adjacent(messages: Sequence[Message], role: str) -> list[Message]:
    runs: list[list[Message]] = []
    for message in messages:
        if message.role == role and runs and _can_merge(runs[-1][-1], message):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] if len(run) == 1 else _merged_into_one(run) for run in runs]


def _can_merge(previous: Message, message: Message) -> bool:
    return previous.role == message.role and (message.role == "assistant" or previous.form == message.form == "string")


def _merged_into_one(run: Sequence[Message]) -> Message:
    message = merged(run)
    message.parts = [part for part in message.parts if part.kind != "text" or not part.blank] or message.parts[:1]
    message.form = "string"
    return message


def merge_turns(messages: list[Message], dialect: str) -> list[Message]:
    """Merge adjacent messages of one role. A blank last user message is left out, as the next prompt merges with it."""
    turns = _merge_adjacent(_merge_adjacent(messages, "assistant"), "user")
    return turns[:-1] if turns and turns[-1].role == "user" and _is_blank(turns[-1]) else turns


def replace_lone_surrogates(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, well_formed)


def reset_broken_arguments(messages: list[Message], dialect: str) -> list[Message]:
    """Replace arguments that are not JSON with `{}`. Hermes also adds a notice to the result, which we leave out."""

    def reset(part: Part) -> Part:
        if isinstance(part.content, str) and try_loads(part.content, _INVALID) is not _INVALID:
            return part
        return part.sent_as(content="{}")

    return map_parts(messages, reset, ("call",))


def name_unnamed_calls(messages: list[Message], dialect: str) -> list[Message]:
    def named(part: Part) -> Part:
        return part.sent_as(name="invalid_tool_call") if not part.name.strip() else part

    return map_parts(messages, named, ("call",))


def drop_internal_keys(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Drop Hermes's own keys from calls, and a thought signature unless the model is Gemini or Gemma."""
    is_google = transcript.route.model_matches("gemini|gemma")
    unsent = _INTERNAL_KEYS if is_google else (*_INTERNAL_KEYS, "extra_content")

    def cleaned(part: Part) -> Part:
        return part.sent_as(extra={key: value for key, value in (part.extra or {}).items() if key not in unsent})

    return map_parts(messages, cleaned, ("call",))


def drop_results_outside_their_turn(messages: list[Message], dialect: str) -> list[Message]:
    kept: list[Message] = []
    waiting: set[str] = set()
    for message in messages:
        if message.role in ("assistant", "user"):
            waiting = {call.id for call in message.of("call") if call.id}
        elif message.role == "tool":
            if message.parts[0].id not in waiting:
                continue
            waiting.remove(message.parts[0].id)
        kept.append(message)
    return kept


def answer_unanswered_ids(messages: list[Message], dialect: str) -> list[Message]:
    answered = {message.parts[0].id for message in messages if message.role == "tool"}
    sent = []
    for message in messages:
        sent.append(message)
        for call in message.of("call"):
            if call.id and call.id not in answered:
                stub = Part("result", content=_NO_RESULT, id=call.id, name=call.name)
                sent.append(Message("tool", [stub], form="string", extra={"name": call.name}))
    return sent


def drop_repeated_ids(messages: list[Message], dialect: str) -> list[Message]:
    """Keep only the first call and the first result with each id."""
    seen: set[tuple[str, str]] = set()
    sent = []
    for message in messages:
        kept = []
        for part in message.parts:
            if (part.kind, part.id) not in seen:
                kept.append(part)
            if part.id and part.kind in ("call", "result"):
                seen.add((part.kind, part.id))
        if len(kept) < len(message.parts):
            if message.role == "tool":
                continue
            message = message.with_parts(kept)
            if not message.of("call"):  # Hermes still sends the list, although it is empty.
                message.extra = {**(message.extra or {}), "tool_calls": []}
        sent.append(message)
    return sent
