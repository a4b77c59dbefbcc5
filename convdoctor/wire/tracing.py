"""What ties an event to its request. A client can put anything into a header or an id, so only plain ones are kept."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from convdoctor.support.masking import masked
from convdoctor.wire.events import CureEvent

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_PLAIN_ID = re.compile(r"[\w.:/|=+;-]{1,200}", re.ASCII)
_REQUEST_ID_HEADERS = (
    "x-request-id", "request-id", "x-client-request-id", "x-correlation-id", "amz-sdk-invocation-id",
)  # fmt: skip
_MOST_CALL_IDS = 20


class Origin(NamedTuple):
    """Where a request comes from, and which of the proxy's upstreams it is for."""

    upstream: str | None = None
    traceparent: str | None = None
    request_id: str | None = None

    @classmethod
    def of(cls, headers: Iterable[tuple[str, str]], upstream: str | None = None) -> Origin:
        by_name = {name.lower(): value for name, value in headers}
        traceparent = _TRACEPARENT.match(by_name.get("traceparent", ""))
        ids = (by_name.get(name, "") for name in _REQUEST_ID_HEADERS)
        return cls(upstream, traceparent and traceparent[0], next(filter(_is_plain, ids), None))

    def mark(self, event: CureEvent) -> CureEvent:
        return replace(event, upstream=self.upstream, traceparent=self.traceparent, request_id=self.request_id)


def _is_plain(request_id: str) -> bool:
    return bool(_PLAIN_ID.fullmatch(request_id)) and masked(request_id) == request_id


def plain_ids(ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(_PLAIN_ID.fullmatch, dict.fromkeys(ids)))[:_MOST_CALL_IDS]
