"""Finding what looks like a call or an attachment, and is not read by the layout. Such a record is not understood."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from convdoctor.formats.understanding import was_turned_into_text
from convdoctor.hostkit.json_rows import json_in
from convdoctor.layouts.coverage import is_covered
from convdoctor.layouts.meanings import ARGUMENT_KEYS, ATTACHMENT, CALL, NAME_KEYS, meaning_of_key, meaning_of_kind
from convdoctor.layouts.pieces import items_in
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.stored import Projected, StoredMessage
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath, dig, members_of, pointer_to
from convdoctor.stores.database import RowRecord

_EMPTY = ("", "[]", "{}", "null")
_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,")


def why_unread(projector: Projector, messages: Sequence[Projected]) -> str | None:
    """Look at what the layout leaves of each stored message. `messages` are all those of one conversation."""
    layout, call_keys = projector.message, projector.call_keys
    start = 0
    if layout.json and not layout.json.location:  # Nothing is stored beside the message.
        return None
    while start < len(messages):
        stored = messages[start].stored
        start += stored.count
        if is_covered(stored.value, projector.coverage, call_keys, has_cells=True):
            continue
        if found := _Search(projector, stored, messages[start - stored.count : start]).first_unread():
            what, path = found
            place = stored.source.record.locate(path).place or pointer_to(path)
            return f"{place} looks like {what}, and the layout does not read it"
    return None


def why_results_lack_calls(
    projector: Projector, conversation: Conversation, messages: Sequence[Projected]
) -> str | None:
    """One result without its call is a fault. Look for signs that the layout misreads the calls or the ids instead."""
    parts = [part for message in conversation.messages for part in message.parts if part.kind != "text"]
    results = [part for part in parts if part.kind == "result"]
    call_ids = {part.id for part in parts if part.kind == "call"}
    orphans = {result.id for result in results} - call_ids
    if not orphans:
        return None
    if any(call_ids) and all(result.id in orphans for result in results):
        are_numbers = any(type(dig(message.value, ("tool_call_id",))) is int for message in messages)
        if len(results) > 1 or are_numbers:
            return "none of its results has the id of one of its calls, so the path to that id is probably wrong"
    return _why_call_is_missed(projector, orphans - {""}, messages)


def _why_call_is_missed(projector: Projector, orphans: set[str], messages: Sequence[Projected]) -> str | None:
    """If a reply holds the id of a result's missing call, the call is there and the layout does not read it."""
    ignore = projector.message.ignore
    for message in messages:
        stored = message.stored
        if dig(message.value, ("role",)) == "assistant" and stored.count == 1:
            ignored = {text for _, value in (stored.matches(ignore) if ignore else ()) for text in _strings_in(value)}
            read = set(_strings_in(message.value))
            if found := (orphans - ignored - read).intersection(_strings_in(stored.value)):
                return f"{message.locate().place} holds the call {min(found)[:60]}, and the layout does not read it"
    return None


class _Search:
    def __init__(self, projector: Projector, stored: StoredMessage, messages: Sequence[Projected]) -> None:
        layout = projector.message
        self._call_keys = projector.call_keys
        self._stored = stored
        self._messages = messages
        pieces = [piece for message in messages for piece in (*message.pieces, *message.blocks)]
        self._items = {piece.at for piece in pieces}
        self._read = {at for piece in pieces for at, _ in piece.found.values()}
        self._read.update((*stored.path, *at) for at in stored.as_sent.values())
        if layout.json:
            self._read.add(messages[0].stored_path(()))
        if layout.ignore:
            self._read.update(at for at, _ in stored.matches(layout.ignore))
        # A copy is usually known by its call's id, but a blank id would not be found that way.
        blank_ids = [piece.value("id") for piece in pieces if piece.kind == "call" and not piece.value("id")]
        for items in layout.copies if blank_ids else ():
            self._read.update(copy.at for copy in items_in(stored, items, "call") if copy.value("id") in blank_ids)
        self._read.discard(stored.path)

    def first_unread(self) -> tuple[str, JsonPath] | None:
        stored = self._stored
        return self._in(stored.value, stored.path, None)

    def _ids(self) -> set[Json]:
        values = [message.value for message in self._messages if isinstance(message.value, dict)]
        calls = [call for value in values for call in value.get("tool_calls") or () if isinstance(call, dict)]
        ids = [*(value.get("tool_call_id") for value in values), *(call.get("id") for call in calls)]
        return {id for id in ids if isinstance(id, str) and id}

    def _in(self, value: Json, path: JsonPath, inherited: str | None) -> tuple[str, JsonPath] | None:
        """Search an object or a list. `inherited` is what the key of the list that holds it suggests."""
        is_object = type(value) is dict
        meaning = inherited or (_meaning_of_object(value, self._call_keys) if is_object else None)
        if meaning and is_object and path not in self._items:
            if not self._is_explained(meaning, value, path):
                return meaning, path
            if path != self._stored.path and not self._holds_what_is_read(path):
                return None
        for key, item in members_of(value):
            if not item or isinstance(item, int | float):
                continue
            named = meaning_of_key(key) if type(key) is str else inherited
            if type(item) is str and not named and item[0] not in "{[d":
                continue
            if found := self._in_member(value, item, (*path, key), None if named == "kind" else named):
                return found
        return None

    def _in_member(self, parent: Json, item: Json, path: JsonPath, named: str | None) -> tuple[str, JsonPath] | None:
        if path in self._read:
            return None
        is_cell = len(path) == 1 and isinstance(self._stored.source.record, RowRecord)
        item = json_in(item) or item if is_cell and isinstance(item, str | bytes) else item
        if named == CALL and (path[:-1] in self._items or self._names_a_read_call(parent)) and type(item) is not list:
            return None  # It describes the call that is read beside it.
        if isinstance(item, dict | list):
            return self._in(item, path, None if type(item) is dict and self._holds_what_is_read(path) else named)
        if not isinstance(item, str) or item in _EMPTY:
            return None
        if _DATA_URL.match(item):
            return ATTACHMENT, path
        return (named, path) if named and not self._is_explained(named, item, path) else None

    def _holds_what_is_read(self, path: JsonPath) -> bool:
        return any(read[: len(path)] == path for read in self._read)

    def _names_a_read_call(self, value: Json) -> bool:
        return type(value) is dict and not self._ids().isdisjoint(v for v in value.values() if type(v) is str)

    def _is_explained(self, meaning: str, value: Json, path: JsonPath) -> bool:
        """A second copy of a call that is read is no new call. Nor are the keys of one that a repair made text."""
        if meaning != CALL:
            return any(read[: len(path)] == path for read in self._items if read != self._stored.path)
        ids = self._ids()
        if ids if path == self._stored.path else self._holds_what_is_read(path):
            return True
        if not ids.isdisjoint(_strings_in(value)):
            return True
        return any(was_turned_into_text(dig(message.value, ("content",))) for message in self._messages)


def _meaning_of_object(value: dict[str, Json], call_keys: frozenset[str]) -> str | None:
    for key, kind in value.items():
        if type(kind) is str and meaning_of_key(key) == "kind" and (meaning := meaning_of_kind(kind[:40])):
            return meaning
    is_call = any(map(value.get, NAME_KEYS)) and any(value.get(key) is not None for key in ARGUMENT_KEYS)
    return CALL if is_call or (call_keys and all(map(value.get, call_keys))) else None


def _strings_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for _, item in members_of(value):
        yield from _strings_in(item)
