"""Serving a client that speaks HTTP/2 from its first byte, as AWS's JavaScript Bedrock client does.

aiohttp has no HTTP/2, so the h2 library keeps the protocol's state and this module moves the bytes.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any, cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes
from multidict import CIMultiDict

from convdoctor.wire.proxy.forwarding import CONNECTION_ERRORS, Incoming, Parts, ResponseHead

_WINDOW = 1 << 20
_MOST_STREAMS = 1000


class _GracefulConnection(H2Connection):
    """Carries on after a GOAWAY, which h2 takes for the end.

    AWS's client sends one early, and still wants the reply.
    """

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[events.Event]]:
        return ([], []) if frame.error_code == ErrorCodes.NO_ERROR else super()._receive_goaway_frame(frame)


class Http2Connection(asyncio.Protocol):
    def __init__(self, respond: Callable[[Incoming], Parts]) -> None:
        self._respond = respond
        self._h2 = _GracefulConnection(H2Configuration(client_side=False, header_encoding="latin-1"))
        self._bodies: dict[int, asyncio.Queue[events.DataReceived | None]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._window_opened = asyncio.Event()
        self._socket_has_room = asyncio.Event()
        self._socket_has_room.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._h2.update_settings(
            {SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW, SettingCodes.MAX_CONCURRENT_STREAMS: _MOST_STREAMS}
        )
        # A body that waits for its turn must not use up the window of the whole connection.
        self._h2.increment_flow_control_window(_WINDOW * _MOST_STREAMS)
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        for task in self._tasks.values():
            task.cancel()

    def pause_writing(self) -> None:
        self._socket_has_room.clear()

    def resume_writing(self) -> None:
        self._socket_has_room.set()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._h2.receive_data(data):
                self._handle(event)
        except ProtocolError:
            self._flush()
            self._transport.close()
        else:
            self._flush()

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self._bodies[event.stream_id] = asyncio.Queue()
            self._tasks[event.stream_id] = asyncio.ensure_future(self._serve(event))
        elif isinstance(event, events.DataReceived) and event.stream_id in self._bodies:
            self._bodies[event.stream_id].put_nowait(event)
        elif isinstance(event, events.DataReceived):
            self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, events.StreamEnded) and event.stream_id in self._bodies:
            self._bodies[event.stream_id].put_nowait(None)
        elif isinstance(event, events.StreamReset) and event.stream_id in self._tasks:
            self._tasks[event.stream_id].cancel()
        elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._window_opened.set()

    def _flush(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(self._h2.data_to_send())

    async def _serve(self, event: events.RequestReceived) -> None:
        stream = event.stream_id
        headers = CIMultiDict((str(name), str(value)) for name, value in event.headers)
        host = headers.get(":authority") or headers.get("host", "")
        headers.setdefault("host", host)  # an AWS signature covers one name or the other
        body = None if event.stream_ended else self._body_of(stream)
        try:
            async with aclosing(
                self._respond(Incoming(headers[":method"], headers.get(":path", ""), host, headers, body))
            ) as parts:
                async for part in parts:
                    await self._send(stream, part)
            self._h2.end_stream(stream)
        except (*CONNECTION_ERRORS, ProtocolError):
            with suppress(ProtocolError):
                self._h2.reset_stream(stream, ErrorCodes.INTERNAL_ERROR)
        finally:
            del self._tasks[stream], self._bodies[stream]
            self._flush()

    async def _body_of(self, stream: int) -> AsyncIterator[bytes]:
        queue = self._bodies[stream]
        while event := await queue.get():
            self._h2.acknowledge_received_data(event.flow_controlled_length, stream)
            self._flush()
            yield event.data

    async def _send(self, stream: int, part: ResponseHead | bytes) -> None:
        if isinstance(part, ResponseHead):
            fields = [
                (name.lower().encode(), value.encode("utf-8", "surrogateescape"))
                for name, value in part.headers.items()
            ]
            self._h2.send_headers(stream, [(b":status", b"%d" % part.status), *fields])
            self._flush()
            return
        while part:
            await self._socket_has_room.wait()
            size = min(self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size)
            if size > 0:
                self._h2.send_data(stream, part[:size])
                self._flush()
                part = part[size:]
            else:
                self._window_opened.clear()
                await self._window_opened.wait()
