"""Sending requests: retries, the budget, and nothing of a key in what comes back."""

from __future__ import annotations

import hashlib
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

from convdoctor.replaying import aws
from convdoctor.replaying.access import Access
from convdoctor.replaying.dialogue import Asking, OutOfRequests, Result, Tally
from convdoctor.replaying.endpoint import Endpoint
from convdoctor.replaying.replies import Obstacle, Reply, no_verdict, read_reply
from convdoctor.replaying.urls import without_values
from convdoctor.support.masking import redacted
from convdoctor.version import __version__

if TYPE_CHECKING:
    import httpx

Progress = Callable[[str], None]

PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each retry, where the server names no time."""
LONGEST_PAUSE = 90
_LARGEST_BODY = 64 << 20
_GRACE_SECONDS = 0.5
"""Lets a reply that did begin report its status and what came of its body."""


class Client:
    def __init__(self, access: Access, progress: Progress | None = None) -> None:
        self.access = access
        self.progress = progress or (lambda _: None)
        self.tally = Tally(access.max_requests, self.progress)
        self._verdicts: dict[bytes, Reply] = {}
        self._answering: dict[tuple[str, ...], str] = {}
        self._pools: dict[bool, httpx.Client] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self._pools.values():
            pool.close()

    def address_of(self, endpoint: Endpoint) -> str:
        return without_values(self._answering.get(endpoint.addresses, endpoint.addresses[0]))

    def drive(self, endpoint: Endpoint, asking: Asking[Result]) -> Result:
        """Send each probe, and return what the generator makes of the replies."""
        try:
            probe = next(asking)
            while True:
                try:
                    reply = self._send(endpoint, probe.body, probe.label, probe.reuse)
                except OutOfRequests as spent:
                    probe = asking.throw(spent)
                else:
                    probe = asking.send(reply)
        except StopIteration as done:
            return cast(Result, done.value)

    def _send(self, endpoint: Endpoint, body: bytes, label: str, reuse: bool) -> Reply:
        digest = hashlib.sha256(ascii(endpoint.addresses).encode() + body).digest()
        if reuse and digest in self._verdicts:
            return self._verdicts[digest]
        known = self._answering.get(endpoint.addresses)
        address, *others = [known] if known else endpoint.addresses
        reply = self._persist(endpoint, address, body, label)
        if others and _is_lost(reply) and not self.tally.is_spent:
            self.progress(f"trying {without_values(others[0])}")
            if not _is_lost(second := self._persist(endpoint, others[0], body, label)):
                address, reply = others[0], second
        self._answering[endpoint.addresses] = address
        if reply.outcome != "inconclusive":
            self._verdicts[digest] = reply
        return reply

    def _persist(self, endpoint: Endpoint, address: str, body: bytes, label: str) -> Reply:
        pauses = iter(PAUSES)
        while True:
            if self.tally.is_spent:
                raise OutOfRequests
            self.tally.requests += 1
            reply, asked = self._post_in_time(endpoint, address, body)
            reply = self.tally.judged(reply)
            status = f" ({reply.status})" if reply.status else ""
            self.progress(f"request {self.tally.requests}, {label}: {reply.reason or reply.outcome}{status}")
            pause = next(pauses, None)
            if not reply.passing or pause is None or self.tally.is_spent:
                return reply
            if asked is not None and asked > LONGEST_PAUSE:
                return replace(reply, reason=f"{reply.reason}, and it asks for a wait of {asked:,.0f} s")
            self.progress(f"asking again in {pause if asked is None else asked:.1f} s")
            time.sleep(pause if asked is None else asked)

    def _post_in_time(self, endpoint: Endpoint, address: str, body: bytes) -> tuple[Reply, float | None]:
        """Post on a thread, to get one deadline. httpx times each read, so a server that drips bytes would never time
        out.
        """
        done: Future[tuple[Reply, float | None]] = Future()

        def post() -> None:
            try:
                done.set_result(self._post(endpoint, address, body))
            except BaseException as error:
                done.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        try:
            return done.result(self.access.timeout + _GRACE_SECONDS)
        except TimeoutError:
            return no_verdict(
                None, "", f"no reply came within {self.access.timeout:g} s", passing=True, obstacle="timeout"
            ), None

    def _post(self, endpoint: Endpoint, address: str, body: bytes) -> tuple[Reply, float | None]:
        """Return the reply, and the seconds that the server asks us to wait."""
        import httpx

        status = None
        received = bytearray()
        asked = None
        failure = ""
        passing = True
        final = False
        deadline = time.monotonic() + self.access.timeout
        headers, secrets = endpoint.headers, endpoint.secrets
        if endpoint.aws_region:
            headers = aws.signed("POST", address, headers, body, "bedrock", endpoint.aws_region)
            secrets = (*secrets, headers.get("X-Amz-Security-Token", ""))
        obstacle: Obstacle | None = None
        try:
            with self._pool(endpoint.local).stream("POST", address, content=body, headers=headers) as response:
                status, asked = response.status_code, _retry_after(response.headers)
                final = response.headers.get("x-should-retry") == "false"
                for chunk in response.iter_bytes():
                    received += chunk
                    if time.monotonic() > deadline or len(received) > _LARGEST_BODY:
                        failure = "the reply did not end in time"
                        break
        except httpx.TimeoutException:
            failure, obstacle = f"no reply came within {self.access.timeout:g} s", "timeout"
        except httpx.ConnectError as error:
            failure, passing = f"the server cannot be reached ({error})", "SSL" not in str(error)
            obstacle = "unreachable"
        except httpx.HTTPError as error:
            failure = f"the connection was cut ({error or type(error).__name__})"
        except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:  # also a proxy or certificate setting
            failure, passing = f"the request could not be made ({error})", False
        text = redacted(received.decode("utf-8", "backslashreplace"), secrets)
        if failure or status is None:
            return no_verdict(status, text, redacted(failure, secrets), passing, obstacle), asked
        if asked is None and (delay := re.search(r'"retryDelay": ?"(\d+(\.\d+)?)s"', text)):  # Gemini's way
            asked = float(delay[1])
        reply = read_reply(status, text)
        return replace(reply, passing=False) if final else reply, asked

    def _pool(self, local: bool) -> httpx.Client:
        import httpx

        if local not in self._pools:
            self._pools[local] = httpx.Client(
                timeout=self.access.timeout,
                follow_redirects=False,
                headers={"user-agent": f"convdoctor/{__version__}"},
                # Given a transport, httpx ignores the proxy variables, which would carry local traffic away.
                transport=httpx.HTTPTransport() if local else None,
            )
        return self._pools[local]


def _is_lost(reply: Reply) -> bool:
    return reply.outcome == "inconclusive" and reply.status in (404, 405)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
