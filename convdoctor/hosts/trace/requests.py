"""The calls to models in an export, in the order in which they were made."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.errors import UnreadableStore
from convdoctor.formats.captured.requests import CapturedRequest
from convdoctor.hostkit.json_log import read_document, read_lines
from convdoctor.hostkit.recorded import rejection_among
from convdoctor.hosts.trace.calls import Call, langfuse_call, langsmith_call
from convdoctor.hosts.trace.histories import Unreadable, conversation_of, history_of
from convdoctor.hosts.trace.layout import CONTAINERS
from convdoctor.hosts.trace.spans import span_call
from convdoctor.model.records import JsonPath, Record, dig
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.stores.source import Source
from convdoctor.syntax.jsontext import try_loads

_ADVICE = "Mend it there, or export it again."
_REJECTED = r"\b4(00|04|13|22)\b|bad.?request|invalid.?(request|argument)|validation.?exception"


def requests_in(source: Source, options: Options) -> Iterator[CapturedRequest]:
    """Exports are often newest first, and a span is written when it ends."""
    calls = [call for record in _records(source) for call in _calls_in(record)]
    calls.sort(key=lambda call: time.timestamp() if (time := moment(call.time)) else 0)
    for call in calls:
        request = CapturedRequest(None, call.input, "accepted" if call.answered else "unknown", time=call.time)
        if call.error and rejection_among([(call.error, None, Record(None))]):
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
    """One document, or one on each line, as a collector's file exporter writes them."""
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
        value = dig(record.value, path := pending.pop())
        if isinstance(value, list):
            pending += [(*path, index) for index in reversed(range(len(value)))]
        elif isinstance(value, dict):
            pending += [(*path, key) for key in reversed(value) if key in CONTAINERS]
            if value.get("type") == "GENERATION":
                yield langfuse_call(record, path)
            elif value.get("type") == "generation-create" and isinstance(value.get("body"), dict):
                yield langfuse_call(record, (*path, "body"))
            elif value.get("run_type") == "llm":
                yield langsmith_call(record, path)
            elif path[-2:-1] == ("spans",) and (call := span_call(record, path)):
                yield call
