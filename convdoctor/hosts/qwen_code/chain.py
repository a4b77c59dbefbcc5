"""Follows the parent links back from the last record. Qwen Code silently forgets everything before a broken link."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from convdoctor.hostkit.broken_lines import broken_line_damage, read_broken_lines
from convdoctor.hostkit.host import Host, check_mostly_readable
from convdoctor.model.changes import Put
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsonlines import Salvage, salvage
from convdoctor.syntax.jsontext import loads

SUMMARY_PATH = ("systemPayload", "compressedHistory")
_RECORD_TYPES = ("user", "assistant", "tool_result", "system")
_UNLINKED_SUBTYPES = ("session_artifact_", "session_sources_snapshot", "managed_session_")
"""A record whose subtype begins with one of these is not part of the chain."""


class Chain:
    def __init__(self, host: Host, source: Source) -> None:
        self.records: list[LineRecord] = []
        self.damage: list[Damage] = []
        self._fixes_of_skipped: dict[str, Fix | None] = {}
        """For the id of each record that Qwen Code skips, the fix that brings it back."""
        for record, found in read_broken_lines(source, b'{"uuid":'):
            if found:
                self._add_damaged_line(record, found)
            else:
                self._add(record)
        # A new session whose only line is torn is still reported as damaged.
        check_mostly_readable(host, unreadable=len(self.damage), readable=max(len(self.records), 1))

        self.by_id: dict[str, list[LineRecord]] = {}
        """Records that share an id are pieces of one message."""
        for record in self.records:
            self.by_id.setdefault(record.value["uuid"], []).append(record)
        visited: set[str] = set()
        self.live_ids = self._branch_to(self.records[-1].value["uuid"], visited) if self.records else []
        """The ids that Qwen Code reaches, oldest first."""
        self._find_broken_links(visited)

    def _add(self, record: LineRecord) -> None:
        value = record.value
        if dig(value, ("type",)) not in _RECORD_TYPES or not _is_id(value.get("uuid")):
            return
        previous = self.records[-1].value if self.records else {}
        missing = {}
        if not _is_id(value.get("sessionId")):
            missing["sessionId"] = previous.get("sessionId")
        if "parentUuid" not in value or not isinstance(value["parentUuid"], str | None):
            missing["parentUuid"] = previous.get("uuid")
        if missing:
            self._note_missing_keys(record, missing)
        elif not str(value.get("subtype")).startswith(_UNLINKED_SUBTYPES):
            self.records.append(record)

    def _note_missing_keys(self, record: LineRecord, missing: dict[str, Json]) -> None:
        fix = None
        if self.records:
            changes = [Put(record, (key,), value) for key, value in missing.items()]
            fix = Fix("fill that in from the previous record", [Mend(changes=changes)])
        problem = f"this record has no {' or '.join(missing)}, so Qwen Code skips it"
        self.damage.append(Damage("malformed", "lossy", record.locate(), problem, fix))
        self._fixes_of_skipped[record.value["uuid"]] = fix

    def _add_damaged_line(self, line: LineRecord, found: Salvage) -> None:
        """Qwen Code reads the complete records at the start of a line, but none that follows a fragment."""
        raw = line.raw
        leading = salvage(raw, ValueError()).records if found.kind in ("joined", "encoding") else []
        rest = self._add_leading_records(line, leading)
        is_unfinished = not raw.endswith(b"\n")
        is_read = leading == found.records and (leading or found.kind == "encoding")
        ends_in_fragment = found.kind == "joined" and is_unfinished and rest.strip(b"\0 \r")
        if is_read and not ends_in_fragment:
            self.damage.append(broken_line_damage(line, found, "harmless", "Qwen Code can still read it"))
            return
        consequence = "Qwen Code skips it"
        if is_unfinished:
            consequence = "Qwen Code appends its next record to it, and from then on forgets all earlier history"
        damage = broken_line_damage(line, found, "lossy", consequence)
        self.damage.append(damage)
        for text in found.records:
            self._fixes_of_skipped[str(loads(text).get("uuid"))] = damage.fix

    def _add_leading_records(self, line: LineRecord, texts: Sequence[bytes]) -> bytes:
        """Add the records with which a damaged line begins, and return the rest of the line."""
        raw = line.raw
        end = 0
        for text in texts:
            start = raw.find(text, end)
            if start < 0:  # The salvaged text differs from the line, because invalid UTF-8 was replaced.
                self._add(LineRecord(line.source, line.offset, line.length, loads(text)))
            else:
                self._add(LineRecord(line.source, line.offset + start, len(text), loads(text)))
                end = start + len(text)
        return raw[end:]

    def _branch_to(self, id: Json, visited: set[str]) -> list[str]:
        """Return the ids that lead to this one, oldest first, and add them to `visited`."""
        branch = []
        while id in self.by_id and id not in visited:
            visited.add(id)
            branch.append(id)
            id = self.by_id[id][0].value["parentUuid"]
        return branch[::-1]

    def _find_broken_links(self, visited: set[str]) -> None:
        """Report each broken link, and continue as if it were mended, so that one pass finds them all."""
        previous_ids = {later: earlier for earlier, later in pairwise(self.by_id)}
        branch = self.live_ids
        while branch and not any(summary_in(self.by_id[id][0].value) for id in branch):
            record = self.by_id[branch[0]][0]
            earlier = previous_ids.get(branch[0])
            while earlier is not None and earlier in visited:
                earlier = previous_ids.get(earlier)
            if not record.value["parentUuid"] or not earlier:
                return
            self.damage.append(self._broken_link(record, earlier))
            branch = self._branch_to(earlier, visited)

    def _broken_link(self, record: LineRecord, new_parent: str) -> Damage:
        parent = record.value["parentUuid"]
        relink = Mend(changes=[Put(record, ("parentUuid",), new_parent)])
        fix = self._fixes_of_skipped.get(parent) or Fix("link it to the record before the gap", [relink])
        consequence = "so Qwen Code leaves out all earlier history"
        if parent in self.by_id:
            problem = f"its parent record is one of its own descendants, {consequence}"
            return Damage("cycle", "lossy", record.locate(), problem, fix)
        return Damage("dangling", "lossy", record.locate(), f"its parent record cannot be found, {consequence}", fix)


def summary_in(record: Json) -> list[Json]:
    """Return the messages with which a compression record restarts the history. Other records have none."""
    history = dig(record, SUMMARY_PATH)
    return history if record.get("subtype") == "chat_compression" and isinstance(history, list) else []


def _is_id(value: Json) -> bool:
    return isinstance(value, str) and bool(value)
