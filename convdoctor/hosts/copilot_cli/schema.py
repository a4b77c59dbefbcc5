"""The schema that Copilot CLI's loader checks. One event that violates it stops the whole session from loading."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)")

# The layout of `data` for each type of event. A key that ends in "?" may be null or absent.
EVENT_LAYOUTS: dict[str, dict[str, Json]] = {
    "session.start": {"sessionId": str, "version": int, "producer": str, "copilotVersion": str, "startTime": str},
    "session.resume": {"resumeTime": str, "eventCount": int},
    "session.error": {"errorType": str, "message": str},
    "session.model_change": {"newModel": str},
    "session.compaction_complete": {"success": bool, "summaryContent?": str},
    "session.binary_asset": {"assetId": str, "mimeType": str, "byteLength": int, "data": str},
    "system.message": {"content": str},
    "system.notification": {"content": str},
    "user.message": {"content": str, "transformedContent?": str, "attachments?": [{}]},
    "assistant.turn_start": {"turnId": str},
    "assistant.turn_end": {"turnId": str},
    "assistant.message": {
        "messageId": str,
        "content": str,
        "model?": str,
        "toolRequests?": [{"toolCallId": str, "name": str}],
    },
    "tool.execution_start": {"toolCallId": str, "toolName": str},
    "tool.execution_complete": {
        "toolCallId": str,
        "success": bool,
        "result?": {"content": str},
        "error?": {"message": str},
    },
}
_TYPE_NAMES = {str: "text", int: "a number", bool: "true or false", dict: "an object", list: "a list"}


class Violation(NamedTuple):
    path: JsonPath
    expected: str
    mended: Json
    """A valid value that keeps the stored content, or None if there is no such value."""


def new_id(*seed: object) -> str:
    return str(uuid5(NAMESPACE_OID, ascii(seed)))


def is_uuid(value: Json) -> bool:
    return type(value) is str and _UUID.fullmatch(value) is not None


def is_time(value: Json) -> bool:
    return type(value) is str and _TIME.fullmatch(value) is not None


def violations(event: dict[str, Json], parent: str | None, time: str) -> Iterator[Violation]:
    """Check an event whose type is in `EVENT_LAYOUTS`. `parent` and `time` come from the previous event."""
    if not is_uuid(event.get("id")):
        yield Violation(("id",), "a UUID", new_id(parent, event.get("id"), event["type"], event.get("timestamp")))
    if event.get("parentId", "") is not None and not is_uuid(event.get("parentId")):
        yield Violation(("parentId",), "a UUID or null", parent)
    if not is_time(event.get("timestamp")):
        yield Violation(("timestamp",), "a time with its zone", time)
    for violation in _layout_violations(event.get("data"), EVENT_LAYOUTS[event["type"]], ("data",)):
        known = {
            "startTime": time,
            "resumeTime": time,
            "version": 1,
            "messageId": new_id(event.get("id")),
            "success": not dig(event, ("data", "error")),
        }
        yield violation._replace(mended=known.get(str(violation.path[-1]), violation.mended))


def _layout_violations(value: Json, layout: Json, path: JsonPath) -> Iterator[Violation]:
    kind: Json = layout if isinstance(layout, type) else type(layout)
    if value.__class__ is not kind:
        yield Violation(path, _TYPE_NAMES[kind], _converted(value, layout))
    elif kind is list:
        for index, item in enumerate(value):
            yield from _layout_violations(item, layout[0], (*path, index))
    elif kind is dict:
        for name, inner in layout.items():
            key = name.removesuffix("?")
            is_required = key == name
            if is_required or value.get(key) is not None:
                yield from _layout_violations(value.get(key), inner, (*path, key))


def _converted(value: Json, layout: Json) -> Json:
    """Convert a value to the layout. Return None if a list or an object in that layout cannot hold its content."""
    if layout is str:
        return "" if value is None else to_text(value)
    if isinstance(layout, list):
        return [value] if isinstance(value, dict) else None
    if isinstance(layout, dict):
        return _as_object(value, layout)
    if layout is int and isinstance(value, str) and value.isdecimal():
        return int(value)
    return layout()


def _as_object(value: Json, layout: dict[str, Json]) -> Json:
    """Put the value, as text, under the layout's only key."""
    if value is None or len(layout) != 1:
        return None
    return dict.fromkeys(layout, value if isinstance(value, str) else to_text(value))
