"""Traces: Langfuse's and LangSmith's exports, and OpenTelemetry spans in OTLP JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from convdoctor.formats.captured.host import CaptureHost
from convdoctor.hostkit.host import Sample
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.hosts.trace.layout import CONTAINERS, MARKS
from convdoctor.options import Options
from convdoctor.stores.source import Source

if TYPE_CHECKING:
    from convdoctor.formats.captured.requests import CapturedRequest

_GENERATION = rb'\s*"(?:GENERATION|generation-create)"'
_ANY_MARK = rb'"(?:%s)"\s*:|"type"\s*:%s' % ("|".join(sorted(MARKS)).encode(), _GENERATION)


class Trace(CaptureHost):
    name = "trace"
    if_empty = "Switch on the tracer's capture of message content, and export the calls to models with their input."
    if_cut = "Raise the tracer's limits, such as OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, and trace the call again"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        return cls(sample.path, options) if options.host == cls.name or _is_trace(sample.head) else None

    def requests(self, source: Source) -> Iterator[CapturedRequest]:
        from convdoctor.hosts.trace.requests import requests_in

        return requests_in(source, self.options)


def _is_trace(head: bytes) -> bool:
    """A mark counts only where an export has it, since a conversation may quote one in a tool's arguments."""
    if not re.search(_ANY_MARK, head):
        return False
    is_generation = re.compile(_GENERATION).match
    return any(
        (key in MARKS or (key == "type" and is_generation(head, end))) and CONTAINERS.issuperset(outer)
        for (*outer, key), end in opening_keys(head)
    )
