"""The base of a host whose conversations are LangGraph threads. Healthy threads are read in batches."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Self

from convdoctor.errors import HEAL_ON_THE_WIRE
from convdoctor.formats.checkpoints.cells import BrokenCell, Cell, StoredMessage, UnreadThread
from convdoctor.formats.checkpoints.checkpoint import Checkpoint, key_of, load_checkpoints
from convdoctor.formats.checkpoints.savers import CHECKPOINT_KEY, THREAD_KEY, Saver
from convdoctor.formats.checkpoints.threads import History, Thread, thread_id
from convdoctor.formats.checkpoints.writing import Channel
from convdoctor.hostkit.databases import DatabaseHost, ids_in_column
from convdoctor.hostkit.host import Unchecked
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.model.changes import Change, Cut, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import dig
from convdoctor.options import Options
from convdoctor.stores.conditions import Range
from convdoctor.stores.database import Database, Key
from convdoctor.stores.view import View

THREADS_PER_QUERY = 500
_UUID_EPOCH = 0x01B21DD213814000
"""1970 in a UUID's clock, which counts 100 ns from 1582."""


class CheckpointHost(DatabaseHost[Channel]):
    """A conversation's id is its thread's, after `SCHEMA/` if the database has several savers."""

    def __init__(self, store: str, options: Options, savers: Sequence[Saver] = ()) -> None:
        super().__init__(store, options)
        self.savers = [saver for saver in savers if not saver.unread_layout]
        self.unread_savers = [saver for saver in savers if saver.unread_layout]
        self.tables = [table for saver in savers for table in saver.tables]

    @abstractmethod
    def blobs_of(self, checkpoint: Checkpoint) -> Collection[str]:
        """Return the channels whose values `conversations_in` needs."""

    @abstractmethod
    def conversations_in(self, thread: Thread, name: str) -> list[Conversation]:
        """Read the thread's conversations. This may raise `BrokenCell` or `UnreadThread`."""

    def before_batch(self, database: Database, batch: Sequence[Checkpoint]) -> None:
        """Override this to fetch what other tables say about these threads."""

    def listing(self, database: Database) -> tuple[str, str] | None:
        return (self.savers[0].checkpoints, "thread_id") if len(self.savers) == 1 and not self.unread_savers else None

    def _id_prefix(self, saver: Saver) -> str:
        return f"{saver.schema.removesuffix('.') or 'public'}/" if len(self.savers) > 1 else ""

    def ids(self, view: View, prefix: str = "") -> list[str]:
        database = view.database(self.store)
        found: list[str] = []
        for saver in self.savers:
            found += ids_in_column(database, saver.checkpoints, "thread_id", self._id_prefix(saver), prefix)
        if not found:  # The prefix may name a subgraph or a further channel.
            found = [c.id for c in self._read(database, [prefix], whole_threads=True) if c.id.startswith(prefix)]
        if not found and self.unread_savers:
            raise self._refusal_of(self.unread_savers[0])
        return found

    def split(self, view: View, count: int) -> Sequence[Self]:
        """Do not split under `--since`: listing every thread would cost more than reading the few recent ones."""
        return [self] if self.options.since else super().split(view, count)

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        wanted = None if only is None else set(only)
        yield from (c for c in self._read(view.database(self.store), wanted) if wanted is None or c.id in wanted)
        if self.unread_savers and not self.savers:
            raise self._refusal_of(self.unread_savers[0])

    def _refusal_of(self, saver: Saver) -> UnreadThread:
        cause = f"holds conversations of {saver.unread_layout} in {', '.join(saver.tables)}, which cannot be read yet"
        return UnreadThread(self.store, cause, HEAL_ON_THE_WIRE)

    def _read(
        self, database: Database, only: Collection[str] | None, whole_threads: bool = False
    ) -> Iterator[Conversation]:
        """Read the threads. Those that cannot be read are reported after all the others."""
        named = None
        if only is not None and not whole_threads:
            named = {start for name in only for start in _starts(name, "#")}
        unchecked = Unchecked(self.store)
        for saver in self.savers:
            # Every step stores the whole history again, so only the repaired threads are backed up.
            for table in saver.tables:
                database.backup_scope[table] = database.tables[table].key or THREAD_KEY[:1]
            for checkpoint in self._newest(database, saver, only, named):
                yield from self._read_thread(checkpoint, unchecked)
        if only is None and self.savers:
            for saver in self.unread_savers:
                unchecked.add(f"{self._id_prefix(saver) or saver.schema}*", f"it {self._refusal_of(saver).cause}")
        unchecked.raise_if_any()

    def _read_thread(self, newest: Checkpoint, unchecked: Unchecked) -> list[Conversation]:
        name = self._id_prefix(newest.saver) + thread_id(key_of(newest.row))
        try:
            return self.conversations_in(Thread(newest), name)
        except BrokenCell as broken:
            transcript = Transcript(name, self)
            transcript.goes_to(Route("", "", "chat"))
            transcript.damage.append(_broken(newest, broken.cell))
            transcript.about.secondary = bool(newest.row["checkpoint_ns"])
            return [transcript.conversation()]
        except UnreadThread as refusal:
            unchecked.add(name, refusal.cause)
            return []

    def _newest(
        self, database: Database, saver: Saver, only: Collection[str] | None, named: Collection[str] | None
    ) -> Iterator[Checkpoint]:
        """Yield the newest checkpoint of each thread and namespace, or of those whose ids are in `named`."""
        id_prefix = self._id_prefix(saver)
        for where in self._conditions(database, saver, only):
            rows = database.newest(saver.checkpoints, THREAD_KEY, "checkpoint_id", where, CHECKPOINT_KEY)
            keys = (key for key in map(key_of, rows) if named is None or id_prefix + thread_id(key) in named)
            while page := list(islice(keys, THREADS_PER_QUERY)):
                roots = _newest_of_roots(database, saver, page) if only is None else {}
                yield from self._live_checkpoints(database, saver, page, roots)

    def _live_checkpoints(
        self, database: Database, saver: Saver, keys: Sequence[Key], roots: dict[Any, str]
    ) -> Iterator[Checkpoint]:
        def needed_blobs(checkpoint: Checkpoint) -> Collection[str]:
            return () if _is_left_behind(checkpoint, roots) else self.blobs_of(checkpoint)

        for batch in load_checkpoints(database, saver, keys, needed_blobs):
            self.before_batch(database, batch)
            yield from (checkpoint for checkpoint in batch if not _is_left_behind(checkpoint, roots))

    def _conditions(self, database: Database, saver: Saver, only: Collection[str] | None) -> list[dict[str, Any]]:
        if only is None:
            since = {"checkpoint_id": Range(_lowest_id(self.options.since))} if self.options.since else {}
            return [self.in_share("thread_id") | since]
        id_prefix = self._id_prefix(saver)
        names = {
            start for name in only if name.startswith(id_prefix) for start in _starts(name[len(id_prefix) :], "/#")
        }
        return list(database.among(saver.checkpoints, "thread_id", names))

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return self.state_of(conversation).patches(changes)


def _lowest_id(time: datetime) -> str:
    """Checkpoint ids are version 6 UUIDs, which begin with their time. The first 8 digits step every 27 seconds."""
    return f"{((int(time.timestamp() * 10**7) + _UUID_EPOCH) >> 28) - 1:08x}"


def _starts(name: str, marks: str) -> list[str]:
    """Return the id, and each prefix of it that ends before a mark. A thread's own name may hold the marks."""
    return [name, *(name[:index] for index, letter in enumerate(name) if letter in marks)]


def _newest_of_roots(database: Database, saver: Saver, keys: Sequence[Key]) -> dict[Any, str]:
    """Return the id of the root graph's newest checkpoint, for each thread in which a subgraph ran as a task."""
    threads = {str(thread) for thread, namespace, _ in keys if ":" in str(namespace)}
    if not threads:
        return {}
    return {
        row["thread_id"]: str(row["checkpoint_id"])
        for where in database.among(saver.checkpoints, "thread_id", threads, {"checkpoint_ns": ""})
        for row in database.newest(saver.checkpoints, THREAD_KEY, "checkpoint_id", where, CHECKPOINT_KEY)
    }


def _is_left_behind(checkpoint: Checkpoint, roots: dict[Any, str]) -> bool:
    """A subgraph that ran within one task is never sent again once its root graph has moved on."""
    row = checkpoint.row
    started_at = dig(checkpoint.metadata, ("parents", "")) if ":" in str(row["checkpoint_ns"]) else None
    return isinstance(started_at, str) and started_at < roots.get(row["thread_id"], "")


def _broken(newest: Checkpoint, cell: Cell) -> Damage:
    problem = f"this {cell.column} is not valid {cell.encoding}, so LangGraph cannot load the thread"
    database, saver = newest.database, newest.saver
    is_newest = cell.row is newest.row
    # Without a blob or an ancestor, LangGraph would see an empty thread or rebuild another history.
    if not is_newest and cell.table != saver.writes:
        return Damage("unreadable", "fatal", cell.locate(), problem)
    description = "move the row to the quarantine"
    patches = [database.delete(cell.table, cell.row)]
    if is_newest:
        description += ", which takes the thread back one step"
        patches += [database.delete(saver.writes, row, "it is removed with its checkpoint") for row in newest.writes]
    fix = Fix(description, [Mend(patches)])
    return Damage("unreadable", "fatal", cell.locate(), problem, fix)


def damage_in(history: History) -> list[Damage]:
    damage = [_no_message(message) for message in history.messages if message.value is None]
    if history.broken_at:
        problem = "this checkpoint's parent is missing, so the delta channel loses all that came before"
        damage.append(Damage("dangling", "lossy", history.broken_at.locate(), problem))
    return damage


def _no_message(item: StoredMessage) -> Damage:
    fix = Fix("move it to the quarantine", [Mend(changes=[Cut(item, ())])])
    return Damage("malformed", "fatal", item.locate(), "this item cannot be read as a message", fix)
