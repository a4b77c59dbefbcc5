"""For hosts that write their history from memory while they run, which would take a repair back or spoil it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from convdoctor.errors import StoreInUse
from convdoctor.hostkit.host import Host

State = TypeVar("State")


class OverwritingHost(Host[State]):
    """A host whose store is not written while `writer` names a process, not even with `--force`."""

    @contextmanager
    def lock(self, conversation: str) -> Iterator[bool]:
        if process := self.writer(conversation):
            cause = f"is in use by {process}, which would write its own copy of the history over the change"
            raise StoreInUse(self.store, cause, "Quit it, then run the command again. --force does not override this.")
        yield True
