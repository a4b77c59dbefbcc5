"""Whether stored messages are one list, as opposed to a tree or to several threads in one place.

The functions take the fields that are stored with each message: a row's columns, or an object's keys.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from convdoctor.model.messages import Message

Fields: TypeAlias = Mapping[str, Any]

TURN = r"(run|turn|request|invocation|step|exchange|round|trace|batch|response|completion)(_(id|no|number|index))?"
TIME = r".*_(at|on|time|date|ts|timestamp)|(time|date)_.*|timestamp|ts|time|date|day|dt|created|updated"
"""Names of what changes in the course of one conversation."""
_EXPLAINED = (
    rf"{TURN}|{TIME}|(.*_)?(model|provider|tokens?|cost|latency|duration|temperature|lang|language|version)(_.*)?"
)
_PARENT = r"(parent|prev|previous|(in_)?reply_to)(_(message|msg|node))?(_(id|uuid|key))?"
_SELECTS = (
    r"(is_)?(in)?active|(is_)?(hidden|visible|archived|compacted|excluded|superseded|summary|summari[sz]ed|pruned"
    r"|selected|current|display_only|ephemeral|reverted)(_(at|by|message))?|(in|(include|exclude)_(in|from))_context"
)
_WIRE_KEYS = frozenset(
    {"role", "content", "parts", "tool_calls", "tool_call_id", "name", "type", "status", "call_id", "arguments"}
)


@lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()


@lru_cache(maxsize=4096)
def is_named(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, snake_case(name)) is not None


def parent_link(fields: Sequence[Fields]) -> str | None:
    """The field by which a message names the one before it."""
    names = (name for name in names_in(fields) if is_named(_PARENT, name))
    return next((name for name in names if any(own.get(name) for own in fields)), None)


def why_not_one_list(messages: Sequence[Message], fields: Sequence[Fields], explained: Collection[str]) -> str | None:
    link = parent_link(fields)
    if link and _branches(messages, [own.get(link) for own in fields]):
        return f"its messages form a tree, linked by {link}, and which branch is sent is not known"
    for name in names_in(fields):
        if name in explained or name in _WIRE_KEYS or name == link:
            continue
        values = [own.get(name) for own in fields]
        is_flag = is_named(_SELECTS, name) and not any(isinstance(value, list) for value in values)
        if is_flag and len({value in (None, 0, "", "0", "f", "false") for value in values}) > 1:
            return f"{name} seems to decide which messages are sent, in a way that is not known"
        if not is_named(_EXPLAINED, name) and _splits_into_threads(name, messages, values):
            return f"{name} seems to split the messages into separate threads"
    return None


def names_in(fields: Sequence[Fields]) -> list[str]:
    return list({name: None for own in fields for name in own})


def _branches(messages: Sequence[Message], parents: list[Any]) -> bool:
    if any(children > 1 for children in Counter(str(parent) for parent in parents if parent).values()):
        return True
    # An edited first question is a second root. Where no question has a parent, the link only ties reply to question.
    questions = [bool(parent) for message, parent in zip(messages, parents, strict=True) if message.role == "user"]
    return any(questions) and questions.count(False) > 1


def _splits_into_threads(name: str, messages: Sequence[Message], values: list[Any]) -> bool:
    """Several of the values each have a user's message and a reply."""
    if any(isinstance(value, dict | list | float) for value in values):
        return False
    roles: dict[Any, set[str]] = {}
    for message, value in zip(messages, values, strict=True):
        roles.setdefault(value, set()).add(message.role)
    dialogues = {value for value, own in roles.items() if "user" in own and "assistant" in own}
    if not dialogues or 2 * sum(value in dialogues for value in values) < len(values):
        return False
    is_id = is_named(r".*(id|key|name|number|phone|email)", name) and None not in roles
    return len(dialogues) > 1 or (is_id and sum("user" in own for own in roles.values()) > 1)
