"""Conversations that are stored as they are sent, by a program that we do not know."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from convdoctor.dialects import ANTHROPIC, CHAT, DIALECTS, RESPONSES, detect_dialect
from convdoctor.dialects.dialect import Dialect
from convdoctor.dialects.shape import add_message
from convdoctor.model.changes import Moved
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Drop, Fix, Mend
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, JsonPath, Record, dig, members_of
from convdoctor.model.tools import tools_of
from convdoctor.options import Options

HISTORY_KEYS = ("messages", "input", "contents", "history", "conversation", "items")
ROLES = frozenset({"user", "assistant", "system", "developer", "tool", "model", "function"})
THREAD_KEYS = (
    *(f"{word}_?(id|uuid|key)" for word in ("conversation", "session", "thread", "chat", "(convo?|dialog(ue)?)")),
    "conversation|session|thread|chat|conv|(room|channel|topic)(_?id|_?uuid|_?key)?",
)
"""Patterns for the key or column that identifies a message's thread, the likeliest first."""
_ENVELOPES: tuple[JsonPath, ...] = ((), ("body",), ("params",), ("request",))
"""The paths at which a request can be: at the top, or inside a batch entry that wraps it."""


def is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    role = value.get("role")
    if isinstance(role, str) and role in ROLES:
        if "content" in value or "tool_calls" in value or "tool_call_id" in value:
            return True
        return len(value) == 1 or DIALECTS["gemini"].recognises(value)
    return "role" not in value and (RESPONSES.recognises(value) or DIALECTS["gemini"].recognises(value))


def history_path(value: Json) -> JsonPath | None:
    """Return the path to the list of messages in `value`, which is such a list or a request that holds one."""
    if isinstance(value, list):
        return () if any(map(is_message, value)) else None
    for envelope in _ENVELOPES:
        request = dig(value, envelope)
        if isinstance(request, dict):
            for key in HISTORY_KEYS:
                history = request.get(key)
                if isinstance(history, list) and (
                    any(map(is_message, history)) or (not history and "model" in request)
                ):
                    return (*envelope, key)
    return None


def history_paths(value: Json, depth: int = 3) -> list[JsonPath]:
    """Return every list of messages in an export: the usual one, and any other that has a user's message."""
    usual = history_path(value)
    if usual == () or not depth:
        return [] if usual is None else [usual]
    paths = [] if usual is None else [usual]
    for key, item in members_of(value):
        if isinstance(item, dict | list) and not (usual and key == usual[0]):
            found = history_paths(item, depth - 1)
            paths += [(key, *path) for path in found if isinstance(key, int) or _has_user(dig(item, path))]
    return paths


def _has_user(messages: list[Json]) -> bool:
    return 2 * sum(map(is_message, messages)) > len(messages) and any(dig(m, ("role",)) == "user" for m in messages)


def stored_dialect(messages: Iterable[Json], options: Options, request: dict[str, Json] | None = None) -> Dialect:
    """Detect the dialect.

    Plain text is the same in several, and then the options and the rest of the request decide.
    """
    if options.dialect and options.dialect not in DIALECTS:
        from convdoctor.dialects.variants import VARIANTS

        return VARIANTS[options.dialect]
    request = request or {}
    if isinstance(request.get("input"), list):
        return RESPONSES
    has_system_role = False

    def noting_system_role() -> Iterator[Json]:
        nonlocal has_system_role
        for message in messages:
            has_system_role = has_system_role or (type(message) is dict and message.get("role") == "system")
            yield message

    if found := detect_dialect(noting_system_role()):
        return found
    if "contents" in request or "toolConfig" in request or "modelId" in request:
        return DIALECTS["gemini" if "contents" in request else "bedrock"]
    if options.dialect in ("anthropic", "chat", "responses"):
        return DIALECTS[options.dialect]
    if options.provider:
        return ANTHROPIC if options.provider == "anthropic" else CHAT
    names_claude = str(options.model or request.get("model")).startswith("claude") and not has_system_role
    return ANTHROPIC if "system" in request or names_claude or dig(request, ("tools", 0, "input_schema")) else CHAT


def conversation_at(id: str, record: Record, path: JsonPath, options: Options, is_alone: bool = False) -> Conversation:
    """Return the conversation whose list of messages lies at `path`, with the settings of the request around it.

    `is_alone` says that the keys beside the list are not its own.
    """
    history = dig(record.value, path)
    request = dig(record.value, path[:-1]) if path and isinstance(path[-1], str) and not is_alone else {}
    dialect = stored_dialect(history, options, request)
    slots = [Slot(record, (*path, index), dialect) for index in range(len(history))]
    conversation = conversation_of(id, dialect, map(dialect.decode, history, slots))
    if request:
        add_settings(conversation, request, record, path)
    return conversation


def add_settings(conversation: Conversation, request: dict[str, Json], record: Record, path: JsonPath) -> None:
    """Give a conversation the model, tools and other keys of the request whose history lies at `path`."""
    model = request.get("model") or request.get("modelId")
    conversation.model = model if isinstance(model, str) else None
    conversation.tools = tools_of(request)
    conversation.settings = {key: value for key, value in request.items() if key != path[-1]}
    conversation.settings_at = (record, path[:-1])


def conversation_of(id: str, dialect: Dialect, messages: Iterable[Message]) -> Conversation:
    conversation = Conversation(id, list(messages), dialect.name, grouped_as_dialect=dialect.name)
    for message in conversation.messages:
        if message.role == "other" and not isinstance(message.parts[0].content, dict) and (at := message.locate()):
            fix = Fix("move it to the quarantine", [Drop(message)])
            conversation.damage.append(Damage("malformed", "fatal", at, "this item is not a message", fix))
        elif message.role == "tool" and dialect is ANTHROPIC:
            conversation.damage.append(_chat_result(message))
    return conversation


def _chat_result(message: Message) -> Damage:
    """Return the damage and fix for a Chat Completions tool message in an Anthropic history."""
    slot = message.slots[0]
    call_id = slot.value.get("tool_call_id") or slot.value.get("tool_use_id") or ""
    content = Moved(slot.record, (*slot.path, "content")) if slot.value.get("content") else ""
    blocks = content if message.of("result") else [{"type": "tool_result", "tool_use_id": call_id, "content": content}]
    turn = Mend(changes=[add_message(slot, {"role": "user", "content": blocks})])
    fix = Fix("make it a user message with a tool_result block", [Drop(message), turn], keeps_content=True)
    return Damage("malformed", "fatal", slot.record.locate(slot.path), "this dialect has no role `tool`", fix)
