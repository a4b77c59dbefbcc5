"""No string that is sent contains half a UTF-16 surrogate pair."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

import orjson

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Drop, Edit, Fix, Set, SetKey, SetOption
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.numbers import exact_float, to_text
from convdoctor.model.records import Json
from convdoctor.rules.fixes import quoted, take_out
from convdoctor.rules.rule import Hit, Rule

_LONE = "[\ud800-\udbff](?![\udc00-\udfff])|(?<![\ud800-\udbff])[\udc00-\udfff]"
_REPLACE = "replace it with U+FFFD"


def _has_surrogate(value: Json) -> bool:
    """Test by encoding, which fails on a surrogate and is much faster than searching for one."""
    if value is None or (type(value) is str and value.isascii()):
        return False
    try:
        value.encode() if type(value) is str else orjson.dumps(value)
    except (UnicodeEncodeError, orjson.JSONEncodeError):
        return re.search(_LONE, _as_json(value)) is not None
    return False


def _as_json(value: Json) -> str:
    try:
        return to_text(value, skipkeys=True)
    except (RecursionError, ValueError):
        return "null"


def _with_surrogates_replaced(value: Json) -> Json:
    return json.loads(re.sub(_LONE, "\ufffd", _as_json(value)), parse_float=exact_float)


def _content(part: Part) -> Json:
    """Arguments that are a string of JSON can hide the fault in an escape of their own."""
    if part.kind in MEDIA:
        return None
    content = part.content
    if "json_text" not in part.fields or not isinstance(content, str):
        return content
    if "\\ud" not in content and "\\uD" not in content and not _has_surrogate(content):
        return None
    try:
        return json.loads(content, parse_float=exact_float)
    except (ValueError, RecursionError):
        return {"_invalid_arguments": content}


def _key_edits(target: Part | Message, members: Mapping[str, Json] | None) -> list[Edit]:
    return [
        SetKey(target, key, _with_surrogates_replaced(value))
        for key, value in (members or {}).items()
        if _has_surrogate(value)
    ]


def _part_edits(conversation: Conversation, part: Part) -> list[Edit]:
    edits = _key_edits(part, part.extra) if part.extra else []
    if part.kind != "opaque" and not (part.id.isascii() and part.name.isascii()):
        edits += [
            Set(part, key, _with_surrogates_replaced(v))
            for key, v in (("id", part.id), ("name", part.name))
            if _has_surrogate(v)
        ]
    if not _has_surrogate(content := _content(part)):
        return edits
    if "content" in part.fields or "json_text" in part.fields:
        return [*edits, Set(part, "content", _with_surrogates_replaced(content))]
    if not part.path and _has_surrogate(conversation.message_of(part).extra):
        return edits  # an item whose content is among its message's keys
    return edits + (_key_edits(part, part.raw if isinstance(part.raw, dict) else None) or [Drop(part)])


def _hits_in_settings(conversation: Conversation) -> Iterator[Hit]:
    for key, value in conversation.settings.items():
        if _has_surrogate(value):
            fix = Fix(_REPLACE, [SetOption(key, _with_surrogates_replaced(value))], keeps_content=True)
            fixes = [fix] if conversation.settings_at else []
            yield Hit(None, f"the request's {quoted(key)} holds half a surrogate pair", fixes)


def find(conversation: Conversation) -> Iterator[Hit]:
    if conversation.settings:
        yield from _hits_in_settings(conversation)
    if conversation.behaviour.is_valid_unicode:  # Only an escape inside a call's arguments can hold one.
        escaping = [call for call in conversation.parts("call") if type(call.content) is str and "\\u" in call.content]
        yield from _hits_in(conversation, escaping)
        return
    for message in conversation.messages:
        if message.extra and _has_surrogate(message.extra) and (edits := _key_edits(message, message.extra)):
            yield Hit(
                message, "a key of this message holds half a surrogate pair", [Fix(_REPLACE, edits, keeps_content=True)]
            )
        for part in message.parts:
            # This runs on every part, so the commonest ones are let through without a call.
            if part.is_unloaded:
                is_whole = True
            elif part.extra or not (part.id + part.name).isascii():
                is_whole = False
            elif type(content := part.content) is not str:
                is_whole = not _has_surrogate(content)
            else:
                has_escapes = part.kind == "call" and "\\u" in content
                is_whole = not has_escapes and (content.isascii() or not _has_surrogate(content))
            if not is_whole or part.children:
                yield from _hits_in(conversation, [part, *part.children])


def _hits_in(conversation: Conversation, parts: list[Part]) -> Iterator[Hit]:
    for part in parts:
        if not part.is_unloaded and (edits := _part_edits(conversation, part)):
            yield _hit(conversation, part, edits)


def _hit(conversation: Conversation, part: Part, edits: list[Edit]) -> Hit:
    fixes = [Fix(_REPLACE, edits, keeps_content=not any(isinstance(edit, Drop) for edit in edits))]
    if part.kind == "reasoning" and part.signature:
        fixes = [Fix("move the block to the quarantine, since it is signed and cannot be edited", [Drop(part)])]
    elif part.kind != "text":
        fixes.append(take_out(conversation, part))
    what = {"call": "tool call", "result": "tool result", "text": "text"}.get(part.kind, "block")
    return Hit(part, f"this {what} holds half a surrogate pair, as when an emoji is cut in two", fixes)


RULE = Rule(
    "lone-surrogate",
    "A string holds half a UTF-16 surrogate pair.",
    "The host truncated a long output in the middle of an emoji, or the model wrote half an escape sequence. "
    "Anthropic, llama.cpp (with a 500) and, according to one report, OpenAI then reject the body as invalid JSON. "
    "The column in the error is an offset into the request, not the index of a message.",
    "The half character is replaced with U+FFFD. A signed thinking block cannot be edited, so it is moved to the "
    "quarantine.",
    find,
    errors=(
        r"no low surrogate",
        r"(invalid|lone|unpaired|unmatched|missing) (high|low|leading|trailing)? surrogate",
        r"surrogates not allowed",
        r"surrogate u\+d[8c]00",
        r"unexpected end of hex escape",
    ),
)
