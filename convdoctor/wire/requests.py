"""A client's request as the healer sees it, and the requests that are sent for it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from convdoctor.dialects.destinations import Destination
from convdoctor.wire.bodies import Body, encoded_request, packed, unpacked, with_encoded_request, with_input_as_list
from convdoctor.wire.tracing import Origin
from convdoctor.wire.versions import Version

_CREDENTIAL_NAME = re.compile(r"auth|key$|token$|secret|^cookie$|organization|project|account|tenant|workspace")
_IDEMPOTENCY_KEYS = ("idempotency-key", "x-idempotency-key")
_AWS_ACCESS_KEY = re.compile(r"AWS4-\S+ Credential=([^/]+)")
_READABLE_ENCODINGS = ("gzip", "zstd", "identity")
_USUAL_COMPRESSION_RATIO = 10


class Caller(NamedTuple):
    """Who sends a request, and where to."""

    upstream: str
    credential: str
    """A hash of the credential, so that no key is kept."""


class Scope(NamedTuple):
    """What a remembered cure is limited to. Another key or model may get another verdict on the same history."""

    caller: Caller
    model: str | None


class Request:
    def __init__(
        self,
        destination: Destination,
        url: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        upstream: str | None = None,
    ) -> None:
        self.destination = destination
        self._upstream = upstream
        self.body = body
        self._url = url
        self._headers = {name.lower(): value for name, value in headers}
        self.encoding = self._headers.get("content-encoding", "").lower()
        self._holds_encoded_request = False

    @property
    def size(self) -> int:
        """The size of the body, or for a compressed one an estimate of its content."""
        return len(self.body) * (_USUAL_COMPRESSION_RATIO if self.encoding else 1)

    @cached_property
    def origin(self) -> Origin:
        return Origin.of(self._headers.items(), self._upstream)

    @cached_property
    def caller(self) -> Caller:
        fields = [*self._headers.items(), *parse_qsl(urlsplit(self._url).query)]
        credentials = []
        for name, value in fields:
            if _CREDENTIAL_NAME.search(name.lower()) and name not in _IDEMPOTENCY_KEYS:
                # An AWS signature differs for every request, but its access key does not.
                access_key = _AWS_ACCESS_KEY.match(value)
                credentials.append((name, access_key[1] if access_key else value))
        digest = hashlib.sha256(ascii(sorted(credentials)).encode()).hexdigest()
        # A token count may refuse what the model takes, so its cures are kept apart.
        purpose = "count " if self.destination.counts_tokens else ""
        return Caller(f"{purpose}{self.destination.dialect} {self.destination.upstream}", digest)

    def read(self) -> Body | None:
        """Read the body, or return None if it holds no history or is past a limit."""
        try:
            raw = unpacked(self.body, self.encoding)
            if self.destination.dialect == "responses":
                raw = with_input_as_list(raw)
            inner = encoded_request(raw) if self.destination.counts_tokens else None
            self._holds_encoded_request = inner is not None
            return Body.sent_to(self.destination, inner or raw)
        except ValueError:
            return None

    @property
    def is_packed(self) -> bool:
        """Whether what `read` returned differs from the bytes that were sent."""
        return bool(self.encoding) or self._holds_encoded_request

    def packed(self, raw: bytes) -> bytes:
        """Wrap and compress a changed body as the client did its own."""
        if self._holds_encoded_request:
            raw = with_encoded_request(unpacked(self.body, self.encoding), raw)
        return packed(raw, self.encoding) if self.encoding else raw

    def scope(self, body: Body) -> Scope:
        return Scope(self.caller, self.destination.model or body.model)

    def headers_for(self, body: bytes) -> dict[str, str]:
        """Return the headers that differ from the client's when this body is sent."""
        headers = {"content-length": str(len(body))}
        if accepted := self._headers.get("accept-encoding"):
            headers["accept-encoding"] = _readable_encodings(accepted)
        for name in _IDEMPOTENCY_KEYS:
            # The same key with another body is an error, and with no key a client's retry is billed again.
            if name in self._headers and body is not self.body:
                digest = hashlib.sha256(ascii(self._headers[name]).encode())
                digest.update(body)
                headers[name] = f"convdoctor-{digest.hexdigest()[:32]}"
        return headers


def _readable_encodings(accepted: str) -> str:
    """Narrow the client's `Accept-Encoding` to the encodings in which an error can be read."""
    kept = [item.strip() for item in accepted.split(",") if item.partition(";")[0].strip() in _READABLE_ENCODINGS]
    return ", ".join(kept) or "identity"


@dataclass(frozen=True)
class Outgoing:
    """One request to the provider."""

    body: bytes
    """The body as it is sent, which is compressed if the client's was."""
    version: Version | None = None
    """The cure that the body holds, if any."""
    is_probe: bool = False
    """It is part of a search, so its response is of no use to the client."""
