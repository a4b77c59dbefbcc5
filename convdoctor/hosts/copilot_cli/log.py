"""Reads the events of a session file, and finds what stops Copilot CLI from loading them."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from convdoctor.hostkit.broken_lines import broken_line_damage, read_broken_lines
from convdoctor.hostkit.host import Host, check_mostly_readable
from convdoctor.hosts.copilot_cli.schema import EVENT_LAYOUTS, Violation, is_time, is_uuid, new_id, violations
from convdoctor.model.changes import Cut, Put
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json, Location, dig, pointer_to
from convdoctor.stores.inputs import depends_on
from convdoctor.stores.spans import LineRecord
from convdoctor.stores.view import View
from convdoctor.syntax.jsonlines import Salvage
from convdoctor.syntax.jsontext import dumps, try_loads

BACKUP_INFIX = ".backup-before-recovery-"
_EVENT_START = b'{"type":'
_DOES_NOT_LOAD = "so Copilot CLI does not load the session"


class Log:
    def __init__(self, host: Host, view: View) -> None:
        path = host.store
        self.source = view.file(path)
        self.events: list[LineRecord] = []
        self.damage: list[Damage] = []
        self._start: Json = None
        """The `session.start` event, even if it is on a damaged line."""
        for record, found in read_broken_lines(self.source, _EVENT_START):
            if found:
                self._note_damaged_line(record, found)
            elif isinstance(dig(record.value, ("type",)), str):
                self.events.append(record)
        # A new session whose only line is torn is still reported as damaged.
        check_mostly_readable(host, unreadable=len(self.damage), readable=max(len(self.events), 1))

        self._folder = Path(os.path.abspath(path)).parent.name
        times = (event.value.get("timestamp") for event in self.events)
        self._first_time = next(filter(is_time, times), "1970-01-01T00:00:00.000Z")
        if not self._start:
            self._find_start()
        self._check_events()
        depends_on(Path(path).parent)
        for backup in sorted(glob.glob(f"{glob.escape(path)}{BACKUP_INFIX}*")):
            self._check_backup(view, backup)

    @property
    def id(self) -> str:
        if is_uuid(self._folder):
            return self._folder
        return str(dig(self._start, ("data", "sessionId")) or Path(self.source.name).stem)

    def _note_damaged_line(self, line: LineRecord, found: Salvage) -> None:
        start = next(filter(_is_start, map(try_loads, found.records)), None)
        if start and not self.events:
            self._start = self._start or start
            self.damage.append(broken_line_damage(line, found, "fatal", f"it is the first event, {_DOES_NOT_LOAD}"))
        else:
            self.damage.append(broken_line_damage(line, found, "lossy", "Copilot CLI drops it on loading"))

    def _find_start(self) -> None:
        """Find the `session.start` event, and report it if it is missing or is not the first."""
        start = next((event for event in self.events if _is_start(event.value)), None)
        fix = None
        if start:
            self._start = start.value
            first = self.events[0]
            if start is first:
                return
            moved = [first.replaced(start.raw.rstrip() + first.ending + first.raw), start.replaced(b"")]
            fix = Fix("move that event to the top", [Mend(moved)])
        elif self.events and is_uuid(self._folder):
            fix = Fix("add that event, with the folder's name as the session id", self._new_start)
        problem = f"the first event is not session.start, {_DOES_NOT_LOAD}"
        self.damage.append(Damage("header", "fatal", Location(self.source.name, 1), problem, fix))

    def _new_start(self) -> list[Mend]:
        first = self.events[0]
        time = self._first_time
        parent = first.value.get("parentId")
        id = parent if is_uuid(parent) else new_id(self._folder)
        data = {"sessionId": self._folder, "version": 1, "producer": "convdoctor", "copilotVersion": ""}
        start = {"type": "session.start", "data": {**data, "startTime": time}, "id": id, "timestamp": time}
        return [Mend([first.replaced(dumps({**start, "parentId": None}) + first.ending + first.raw)])]

    def _check_events(self) -> None:
        previous_id = None
        previous_time = self._first_time
        for event in self.events:
            value = event.value
            if value["type"] in EVENT_LAYOUTS:
                self.damage += [_malformed(event, each) for each in violations(value, previous_id, previous_time)]
            if is_uuid(value.get("id")):
                previous_id = value["id"]
            if is_time(value.get("timestamp")):
                previous_time = value["timestamp"]

    def _check_backup(self, view: View, backup: str) -> None:
        for event, texts in self._dropped_events(view, backup).items():
            lines = b"".join(text + event.ending for text in [event.raw.rstrip(), *texts])
            problem = (
                f"Copilot CLI dropped what followed this event, but {os.path.basename(backup)} has a complete copy"
            )
            fix = Fix("put it back", [Mend([event.replaced(lines)])])
            self.damage.append(Damage("unreadable", "lossy", event.locate(), problem, fix))

    def _dropped_events(self, view: View, backup: str) -> dict[LineRecord, list[bytes]]:
        """Find complete events on a backup's damaged lines that the session lacks, by the event that they follow."""
        current = {str(event.value.get("id")): event for event in self.events}
        dropped: dict[LineRecord, list[bytes]] = {}
        previous = None
        for record, found in read_broken_lines(view.file(backup), _EVENT_START):
            if not found:
                previous = current.get(str(dig(record.value, ("id",))), previous)
                continue
            for text in found.records:
                id = dig(try_loads(text), ("id",))
                if str(id) in current:
                    previous = current[str(id)]
                elif previous and is_uuid(id):
                    dropped.setdefault(previous, []).append(text)
        return dropped


def _is_start(event: Json) -> bool:
    return bool(dig(event, ("type",)) == "session.start")


def _malformed(event: LineRecord, violation: Violation) -> Damage:
    path, expected, mended = violation
    if mended is not None or path == ("parentId",):  # Only `parentId` may be null.
        fix = Fix(f"make it {expected}", [Mend(changes=[Put(event, path, mended)])])
    else:
        cut = Cut(event, () if path == ("data",) else path)
        fix = Fix("move it to the quarantine", [Mend(changes=[cut])])
    problem = f"{pointer_to(path)} of this {event.value['type']} event is not {expected}, {_DOES_NOT_LOAD}"
    return Damage("malformed", "fatal", event.locate(), problem, fix)
