"""Taking a run back by applying its inverse patches as a run of its own, so that later turns survive."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from convdoctor.dialects import render_request
from convdoctor.errors import ChangeForbidden, ConvdoctorError, RowsRefused, StoreChanged, UnreadableStore, UsageError
from convdoctor.journal.history import History, folder_of_runs, runs_in_backup_dir
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.model.changes import BytePatch, Patch, RowPatch
from convdoctor.model.conversation import Conversation
from convdoctor.options import ExactId
from convdoctor.reading.conversations import conversations
from convdoctor.repairing import gate, inverse
from convdoctor.repairing.commit import Commit, Safeguards
from convdoctor.repairing.moved_stores import point_at
from convdoctor.repairing.past_runs import ChosenRun, entries_for, hosts_of, last_run, nothing_to_undo, reach
from convdoctor.repairing.restored_faults import record_restored_fault
from convdoctor.stores import forms
from convdoctor.stores.addresses import is_url, shown
from convdoctor.stores.source import Source
from convdoctor.stores.view import View

_MAY_FAIL_AGAIN = "What the provider rejected is back in the history, so the next turn is likely to fail again."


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


class Undo:
    """Planned on construction, written by `write`."""

    def __init__(
        self,
        view: View,
        name: str | None,
        force: bool = False,
        only: Sequence[str] = (),
        backup_dir: str | None = None,
        store: str | None = None,
    ) -> None:
        """`only` has the ids, or their starts, of the conversations to take back out of the run.

        `backup_dir` holds further runs, and so may the folder that `name` is. `store` is where the run's store is now.
        """
        self.view, self.notes, self.force = view, list[str](), force
        self.has_effect = True
        """False if the records would be restored, but the host would not send them."""
        self._gone_on: set[tuple[str, str]] = set()
        self._id_of_patch: dict[int, str] = {}
        for url in filter(is_url, filter(None, (name, store))):
            reach(view, url)
        in_folder = [folder.name for folder in runs_in_backup_dir(name)] if name else []
        self.runs_dir = folder_of_runs(name) if name and in_folder else backup_dir
        history = History(self.runs_dir, with_undos_by_others=True)
        self.run, entries, self.missing_ids = _chosen_run(history, None if in_folder else name, only, in_folder, store)
        if not self.runs_dir and self.run.backup_folder:
            self.runs_dir = os.path.dirname(self.run.backup_folder)
        self.notes += [f"{error.place} was passed over: {error.cause}." for error in history.damaged]
        self._in_force = history.entries_in_force(self.run)
        self.entries = _with_those_entangled(entries, self._in_force)
        if only and (others := [entry.id for entry in self.entries if entry not in entries]):
            cause = f"was repaired in the same records as {', '.join(others[:5])}"
            raise UsageError(entries[0].id, cause, "Name those too, or undo the whole run.")
        addresses = {address for entry in self.entries for address in entry.targets}
        self.targets = [target for target in history.in_force(self.run) if target.address in addresses]
        try:
            self._check_present()
            self._hosts = hosts_of(view, self.run, self.entries)  # a store that no longer reads is still restored
            self._check_prefixes([*only, *filter(None, [name])])
            later, now = self._later_turns(), self._what_is_sent()
            self._check_conversations_exist(now.keys())
            self._rejected_before = self._fingerprints_of_rejected()
            appended = any(t.medium == "file" and view.file(t.address).size > t.facts["size"] for t in self.targets)
            view.patch(self._inverse_patches(has_grown=bool(later)))
            if appended and not self.run.undoes:
                self._check_not_endangered()
            self._check_kept(later)
            self._check_effect(now)
            if self._rejected_before:
                self.notes.append(_MAY_FAIL_AGAIN)
        except StoreChanged as error:
            raise self._refusal(error) from None

    def _fingerprints_of_rejected(self) -> dict[tuple[str, str], set[gate.Fingerprint]]:
        """Fingerprint each conversation that was repaired because of a provider's error, and has continued since."""
        keys = {(entry.store, entry.id) for entry in self.entries if entry.spends} & self._gone_on
        if not keys:
            return {}
        read = ((entry.store, entry.id, conversation) for entry, conversation in self._conversations())
        return {(store, id): set(gate.fingerprints(each)) for store, id, each in read if (store, id) in keys}

    def _check_conversations_exist(self, read: Collection[tuple[str, str]]) -> None:
        """Rows would otherwise be put into another database of the same schema, or a deleted conversation revived."""
        for entry in self.entries:
            host = self._hosts.get((entry.store, entry.host))
            if host and host.tables and entry.parts and (entry.store, entry.id) not in read:
                with suppress(UnreadableStore):
                    if entry.id not in host.ids(self.view, entry.id):
                        cause = f"it has no conversation {entry.id}, which was deleted since or is in another database"
                        raise StoreChanged(entry.store, cause)

    def _check_prefixes(self, names: Sequence[str]) -> None:
        """The whole id of a conversation that was never repaired must not be taken for the start of another's."""
        ids = {entry.id for entry in self.entries}
        prefixes = [name for name in names if name not in ids and not isinstance(name, ExactId)]
        for prefix in (name for name in prefixes if any(id.startswith(name) for id in ids)):
            with suppress(UnreadableStore):
                if any(prefix in host.ids(self.view, prefix) for host in self._hosts.values()):
                    raise nothing_to_undo(prefix)

    def _check_present(self) -> None:
        for target in self.targets:
            if not is_url(target.address) and not os.path.exists(target.address):
                raise StoreChanged(
                    target.address,
                    "the store has been moved or deleted since (if it was moved, give its new place with --store)",
                )

    def _check_not_endangered(self) -> None:
        """Some damage makes a host discard what follows it, and that now includes what was added since."""
        for entry, conversation in self._conversations():
            for damage in conversation.damage:
                if damage.effect == "fatal" and damage.kind in ("unclosed", "header"):
                    risk = f"with that damage back, {entry.host} would delete the turns that were added since"
                    raise StoreChanged(str(damage.location), f"{damage.message}; {risk}")

    def _what_is_sent(self) -> dict[tuple[str, str], int]:
        """A digest of each conversation's request, and of the damage and healing that lead to it."""
        return {
            (entry.store, entry.id): hash(
                (
                    repr(render_request(conversation)),
                    *(damage.message for damage in conversation.damage),
                    *(gate.fingerprint(part, m.role) for m in conversation.unhealed or () for part in m.parts),
                )
            )
            for entry, conversation in self._conversations()
        }

    def _check_effect(self, before: dict[tuple[str, str], int]) -> None:
        """Some hosts copy the history at each turn or compaction, and from then on send the copy."""
        if not self._gone_on or not self.view.patched():
            return
        causes = {}
        for key, digest in self._what_is_sent().items():
            if before.get(key) == digest and key in self._gone_on:
                causes[key] = f"conversation {key[1]} has gone on from a copy of the repaired history"
        for entry, conversation in self._conversations():
            key = (entry.store, entry.id)
            if key in self._gone_on and not _has_texts(conversation, entry.rewritten):
                causes.setdefault(key, f"conversation {entry.id} has continued without the records that were repaired")
        for (store, _), cause in causes.items():
            self.has_effect = False
            if not self.force:
                raise StoreChanged(store, f"{cause}, so the host would not send the restored records")
            self.notes.append(f"{store}: {cause}, so the host does not send the restored records.")

    def _refusal(self, error: ConvdoctorError) -> StoreChanged:
        backups = ", ".join(target.backup for target in self.targets if target.backup)
        kept = f"The backup from before it is {backups}" if backups else f"What it took out is in {self.run.folder}"
        cause = f"run {self.run.id} cannot be undone: {error.cause}"
        return StoreChanged(error.place, cause, self._whose_row(error) + kept)

    def _whose_row(self, error: ConvdoctorError) -> str:
        """Return a sentence that names the conversation at fault, if there are others to undo."""
        if len(self.entries) > 1 and error.patches and (owner := self._id_of_patch.get(id(error.patches[0]))):
            return f"That row belongs to conversation {owner}, and the others can be undone with --conversation. "
        return ""

    def _conversations(self) -> Iterator[tuple[Entry, Conversation]]:
        for key, host in self._hosts.items():
            entries = {entry.id: entry for entry in self.entries if (entry.store, entry.host) == key}
            with suppress(UnreadableStore):
                for conversation in conversations(self.view, host, entries.keys()):
                    yield entries[conversation.id], conversation

    def _later_turns(self) -> dict[tuple[str, str], tuple[list[gate.Fingerprint], int]]:
        """For each conversation that has grown: its new parts, and how much damage it may have after the undo."""
        later = {}
        for entry, conversation in self._conversations() if not self.run.undoes else ():
            key, prints = (entry.store, entry.id), gate.fingerprints(conversation)
            if len(prints) != entry.parts:
                self._gone_on.add(key)
            if len(prints) > entry.parts:
                later[key] = (prints[entry.parts :], entry.damage + len(conversation.damage))
        return later

    def _check_kept(self, later: dict[tuple[str, str], tuple[list[gate.Fingerprint], int]]) -> None:
        for entry, conversation in self._conversations() if later else ():
            prints, damage = later.get((entry.store, entry.id), ([], len(conversation.damage)))
            hidden_by_old_damage = entry.damage and conversation.damage
            kept = hidden_by_old_damage or gate.still_sent(prints, gate.fingerprints(conversation))
            if not kept or len(conversation.damage) > damage:
                raise StoreChanged(entry.store, "later turns build on what it changed, and would be cut off")

    def _inverse_patches(self, has_grown: bool) -> Sequence[Patch]:
        by_address = self.run.patches_by_address()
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
        wanted = _indexes(self.entries, target.address, len(patches))
        if target.medium == "database":
            rows = {i: patch for i, patch in enumerate(patches) if isinstance(patch, RowPatch) and i in wanted}
            undoing = inverse.for_database(self.view.database(target.address), list(rows.values()), has_grown)
            owners = {index: entry.id for entry in self.entries for index in entry.patches.get(target.address, ())}
            for index, patch in zip(reversed(rows), undoing, strict=True):
                self._id_of_patch[id(patch)] = owners.get(index, "")
            return undoing
        spans = [patch for patch in patches if isinstance(patch, BytePatch)]
        applied = _indexes(self._in_force, target.address, len(patches))
        return inverse.for_file(self.view.file(target.address), target, spans, applied, wanted, self.notes)

    def write(self, safeguards: Safeguards) -> UndoResult:
        if not self.view.patched():
            raise self._refusal(
                StoreChanged(self.targets[0].address, "later turns follow the only end that it changed")
            )
        if self.runs_dir and not safeguards.backup_dir and os.access(self.runs_dir, os.W_OK):
            safeguards = safeguards._replace(backup_dir=Path(self.runs_dir))  # its next user must see this undo
        # This comes first, while the restored records can be read through the view. It has no effect without them.
        for entry, conversation in self._conversations() if self._rejected_before else ():
            if (entry.store, entry.id) in self._rejected_before:
                record_restored_fault(entry, conversation, self._rejected_before[entry.store, entry.id])
        run = Run.new()
        run.undoes, run.reading = self.run.id, self.run.reading
        run.entries = [replace(entry, patches={}) for entry in self.entries]  # an undo is redone whole
        held = [(host, entry.id) for entry in self.entries if (host := self._hosts.get((entry.store, entry.host)))]
        try:
            commit = Commit(self.view, run, safeguards, self._exact_backups())
            commit.first_addresses = {target.address: self.run.first_address(target) for target in self.run.targets}
            notes = commit.execute(held, lambda staged: None)
        except RowsRefused as error:
            if isinstance(error, ChangeForbidden):
                error.next_step = "A constraint or trigger forbids the old value. Disable it, then undo again."
            error.next_step = self._whose_row(error) + error.next_step
            raise
        except StoreChanged as error:
            raise error if any(target.written for target in run.targets) else self._refusal(error) from None
        stores = [target.address for target in run.targets]
        return UndoResult(run.id, self.run.id, stores, self.notes + notes, self.has_effect, self.missing_ids)


def _chosen_run(
    history: History, name: str | None, only: Sequence[str], among: Sequence[str], store: str | None
) -> ChosenRun:
    if store is None:
        return last_run(history, name, only, among)
    runs = [run for run in history.runs if (not among or run.id in among) and entries_for(run, run.entries, name)]
    if len(runs) > 1:
        runs = [run for run in runs if not run.undoes]
    if not (ids := [run.id for run in point_at(store, runs, only)]):
        raise nothing_to_undo(shown(name or store))
    is_conversation = name and any(entry.id.startswith(name) for run in runs for entry in run.entries)
    return last_run(history, store, [name] if name and is_conversation and not only else only, ids)


def _has_texts(conversation: Conversation, digests: Sequence[str]) -> bool:
    """Tell whether the live branch holds these texts. A fault that the undo puts back may make the host drop some."""
    messages = [*(conversation.whole or conversation.messages), *(conversation.unhealed or ())]
    parts = (item for message in messages for part in message.parts for item in (part, *part.children))
    return not digests or gate.lasting_digests(parts, with_altered=True).issuperset(digests)


def _indexes(entries: Sequence[Entry], address: str, count: int) -> set[int]:
    """The patches of a target that belong to these entries. Where the journal does not say, all do."""
    own = [entry.patches.get(address, range(count)) for entry in entries if address in entry.targets]
    return {index for indexes in own for index in indexes}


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
