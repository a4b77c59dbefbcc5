"""The provider's replies and errors that a store has recorded."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from convdoctor.model.conversation import Rejection
from convdoctor.model.messages import Message, Moment
from convdoctor.model.records import JsonPath, Record

_REJECTED_STATUS = r"\b4(00|13|22)\b"
_TEMPORARY_FAILURE = (
    r"^\W*(40[1238]|429|50[234]|529)\b|overloaded|rate.?limit|timed? ?out|connection|terminated|fetch failed|network"
)


class Failure(NamedTuple):
    """A provider's error, and where the store keeps it."""

    text: str
    time: Moment
    record: Record
    path: JsonPath = ()
    is_rejection: bool = False
    """The host knows that the history was rejected, whatever words the text has."""


def rejection_among(failures: Iterable[Failure]) -> Rejection | None:
    """Sum up the errors since the last good turn, which are given oldest first. Temporary ones are left out."""
    return rejection_of([each for each in failures if each.is_rejection or _may_be_about_the_history(each.text)])


def rejection_of(failures: Sequence[Failure]) -> Rejection | None:
    """Sum up all these errors, which are given oldest first. It is for a host that decides itself which ones count."""
    if not failures:
        return None
    first, last = failures[0], failures[-1]
    return Rejection(last.text, first.time, len(failures), last.record.locate(last.path))


def is_bad_request(error: str) -> bool:
    """Tell whether an error has a status with which providers reject what a request holds."""
    return re.search(_REJECTED_STATUS, error) is not None


def _may_be_about_the_history(error: str) -> bool:
    """Outages, rate limits and refused keys say nothing about the history."""
    return is_bad_request(error) or not re.search(_TEMPORARY_FAILURE, error, re.IGNORECASE)


def last_reply_in(messages: Sequence[Message], records: Collection[Record]) -> Message | None:
    """Return the last assistant message that is made of any of these records."""
    replies = (message for message in reversed(messages) if message.role == "assistant")
    return next((reply for reply in replies if any(slot.record in records for slot in reply.slots)), None)
