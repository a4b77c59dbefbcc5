"""Writing a repaired copy for `--output`. The store stays as it is, so there is no backup and nothing to undo."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from pathlib import Path

from convdoctor.errors import (
    UsageError,
    WriteFailed,
)
from convdoctor.repairing.apply import RepairResult
from convdoctor.repairing.plan import Plan
from convdoctor.stores import disk
from convdoctor.stores.addresses import STDIN, address_of, is_url, is_within
from convdoctor.stores.database import Database
from convdoctor.stores.file_writer import content_of
from convdoctor.stores.source import Source


def write_copy(plan: Plan, output: str) -> RepairResult:
    store = _store_to_copy(plan)
    if output != STDIN:
        _write_file(plan, store, output)
    elif isinstance(store, Source):
        sys.stdout.buffer.writelines(content_of(store))
    else:
        raise UsageError("--output", "a database cannot go to standard output", "Give a file name.")
    return RepairResult(plan.outcomes, plan.failures, written=True)


def _store_to_copy(plan: Plan) -> Source | Database:
    for store in plan.stores:
        if store.host.read_only:
            raise UsageError("--output", str(store.host.only_read()))
    repaired = _repaired_stores(plan)
    host = plan.stores[0].host
    name = repaired[0].address if repaired else host.store
    if len(repaired or plan.stores) > 1 or is_url(name) or os.path.isdir(name):
        cause = "takes one file, but this repair covers more than a single file"
        raise UsageError("--output", cause, "Name one file, or copy the store and repair the copy.")
    if repaired:
        return repaired[0]
    return plan.view.database(name) if host.tables else plan.view.file(name)


def _repaired_stores(plan: Plan) -> list[Source | Database]:
    """Leave out the files that only get bookkeeping, because a copy has no forks or indexes to be kept in step."""
    given = {address_of(case.host.store) for case in plan.changed}
    wanted = given.union(*(case.footprint.repaired for case in plan.changed))
    stores = [store for store in plan.view.patched() if store.address in wanted]
    for store in stores:
        if not any(is_within(store.address, address) for address in given):
            cause = f"the repair changes another file, {store.name}"
            raise UsageError("--output", cause, "Give that file as the store.")
    return stores


def _write_file(plan: Plan, store: Source | Database, output: str) -> None:
    if os.path.lexists(output):
        raise UsageError(output, "already exists", "Give --output a new name.")
    path = Path(output).absolute()
    staged = path.with_name(f".convdoctor-{os.urandom(4).hex()}.tmp")
    try:
        _stage_copy(plan, store, staged)
        disk.replace(staged, path)
    except OSError as error:
        cause = f"could not be written: {error.strerror}"
        raise WriteFailed(output, cause, "Check that the folder exists and has free space.") from None
    finally:
        disk.remove(staged)


def _stage_copy(plan: Plan, store: Source | Database, path: Path) -> None:
    with plan.view.fresh() as staged:
        if isinstance(store, Source):
            disk.write_new(path, content_of(store))
            staged.files[store.address] = Source(store.name, str(path))
            plan.verify(staged)
            return
        from convdoctor.stores.sqlite_writer import SqliteWriter, copy_database

        copy_database(store.address, path)
        with closing(SqliteWriter(store, str(path))) as writer:
            writer.begin()
            writer.stage(staged)
            plan.verify(staged)
            writer.commit()
