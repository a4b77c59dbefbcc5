"""One request that was captured, and the conversation that it makes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convdoctor.dialects.dialect import WHOLE, Dialect
from convdoctor.dialects.histories import conversation_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message, Moment, Part, Slot
from convdoctor.model.records import JsonPath, Record, dig
from convdoctor.model.tools import tools_of
from convdoctor.syntax.jsontext import try_loads

Outcome: TypeAlias = Literal["accepted", "rejected", "unknown"]
"""unknown: no answer was captured, or one that does not judge the request, such as a rate limit."""

Place: TypeAlias = tuple[Record, JsonPath]

_MASK = re.compile(
    r"<[\w -]+>|\[[A-Z_ ]+\]|\{\{|\*\*\*|@@@langfuseMedia|\.\.\.|…"
    r"|(?<![A-Za-z0-9+/])(?i:redacted|filtered|scrubbed|masked|truncated|omitted|x{6,})(?![A-Za-z0-9+/])"
)
_MASKED_ARGUMENTS = re.compile(
    r"<[A-Z_ ]+>|\[[A-Z_ ]+\]|\*\*\*|(\.\.\.|…)\W*$|(?i:\b(redacted|filtered|scrubbed|masked|truncated|omitted)\b)"
)
_EDGE = 200


@dataclass(eq=False, slots=True)
class CapturedRequest:
    conversation: Conversation | None
    """None if its history cannot be read."""
    place: Place
    outcome: Outcome = "unknown"
    error: str = ""
    error_place: Place | None = None
    time: Moment = None
    lossy: bool = False
    """What was captured differs from what was sent, so only the provider's own word makes a fault of it."""


def request_at(record: Record, path: JsonPath, dialect: Dialect) -> Conversation:
    """The conversation whose history lies at `path`: a list, one message, or the text of a prompt."""
    history = dig(record.value, path)
    if isinstance(history, str):
        slot = Slot(record, path, dialect)
        messages = [Message("user", [Part("text", slot, (), WHOLE, history)], (slot,), "string")]
    elif isinstance(history, list):
        messages = [dialect.read(record, (*path, index)) for index in range(len(history))]
    else:
        messages = [dialect.read(record, path)]
    conversation = conversation_of("", dialect, messages)
    if path and isinstance(path[-1], str):
        request = dig(record.value, path[:-1])
        model = request.get("model") or request.get("modelId")
        conversation.model, conversation.tools = model if isinstance(model, str) else None, tools_of(request)
        conversation.settings = {key: value for key, value in request.items() if key != path[-1]}
        conversation.settings_at = (record, path[:-1])
    return conversation


def is_masked(conversation: Conversation) -> bool:
    """Whether a recorder has overwritten or shortened something that a provider checks. Masked prose does no harm."""
    for message in conversation.messages:
        values = [(message.extra or {}).get("id")]
        for part in (part for own in message.parts for part in (own, *own.children)):
            values += [part.id, part.signature]
            if part.kind in MEDIA:
                values += [part.content, part.url]
            elif part.kind == "call" and _has_masked_arguments(part):
                return True
        if any(isinstance(value, str) and _MASK.search(f"{value[:_EDGE]} {value[-_EDGE:]}") for value in values):
            return True
    return False


def _has_masked_arguments(call: Part) -> bool:
    text = call.content
    if not isinstance(text, str) or isinstance(try_loads(text), dict):
        return False
    return _MASKED_ARGUMENTS.search(text[:_EDGE] + text[-_EDGE:]) is not None
