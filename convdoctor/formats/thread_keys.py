"""Telling whether stored messages are one list, and not a tree or several threads.

The functions take the fields that are stored with each message: a row's columns, or an object's keys.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from convdoctor.dialects.histories import THREAD_KEYS
from convdoctor.model.messages import Message
from convdoctor.model.times import moment

Fields: TypeAlias = Mapping[str, Any]

TURN = r"(run|turn|request|invocation|step|exchange|round|trace|batch|response|completion)(_(id|no|number|index))?"
TIME = r".*_(at|on|time|date|ts|timestamp)|(time|date)_.*|timestamp|ts|time|date|day|dt|created|updated"
"""`TURN` and `TIME` match the names of fields that change in the course of one conversation."""
_EXPLAINED = (
    rf"{TURN}|{TIME}|(.*_)?(model|provider|tokens?|cost|latency|duration|temperature|lang|language|version)(_.*)?"
)
_THREAD = "|".join(THREAD_KEYS)
_CREATED = r"(created|sent)(_(at|on))?|timestamp|ts|time"
_ENOUGH_TIMES = 3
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
    """Find the field in which a message names its parent."""
    names = (name for name in names_in(fields) if is_named(_PARENT, name))
    return next((name for name in names if any(own.get(name) for own in fields)), None)


class NotOneList(NamedTuple):
    cause: str
    thread_field: str | None = None
    """The field that seems to divide the messages into threads, if that is the cause."""


def why_not_one_list(
    messages: Sequence[Message], fields: Sequence[Fields], explained: Collection[str]
) -> NotOneList | None:
    """Look for a tree, a field that selects messages, or several threads. The `explained` fields are passed over."""
    link = parent_link(fields)
    if link and _has_branches(messages, [own.get(link) for own in fields]):
        return NotOneList(f"its messages form a tree, linked by {link}, and which branch is sent is not known")
    for name in names_in(fields):
        if name in explained or name in _WIRE_KEYS or name == link:
            continue
        values = [own.get(name) for own in fields]
        if _selects_messages(name, values):
            return NotOneList(f"{name} seems to decide which messages are sent, in a way that is not known")
        if not is_named(_EXPLAINED, name) and _splits_into_threads(name, messages, values):
            return NotOneList(f"{name} seems to split the messages into separate threads", name)
    return None


def why_threads_are_nested(messages: Sequence[Message], fields: Sequence[Fields], depth: int = 3) -> str | None:
    """Look for a thread's id inside an object such as `metadata`. Ask this only where no thread key is known."""
    for name in names_in(fields) if depth else ():
        if name in _WIRE_KEYS or not any(type(own.get(name)) is dict for own in fields):
            continue
        inner = [value if type(value := own.get(name)) is dict else {} for own in fields]
        for key in (key for key in names_in(inner) if is_named(_THREAD, key)):
            if _splits_into_threads(key, messages, [own.get(key) for own in inner]):
                return f"{name}.{key} seems to split the messages into separate threads"
        if cause := why_threads_are_nested(messages, inner, depth - 1):
            return f"{name}.{cause}"
    return None


def why_order_is_reversed(messages: Sequence[Message], fields: Sequence[Fields]) -> str | None:
    """Look for a list that ends on the opening prompt, and whose times only ever go back."""
    if len(messages) < _ENOUGH_TIMES or messages[-1].role not in ("user", "system", "developer"):
        return None
    for name in (name for name in fields[0] if is_named(_CREATED, name)):
        first, last = moment(fields[0][name]), moment(fields[-1].get(name))
        if first and last and first > last:
            times = [time for own in fields if (time := moment(own.get(name)))]
            if len(set(times)) >= _ENOUGH_TIMES and times == sorted(times, reverse=True):
                return f"by their {name}, its messages are stored newest first"
    return None


def _selects_messages(name: str, values: list[Any]) -> bool:
    """Tell whether the field is a flag such as `hidden`, which is set on some messages and not on others."""
    if not is_named(_SELECTS, name) or any(isinstance(value, list) for value in values):
        return False
    return len({value in (None, 0, "", "0", "f", "false") for value in values}) > 1


def names_in(fields: Sequence[Fields]) -> list[str]:
    merged: dict[str, Any] = {}
    for own in fields:
        merged |= own
    return list(merged)


def _has_branches(messages: Sequence[Message], parents: list[Any]) -> bool:
    if any(children > 1 for children in Counter(str(parent) for parent in parents if parent).values()):
        return True
    # An edited first question is a second root. If no question has a parent, the link only ties replies to questions.
    questions = [bool(parent) for message, parent in zip(messages, parents, strict=True) if message.role == "user"]
    return any(questions) and questions.count(False) > 1


def _splits_into_threads(name: str, messages: Sequence[Message], values: list[Any]) -> bool:
    """Tell whether several values of the field each have their own dialogue between a user and an assistant."""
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
