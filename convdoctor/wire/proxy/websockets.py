"""Tunnelling a WebSocket. Its messages pass unread, so they are not healed."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any, TypeAlias

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from convdoctor.wire.proxy.forwarding import CONNECTION_ERRORS, Incoming, Parts, ResponseHead
from convdoctor.wire.proxy.upstream import Upstream, end_to_end

_HANDSHAKE_HEADERS = (
    "sec-websocket-accept", "sec-websocket-extensions", "sec-websocket-key", "sec-websocket-protocol",
    "sec-websocket-version", "content-length",
)  # fmt: skip
_NORMAL_CLOSE = 1000

_Socket: TypeAlias = "aiohttp.ClientWebSocketResponse[Any] | web.WebSocketResponse[Any]"


class HandshakeDeclined(Exception):
    """The upstream answered with an ordinary response, which the client must get as it is."""

    def __init__(self, head: ResponseHead, body: bytes) -> None:
        self._head = head
        self._body = body

    async def parts(self) -> Parts:
        yield self._head
        yield self._body


def is_handshake(request: Incoming) -> bool:
    return request.method == "GET" and request.headers.get("upgrade", "").lower() == "websocket"


async def tunnel(upstream: Upstream, incoming: Incoming, request: web.BaseRequest) -> web.StreamResponse:
    """Raises `HandshakeDeclined`, or an error of the connection, before the client has been answered."""
    accepted_headers: CIMultiDict[str] = CIMultiDict()

    async def watch(handshake: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Note the handshake's response, because aiohttp would follow a redirect and drop the body of an error."""
        response = await send(handshake)
        if response.status != 101:
            head = ResponseHead(response.status, response.reason, end_to_end(response.headers.items()))
            raise HandshakeDeclined(head, await response.read())
        accepted_headers.update(end_to_end(response.headers.items(), _HANDSHAKE_HEADERS))
        return response

    offered = ",".join(incoming.headers.getall("sec-websocket-protocol", ()))
    async with (
        upstream.new_session(middlewares=[watch]) as session,
        session.ws_connect(
            URL(upstream.url_for(incoming.target), encoded=True),
            headers=end_to_end(incoming.headers.items(), _HANDSHAKE_HEADERS),
            protocols=[name.strip() for name in offered.split(",") if name.strip()],
            autoping=False,
            max_msg_size=0,
        ) as provider,
    ):
        client = web.WebSocketResponse(
            protocols=[provider.protocol] if provider.protocol else [], autoping=False, max_msg_size=0
        )
        client.headers.update(accepted_headers)
        await client.prepare(request)
        pumps = [asyncio.ensure_future(_pump(client, provider)), asyncio.ensure_future(_pump(provider, client))]
        try:
            done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            if all(pump.result() for pump in done):
                await asyncio.wait(pumps)
            elif request.transport:
                request.transport.close()  # a connection that was cut must not look as if it had been closed
        finally:
            for pump in pumps:
                pump.cancel()
    return client


async def _pump(source: _Socket, target: _Socket) -> bool:
    """Pass messages on until the source ends. Returns whether it ended with a proper close."""
    with suppress(*CONNECTION_ERRORS):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type is WSMsgType.BINARY:
                await target.send_bytes(message.data)
            elif message.type is WSMsgType.PING:
                await target.ping(message.data)
            elif message.type is WSMsgType.PONG:
                await target.pong(message.data)
            elif message.type is WSMsgType.CLOSE:
                await target.close(code=message.data or _NORMAL_CLOSE, message=(message.extra or "").encode())
                return True
            else:
                return message.type is WSMsgType.CLOSING
    return False
