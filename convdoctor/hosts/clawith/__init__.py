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
from convdoctor.formats.checkpoints.writing import CallOff, Channel
from convdoctor.hostkit.host import version_of
from convdoctor.hosts.clawith import sending
from convdoctor.hosts.clawith.chat_messages import CHECKPOINTS_SINCE, ChatMessages
from convdoctor.hosts.clawith.runs import (
    LIFECYCLE,
    RUNS,
    Lifecycle,
    RunRecords,
    failures_since_last_reply,
    is_uuid,
    lifecycle_at,
)
from convdoctor.model.conversation import Conversation, OpenCall
from convdoctor.model.messages import Slot
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.view import View


class Clawith(CheckpointHost):
    name = "clawith"
    owns_database = True
    _owners: Mapping[str, str] = {}
    """By run, for the batch of threads that is being read."""

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        savers = [saver for saver in savers_in(database) if is_written_by_clawith(database, saver)]
        host, table = cls(database.name, options, savers), ChatMessages.for_database(database, options)
        if table and (not savers or (version_of(options.host_version) or CHECKPOINTS_SINCE) < CHECKPOINTS_SINCE):
            table.tables = [*table.tables, *host.tables]
            return cast(Self, table)
        host.tables = [*host.tables, *(table.tables if table else ())]  # only displayed, so no other host judges it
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
        newest, records = thread.newest, RunRecords(thread.database)
        run, lifecycle = str(newest.metadata.get(CLAWITH_RUN)), lifecycle_at(newest)
        history, shape = thread.history(newest, "messages"), sending.ThreadMessages(records)
        stored = [shape.decode(m.value, Slot(m, (), shape)) for m in history.messages if m.value is not None]
        unsent, has_open_call = {message for message in stored if not sending.is_sent_by_later_runs(message)}, False
        for exchange, unanswered in sending.open_exchanges(stored):
            # Without the tables, only a run that has got past an open call shows that the call's run was cancelled.
            is_passed = not records.are_kept and not lifecycle.is_blocked and sending.run_of(exchange[0]) != run
            if is_passed or sending.is_left_out(exchange, unanswered, records):
                unsent.update(exchange)
            else:
                has_open_call = True
        has_ended = lifecycle.has_ended or (has_open_call and records.is_cancelled(run))
        self.note_stopped(name, has_open_call and has_ended)

        sent = sending.with_provider_ids([message for message in stored if message not in unsent])
        conversation = Conversation(name, sent, "chat", "chat", damage=damage_in(history))
        conversation.host_state = Channel(history, shape, partial(_call_off, has_ended))
        behaviour, about = conversation.behaviour, conversation.about
        behaviour.demands, behaviour.has_kept_result = sending.demands_of(stored), shape.has_kept_result
        behaviour.open_call = _open_call(lifecycle, has_ended)
        about.updated, about.owner, about.host_version = newest.time, self._owners.get(run), self.options.host_version
        about.unsent = [message for message in stored if message in unsent] if self.options.unsent else []
        if lifecycle.status == "completed":
            about.last_worked = newest.time
        elif lifecycle.rejection or has_open_call:
            about.rejection, about.last_worked = failures_since_last_reply(thread)
        return [conversation]

    def advice(self, conversation: Conversation) -> str:
        return (
            "If the chat has a run that is waiting, stop that run in Clawith, since it holds up the next. "
            "Then send a new message. No restart is needed."
        )


def _open_call(lifecycle: Lifecycle, has_ended: bool) -> OpenCall:
    """A worker takes up a run again that was killed, and then answers its calls."""
    return "sent" if has_ended else "pending" if lifecycle.status.startswith("waiting") else "unclear"


def _call_off(has_ended: bool) -> CallOff:
    if not has_ended:
        raise Declined("the run can still answer this call, and would then answer it twice; stop it in Clawith first")
    return CallOff()


def _lock_number(row: Mapping[str, Any]) -> int:
    """The advisory lock that a worker holds while it runs the row's thread."""
    try:
        identity = uuid.UUID(row["thread_id"]).bytes
    except ValueError:
        identity = row["thread_id"].encode()
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8, person=b"clawith-run-v1").digest(), signed=True)
