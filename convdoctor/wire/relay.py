"""What the client sees of the responses to one request.

A 200 may still turn into a rejection, so its headers and preamble are held until the first output. A client must not
time out meanwhile, so after `HOLD_SECONDS` they are passed on. A cure is still possible after that: the retry's
output then continues the response that the client already has. The exceptions are OpenAI's Responses and Gemini's
Interactions, whose opening event gives an id that the rest of the stream must keep.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from convdoctor.dialects.answers import Event
from convdoctor.model.records import dig
from convdoctor.wire.requests import Outgoing
from convdoctor.wire.responses import Response
from convdoctor.wire.steps import TIMED_OUT, Close, Emit, Head, Opened, Read, Send, Steps
from convdoctor.wire.versions import HEALED_HEADER

HOLD_SECONDS = 1.9
"""We promise to hold a response for at most two seconds, and a timer fires a little late."""


class Ending(NamedTuple):
    """All that is left to pass on to the client, in this order."""

    parts: list[Head | bytes]
    rest: Opened | None
    decode: Callable[[bytes], bytes] | None
    """To be applied to the chunks of `rest`."""
    failure: Exception | None


class Relay:
    def __init__(self) -> None:
        self._released: Response | None = None
        """The response whose headers the client has been sent already."""
        self._opened_by: Response | None = None
        """The response whose opening events the client has been sent. A second set would break its parser."""
        self._events_passed: dict[Response, int] = {}

    def ask(self, outgoing: Outgoing) -> Steps[Response]:
        """Send one request, and read its response up to the verdict."""
        response = Response((yield Send(outgoing.body)), outgoing.version)
        if response.status == 200 and not outgoing.is_probe:
            yield from self._read_in_time(response)
        while response.wants_more:
            yield from _read(response, None)
        if outgoing.is_probe or response.is_at_end:
            yield Close(response.opened)
        return response

    def _read_in_time(self, response: Response) -> Steps[None]:
        """Read up to the verdict, and hold nothing back from the client for longer than `HOLD_SECONDS`."""
        release_at = time.monotonic() + HOLD_SECONDS
        give_up_at: float | None = None
        while response.wants_more:
            position = response.reader.position
            deadline = give_up_at if self._released else release_at
            yield from _read(response, None if deadline is None else max(deadline - time.monotonic(), 0))
            if not response.wants_more:
                return
            now = time.monotonic()
            if not response.has_partial_event:
                give_up_at = None
            elif give_up_at is None or response.reader.position > position:
                give_up_at = now + HOLD_SECONDS
            if not self._released and now >= release_at:
                self._released = response
                # The rest may come from another response, with another length and compression.
                yield Emit(Head(response.opened, ("content-length", "content-encoding"), _healed_headers(response)))
            if self._released and (preamble := self._new_preamble(response)):
                yield Emit(preamble)
            if give_up_at is not None and now >= give_up_at:
                response.give_up()

    def _new_preamble(self, response: Response) -> bytes:
        """Collect the keep-alives and opening events of this response that the client is still to get."""
        events, pieces = response.reader.events, []
        index = self._events_passed.get(response, 0)
        while index < len(events) and events[index].kind in ("keep-alive", "opening"):
            if events[index].kind == "opening" and self._opened_by is None:
                self._opened_by = response
            if events[index].kind == "keep-alive" or self._opened_by is response:
                pieces.append(response.reader.body[events[index - 1].end if index else 0 : events[index].end])
            index += 1
        self._events_passed[response] = index
        return b"".join(pieces)

    def can_deliver(self, response: Response) -> bool:
        """Tell whether this response can follow what the client has been sent already."""
        if self._released in (None, response):
            return True
        opened_by = self._opened_by
        if opened_by and opened_by is not response and any(map(_names_a_response, opened_by.reader.events)):
            return False
        return response.status == 200 and response.decode is not None

    def ending(self, response: Response) -> Ending:
        """Work out how the response that the healer has chosen reaches the client."""
        if self._released is None:
            head = Head(response.opened, added_headers=_healed_headers(response))
            return _ending(response, [head, b"".join(response.chunks)], None)
        if not self.can_deliver(response):
            response = self._opened_by or self._released  # its own rejection has to follow
        parts: list[Head | bytes] = [self._new_preamble(response)]
        if response is not self._released and response.version and response.reader.framing == "events":
            parts.append(f": {HEALED_HEADER}: {response.version.header}\n\n".encode())
        passed = self._events_passed[response]
        parts.append(bytes(response.reader.body[response.reader.events[passed - 1].end if passed else 0 :]))
        return _ending(response, parts, response.decode)


def _names_a_response(event: Event) -> bool:
    return event.kind == "opening" and any(dig(event.value, (key, "id")) for key in ("response", "interaction"))


def _read(response: Response, seconds: float | None) -> Steps[None]:
    try:
        chunk = yield Read(response.opened, seconds)
    except Exception as error:
        response.give_up(error)
    else:
        if chunk is not TIMED_OUT:
            response.feed(chunk)


def _healed_headers(response: Response) -> list[tuple[str, str]]:
    return [(HEALED_HEADER, response.version.header)] if response.version and response.version.faults else []


def _ending(response: Response, parts: list[Head | bytes], decode: Callable[[bytes], bytes] | None) -> Ending:
    has_more = not response.is_at_end and response.failure is None
    return Ending([part for part in parts if part], response.opened if has_more else None, decode, response.failure)
