"""Turning changes into patches. No line gets shorter: spaces pad it, and a filler replaces a removed item."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.errors import Declined
from convdoctor.hosts.codex.items import BOOKKEEPING
from convdoctor.hosts.codex.lineage import FileRange
from convdoctor.model.changes import Add, BytePatch, Change, Cut, Moved, RecordChanges, by_record
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import dumps

_FILLER = {"type": "token_count", "info": None, "rate_limits": None}
_HISTORY: JsonPath = ("payload", "replacement_history")
_METADATA: JsonPath = ("payload", "replacement_history_metadata")


def line_patches(lineage: Sequence[FileRange], changes: Sequence[Change]) -> list[BytePatch]:
    _check_shared_calls(lineage, changes)
    mirrored = [other for change in changes for other in _in_parallel_lists(change)]
    patches = []
    for record, entry in by_record([*changes, *mirrored]).items():
        assert isinstance(record, LineRecord)
        patches.append(padded(record, _lines(record, entry)))
    return patches


def padded(record: LineRecord, lines: Sequence[bytes], note: str = "") -> BytePatch:
    """Make the patch that replaces the record with these lines, padded to its length."""
    ending = record.ending if record.raw.endswith(b"\n") else b""
    if not lines and not ending:
        return record.replaced(b"", note)  # No offset can point into a torn last line.
    return record.replaced(record.ending.join(lines).ljust(record.length - len(ending)) + ending, note)


def _lines(record: LineRecord, entry: RecordChanges) -> list[bytes]:
    tree = entry.tree
    value = record.value
    if isinstance(value, bytes):  # It is a damaged line, whose replacement is given as bytes.
        return [] if tree.cut else [tree.value]
    own = [] if tree.cut else [JsonText(record.raw).rewritten(tree).rstrip()]
    before, after = ([_item_line(value, item) for item in side] for side in (entry.before, entry.after))
    if lines := [*before, *own, *after]:
        return lines
    return [dumps({**_time_and_ordinal(value), "type": "event_msg", "payload": _FILLER})]


def _time_and_ordinal(neighbour: dict[str, Json]) -> dict[str, Json]:
    """Copy the neighbour's time and ordinal. Codex accepts a repeated ordinal, and renumbering would break forks."""
    return {key: neighbour[key] for key in ("timestamp", "ordinal") if key in neighbour}


def _item_line(neighbour: dict[str, Json], item: Json) -> bytes:
    line = {**_time_and_ordinal(neighbour), "type": "response_item", "payload": item}
    if metadata := _metadata_of(item):
        line["metadata"] = metadata
    return dumps(line)


def _metadata_of(item: Json) -> Moved | None:
    """Return the metadata that Codex stores with an item that is being moved."""
    if not isinstance(item, Moved):
        return None
    path = ("metadata",) if item.path == ("payload",) else (*_METADATA, item.path[-1])
    stored = item.path[:-1] in ((), _HISTORY) and dig(item.record.value, path)
    return Moved(item.record, path) if stored else None


def _in_parallel_lists(change: Change) -> Iterator[Change]:
    """Repeat a change in the lists of metadata. Codex skips a compaction if the lists differ in length."""
    record = change.record
    path = change.path
    if not isinstance(change, Cut | Add) or not path or not isinstance(index := path[-1], int):
        return
    value = record.value
    if path[:-1] == _HISTORY and isinstance(dig(value, _METADATA), list):
        at = (*_METADATA, index)
        yield Cut(record, at) if isinstance(change, Cut) else Add(record, at, _metadata_of(change.value) or {})
    elif path[-2] == "content":
        for key in ("content_item_kinds", "content_item_metadata"):
            at = (*path[:-2], BOOKKEEPING, key)
            if isinstance(labels := dig(value, at), list) and len(labels) == len(dig(value, path[:-1])):
                yield Cut(record, (*at, index) if isinstance(change, Cut) else at)


def _check_shared_calls(lineage: Sequence[FileRange], changes: Sequence[Change]) -> None:
    """Decline to change an inherited call whose output is in the parent after the fork. That output would be lost."""
    inherited = {file_range.rollout.source: file_range for file_range in lineage[1:]}
    for change in changes:
        record = change.record
        if not isinstance(record, LineRecord) or record.source not in inherited:
            continue
        whole_or_id = change.path in ((), ("payload",), ("payload", "call_id"))
        call_id = dig(record.value, ("payload", "call_id")) if whole_or_id else None
        if isinstance(call_id, str):
            rollout, end = inherited[record.source]
            mention = b'"call_id":' + dumps(call_id)
            if any(mention in line for _, line in rollout.source.lines(end)):
                raise Declined(f"thread {rollout.id} has this call's output; repair {rollout.source.name} first")
