"""Taking a run back by applying its inverse patches as a run of its own, so that later turns survive."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from convdoctor.errors import (
    ChangeForbidden,
    ConvdoctorError,
    RowsRefused,
    StoreChanged,
    UnreadableStore,
    UsageError,
)
from convdoctor.hostkit.host import Host
from convdoctor.journal.history import History, folder_of_runs, runs_in_backup_dir
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.model.conversation import Conversation
from convdoctor.options import is_prefix_of
from convdoctor.reading.conversations import conversations
from convdoctor.repairing.commit import MOST_ATTEMPTS, Commit, Safeguards
from convdoctor.repairing.gate import Fingerprint
from convdoctor.repairing.inverse import matches_guard
from convdoctor.repairing.inverse_of_run import EntryKey, InverseOfRun, Refusals, blame_store
from convdoctor.repairing.moved_stores import choose_run
from convdoctor.repairing.past_runs import check_is_same_database, hosts_of, nothing_to_undo, reach
from convdoctor.repairing.restored_faults import Forks, record_restored_fault
from convdoctor.repairing.restored_rows import check_order_of_turns, check_positions
from convdoctor.repairing.undo_checks import (
    BeforeUndo,
    before_undo,
    check_later_turns_are_kept,
    check_no_damage_endangers_later_turns,
    check_no_new_error,
    why_no_effect,
)
from convdoctor.stores import forms
from convdoctor.stores.addresses import is_url
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.support.phrases import listed

_MAY_FAIL_AGAIN = "The undo puts back what the provider rejected, so the next turn is likely to fail again."
_FORKS_MAY_FAIL = "The undo puts what the provider rejected back into these forks too, so they are likely to fail:"
_FORBIDDEN = (
    "If a trigger forbids the change, disable it and undo again. "
    "Do not remove a constraint, because the old rows would then conflict with newer ones."
)


@dataclass
class UndoResult:
    run: str
    """The undo's own run, which can be undone in turn."""
    undone: str
    stores: list[str]
    notes: list[str] = field(default_factory=list)
    has_effect: bool = True
    """False if it was forced, and the host does not send the restored records."""
    missing_ids: list[str] = field(default_factory=list)
    """The listed conversations that the run has no repair in force for."""
    failures: list[ConvdoctorError] = field(default_factory=list)
    """One for each conversation that could not be undone, and so is still repaired."""
    left_out: dict[tuple[str, str, str], str] = field(default_factory=dict)
    """The cause for each of those, by its host, store and id."""


class Undo:
    """An undo. The constructor plans it, and `write` writes it.

    A conversation that cannot be undone is left out, and the others are still undone.
    """

    def __init__(
        self,
        view: View,
        name: str | None,
        force: bool = False,
        only: Sequence[str] = (),
        backup_dir: str | None = None,
        store: str | None = None,
    ) -> None:
        """`only` has the ids, or their prefixes, of the conversations to take back out of the run.

        `backup_dir` holds further runs, and so may the folder that `name` is. `store` is where the run's store is now.
        """
        self.view = view
        self.force = force
        self.notes: list[str] = []
        self.has_effect = True
        """False if the records would be restored, but the host would not send them."""
        self.failures: list[ConvdoctorError] = []
        self.left_out: dict[tuple[str, str, str], str] = {}
        for given in (name, store):
            if given and is_url(given):
                reach(view, given)
        name = name or (None if store else backup_dir)  # An empty shell variable must not undo another store's repair.
        runs_in_folder = [folder.name for folder in runs_in_backup_dir(name)] if name else []
        self.runs_dir = folder_of_runs(name) if name and runs_in_folder else backup_dir
        self._history = History(self.runs_dir, with_undos_by_others=True)
        chosen = choose_run(view, self._history, None if runs_in_folder else name, only, runs_in_folder, store)
        self.run = chosen.run
        self.missing_ids = chosen.missing_ids
        if not self.runs_dir and self.run.backup_folder:
            self.runs_dir = os.path.dirname(self.run.backup_folder)
        self._in_force = self._history.entries_in_force(self.run)
        self.entries = _with_those_entangled(chosen.entries, self._in_force)
        if only and len(self.entries) > len(chosen.entries):
            raise _entangled(chosen.entries, self.entries)
        if store is None:
            for target in self.targets:
                check_is_same_database(view, self.run, target)
        self._leave_out(self._missing_stores())
        self._hosts = hosts_of(view, self.run, self.entries)  # A store that no longer reads is still restored.
        self._check_prefixes([*only, name] if name else only)
        self._check_other_ids([*only, name] if name else only)
        self._before: dict[EntryKey, BeforeUndo] = {}
        self._forks: dict[EntryKey, Forks] = {}
        self._read_present_state()
        self._leave_out(self._missing_conversations())
        self._plan()

    def _read_present_state(self) -> None:
        is_redo = bool(self.run.undoes)
        for entry, found in self._conversations():
            self._before[entry.key] = before_undo(entry, self._host_of(entry), found, is_redo)
            if entry.spends and not is_redo:
                self._forks[entry.key] = Forks(self.view, self._host_of(entry))

    @property
    def targets(self) -> list[Target]:
        addresses = {address for entry in self.entries for address in entry.targets}
        return [target for target in self._history.in_force(self.run) if target.address in addresses]

    def _host_of(self, entry: Entry) -> Host:
        return self._hosts[entry.store, entry.host]

    def _plan(self) -> None:
        """Lay the inverse patches over the view. Plan again without any conversation that the checks refuse."""
        while True:
            self.view.reset(({}, {}))
            self.notes = [f"{error.place} was passed over: {error.cause}." for error in self._history.damaged]
            self.has_effect = True
            self._inverse = InverseOfRun(self.view, self.run, self.entries, self._in_force, self.notes)
            has_grown = any(before.later_parts for before in self._before.values())
            refusals = self._inverse.lay(self.targets, self._hosts.values(), has_grown)
            refusals = refusals or self._check_positions() or self._check_restored()
            if not refusals:
                break
            self._leave_out(refusals)
        if any(map(self._restores_rejected_records, self.entries)):
            self.notes.append(_MAY_FAIL_AGAIN)
        if forks := [fork.id for _, fork, _ in self._changed_forks()]:
            self.notes.append(f"{_FORKS_MAY_FAIL} {listed(forks, 5)}.")
        if later := self._history.later_repairs(self.run, self.entries):
            self.notes.append(f"Later repairs stay in force. To take them back too: {_undo_commands(later)}")

    def _leave_out(self, refusals: Refusals) -> None:
        """Leave these conversations repaired. Raise the first error if there is then nothing to undo."""
        if not refusals:
            return
        left_out = _with_those_entangled([entry for entry in self.entries if entry.key in refusals], self.entries)
        first = next(iter(refusals.values()))
        if len(left_out) == len(self.entries):
            raise self._refusal(first, f"run {self.run.id}", self.entries) from None
        for entry in left_out:
            failure = self._refusal(refusals.get(entry.key, first), f"the repair of conversation {entry.id}", [entry])
            failure.written = "That conversation was not changed."
            self.failures.append(failure)
            self.left_out[entry.key] = failure.cause
        keys = {entry.key for entry in left_out}
        self.entries = [entry for entry in self.entries if entry.key not in keys]

    def _refusal(self, error: ConvdoctorError, what: str, entries: Sequence[Entry]) -> ConvdoctorError:
        cause = f"{what} cannot be undone: {error.cause}"
        addresses = {address for entry in entries for address in entry.targets}
        backups = ", ".join(each.backup for each in self.run.targets if each.backup and each.address in addresses)
        kept = f"The backup from before it is {backups}" if backups else f"What it took out is in {self.run.folder}"
        if isinstance(error, ChangeForbidden):
            return ChangeForbidden(error.place, cause, f"{_FORBIDDEN} {kept}")
        if isinstance(error, RowsRefused):
            return RowsRefused(error.place, cause, error.next_step)
        if later := self._history.later_repairs(self.run, entries):
            kept = f"It was repaired again later, so first run {_undo_commands(later)}. {kept}"
        return StoreChanged(error.place, cause, kept)

    def _missing_stores(self) -> Refusals:
        refusals: Refusals = {}
        for target in self.targets:
            if not is_url(target.address) and not os.path.exists(target.address):
                cause = "the store has been moved or deleted since (if it was moved, give its new place with --store)"
                refusals |= blame_store(self.entries, target.address, StoreChanged(target.address, cause))
        return refusals

    def _missing_conversations(self) -> Refusals:
        """Their records would go into another database or conversation, or would revive a deleted one."""
        refusals: Refusals = {}
        for entry in self.entries:
            host = self._hosts.get((entry.store, entry.host))
            if not host or not entry.parts or entry.key in self._before:
                continue
            if not host.tables and not self._was_rewritten(entry):
                continue
            with suppress(UnreadableStore):
                if entry.id not in host.ids(self.view, entry.id):
                    cause = f"it has no conversation {entry.id}, which was deleted since or is in another store"
                    refusals[entry.key] = StoreChanged(entry.store, cause)
        return refusals

    def _was_rewritten(self, entry: Entry) -> bool:
        files = (each for each in self.targets if each.medium == "file" and each.address in entry.targets)
        return not all(matches_guard(self.view.file(target.address), target) for target in files)

    def _check_prefixes(self, names: Sequence[str]) -> None:
        """The whole id of a conversation that was never repaired must not be taken for the start of another's."""
        ids = {entry.id for entry in self.entries}
        for name in names:
            if name in ids or not any(is_prefix_of(name, id) for id in ids):
                continue
            with suppress(UnreadableStore):
                if any(name in host.ids(self.view, name) for host in self._hosts.values()):
                    raise nothing_to_undo(name)

    def _check_other_ids(self, names: Sequence[str]) -> None:
        """Refuse an id without its tenant while several tenants use it, as `repair` does."""
        wanted = set(names)
        for entry in self.entries:
            host = self._hosts.get((entry.store, entry.host))
            if host and entry.id not in wanted and (others := wanted.intersection(entry.other_ids)):
                list(host.read(self.view, others))  # The host raises the error.

    def _conversations(self, entries: Sequence[Entry] | None = None) -> Iterator[tuple[Entry, Conversation]]:
        """Read the conversations. One whose id another tenant has begun to use is found by one of its other ids."""
        for key, host in self._hosts.items():
            chosen = self.entries if entries is None else entries
            unread = {entry.id: entry for entry in chosen if (entry.store, entry.host) == key}
            by_id, attempt = dict(unread), 0
            while by_id:
                with suppress(UnreadableStore):
                    for conversation in conversations(self.view, host, by_id.keys()):
                        unread.pop(by_id[conversation.id].id, None)
                        yield by_id[conversation.id], conversation
                # The last of the other ids may lack the tenant, and so may be another tenant's by now.
                by_id = {
                    id: entry
                    for entry in unread.values()
                    for id in entry.other_ids[attempt : attempt + 1]
                    if len(id) > len(entry.id)
                }
                attempt += 1

    def _check_positions(self) -> Refusals:
        refusals: Refusals = {}
        for entry in self.entries:
            if (before := self._before.get(entry.key)) and (patches := self._inverse.rows.get(entry.key)):
                try:
                    check_positions(self.view, self._host_of(entry), before.id, patches, before.later_rows)
                except StoreChanged as error:
                    refusals[entry.key] = error
        return refusals

    def _check_restored(self) -> Refusals:
        """Read the conversations as the undo would leave them, if anything was added since the repair."""
        was_appended_to = self._inverse.was_appended_to and not self.run.undoes
        if not was_appended_to and not any(before.has_continued for before in self._before.values()):
            return {}
        refusals: Refusals = {}
        for entry, restored in self._conversations():
            try:
                if was_appended_to:
                    check_no_damage_endangers_later_turns(entry, restored)
                if before := self._before.get(entry.key):
                    check_later_turns_are_kept(entry, before, restored)
                    check_order_of_turns(self.view, restored, self._inverse.rows.get(entry.key, ()), before.later_rows)
                    self._check_effect(entry, before, restored)
                    check_no_new_error(entry, self._host_of(entry), before, restored)
            except StoreChanged as error:
                refusals[entry.key] = error
        return refusals

    def _check_effect(self, entry: Entry, before: BeforeUndo, restored: Conversation) -> None:
        cause = why_no_effect(entry, before, restored)
        if cause is None or not self.view.patched():
            return
        if not self.force:
            raise StoreChanged(entry.store, f"{cause}, so the host would not send the restored records")
        self.has_effect = False
        self.notes.append(f"{entry.store}: {cause}, so the host does not send the restored records.")

    def _changed_forks(self) -> Iterator[tuple[Entry, Conversation, set[Fingerprint]]]:
        for entry in self.entries:
            if forks := self._forks.get(entry.key):
                yield from ((entry, *fork) for fork in forks.changed())

    def _restores_rejected_records(self, entry: Entry) -> bool:
        """Tell whether the repair was made because of a provider's error, and has cured it."""
        before = self._before.get(entry.key)
        return bool(entry.spends and before and before.was_answered)

    def check_is_free(self, safeguards: Safeguards) -> None:
        """Raise `StoreInUse` now, and not after a person has agreed."""
        with suppress(OSError), ExitStack() as held:  # Writing reports an OSError with its place.
            Commit(self.view, Run.new(), safeguards).claim(self.conversations_to_lock(), held)

    def conversations_to_lock(self) -> list[tuple[Host, str]]:
        return [(host, entry.id) for entry in self.entries if (host := self._hosts.get((entry.store, entry.host)))]

    def write(self, safeguards: Safeguards) -> UndoResult:
        if self.runs_dir and not safeguards.backup_dir and os.access(self.runs_dir, os.W_OK):
            safeguards = safeguards._replace(backup_dir=Path(self.runs_dir))  # The folder's next user must see this.
        attempts = 0
        while True:
            attempts += 1
            if not self.view.patched():
                error = StoreChanged(
                    self.targets[0].address, "it only removed a cut-off end, and new turns have been added there"
                )
                raise self._refusal(error, f"run {self.run.id}", self.entries)
            run = Run.new()
            try:
                notes = self._commit(run, safeguards)
            except (RowsRefused, StoreChanged) as error:
                wrote = run.state == "committing" or any(target.written for target in run.targets)
                if wrote or attempts == MOST_ATTEMPTS:
                    raise
                self._leave_out(self._inverse.blame_rows(error))
                self._plan()
                continue
            stores = [target.address for target in run.targets]
            notes = self.notes + notes
            return UndoResult(
                run.id, self.run.id, stores, notes, self.has_effect, self.missing_ids, self.failures, self.left_out
            )

    def _commit(self, run: Run, safeguards: Safeguards) -> list[str]:
        self._record_restored_faults()
        run.undoes = self.run.id
        run.reading = self.run.reading
        parts = self._parts_after_undo()
        run.entries = [
            replace(entry, patches=self._inverse.indexes_of(entry), parts=parts.get(entry.key, entry.parts))
            for entry in self.entries
        ]
        commit = Commit(self.view, run, safeguards, self._exact_backups())
        commit.first_addresses = {target.address: self.run.first_address(target) for target in self.run.targets}
        commit.group_rows(self._inverse.rows.values())
        return commit.execute(self.conversations_to_lock(), lambda staged: None)

    def _parts_after_undo(self) -> dict[EntryKey, int]:
        """Count the parts of the conversations in databases, so that a redo can tell which rows were added since."""
        in_rows = [entry for entry in self.entries if entry.key in self._inverse.rows]
        return {entry.key: len(found.stored_parts) for entry, found in self._conversations(in_rows)}

    def _record_restored_faults(self) -> None:
        """Do this before the commit, while the view shows the restored records. It has no effect without them."""
        for entry, fork, before in self._changed_forks():
            record_restored_fault(entry, fork, before)
        if not any(map(self._restores_rejected_records, self.entries)):
            return
        for entry, conversation in self._conversations():
            if self._restores_rejected_records(entry):
                record_restored_fault(entry, conversation, set(self._before[entry.key].fingerprints))

    def _exact_backups(self) -> dict[str, Path]:
        """Compressing again would give other bytes, so such a file is restored from its backup if that is equal."""
        backups = {}
        for target in self.targets:
            if target.backup and target.medium == "file":
                source = self.view.file(target.address)
                if source.form.compression and _holds_same(Path(target.backup), source):
                    backups[target.address] = Path(target.backup)
        return backups


def _undo_commands(runs: Sequence[Run]) -> str:
    return ", then ".join(f"`convdoctor undo {run.id}`" for run in runs)


def _entangled(named: list[Entry], together: list[Entry]) -> UsageError:
    others = [entry.id for entry in together if entry not in named]
    cause = f"was repaired in the same records as {listed(others, 5)}"
    return UsageError(named[0].id, cause, "Name those too, or undo the whole run.")


def _with_those_entangled(chosen: list[Entry], in_force: list[Entry]) -> list[Entry]:
    """Conversations whose patches cannot be told apart are undone together."""

    def shares(entry: Entry) -> set[tuple[str, int]]:
        whole = {a for a in entry.targets if a not in entry.patches}
        return {(a, -1) for a in whole} | {(a, index) for a, indexes in entry.patches.items() for index in indexes}

    keys, taken = {entry.key for entry in chosen}, {share for entry in chosen for share in shares(entry)}
    return [entry for entry in in_force if entry.key in keys or not taken.isdisjoint(shares(entry))]


def _holds_same(backup: Path, source: Source) -> bool:
    try:
        with open(backup, "rb") as file:
            return forms.decoded(file)[0] == source.read(0, source.size)
    except (OSError, ValueError):
        return False
