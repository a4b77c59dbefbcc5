"""Telling a turn that is still going on from one that was killed."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import cached_property, partial

from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Moment
from convdoctor.model.times import latest_reading, moment
from convdoctor.stores.addresses import is_stream, is_url
from convdoctor.stores.inputs import depends_on_more_than_files
from convdoctor.stores.view import View

_FIRST_LIKELY_YEAR = 2001


class Activity:
    """Knows when the conversations of one store were last active. Nothing is looked up until a rule asks."""

    def __init__(self, view: View, host: Host) -> None:
        self._view = view
        self._host = host

    def test_for(self, conversation: Conversation) -> Callable[[], bool | None]:
        """Return the `is_running` test.

        It must not refer to the conversation, because that cycle would hold its memory.
        """
        last = conversation.messages[-1].time if conversation.messages else None
        about, open_call = conversation.about, conversation.behaviour.open_call
        return partial(self._is_running, conversation.id, last or about.updated, open_call, about.has_stopped)

    def last_change(self, conversation: Conversation) -> datetime | None:
        last = conversation.messages[-1].time if conversation.messages else None
        readings = []
        for stored in (last, conversation.about.updated):
            reading = latest_reading(stored, self._zones)
            # Such a number counts from another year than 1970, or is the digits of a date.
            if reading and not (isinstance(stored, int | float) and reading.year < _FIRST_LIKELY_YEAR):
                readings.append(reading)
        return max(readings, default=None)

    @cached_property
    def _zones(self) -> set[tzinfo]:
        """The zones in which a program may have stored a time without saying so."""
        zones = {UTC, datetime.now().astimezone().tzinfo or UTC}
        if is_url(self._host.store):
            zones.add(self._view.database(self._host.store).time_zone())
        return zones

    def _is_running(self, conversation: str, recorded: Moment, open_call: str, has_stopped: bool) -> bool | None:
        depends_on_more_than_files()
        host = self._host
        if host.writer(conversation) or self._open_for_writing:
            return True
        if has_stopped or host.is_stopped(conversation):
            return False
        # An export's own time tells when it was copied or checked out, not when its agent ran.
        when = latest_reading(recorded, self._zones) or (None if open_call == "unknown" else moment(self.modified))
        return None if when is None else time.time() - when.timestamp() < host.options.at_rest

    @cached_property
    def _open_for_writing(self) -> bool:
        """Whether a process has the file open for writing. That says nothing about one conversation in a database."""
        from convdoctor.stores.locks import holders

        return self._is_on_disk and not self._host.tables and bool(holders([self._host.store], writers_only=True))

    @cached_property
    def modified(self) -> float | None:
        return last_modified(self._host.store) if self._is_on_disk else None

    @property
    def _is_on_disk(self) -> bool:
        return not is_url(self._host.store) and not is_stream(self._host.store)


def last_modified(store: str) -> float | None:
    """Tell when a store's files last changed. A reader creates an empty `-wal` file, so empty files do not count."""
    times = []
    for path in [entry.path for entry in os.scandir(store)] if os.path.isdir(store) else [store, f"{store}-wal"]:
        with suppress(OSError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                times.append(status.st_mtime)
    return max(times, default=None)
