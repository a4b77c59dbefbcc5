"""One namespace of one thread: its checkpoints, and the messages that its channels hold at any of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from convdoctor.formats.checkpoints import packing
from convdoctor.formats.checkpoints.cells import Cell, StoredMessage, fields_of, is_message
from convdoctor.formats.checkpoints.checkpoint import Checkpoint, key_of, load_checkpoints
from convdoctor.formats.checkpoints.packing import INSIDE, Extension
from convdoctor.formats.checkpoints.savers import THREAD_KEY, metadata_of
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.database import Key, Row

_OVERWRITE = "__overwrite__"
_REMOVE_ALL = "__remove_all__"
_SAMPLE = 3
_FIRST_PAGE, _LARGEST_PAGE = 8, 128


class History(NamedTuple):
    messages: list[StoredMessage]
    earlier: dict[StoredMessage, list[StoredMessage]]
    """In a delta channel, the versions that a message has replaced. The first of them holds its place."""
    is_delta: bool = False
    broken_at: Cell | None = None
    """The checkpoint whose parent is missing, if the replay had to start there."""


class Thread:
    def __init__(self, newest: Checkpoint) -> None:
        self.newest = newest
        self.database = newest.database
        self.saver = newest.saver
        self._key = key_of(newest.row)[:2]
        self.namespace = str(self._key[1] or "")

    @cached_property
    def _links(self) -> dict[str, Row]:
        """The id, parent and metadata of each checkpoint."""
        where = dict(zip(THREAD_KEY, self._key, strict=True))
        columns = ["checkpoint_id", "parent_checkpoint_id", "metadata"]
        return {row["checkpoint_id"]: row for row in self.database.rows(self.saver.checkpoints, where, columns=columns)}

    def ancestor_rows(self, checkpoint: Checkpoint) -> Iterator[Row]:
        """Yield the id, parent and metadata of each ancestor, newest first."""
        row = checkpoint.row
        seen = {row["checkpoint_id"]}
        while (parent := row["parent_checkpoint_id"]) and parent not in seen and parent in self._links:
            seen.add(parent)
            row = self._links[parent]
            yield row

    def load(self, ids: Iterable[str], *channels: str) -> Iterator[Checkpoint]:
        """Load checkpoints in pages that grow, since most callers stop after a few."""
        keys = ((*self._key, id) for id in ids)
        size = _FIRST_PAGE
        while page := list(islice(keys, size)):
            for batch in load_checkpoints(self.database, self.saver, page, lambda _: channels):
                yield from batch
            size = min(size * 2, _LARGEST_PAGE)

    def ancestors(self, checkpoint: Checkpoint, channel: str) -> Iterator[Checkpoint]:
        return self.load((row["checkpoint_id"] for row in self.ancestor_rows(checkpoint)), channel)

    def unfinished(self) -> list[str]:
        """Return the ids of the checkpoints whose step never ended: the newest, and those that new input cut short."""
        inputs = (row for row in self._links.values() if metadata_of(row).get("source") == "input")
        cut_short = {row["parent_checkpoint_id"] for row in inputs}
        return sorted(filter(None, {*cut_short, self.newest.row["checkpoint_id"]}))

    def histories(self) -> dict[str, History]:
        """Return the history of each channel that holds messages. `messages` comes first."""
        newest = self.newest
        counted = newest.metadata.get("counters_since_delta_snapshot")
        names = {*newest.inline_values, *newest.blobs, *(counted if type(counted) is dict else ())}
        if "messages" in newest.versions:
            names.add("messages")
        own = sorted(filter(is_state_channel, names), key=lambda name: (name != "messages", name))
        found = ((name, self.history(newest, name)) for name in own)
        return {name: history for name, history in found if history.messages or history.broken_at}

    def history(self, checkpoint: Checkpoint, channel: str) -> History:
        if stored := _stored_value(checkpoint, channel):
            cell, path, items = stored
            if not _holds_messages(items):
                return History([], {})
            return History(_listed(cell, path, items), {}, INSIDE in path)
        history = self._replayed(checkpoint, channel)
        if channel == "messages" or _holds_messages([message.item for message in history.messages]):
            return history
        return History([], {})

    def _replayed(self, checkpoint: Checkpoint, channel: str) -> History:
        """Rebuild a delta channel from its last snapshot and the writes since, as LangGraph's own reducer does."""
        steps: list[list[Cell]] = []
        merger = _Merger()
        oldest = checkpoint
        broken_at = None
        for oldest in self.ancestors(checkpoint, channel):
            steps.append([oldest.write_cell(row) for row in oldest.writes if row["channel"] == channel])
            if stored := _stored_value(oldest, channel):
                cell, path, items = stored
                merger.take(_listed(cell, path, items if type(items) is list else []))
                break
        else:
            if (parent := oldest.row["parent_checkpoint_id"]) and parent not in self._links:
                broken_at = oldest.cell
        for cell in chain.from_iterable(reversed(steps)):
            overwrites, messages = written(cell)
            if overwrites:
                merger = _Merger()
            merger.take(messages)
        return merger.history(broken_at)


def thread_id(key: Key) -> str:
    return f"{key[0]}/{key[1]}" if key[1] else str(key[0])


def is_state_channel(name: object) -> bool:
    """Tell whether a channel is the application's, and not one with which LangGraph schedules its steps."""
    return type(name) is str and (name == "__root__" or not name.startswith(("__", "branch:")))


def last_stored_message(checkpoint: Checkpoint, channel: str) -> Json:
    """Return the fields of the channel's last message. A delta channel has none unless there is a snapshot here."""
    stored = _stored_value(checkpoint, channel)
    return fields_of(stored[2][-1])[1] if stored and type(stored[2]) is list and stored[2] else None


def _stored_value(checkpoint: Checkpoint, channel: str) -> tuple[Cell, JsonPath, Json] | None:
    if not (place := checkpoint.place_of(channel)):
        return None
    cell, path = place
    value = dig(cell.value, path)
    if type(value) is Extension and value.code == packing.TRANSCRIPT:
        raise cell.refusal(f"its {channel} channel only points to a transcript that is kept elsewhere")
    if type(value) is Extension and value.code == packing.SNAPSHOT:
        return cell, (*path, INSIDE), cell.opened(value)
    return cell, path, value


def _holds_messages(items: Json) -> bool:
    return type(items) is list and any(map(is_message, items[:_SAMPLE] + items[-_SAMPLE:]))


def _listed(cell: Cell, path: JsonPath, items: list[Json]) -> list[StoredMessage]:
    return [StoredMessage(cell, path, index, item) for index, item in enumerate(items)]


def written(cell: Cell) -> tuple[bool, list[StoredMessage]]:
    """Return whether a write replaces the whole channel, and its messages."""
    for path, items in _overwriting(cell):
        return True, _listed(cell, path, items if type(items) is list else [])
    if cell.value is not None and type(cell.value) is not list:
        cell.as_list()
    return False, _listed(cell, (), cell.value or [])


def _overwriting(cell: Cell) -> Iterator[tuple[JsonPath, Json]]:
    value = cell.value
    if type(value) is Extension and value.code == packing.KEYWORDS:
        if dig(inside := cell.opened(value), (1,)) == "Overwrite":
            yield (INSIDE, 2, "value"), dig(inside, (2, "value"))
    elif type(value) is dict and list(value) == [_OVERWRITE]:
        yield (_OVERWRITE,), value[_OVERWRITE]
    elif type(value) is dict and value.get("type") == _OVERWRITE:
        yield ("value",), value.get("value")


class _Merger:
    """A message replaces an earlier one with its id, and a `RemoveMessage` deletes that."""

    def __init__(self) -> None:
        self._versions: dict[object, list[StoredMessage]] = {}

    def take(self, messages: list[StoredMessage]) -> None:
        for message in messages:
            fields = message.value or {}
            key = fields["id"] if type(fields.get("id")) is str else message
            if fields.get("type") != "remove":
                self._versions.setdefault(key, []).append(message)
            elif key == _REMOVE_ALL:
                self._versions.clear()
            else:
                self._versions.pop(key, None)

    def history(self, broken_at: Cell | None) -> History:
        earlier = {versions[-1]: versions[:-1] for versions in self._versions.values() if len(versions) > 1}
        return History([versions[-1] for versions in self._versions.values()], earlier, True, broken_at)
