"""Step 1, for keys: a message has those that its dialect requires, and none that it does not define."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from convdoctor.dialects.variants import dialect_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Drop, Edit, Fix, Insert, SetKey
from convdoctor.model.losses import loss_in_key
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.records import Json, dig
from convdoctor.rules.content.empty import is_empty
from convdoctor.rules.content.keys import extra_keys, keys_with_content
from convdoctor.rules.fixes import every_part, quoted, unused_id
from convdoctor.rules.rule import Hit

_ON_MESSAGES: Mapping[str, set[str]] = {
    "chat": {"name", "prefix", "partial", "tool_name"},  # Ollama's own API names a result's tool with the second
    "responses": {"type", "id", "status", "phase", "name", "namespace", "caller", "async"},
}
_ON_BLOCKS: Mapping[str, set[str]] = {
    "anthropic": {"cache_control", "citations", "caller", "toolset_name", "status", "title", "context"},
    "responses": {"annotations", "logprobs"},
    "gemini": {"partMetadata", "part_metadata", "mediaResolution", "media_resolution"},
}
"""The optional keys that each dialect defines, beyond those which the model decodes."""

_PLAIN_ITEMS = (None, "message", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
_EDITABLE_KINDS = ("text", "call", "result", *MEDIA)


def text_in_undefined_keys(conversation: Conversation) -> Iterator[Hit]:
    """Find a message whose only words are in keys that are about to be deleted."""
    for message in conversation.messages:
        if not (message.slots and _has_plain_keys(conversation, message) and is_empty(conversation, message)):
            continue
        extra, unwanted = extra_keys(conversation, message), _unwanted(conversation, message)
        keys = [key for key in keys_with_content(extra) if key in unwanted and _holds_words(message, extra[key])]
        if keys:
            text = "\n".join(f"[{key}] {extra[key]}" for key in keys)
            fix = Fix("move it into the content", [Insert(message, message.role, [text]), Drop(message)])
            yield Hit(message, f"this message has its text in {quoted(keys[0])}", [fix])


def _holds_words(message: Message, value: Json) -> bool:
    """A reply has many keys that hold one word, such as its model or why it stopped."""
    words = r"[^\W\d_]{2}" if message.role == "user" else r"[^\W\d_]{2}\W*\s[^\W\d_]|[^\x00-\x7f]"
    return isinstance(value, str) and re.search(words, value) is not None


def undefined_keys(conversation: Conversation) -> Iterator[Hit]:
    for message in conversation.messages:
        if message.slots and _has_plain_keys(conversation, message):
            subjects: list[Part | Message] = [message]
            subjects += [part for outer in message.parts for part in (outer, *outer.children) if _is_block(part)]
            edits = [SetKey(subject, key, REMOVE) for subject in subjects for key in _unwanted(conversation, subject)]
            if edits:
                names = ", ".join(map(quoted, dict.fromkeys(edit.key for edit in edits)))
                yield Hit(message, "this message has keys that are not needed", [Fix(f"delete {names}", edits)])


def _has_plain_keys(conversation: Conversation, message: Message) -> bool:
    """Tell whether we know all of the message's keys. Built-in tools and Anthropic's system messages have their own."""
    if conversation.dialect == "responses":
        return message.role != "other" and dig(message.extra, ("type",)) in _PLAIN_ITEMS
    return message.role != "other" and (message.role != "system" or conversation.dialect == "chat")


def _is_block(part: Part) -> bool:
    return part.kind in _EDITABLE_KINDS and bool(part.path) and isinstance(part.path[-1], int)


def _unwanted(conversation: Conversation, subject: Part | Message) -> list[str]:
    """List the keys to delete. One that holds reasoning, an attachment or text is left to a later step."""
    is_message = isinstance(subject, Message)
    defined = (_ON_MESSAGES if is_message else _ON_BLOCKS).get(conversation.dialect, set())
    if isinstance(subject, Message) and subject.role == "tool" and conversation.dialect == "chat":
        defined = defined - {"name"}
    defined = defined | dialect_of(conversation).own_names
    unwanted = []
    for key, value in extra_keys(conversation, subject).items():
        is_empty = value is None or (value in ([], {}) and key not in defined)
        # In a store of a guessed layout, an unknown key is likely to be one that its program needs and does not send.
        is_undefined = key not in defined and not loss_in_key(key) and not conversation.about.guessed
        if is_empty or is_undefined:
            unwanted.append(key)
    return unwanted


def missing_keys(conversation: Conversation) -> Iterator[Hit]:
    if not conversation.behaviour.is_verbatim:
        return
    for message in conversation.messages:
        edits: list[Edit] = []
        if conversation.dialect == "chat":
            edits += [edit for call in message.of("call") for edit in _as_function_call(call)]
        elif conversation.dialect == "responses" and (kind := _missing_item_type(message)):
            edits.append(SetKey(message, "type", kind))
        if edits:
            yield Hit(message, "this message does not have the usual keys", [Fix("give it the usual keys", edits)])


def _as_function_call(call: Part) -> list[Edit]:
    """Give a Chat Completions call its type, and a `function` that holds only the name and the arguments."""
    stored = call.raw
    if "json_text" not in call.fields:  # a custom tool, or a call in Ollama's own form
        return []
    edits: list[Edit] = []
    if stored.get("type") != "function":
        edits.append(SetKey(call, "type", "function"))
    function = {"name": call.name, "arguments": call.content}
    if not isinstance(stored.get("function"), dict):
        edits += [SetKey(call, key, REMOVE) for key in function if key in stored]
        edits.append(SetKey(call, "function", function))
    elif stored["function"].keys() - function.keys():
        edits.append(SetKey(call, "function", function))
    return edits


def _missing_item_type(item: Message) -> str | None:
    stored = item.slots[0].value
    if not isinstance(stored, dict) or stored.get("type"):
        return None
    if "role" in stored:
        return "message"
    if "call_id" in stored and "arguments" in stored:
        return "function_call"
    return "function_call_output" if "call_id" in stored and "output" in stored else None


def legacy_function_turns(conversation: Conversation) -> Iterator[Hit]:
    """Turn `function_call` and the role `function`, which came before tool calls, into a call and its result."""
    if conversation.dialect != "chat":
        return
    messages = conversation.messages
    taken = {call.id for call in conversation.parts("call")}
    answered: Message | None = None
    for index, message in enumerate(messages):
        function = dig(message.extra, ("function_call",))
        edits: list[Edit] = []
        if isinstance(function, dict) and not message.of("call"):
            call_id = _legacy_id(function, taken)
            edits.append(SetKey(message, "tool_calls", [{"id": call_id, "type": "function", "function": function}]))
            edits.append(SetKey(message, "function_call", REMOVE))
            if index + 1 < len(messages) and messages[index + 1].role == "function":
                answered = messages[index + 1]
                edits += _as_tool_message(answered, call_id)
        elif message.role == "function" and message is not answered:
            edits += _as_tool_message(message, _legacy_id(message.extra, taken))
        if edits and message.slots:
            fix = Fix("rewrite it in the form of tool calls", edits)
            yield Hit(message, "this message is in the older form of function calls", [fix])


def _legacy_id(function: Json, taken: set[str]) -> str:
    call = Part("call", content=dig(function, ("arguments",)), name=str(dig(function, ("name",))))
    return unused_id(call, taken)


def _as_tool_message(message: Message, call_id: str) -> list[Edit]:
    return [SetKey(message, "role", "tool"), SetKey(message, "tool_call_id", call_id)]


def cache_markers(conversation: Conversation) -> Iterator[Hit]:
    """The last step removes these too. Until then they stay, since a provider that takes them is much cheaper so."""
    for part in every_part(conversation):
        if part.slot and dig(part.extra, ("cache_control",)):
            yield Hit(
                part, "this block has a cache marker", [Fix("delete it", [SetKey(part, "cache_control", REMOVE)])]
            )
