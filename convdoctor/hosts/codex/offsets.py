"""Updating the forks and the display index, which hold byte offsets into a rollout, when a line changes length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from convdoctor.errors import Declined
from convdoctor.hosts.codex import home
from convdoctor.hosts.codex.lineage import FORK_OFFSET, FileRange
from convdoctor.hosts.codex.rollout import Rollout
from convdoctor.hosts.codex.writing import padded
from convdoctor.model.changes import BytePatch, CopyNote, Patch, RowPatch
from convdoctor.model.records import dig
from convdoctor.stores.database import Row
from convdoctor.stores.view import View
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import try_loads

# The order matters. A trigger on the last table deletes from the first, and undo could not restore those rows.
_INDEX_TABLES = ("thread_realtime_items", "thread_items", "thread_turns", "thread_history_projection_state")


def with_offsets_kept(view: View, lineage: Sequence[FileRange], patches: Sequence[BytePatch]) -> list[Patch]:
    """Return the patches together with those that they make necessary in other files."""
    updater = _OffsetUpdater(view, patches)
    for file_range in reversed(lineage):  # A fork's header may grow, which shifts its own forks.
        updater.update(file_range.rollout)
    return updater.patches()


def with_offsets_restored(view: View, inverse: Sequence[Patch]) -> list[Patch]:
    """Bring an undo's patches up to date. Since the repair, Codex may have made forks and rebuilt its index."""
    in_files = [patch for patch in inverse if isinstance(patch, BytePatch)]
    updater = _OffsetUpdater(view, in_files, undoing=True)
    rollouts = [Rollout(view.file(address)) for address in dict.fromkeys(patch.address for patch in in_files)]
    for rollout in sorted((rollout for rollout in rollouts if rollout.meta), key=_depth):
        updater.update(rollout)
    rebuilt = {_index_and_thread(patch) for patch in updater.rows}
    rows = [patch for patch in inverse if isinstance(patch, RowPatch) and _index_and_thread(patch) not in rebuilt]
    return [*updater.patches(), *rows]


def _depth(rollout: Rollout) -> int:
    """Return a number that is higher for a fork than for its parent, whose ordinals it continues."""
    ordinal = dig(rollout.header.value, ("ordinal",))
    return ordinal if type(ordinal) is int else 0


def _index_and_thread(patch: RowPatch) -> tuple[str, object]:
    return patch.address, (patch.before or patch.after or {}).get("thread_id")


class _OffsetUpdater:
    def __init__(self, view: View, patches: Sequence[BytePatch], undoing: bool = False) -> None:
        self._view = view
        self._undoing = undoing
        self._by_file: dict[str, list[BytePatch]] = {}
        for patch in patches:
            self._by_file.setdefault(patch.address, []).append(patch)
        self.rows: list[RowPatch] = []
        self._done: set[str] = set()

    def patches(self) -> list[Patch]:
        return [*(patch for patches in self._by_file.values() for patch in patches), *self.rows]

    def update(self, rollout: Rollout) -> None:
        source = rollout.source
        shifts = [p for p in self._by_file.get(source.address, ()) if len(p.after) != len(p.before)]
        if not shifts or not rollout.is_file or source.address in self._done:
            return
        self._done.add(source.address)

        def moved(offset: int) -> int:
            return offset + sum(len(p.after) - len(p.before) for p in shifts if p.offset < source.start + offset)

        forks = home.forks_of(source.name, rollout.id)
        self.rows += _index_patches(self._view, rollout, moved if forks else None)
        for path in forks:
            fork = Rollout(self._view.file(path))
            offset = dig(fork.header.value, FORK_OFFSET)
            if type(offset) is int and moved(offset) != offset:
                self._move_fork_offset(fork, moved(offset))
                self.update(fork)

    def _move_fork_offset(self, fork: Rollout, offset: int) -> None:
        header = fork.header
        patches = self._by_file.setdefault(fork.source.address, [])
        raw = header.raw
        is_header_patched = any(patch.offset < header.offset + header.length for patch in patches)
        if self._undoing and is_header_patched:
            return  # The repair moved this offset, so the undo already moves it back.
        if is_header_patched or (try_loads(raw) is None and not self._undoing):
            raise Declined(f"the first line of the fork {fork.source.name} has to be repaired first")
        start, end = JsonText(raw.replace(b"\0", b" ")).span(FORK_OFFSET)
        note = f"{fork.source.name}: this fork's end_byte_offset is moved to {offset}, to match its parent"
        patches.append(padded(header, [(raw[:start] + b"%d" % offset + raw[end:]).rstrip()], note))


def _index_patches(view: View, rollout: Rollout, moved: Callable[[int], int] | None) -> Iterator[RowPatch]:
    """Delete the thread's rows from the display index, or with `moved` correct their offsets.

    Codex rebuilds deleted rows only when their own thread is opened. Until then, a fork would not show them.
    """
    files = home.index_files(rollout.source.name)
    if not files or not home.is_current(rollout.source.name, rollout.id):
        return
    for path in files:
        database = view.database(path)
        change = "get new byte offsets" if moved else "are removed; Codex rebuilds them"
        note = CopyNote(f"{database.name}: the rows of thread {rollout.id} {change}")
        for table in _INDEX_TABLES:
            if table in database.tables and database.tables[table].has("thread_id"):
                for row in list(database.rows(table, {"thread_id": rollout.id})):
                    if moved is None:
                        yield database.delete(table, row, note)
                    elif offsets := _moved_offsets(row, moved):
                        yield database.update(table, row, offsets, note)


def _moved_offsets(row: Row, moved: Callable[[int], int]) -> dict[str, int]:
    offsets = {name: cell for name, cell in row.items() if name.endswith("_byte_offset") and type(cell) is int}
    return {name: moved(offset) for name, offset in offsets.items() if moved(offset) != offset}
