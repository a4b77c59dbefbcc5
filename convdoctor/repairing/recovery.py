"""Clearing up after a run that was killed. Each of its stores is the old one or the new one; this finds out which."""

from __future__ import annotations

from pathlib import Path

from convdoctor.errors import ConvdoctorError
from convdoctor.journal.history import History
from convdoctor.journal.keeping import discard_backups
from convdoctor.journal.run import Run, Target
from convdoctor.model.changes import BytePatch, RowPatch
from convdoctor.stores import disk, locks
from convdoctor.stores.addresses import is_url
from convdoctor.stores.file_writer import link_beside
from convdoctor.stores.view import View
from convdoctor.stores.writer import differ


def recover(view: View, store: str | None = None) -> list[str]:
    """Close every interrupted run, and say what became of it. A `store` that is a URL lends its password."""
    notes = []
    for run in History().unfinished():
        try:
            if store and is_url(store):
                view.database(store)
            with locks.locked(run.folder / "lock") as free:
                if free and (fresh := Run.load(run.folder)).state == run.state:
                    notes.append(_close(view, fresh))
        except (OSError, ConvdoctorError) as error:
            notes.append(f"Run {run.id} was left unfinished, and cannot be cleared up yet: {error}")
    return notes


def _close(view: View, run: Run) -> str:
    for target in run.targets:
        target.written = run.state == "committing" and _was_written(view, run, target)
    written = [target.address for target in run.targets if target.written]
    if run.state == "preparing":
        discard_backups(run)
    staged = [Path(target.facts["staged"]) for target in run.targets if "staged" in target.facts]
    for path in staged:
        disk.remove(link_beside(path))
    run.save("done" if written else "abandoned")
    for path in staged:  # only now, since their absence means a finished rename
        disk.remove(path)
    kind = "undo" if run.undoes else "repair"
    if not written:
        return f"The {kind} {run.id} was left unfinished and had changed nothing. Its leftovers are cleared up."
    rest = "" if len(written) == len(run.targets) else " Its other stores are unchanged."
    return f"The {kind} {run.id} was left unfinished, after it had written {', '.join(written)}.{rest}"


def _finish_overwriting(view: View, run: Run, target: Target) -> bool:
    """The one write that is not atomic. If it had begun, it is completed."""
    source = view.file(target.address)
    patches = [patch for patch in run.patches() if isinstance(patch, BytePatch) and patch.address == target.address]
    found = [source.read(patch.offset, len(patch.before)) for patch in patches]
    view.release()
    if found == [patch.before for patch in patches]:
        return False
    for patch, held in zip(patches, found, strict=True):
        sides = zip(held, patch.before, patch.after, strict=False)
        if len(held) != len(patch.before) or any(byte not in (old, new) for byte, old, new in sides):
            return False  # it has been rewritten since, and holds nothing of ours
    disk.overwrite(Path(target.address), [(patch.offset, patch.after) for patch in patches])
    return True


def _was_written(view: View, run: Run, target: Target) -> bool:
    if target.facts.get("in_place"):
        return _finish_overwriting(view, run, target)
    if target.medium == "file":
        return not Path(target.facts["staged"]).exists()
    database = view.database(target.address)
    if not is_url(target.address):
        from convdoctor.stores.sqlite_writer import roll_back_hot_journal

        roll_back_hot_journal(target.address)
    # The transaction was all or nothing, so its first patch tells: the row is as it was, or the new one is there.
    first = next(p for p in run.patches() if isinstance(p, RowPatch) and p.address == target.address)
    table, row = database.tables[first.table], first.before or first.after or {}
    found = database.first(table.name, {column: row[column] for column in table.key})
    view.release()
    is_there = found is not None and all(
        not differ(found.get(c), value) for c, value in row.items() if c not in table.hidden
    )
    return is_there if first.before is None else not is_there
