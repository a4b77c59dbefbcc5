"""Turning changes into patches that keep every link valid: parents, leaf pointers and a compaction's list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta

from convdoctor.errors import Declined
from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.log import Entry
from convdoctor.hosts.claude_code.straightening import straightened
from convdoctor.model.changes import Add, BytePatch, Change, ChangeTree, Cut, Put, RecordChanges, by_record
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.model.times import moment
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonspans import JsonText

_ENVELOPE = ("isSidechain", "userType", "entrypoint", "cwd", "sessionId", "version", "gitBranch", "agentId")
_REMOVED = "convdoctor removed a record here."
_LISTED: JsonPath = ("compactMetadata", "preservedMessages")
_SEGMENT: JsonPath = ("compactMetadata", "preservedSegment")


def patches_for(chain: Chain, changes: Sequence[Change]) -> list[BytePatch]:
    asked = by_record(changes)
    batch = dict(asked)
    notes: dict[Record, str] = {}
    new_parents = straightened(chain, asked)
    if new_parents or any(entry.tree.cut or entry.before or entry.after for entry in asked.values()):
        for change, note in _Relinking(chain, batch, new_parents).changes():
            planned = batch.setdefault(change.record, RecordChanges(ChangeTree(), [], []))
            planned.tree.take(change)
            notes[change.record] = note
    return [_patch(record, planned, notes.get(record)) for record, planned in batch.items()]


def _patch(record: Record, planned: RecordChanges, note: str | None) -> BytePatch:
    assert isinstance(record, LineRecord)
    shares_line = not record.raw.endswith(b"\n") and record.offset + record.length < record.source.size
    if shares_line and (planned.tree.cut or planned.before or planned.after):
        raise Declined("the record shares its line with another; run `repair --strict` first to separate them")
    try:
        patch = record.replaced(JsonText(record.raw).rewritten(planned.tree)) if shares_line else record.patch(planned)
    except UnicodeDecodeError:
        raise Declined("a key of the record is not valid UTF-8") from None
    return patch._replace(note=f"line {record.locate().line}: {note}") if note else patch


class _Relinking:
    """This turns the new messages of a batch into records, and finds every link that the batch would break."""

    def __init__(self, chain: Chain, batch: dict[Record, RecordChanges], new_parents: dict[str, str]) -> None:
        """`new_parents` has the links that are changed first, to bring records onto the chain."""
        self._new_parents = new_parents
        self.chain = chain
        self.log = chain.log
        self.batch = batch
        self._on_chain = {*chain.linked, *(self.log.entries[uuid] for uuid in new_parents)}
        self._taken: set[str] = set()
        self._new_targets: dict[str, str | None] = {}
        self._markers: set[Entry] = set()
        """The removed records that are replaced by a marker, which keeps their uuid and is not sent."""
        self.replacements: dict[str, list[str]] = {}
        """For each record that is removed or gets new neighbours, the uuids that take its place, in order."""
        moving = [r for r, c in batch.items() if isinstance(r, Entry) and (c.tree.cut or c.before or c.after)]
        new = {entry: self._plan(entry) for entry in moving}
        for entry in moving:
            self._build_records(entry, new[entry])

    def _parent_of(self, entry: Entry) -> str | None:
        return self._new_parents.get(entry.uuid, entry.parent)

    def _plan(self, entry: Entry) -> list[str]:
        planned = self.batch[entry]
        if planned.tree.cut and entry.kind == "error":
            raise Declined("the host may use this error record to drop rejected content, so it is never removed")
        if planned.tree.cut and entry in (self.chain.leaf, next(iter(self.log.entries.values()))):
            # A running host links its next record to its last one, and would lose the history without that uuid.
            planned = self.batch[entry] = RecordChanges(ChangeTree(), [*planned.before, *planned.after], [])
            self._markers.add(entry)
        if (planned.before or planned.after) and entry not in self._on_chain:
            raise Declined("the record is not on the main chain, so the host would not find a record added next to it")
        before, after = ([self._new_uuid(entry) for _ in side] for side in (planned.before, planned.after))
        self.replacements[entry.uuid] = [*before, *([] if planned.tree.cut else [entry.uuid]), *after]
        return [*before, *after]

    def _new_uuid(self, beside: Entry) -> str:
        """Derive a uuid from the neighbour's, so that a dry run shows the same records that the repair writes."""
        import hashlib

        seed = beside.uuid.encode("utf-8", "replace")
        while True:
            text = hashlib.sha256(seed := seed + b"+").hexdigest()
            uuid = f"{text[:8]}-{text[8:12]}-4{text[13:16]}-8{text[17:20]}-{text[20:32]}"
            if uuid not in self.log.entries and uuid not in self._taken:
                self._taken.add(uuid)
                return uuid

    def _new_target(self, uuid: str | None) -> str | None:
        """Return the uuid that a link to this record should point at after the changes."""
        passed: set[str] = set()
        while uuid in self.replacements and uuid not in self._new_targets and uuid not in passed:
            if run := self.replacements[uuid]:
                self._new_targets[uuid] = run[-1]
            else:
                passed.add(uuid)
                uuid = self._parent_of(self.log.entries[uuid])
        target = None if uuid is None or uuid in passed else self._new_targets.get(uuid, uuid)
        self._new_targets |= dict.fromkeys(passed, target)
        return target

    def _build_records(self, entry: Entry, new: list[str]) -> None:
        planned = self.batch[entry]
        run = self.replacements[entry.uuid]
        parents = dict(zip(run, [self._new_target(self._parent_of(entry)), *run], strict=False))
        records: list[Json] = []
        for uuid, message in zip(new, [*planned.before, *planned.after], strict=True):
            # Older versions resume at the first record with the newest time, so a new leaf has to be newer.
            later = len(records) + 1 if entry is self.chain.leaf and uuid == run[-1] else 0
            records.append(_new_record(entry, uuid, parents[uuid], message, later))
        if entry in self._markers:
            planned.tree.take(Put(entry, (), _marker(entry, parents[entry.uuid], len(records))))
        split = len(planned.before)
        self.batch[entry] = RecordChanges(planned.tree, records[:split], records[split:])

    def changes(self) -> Iterator[tuple[Put | Cut | Add, str]]:
        for entry in self.log.entries.values():
            if entry.parent in self.replacements or entry.uuid in self.replacements or entry.uuid in self._new_parents:
                yield from self._parent(entry)
        for entry in self.log.superseded:
            if entry.uuid not in self.replacements.get(entry.uuid, [entry.uuid]):
                yield Cut(entry, ()), "an earlier copy of the removed record is removed too"
        for pointer in self.log.pointers:
            old = pointer.value["leafUuid"]
            if isinstance(old, str) and (target := self._new_target(old)) != old:
                change = Put(pointer, ("leafUuid",), target) if target else Cut(pointer, ())
                yield change, "the leaf pointer is updated"
        if boundary := self.chain.boundary:
            yield from ((change, "the compaction's links are updated") for change in self._compaction(boundary))

    def _parent(self, entry: Entry) -> Iterator[tuple[Put, str]]:
        run = self.replacements.get(entry.uuid, [entry.uuid])
        if entry.uuid not in run or entry in self._markers:
            return
        parent = run[run.index(entry.uuid) - 1] if run[0] != entry.uuid else self._new_target(self._parent_of(entry))
        # A result beside the chain is found through its own call, so it stays with it.
        stays = entry not in self._on_chain and entry.parent in self.replacements.get(entry.parent or "", ())
        planned = self.batch.get(entry)
        if parent != entry.parent and not stays and not (planned and "parentUuid" in planned.tree.below):
            yield Put(entry, ("parentUuid",), parent), "relinked to its new parent"

    def _compaction(self, boundary: Entry) -> Iterator[Put | Cut | Add]:
        value = boundary.value
        for path in (("logicalParentUuid",), (*_LISTED, "anchorUuid"), (*_SEGMENT, "anchorUuid")):
            if isinstance(old := dig(value, path), str) and self._new_target(old) != old:
                yield Put(boundary, path, self._new_target(old))
        yield from self._preserved_records(boundary)

    def _preserved_records(self, boundary: Entry) -> Iterator[Put | Cut]:
        """Update the two forms in which a compaction names the records that it preserves."""
        value = boundary.value
        preserved = [entry.uuid for entry in self.chain.preserved]
        now = self._replaced(preserved)
        if now == preserved:
            return
        if not now:
            yield from (Cut(boundary, path) for path in (_LISTED, _SEGMENT) if dig(value, path) is not None)
            return
        for path in ((*_LISTED, "uuids"), (*_LISTED, "allUuids")):
            if isinstance(listed := dig(value, path), list):
                yield Put(boundary, path, self._replaced(listed))
        for key, end in (("headUuid", now[0]), ("tailUuid", now[-1])):
            if str(dig(value, (*_SEGMENT, key))) in self.replacements:
                yield Put(boundary, (*_SEGMENT, key), end)

    def _replaced(self, uuids: Sequence[Json]) -> list[Json]:
        return [new for uuid in uuids for new in self.replacements.get(str(uuid), [uuid])]


def _new_record(beside: Entry, uuid: str, parent: str | None, message: Json, milliseconds_later: int) -> Json:
    role = message["role"]
    if role == "assistant":
        usage = {"input_tokens": 0, "output_tokens": 0}
        message = {"id": uuid, "type": "message", "model": "<synthetic>", **message, "usage": usage}
    return _linked(beside, uuid, parent, {"type": role, "message": message}, milliseconds_later)


def _marker(removed: Entry, parent: str | None, milliseconds_later: int) -> Json:
    notice = {"type": "system", "subtype": "informational", "content": _REMOVED, "level": "info", "isMeta": False}
    return _linked(removed, removed.uuid, parent, notice, milliseconds_later + 1)


def _linked(beside: Entry, uuid: str, parent: str | None, fields: dict[str, Json], milliseconds_later: int) -> Json:
    value = beside.value
    time = beside.time
    if milliseconds_later and (then := moment(time)):
        later = then + timedelta(milliseconds=milliseconds_later)
        time = later.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    envelope = {key: value[key] for key in _ENVELOPE if key in value}
    return {"parentUuid": parent, **envelope, **fields, "uuid": uuid, "timestamp": time}
