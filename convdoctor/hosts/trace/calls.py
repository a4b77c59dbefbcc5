"""One traced call to a model, as Langfuse and LangSmith export it."""

from __future__ import annotations

from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.formats.captured import Place
from convdoctor.model.messages import Moment
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig


class Call(NamedTuple):
    input: Place
    """A history, a request around one, or either as JSON in a string."""
    time: Moment
    answered: bool
    error: str = ""
    error_place: Place | None = None
    model: str = ""
    vendor: str = ""
    """The tracer's name for the API that was called."""
    server: str = ""
    settings: Json = None
    lossy: bool = False
    """The tracer shows that it shortened values."""


def langfuse_call(record: Record, path: JsonPath) -> Call:
    value = dig(record.value, path)
    key = "statusMessage" if "statusMessage" in value else "status_message"
    failed = value.get("level") == "ERROR"
    model = value.get("model") or value.get("providedModelName") or value.get("provided_model_name")
    return Call(
        (record, (*path, "input")),
        value.get("startTime") or value.get("start_time"),
        answered=not failed and value.get("output") not in (None, "", "null", "{}", "[]", {}, []),
        error=_text(value.get(key) or value.get("output")) if failed else "",
        error_place=(record, (*path, key)),
        model=string(model),
        vendor=string(dig(value, ("metadata", "ls_provider"))),
    )


def langsmith_call(record: Record, path: JsonPath) -> Call:
    value = dig(record.value, path)
    metadata = dig(value, ("extra", "metadata")) or value.get("metadata")
    settings = dig(value, ("extra", "invocation_params"))
    return Call(
        (record, (*path, "inputs")),
        value.get("start_time"),
        answered=not value.get("error") and (bool(value.get("outputs")) or value.get("status") == "success"),
        error=_text(value.get("error")).partition("Traceback (most recent call last)")[0].strip() or _last_line(value),
        error_place=(record, (*path, "error")),
        model=string(dig(metadata, ("ls_model_name",)) or dig(settings, ("model",))),
        vendor=string(dig(metadata, ("ls_provider",))),
        settings=settings,
    )


def _last_line(run: dict[str, Json]) -> str:
    """Return the last line of an error, which is the message if the error is only a traceback."""
    return _text(run.get("error")).strip().rpartition("\n")[2]


def _text(value: Json) -> str:
    if isinstance(value, str):
        return value
    return to_text(value) if value else ""
