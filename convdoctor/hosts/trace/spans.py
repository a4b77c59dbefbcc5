"""One traced call to a model, as an OpenTelemetry span in OTLP JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.formats.captured import Place
from convdoctor.hosts.trace.calls import Call
from convdoctor.model.records import Json, JsonPath, Location, Record, dig
from convdoctor.syntax.jsontext import try_loads

_OPERATIONS = (None, "chat", "generate_content", "text_completion")
"""An agent's or a tool's span may have messages too, but no provider was sent them in that form."""
_HISTORY_KEYS = ("gen_ai.input.messages", "gen_ai.prompt")
_FIRST_MESSAGE_PATHS: tuple[JsonPath, ...] = (("messages", 0), ("messages", 0, 0), ("input", 0), ("contents", 0))
_FLAT_INPUT = "llm.input_messages."
_FLAT_KEY = re.compile(
    r"(?:gen_ai\.prompt|llm\.input_messages)\.(\d{1,6})\.(?:message\.)?"
    r"(?:tool_calls\.(\d{1,6})\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)|(role|content|tool_call_id))"
)
_ANSWER_KEYS = (
    "gen_ai.output.messages", "gen_ai.completion", "gen_ai.response.id", "gen_ai.response.finish_reasons",
    "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.output_messages", "output.value",
)  # fmt: skip
_FAILED = (2, "STATUS_CODE_ERROR")
_DEEPEST = 100


class AttributeRecord(Record):
    """Messages that were put together from attributes. Each is located at the one that it came from."""

    def __init__(self, value: Json, outer: Record, paths: Sequence[JsonPath]) -> None:
        super().__init__(value)
        self._outer, self._paths = outer, paths

    def locate(self, path: JsonPath = ()) -> Location:
        return self._outer.locate(self._paths[int(path[0]) if path else 0])


class _Attributes:
    """The attributes of a span and of its events. The span's own take precedence."""

    def __init__(self, record: Record, span: JsonPath) -> None:
        self._record = record
        self.places: dict[str, JsonPath] = {}
        events = dig(record.value, (*span, "events"))
        if isinstance(events, list):
            for index in range(len(events)):
                self.places |= _attribute_places(record, (*span, "events", index))
        self.places |= _attribute_places(record, span)
        has_flat_input = any(key.startswith(_FLAT_INPUT) for key in self.places)
        self.is_openinference = has_flat_input or self.get("openinference.span.kind") == "LLM"

    def get(self, key: str) -> Json:
        return _plain(dig(self._record.value, self.places[key])) if key in self.places else None

    def first(self, *keys: str) -> Json:
        return next(filter(None, map(self.get, keys)), None)


def span_call(record: Record, path: JsonPath) -> Call | None:
    """Read a span. Return None if it is not a call to a model, or has none of the call's messages."""
    span = dig(record.value, path)
    attributes = _Attributes(record, path)
    if attributes.get("gen_ai.operation.name") not in _OPERATIONS:
        return None
    request_text = attributes.get("input.value") if attributes.is_openinference else None
    request = try_loads(request_text)
    history = _best_history(record, path, attributes, request)
    if not history:
        return None
    failed = dig(span, ("status", "code")) in _FAILED or "error.type" in attributes.places
    error = dig(span, ("status", "message")) or attributes.first("exception.message", "error.type")
    previous_response = attributes.first("gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id")
    return Call(
        history,
        _start_time(span),
        answered=not failed and any(key.startswith(_ANSWER_KEYS) for key in attributes.places),
        error=string(error) if failed else "",
        error_place=(record, (*path, "status")),
        model=string(attributes.first("gen_ai.request.model", "llm.model_name")),
        vendor=string(attributes.first("gen_ai.provider.name", "gen_ai.system", "llm.provider")),
        server=string(attributes.get("server.address")),
        settings={"previous_response_id": previous_response},
        # A length limit has cut the request's JSON, and may have cut other values too.
        lossy=request is None and string(request_text).startswith("{"),
    )


def _start_time(span: dict[str, Json]) -> int | None:
    started = string(span.get("startTimeUnixNano") or span.get("start_time_unix_nano"))
    return int(started) if started.isdecimal() and len(started) < 21 else None


def _best_history(record: Record, path: JsonPath, attributes: _Attributes, request: Json) -> Place | None:
    """Choose between OpenInference's copy of the request and the attributes that hold messages."""
    span = dig(record.value, path)
    places = attributes.places
    history = _history(record, places)
    is_cut = str(span.get("droppedAttributesCount") or span.get("dropped_attributes_count") or 0) != "0"
    if _holds_history(request) and ("model" in request or is_cut or not history):
        return record, _string_path(record, places["input.value"]) or ()
    if not is_cut or not places.keys().isdisjoint(_HISTORY_KEYS):
        return history
    if attributes.is_openinference or any(map(_FLAT_KEY.fullmatch, places)):
        # The span had more attributes than OpenTelemetry keeps, so messages may be missing at either end.
        return AttributeRecord([None], record, [path]), ()
    return history


def _holds_history(request: Json) -> bool:
    """Tell whether OpenInference's `input.value` has the messages as objects. Some integrations print them as text."""
    firsts = (dig(request, path) for path in _FIRST_MESSAGE_PATHS)
    return isinstance(request, dict) and any(isinstance(first, dict) for first in firsts)


def _string_path(record: Record, path: JsonPath) -> JsonPath | None:
    """Find the text of an attribute's value, if it is a string."""
    return next(((*path, key) for key in ("stringValue", "string_value") if dig(record.value, (*path, key))), None)


def _attribute_places(record: Record, holder: JsonPath) -> dict[str, JsonPath]:
    """Return the path of each attribute's value."""
    pairs = dig(record.value, (*holder, "attributes"))
    if not isinstance(pairs, list):
        return {}
    return {string(dig(pair, ("key",))): (*holder, "attributes", index, "value") for index, pair in enumerate(pairs)}


def _history(record: Record, places: dict[str, JsonPath]) -> Place | None:
    for path in (places[key] for key in _HISTORY_KEYS if key in places):
        if text := _string_path(record, path):
            return record, text
        if isinstance(messages := _plain(dig(record.value, path)), list) and messages:
            paths = [(*path, "arrayValue", "values", index) for index in range(len(messages))]
            return AttributeRecord(messages, record, paths), ()
    return _flattened_history(record, places)


def _flattened_history(record: Record, places: dict[str, JsonPath]) -> Place | None:
    """Rebuild the messages of OpenLLMetry and OpenInference, which give each field of each message an attribute."""
    messages: dict[int, dict[str, Json]] = {}
    paths: dict[int, JsonPath] = {}
    for key, path in places.items():
        if found := _FLAT_KEY.fullmatch(key):
            message = messages.setdefault(int(found[1]), {})
            paths.setdefault(int(found[1]), path)
            holder = message.setdefault("tool_calls", {}).setdefault(int(found[2]), {}) if found[2] else message
            holder[found[3] or found[4]] = _plain(dig(record.value, path))
    for message in messages.values():
        message["tool_calls"] = [call for _, call in sorted(message.get("tool_calls", {}).items())]
    if not messages:
        return None
    # The SDK drops attributes past its limit. A history with a gap is made unreadable, not taken as complete.
    numbers = sorted(messages)
    is_whole = numbers[-1] - numbers[0] == len(numbers) - 1
    return AttributeRecord(
        [messages[n] if is_whole else None for n in numbers], record, [paths[n] for n in numbers]
    ), ()


def _plain(value: Json, depth: int = 0) -> Json:
    """Convert OTLP's AnyValue to plain JSON."""
    if not isinstance(value, dict) or not value or depth > _DEEPEST:
        return None
    kind, inner = next(iter(value.items()))
    items = dig(inner, ("values",))
    items = items if isinstance(items, list) else []
    if kind.startswith("array"):
        return [_plain(item, depth + 1) for item in items]
    if kind.startswith("kvlist"):
        return {string(dig(item, ("key",))): _plain(dig(item, ("value",)), depth + 1) for item in items}
    return int(inner) if kind.startswith("int") and re.fullmatch(r"-?\d{1,19}", str(inner)) else inner
