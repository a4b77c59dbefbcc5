"""Laying the inverse of some of a run's conversations over a view, and tracing a failure to its conversation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from convdoctor.errors import ConvdoctorError, StoreChanged, refusals_by_patch
from convdoctor.hostkit.host import Host
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.model.changes import BytePatch, Patch, RowPatch
from convdoctor.repairing import inverse
from convdoctor.stores.view import View

EntryKey: TypeAlias = tuple[str, str, str]
Refusals: TypeAlias = dict[EntryKey, ConvdoctorError]
"""The reason why each conversation cannot be undone."""


def blame_store(entries: Iterable[Entry], address: str, error: ConvdoctorError) -> Refusals:
    """Refuse the conversations that have patches at this address."""
    return {entry.key: error for entry in entries if address in entry.targets}


class InverseOfRun:
    def __init__(
        self, view: View, run: Run, entries: Sequence[Entry], in_force: Sequence[Entry], notes: list[str]
    ) -> None:
        """`entries` are to be undone. `in_force` are all of the run's entries that have not been undone yet."""
        self._view = view
        self._run = run
        self._entries = entries
        self._in_force = in_force
        self._notes = notes
        self._owner_of: dict[int, EntryKey] = {}
        """The conversation of each inverse row patch, by the patch's `id`."""
        self.rows: dict[EntryKey, list[RowPatch]] = {}
        """Each conversation's inverse row patches, as the database holds them."""
        self._index_of: dict[int, int] = {}
        self._has_patches_without_owner: set[str] = set()
        self.was_appended_to = False
        """One of the files has grown since the run."""

    def lay(self, targets: Sequence[Target], hosts: Iterable[Host], has_grown: bool) -> Refusals:
        """Lay the inverse patches, unless some are refused. `has_grown` says that turns were added since."""
        by_address = self._run.patches_by_address()
        patches: list[Patch] = []
        refusals: Refusals = {}
        for target in targets:
            own = by_address.get(target.address, [])
            try:
                if target.medium == "file":
                    patches += self._for_file(target, own)
                else:
                    patches += self._for_database(target, own, has_grown)
            except StoreChanged as error:
                refusals |= blame_store(self._entries, target.address, error)
        if refusals:
            return refusals
        try:
            for host in hosts:
                patches = list(host.undoing(self._view, patches))
            self._patch_view(patches)
        except StoreChanged as error:
            return {entry.key: error for entry in self._entries}
        return {}

    def indexes_of(self, entry: Entry) -> dict[str, list[int]]:
        """Return the indexes of a conversation's row patches. Patches without an owner are redone as a whole."""
        indexes: dict[str, list[int]] = {}
        for patch in self.rows.get(entry.key, ()):
            if patch.address not in self._has_patches_without_owner:
                indexes.setdefault(patch.address, []).append(self._index_of[id(patch)])
        return indexes

    def blame_rows(self, error: ConvdoctorError) -> Refusals:
        """Find the conversations whose rows a database did not take. If none is known, all are refused."""
        by_patch = refusals_by_patch(error)
        refusals: Refusals = {}
        for key, rows in self.rows.items():
            for patch in rows:
                if id(patch) in by_patch:
                    refusals[key] = by_patch[id(patch)]
        return refusals or {entry.key: error for entry in self._entries}

    def _for_file(self, target: Target, patches: list[Patch]) -> list[BytePatch]:
        source = self._view.file(target.address)
        self.was_appended_to |= source.size > target.facts["size"]
        spans = [patch for patch in patches if isinstance(patch, BytePatch)]
        applied = _indexes(self._in_force, target.address, len(patches))
        wanted = _indexes(self._entries, target.address, len(patches))
        return inverse.for_file(source, target, spans, applied, wanted, self._notes)

    def _for_database(self, target: Target, patches: list[Patch], has_grown: bool) -> list[RowPatch]:
        wanted = _indexes(self._entries, target.address, len(patches))
        rows = {index: patch for index, patch in enumerate(patches) if isinstance(patch, RowPatch) and index in wanted}
        undoing = inverse.for_database(self._view.database(target.address), list(rows.values()), has_grown)
        owners = {index: entry.key for entry in self._entries for index in entry.patches.get(target.address, ())}
        for index, patch in zip(reversed(rows), undoing, strict=True):
            if index in owners:
                self._owner_of[id(patch)] = owners[index]
        return undoing

    def _patch_view(self, patches: Sequence[Patch]) -> None:
        self._view.patch(patch for patch in patches if isinstance(patch, BytePatch))
        for patch in patches:
            if isinstance(patch, RowPatch):
                self._view.patch([patch])
                if key := self._owner_of.get(id(patch)):
                    laid = self._view.databases[patch.address].patches
                    self.rows.setdefault(key, []).append(laid[-1])
                    self._index_of[id(laid[-1])] = len(laid) - 1
                else:
                    self._has_patches_without_owner.add(patch.address)


def _indexes(entries: Sequence[Entry], address: str, count: int) -> set[int]:
    """The patches of a target that belong to these entries. Where the journal does not say, all do."""
    own = [entry.patches.get(address, range(count)) for entry in entries if address in entry.targets]
    return {index for indexes in own for index in indexes}
