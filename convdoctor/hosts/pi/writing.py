"""Changes to a session file, made so that its entries stay linked and its last line stays the end of the branch."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.errors import Declined
from convdoctor.formats.pi.tree import REFERENCES, Entry
from convdoctor.hosts.pi.log import Log, line_of
from convdoctor.model.changes import BytePatch, Change, ChangeTree, Moved, Put, RecordChanges, by_record
from convdoctor.model.records import Json
from convdoctor.model.times import moment


def patches_for(log: Log, changes: Sequence[Change]) -> list[BytePatch]:
    return _Rewrite(log, changes).patches()


class _Rewrite:
    def __init__(self, log: Log, changes: Sequence[Change]) -> None:
        self.log = log
        self.changed = by_record(changes)
        self.requested = set(self.changed)
        """The records that the repair itself changes. Others only get new links."""
        self._taken_ids = {entry.id for entry in log.entries}
        self._edited_ids = {entry.target for entry in log.context if entry.type == "context_edit"}
        self._ancestor: dict[str, str] = {}
        """For each entry that is removed, the nearest earlier entry that stays."""
        self._successor: dict[str, str] = {}
        """For each entry of the branch, the first entry that is at its position afterwards."""
        self._new_parents: dict[Entry, str] = {}
        """For each entry of the branch that stays, the id of its new parent."""

    def patches(self) -> list[BytePatch]:
        for entry in self.log.path:
            if entry.record in self.changed:
                self._check_context_edit(entry, self.changed[entry.record])
        if any(tree.cut or before or after for tree, before, after in self.changed.values()):
            if not self.log.is_linked:
                raise Declined("entries of pi's first format cannot be added or removed; resume it once to upgrade it")
            self._link_live_branch()
            self._update_references()
        patches = []
        for entry in self.log.entries:
            if entry.record in self.changed:
                note = "" if entry.record in self.requested else "is relinked around an entry that was added or removed"
                patches.append(line_of(entry).patch(self.changed[entry.record])._replace(note=note))
        return self._with_final_newline(patches)

    def _check_context_edit(self, entry: Entry, changes: RecordChanges) -> None:
        tree = changes.tree
        if entry.type == "context_edit":
            inner = tree.at(("replacement",))
            if tree.cut or changes.before or changes.after or inner.replaced or set(inner.below) - {"content"}:
                raise Declined("a context edit replaces this message, and only its content can be changed there")

    def _link_live_branch(self) -> None:
        """Link the path's entries, old and new, in their new order."""
        tip = self.log.path[0].parent
        without_successor: list[str] = []
        for entry in self.log.path:
            tree, before, after = self.changed.get(entry.record) or RecordChanges(ChangeTree(), [], [])
            if tree.cut and entry is self.log.path[-1]:
                # A running pi links its next entry to this id, and a stopped one resumes at the last line.
                # So a marker takes over the id, and every new entry goes before it.
                before += after
                after.clear()
                tip = self._make_entries(before, entry, tip)
                marker = {"type": "custom", "customType": "convdoctor.removed", **self._envelope(entry, entry.id, tip)}
                tree.cut = False
                tree.take(Put(entry.record, (), marker))
            else:
                tip = self._make_entries(before, entry, tip)
                if tree.cut:
                    self._ancestor[entry.id] = tip
                else:
                    self._new_parents[entry] = tip
                    tip = entry.id
                tip = self._make_entries(after, entry, tip)
            without_successor.append(entry.id)
            kept = [] if tree.cut else [{"id": entry.id}]
            if at_this_position := [*before, *kept, *after]:
                self._successor |= dict.fromkeys(without_successor, at_this_position[0]["id"])
                without_successor = []

    def _make_entries(self, messages: list[Json], neighbour: Entry, tip: str) -> str:
        """Turn the messages into a chain of entries, in place, and return the id of the last one."""
        for index, message in enumerate(messages):
            messages[index] = self._new_entry(neighbour, tip, message)
            tip = messages[index]["id"]
        return tip

    def _update_references(self) -> None:
        for entry in self.log.entries:
            parent = self._new_parents.get(entry, self._ancestor.get(entry.parent, entry.parent))
            if parent != entry.parent:
                self._put(entry, "parentId", parent or None)
            target = entry.target
            if entry.type == "compaction":
                target = self._successor.get(target, target)
            elif entry.type != "context_edit":  # An edit must not be applied to another message.
                target = self._ancestor.get(target) or target
            if target != entry.target:
                self._put(entry, REFERENCES[entry.type], target)

    def _put(self, entry: Entry, key: str, value: Json) -> None:
        tree = self.changed.setdefault(entry.record, RecordChanges(ChangeTree(), [], [])).tree
        if not tree.replaced:
            tree.take(Put(entry.record, (key,), value))

    def _envelope(self, neighbour: Entry, id: str, parent: str) -> dict[str, Json]:
        return {"id": id, "parentId": parent or None, "timestamp": neighbour.time}

    def _new_entry(self, neighbour: Entry, parent: str, message: Json) -> dict[str, Json]:
        import hashlib

        seed = f"{neighbour.id} {parent}".encode("utf-8", "replace")
        while (id := hashlib.sha256(seed).hexdigest()[:8]) in self._taken_ids:
            seed += b"+"
        self._taken_ids.add(id)
        if not isinstance(message, Moved):
            message = _with_required_keys(message, neighbour)
        elif message.path != ("message",) or message.record.value.get("id") in self._edited_ids:
            raise Declined("this entry cannot be moved")
        return {"type": "message", **self._envelope(neighbour, id, parent), "message": message}

    def _with_final_newline(self, patches: list[BytePatch]) -> list[BytePatch]:
        """End the file with a line break. pi 0.73 appends without checking, and two records on a line are both lost."""
        source = self.log.source
        last = line_of(self.log.entries[-1])
        if last.offset + last.length < source.size or source.read(source.size - 1, 1) == b"\n":
            return patches
        if not patches or patches[-1].offset != last.offset:
            return [*patches, BytePatch(source.address, source.size, b"", last.ending, "gets its missing line break")]
        after = patches[-1].after
        return [*patches[:-1], patches[-1]._replace(after=after and after + last.ending)]


def _with_required_keys(message: dict[str, Json], neighbour: Entry) -> dict[str, Json]:
    """Add the keys that pi reads from every message of this role."""
    time = moment(neighbour.time)
    message = {**message, "timestamp": round(time.timestamp() * 1000) if time else 0}
    if message["role"] != "assistant":
        return message
    nothing = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    usage = {**nothing, "totalTokens": 0, "cost": {**nothing, "total": 0}}
    author = neighbour.author if neighbour.role and neighbour.author else None
    origin = author._asdict() if author else {"provider": "", "api": "", "model": ""}
    return {**message, **origin, "usage": usage, "stopReason": "stop"}
