"""Checking, healing and trimming a history that a host holds in memory."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

from convdoctor.dialects import DIALECTS
from convdoctor.errors import UsageError
from convdoctor.evidence import Evidence
from convdoctor.examine import Examination
from convdoctor.hosts.wire import HISTORY_KEYS, conversation_at, history_path
from convdoctor.model.conversation import Conversation
from convdoctor.model.findings import Finding
from convdoctor.model.records import Json, Record, Steps, dig
from convdoctor.model.window import cut_index, preamble_length, whole_exchanges_from
from convdoctor.options import Options
from convdoctor.reading import check_options, prepare

History = TypeVar("History", bound=Sequence[Any] | Mapping[str, Any])
"""A list of messages or a request body, in any dialect."""


def check(
    messages: Sequence[Any] | Mapping[str, Any],
    provider: str | None = None,
    model: str | None = None,
    tools: Sequence[Any] | None = None,
    *,
    error: str | None = None,
) -> list[Finding]:
    """The findings for a list of messages or a request body. `error` is what the provider said to it."""
    options = Options(provider=provider, model=model, tools=tools, error=error)
    check_options(options)
    value = _plain(messages)
    conversation = conversation_at("", Record(value), _history_in(value), options)
    prepare(conversation, options)
    return [diagnosis.finding for diagnosis in Examination(conversation, options).run(_evidence(error))]


def heal(
    messages: History,
    provider: str | None = None,
    model: str | None = None,
    tools: Sequence[Any] | None = None,
    *,
    error: str | None = None,
    strict: bool = False,
) -> History:
    """A copy of the same shape with the errors repaired, and with `strict` the warnings too.

    It is about to be sent, so a call left open at the end is answered as well.
    What has no safe cure stays as it is; `check` finds it.
    """
    from convdoctor.repairing.values import healed

    options = Options(provider=provider, model=model, tools=tools, error=error)
    check_options(options)
    value = copy.deepcopy(_plain(messages))
    return cast(History, healed(value, _history_in(value), options, _evidence(error), strict))


def window(messages: History, limit: int) -> History:
    """The leading system messages, then at most `limit` of the latest, never splitting a call from its result."""
    if limit < 0:
        raise UsageError("limit", "must not be negative", "Give the number of messages to keep.")
    value = _plain(messages)
    path = _history_in(value)
    conversation = conversation_at("", Record(value), path, Options())
    history = dig(value, path) if isinstance(messages, Mapping) else list(messages)
    kept = history[: preamble_length(conversation.messages)] + history[_start(conversation, limit) :]
    return cast(History, {**value, path[0]: kept} if path else kept)


def _start(conversation: Conversation, limit: int) -> int:
    messages = conversation.messages
    start = cut_index(messages, limit)
    # A Responses item that keeps its id cannot be sent without the reasoning item that led its turn.
    if conversation.dialect == DIALECTS["responses"].name and 0 < start < len(messages):
        turn = start
        while turn and messages[turn - 1].role == "assistant":
            turn -= 1
        if any(message.of("reasoning") for message in messages[turn:start]):
            while start < len(messages) and messages[start].role == "assistant":
                start += 1
    return whole_exchanges_from(messages, start)


def _evidence(error: str | None) -> Evidence | None:
    from convdoctor.rules.clues import read_error

    return Evidence(read_error(error)) if error else None


def _plain(value: Any) -> Json:
    """Hosts often keep an SDK's own message objects, or tuples, among their dictionaries."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _history_in(value: Json) -> Steps:
    path = history_path(value)
    if path is not None and len(path) <= 1:
        return path
    if value == []:
        return ()
    if isinstance(value, dict) and (key := next((k for k in HISTORY_KEYS if value.get(k) == []), None)):
        return (key,)
    raise UsageError("messages", "is neither a list of messages nor a request body", "Pass what you would send.")
