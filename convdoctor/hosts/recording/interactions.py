"""The requests to models among a recording's interactions, and what the provider said to each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.answers import read_answer
from convdoctor.dialects.destinations import Destination, destination_of
from convdoctor.dialects.histories import history_path, stored_dialect
from convdoctor.dialects.variants import VARIANTS
from convdoctor.formats.captured import CapturedRequest, request_at
from convdoctor.formats.understanding import why_not_understood
from convdoctor.hostkit.recorded import Failure, rejection_among
from convdoctor.hosts.recording.bodies import body_bytes, body_path, json_body
from convdoctor.hosts.recording.records import read_recording
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Moment
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.options import Options
from convdoctor.stores.source import Source
from convdoctor.support.limits import MAX_ERROR_BYTES

_LISTS: tuple[JsonPath, ...] = (("interactions",), ("http_interactions",), ("log", "entries"))
_STATUS: tuple[JsonPath, ...] = (("status", "code"), ("status",), ("status_code",), ("code",))
_ENVELOPES: tuple[JsonPath, ...] = ((), ("request",))
_REJECTIONS = (400, 404, 413, 422)
_TEMPLATE_FAILED = 500
"""Local servers return this status when their chat template refuses a history. Elsewhere it is an outage."""


class _Interaction(NamedTuple):
    """Where a recorder keeps the pieces of one request and its response."""

    request: JsonPath
    url: str
    response: JsonPath
    response_body: JsonPath | None
    time: Moment = None


def requests_in(source: Source, options: Options) -> Iterator[CapturedRequest]:
    record = read_recording(source)
    for interaction in _interactions(record):
        if request := _request(record, interaction, options):
            yield request


def _interactions(record: Record) -> Iterator[_Interaction]:
    if isinstance(record.value, list):  # nock keeps a request and its response in one flat object.
        for index, entry in enumerate(record.value):
            url = f"{dig(entry, ('scope',))}{dig(entry, ('path',))}"
            yield _Interaction((index,), url, (index,), (index, "response") if dig(entry, ("response",)) else None)
    for path in _LISTS:
        entries = dig(record.value, path)
        if not isinstance(entries, list):
            continue
        for index, entry in enumerate(entries):
            if isinstance(sent := dig(entry, ("request",)), dict):
                url = str(sent.get("uri") or sent.get("url"))
                response = (*path, index, "response")
                yield _Interaction((*path, index, "request"), url, response, body_path(record, response), _time(entry))


def _request(record: Record, interaction: _Interaction, options: Options) -> CapturedRequest | None:
    sent = dig(record.value, interaction.request)
    if not isinstance(sent, dict) or str(sent.get("method", "POST")).upper() != "POST":
        return None
    destination = _destination(interaction.url)
    path = body_path(record, interaction.request)
    conversation = None
    if path and (body := json_body(record, path)):
        conversation = _on_destination(*body, destination) if destination else _on_unknown_destination(*body, options)
        if conversation is None:
            return None
    elif not destination or _may_be_another_api(destination):
        return None
    request = CapturedRequest(conversation, (record, path or interaction.request), time=interaction.time)
    _add_answer(request, record, interaction)
    # Recorders may leave bodies out by design. That matters only where it hides the cause of an error.
    return request if path or request.error else None


def _may_be_another_api(destination: Destination) -> bool:
    """Tell whether the URL alone is too little evidence. Many other APIs have a path that ends in /messages."""
    if destination.dialect is None:  # the route also serves models that take no messages
        return destination.dialect_in((), (), None) != "anthropic"
    return destination.dialect == "anthropic" and not destination.provider and not destination.upstream.endswith("/v1")


def _destination(url: str) -> Destination | None:
    """Return the destination, if it is a model's route in a dialect that stores are read in."""
    try:
        found = destination_of("POST", url)
    except ValueError:  # brackets, where a recorder has masked the host
        return _destination(url.replace("[", "").replace("]", "")) if "[" in url or "]" in url else None
    return found if found and not found.counts_tokens and found.dialect not in VARIANTS else None


def _on_destination(record: Record, path: JsonPath, destination: Destination) -> Conversation | None:
    body = dig(record.value, path)
    dialect = DIALECTS[destination.dialect_in((), body if isinstance(body, dict) else (), dig(body, ("messages", 0)))]
    forms = {"responses": (list, str), "gemini": (list, dict)}.get(dialect.name, (list,))
    for envelope in _ENVELOPES:
        where = (*path, *envelope, dialect.history_key)
        if isinstance(dig(record.value, where), forms):
            conversation = request_at(record, where, dialect)
            model = destination.model or conversation.model or dig(record.value, (*path, "model"))
            conversation.model = model if isinstance(model, str) else None
            conversation.provider = destination.provider
            is_other_api = not model and not destination.provider and history_path(body) is None
            return None if is_other_api else conversation
    return None


def _on_unknown_destination(record: Record, path: JsonPath, options: Options) -> Conversation | None:
    """Recognise a request by its body alone. A gateway may have any path, and a recorder may mask the whole URL."""
    body = dig(record.value, path)
    found = history_path(body)
    if not found or len(found) > 1 or not body[found[0]] or not isinstance(body.get("model"), str):
        return None
    history = body[found[0]]
    conversation = request_at(record, path + found, stored_dialect(history, options, body))
    return None if why_not_understood(conversation, history, is_request=False) else conversation


def _add_answer(request: CapturedRequest, record: Record, interaction: _Interaction) -> None:
    at, path = interaction.response, interaction.response_body
    codes = (str(code) for key in _STATUS if isinstance(code := dig(record.value, at + key), int | str))
    status = next((int(code) for code in codes if len(code) == 3 and code.isdecimal()), 0)
    answer = read_answer(status, body_bytes(record, path) if path else b"", stop_at_output=True)
    if not answer.failed:
        request.outcome = "accepted"
        return
    error = f"{answer.status or ''} {answer.error[:MAX_ERROR_BYTES]}".strip()
    # An error inside a 200 may have no code. Then only its words tell a rejection from an outage.
    is_uncoded_rejection = answer.status is None and rejection_among([Failure(error, None, record)]) is not None
    if answer.status in _REJECTIONS or is_uncoded_rejection:
        request.outcome = "rejected"
    elif answer.status != _TEMPLATE_FAILED:
        return
    request.error, request.error_place = error, (record, path or at)


def _time(interaction: dict[str, Json]) -> Moment:
    """Read the time, which is ISO 8601 in HAR and an HTTP date in Ruby's cassettes. vcrpy records none."""
    stored = interaction.get("startedDateTime") or interaction.get("recorded_at")
    if not isinstance(stored, str):
        return None
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(stored)
    return stored
