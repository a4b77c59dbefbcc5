"""Traces: Langfuse's and LangSmith's exports, and OpenTelemetry spans in OTLP JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Self

from convdoctor.errors import UnreadableStore
from convdoctor.formats.captured import CapturedRequest, CaptureHost
from convdoctor.hostkit.host import Sample
from convdoctor.hostkit.json_log import read_document, read_lines
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.hostkit.recorded import Failure, rejection_among
from convdoctor.hosts.trace.calls import Call, langfuse_call, langsmith_call
from convdoctor.hosts.trace.histories import Unreadable, conversation_of, history_of
from convdoctor.hosts.trace.spans import span_call
from convdoctor.model.records import JsonPath, Record, dig
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.stores.source import Source
from convdoctor.syntax.jsontext import try_loads

_CONTAINERS = frozenset(
    {"trace", "traces", "observations", "data", "batch", "body"}  # Langfuse
    | {"runs", "child_runs", "post", "patch"}  # LangSmith
    | {"resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "spans"}  # OTLP
)
"""The keys under which an export keeps its calls."""
_MARKS = frozenset(
    {"parentObservationId", "parent_observation_id", "completionStartTime", "completion_start_time"}
    | {"run_type", "dotted_order", "child_run_ids"}
    | {"resourceSpans", "resource_spans", "scopeSpans", "scope_spans"}
)
"""The keys by which an export is recognised."""
_GENERATION = rb'\s*"(?:GENERATION|generation-create)"'
_ANY_MARK = rb'"(?:%s)"\s*:|"type"\s*:%s' % ("|".join(sorted(_MARKS)).encode(), _GENERATION)
_ADVICE = "Correct it there, or export it again."
_REJECTED = r"\b4(00|04|13|22)\b|bad.?request|invalid.?(request|argument)|validation.?exception"


class Trace(CaptureHost):
    name = "trace"
    if_empty = "Switch on the tracer's capture of message content, and export the calls to models with their input."
    if_cut = "Raise the tracer's limits, such as OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, and trace the call again"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        return cls(sample.path, options) if options.host == cls.name or _is_trace(sample.head) else None

    def requests(self, source: Source) -> Iterator[CapturedRequest]:
        return _requests_in(source, self.options)


def _is_trace(head: bytes) -> bool:
    """Look for a mark at the depth where an export has it. A conversation may quote one in a tool's arguments."""
    if not re.search(_ANY_MARK, head):
        return False
    is_generation = re.compile(_GENERATION).match
    return any(
        (key in _MARKS or (key == "type" and is_generation(head, end))) and _CONTAINERS.issuperset(outer)
        for (*outer, key), end in opening_keys(head)
    )


def _requests_in(source: Source, options: Options) -> Iterator[CapturedRequest]:
    """Yield the requests by start time. Exports are often newest first, and a span is written when it ends."""
    calls = [call for record in _records(source) for call in _calls_in(record)]
    calls.sort(key=lambda call: time.timestamp() if (time := moment(call.time)) else 0)
    for call in calls:
        request = CapturedRequest(None, call.input, "accepted" if call.answered else "unknown", time=call.time)
        if call.error and rejection_among([Failure(call.error, None, Record(None))]):
            request.error, request.error_place = call.error, call.error_place
            request.outcome = "rejected" if re.search(_REJECTED, call.error, re.IGNORECASE) else "unknown"
        try:
            if not (history := history_of(call)):
                continue
            request.conversation, request.lossy = conversation_of(call, *history, options)
        except Unreadable:
            pass
        yield request


def _records(source: Source) -> Iterator[Record]:
    """Yield the one document, or one for each line, as a collector's file exporter writes them."""
    lines = (line for _, line in source.lines() if line.strip())
    first = next(lines, b"")
    if next(lines, None) is None or try_loads(first) is None:
        yield read_document(source, _ADVICE)
        return
    for record, damage in read_lines(source):
        if damage:
            raise UnreadableStore(f"{source.name}:{record.locate().line}", f"the line {damage.problem}", _ADVICE)
        yield record


def _calls_in(record: Record) -> Iterator[Call]:
    pending: list[JsonPath] = [()]
    while pending:
        path = pending.pop()
        value = dig(record.value, path)
        if isinstance(value, list):
            pending += [(*path, index) for index in reversed(range(len(value)))]
        elif isinstance(value, dict):
            pending += [(*path, key) for key in reversed(value) if key in _CONTAINERS]
            if value.get("type") == "GENERATION":
                yield langfuse_call(record, path)
            elif value.get("type") == "generation-create" and isinstance(value.get("body"), dict):
                yield langfuse_call(record, (*path, "body"))
            elif value.get("run_type") == "llm":
                yield langsmith_call(record, path)
            elif path[-2:-1] == ("spans",) and (call := span_call(record, path)):
                yield call
