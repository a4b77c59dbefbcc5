"""One checkpoint of either saver, and loading many of them with a few queries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter

from convdoctor.formats.checkpoints.cells import BrokenCell, Cell, UnreadThread
from convdoctor.formats.checkpoints.savers import BLOB_KEY, CHECKPOINT_KEY, Saver, metadata_of
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.database import Database, Key, Row

ERROR = "__error__"
BATCH_BYTES = 4 << 20
"""How much of the stored histories is fetched at once, unless a single one is larger."""

key_of = itemgetter(*CHECKPOINT_KEY)


class Checkpoint:
    """Cells are decoded on first use, which raises `BrokenCell` or `UnreadThread`."""

    def __init__(self, database: Database, saver: Saver, row: Row) -> None:
        self.database, self.saver, self.row = database, saver, row
        self.blobs: dict[str, Row] = {}
        """By channel, those that were asked for and hold a value."""
        self.writes: list[Row] = []
        """What the tasks that started here produced, in the order in which LangGraph applies it."""
        self._blob_cells: dict[str, Cell] = {}

    @cached_property
    def metadata(self) -> dict[str, Json]:
        return metadata_of(self.row)

    @cached_property
    def cell(self) -> Cell:
        encoding = "json" if self.saver.has_blobs else None
        cell = Cell(self.database, self.saver.checkpoints, self.row, "checkpoint", encoding)
        # Older PostgreSQL savers keep no value inside the checkpoint.
        needed = "channel_versions" if self.saver.has_blobs else "channel_values"
        if type(cell.value) is not dict or type(cell.value.get(needed)) is not dict:
            raise BrokenCell(cell)
        versions = cell.value.get("channel_versions")
        if type(versions) is dict and not all(type(version) is str for version in versions.values()):
            raise cell.refusal("it was written by LangGraph.js, whose checkpoints cannot be read yet")
        return cell

    @property
    def is_readable(self) -> bool:
        try:
            return self.cell is not None
        except (BrokenCell, UnreadThread):
            return False

    @property
    def time(self) -> str | None:
        time = self.cell.value.get("ts")
        return time if type(time) is str else None

    @property
    def versions(self) -> dict[str, str]:
        versions = self.cell.value.get("channel_versions")
        return versions if type(versions) is dict else {}

    @property
    def inline_values(self) -> dict[str, Json]:
        values = self.cell.value.get("channel_values")
        return values if type(values) is dict else {}

    def place_of(self, channel: str) -> tuple[Cell, JsonPath] | None:
        """Return the cell and the path at which the channel's value is stored, if it has one."""
        if channel in self.blobs:
            if channel not in self._blob_cells:
                self._blob_cells[channel] = Cell(self.database, self.saver.blobs, self.blobs[channel], "blob")
            return self._blob_cells[channel], ()
        return (self.cell, ("channel_values", channel)) if channel in self.inline_values else None

    def errors(self) -> Iterator[tuple[str, Cell]]:
        """Yield the text of each exception that a task of this step raised."""
        for row in self.writes:
            if row["channel"] == ERROR:
                with suppress(BrokenCell, UnreadThread):
                    cell = self.write_cell(row)
                    yield cell.value if isinstance(cell.value, str) else str(dig(cell.value, ("message",))), cell

    def write_cell(self, row: Row) -> Cell:
        return Cell(self.database, self.saver.writes, row, "blob" if self.saver.has_blobs else "value")


def load_checkpoints(
    database: Database, saver: Saver, keys: Sequence[Key], blobs_of: Callable[[Checkpoint], Iterable[str]]
) -> Iterator[list[Checkpoint]]:
    """Yield batches in the order of `keys`, with their writes and the blobs of the channels that `blobs_of` names."""
    sizes = {} if saver.has_blobs else database.sizes(saver.checkpoints, CHECKPOINT_KEY, keys, "checkpoint")
    for some in _batches(keys, sizes):
        rows = {key_of(row): row for row in database.with_keys(saver.checkpoints, CHECKPOINT_KEY, some)}
        found = {key: Checkpoint(database, saver, rows[key]) for key in some if key in rows}
        wanted = {key: _blob_keys(checkpoint, blobs_of) for key, checkpoint in found.items()}
        for part in _batches(list(found), _blob_sizes(database, saver, wanted)):
            batch = {key: found.pop(key) for key in part}
            _add_blobs(database, saver, batch, wanted)
            _add_writes(database, saver, batch)
            yield list(batch.values())


def _blob_sizes(database: Database, saver: Saver, wanted: Mapping[Key, list[Key]]) -> dict[Key, int]:
    """Return the total size of the wanted blobs of each checkpoint."""
    blob_keys = list(dict.fromkeys(blob for blobs in wanted.values() for blob in blobs))
    if not blob_keys:
        return {}
    sizes = database.sizes(saver.blobs, BLOB_KEY, blob_keys, "blob")
    return {key: sum(sizes.get(blob, 0) for blob in blobs) for key, blobs in wanted.items()}


def _batches(keys: Sequence[Key], sizes: Mapping[Key, int]) -> Iterator[list[Key]]:
    batch: list[Key] = []
    total = 0
    for key in keys:
        if batch and total + sizes.get(key, 0) > BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(key)
        total += sizes.get(key, 0)
    if batch:
        yield batch


def _blob_keys(checkpoint: Checkpoint, blobs_of: Callable[[Checkpoint], Iterable[str]]) -> list[Key]:
    if not checkpoint.saver.has_blobs or not checkpoint.is_readable:
        return []
    thread = key_of(checkpoint.row)[:2]
    versions = checkpoint.versions
    return [(*thread, channel, versions[channel]) for channel in blobs_of(checkpoint) if channel in versions]


def _add_blobs(database: Database, saver: Saver, batch: dict[Key, Checkpoint], wanted: dict[Key, list[Key]]) -> None:
    users: dict[Key, list[Checkpoint]] = defaultdict(list)  # Several checkpoints can share one version of a blob.
    for key, checkpoint in batch.items():
        for blob in wanted[key]:
            users[blob].append(checkpoint)
    if not users:
        return
    for row in database.with_keys(saver.blobs, BLOB_KEY, list(users)):
        if row["type"] != "empty":
            for checkpoint in users[tuple(row[column] for column in BLOB_KEY)]:
                checkpoint.blobs[row["channel"]] = row


def _add_writes(database: Database, saver: Saver, batch: dict[Key, Checkpoint]) -> None:
    for row in sorted(database.with_keys(saver.writes, CHECKPOINT_KEY, list(batch)), key=_order_of_write):
        batch[key_of(row)].writes.append(row)


def _order_of_write(row: Row) -> tuple[str, str, int]:
    return str(row.get("task_path") or ""), str(row["task_id"]), row["idx"] if type(row["idx"]) is int else 0
