"""What the hosts that keep one JSON record a line have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.errors import Declined, UnreadableStore
from convdoctor.model.changes import BytePatch, Change, by_record
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord, LineRecord
from convdoctor.syntax.jsonlines import Salvage, salvage
from convdoctor.syntax.jsontext import TooDeep, loads, why_invalid


def read_lines(source: Source) -> Iterator[tuple[LineRecord, Salvage | None]]:
    """Yield each line that is not blank. One that is not JSON has the value None, and comes with what is wrong."""
    for offset, line in source.lines():
        try:
            yield LineRecord(source, offset, len(line), loads(line)), None
        except ValueError as error:
            if line.strip():
                yield unreadable_line(source, offset, line, error)


def unreadable_line(source: Source, offset: int, line: bytes, error: ValueError) -> tuple[LineRecord, Salvage]:
    if isinstance(error, TooDeep):
        raise too_deep(source, offset, error) from None
    return LineRecord(source, offset, len(line), None), salvage(line, error)


def parsed_document(source: Source, raw: bytes) -> DocumentRecord:
    """Parse `raw`, which is the whole file. Raises ValueError if it is not JSON."""
    try:
        return DocumentRecord(source, source.start, len(raw), loads(raw))
    except TooDeep as error:
        raise too_deep(source, 0, error) from None


def read_document(source: Source, advice: str) -> DocumentRecord:
    """Read a file that is one JSON value. If it is not, the error gives `advice`."""
    try:
        return parsed_document(source, source.whole())
    except ValueError as error:
        raise UnreadableStore(source.name, f"is not valid JSON: {why_invalid(error)}", advice) from None


def too_deep(source: Source, offset: int, error: TooDeep) -> UnreadableStore:
    """Build the refusal of a record that is nested too deeply. It may be sound, so it is not reported as damage."""
    place = f"{source.name}:{source.line_at(offset)}"
    return UnreadableStore(place, f"cannot be read: {error}", "Flatten or remove that record, then retry.")


def line_damage(record: LineRecord, found: Salvage, effect: Effect) -> Damage:
    """Return a damaged line, with the fix that keeps every whole record on it and quarantines the rest."""
    if not found.records:
        description = "move the line to the quarantine"
    elif found.kind == "joined":
        description = "give each whole record a line of its own"
    else:
        description = "take out the stray bytes and keep the record"

    def edits() -> list[Mend]:
        return [Mend([record.replaced(b"".join(text + record.ending for text in found.records))])]

    return Damage(found.kind, effect, record.locate(), f"the line {found.problem}", Fix(description, edits))


def plain_patches(changes: Sequence[Change]) -> list[BytePatch]:
    """Return the patches for records that stand alone: nothing links to them or counts them."""
    patches: list[BytePatch] = []
    for record, entry in by_record(changes).items():
        if isinstance(record, LineRecord):
            patches.append(record.patch(entry))
        elif isinstance(record, DocumentRecord):
            patches += record.patches(entry)
        else:
            raise Declined("this record is not one that can be rewritten")
    return patches
