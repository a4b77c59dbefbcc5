"""What became of a thread's runs: the `lifecycle` channel, and the tables of commands and tool executions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from convdoctor.formats.checkpoints.cells import BrokenCell, UnreadThread
from convdoctor.formats.checkpoints.checkpoint import Checkpoint
from convdoctor.formats.checkpoints.savers import CLAWITH_RUN, metadata_of
from convdoctor.formats.checkpoints.threads import Thread
from convdoctor.hostkit.recorded import Failure
from convdoctor.hostkit.transcript import Transcript
from convdoctor.model.records import dig
from convdoctor.stores.database import Database, Row

LIFECYCLE = "lifecycle"
COMMANDS, EXECUTIONS, RUNS = "agent_run_commands", "agent_tool_executions", "agent_runs"
_BLOCKED = "the run waits for a reconciliation, because an earlier tool call has no result"
_FAULT_OF_HISTORY = r"HTTP (400|413|422)\b|Error code: (400|413|422)\b|\bduplicate (assistant )?tool (call|result)"


class Lifecycle(NamedTuple):
    """The state of the run that wrote a checkpoint."""

    status: str
    is_blocked: bool
    """The run sent nothing, and waits for someone to report the outcome of a call."""
    failure: Failure | None
    """Its error, if the history caused that."""

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


def lifecycle_at(checkpoint: Checkpoint) -> Lifecycle:
    if not (place := checkpoint.place_of(LIFECYCLE)):
        return Lifecycle("", False, None)
    cell, path = place
    value = dig(cell.value, path)
    status = str(dig(value, ("status",)))
    waits_for = str(dig(value, ("waiting_request", "correlation_id")))
    if status == "waiting_external" and waits_for.startswith("tool-reconcile:"):
        return Lifecycle(status, True, Failure(_BLOCKED, checkpoint.time, cell, path, is_rejection=True))
    # Clawith's check of call ids raises an exception, which leaves the status at `running`.
    errors = [(str(dig(value, ("error", "message"))), cell)] if status == "failed" else checkpoint.errors()
    for text, source in errors:
        if re.search(_FAULT_OF_HISTORY, text):
            return Lifecycle(status, False, Failure(text, checkpoint.time, source, is_rejection=True))
    return Lifecycle(status, False, None)


def note_last_runs(transcript: Transcript, thread: Thread) -> None:
    """Note the last run that completed, and the failures since. This reads older checkpoints."""
    failures = []
    with suppress(BrokenCell, UnreadThread):  # An older checkpoint that cannot be read only ends the count.
        for checkpoint in thread.load(_last_checkpoint_of_each_run(thread), LIFECYCLE):
            lifecycle = lifecycle_at(checkpoint)
            if lifecycle.status == "completed":
                transcript.replied(checkpoint.time)
                break
            if lifecycle.failure:
                failures.append(lifecycle.failure)
    for failure in reversed(failures):
        transcript.failed(*failure)


def _last_checkpoint_of_each_run(thread: Thread) -> Iterator[str]:
    rows = chain([thread.newest.row], thread.ancestor_rows(thread.newest))
    return (next(own)["checkpoint_id"] for _, own in groupby(rows, lambda row: metadata_of(row).get(CLAWITH_RUN)))


class RunRecords:
    """The tables of commands and tool executions. The checkpoints may be in a database that does not have them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cancelled: dict[str, bool] = {}

    @cached_property
    def are_kept(self) -> bool:
        needed = {COMMANDS: ("run_id", "command_type", "status"), EXECUTIONS: ("run_id", "tool_call_id", "status")}
        tables = self._database.tables
        return all(name in tables and tables[name].has(*columns) for name, columns in needed.items())

    def _rows(self, table: str, run: object, **where: str) -> Iterator[Row]:
        if not self.are_kept or not is_uuid(run):
            return iter(())
        return self._database.rows(table, {"run_id": run, **where})

    def is_cancelled(self, run: object) -> bool:
        if str(run) not in self._cancelled:
            self._cancelled[str(run)] = any(self._rows(COMMANDS, run, command_type="cancel", status="applied"))
        return self._cancelled[str(run)]

    def executions(self, run: object) -> dict[str, Row]:
        """Return the run's tool executions, by the stored id of the call."""
        return {row["tool_call_id"]: row for row in self._rows(EXECUTIONS, run)}


def is_uuid(value: object) -> bool:
    return type(value) is str and bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value))
