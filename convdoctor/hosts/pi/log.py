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
        self.gap_fix: Fix | None = None
        """The fix that brings back the history before the start of `path`."""
        self._salvageable: dict[str, Fix | None] = {}
        """The ids of the entries on damaged lines, each with the fix for its line."""
        self._read()
        self.is_linked = self.header is None or self.header.get("version") not in (None, 1)
        """False for pi's first format, which had no ids. Its entries simply follow each other."""
        self.path = self._live_branch() if self.is_linked and self.entries else self._numbered_entries()
        self.context = in_context(self.path)
        self.has_system_prompt = any(entry.role == "system" for entry in self.entries)
        self._report_missing_messages()

    def _read(self) -> None:
        for record, salvage in read_lines(self.source):
            if not salvage:
                self._add(record)
                record.unload()
            elif salvage.kind == "encoding" and salvage.records and b"\0" not in record.raw:
                # pi reads bytes that are not UTF-8 as U+FFFD, and so do we.
                self.damage.append(line_damage(record, salvage, "harmless"))
                self._add(LineRecord(self.source, record.offset, record.length, loads(salvage.records[0])))
            else:
                self._report_skipped_line(record, _with_appended_entry(record, salvage))
        if self.header is None:
            problem = "the session header is missing or unreadable; pi 0.73 empties such a file when it opens it"
            # No fix is offered, because a damaged header may be the only record of the session's id and folder.
            self.damage = [Damage("header", "fatal", Location(self.source.name, 1), problem)]

    def _add(self, record: LineRecord) -> None:
        if dig(record.value, ("type",)) != "session":
            self.entries.append(Entry(record))
        elif self.header is None and is_header(record.value):
            self.header = record.value
            if self.entries:
                self.damage.append(self._late_header(record))

    def _report_skipped_line(self, record: LineRecord, salvage: Salvage) -> None:
        values = [try_loads(text) for text in salvage.records]
        holds_header = self.header is None and not self.entries and any(map(is_header, values))
        if holds_header:
            self.header = next(filter(is_header, values))
        damage = line_damage(record, salvage, "fatal" if holds_header else "lossy")
        if salvage.kind == "torn":
            damage = damage._replace(message=f"{damage.message}; pi 0.73 appends to it and then loses the history")
        self._salvageable |= {str(value["id"]): damage.fix for value in values if is_entry(value)}
        self.damage.append(damage)

    def _report_missing_messages(self) -> None:
        for entry in self.path:
            if entry.type == "message" and not entry.role and not isinstance(entry.record.value.get("message"), dict):
                fix = Fix("move the entry to the quarantine", [Mend(changes=[Cut(entry.record, ())])])
                self.damage.append(Damage("malformed", "fatal", entry.record.locate(), "it holds no message", fix))

    def _late_header(self, record: LineRecord) -> Damage:
        first = line_of(self.entries[0])
        patches = [first.replaced(record.raw.rstrip() + first.ending + first.raw), record.replaced(b"")]
        problem = "the session header is not the first record; pi 0.73 empties such a file when it opens it"
        return Damage("header", "fatal", record.locate(), problem, Fix("move the header to the top", [Mend(patches)]))

    def _numbered_entries(self) -> list[Entry]:
        for number, entry in enumerate(self.entries, 1):
            entry.id = str(number)
            if entry.type == "compaction":
                entry.target = str(entry.record.value.get("firstKeptEntryIndex"))
        return self.entries

    def _live_branch(self) -> list[Entry]:
        """Return the entries that pi loads, and report the broken links that hide earlier ones."""
        by_id = index_of(self.entries)
        seen: set[Entry] = set()
        path = path_to(self.entries[-1], by_id, seen)
        previous = dict(zip(self.entries[1:], self.entries, strict=False))
        first_message_at = next((line_of(entry).offset for entry in self.entries if entry.message), self.source.size)
        boundary = last_boundary(path)
        stretch = path
        # pi stops at the first broken link. We continue as if it were repaired, to find them all in one pass.
        while stretch:
            start = stretch[0]
            earlier = _nearest_unseen_entry(start, previous, seen)
            is_summarised = boundary and (not boundary.target or by_id.get(boundary.target) in seen)
            if start.parent in by_id:
                problem = "its parent is one of its own descendants, so pi never finishes loading"
                self.damage.append(Damage("cycle", "fatal", start.record.locate(), problem, _relink(start, earlier)))
            elif is_summarised or not earlier or line_of(earlier).offset < first_message_at:
                break  # No message is lost.
            elif not self._report_break(start, earlier):
                break
            stretch = path_to(earlier, by_id, seen) if earlier else []
            boundary = boundary or last_boundary(stretch)
        return path

    def _report_break(self, start: Entry, earlier: Entry) -> bool:
        """Report why the branch ends at `start`. Return True if it continues at `earlier` once that is repaired."""
        where = start.record.locate()
        if not start.id and not start.parent:
            patch = line_of(start).replaced(b"")
            problem = "the last record is not a session entry, so pi finds no history before it"
            self.damage.append(
                Damage("malformed", "lossy", where, problem, Fix("move it to the quarantine", [Mend([patch])]))
            )
            return False
        if not start.parent:
            return False  # The user went back to the very beginning.
        fix = self._salvageable.get(start.parent) or _relink(start, earlier)
        problem = "its parent entry cannot be found, so pi leaves out all that came before"
        self.damage.append(Damage("dangling", "lossy", where, problem, fix))
        self.gap_fix = self.gap_fix or fix
        return start.parent not in self._salvageable


def _with_appended_entry(record: LineRecord, salvage: Salvage) -> Salvage:
    """Add the entry that pi may have appended to a torn line."""
    if salvage.kind == "encoding":
        return salvage
    last = appended_record(record.raw, b'{"type":')
    if not last or not is_entry(loads(last)) or last in salvage.records:
        return salvage
    return Salvage("joined", "holds a whole record that was appended to a torn one", [*salvage.records, last])


def _nearest_unseen_entry(start: Entry, previous: dict[Entry, Entry], seen: set[Entry]) -> Entry | None:
    """Find the nearest entry above `start` in the file that has an id and is not on the branch yet."""
    earlier = previous.get(start)
    while earlier and (earlier in seen or not earlier.id):
        earlier = previous.get(earlier)
    return earlier


def line_of(entry: Entry) -> LineRecord:
    assert isinstance(entry.record, LineRecord)
    return entry.record


def _relink(entry: Entry, parent: Entry | None) -> Fix:
    mend = Mend(changes=[Put(entry.record, ("parentId",), parent.id if parent else None)])
    return Fix("link it to the entry before the gap" if parent else "make it the first entry", [mend])
