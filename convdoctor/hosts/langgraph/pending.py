"""The step that a checkpoint was about to take: why it stopped, what its tasks had finished, and calling it off."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from convdoctor.errors import Declined
from convdoctor.formats.checkpoints.cells import BrokenCell, StoredMessage, UnreadThread
from convdoctor.formats.checkpoints.checkpoint import ERROR, Checkpoint
from convdoctor.formats.checkpoints.threads import Thread, written
from convdoctor.formats.checkpoints.writing import CALLED_OFF, CallOff
from convdoctor.formats.langchain.calls import stored_id
from convdoctor.formats.langchain.messages import LangChainMessages, role_of
from convdoctor.model.changes import Cut, Moved, Put, RowPatch
from convdoctor.model.conversation import OpenCall
from convdoctor.model.messages import Part
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import Row

TASKS = "__pregel_tasks"
_INTERRUPT, _RESUME = "__interrupt__", "__resume__"


class PendingStep:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.checkpoint = thread, thread.newest

    def _tasks(self, channel: str) -> set[str]:
        return {row["task_id"] for row in self.checkpoint.writes if row["channel"] == channel}

    @property
    def has_failed(self) -> bool:
        """Whether it ended its run with an exception."""
        return bool(self._tasks(ERROR))

    def open_call(self) -> OpenCall:
        # A pause by `interrupt_before` leaves no write, and neither does a kill before any task has ended.
        if not self.checkpoint.writes:
            return "unclear"
        interrupted = self._tasks(_INTERRUPT)
        if interrupted - self._tasks(_RESUME):
            return "pending"
        if interrupted - self._tasks(ERROR):  # it was resumed, and then killed or interrupted again
            return "unclear"
        return "sent"

    def call_off(self) -> CallOff:
        """Left in place, the tasks would run the answered calls again at `invoke(None)`."""
        if self.open_call() == "pending":
            raise Declined("the run is paused for approval of this call; resume it in the application first")
        checkpoint = self.checkpoint
        lists = filter(None, [checkpoint.place_of(TASKS), (checkpoint.cell, ("pending_sends",))])
        emptied = [Put(cell, path, []) for cell, path in lists if dig(cell.value, path)]
        triggers = [name for name in checkpoint.inline_values if str(name).startswith("branch:")]
        cut = [Cut(checkpoint.cell, ("channel_values", name)) for name in triggers]
        return CallOff([*emptied, *cut], [*self._emptied_trigger_blobs(), *self._discarded_writes()])

    def _emptied_trigger_blobs(self) -> list[RowPatch]:
        """Older PostgreSQL savers give a blob even to the channel that names the next node."""
        database, saver = self.thread.database, self.thread.saver
        triggers = [name for name in self.checkpoint.versions if saver.has_blobs and name.startswith("branch:")]
        loaded = self.thread.load([self.checkpoint.row["checkpoint_id"]], *triggers) if triggers else ()
        rows = (row for checkpoint in loaded for row in checkpoint.blobs.values())
        return [database.update(saver.blobs, row, {"type": "empty", "blob": None}, CALLED_OFF) for row in rows]

    def _discarded_writes(self) -> list[RowPatch]:
        if self.checkpoint.metadata.get("source") == "input":
            return []  # these writes are the user's next message, not the tools'
        note = "a pending write of the unfinished step goes, so that no call is answered twice"
        return [self.thread.database.delete(self.thread.saver.writes, row, note) for row in self.checkpoint.writes]


class SalvagingMessages(LangChainMessages):
    """Answers a call with its real result where the tool finished but its step did not."""

    def __init__(self, dialect: str, thread: Thread, channel: str) -> None:
        super().__init__(dialect)
        self.thread, self.channel = thread, channel
        self._replies: dict[str, Json] = {}

    def new_result(self, call: Part, text: str) -> Json:
        kept = self._kept_result(call)
        return Moved(kept, ()) if kept else super().new_result(call, text)

    def has_kept_result(self, call: Part) -> bool:
        return self._kept_result(call) is not None

    @cached_property
    def _set_aside(self) -> dict[str, list[StoredMessage]]:
        results: dict[str, list[StoredMessage]] = {}
        for checkpoint in self.thread.load(self.thread.unfinished()):
            for row in checkpoint.writes:
                for message in self._readable(checkpoint, row) if row["channel"] == self.channel else ():
                    if role_of(message.value) == "tool":
                        results.setdefault(str(message.value.get("tool_call_id")), []).append(message)
        return results

    def _readable(self, checkpoint: Checkpoint, row: Row) -> list[StoredMessage]:
        try:
            return written(checkpoint.write_cell(row))[1]
        except (BrokenCell, UnreadThread):
            return []

    def _kept_result(self, call: Part) -> StoredMessage | None:
        """Ids are reused, so a result counts only if its step began at this very reply, and it fits no other call."""
        candidates = self._set_aside.get(stored_id(call))
        if call.slot is None or not candidates:
            return None
        reply = call.slot.value
        if sum(other.id == stored_id(call) for other in self.decode(reply, call.slot).of("call")) > 1:
            return None
        for result in candidates:
            last = self._last_reply(result.cell.row["checkpoint_id"])
            if last and (last.get("id") == reply["id"] if reply.get("id") else last == reply):
                return result
        return None

    def _last_reply(self, checkpoint_id: str) -> Json:
        if checkpoint_id not in self._replies:
            self._replies[checkpoint_id] = None
            with suppress(BrokenCell, UnreadThread):
                for checkpoint in self.thread.load([checkpoint_id], self.channel):
                    history = self.thread.history(checkpoint, self.channel)
                    values = (message.value for message in reversed(history.messages))
                    self._replies[checkpoint_id] = next((v for v in values if role_of(v) == "assistant"), None)
        return self._replies[checkpoint_id]
