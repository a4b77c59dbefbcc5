"""Transports that heal what an httpx or httpx2 client sends.

The two libraries have the same classes under different names, so each request is served in its own library's.
The transports inherit from neither: an SDK that uses one refuses any object of the other.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from convdoctor.dialects.destinations import Destination, destination_of
from convdoctor.replaying import aws
from convdoctor.support.limits import MAX_BODY_BYTES
from convdoctor.wire.driving import Workers, drive, drive_async
from convdoctor.wire.events import CureEvent
from convdoctor.wire.healer import Healer
from convdoctor.wire.requests import Request
from convdoctor.wire.steps import Head, Opened

log = logging.getLogger("convdoctor")


if TYPE_CHECKING:
    _AnyTransport = Any
else:
    _AnyTransport = object


class _Healing(_AnyTransport):  # type: ignore[misc]
    def __init__(
        self,
        inner: Any = None,
        *,
        provider: str | None = None,
        bisect: bool = False,
        max_requests: int = 60,
        observe: bool = False,
        on_cure: Callable[[CureEvent], None] | None = None,
    ) -> None:
        """`inner` sends the requests. Without one, a plain client's own transports do, with its proxy variables."""
        self._inner = inner
        self._on_cure = on_cure
        self._clients: dict[ModuleType, Any] = {}
        self._healer = Healer(provider, bisect, max_requests, observe, self._report)

    def _report(self, event: CureEvent) -> None:
        log.log(logging.DEBUG if event.event == "remembered" else logging.WARNING, "convdoctor: %s", event)
        if self._on_cure and event.event in ("cured", "observed"):
            self._on_cure(event)

    def _noted(self, request: Any, response: Any) -> Any:
        """Report it if a request that was passed on unread is rejected, and return the response."""
        self._healer.report_if_rejected(request.method, str(request.url), response.status_code, request.headers.items())
        return response

    def _transport(self, request: Any, client_class: str) -> Any:
        if self._inner is not None:
            return self._inner
        library = _library(request)
        if library not in self._clients:
            self._clients[library] = getattr(library, client_class)(limits=library.Limits(max_connections=None))
        # A client that is given a transport ignores the proxy variables, so a plain one is asked to choose.
        return self._clients[library]._transport_for_url(request.url)


class HealingTransport(_Healing):
    """Retries a request that is rejected for its history, with the history healed, and remembers the cure."""

    def handle_request(self, request: Any) -> Any:
        inner = self._transport(request, "Client")
        if not (destination := _destination(request)):
            return self._noted(request, inner.handle_request(request))
        ours = Request(destination, str(request.url), request.headers.multi_items(), request.read())

        def send(body: bytes) -> Opened:
            response = inner.handle_request(_with_body(request, ours, body))
            return _opened(response, iter(response.stream), response.stream.close)

        parts = drive(self._healer.exchange(ours), send)
        return _response(request, next(parts), parts, "SyncByteStream")

    def close(self) -> None:
        for each in [self._inner] if self._inner is not None else self._clients.values():
            each.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncHealingTransport(_Healing):
    """`HealingTransport` for an asynchronous client."""

    async def handle_async_request(self, request: Any) -> Any:
        inner = self._transport(request, "AsyncClient")
        if not (destination := _destination(request)):
            return self._noted(request, await inner.handle_async_request(request))

        ours = Request(destination, str(request.url), request.headers.multi_items(), await request.aread())

        async def send(body: bytes) -> Opened:
            response = await inner.handle_async_request(_with_body(request, ours, body))
            return _opened(response, aiter(response.stream), response.stream.aclose)

        # A transport may be used from several event loops, so its requests share no workers.
        parts = drive_async(self._healer.exchange(ours), send, Workers())
        return _response(request, await anext(parts), parts, "AsyncByteStream")

    async def aclose(self) -> None:
        for each in [self._inner] if self._inner is not None else self._clients.values():
            await each.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _library(request: Any) -> ModuleType:
    return sys.modules[type(request).__module__.partition(".")[0]]


def _destination(request: Any) -> Destination | None:
    """Return None for a request to pass on untouched: one with no history, too large, or with a signature we cannot
    renew.
    """
    length = request.headers.get("content-length", "")
    if (length.isdecimal() and int(length) > MAX_BODY_BYTES) or (aws.is_signed(request.headers) and not aws.can_sign()):
        return None
    return destination_of(request.method, str(request.url))


def _with_body(request: Any, ours: Request, body: bytes) -> Any:
    headers = request.headers.copy()
    is_signed, is_unchanged = aws.is_signed(headers), body is ours.body
    if not (is_signed and is_unchanged):  # the signature may cover any header
        headers.pop("transfer-encoding", None)
        headers.update(ours.headers_for(body))
        if is_signed:
            headers = aws.signed_anew(request.method, str(request.url), headers, body)
    return _library(request).Request(
        request.method, request.url, headers=headers, content=body, extensions=request.extensions
    )


def _opened(response: Any, chunks: object, close: Callable[[], Any]) -> Opened:
    return Opened(response.status_code, response.headers.multi_items(), chunks, close, response)


def _response(request: Any, head: Head | bytes, chunks: object, stream_class: str) -> Any:
    assert isinstance(head, Head)
    library, upstream = _library(request), head.opened.response
    headers = [
        (name, value) for name, value in upstream.headers.raw if name.decode().lower() not in head.dropped_headers
    ]
    stream = _stream_class(getattr(library, stream_class))(chunks)
    return library.Response(
        upstream.status_code, headers=[*headers, *head.added_headers], stream=stream, extensions=upstream.extensions
    )


class _DrivenStream:
    """The chunks that a driver yields. Closing it closes every upstream response."""

    def __init__(self, chunks: Any) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            yield chunk

    def close(self) -> None:
        self._chunks.close()

    async def aclose(self) -> None:
        await self._chunks.aclose()


@cache
def _stream_class(base: type) -> type:
    """Make a stream class for this library, since each insists on a subclass of its own."""
    return type("DrivenStream", (_DrivenStream, base), {})
