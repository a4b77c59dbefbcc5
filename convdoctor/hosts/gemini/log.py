"""Replays the operations in a session file to get its list of messages."""

from __future__ import annotations

from pathlib import PurePath
from typing import TypeAlias

from convdoctor.hostkit.json_log import line_damage, read_document, read_lines
from convdoctor.model.conversation import Damage
from convdoctor.model.records import Json, JsonPath, Location, Record, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord, LineRecord
from convdoctor.syntax.jsonlines import Salvage
from convdoctor.syntax.jsontext import try_loads

Origin: TypeAlias = tuple[Record, JsonPath]
"""The record that holds a value, and the path of the value in it."""


class StoredMessage:
    """A message with every later patch applied, and where each of its pieces was last written."""

    def __init__(self, record: Record, path: JsonPath) -> None:
        self.value: dict[str, Json] = dict(dig(record.value, path))
        self.origin: Origin = (record, path)
        self.content_origin: Origin = (record, (*path, "content"))
        self._result_origins: dict[int, Origin] = {}

    @property
    def id(self) -> str:
        return str(self.value["id"])

    @property
    def type(self) -> Json:
        return self.value.get("type")

    @property
    def calls(self) -> list[tuple[int, dict[str, Json]]]:
        return _objects_in(self.value.get("toolCalls")) if self.type == "gemini" else []

    def result_origin(self, index: int) -> Origin:
        record, path = self.origin
        return self._result_origins.get(index, (record, (*path, "toolCalls", index, "result")))

    def update(self, record: Record, path: JsonPath) -> None:
        patch = dig(record.value, path)
        if "content" in patch:
            self.value["content"] = patch["content"]
            self.content_origin = (record, (*path, "content"))
        for position, new in _objects_in(patch.get("toolCalls")):
            index = next((index for index, call in self.calls if call.get("id") == new.get("id")), None)
            if index is not None and "result" in new:
                calls = self.value["toolCalls"] = list(self.value["toolCalls"])
                calls[index] = {**calls[index], "result": new["result"]}
                self._result_origins[index] = (record, (*path, "toolCalls", position, "result"))


def _objects_in(items: Json) -> list[tuple[int, dict[str, Json]]]:
    """Return the objects in a list, each with its index."""
    if not isinstance(items, list):
        return []
    return [(index, item) for index, item in enumerate(items) if isinstance(item, dict)]


def _ids_in(items: Json) -> list[str]:
    return [item for item in items if isinstance(item, str)] if isinstance(items, list) else []


class Session:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.metadata: dict[str, Json] = {}
        self.messages: dict[str, StoredMessage] = {}
        self.removed: list[StoredMessage] = []
        self.damage: list[Damage] = []
        self.document = _document(source)
        """The whole file, if it has the older form."""
        if self.document:
            self._read_metadata(self.document, ())
            return
        self._replay()
        if not (self.metadata.get("sessionId") and self.metadata.get("projectHash")):
            problem = "no record gives the sessionId and projectHash, so Gemini CLI does not list the session"
            self.damage.insert(0, Damage("header", "fatal", Location(source.name, 1), problem))

    @property
    def id(self) -> str:
        stored = self.metadata.get("sessionId")
        if stored and isinstance(stored, str):
            return stored
        return self._salvaged_id() or PurePath(self.source.name).stem

    def _salvaged_id(self) -> str | None:
        """Read the id from a damaged header, so that the conversation has the same id after its repair."""
        _, found = next(read_lines(self.source), (None, None))
        stored = dig(try_loads(found.records[0]), ("sessionId",)) if found and found.records else None
        return stored if isinstance(stored, str) else None

    def _replay(self) -> None:
        for record, found in read_lines(self.source):
            if found:
                record = self._read_damaged_line(record, found)
            if isinstance(record.value, dict):
                self._apply(record, record.value)

    def _read_damaged_line(self, line: LineRecord, found: Salvage) -> LineRecord:
        """Read the line as Node does, with U+FFFD for invalid bytes. Report it if it is still not JSON."""
        raw = line.raw
        value = try_loads(raw.decode("utf-8", "replace"))
        if value is None:
            is_only_a_time = raw.startswith(b'{"$set":{"lastUpdated"') and raw.count(b"{") == 2
            is_harmless = is_only_a_time and raw.endswith(b"\n")
            self.damage.append(line_damage(line, found, "harmless" if is_harmless else "lossy"))
        return LineRecord(self.source, line.offset, line.length, value)

    def _apply(self, record: Record, value: dict[str, Json]) -> None:
        if isinstance(target := value.get("$rewindTo"), str):
            ids = list(self.messages)
            self._remove(ids[ids.index(target) :] if target in self.messages else ids)
        elif isinstance(value.get("$patch"), dict):
            self._patch(record, value["$patch"])
        elif isinstance(value.get("id"), str):
            self.messages[value["id"]] = StoredMessage(record, ())
        elif isinstance(value.get("$set"), dict):
            self._set(record)
        elif isinstance(value.get("sessionId"), str) and isinstance(value.get("projectHash"), str):
            self._read_metadata(record, ())

    def _set(self, record: Record) -> None:
        """Apply a `$set` line. If it has messages, they replace all the earlier ones."""
        replaced = {}
        if isinstance(record.value["$set"].get("messages"), list):
            replaced = self.messages
            self.messages = {}
        self._read_metadata(record, ("$set",))
        self.removed += [message for id, message in replaced.items() if id not in self.messages]

    def _read_metadata(self, record: Record, path: JsonPath) -> None:
        metadata = dig(record.value, path)
        self.metadata |= {key: value for key, value in metadata.items() if key != "messages"}
        for index, message in _objects_in(metadata.get("messages")):
            if isinstance(message.get("id"), str):
                # The older form is a plain list, in which an id may occur twice.
                key = str(index) if self.document else message["id"]
                self.messages[key] = StoredMessage(record, (*path, "messages", index))

    def _patch(self, record: Record, patch: dict[str, Json]) -> None:
        updates: list[tuple[JsonPath, dict[str, Json]]] = [(("$patch",), patch)]
        updates += [(("$patch", "updates", index), update) for index, update in _objects_in(patch.get("updates"))]
        for path, update in updates:
            if isinstance(name := update.get("id"), str) and name in self.messages:
                self.messages[name].update(record, path)
        self._remove(_ids_in(patch.get("removeIds")))
        for name in dict.fromkeys(_ids_in(patch.get("orderIds"))):
            if name in self.messages:
                self.messages[name] = self.messages.pop(name)

    def _remove(self, ids: list[str]) -> None:
        self.removed += [self.messages.pop(name) for name in ids if name in self.messages]


def _document(source: Source) -> DocumentRecord | None:
    """Read the file as one JSON object, if it has that older form."""
    lines = (line for _, line in source.lines() if line.strip())
    first = next(lines, b"")
    is_indented = first.strip() == b"{"
    is_on_one_line = b'"messages"' in first and next(lines, None) is None
    if not (is_indented or is_on_one_line):
        return None
    advice = "Gemini CLI cannot load it either. Correct it there or restore it from a backup, then scan it again."
    record = read_document(source, advice)
    return record if isinstance(record.value, dict) and "sessionId" in record.value else None
