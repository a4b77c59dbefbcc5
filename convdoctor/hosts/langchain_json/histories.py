"""Finding the conversations in a file: a list of messages, a message on each line, or objects that hold a list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convdoctor.model.records import Json, JsonPath, Record, dig

HISTORY_PATHS = (("values", "messages"), ("messages",), ("History",))
"""Where LangGraph Server's thread, a graph's state and DynamoDB's item have their messages."""
_ID_PATHS = (("thread_id",), ("checkpoint", "thread_id"), ("SessionId",), ("session_id",))


class History(NamedTuple):
    places: list[tuple[Record, JsonPath]]
    """Where each of its messages is."""
    is_paused: bool = False
    created_at: str = ""


def histories_in(records: Sequence[Record], file_id: str) -> dict[str, History]:
    """Return the conversations by their ids. Those without an id are named after the file, and numbered if need be."""
    histories: dict[str, History] = {}
    unnamed: list[History] = []
    for record, at, value in _entries(records):
        id = _id_of(value)
        history = _history_in(record, at, value)
        if history is None:
            histories.setdefault(id or file_id, History([])).places.append((record, at))
        elif id is None:
            unnamed.append(history)
        elif id not in histories or history.created_at > histories[id].created_at:
            histories[id] = history  # Of a thread's states, only the newest is sent.
        elif history.created_at == histories[id].created_at:
            unnamed.append(history)
    if len(unnamed) == 1 and not histories:
        return {file_id: unnamed[0]}
    return histories | {f"{file_id}/{number}": history for number, history in enumerate(unnamed, 1)}


def _entries(records: Sequence[Record]) -> Iterator[tuple[Record, JsonPath, Json]]:
    """Yield the lines, or the items of a file that is one list."""
    if len(records) == 1 and isinstance(records[0].value, list):
        return ((records[0], (index,), item) for index, item in enumerate(records[0].value))
    return ((record, (), record.value) for record in records)


def _id_of(value: Json) -> str | None:
    found = (dig(value, path) for path in _ID_PATHS)
    return next((str(id) for id in found if isinstance(id, str | int)), None)


def _history_in(record: Record, at: JsonPath, value: Json) -> History | None:
    """Return the conversation that a value holds, or None if the value is to be read as one message."""
    for path in ((), *HISTORY_PATHS):
        if isinstance(messages := dig(value, path), list):
            is_paused = bool(dig(value, ("next",))) or dig(value, ("status",)) in ("interrupted", "busy")
            places = [(record, (*at, *path, index)) for index in range(len(messages))]
            return History(places, is_paused, str(dig(value, ("created_at",)) or ""))
    is_new_thread = isinstance(value, dict) and "values" in value and not value["values"]
    return History([]) if is_new_thread else None
