"""One traced call to a model, as an OpenTelemetry span in OTLP JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.dialects.dialect import string
from convdoctor.formats.captured.requests import Place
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


def span_call(record: Record, path: JsonPath) -> Call | None:
    """None for a span that is no call to a model, or has none of its messages."""
    span = dig(record.value, path)
    events = range(len(span["events"])) if isinstance(span.get("events"), list) else ()
    places: dict[str, JsonPath] = {}
    for holder in (*((*path, "events", index) for index in events), path):
        places |= _attributes(record, holder)

    def value(key: str) -> Json:
        return _plain(dig(record.value, places[key])) if key in places else None

    is_openinference = value("openinference.span.kind") == "LLM" or any(key.startswith(_FLAT_INPUT) for key in places)
    request = value("input.value") if is_openinference else None
    if value("gen_ai.operation.name") not in _OPERATIONS:
        return None
    sent, history = try_loads(request), _history(record, places)
    is_cut = str(span.get("droppedAttributesCount") or span.get("dropped_attributes_count") or 0) != "0"
    if _holds_history(sent) and ("model" in sent or is_cut or not history):
        history = record, _string_path(record, places["input.value"]) or ()
    elif (
        is_cut
        and (is_openinference or any(map(_FLAT_KEY.fullmatch, places)))
        and places.keys().isdisjoint(_HISTORY_KEYS)
    ):
        # The span had more attributes than OpenTelemetry keeps, so messages may be missing at either end.
        history = AttributeRecord([None], record, [path]), ()
    if not history:
        return None
    failed = dig(span, ("status", "code")) in _FAILED or "error.type" in places
    said = dig(span, ("status", "message")) or value("exception.message") or value("error.type")
    started = string(span.get("startTimeUnixNano") or span.get("start_time_unix_nano"))
    held = value("gen_ai.request.previous_response.id") or value("gen_ai.request.previous_response_id")
    return Call(
        history,
        int(started) if started.isdecimal() and len(started) < 21 else None,
        answered=not failed and any(key.startswith(_ANSWER_KEYS) for key in places),
        error=string(said) if failed else "",
        error_place=(record, (*path, "status")),
        model=string(value("gen_ai.request.model") or value("llm.model_name")),
        vendor=string(value("gen_ai.provider.name") or value("gen_ai.system") or value("llm.provider")),
        server=string(value("server.address")),
        settings={"previous_response_id": held},
        lossy=sent is None and string(request).startswith("{"),  # a limit on length has cut this, and maybe others
    )


def _holds_history(request: Json) -> bool:
    """Tell whether OpenInference's `input.value` has the messages as objects. Some integrations print them as text."""
    firsts = (dig(request, path) for path in _FIRST_MESSAGE_PATHS)
    return isinstance(request, dict) and any(isinstance(first, dict) for first in firsts)


def _string_path(record: Record, path: JsonPath) -> JsonPath | None:
    """Find the text of an attribute's value, if it is a string."""
    return next(((*path, key) for key in ("stringValue", "string_value") if dig(record.value, (*path, key))), None)


def _attributes(record: Record, holder: JsonPath) -> dict[str, JsonPath]:
    """Where the value of each attribute lies."""
    attributes = dig(record.value, (*holder, "attributes"))
    pairs = enumerate(attributes) if isinstance(attributes, list) else ()
    return {string(dig(pair, ("key",))): (*holder, "attributes", index, "value") for index, pair in pairs}


def _history(record: Record, places: dict[str, JsonPath]) -> Place | None:
    for path in (places[key] for key in _HISTORY_KEYS if key in places):
        if text := _string_path(record, path):
            return record, text
        if isinstance(messages := _plain(dig(record.value, path)), list) and messages:
            paths = [(*path, "arrayValue", "values", index) for index in range(len(messages))]
            return AttributeRecord(messages, record, paths), ()
    return _flattened_history(record, places)


def _flattened_history(record: Record, places: dict[str, JsonPath]) -> Place | None:
    """OpenLLMetry and OpenInference give each field of each message an attribute."""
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
    # The SDK drops attributes past its limit. A gap stays a gap, so that the history is not taken for whole.
    numbers = sorted(messages)
    is_whole = numbers[-1] - numbers[0] == len(numbers) - 1
    return AttributeRecord(
        [messages[n] if is_whole else None for n in numbers], record, [paths[n] for n in numbers]
    ), ()


def _plain(value: Json, depth: int = 0) -> Json:
    """OTLP's AnyValue as plain JSON."""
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
