"""Carrying out the healer's steps over an HTTP client, blocking or asynchronous.

Both drivers yield the client's response: its `Head`, and then the chunks of its body.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

import anyio
import anyio.to_thread

from convdoctor.support.limits import HEALING_BUDGET, LARGE_BODY
from convdoctor.wire.budget import Budget
from convdoctor.wire.relay import Ending
from convdoctor.wire.steps import TIMED_OUT, Close, Compute, Emit, Head, Opened, Read, Send, Step, Steps

_QUICK_ENOUGH = 2 * LARGE_BODY
"""Quick work on a smaller body takes a few milliseconds, which is not worth a thread."""


def _next_step(steps: Steps[Ending], result: Any, error: Exception | None) -> Step | Ending:
    try:
        return steps.throw(error) if error else steps.send(result)
    except StopIteration as done:
        ending: Ending = done.value
        return ending


def drive(steps: Steps[Ending], send: Callable[[bytes], Opened]) -> Generator[Head | bytes, None, None]:
    """Run the steps, blocking.

    A read then has no deadline, so what is held is passed on when the next chunk arrives.
    """
    responses: list[Opened] = []
    try:
        step = _next_step(steps, None, None)
        while not isinstance(step, Ending):
            result: Any = None
            try:
                if isinstance(step, Emit):
                    yield step.part
                elif isinstance(step, Send):
                    result = send(step.body)
                    responses.append(result)
                elif isinstance(step, Read):
                    result = next(step.opened.chunks, None)
                elif isinstance(step, Close):
                    step.opened.close()
                elif isinstance(step, Compute):
                    result = step.function()
            except Exception as error:
                step = _next_step(steps, None, error)
            else:
                step = _next_step(steps, result, None)
        for opened in responses:
            if opened is not step.rest:
                opened.close()
        yield from step.parts
        if step.rest:
            yield from map(step.decode, step.rest.chunks) if step.decode else step.rest.chunks
        if step.failure:
            raise step.failure
    finally:
        for opened in responses:
            opened.close()


class Workers:
    """The threads and the memory that the requests of one event loop share for healing."""

    def __init__(self) -> None:
        self.budget = Budget(HEALING_BUDGET)
        # Python runs one thread at a time, so more of them would only take more memory.
        self._for_large_bodies = anyio.CapacityLimiter(1)
        self._for_the_rest = anyio.CapacityLimiter(2)

    async def compute(self, step: Compute) -> Any:
        if step.is_quick and step.size < _QUICK_ENOUGH:
            return step.function()
        is_large = step.size >= LARGE_BODY and not step.is_quick
        limiter = self._for_large_bodies if is_large else self._for_the_rest
        return await anyio.to_thread.run_sync(step.function, limiter=limiter)


class _AsyncRun:
    """The state of one request under the asynchronous driver."""

    def __init__(self, send: Callable[[bytes], Awaitable[Opened]], workers: Workers) -> None:
        self._send = send
        self._workers = workers
        self._responses: list[Opened] = []
        self._pending_read: asyncio.Future[bytes | None] | None = None
        self._end_turn: Callable[[], None] = lambda: None

    async def carry_out(self, step: Step) -> Any:
        if isinstance(step, Send):
            self._responses.append(await self._send(step.body))
            return self._responses[-1]
        if isinstance(step, Read):
            return await self.read(step.opened, step.seconds)
        if isinstance(step, Close):
            return await step.opened.close()
        if isinstance(step, Compute):
            return await self._workers.compute(step)
        if not isinstance(step, Emit):
            self._end_turn = await self._workers.budget.take(step.size)
        return None

    async def read(self, opened: Opened, seconds: float | None = None) -> Any:
        """A read that runs out of time is left pending, because cancelling it would close the response."""
        if self._pending_read is None:
            if seconds is None or not _is_under_asyncio():
                return await anext(opened.chunks, None)
            self._pending_read = asyncio.ensure_future(anext(opened.chunks, None))
        await asyncio.wait([self._pending_read], timeout=seconds)
        if not self._pending_read.done():
            return TIMED_OUT
        finished = self._pending_read
        self._pending_read = None
        return finished.result()

    async def close(self, but: Opened | None = None) -> None:
        self._end_turn()
        if self._pending_read and but is None:
            self._pending_read.cancel()
            await asyncio.gather(self._pending_read, return_exceptions=True)
        for opened in self._responses:
            if opened is not but:
                await opened.close()
        self._responses = [but] if but else []


def _is_under_asyncio() -> bool:
    """httpx also runs under Trio, where a read has no deadline, as in the blocking driver."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def drive_async(
    steps: Steps[Ending], send: Callable[[bytes], Awaitable[Opened]], workers: Workers
) -> AsyncGenerator[Head | bytes, None]:
    run = _AsyncRun(send, workers)
    try:
        step = _next_step(steps, None, None)
        while not isinstance(step, Ending):
            if isinstance(step, Emit):
                yield step.part
            try:
                result = await run.carry_out(step)
            except Exception as error:
                step = _next_step(steps, None, error)
            else:
                step = _next_step(steps, result, None)
        await run.close(but=step.rest)
        for part in step.parts:
            yield part
        while step.rest and (chunk := await run.read(step.rest)) is not None:
            yield step.decode(chunk) if step.decode else chunk
        if step.failure:
            raise step.failure
    finally:
        with anyio.CancelScope(shield=True):
            await run.close()
