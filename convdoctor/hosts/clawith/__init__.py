"""Clawith. From 1.11 it sends LangGraph checkpoints; before that, the table `chat_messages`."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, cast

from convdoctor.errors import Declined
from convdoctor.formats.checkpoints.checkpoint import Checkpoint
from convdoctor.formats.checkpoints.host import CheckpointHost, damage_in
from convdoctor.formats.checkpoints.savers import CLAWITH_RUN, is_written_by_clawith, savers_in
from convdoctor.formats.checkpoints.threads import Thread
from convdoctor.formats.checkpoints.writing import Cancellation, Channel
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.hosts.clawith.chat_messages import CHECKPOINTS_SINCE, ChatMessages
from convdoctor.hosts.clawith.runs import (
    LIFECYCLE,
    RUNS,
    Lifecycle,
    RunRecords,
    is_uuid,
    lifecycle_at,
    note_last_runs,
)
from convdoctor.hosts.clawith.sending import ThreadMessages, demands_of, unsent_messages, with_provider_ids
from convdoctor.model.conversation import Conversation, OpenCall
from convdoctor.model.messages import Message, Slot
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.view import View


class Clawith(CheckpointHost):
    name = "clawith"
    owns_database = True
    _owners: Mapping[str, str] = {}
    """The owner of each run, for the batch of threads that is being read."""

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        savers = [saver for saver in savers_in(database) if is_written_by_clawith(database, saver)]
        host = cls(database.name, options, savers)
        table = ChatMessages.for_database(database, options)
        version = version_of(options.host_version)
        if table and (not savers or (version and version < CHECKPOINTS_SINCE)):
            table.tables = [*table.tables, *host.tables]
            return cast(Self, table)
        if table:  # Clawith only displays this table, so no other host must judge it.
            host.tables = [*host.tables, *table.tables]
        return host if savers else None

    def blobs_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return ("messages", LIFECYCLE)

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        locks = view.database(self.store).advisory_lock_of
        locks.update((table, _lock_number) for saver in self.savers for table in saver.tables)
        return super().read(view, only)

    def before_batch(self, database: Database, batch: Sequence[Checkpoint]) -> None:
        if RUNS in database.tables and database.tables[RUNS].has("id", "origin_user_id"):
            runs = [(run,) for checkpoint in batch if is_uuid(run := checkpoint.metadata.get(CLAWITH_RUN))]
            self._owners = {row["id"]: row["origin_user_id"] for row in database.with_keys(RUNS, ["id"], runs)}

    def conversations_in(self, thread: Thread, name: str) -> list[Conversation]:
        newest = thread.newest
        records = RunRecords(thread.database)
        run = str(newest.metadata.get(CLAWITH_RUN))
        lifecycle = lifecycle_at(newest)
        history = thread.history(newest, "messages")
        shape = ThreadMessages(records)
        stored = [shape.decode(m.value, Slot(m, (), shape)) for m in history.messages if m.value is not None]
        unsent, has_open_call = unsent_messages(stored, run, lifecycle, records)
        has_ended = lifecycle.has_ended or (has_open_call and records.is_cancelled(run))

        transcript = self.transcript(name)
        transcript.goes_to(Route("", "", "chat"))
        transcript.messages = [message for message in stored if message not in unsent]
        transcript.left_out(message for message in stored if message in unsent)
        transcript.damage = damage_in(history)
        transcript.state = Channel(newest, history, shape, partial(_cancel_step, has_ended))
        transcript.behaviour.demands = demands_of(stored)
        transcript.behaviour.has_kept_result = shape.has_kept_result
        transcript.behaviour.open_call = _open_call(lifecycle, has_ended)
        transcript.about.has_stopped = has_open_call and has_ended
        transcript.about.updated = newest.time
        transcript.about.owner = self._owners.get(run)
        if lifecycle.status == "completed":
            transcript.replied(newest.time)
        elif lifecycle.failure or has_open_call:
            note_last_runs(transcript, thread)
        return [transcript.conversation()]

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return OnWire(with_provider_ids(messages), is_grouped=transcript.route.dialect == "chat")

    def advice(self, conversation: Conversation) -> str:
        return (
            "If the chat has a run that is waiting, stop that run in Clawith, since it holds up the next. "
            "Then send a new message. No restart is needed."
        )


def _open_call(lifecycle: Lifecycle, has_ended: bool) -> OpenCall:
    if has_ended:
        return "sent"
    # A worker resumes a run that was killed, and then answers its calls.
    return "pending" if lifecycle.status.startswith("waiting") else "unclear"


def _cancel_step(has_ended: bool) -> Cancellation:
    if not has_ended:
        raise Declined("the run can still answer this call, and would then answer it twice; stop it in Clawith first")
    return Cancellation()


def _lock_number(row: Mapping[str, Any]) -> int:
    """Return the number of the advisory lock that a worker holds while it runs the row's thread."""
    try:
        identity = uuid.UUID(row["thread_id"]).bytes
    except ValueError:
        identity = row["thread_id"].encode()
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8, person=b"clawith-run-v1").digest(), signed=True)
