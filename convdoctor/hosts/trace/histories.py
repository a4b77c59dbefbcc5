"""The conversation in a traced call's input, and how far it can be trusted."""

from __future__ import annotations

import re
from itertools import pairwise

from convdoctor.dialects import DIALECTS, detect_dialect
from convdoctor.dialects.histories import is_message, stored_dialect
from convdoctor.formats.captured import Place, request_at
from convdoctor.formats.understanding import SENT_KEYS, why_not_understood
from convdoctor.hosts.trace.calls import Call
from convdoctor.hosts.trace.shape import TracedMessages, is_tool_definition
from convdoctor.hosts.trace.spans import AttributeRecord
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.providers import provider_at
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.model.window import preamble_length
from convdoctor.options import Options
from convdoctor.stores.nested import NestedRecord

_HISTORY_PATHS: tuple[JsonPath, ...] = ((), ("messages", 0), ("messages",), ("contents",), ("input",))
_VENDOR_DIALECTS = (("bedrock", "bedrock"), ("anthropic", "anthropic"), ("gemini|vertex|google|gcp", "gemini"))
_SENDS_REASONING_BACK = r"deepseek|kimi|moonshot|gemini"
"""In Chat Completions these need their reasoning or its signature back, which tracers drop."""


class Unreadable(Exception):
    """There is a history, but it is cut short, masked or in an unknown layout."""


def history_of(call: Call) -> Place | None:
    """Find the history. Return None if the input was not captured or is a bare prompt. Raises `Unreadable`."""
    record, path = call.input
    while isinstance(text := dig(record.value, path), str):
        try:
            record, path = NestedRecord(record, path), ()
        except ValueError:
            if re.match(r'\s*"?[\[{]\s*[\[{"\\\']', text):
                raise Unreadable from None
            return None
    for inner in _HISTORY_PATHS:
        history = dig(record.value, path + inner)
        if isinstance(history, list) and history and not isinstance(history[0], list):
            return record, path + inner
        if inner == ("messages",) and isinstance(history, str):
            return history_of(call._replace(input=(record, path + inner)))
    return None


def conversation_of(call: Call, record: Record, path: JsonPath, options: Options) -> tuple[Conversation, bool]:
    """Return the conversation, and whether it differs from what was sent. Raises `Unreadable`."""
    sent = _as_sent(call, record, path, options)
    conversation = sent or _as_rewritten(call, record, path)
    conversation.model = conversation.model or call.model or None
    conversation.provider = provider_at(call.server)
    if held := dig(call.settings, ("previous_response_id",)):
        conversation.settings.setdefault("previous_response_id", held)
    model = (conversation.model or "").lower()
    lacks_reasoning = not sent and conversation.dialect == "chat" and bool(re.search(_SENDS_REASONING_BACK, model))
    is_altered = call.lossy or lacks_reasoning or (not sent and _may_be_items(record, conversation.messages))
    return conversation, is_altered or _is_partial(conversation.messages) or _lacks_ids(conversation)


def _as_sent(call: Call, record: Record, path: JsonPath, options: Options) -> Conversation | None:
    """Read messages that a wrapper around a provider's SDK kept in their wire format. Return None for other forms."""
    history = dig(record.value, path)
    if isinstance(record, AttributeRecord) or not all(map(_is_wire_message, history)):
        return None
    is_request = bool(path) and path[-1] in ("messages", "contents", "input") and (record, path) != call.input
    request = dig(record.value, path[:-1]) if is_request else {}
    # The options must not decide for the requests of plain text alone, or those would fall out of their thread.
    dialect = stored_dialect(history, Options(model=options.model), {"model": call.model, **request})
    if not detect_dialect(history) and call.vendor == "openai" and dialect.name == "anthropic":
        dialect = DIALECTS["chat"]
    conversation = request_at(record, path, dialect)
    if not is_request:
        conversation.settings = {}
        conversation.settings_at = None
        conversation.tools = None
    if dialect.name in ("anthropic", "bedrock", "gemini") and preamble_length(conversation.messages):
        conversation.grouped_as_dialect = None  # the tracer has put the system prompt among the messages
    has_foreign_results = dialect.name == "anthropic" and any(m.role == "tool" for m in conversation.messages)
    return None if has_foreign_results or why_not_understood(conversation, history, False) else conversation


def _is_wire_message(value: Json) -> bool:
    if not isinstance(value, dict) or is_tool_definition(value):
        return False
    if "role" not in value:
        return is_message(value) or _is_responses_item(value)
    has_typed_parts = isinstance(parts := value.get("parts"), list) and (
        not parts or any(dig(part, ("type",)) for part in parts)
    )
    has_content = bool(value.get("content") is not None or value.get("parts") or value.get("tool_calls"))
    own_keys = {key for key, item in value.items() if item is not None} - SENT_KEYS
    return is_message(value) and has_content and not has_typed_parts and not own_keys


def _is_responses_item(value: dict[str, Json]) -> bool:
    return str(value.get("type")).endswith(("_call", "_output", "reasoning", "_reference"))


def _as_rewritten(call: Call, record: Record, path: JsonPath) -> Conversation:
    history = dig(record.value, path)
    vendor = call.vendor.lower() or ("gemini" if call.model.startswith("gemini") else "")
    dialect = next((name for pattern, name in _VENDOR_DIALECTS if re.search(pattern, vendor)), "chat")
    shape = TracedMessages(dialect)
    messages = [shape.read(record, (*path, i)) for i, value in enumerate(history) if not is_tool_definition(value)]
    if not messages or any(message.role == "other" for message in messages):
        raise Unreadable
    return Conversation("", messages, dialect)


def _may_be_items(record: Record, messages: list[Message]) -> bool:
    """Tell whether flat attributes may have split a Responses turn, so that its calls look like separate turns."""
    if not isinstance(record, AttributeRecord):
        return False
    return any(first.of("call") and second.role == "assistant" for first, second in pairwise(messages))


def _is_partial(messages: list[Message]) -> bool:
    """Tell whether the tracer kept only the new messages: results, perhaps after their calls or before a prompt."""
    turns = messages[preamble_length(messages) :]
    if turns and turns[0].role == "user" and not turns[0].of("result"):
        return False
    first_input = next((index for index, message in enumerate(turns) if message.role != "assistant"), len(turns))
    return not any(message.role == "assistant" for message in turns[first_input:])


def _lacks_ids(conversation: Conversation) -> bool:
    """Tell whether the tracer dropped the ids of all results or of all calls, or the calls themselves."""
    if conversation.dialect == "gemini" and conversation.grouped_as_dialect:
        return False
    calls = [call for message in conversation.messages for call in message.of("call")]
    results = [result for message in conversation.messages for result in message.of("result")]
    if _has_no_id(calls) or _has_no_id(results):
        return True
    return bool(results) and not calls and any(map(_is_untraced_reply, conversation.messages))


def _has_no_id(parts: list[Part]) -> bool:
    return bool(parts) and not any(part.id for part in parts)


def _is_untraced_reply(message: Message) -> bool:
    return message.role == "assistant" and not any(part.slot for part in message.parts)
