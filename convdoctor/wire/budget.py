"""A number of bytes that the requests of one event loop share."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import anyio

from convdoctor.support.limits import LARGE_BODY


class Budget:
    """A memory budget. Large bodies wait for it in the order of their arrival, and small ones never wait."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._waiting: deque[anyio.Event] = deque()

    async def take(self, size: int) -> Callable[[], None]:
        """Wait until `size` bytes are free. Returns the function that gives them back, which may be called twice."""
        share = min(size, self._total) if size >= LARGE_BODY else 0
        if share:
            await self._wait_for(share)

        def give_back() -> None:
            nonlocal share
            self._free = self._free + share
            share = 0
            self._wake_first()

        return give_back

    async def _wait_for(self, share: int) -> None:
        turn = anyio.Event()
        self._waiting.append(turn)
        try:
            while self._waiting[0] is not turn or self._free < share:
                await turn.wait()
                place, turn = self._waiting.index(turn), anyio.Event()  # an event can be set only once
                self._waiting[place] = turn
            self._free -= share
        finally:
            self._waiting.remove(turn)
            self._wake_first()

    def _wake_first(self) -> None:
        if self._waiting:
            self._waiting[0].set()
