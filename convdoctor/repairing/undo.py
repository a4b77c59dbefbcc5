"""Taking a run back by applying its inverse patches as a run of its own, so that later turns survive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from convdoctor.errors import ConvdoctorError, StoreChanged, UnreadableStore, UsageError
from convdoctor.hosts.host import Host
from convdoctor.journal.history import History
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.locate import find_stores
from convdoctor.model.changes import BytePatch, Patch, RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.options import Options
from convdoctor.reading import conversations
from convdoctor.repairing import gate, inverse
from convdoctor.repairing.commit import Commit, Safeguards
from convdoctor.stores import forms
from convdoctor.stores.addresses import address_of, is_url, is_within, shown
from convdoctor.stores.source import Source
from convdoctor.stores.view import View


@dataclass
class UndoResult:
    run: str
    """The undo's own run, which can be undone in turn."""
    undone: str
    stores: list[str]
    notes: list[str] = field(default_factory=list)


def entries_for(run: Run, entries: list[Entry], name: str | None) -> list[Entry]:
    """Those of a run's entries that `name` means: a run, a store, a folder of stores, or a conversation's id."""
    if name is None or name == run.id:
        return entries
    address = address_of(name)

    def is_meant(entry: Entry) -> bool:
        places = (entry.store, *entry.targets)
        by_id = len(name) >= 4 and entry.id.startswith(name) and not Path(name).exists()
        return by_id or is_within(address, entry.store) or any(is_within(place, address) for place in places)

    return [entry for entry in entries if is_meant(entry)]


class Undo:
    """Planned on construction, written by `write`."""

    def __init__(self, view: View, name: str | None) -> None:
        self.view, self.notes = view, list[str]()
        history = History()
        self.run, entries = _last_run(history, name)
        addresses = {address for entry in entries for address in entry.targets}
        self.targets = [target for target in history.in_force(self.run) if target.address in addresses]
        self.entries = [entry for entry in self.run.entries if addresses.intersection(entry.targets)]
        if name and is_url(name):
            view.database(name)  # the journal has no password
        try:
            self._hosts = self._open_hosts()
            later = self._later_turns()
            view.patch(self._inverse_patches(has_grown=bool(later)))
            self._check_kept(later)
        except StoreChanged as error:
            raise self._refusal(error) from None

    def _refusal(self, error: ConvdoctorError) -> StoreChanged:
        backups = ", ".join(target.backup for target in self.targets if target.backup)
        kept = f"The backup from before it is {backups}" if backups else f"What it took out is in {self.run.folder}"
        return StoreChanged(error.place, f"run {self.run.id} cannot be undone: {error.cause}", kept)

    def _open_hosts(self) -> dict[str, Host]:
        """A store that no longer reads is still restored: the hosts only serve for locks and for later turns."""
        hosts = {}
        for store, name in {entry.store: entry.host for entry in self.entries}.items():
            for found in find_stores(self.view, [store], Options(host=name, **self.run.reading)).stores:
                hosts[store] = found.host
        return hosts

    def _conversations(self) -> Iterator[tuple[Entry, Conversation]]:
        for store, host in self._hosts.items():
            entries = {entry.id: entry for entry in self.entries if entry.store == store}
            with suppress(UnreadableStore):
                for conversation in conversations(self.view, host, entries.keys()):
                    yield entries[conversation.id], conversation

    def _later_turns(self) -> dict[tuple[str, str], tuple[list[gate.Print], int]]:
        """For each conversation that has grown: its new parts, and how much damage it may have after the undo."""
        return {
            (entry.store, entry.id): (gate.prints_of(c)[entry.parts :], entry.damage + len(c.damage))
            for entry, c in self._conversations()
            if len(c.stored_parts) > entry.parts and not self.run.undoes
        }

    def _check_kept(self, later: dict[tuple[str, str], tuple[list[gate.Print], int]]) -> None:
        for entry, conversation in self._conversations() if later else ():
            prints, damage = later.get((entry.store, entry.id), ([], len(conversation.damage)))
            hidden_by_old_damage = entry.damage and conversation.damage
            kept = hidden_by_old_damage or gate.still_sent(prints, gate.prints_of(conversation))
            if not kept or len(conversation.damage) > damage:
                raise StoreChanged(entry.store, "later turns build on what it changed, and would be cut off")

    def _inverse_patches(self, has_grown: bool) -> Sequence[Patch]:
        by_address: dict[str, list[Patch]] = {}
        for patch in self.run.patches():
            by_address.setdefault(patch.address, []).append(patch)
        each = (self._inverse(target, by_address.get(target.address, []), has_grown) for target in self.targets)
        patches: Sequence[Patch] = [patch for own in each for patch in own]
        for host in self._hosts.values():
            patches = host.undoing(self.view, patches)
        return patches

    def _exact_backups(self) -> dict[str, Path]:
        """Compressing again would give other bytes, so such a file is restored from its backup where that is equal."""
        backups = {t.address: Path(t.backup) for t in self.targets if t.backup and t.medium == "file"}
        sources = {address: self.view.file(address) for address in backups}
        return {a: path for a, path in backups.items() if sources[a].form.compression and _holds_same(path, sources[a])}

    def _inverse(self, target: Target, patches: list[Patch], has_grown: bool) -> Sequence[Patch]:
        if target.medium == "database":
            rows = [patch for patch in patches if isinstance(patch, RowPatch)]
            return inverse.for_database(self.view.database(target.address), rows, has_grown)
        spans = [patch for patch in patches if isinstance(patch, BytePatch)]
        return inverse.for_file(self.view.file(target.address), target, spans, self.notes)

    def write(self, safeguards: Safeguards) -> UndoResult:
        if not self.view.patched():
            raise self._refusal(
                StoreChanged(self.targets[0].address, "later turns follow the only end that it changed")
            )
        run = Run.new()
        run.undoes, run.entries, run.reading = self.run.id, self.entries, self.run.reading
        held = [(self._hosts[entry.store], entry.id) for entry in self.entries if entry.store in self._hosts]
        try:
            notes = Commit(self.view, run, safeguards, self._exact_backups()).execute(held, lambda staged: None)
        except StoreChanged as error:
            raise error if any(target.written for target in run.targets) else self._refusal(error) from None
        return UndoResult(run.id, self.run.id, [target.address for target in run.targets], self.notes + notes)


def _last_run(history: History, name: str | None) -> tuple[Run, list[Entry]]:
    for run in history.runs:
        if (name == run.id or not run.undoes) and (entries := entries_for(run, history.entries_in_force(run), name)):
            newer = [error for error in history.damaged if Path(error.place).name > run.id]
            if newer and name != run.id:  # the damaged run may be the one that is meant
                raise newer[0]
            return run, entries
    if history.damaged:
        raise history.damaged[-1]
    raise UsageError(shown(name or ""), "there is no repair to undo", "`convdoctor undo --list` shows the runs.")


def _holds_same(backup: Path, source: Source) -> bool:
    try:
        with open(backup, "rb") as file:
            return forms.decoded(file)[0] == source.read(0, source.size)
    except (OSError, ValueError):
        return False
