"""The ranges of files that hold a thread's history. A fork stores no copy of what it inherits."""

from __future__ import annotations

from typing import NamedTuple

from convdoctor.hosts.codex import home
from convdoctor.hosts.codex.rollout import Rollout
from convdoctor.model.changes import BytePatch, Put
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import dig
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

FORK_OFFSET = ("payload", "history_base", "end_byte_offset")


class FileRange(NamedTuple):
    """A rollout from its start up to `end`."""

    rollout: Rollout
    end: int


def lineage_of(view: View, rollout: Rollout) -> tuple[list[FileRange], list[Damage]]:
    """List the thread's own file and then each ancestor's, and report the faults of their headers."""
    lineage = [FileRange(rollout, rollout.source.size)]
    damage = _header_damage(rollout)
    while thread := rollout.text("history_base", "thread_id"):
        at = rollout.header.locate(FORK_OFFSET[:2])
        path = home.find_rollout(rollout.source.name, thread) if rollout.is_file else None
        if path is None:
            problem = f"its history begins in thread {thread}, whose rollout is not beside it; Codex needs both"
            return lineage, [*damage, Damage("missing", "fatal", at, problem)]
        parent = Rollout(view.file(path))
        if any(parent.source is file_range.rollout.source for file_range in lineage):
            return lineage, [*damage, Damage("cycle", "fatal", at, "the thread is forked from itself")]
        end, offset_damage = _fork_offset(rollout, parent.source)
        lineage.append(FileRange(parent, end))
        damage += [*offset_damage, *_header_damage(parent)]
        rollout = parent
    return lineage, damage


def _header_damage(rollout: Rollout) -> list[Damage]:
    source = rollout.source
    at = rollout.header.locate()
    if not rollout.text("id"):
        advice = "Codex cannot resume the thread; restore the line from a backup"
        return [Damage("header", "fatal", at, f"the first line is not a complete session_meta record, so {advice}")]
    if source.start and rollout.in_home:
        fix = Fix("remove it", [Mend([BytePatch(source.address, 0, source.read(0, source.start), b"")])])
        return [Damage("encoding", "fatal", at, "a byte order mark keeps Codex from resuming the thread", fix)]
    return []


def _fork_offset(fork: Rollout, parent: Source) -> tuple[int, list[Damage]]:
    """Find where the inherited part of the parent ends. The stored offset is wrong if the parent was edited."""
    stored = dig(fork.header.value, FORK_OFFSET)
    end = parent.start + stored if type(stored) is int and stored >= 0 else parent.size + 1
    ordinal = dig(fork.meta, ("history_base", "end_ordinal_exclusive"))
    fits = end <= parent.size
    if fits and (type(ordinal) is not int or _begins_at(parent, end, ordinal)):
        return end, []
    correct_end = _end_of(parent, ordinal - 1) if type(ordinal) is int else None
    if fits and (correct_end is None or correct_end <= end):
        return end, []
    effect: Effect = "lossy" if fits else "fatal"
    problem = "it points past the end of its parent's rollout, so Codex cannot resume the thread"
    if fits:
        problem = "its parent's rollout has grown in the middle, so Codex leaves out the last inherited items"
    fix = None
    if correct_end is not None:
        change = Put(fork.header, FORK_OFFSET, correct_end - parent.start)
        fix = Fix("point it at the end of the last inherited record", [Mend(changes=[change])])
    return correct_end or parent.size, [Damage("header", effect, fork.header.locate(FORK_OFFSET), problem, fix)]


def _begins_at(source: Source, offset: int, ordinal: int) -> bool:
    line = next((line for _, line in source.lines(offset)), None)
    return line is None or dig(try_loads(line), ("ordinal",)) == ordinal


def _end_of(source: Source, ordinal: int) -> int | None:
    for offset, line in source.lines_backward():
        found = dig(try_loads(line), ("ordinal",))
        if type(found) is int and found <= ordinal:
            return offset + len(line) if found == ordinal else None
    return None
