"""Finding a conversation's files, and checking their headers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from convdoctor.hosts.autolith.records import CHECKPOINTS, HEADER, Parsed
from convdoctor.hosts.autolith.segment import Entry
from convdoctor.model.changes import BytePatch
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Location
from convdoctor.stores.inputs import depends_on
from convdoctor.stores.source import Source
from convdoctor.support.limits import MIB
from convdoctor.syntax.sexp_edit import literal


def first_number(path: str) -> int | None:
    """Return the sequence number that a segment is named after."""
    found = re.fullmatch(r"([0-9]{20})\.sexp", os.path.basename(path))
    return int(found[1]) if found else None


def segments_in(folder: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if first_number(name) is not None)
    except OSError:
        return []
    return [os.path.normpath(os.path.join(folder, name)) for name in names]


def files_of(store: str) -> list[str]:
    """List a conversation's files, oldest first. A file in the old layout, next to the folder, is the oldest."""
    depends_on(store)
    if not os.path.isdir(store):
        return [store]
    old_layout = os.path.abspath(store) + ".sexp"
    depends_on(old_layout)
    return [*filter(os.path.isfile, [old_layout]), *segments_in(store)]


def installed_id(store: str) -> str | None:
    """Return the id under which Autolith would find this store, if it is in a `conversations` folder."""
    path = Path(os.path.abspath(store))
    if path.parent.name != "conversations":
        return None
    if path.is_dir():
        return path.name
    return path.stem if path.suffix == ".sexp" else None


def header_damage(source: Source, opening: list[Entry], expected_id: str | None) -> Iterator[Damage]:
    """Check a segment's header. `opening` holds its first two records."""
    if not opening:
        yield _damage(source, "the segment is empty; move it out of its folder")
        return
    header = opening[0].parsed
    if opening[0].kind != HEADER or header is None:
        yield _damage(source, "the segment has no header")
        return
    version = header.integer("VERSION")
    if version not in (1, 2):
        yield _damage(source, f"the header has version {version}, and Autolith loads 1 and 2")
        return
    if expected_id and header.text("ID") != expected_id:
        problem = f"the header's id is {header.text('ID')}, but the conversation is filed as {expected_id}"
        yield _damage(source, problem, _correction(source, opening[0].start, header, "ID", expected_id))
    if version == 2:
        yield from _start_damage(source, opening, header)


def _start_damage(source: Source, opening: list[Entry], header: Parsed) -> Iterator[Damage]:
    """Check that the header, the file's name and the first record agree on where the segment starts."""
    stated = header.integer("CHUNK-START-SEQUENCE")
    named = first_number(source.name)
    if len(opening) < 2:
        yield _damage(source, "the segment holds only its header; move it out of its folder")
    elif named is not None and stated != named:
        problem = f"the header says that the segment starts at {stated}, but its name says {named}"
        if opening[1].sequence == named:
            fix = _correction(source, opening[0].start, header, "CHUNK-START-SEQUENCE", named)
            yield _damage(source, problem, fix)
        else:
            yield _damage(source, f"{problem}; if it is a stray copy, move it out of its folder")
    elif (stated or 1) > 1 and opening[1].kind not in CHECKPOINTS:
        yield _damage(source, "a later segment must open with a summary, and this one does not")


def _damage(source: Source, problem: str, fix: Fix | None = None) -> Damage:
    return Damage("header", "fatal", Location(source.name, 1), problem, fix)


def _correction(source: Source, offset: int, header: Parsed, key: str, value: str | int) -> Fix:
    def edits() -> list[Mend]:
        after = header.with_value(key, literal(value) if isinstance(value, str) else b"%d" % value)
        return [Mend([BytePatch(source.address, offset, header.raw, after.raw)])]

    return Fix(f"set :{key} to {value}", edits)


def gap_before(earlier: Source, later: str) -> Iterator[Damage]:
    """Check that the earlier segment ends where the later one begins. The rest of it is never sent, nor read."""
    first = first_number(later) or 0
    tail = earlier.read(max(earlier.size - MIB, 0), MIB)
    numbers = {int(number) for number in re.findall(rb"(?i)\n\(:[\w-]+\s+:SEQ\s+(\d{1,18})", tail)}
    if numbers and first - 1 not in numbers:
        problem = f"this older segment does not end at record {first - 1}; resuming works, but a full read fails"
        yield Damage("sequence", "harmless", Location(earlier.name), problem)
