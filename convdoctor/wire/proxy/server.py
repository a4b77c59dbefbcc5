"""Listening for clients, and stopping without cutting their replies."""

from __future__ import annotations

import asyncio
import errno
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, cast

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from convdoctor.errors import UsageError
from convdoctor.support.system import raise_open_file_limit
from convdoctor.wire.healer import Healer
from convdoctor.wire.proxy import websockets
from convdoctor.wire.proxy.forwarding import (
    CONNECTION_ERRORS,
    Forwarder,
    Incoming,
    Parts,
    ResponseHead,
    own_error,
    unreachable,
)
from convdoctor.wire.proxy.routing import Upstreams
from convdoctor.wire.proxy.upstream import LONGEST_HEADER, is_loopback

if TYPE_CHECKING:
    from convdoctor.wire.proxy.metrics import Metrics

_HTTP2_PREFACE = b"PRI * HTTP/2.0"
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)
"""A logger that prints nothing, because aiohttp would log the text of a malformed request."""


class Proxy:
    def __init__(
        self,
        upstreams: Upstreams,
        healer: Healer,
        wants_responses_over_http: bool = False,
        metrics: Metrics | None = None,
    ) -> None:
        """`wants_responses_over_http` is for an agent that has no setting for it, but falls back to HTTP on a 426."""
        self._upstreams = upstreams
        self._metrics = metrics
        if metrics:
            metrics.watch_open_requests(lambda: self._open_requests)
        self._healer = healer
        self._wants_responses_over_http = wants_responses_over_http
        self.requests = 0
        """How many have come through."""
        self._open_requests = 0
        self._is_draining = self._has_had_a_client = False

    @asynccontextmanager
    async def serving(self, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
        """Yield the address to give to clients."""
        self._forwarder = Forwarder(self._upstreams, self._healer, is_loopback(host), self._metrics)
        self._is_idle = asyncio.Event()
        self._http1 = web.Server(
            self._handle_http1,
            handler_cancellation=True,
            access_log=None,
            logger=_SILENT,
            auto_decompress=False,
            max_field_size=LONGEST_HEADER,
            max_line_size=LONGEST_HEADER,
        )
        async with self._upstreams:
            try:
                self._listener = await asyncio.get_running_loop().create_server(self._accept, host, port, backlog=1024)
            except OSError as error:
                option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--listen"
                cause = f"{host}:{port} cannot be listened on ({error.strerror})"
                raise UsageError(option, cause, f"Give another {option}.", "Nothing was sent.") from None
            try:
                yield str(URL.build(scheme="http", host=host, port=self._listener.sockets[0].getsockname()[1]))
            finally:
                self._listener.close()
                self._http1.pre_shutdown()
                await self._http1.shutdown(0.1)

    async def drain(self, seconds: float) -> int:
        """Stop accepting, and wait for the open replies. Returns how many were still open when the time ran out."""
        self._is_draining = True
        await self._stop_listening()
        await asyncio.sleep(0.1)  # a client that has just connected is about to send its request
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._open_requests:
                    self._is_idle.clear()
                    await self._is_idle.wait()
        return self._open_requests

    async def _stop_listening(self) -> None:
        """Serve the clients that have connected already. Closing the listener would reset their connections."""
        loop, waiting = asyncio.get_running_loop(), []
        with suppress(NotImplementedError):  # Windows' event loop accepts in another way.
            for listening in self._listener.sockets:
                loop.remove_reader(listening.fileno())
            await asyncio.sleep(0.01)  # asyncio sets up what it has accepted only while the listener is open.
            for listening in self._listener.sockets:
                with listening.dup() as copy, suppress(OSError):
                    copy.setblocking(False)
                    while True:
                        waiting.append(copy.accept()[0])
        self._listener.close()
        for connection in waiting:
            with suppress(OSError):
                await loop.connect_accepted_socket(self._accept, connection)

    def _accept(self) -> asyncio.Protocol:
        if not self._has_had_a_client:
            # Not sooner, or the command that `run` starts would inherit the raised limit.
            raise_open_file_limit()
            self._has_had_a_client = True
        return _VersionChooser(self._http1, self._respond_over_http2)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self.requests += 1
        self._open_requests += 1
        try:
            yield
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._is_idle.set()

    async def _respond_over_http2(self, request: Incoming) -> Parts:
        own = self._forwarder.own_response(request, self._is_draining)
        with nullcontext() if own else self._counted():
            async with aclosing(own or self._forwarder.respond(request)) as parts:
                async for part in parts:
                    yield part

    async def _handle_http1(self, request: web.BaseRequest) -> web.StreamResponse:
        body = request.content.iter_any() if request.body_exists else None
        incoming = Incoming(request.method, request.raw_path, request.host, CIMultiDict(request.headers), body)
        if own := self._forwarder.own_response(incoming, self._is_draining):
            return await self._write(request, own)
        with self._counted():
            if websockets.is_handshake(incoming):
                return await self._tunnel(incoming, request)
            if request.headers.get("expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return await self._write(request, self._forwarder.respond(incoming))

    async def _tunnel(self, incoming: Incoming, request: web.BaseRequest) -> web.StreamResponse:
        if self._wants_responses_over_http and request.path.endswith("/responses"):
            return await self._write(request, own_error(426, "Use HTTP, so that requests can be healed."))
        route = self._forwarder.route(incoming)
        try:
            return await websockets.tunnel(route.upstream, incoming._replace(target=route.target), request)
        except websockets.HandshakeDeclined as declined:
            return await self._write(request, declined.parts())
        except (aiohttp.ClientError, OSError) as error:
            return await self._write(request, unreachable(route, error))

    async def _write(self, request: web.BaseRequest, parts: Parts) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            async with aclosing(parts):
                async for part in parts:
                    if isinstance(part, ResponseHead):
                        response = web.StreamResponse(status=part.status, reason=part.reason, headers=part.headers)
                        if self._is_draining:
                            response.force_close()
                        await response.prepare(request)
                    else:
                        await response.write(part)
            await response.write_eof()
        except CONNECTION_ERRORS:
            # A reply that was cut must not look whole, so the client's connection is cut too.
            if request.transport:
                request.transport.close()
            raise asyncio.CancelledError from None
        return response


class _VersionChooser(asyncio.Protocol):
    """Reads the first bytes of a connection, and hands it to the server for its version of HTTP."""

    def __init__(self, http1: web.Server, respond_over_http2: Callable[[Incoming], Parts]) -> None:
        self._http1 = http1
        self._respond_over_http2 = respond_over_http2
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        if self._received.startswith(_HTTP2_PREFACE):
            from convdoctor.wire.proxy.http2 import Http2Connection

            protocol: asyncio.Protocol = Http2Connection(self._respond_over_http2)
        elif _HTTP2_PREFACE.startswith(self._received):
            return
        else:
            protocol = cast(asyncio.Protocol, self._http1())
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(self._received)
