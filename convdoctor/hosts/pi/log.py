"""A session file as pi loads it, and the damage that makes it lose history."""

from __future__ import annotations

from pathlib import PurePath

from convdoctor.formats.pi.tree import Entry, in_context, index_of, last_boundary, path_to
from convdoctor.hostkit.json_log import line_damage, read_lines
from convdoctor.model.changes import Cut, Put
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json, Location, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonlines import Salvage, appended_record
from convdoctor.syntax.jsontext import loads, try_loads


def is_header(value: Json) -> bool:
    return dig(value, ("type",)) == "session" and isinstance(value.get("id"), str)


def is_entry(value: Json) -> bool:
    return isinstance(value, dict) and {"type", "id", "parentId"} <= value.keys()


def session_id(header: Json, path: str) -> str:
    return str(header["id"]) if header else PurePath(path).stem.rpartition("_")[2]


class Log:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.header: dict[str, Json] | None = None
        self.entries: list[Entry] = []
        self.damage: list[Damage] = []
        self.gap: Fix | None = None
        """What brings back the history before the start of `path`."""
        self._salvageable: dict[str, Fix | None] = {}
        self._read()
        self.linked = self.header is None or self.header.get("version") not in (None, 1)
        """The first format had no ids: its entries simply follow each other."""
        self.path = self._walk() if self.linked and self.entries else self._in_sequence()
        self.context = in_context(self.path)
        for entry in self.path:
            if entry.type == "message" and not entry.role:
                fix = Fix("move the entry to the quarantine", [Mend(changes=[Cut(entry.record, ())])])
                if not isinstance(entry.record.value.get("message"), dict):
                    self.damage.append(Damage("malformed", "fatal", entry.record.locate(), "it holds no message", fix))

    def _read(self) -> None:
        for record, found in read_lines(self.source):
            if found and found.kind == "encoding" and found.records and b"\0" not in record.raw:
                # pi reads bytes that are not UTF-8 as U+FFFD, and so do we.
                self.damage.append(line_damage(record, found, "harmless"))
                record = LineRecord(self.source, record.offset, record.length, loads(found.records[0]))
            elif found:
                self._skipped(record, found)
                continue
            if dig(record.value, ("type",)) != "session":
                self.entries.append(Entry(record))
            elif self.header is None and is_header(record.value):
                self.header = record.value
                if self.entries:
                    self.damage.append(self._late_header(record))
            if not found:
                record.unload()
        if self.header is None:
            problem = "the session header is missing or unreadable; pi 0.73 empties such a file when it opens it"
            # What is left of the header may be the only record of the session's id and folder.
            self.damage = [Damage("header", "fatal", Location(self.source.name, 1), problem)]

    def _skipped(self, record: LineRecord, found: Salvage) -> None:
        last = appended_record(record.raw, b'{"type":') if found.kind != "encoding" else None
        if last and is_entry(loads(last)) and last not in found.records:
            found = Salvage("joined", "holds a whole record that was appended to a torn one", [*found.records, last])
        values = [try_loads(text) for text in found.records]
        hides_header = self.header is None and not self.entries and any(map(is_header, values))
        if hides_header:
            self.header = next(filter(is_header, values))
        damage = line_damage(record, found, "fatal" if hides_header else "lossy")
        if found.kind == "torn":
            damage = damage._replace(message=f"{damage.message}; pi 0.73 appends to it and then loses the history")
        self._salvageable |= {str(value["id"]): damage.fix for value in values if is_entry(value)}
        self.damage.append(damage)

    def _late_header(self, record: LineRecord) -> Damage:
        first = line_of(self.entries[0])
        patches = [first.replaced(record.raw.rstrip() + first.ending + first.raw), record.replaced(b"")]
        problem = "the session header is not the first record; pi 0.73 empties such a file when it opens it"
        return Damage("header", "fatal", record.locate(), problem, Fix("move the header to the top", [Mend(patches)]))

    def _in_sequence(self) -> list[Entry]:
        for number, entry in enumerate(self.entries, 1):
            entry.id = str(number)
            if entry.type == "compaction":
                entry.target = str(entry.record.value.get("firstKeptEntryIndex"))
        return self.entries

    def _walk(self) -> list[Entry]:
        by_id, seen = index_of(self.entries), set[Entry]()
        path = path_to(self.entries[-1], by_id, seen)
        before = dict(zip(self.entries[1:], self.entries, strict=False))
        first_message = next((line_of(entry).offset for entry in self.entries if entry.message), self.source.size)
        boundary, stretch = last_boundary(path), path
        # pi stops at the first break. We go on as the mended file would, to find every break in one pass.
        while stretch:
            start = stretch[0]
            earlier = before.get(start)
            while earlier and (earlier in seen or not earlier.id):
                earlier = before.get(earlier)
            summarised = boundary and (not boundary.target or by_id.get(boundary.target) in seen)
            if start.parent in by_id:
                problem = "its parent is one of its own descendants, so pi never finishes loading"
                self.damage.append(Damage("cycle", "fatal", start.record.locate(), problem, _relink(start, earlier)))
            elif (
                summarised or not earlier or line_of(earlier).offset < first_message or not self._break(start, earlier)
            ):
                break
            stretch = path_to(earlier, by_id, seen) if earlier else []
            boundary = boundary or last_boundary(stretch)
        return path

    def _break(self, start: Entry, earlier: Entry) -> bool:
        """Report why the path ends at `start`. True if it goes on at `earlier` once that is mended."""
        where = start.record.locate()
        if not start.id and not start.parent:
            patch = line_of(start).replaced(b"")
            problem = "the last record is no session entry, so pi finds no history behind it"
            self.damage.append(
                Damage("malformed", "lossy", where, problem, Fix("move it to the quarantine", [Mend([patch])]))
            )
            return False
        if not start.parent:
            return False  # the user went back to the very beginning
        fix = self._salvageable.get(start.parent) or _relink(start, earlier)
        problem = "its parent entry cannot be found, so pi leaves out all that came before"
        self.damage.append(Damage("dangling", "lossy", where, problem, fix))
        self.gap = self.gap or fix
        return start.parent not in self._salvageable


def line_of(entry: Entry) -> LineRecord:
    assert isinstance(entry.record, LineRecord)
    return entry.record


def _relink(entry: Entry, parent: Entry | None) -> Fix:
    mend = Mend(changes=[Put(entry.record, ("parentId",), parent.id if parent else None)])
    return Fix("link it to the entry before the gap" if parent else "make it the first entry", [mend])
