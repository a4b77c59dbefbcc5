"""Forwarding one request, whichever version of HTTP it came in."""

from __future__ import annotations

import io
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, NamedTuple

import aiohttp
from multidict import CIMultiDict

from convdoctor.dialects.destinations import Destination, destination_of
from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.replaying import aws
from convdoctor.support.limits import HELD_BODIES_BUDGET, LARGE_BODY, MAX_BODY_BYTES
from convdoctor.wire.budget import Budget
from convdoctor.wire.driving import Workers, drive_async
from convdoctor.wire.healer import Healer
from convdoctor.wire.proxy.routing import Route, Upstreams
from convdoctor.wire.proxy.upstream import end_to_end, is_loopback
from convdoctor.wire.requests import Request
from convdoctor.wire.steps import Head, Opened

if TYPE_CHECKING:
    from convdoctor.wire.proxy.metrics import Metrics

CONNECTION_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)
"""One of these from `Forwarder.respond` means that the upstream hung up, and the client must see the same."""

_OWN_PAGES = "/_convdoctor/"
_NOT_FOR_PAGES = (
    "This request's Host or Origin is not this machine, so it may come from a web page. Use the address that "
    "convdoctor printed. To be reached by another name, start the proxy with --listen."
)


class Incoming(NamedTuple):
    method: str
    target: str
    """The path and the query, as they were written."""
    host: str
    headers: CIMultiDict[str]
    body: AsyncIterator[bytes] | None


class ResponseHead(NamedTuple):
    status: int
    reason: str | None
    headers: CIMultiDict[str]


Parts = AsyncGenerator[ResponseHead | bytes, None]
"""A response: its head, and then the chunks of its body."""


class Forwarder:
    def __init__(self, upstreams: Upstreams, healer: Healer, is_local: bool, metrics: Metrics | None) -> None:
        """`is_local` says that the proxy listens on loopback only."""
        self._upstreams = upstreams
        self._metrics = metrics
        self._healer = healer
        self._is_local = is_local
        self._workers = Workers()
        self._held_bodies = Budget(HELD_BODIES_BUDGET)

    def own_response(self, request: Incoming, is_draining: bool) -> Parts | None:
        """Return the response to a request that is not forwarded."""
        path = request.target.partition("?")[0]
        if path == f"{_OWN_PAGES}health":  # It tells nothing, so a probe may use any name for this machine.
            return own_page(503, b"draining\n") if is_draining else own_page(200, b"ok\n")
        if refusal := self._refusal(request):
            return refusal
        if path == f"{_OWN_PAGES}metrics" and self._metrics:
            return own_page(200, self._metrics.page(), self._metrics.content_type)
        if path.startswith(_OWN_PAGES):
            return own_error(404, f"Its own pages are {_OWN_PAGES}health and {_OWN_PAGES}metrics.")
        if self._upstreams.route(request.target) is None:
            names = ", ".join(f"/{name}" for name in self._upstreams.by_name)
            return own_error(404, f"The path must begin with the name of an upstream: {names}.")
        return None

    def route(self, request: Incoming) -> Route:
        route = self._upstreams.route(request.target)
        assert route is not None
        return route

    def _refusal(self, request: Incoming) -> Parts | None:
        # A page whose name has been rebound to this machine still sends that name.
        is_rebound = self._is_local and not is_loopback(re.sub(r":\d+$", "", request.host).strip("[]"))
        origin = request.headers.get("origin", "")
        # Some WebSocket libraries give the address that they connect to as their origin.
        is_own_origin = self._is_local and origin == f"http://{request.host}"
        has_page_origin = origin == "null" or (origin.startswith("http") and not is_own_origin)
        if is_rebound or has_page_origin or request.headers.get("sec-fetch-site", "none") != "none":
            return own_error(403, _NOT_FOR_PAGES)
        if not request.target.startswith("/"):
            return own_error(400, "This is not a forward proxy. Give its address as the base URL.")
        return None

    async def respond(self, request: Incoming) -> Parts:
        route = self.route(request)
        status = None
        try:
            async with aclosing(self._answered(request, route)) as parts:
                async for part in parts:
                    if status is None and isinstance(part, ResponseHead):
                        status = part.status
                        self._count(route, status)
                    yield part
        finally:
            if status is None:
                self._count(route, None)

    def _count(self, route: Route, status: int | None) -> None:
        if self._metrics:
            self._metrics.count_request(route.name, status)

    async def _answered(self, request: Incoming, route: Route) -> Parts:
        failure: Parts | None = None
        async with aclosing(self._forward(request, route)) as parts:
            try:
                first = await anext(parts)
            except ConvdoctorError as error:
                failure = own_error(403, str(error))
            except (aiohttp.ClientConnectorError, aiohttp.ClientResponseError, ValueError) as error:
                failure = unreachable(route, error)
            else:
                yield response_head(first) if isinstance(first, Head) else first
                async for part in parts:
                    yield response_head(part) if isinstance(part, Head) else part
        if failure:
            async for own_part in failure:
                yield own_part

    async def _forward(self, request: Incoming, route: Route) -> AsyncGenerator[Head | bytes, None]:
        destination = destination_of(request.method, route.url)
        length = request.headers.get("content-length", "")
        size = int(length) if length.isdecimal() else LARGE_BODY if request.body else 0
        # Other bodies are held only if they are small, so that they can be sent again on a new connection.
        limit = MAX_BODY_BYTES if destination or aws.is_signed(request.headers) else LARGE_BODY
        give_back = await self._held_bodies.take(size if size <= limit else 0)
        try:
            parts = await self._parts_for(request, route, destination, limit if size <= limit else 0)
            async with aclosing(parts):
                async for part in parts:
                    give_back()  # the response has begun, so the body is no longer needed
                    yield part
        finally:
            give_back()

    async def _parts_for(
        self, request: Incoming, route: Route, destination: Destination | None, limit: int
    ) -> AsyncGenerator[Head | bytes, None]:
        url = route.url
        headers = end_to_end(request.headers.items())
        body = await _read_up_to(request.body, limit) if request.body else b""
        if request.body and len(body) > limit:
            opened = await route.upstream.stream(request.method, url, headers, _joined(body, request.body))
            self._healer.report_if_rejected(request.method, url, opened.status, headers.items(), route.name)
            return passed_through(opened)
        is_signed = aws.is_signed(request.headers)
        if is_signed:
            _check_signature(request, body)
        ours = Request(destination, url, headers.items(), body, route.name) if destination else None

        async def send(data: bytes) -> Opened:
            own = headers.copy()
            if ours:
                own.update(ours.headers_for(data))
            elif request.body:
                own["content-length"] = str(len(data))
            signed = aws.signed_anew(request.method, url, own, data) if is_signed else own
            return await route.upstream.send(request.method, url, signed, data or None)

        if ours is None:
            opened = await send(body)
            self._healer.report_if_rejected(request.method, url, opened.status, headers.items(), route.name)
            return passed_through(opened)
        return drive_async(self._healer.exchange(ours), send, self._workers)


def unreachable(route: Route, error: Exception) -> Parts:
    """Respond that the upstream is unreachable, without the error's own text, which may quote a key."""
    return own_error(502, f"{route.upstream.url.origin()} gave no response ({type(error).__name__}).")


def _check_signature(request: Incoming, body: bytes) -> None:
    if not aws.is_our_signature(request.method, f"http://{request.host}{request.target}", request.headers, body):
        cause = "the request is signed with other AWS credentials than the proxy has"
        advice = "Give both the same ones (`aws configure export-credentials`), or use a Bedrock API key."
        raise UsageError("AWS signing", cause, advice, "Nothing was sent.")


async def _read_up_to(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """Read the whole body, or stop as soon as it is longer than the limit."""
    body = io.BytesIO()
    async for chunk in chunks:
        body.write(chunk)
        if body.tell() > limit:
            break
    return body.getvalue()


async def _joined(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for chunk in rest:
        yield chunk


async def passed_through(opened: Opened) -> AsyncGenerator[Head | bytes, None]:
    try:
        yield Head(opened)
        async for chunk in opened.chunks:
            yield chunk
    finally:
        await opened.close()


def response_head(head: Head) -> ResponseHead:
    headers = end_to_end(head.opened.headers, head.dropped_headers)
    headers.update(head.added_headers)
    return ResponseHead(head.opened.status, head.opened.response.reason, headers)


async def own_page(status: int, body: bytes, content_type: str = "text/plain") -> Parts:
    yield ResponseHead(status, None, CIMultiDict({"Content-Type": content_type, "Content-Length": str(len(body))}))
    yield body


def own_error(status: int, message: str) -> Parts:
    """Respond in the shape that the SDKs show to their users."""
    error = {"type": "proxy_error", "message": f"convdoctor: {message}"}
    body = json.dumps({"type": "error", "error": error, "message": error["message"]}).encode()
    return own_page(status, body, "application/json")
