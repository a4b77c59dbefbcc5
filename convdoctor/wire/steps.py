"""The steps that the healer asks a driver to carry out.

The healer does no I/O. It is a generator that yields these steps and is sent their results, so that the same code
runs under the proxy, the blocking transport and the asynchronous one.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar, cast

Result = TypeVar("Result")

TIMED_OUT: Final = object()


class Opened(NamedTuple):
    """An upstream response whose body is still to be read."""

    status: int
    headers: Sequence[tuple[str, str]]
    chunks: Any
    """An iterator of the raw chunks of the body. It is asynchronous if the driver is."""
    close: Callable[[], Any]
    """May be called twice. It returns an awaitable if the driver is asynchronous."""
    response: Any
    """The HTTP library's own object."""


class Head(NamedTuple):
    """The start of the client's response."""

    opened: Opened
    dropped_headers: Sequence[str] = ()
    added_headers: Sequence[tuple[str, str]] = ()


class Send(NamedTuple):
    """Send this body upstream. The result is `Opened`, and the driver closes it at the latest when it ends."""

    body: bytes


class Read(NamedTuple):
    """Read a chunk. The result is None at the end of the body, or `TIMED_OUT` if none came within `seconds`."""

    opened: Opened
    seconds: float | None


class Close(NamedTuple):
    opened: Opened


class Emit(NamedTuple):
    """Pass this on to the client."""

    part: Head | bytes


class Compute(NamedTuple):
    """Call a function that works on a body of this size, where it delays no other request."""

    function: Callable[[], Any]
    size: int
    is_quick: bool = False
    """It does not parse the whole body."""


class TakeTurn(NamedTuple):
    """Wait until there is memory to heal a body of this size. The turn lasts until the healer has finished."""

    size: int


Step: TypeAlias = Send | Read | Close | Emit | Compute | TakeTurn
Steps: TypeAlias = Generator[Step, Any, Result]


def compute(function: Callable[[], Result], size: int, is_quick: bool = False) -> Steps[Result]:
    """Yield a `Compute` step, and return its result with the function's own type."""
    return cast(Result, (yield Compute(function, size, is_quick)))
