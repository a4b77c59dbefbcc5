"""Choosing the records that are sent, and reading what the others say about the conversation's state."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.hostkit.healing import without
from convdoctor.hostkit.recorded import Failure, rejection_among
from convdoctor.layouts.model import Field, Layout
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.stored import Projected, Source
from convdoctor.model.conversation import Rejection
from convdoctor.model.messages import Message


def holds(field: Field | None, source: Source) -> bool:
    """Tell whether a field finds a value that is not null, false, zero or empty."""
    return field is not None and any(value for _, value in field.matches(source.value, ()))


def is_paused(layout: Layout, sources: Sequence[Source]) -> bool:
    return bool(sources) and holds(layout.paused, sources[-1])


def sent_sources(layout: Layout, sources: list[Source]) -> list[Source]:
    """Leave out what `skip` names. A paused record at the end stays, since it is sent when the program continues."""
    if layout.skip is None:
        return sources
    waiting = sources[-1] if is_paused(layout, sources) else None
    return [source for source in sources if source is waiting or not holds(layout.skip, source)]


def rejection_in(projector: Projector, sources: Sequence[Source]) -> Rejection | None:
    """Sum up the errors of the records at the end, back to the last one that is sent."""
    layout = projector.layout
    error, time = layout.facts.get("error"), layout.facts.get("time")
    failures: list[Failure] = []
    for source in reversed(sources) if error else ():
        is_skipped = holds(layout.skip, source)
        if is_skipped and _has_reply(projector, source):
            break  # The history was accepted. What failed afterwards is in this record, and is not sent again.
        if text := fact_in(error, source):
            failures.append(Failure(text, fact_in(time, source), source.record, source.path))
        if not is_skipped:
            break
    return rejection_among(reversed(failures))


def _has_reply(projector: Projector, source: Source) -> bool:
    messages = projector.projected(projector.stored_messages([source])) if projector.message.each else []
    return any(isinstance(each.value, dict) and each.value.get("role") == "assistant" for each in messages)


def fact_in(field: Field | None, source: Source) -> str | None:
    found = field.first(source.value) if field else None
    return str(found[1]) if found and found[1] and not isinstance(found[1], dict | list) else None


def without_abandoned_calls(layout: Layout, messages: list[Message], sources: Sequence[Source]) -> list[Message]:
    """Leave out the open calls of a paused record that the conversation has moved on from."""
    abandoned = {source for source in sources[:-1] if holds(layout.paused, source)}
    if not abandoned:
        return messages
    answered = {result.id for message in messages for result in message.of("result")}
    own = (message for message in messages if _source_of(message) in abandoned)
    return without(messages, [call for message in own for call in message.of("call") if call.id not in answered])


def _source_of(message: Message) -> Source | None:
    record = message.slots[0].record if message.slots else None
    return record.stored.source if isinstance(record, Projected) else None
