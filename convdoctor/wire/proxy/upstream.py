"""The connections to the provider."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace
from typing import Any, Self
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from multidict import CIMultiDict
from yarl import URL

from convdoctor.errors import UsageError
from convdoctor.wire.steps import Opened

LONGEST_HEADER = 1 << 16

_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
     "transfer-encoding", "upgrade", "host", "expect", "http2-settings"}
)  # fmt: skip
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE")
_KEEP_ALIVE_SECONDS = 60
"""A model can think in silence for longer than a NAT keeps an idle connection."""
_WRITE_SIZE = 1 << 18


class Upstream(AsyncExitStack):
    def __init__(self, address: str) -> None:
        super().__init__()
        self.url = _checked(address)

    async def __aenter__(self) -> Self:
        self._trust: ssl.SSLContext | bool = _trust() if self.url.scheme == "https" else True
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        self._pooled = await self.enter_async_context(self.new_session(trace_configs=[tracing]))
        self._fresh = await self.enter_async_context(self.new_session(force_close=True))
        return self

    def new_session(self, force_close: bool = False, **more: Any) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(limit=0, ssl=self._trust, force_close=force_close, socket_factory=_new_socket)
        # No environment is trusted, since that would also add the passwords of ~/.netrc.
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            proxy=_outer_proxy(self.url),
            max_field_size=LONGEST_HEADER,
            **more,
        )

    def url_for(self, target: str) -> str:
        """Append a request's path and query to the upstream's own."""
        path, mark, query = target.partition("?")
        queries = "&".join(filter(None, [self.url.raw_query_string, query]))
        base = str(self.url.with_query(None)).rstrip("/")
        return f"{base}{path}{'?' if mark or queries else ''}{queries}"

    async def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> Opened:
        """A server may close an idle connection just as it is reused. The request then goes out on a new one."""
        connection = SimpleNamespace(was_reused=False)
        try:
            return await _request(self._pooled, method, url, headers, _in_pieces(body), trace_request_ctx=connection)
        except (aiohttp.ClientConnectionError, ConnectionError) as error:
            had_reply = isinstance(error, aiohttp.ServerDisconnectedError) and not isinstance(error.message, str)
            if had_reply or not connection.was_reused:
                raise
        return await _request(self._fresh, method, url, headers, _in_pieces(body))

    async def stream(self, method: str, url: str, headers: Mapping[str, str], body: AsyncIterator[bytes]) -> Opened:
        """Send a body that is not held in memory. It cannot be sent twice, so it gets a new connection."""
        return await _request(self._fresh, method, url, headers, body)


async def _request(
    session: aiohttp.ClientSession, method: str, url: str, headers: Mapping[str, str], body: object, **more: Any
) -> Opened:
    response = await session.request(
        method, URL(url, encoded=True), headers=headers, data=body, allow_redirects=False, **more
    )
    return opened_from(response)


def opened_from(response: aiohttp.ClientResponse) -> Opened:
    async def close() -> None:
        response.release()  # drops the connection unless the body has been read to its end

    return Opened(response.status, list(response.headers.items()), response.content.iter_any(), close, response)


def _in_pieces(body: bytes | None) -> bytes | AsyncIterator[bytes] | None:
    """Yield a body in pieces.

    One large write would be copied into the socket's buffer, and stay there with the response.
    """

    async def pieces(whole: bytes) -> AsyncIterator[bytes]:
        for start in range(0, len(whole), _WRITE_SIZE):
            yield whole[start : start + _WRITE_SIZE]

    return pieces(body) if body and len(body) > 8 * _WRITE_SIZE else body


async def _note_reuse(session: object, context: SimpleNamespace, params: object) -> None:
    context.trace_request_ctx.was_reused = True


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # macOS calls the first by the second name
        if hasattr(socket, name):
            with suppress(OSError):
                new.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE_SECONDS)
    return new


def end_to_end(headers: Iterable[tuple[str, str]], dropped: Iterable[str] = ()) -> CIMultiDict[str]:
    """Keep the headers that a proxy passes on, and not those that describe one connection."""
    given = CIMultiDict(headers)
    named = (name.strip().lower() for value in given.getall("connection", ()) for name in value.split(","))
    left_out = _OF_ONE_HOP.union(named, dropped)
    return CIMultiDict(
        (name, value) for name, value in given.items() if name.lower() not in left_out and name[0] != ":"
    )


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _checked(address: str) -> URL:
    with suppress(ValueError):
        if (url := URL(address)).scheme in ("http", "https") and url.host and not url.user:
            return url.with_fragment(None)
    advice = "Give the provider's address with no user or password, such as https://api.anthropic.com."
    raise UsageError("--upstream", "is no http:// or https:// address", advice, "Nothing was sent.")


def _outer_proxy(upstream: URL) -> str | None:
    """Return the proxy that the usual variables name.

    Local traffic goes direct, since that proxy could not reach it.
    """
    if is_loopback(upstream.host or "") or proxy_bypass(upstream.host_port_subcomponent or ""):
        return None
    address = getproxies().get(upstream.scheme) or getproxies().get("all")
    if address and not re.match("https?://", address if "://" in address else (address := f"http://{address}")):
        raise UsageError("The proxy variables", "name a SOCKS proxy, which is not supported", "Name an HTTP proxy.")
    return address


def _trust() -> ssl.SSLContext:
    """Trust the system's authorities, and those that the agent's own runtime would have been told of."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    for variable in (variable for variable in _CA_FILES if os.environ.get(variable)):
        try:
            context.load_verify_locations(os.environ[variable])
        except OSError as error:
            raise UsageError(
                variable, f"does not name a file of certificates ({error})", "Correct or unset it."
            ) from None
    return context
