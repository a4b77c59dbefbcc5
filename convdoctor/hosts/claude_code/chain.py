"""Finding the branch that Claude Code resumes: its leaf, the parent links, and the parallel results beside them."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from convdoctor.hosts.claude_code.log import Entry, Log
from convdoctor.hosts.claude_code.versions import Version
from convdoctor.model.records import Json, dig
from convdoctor.model.times import moment

BRIDGED_SECONDS = 5
_LEAF_KINDS = ("user", "assistant", "error", "attachment", "system")


class Break(Struct, frozen=True):
    """A link that points at a missing record or forms a cycle. `parent` is the record that it should point at."""

    kind: Literal["dangling", "cycle"]
    entry: Entry
    parent: Entry | None
    bridged: bool


class Chain:
    def __init__(self, log: Log, version: Version) -> None:
        self.log = log
        self.version = version
        self.breaks: list[Break] = []
        self.boundary: Entry | None = None
        """The last compaction."""
        self.preserved: list[Entry] = []
        self.stale: list[Json] = []
        """The uuids that the last compaction lists as preserved, but that no record has."""
        self.relinked: dict[str, str | None] = {}
        """The parents that the host substitutes in order to send the preserved records."""
        self.start = 0
        """The offset at which the history begins, including any part that a broken link cuts off."""

        self.secondary = not log.read_back() and len(log.sidechain) == len(log.entries)
        self._subagent_uuids = set() if self.secondary else log.sidechain
        recent = self._newest_first()
        self._recent_start = log.position
        if recent and _is_boundary(recent[-1]):
            self.boundary = recent[-1]
            self._restore_preserved(recent)
        elif log.position:
            log.read_all()
            recent = self._newest_first()
        self.leaf = self._leaf(recent)
        self.linked = self._walk()
        """The entries that the parent links reach, from the root to the leaf."""
        self.sent = self._with_parallel_results() if version.does("gathers-results") else self.linked
        self.entries_to_heal = [entry for entry in self.sent if not entry.needs_no_healing]

    @property
    def compacted(self) -> bool:
        return bool(self.linked) and (_is_boundary(self.linked[0]) or _is_summary(self.linked[0]))

    def _newest_first(self) -> list[Entry]:
        """List the entries read so far, without those of subagents, which 1.0 keeps in the same file."""
        entries = self.log.entries.values()
        return (
            [entry for entry in entries if entry.uuid not in self._subagent_uuids]
            if self._subagent_uuids
            else list(entries)
        )

    def _restore_preserved(self, recent: list[Entry]) -> None:
        """Link the records that a compaction preserved after its summary. If one is missing, the host sends none."""
        metadata = dig(recent[-1].value, ("compactMetadata",))
        listed = dig(metadata, ("preservedMessages",))
        segment = dig(metadata, ("preservedSegment",))
        uuids = dig(listed, ("uuids",))
        anchor = self.log.find(dig(listed if isinstance(uuids, list) else segment, ("anchorUuid",)))
        if anchor is None:
            return
        if isinstance(uuids, list):
            found = [self.log.find(uuid) for uuid in uuids]
            self.stale = [uuid for uuid, entry in zip(uuids, found, strict=True) if entry is None]
            self.preserved = [] if self.stale else list(dict.fromkeys(filter(None, found)))
        else:
            self.preserved = self._segment(dig(segment, ("headUuid",)), dig(segment, ("tailUuid",)))
        if self.preserved:
            self.relinked = {entry.uuid: self.preserved[-1].uuid for entry in recent if entry.parent == anchor.uuid}
            for parent, entry in zip([anchor, *self.preserved], self.preserved, strict=False):
                self.relinked[entry.uuid] = parent.uuid

    def _segment(self, head: Json, tail: Json) -> list[Entry]:
        found: dict[Entry, None] = {}
        entry = self.log.find(tail)
        while entry and entry not in found:
            found[entry] = None
            if entry.uuid == head:
                return list(reversed(found))
            entry = self.log.find(entry.parent)
        return []

    def _leaf(self, recent: list[Entry]) -> Entry | None:
        """Find the entry from which the host resumes. `recent` is newest first."""
        candidates = [entry for entry in recent if entry.kind in _LEAF_KINDS]
        if not candidates:
            return None
        if not self.version.does("follows-pointer"):
            # Among entries with the same time, the first in the file wins.
            return max(reversed(candidates), key=lambda entry: entry.time)
        pointer = self._last_prompt_pointer()
        named = self.log.find(pointer.get("leafUuid"))
        if named and pointer.get("explicit") is True:
            return named
        start = named or candidates[0]
        if start is candidates[0] and not self.preserved:
            return start
        return self._newest_descendant(start, recent)

    def _last_prompt_pointer(self) -> dict[str, Json]:
        """Return the newest `last-prompt` record since the last compaction, or an empty dict."""
        since = self.boundary.offset if self.boundary else 0
        values = (pointer.value for pointer in self.log.pointers if pointer.offset >= since)
        return next((value for value in values if value.get("type") == "last-prompt"), {})

    def _newest_descendant(self, start: Entry, recent: list[Entry]) -> Entry:
        descendants = {start.uuid}
        for entry in [*self.preserved, *reversed(recent)]:
            if self.relinked.get(entry.uuid, entry.parent) in descendants:
                descendants.add(entry.uuid)
        leaf = next((entry for entry in recent if entry.kind in _LEAF_KINDS and entry.uuid in descendants), start)
        is_anchor = self.preserved and self.relinked[self.preserved[0].uuid] == leaf.uuid
        return self.preserved[-1] if is_anchor else leaf

    def _walk(self) -> list[Entry]:
        """Follow parent links from the leaf, past broken ones too, so that one repair mends them all."""
        entries = self.log.entries
        relinked = self.relinked
        walked: dict[Entry, None] = {}
        reached: int | None = None
        entry = self.leaf
        while entry:
            walked[entry] = None
            link = relinked.get(entry.uuid, entry.parent)
            if link is None:
                break
            parent = entries.get(link) or self.log.find(link)
            if parent is None or parent in walked:
                broken = self._break(entry, parent is not None, walked)
                parent = broken.parent
                if parent or broken.kind == "cycle":
                    self.breaks.append(broken)
                if reached is None and not broken.bridged:
                    reached = len(walked)
            entry = parent
        self.start = min(map(attrgetter("offset"), walked), default=0)
        return list(walked)[:reached][::-1]

    def _break(self, entry: Entry, is_cycle: bool, walked: dict[Entry, None]) -> Break:
        opens_history = _is_boundary(entry) or _is_summary(entry)
        parent = None if opens_history else self._previous_in_file(entry, walked)
        bridged = False
        if parent and not is_cycle and self.version.does("bridges-gaps"):
            earlier = moment(parent.time)
            later = moment(entry.time)
            bridged = bool(earlier and later and 0 <= (later - earlier).total_seconds() <= BRIDGED_SECONDS)
        return Break("cycle" if is_cycle else "dangling", entry, parent, bridged)

    def _previous_in_file(self, entry: Entry, walked: dict[Entry, None]) -> Entry | None:
        if entry.offset < self._recent_start and self.log.position:
            self.log.read_all()
            self.__dict__.pop("in_file_order", None)
        entries = self.in_file_order
        for index in reversed(range(bisect_right(entries, entry.offset, key=lambda other: other.offset))):
            if entries[index] not in walked:
                return entries[index]
        return None

    @cached_property
    def in_file_order(self) -> list[Entry]:
        return self._newest_first()[::-1]

    @cached_property
    def off_chain(self) -> list[Entry]:
        """List the messages that the parent links do not reach, in file order."""
        if len(self.linked) == len(self.log.entries):
            return []
        linked = set(self.linked)
        return [e for e in reversed(self.log.entries.values()) if e.kind in ("user", "assistant") and e not in linked]

    def _with_parallel_results(self) -> list[Entry]:
        """Add the parallel calls and results that lie beside the chain, each after the last linked block of its reply.

        Each result is the child of its own call, so the chain passes through only one of them and may miss calls too.
        """
        if not self.off_chain:
            return self.linked
        linked_blocks = [entry for entry in self.linked if isinstance(entry.reply, str)]
        last_block_of = {entry.reply: entry for entry in linked_blocks}
        missed_blocks = _without_copies(self._off_chain_blocks_of(last_block_of), linked_blocks)
        reply_of = {entry.uuid: entry.reply for entry in (*linked_blocks, *missed_blocks)}
        added_after: dict[Entry, list[Entry]] = defaultdict(list)
        for entry in missed_blocks:
            added_after[last_block_of[entry.reply]].append(entry)
        for entry, reply in self._off_chain_results(reply_of):
            added_after[last_block_of[reply]].append(entry)
        return [item for entry in self.linked for item in (entry, *added_after.get(entry, ()))]

    def _off_chain_blocks_of(self, replies: Collection[str]) -> list[Entry]:
        blocks = (entry for entry in self.off_chain if entry.kind == "assistant")
        return [entry for entry in blocks if isinstance(entry.reply, str) and entry.reply in replies]

    def _off_chain_results(self, reply_of: dict[str, str]) -> Iterator[tuple[Entry, str]]:
        """Yield each entry beside the chain that answers an open call of these blocks, with the id of their reply."""
        answered = {(entry.parent, part.id) for entry in self.linked if entry.kind == "user" for part in entry.results}
        for entry in self.off_chain:
            ids = {(entry.parent, part.id) for part in entry.results}
            if entry.parent in reply_of and not ids <= answered:
                answered |= ids
                yield entry, reply_of[entry.parent]


def _without_copies(blocks: list[Entry], linked: list[Entry]) -> list[Entry]:
    """Leave out the blocks that older versions wrote again under new uuids when they resumed."""

    def block_keys(entry: Entry) -> set[object]:
        return {(entry.reply, part.kind, part.id, part.size) for part in entry.parts or ()}

    replies = {entry.reply for entry in blocks}
    known = {key for entry in linked if entry.reply in replies for key in block_keys(entry)}
    return [entry for entry in blocks if not block_keys(entry) <= known]


def _is_boundary(entry: Entry) -> bool:
    return entry.kind == "system" and entry.value.get("subtype") == "compact_boundary"


def _is_summary(entry: Entry) -> bool:
    return entry.kind == "user" and entry.value.get("isCompactSummary") is True
