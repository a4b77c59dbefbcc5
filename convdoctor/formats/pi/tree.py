"""Entries, and the path of parent links that leads from the last one back to the start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.formats.pi.shape import PI
from convdoctor.hostkit.routes import Route
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, Record

_SUMMARIES = {
    "compaction": "The conversation history before this point was compacted into the following summary:"
    "\n\n<summary>\n{}\n</summary>",
    "branch_summary": "The following is a summary of a branch that this conversation came back from:"
    "\n\n<summary>\n{}</summary>",
}
REFERENCES = {
    "compaction": "firstKeptEntryId",
    "reset": "firstKeptEntryId",
    "branch_summary": "fromId",
    "label": "targetId",
    "leaf": "targetId",
    "context_edit": "targetId",
}
"""For each type of entry, the key that refers to another entry, apart from its parent."""


class Author(NamedTuple):
    """The model that wrote a reply, in pi's names."""

    provider: str = ""
    api: str = ""
    model: str = ""

    @classmethod
    def of(cls, route: Route) -> Author:
        return cls(route.provider, route.api, route.model)


class Entry:
    """The fields of one record that are needed later, so that its JSON need not stay in memory."""

    __slots__ = ("author", "error", "failed", "id", "message", "parent", "record", "role", "target", "time", "type")

    def __init__(self, record: Record) -> None:
        value = record.value if isinstance(record.value, dict) else {}
        self.record = record
        self.type = string(value.get("type"))
        self.time = value.get("timestamp")
        self.id = string(value.get("id"))
        self.parent = string(value.get("parentId"))
        self.target = string(value.get(REFERENCES[self.type])) if self.type in REFERENCES else ""
        self.message: Message | None = None
        self.author: Author | None = None
        self.role = ""
        self.error = ""
        self.failed = False
        """The entry is a reply that ended in an error or was aborted. Such a reply is not sent."""
        if self.type == "message" and isinstance(value.get("message"), dict):
            self._read_message(value["message"])
        elif self.type == "custom_message":
            self.message = PI.decode(value, Slot(record, (), PI))
        elif self.type == "compaction" or (self.type == "branch_summary" and value.get("summary")):
            self.message = Message.made_up("user", _SUMMARIES[self.type].format(value.get("summary")))
        elif self.type == "model_change":
            self.author = Author(string(value.get("provider")), "", string(value.get("modelId")))
        if self.message:
            self.message.time = self.time

    @property
    def is_delivery_copy(self) -> bool:
        """Whether this is OpenClaw's copy of what it delivered to a channel. No model wrote it."""
        return self.author is not None and self.author.provider == "openclaw"

    @property
    def is_real_reply(self) -> bool:
        return self.role == "assistant" and not self.failed and not self.is_delivery_copy

    def _read_message(self, stored: dict[str, Json]) -> None:
        self.role = string(stored.get("role"))
        message = PI.decode(stored, Slot(self.record, ("message",), PI))
        if message.role != "other" and not stored.get("excludeFromContext"):
            self.message = message
        if self.role == "assistant":
            self.author = Author(*(string(stored.get(key)) for key in Author._fields))
            self.failed = stored.get("stopReason") in ("error", "aborted")
            self.error = string(stored.get("errorMessage")) if stored.get("stopReason") == "error" else ""


def path_to(leaf: Entry, by_id: dict[str, Entry], seen: set[Entry]) -> list[Entry]:
    """Follow parent links until one is unknown or in `seen`.

    Return the entries oldest first, and add them to `seen`.
    """
    path: list[Entry] = []
    entry: Entry | None = leaf
    while entry is not None and entry not in seen:
        seen.add(entry)
        path.append(entry)
        entry = by_id.get(entry.parent)
    return path[::-1]


def index_of(entries: Sequence[Entry]) -> dict[str, Entry]:
    return {entry.id: entry for entry in entries if entry.id}


def last_boundary(path: Sequence[Entry]) -> Entry | None:
    """Find the last compaction or reset."""
    return next((entry for entry in reversed(path) if entry.type in ("compaction", "reset")), None)


def in_context(path: list[Entry]) -> list[Entry]:
    """Return the entries that are sent: the last compaction, the entries that it keeps, and those that follow it."""
    if (boundary := last_boundary(path)) is None:
        return path
    end = path.index(boundary)
    start = next((index for index in range(end) if path[index].id == boundary.target), end)
    return [boundary, *(entry for entry in path[start:end] if entry.type != "compaction"), *path[end + 1 :]]


def message_entries(context: Sequence[Entry]) -> list[tuple[Entry, Message]]:
    """Pair each entry that holds a message with that message, as changed by its latest `context_edit`."""
    edits = {entry.target: entry for entry in context if entry.type == "context_edit"}
    found = []
    for entry in context:
        message = entry.message
        if message and entry.id in edits:
            message = _edited(message, edits[entry.id].record)
        if message:
            found.append((entry, message))
    return found


def _edited(message: Message, edit: Record) -> Message | None:
    replacement = edit.value.get("replacement")
    if not isinstance(replacement, dict):
        return None
    if not message.slots:
        return message
    value = {**message.slots[0].value, "content": replacement.get("content")}
    edited = PI.decode(value, Slot(edit, ("replacement",), PI))
    edited.time = message.time
    return edited
