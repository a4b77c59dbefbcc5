"""The events for a rejected request that the healer could not read."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from convdoctor.dialects.destinations import destination_of
from convdoctor.wire.events import CureEvent

_REJECTIONS = (400, 413, 422, 500)
"""The statuses that can mean a bad history. Local servers answer 500 when their chat template refuses one."""
_ENDPOINT_NAME = re.compile(r"(/[a-z_]{1,20}|:[a-z]{1,12}(?:[A-Z][a-z]{2,12}){0,3})/?$")
"""The end of a path, if it is a plain word. The rest is never shown, because a gateway's path may hold a key."""


def unread_body_event(status: int | None) -> CureEvent:
    return _event(status, "it finds no list of messages in the request's body")


def unread_route_event(method: str, url: str, status: int) -> CureEvent | None:
    """Return the event for the answer to a request that was passed on unread, if that answer may be a rejection."""
    if status not in _REJECTIONS or method != "POST":
        return None
    if destination_of(method, url):
        return _event(status, "the request is too large to heal, or has an AWS signature that cannot be renewed")
    name = _ENDPOINT_NAME.search(urlsplit(url).path)
    route = f"the route that ends in {name[1]}" if name else "that route"
    return _event(status, f"it cannot read requests on {route}")


def _event(status: int | None, reason: str) -> CureEvent:
    return CureEvent("uncured", None, None, None, status, reason=reason)
