"""Telling whether the messages of an unknown program really are in the dialect that they were read as.

If a program keeps its calls where the dialect does not look, a sound history seems broken and a broken one sound. Each
function named `why_…` returns the reason to refuse a conversation, or None.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any

from convdoctor.dialects.histories import ROLES, is_message
from convdoctor.errors import NotUnderstood, not_understood
from convdoctor.formats.thread_keys import Fields, is_named, names_in, snake_case
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import CALL_AS_TEXT, RESULT_AS_TEXT
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, dig

CALLS_UNKNOWN = "it keeps tool calls in a layout that is not known"
_CALL_ID_KEY = r"(tool_|function_)?call_id|tool_use_id"
_TURNED_INTO_TEXT = re.compile(f"^({re.escape(RESULT_AS_TEXT)}|{re.escape(CALL_AS_TEXT)}) ", re.MULTILINE)
_MEDIA_UNKNOWN = "it keeps media in a layout that is not known"
CALL_TYPE = r"(tool|function)(_(call|use|result|response|request|return|output|invocation)s?)?|dynamic_tool"
CALL_KEY = (
    r"(tool|function)_(call|use|result|response|request|return|output|invocation)(s|_id|_states)?(_json)?"
    r"|tool_(args|arguments|input|params)"
)
KIND_KEY = r"((message|msg|content|event|block)_)?(type|kind)"
MEDIA_TYPE = r"image|audio|video|file|document|media|binary|attachment|(image|file)_(ref|path|data)|image_url"
MEDIA_KEY = r"(experimental_)?attachments|images?|files|media|image_(url|data|path|base64)s?"
_OTHER_CONTENT = r"parts|blocks|content_(blocks|parts)|segments"
_WIRE_BLOCKS: dict[str, tuple[str, ...]] = {
    "text": ("text",),
    "tool_use": ("id", "input", "name"),
    "tool_result": ("tool_use_id",),
    "image": ("source",),
    "document": ("source",),
    "image_url": ("image_url",),
    "file": ("file",),
}
"""The block types of real dialects. A real block has at least one of the keys that are listed for its type."""
_ORDINARY_KEYS = frozenset({"role", "content", "tool_calls", "tool_call_id"})
_WIRE_KEYS = _ORDINARY_KEYS | {"name", "function_call", "type", "id"}
SENT_KEYS = _WIRE_KEYS | {
    "parts", "status", "phase", "refusal", "audio", "annotations", "cache_control", "prefix", "reasoning",
    "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content",
}  # fmt: skip
"""The keys of a message that some provider takes. Any other is the storing program's own."""
_NOTHING: tuple[Json, ...] = (None, "", "[]", "{}", "null", 0, [], {})


class ResultsNotStored(NotUnderstood):
    """The program may store no results at all, in which case every call in its store only seems unanswered."""


def check_results_are_stored(conversation: Conversation, place: str) -> None:
    messages = conversation.messages
    if has_result(messages):
        return
    replied_to = sum(bool(first.of("call")) and _is_reply(second) for first, second in pairwise(messages))
    if replied_to > 1:
        why = f"{CALLS_UNKNOWN}: replies follow the calls, and no result is stored between them"
        raise not_understood(place, why, kind=ResultsNotStored)


def has_result(messages: Sequence[Message]) -> bool:
    return any(part.kind == "result" for message in messages for part in message.parts)


def is_ordinary(value: Json, keys: frozenset[str] = _ORDINARY_KEYS) -> bool:
    """Tell whether a message has only a role, text and plain calls. Most do, and need none of the checks here.

    It may have any of `keys`.
    """
    if type(value) is not dict or "content" not in value or "role" not in value:
        return False
    role, content = value["role"], value["content"]
    if type(role) is not str or role not in ROLES or not (type(content) is str or content is None):
        return False
    if role == "tool" and "tool_call_id" not in value:
        return False
    if len(value) == 2:
        return True
    calls = value.get("tool_calls")
    return keys.issuperset(value) and (not calls or (type(calls) is list and all(map(_is_wire_call, calls))))


def unusual_among(values: list[Json]) -> list[Json]:
    """List the messages that need checking. A key such as a thread's id or a time does not make a message unusual.

    A program gives all its messages such keys, so each key is judged once, and not for every message.
    """
    objects = [value for value in values if type(value) is dict]
    idle = {name for name in names_in(objects) if _may_be_idle(name)}
    idle -= {name for name in idle if dict in set(map(type, map(dict.get, objects, repeat(name))))}
    keys = _ORDINARY_KEYS | idle
    return [value for value in values if not is_ordinary(value, keys)]


def _may_be_idle(name: str) -> bool:
    """Tell whether no check here objects to this key, unless its value is an object."""
    return name not in _WIRE_KEYS and not _may_hold_content(name)


def loaded_values(conversation: Conversation) -> list[Json]:
    """List the stored messages that are in memory. Only ordinary ones are ever unloaded."""
    slots = [message.slots[0] for message in conversation.messages]
    return [slot.value if slot.path else slot.record.value for slot in slots if not slot.record.is_unloaded]


def why_not_understood(conversation: Conversation, unusual: Sequence[Json], is_request: bool) -> str | None:
    """Look for messages in an unknown layout. In a request body they are as sent, so most oddities are real faults."""
    dialect = conversation.dialect
    messages = conversation.messages
    if not is_request and (cause := _why_not_messages(unusual, len(messages), dialect)):
        return cause
    if dialect == "responses" and _is_chat([message.slots[0].value for message in messages]):
        return "it has Chat Completions messages where the Responses API takes items"
    objects = [value for value in unusual if isinstance(value, dict)]
    for value in objects:
        if cause := _why_not_read(value, dialect, is_request):
            return cause
    has_result_without_id = any(value.get("role") == "tool" and "tool_call_id" not in value for value in objects)
    return CALLS_UNKNOWN if has_result_without_id and not _has_any_known_call(messages) else None


def _has_any_known_call(messages: Sequence[Message]) -> bool:
    """Tell whether any message has a call, or the id of one, in the place where its dialect keeps it."""
    parts = (part for message in messages for part in message.parts)
    if any(part.kind == "call" or (part.kind == "result" and part.id) for part in parts):
        return True
    values = (message.slots[0].value for message in messages)
    return any(isinstance(value, dict) and "tool_call_id" in value for value in values)


def _why_not_messages(values: Sequence[Json], total: int, dialect: str) -> str | None:
    others = [value for value in values if not is_message(value) and not _is_bare_item(value, dialect)]
    if 2 * len(others) > total:
        return f"{len(others)} of its {total} records do not read as messages"
    roles = (value.get("role") for value in others if isinstance(value, dict))
    return CALLS_UNKNOWN if any(isinstance(role, str) and is_call_role(role) for role in roles) else None


def _is_bare_item(value: Json, dialect: str) -> bool:
    """Tell whether a value is valid without being a message: a Responses item, or a Gemini string or part."""
    return dialect == "gemini" or (dialect == "responses" and isinstance(value, dict) and "type" in value)


def is_call_role(role: str) -> bool:
    return role not in ROLES and any(word in role.lower() for word in ("tool", "call", "function"))


def _is_chat(values: Sequence[Json]) -> bool:
    objects = [value for value in values if isinstance(value, dict)]
    has_calls = any(value.get("tool_calls") or value.get("tool_call_id") for value in objects)
    return has_calls and all("role" in value for value in objects)


def _why_not_read(message: dict[str, Json], dialect: str, is_request: bool) -> str | None:
    if "role" not in message:
        return None
    content = message.get("content")
    if isinstance(content, list) and (cause := why_blocks_are_unknown(content, is_request)):
        return cause
    if is_request:
        return None
    if isinstance(content, list) and any(_is_untyped(block, dialect) for block in content):
        return "it has parts without a type, in a layout that is not known"
    if isinstance(content, dict) and "type" not in content and message["role"] != "tool":
        return "the content of a message is an object in a layout that is not known"
    return _why_keys_are_unknown(message)


def _why_keys_are_unknown(message: dict[str, Json]) -> str | None:
    calls = message.get("tool_calls")
    if calls and not (isinstance(calls, list) and all(map(_is_wire_call, calls))):
        return f"{CALLS_UNKNOWN} (tool_calls)"
    own = {key: value for key, value in message.items() if key not in _WIRE_KEYS}
    if "content" not in message:
        own.pop("parts", None)  # Gemini keeps its content there.
    if not own:
        return None
    cause = why_fields_are_unknown(own, has_calls=bool(calls or message.get("tool_call_id")))
    return (
        why_fields_are_unknown(own, has_calls=True) if cause and was_turned_into_text(message.get("content")) else cause
    )


def was_turned_into_text(content: Json) -> bool:
    """Tell whether a repair replaced a call or a result here. The program's keys that described it are still there."""
    return any(map(_TURNED_INTO_TEXT.search, _strings(content)))


def _is_untyped(block: Json, dialect: str) -> bool:
    """Tell whether a block lacks a type and is not one of Bedrock's, which have one key in lower camel case."""
    if not isinstance(block, dict) or not block or "type" in block:
        return False
    name = next(iter(block))
    if dialect == "bedrock":
        return name not in ("toolUse", "toolResult") and any(word in name.lower() for word in ("tool", "function"))
    return len(block) > 1 or not name[:1].islower() or is_named(CALL_TYPE, name)


def _is_wire_call(call: Json) -> bool:
    """Tell whether a call is in a provider's form: it has arguments, one id, and no result inside it."""
    if not isinstance(call, dict) or "result" in call or "output" in call:
        return False
    if "call_id" in call and call["call_id"] not in (None, call.get("id")):
        return False
    return "function" in call or "custom" in call or "arguments" in call


def why_fields_are_unknown(fields: Mapping[str, Any], has_calls: bool) -> str | None:
    """Look for calls, media or content in a message's other fields. With `has_calls`, calls there are copies."""
    for name, value in fields.items():
        if (
            not (isinstance(value, dict) or _may_hold_content(name))
            or value in _NOTHING
            or isinstance(value, int | float)
        ):
            continue
        if not has_calls and _describes_calls(name, value):
            return f"{CALLS_UNKNOWN} ({name})"
        if is_named(MEDIA_KEY, name):
            return f"{_MEDIA_UNKNOWN} ({name})"
        if is_named(_OTHER_CONTENT, name) and isinstance(value, list):
            return f"it keeps content in a layout that is not known ({name})"
    return None


def _describes_calls(name: str, value: Json) -> bool:
    inner_keys = [key for key, item in value.items() if item not in _NOTHING] if isinstance(value, dict) else []
    if any(is_named(CALL_KEY, key) for key in (name, *inner_keys)):
        return True
    return says_it_is_a_call(name, value) or bool(name == "tools" and dig(value, (0, "id")))


def says_it_is_a_call(name: str, value: object) -> bool:
    """Tell whether this field gives its message's kind as a call or a result."""
    return is_named(KIND_KEY, name) and isinstance(value, str) and is_named(CALL_TYPE, value[:40])


@lru_cache(maxsize=4096)
def _may_hold_content(name: str) -> bool:
    return name == "tools" or is_named("|".join((CALL_KEY, KIND_KEY, MEDIA_KEY, _OTHER_CONTENT)), name)


def why_blocks_are_unknown(blocks: list[Json], is_request: bool) -> str | None:
    """Look for blocks in a program's own layout.

    A type that is merely new passes. Providers name their types in snake case, and more specifically than `tool_call`.
    """
    for block in blocks:
        if not isinstance(block, dict):
            continue
        kind = block.get("type")
        if not isinstance(kind, str):
            continue
        if kind in _WIRE_BLOCKS:
            if is_request or len(block) == 1 or any(key in block for key in _WIRE_BLOCKS[kind]):
                continue
            return f"it has {kind} parts whose keys are not known ({', '.join(block)})"
        if is_named(CALL_TYPE, kind) or kind.startswith("tool-") or "toolCallId" in block:
            return f"{CALLS_UNKNOWN} (parts of type {kind})"
        if is_named(MEDIA_TYPE, kind) and (kind != snake_case(kind) or not is_request):
            return f"{_MEDIA_UNKNOWN} (parts of type {kind})"
    return None


def why_guess_fails(conversation: Conversation) -> str | None:
    """Look for signs that the layout leaves out what the program sends, or holds more than messages."""
    messages = conversation.messages
    empty = 0
    for message in messages:
        if message.role == "other" and conversation.dialect != "responses" and isinstance(message.slots[0].value, dict):
            return "it has records of other kinds among its messages"
        if not message.parts or message.parts[0].blank:
            empty += all(part.blank and part.kind == "text" for part in message.parts)
    if empty > 1 and 2 * empty > len(messages):
        return f"{empty} of its {len(messages)} messages read as empty, so their content must lie elsewhere"
    return _why_replies_contradict(conversation)


def _is_reply(message: Message) -> bool:
    return message.role == "assistant" and bool(message.text) and not was_turned_into_text(message.text)


def _why_replies_contradict(conversation: Conversation) -> str | None:
    """Look for shapes that no provider accepts. A reply after one shows that the program converts its messages."""
    earlier = before_last_reply(conversation.messages)
    in_another_role = f"{CALLS_UNKNOWN}: calls or results lie in messages of another role"
    lacks_tool_role = conversation.dialect == "anthropic"
    result_ids = []
    for message in earlier:
        role = message.role
        if role == "tool" and (lacks_tool_role or (message.extra and message.slots[0].value.get("tool_calls"))):
            return in_another_role
        for part in message.parts:
            if part.kind == "result":
                if role == "assistant":
                    return in_another_role
                result_ids.append(part.id)
    if not result_ids or conversation.dialect == "gemini" or any(result_ids):
        return None
    if any(part.id for message in earlier for part in message.of("call")):
        return f"{CALLS_UNKNOWN}: no result names its call"
    return None


def before_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    for index in reversed(range(len(messages))):
        if messages[index].role == "assistant":
            return messages[:index]
    return []


def why_calls_are_unread(messages: Sequence[Message], fields: Sequence[Fields]) -> str | None:
    """Find a message that is stored with the id of a call, although it reads as neither a call nor a result."""
    for name in (name for name in names_in(fields) if is_named(_CALL_ID_KEY, name)):
        marked = [message for message, own in zip(messages, fields, strict=True) if own.get(name)]
        # An id that every message has must be the id of something else, such as a telephone call.
        if len(marked) == len(messages):
            continue
        for message in marked:
            if not (message.of("call") or message.of("result") or was_turned_into_text(message.text)):
                return f"{CALLS_UNKNOWN}: a message of the role {message.role} has a {name}"
    return None


def why_partner_is_elsewhere(messages: Sequence[Message], fields: Iterable[Json], around: Json = None) -> str | None:
    """Look for an unpaired call or result whose id is also stored with another message, or next to the list."""
    calls, results = set(), set()
    for message in messages:
        for part in message.parts:
            if part.kind == "call":
                calls.add(part.id)
            elif part.kind == "result":
                results.add(part.id)
    if not (unpaired := (calls ^ results) - {""}):
        return None
    holders = {(index, part.id) for index, message in enumerate(messages) for part in message.parts}
    for index, value in enumerate([*fields, around]):
        is_named_here = any((index, id) not in holders for id in unpaired.intersection(_strings(value)))
        if is_named_here and not (index < len(messages) and was_turned_into_text(messages[index].text)):
            return f"{CALLS_UNKNOWN}: the id of an unpaired call or result is stored elsewhere too"
    return None


def _strings(value: Json) -> list[str]:
    pending = [value]
    for item in pending:
        if type(item) is dict:
            pending += item
            pending += item.values()
        elif type(item) is list:
            pending += item
    return [item for item in pending if type(item) is str]
