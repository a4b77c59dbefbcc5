"""One session's transcript: a pi entry a row, as JSON text or as a zstd frame."""

from __future__ import annotations

from convdoctor.formats.pi.tree import Entry, index_of, path_to
from convdoctor.model.conversation import Damage
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import Database, Row, RowRecord, cell_bytes
from convdoctor.support.limits import MIB
from convdoctor.syntax.jsontext import loads, why_invalid

EVENTS = "transcript_events"
_MAX_COMPRESSED = 4 * MIB
"""OpenClaw's schema allows no larger event to be compressed."""


def text_of(row: Row) -> bytes:
    """Raises ValueError."""
    if isinstance(row["event_json"], str | bytes):
        return cell_bytes(row["event_json"])
    if not isinstance(row.get("event_zstd"), bytes):
        raise ValueError("it is empty")
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(row["event_zstd"]).read(_MAX_COMPRESSED)
    except zstandard.ZstdError:
        raise ValueError("its zstd frame is damaged") from None


class Transcript:
    def __init__(self, database: Database, session: str, rows: list[Row]) -> None:
        self.header: Json = None
        self.damage: list[Damage] = []
        self._by_seq: dict[int, Entry] = {}
        for row in rows:
            try:
                record = RowRecord(database, EVENTS, row, loads(text_of(row)), "event_json")
            except ValueError as error:
                where = RowRecord(database, EVENTS, row, None).locate()
                problem = f"the event cannot be read ({why_invalid(error)}); restore it from a backup"
                self.damage.append(Damage("unreadable", "fatal", where, problem))
                continue
            if dig(record.value, ("type",)) == "session":
                self.header = record.value
            else:
                self._by_seq[row["seq"]] = Entry(record)
        self.entries = list(self._by_seq.values())
        indexed = self._indexed_path(database, session, rows[-1]["seq"]) if rows else None
        self.path = self._linked_path() if indexed is None else indexed

    def _indexed_path(self, database: Database, session: str, last: int) -> list[Entry] | None:
        """OpenClaw's own index of the active branch, if it is up to date."""
        state, active = "session_transcript_index_state", "session_transcript_active_events"
        where = {"session_id": session}
        layout = {state: ("indexed_seq", "needs_rebuild"), active: ("active_position", "event_seq")}
        if not all(name in database.tables and database.tables[name].has(*where, *layout[name]) for name in layout):
            return None
        if not database.first(state, {**where, "indexed_seq": last, "needs_rebuild": 0}):
            return None
        rows = database.rows(active, where, ["active_position"])
        return [entry for row in rows if (entry := self._by_seq.get(row["event_seq"]))]

    def _linked_path(self) -> list[Entry]:
        by_id = index_of(self.entries)
        leaf = next((entry for entry in reversed(self.entries) if entry.id), None)
        if leaf and leaf.type == "leaf":  # it selects a branch
            leaf = by_id.get(leaf.target)
        return path_to(leaf, by_id, set()) if leaf else []
