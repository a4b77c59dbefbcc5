"""Since when a thread has been failing. Each failed turn leaves its error on a checkpoint of its own."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from convdoctor.formats.checkpoints.cells import BrokenCell, UnreadThread
from convdoctor.formats.checkpoints.checkpoint import Checkpoint
from convdoctor.formats.checkpoints.threads import Thread, last_stored_message, written
from convdoctor.formats.langchain.messages import role_of
from convdoctor.model.conversation import Rejection

_REFUSED = r"\b(400|413|422)\b|BadRequest|InvalidRequest|ValidationException|corresponding ToolMessage"
"""Any exception is recorded. A timeout or a bug in a node says nothing of the history."""


class Failures(NamedTuple):
    rejection: Rejection | None
    last_worked: str | None


def rejection_at(checkpoint: Checkpoint) -> Rejection | None:
    for text, cell in checkpoint.errors():
        if re.search(_REFUSED, text):
            return Rejection(text, checkpoint.time, location=cell.locate())
    return None


def failures_since_last_reply(thread: Thread, channel: str) -> Failures:
    """For a history that does not end on a reply. It reads older checkpoints."""
    latest, last_worked = None, None
    with suppress(BrokenCell, UnreadThread):  # an older checkpoint that cannot be read only ends the count
        for checkpoint in chain([thread.newest], thread.ancestors(thread.newest, channel)):
            if checkpoint is not thread.newest and _has_new_reply(checkpoint, channel):
                last_worked = checkpoint.time
                break
            if found := rejection_at(checkpoint):
                latest = latest._replace(since=found.since, failures=latest.failures + 1) if latest else found
    return Failures(latest, last_worked)


def _has_new_reply(checkpoint: Checkpoint, channel: str) -> bool:
    """The checkpoint of new input repeats the history of the one before, and an update is no model's reply."""
    if checkpoint.metadata.get("source") != "loop":
        return False
    writes = (written(checkpoint.write_cell(row))[1] for row in checkpoint.writes if row["channel"] == channel)
    ends = [last_stored_message(checkpoint, channel), *(messages[-1].value for messages in writes if messages)]
    return "assistant" in map(role_of, ends)
