"""Converts changes of turns to patches. A log is only appended to, since a later line could undo an edit above it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from convdoctor.errors import Declined
from convdoctor.hostkit.json_log import plain_patches
from convdoctor.hosts.gemini.log import Session, StoredMessage
from convdoctor.hosts.gemini.turns import Turn, blocks_of, content_is_whole, result_blocks
from convdoctor.model.changes import Add, BytePatch, Change, ChangeTree, Cut, Put, RecordChanges, by_record, resolve
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsontext import dumps

BlockChange: TypeAlias = tuple[Json, Json]
"""A block before and after a change. The second is None if the block is removed."""


def session_patches(session: Session, changes: Sequence[Change]) -> list[BytePatch]:
    revision = _Revision(session)
    entries = [(turn, entry) for turn, entry in by_record(changes).items() if isinstance(turn, Turn)]
    # Results go first, because their copies are found by value, and renaming a call changes those copies.
    for turn, entry in sorted(entries, key=lambda item: item[0].value["role"] == "model"):
        revision.apply(turn, entry)
    return revision.in_place() if session.document else revision.appended()


class _Revision:
    """The new values of stored messages, and the messages that are added beside them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._values: dict[StoredMessage, dict[str, Json]] = {}
        self._added: dict[tuple[StoredMessage, bool], list[dict[str, Json]]] = {}
        """By the neighbouring message, and by whether they go before it."""

    def apply(self, turn: Turn, entry: RecordChanges) -> None:
        if entry.tree.cut or entry.tree.edited:
            self._change(turn, entry.tree)
        if entry.before and turn.caller is turn.stored:
            raise Declined("nothing can be stored between a call and a result that is stored inside the call")
        for value in entry.before:
            self._add(turn.stored, resolve(value), before=True)
        for value in entry.after:
            self._add(turn.stored, resolve(value))

    def _value(self, stored: StoredMessage) -> dict[str, Json]:
        """Return the message's new value, which begins as a deep copy."""
        if stored not in self._values:
            self._values[stored] = resolve(stored.value)
        return self._values[stored]

    def _add(self, neighbour: StoredMessage, turn: Json, before: bool = False) -> None:
        added = self._added.setdefault((neighbour, before), [])
        seed = dumps([neighbour.id, before, len(added), self._session.source.size])
        id = hashlib.sha256(seed).hexdigest()[:32]
        kind = "gemini" if turn["role"] == "model" else "user"
        added.append({"id": id, "timestamp": neighbour.value.get("timestamp"), "type": kind, "content": turn["parts"]})

    def _change(self, turn: Turn, tree: ChangeTree) -> None:
        blocks = [] if tree.cut else tree.apply(turn.value)["parts"]
        block_changes = list(_block_changes(turn, tree))
        if turn.value["role"] == "model":
            self._change_reply(turn.stored, blocks, block_changes)
            return
        if turn.caller:
            self._change_results(turn.caller, block_changes)
        if turn.caller is not turn.stored:
            self._set_content(turn.stored, blocks)
        elif tree.replaced or tree.at(("parts",)).replaced or tree.at(("parts",)).added:
            self._add(turn.stored, {"role": "user", "parts": blocks})  # `toolCalls` can hold nothing but results.

    def _change_reply(self, reply: StoredMessage, blocks: list[Json], block_changes: list[BlockChange]) -> None:
        self._change_calls(reply, block_changes)
        if not content_is_whole(reply):  # Its calls are stored only in `toolCalls`.
            calls = [new for _, new in block_changes if dig(new, ("functionCall",))]
            blocks = [block for block in blocks if block not in calls]
        self._set_content(reply, blocks)

    def _set_content(self, stored: StoredMessage, blocks: list[Json]) -> None:
        old = stored.value.get("content")
        if blocks == blocks_of(old):
            return
        if not blocks:  # Gemini CLI skips a message with no content, so this removes the message.
            self._value(stored)["content"] = ""
        elif isinstance(old, str) and len(blocks) == 1 and list(blocks[0]) == ["text"]:
            self._value(stored)["content"] = blocks[0]["text"]
        else:
            self._value(stored)["content"] = blocks

    def _change_results(self, reply: StoredMessage, block_changes: list[BlockChange]) -> None:
        """Make the same changes to the copies of the results in the reply's `toolCalls`."""
        changed = [(old, new) for old, new in block_changes if old != new]
        for index, _ in reply.calls:
            current = self._values.get(reply, reply.value)
            blocks = result_blocks(current["toolCalls"][index])
            revised = [_after_change(block, changed) for block in blocks]
            if revised != blocks:
                self._value(reply)["toolCalls"][index]["result"] = list(filter(None, revised)) or None

    def _change_calls(self, reply: StoredMessage, block_changes: list[BlockChange]) -> None:
        """Make the same changes to the entries of the reply's `toolCalls`."""
        unmatched = dict(reply.calls)
        removed = set()
        for old_block, new_block in block_changes:
            old = dig(old_block, ("functionCall",))
            new = dig(new_block, ("functionCall",))
            index = _index_of_call(old, unmatched)
            if index is None:
                continue
            del unmatched[index]
            if new is None:
                removed.add(index)
            elif new != old:
                _revise_call(self._value(reply)["toolCalls"][index], new)
        if removed:
            value = self._value(reply)
            value["toolCalls"] = [call for index, call in enumerate(value["toolCalls"]) if index not in removed]

    def appended(self) -> list[BytePatch]:
        """Append each changed message in full under its old id. That works even in releases without `$patch`."""
        values = [value for stored, value in self._values.items() if value != stored.value]
        values += [value for added in self._added.values() for value in added]
        if self._added:
            values.append({"$patch": {"orderIds": list(self._order())}})
        if not values:
            return []
        source = self._session.source
        offset, last = next(source.lines_backward())
        ending = LineRecord(source, offset, len(last)).ending
        text = b"".join(dumps(value) + ending for value in values)
        if not last.endswith(b"\n"):
            text = ending + text
        return [BytePatch(source.address, source.size, b"", text)]

    def _order(self) -> Iterator[str]:
        for stored in self._session.messages.values():
            yield from (value["id"] for value in self._added.get((stored, True), ()))
            yield stored.id
            yield from (value["id"] for value in self._added.get((stored, False), ()))

    def in_place(self) -> list[BytePatch]:
        changes: list[Change] = []
        for stored, value in self._values.items():
            changes += _differences(*stored.origin, stored.value, value)
        # What is added after one message precedes what is added before the next.
        for (stored, before), values in sorted(self._added.items(), key=lambda item: item[0][1]):
            record, path = stored.origin
            index = int(path[-1]) if before else int(path[-1]) + 1
            changes += [Add(record, (*path[:-1], index), value) for value in values]
        return plain_patches(changes)


def _block_changes(turn: Turn, tree: ChangeTree) -> Iterator[BlockChange]:
    parts = tree.below.get("parts", ChangeTree())
    for index, block in enumerate(turn.value["parts"]):
        node = parts.below.get(index, ChangeTree())
        is_removed = tree.cut or tree.replaced or parts.replaced or node.cut
        yield block, None if is_removed else node.apply(block)


def _after_change(block: Json, changes: list[BlockChange]) -> Json:
    return next((new for old, new in changes if old == block), block)


def _index_of_call(call: Json, entries: dict[int, dict[str, Json]]) -> int | None:
    if not isinstance(call, dict):
        return None
    return next((index for index, entry in entries.items() if entry.get("id") == call.get("id")), None)


def _revise_call(entry: dict[str, Json], call: dict[str, Json]) -> None:
    old_id = entry.get("id")
    entry |= {key: call[key] for key in ("id", "name", "args") if key in call}
    for block in blocks_of(entry.get("result")):
        response = dig(block, ("functionResponse",))
        if isinstance(response, dict) and response.get("id") == old_id and entry.get("id") != old_id:
            response["id"] = entry["id"]


def _differences(record: Record, path: JsonPath, old: Json, new: Json) -> Iterator[Change]:
    """Yield the smallest changes that turn `old` into `new`, so that everything else keeps its bytes."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (Cut(record, (*path, key)) for key in old if key not in new)
        for key, value in new.items():
            yield from _differences(record, (*path, key), old.get(key), value)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(record, (*path, index), *pair)
    else:
        yield Put(record, path, new)
