"""Writing what has been laid over a view: lock, journal, back up, stage, verify, commit.

Each store is replaced at once or not at all. Several are not atomic together, so a run that stops between
two of them is left for `recovery`, which finishes it or takes it back.
"""

from __future__ import annotations

import errno
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from convdoctor.errors import ConvdoctorError, StoreInUse, UsageError, WriteFailed
from convdoctor.hostkit.host import Host
from convdoctor.journal.keeping import discard_backups
from convdoctor.journal.run import Run, Target
from convdoctor.model.changes import Patch
from convdoctor.stores import disk, locks
from convdoctor.stores.addresses import BACKUP_MARKER, is_url
from convdoctor.stores.database import Database
from convdoctor.stores.file_writer import FileWriter
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.stores.writer import DatabaseWriter, Writer
from convdoctor.support.limits import MOST_OPEN_FILES
from convdoctor.support.system import raise_open_file_limit

MOST_ATTEMPTS = 6
"""How often a commit is tried, each time without the conversations that made the last one fail."""
_NOT_EVEN_FORCE = "Not even --force replaces a file that is open for writing: what it wrote next would be lost."


class Safeguards(NamedTuple):
    backup: bool = True
    backup_dir: Path | None = None
    force: bool = False


def writer_for(store: Source | Database, run: Run, exact: Path | None = None) -> Writer:
    if isinstance(store, Source):
        if store.stat is None:
            raise UsageError(store.name, "a pipe cannot be repaired in place", "Add --output FILE, or --output -.")
        return FileWriter(store, _staging_name(run, store.address), exact)
    if is_url(store.address):
        from convdoctor.stores.postgres_writer import PostgresWriter

        return PostgresWriter(store)
    from convdoctor.stores.sqlite_writer import SqliteWriter

    return SqliteWriter(store, restoring=bool(run.undoes))


def _staging_name(run: Run, address: str) -> str:
    """Choose the name for staged files. An interrupted run gets a new one, since its old file is needed as evidence."""
    staged = next((target.facts.get("staged", "") for target in run.targets if target.address == address), "")
    return f"{run.id}-again" if staged and "-again-" not in Path(staged).name else run.id


class Commit:
    def __init__(self, view: View, run: Run, safeguards: Safeguards, exact: Mapping[str, Path] | None = None) -> None:
        self.view = view
        self.run = run
        self.safeguards = safeguards
        self.writers = [writer_for(store, run, (exact or {}).get(store.address)) for store in view.patched()]
        self.first_addresses: Mapping[str, str] = {}
        """For an undo: the address that each store had when it was repaired."""
        self._doing = ("", "")
        self._unsure = False
        """A commit failed, and only looking at the store can tell what became of it."""

    def group_rows(self, conversations: Iterable[Sequence[Patch]]) -> None:
        """Say which patches belong to each conversation, so that a database's refusal can be traced to one."""
        groups = list(conversations)
        for writer in self.writers:
            if isinstance(writer, DatabaseWriter):
                index_of = {id(patch): index for index, patch in enumerate(writer.database.patches)}
                indexes = ([index_of[id(patch)] for patch in group if id(patch) in index_of] for group in groups)
                writer.conversations = [sorted(own) for own in indexes if own]

    def execute(self, conversations: Sequence[tuple[Host, str]], verify: Callable[[View], None]) -> list[str]:
        """Write a new run. Returns what the user must be told."""
        return self._write(conversations, lambda held: self._prepare(held, verify))

    def finish(self, conversations: Sequence[tuple[Host, str]]) -> list[str]:
        """Write the stores that an interrupted run had not reached. Its journal and its backups exist already."""
        return self._write(conversations, self._stage_again)

    def _write(self, conversations: Sequence[tuple[Host, str]], prepare: Callable[[ExitStack], None]) -> list[str]:
        try:
            with ExitStack() as last, ExitStack() as held:
                self.claim(conversations, held)
                for writer in self._each_writer():
                    self._doing = (writer.name, "the store")
                    held.callback(writer.close)
                    writer.begin()
                prepare(held)
                last.enter_context(_uninterrupted())
                return self._commit()
        except OSError as error:
            place, doing = self._doing
            advice = "Check the free space and the permissions there."
            if error.errno == errno.EMFILE:
                advice = "Repair fewer conversations at a time with --limit, or raise `ulimit -n`."
            elif doing == "the backup":
                advice += " --backup-dir puts backups elsewhere."
            failure = WriteFailed(place, f"{doing} could not be written: {error.strerror or error}", advice)
            raise self._accounted(failure) from None
        except ConvdoctorError as error:
            raise self._accounted(error) from None

    def _accounted(self, error: ConvdoctorError) -> ConvdoctorError:
        if written := [target.address for target in self.run.targets if target.written]:
            error.written = (
                f"Already written: {', '.join(written)}. The next repair or undo finishes that, or takes it back."
            )
            if self.run.state == "done":
                error.written = f"The stores were written; `convdoctor undo {self.run.id}` takes that back."
        if self._unsure:
            error.written = "It may have been written; the next repair or undo finds out and says so."
        return error

    def claim(self, conversations: Sequence[tuple[Host, str]], held: ExitStack) -> None:
        """Take the hosts' locks. Raises `StoreInUse`."""
        force = self.safeguards.force
        if len(conversations) > MOST_OPEN_FILES:  # a host's lock is a file that has to stay open
            raise_open_file_limit()
        for host, conversation in conversations:
            self._doing = (host.store, "the host's lock")
            process = host.writer(conversation)  # asked first: once we hold the lock, it would name us
            free = held.enter_context(host.lock(conversation))
            if (process or not free) and not force:
                raise _in_use(host.store, process or "its host, which holds the lock", _with_force(host, conversation))
        only_appends = bool(conversations) and all(host.only_appends for host, _ in conversations)
        for writer in self.writers:
            self._doing = (writer.name, "the store")
            processes = writer.holders()
            is_shared = bool(processes) and any(host.is_shared_index(writer.address) for host, _ in conversations)
            if processes and not ((force or is_shared) and writer.work_beside_holders(only_appends)):
                advice = _NOT_EVEN_FORCE if force else _with_force(*conversations[0]) if conversations else ""
                raise _in_use(writer.name, ", ".join(processes), advice)

    def _each_writer(self) -> Iterator[Writer]:
        """Yield the writers. If there are many, each closes its files once it has been used."""
        for writer in self.writers:
            yield writer
            if len(self.writers) > MOST_OPEN_FILES:
                writer.close_files()

    def _prepare(self, held: ExitStack, verify: Callable[[View], None]) -> None:
        run = self.run
        self._doing = (str(run.folder), "the journal")
        disk.make_folder(run.folder)
        held.enter_context(locks.locked(run.folder / "lock"))  # tells recovery that this run is alive
        run.targets = [self._target(number, writer) for number, writer in enumerate(self._each_writer(), 1)]
        if self.safeguards.backup and self.safeguards.backup_dir:
            run.backup_folder = str(self._backup_folder)
        run.save("preparing")
        held.callback(self._close_journal)
        if self.safeguards.backup:
            self._back_up()
        self._doing = (str(run.folder), "the journal")
        if run.backup_folder:  # it exists only now, and another machine must be able to clear up what is staged next
            run.save("preparing")
        run.save_patches([patch for writer in self.writers for patch in writer.patches])
        with self.view.fresh() as staged:
            self._stage(staged)
            verify(staged)

    def _stage(self, staged: View) -> None:
        for writer in self._each_writer():
            self._doing = (writer.name, "the repaired store")
            writer.stage(staged)

    def _stage_again(self, held: ExitStack) -> None:
        files = [writer for writer in self.writers if isinstance(writer, FileWriter)]
        for writer in files:
            disk.remove(writer.staged)
        with self.view.fresh() as staged:
            self._stage(staged)
        targets = {target.address: target for target in self.run.targets}
        outdated = [Path(targets[writer.address].facts["staged"]) for writer in files]
        for writer in files:
            targets[writer.address].facts |= {"staged": str(writer.staged), "in_place": False}
        held.callback(self._close_journal)
        self.run.save("committing")
        for path in outdated:
            disk.remove(path)

    @property
    def _backup_folder(self) -> Path:
        chosen = self.safeguards.backup_dir
        return chosen.absolute() / self.run.id if chosen else self.run.folder / "backup"

    def _target(self, number: int, writer: Writer) -> Target:
        name = "rows" if is_url(writer.address) else Path(writer.address).name[-60:]
        backup = self._backup_folder / f"{number}-{name}{writer.backup_suffix}.bak"
        medium: Literal["file", "database"] = "file" if isinstance(writer, FileWriter) else "database"
        facts = writer.facts()
        if first_address := self.first_addresses.get(writer.address):
            facts["first_address"] = first_address
        return Target(writer.address, medium, str(backup) if self.safeguards.backup else None, facts)

    def _back_up(self) -> None:
        folder = self._backup_folder
        self._doing = (str(folder), "the backup")
        try:
            disk.make_folder(folder)
            disk.write_new(folder / BACKUP_MARKER, [])
            for writer, target in zip(self._each_writer(), self.run.targets, strict=True):
                writer.back_up(Path(target.backup or ""))
            disk.sync_folder(folder)
        except BaseException:
            discard_backups(self.run)
            raise

    def _commit(self) -> list[str]:
        self._doing = (str(self.run.folder), "the journal")
        self.run.save("committing")
        notes: list[str] = []
        targets = {target.address: target for target in self.run.targets}
        for writer in self._each_writer():
            self._doing = (writer.name, "the repaired store")
            self._unsure = writer.may_fail_halfway
            writer.commit()
            self._unsure = False
            targets[writer.address].written = True
            notes += writer.settle(self.run.folder)
        return notes

    def _close_journal(self) -> None:
        """Record how the run ended.

        Do this before removing staged files, whose absence recovery reads as a finished rename.
        """
        written = [target.written for target in self.run.targets]
        is_settled = not self._unsure and (all(written) or not any(written))
        try:
            for writer in self.writers:
                writer.clear_up()
            if is_settled:
                self.run.save("done" if any(written) else "abandoned")
        except OSError:
            is_settled = False
        if not is_settled:
            for writer in self.writers:  # the next run will read the truth from what is left
                writer.leave_for_recovery()


def _in_use(store: str, process: str, about_force: str) -> StoreInUse:
    return StoreInUse(store, f"is in use by {process}", f"Stop it, then run the command again. {about_force}")


def _with_force(host: Host, conversation: str) -> str:
    if host.rereads_store:
        return "Or add --force: this program reads its store for every turn, so the change takes effect at once."
    if command := host.reloading(conversation):
        return f"Or add --force, and then type {command} in the program to make it read the history again."
    return "--force goes ahead where that is safe, but a running program may keep the old history in memory."


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C must not fall between a rename and its entry in the journal. The moment is short, so it is ignored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        with suppress(TypeError):  # a handler that was not installed from Python cannot be put back
            signal.signal(signal.SIGINT, previous)
