"""The rejections that `run` has seen, or whose cause `undo` has put back, as evidence for `scan` and `repair`.

An agent behind `run` records no error, and stores replies that only a cure made possible. Without this evidence its
store would look sound. A request and a store share no id, so a conversation is recognised by salted hashes of its
first and its latest reply. The evidence lapses by itself once the fault is gone from the store.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from convdoctor.journal.folders import state_folder
from convdoctor.journal.salted import SaltedFile
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.rule import Clue

_FILE_NAME = "rejections.json"
_MOST_REJECTIONS = 1000
_MOST_SUBJECTS = 20
_KEPT_SECONDS = 30 * 24 * 3600
_MARK_LENGTH = 300


class Witness(Struct, frozen=True):
    """A rejection that was seen on the wire, in terms of a stored conversation."""

    clue: Clue
    subjects: set[Part | Message]
    """Those of the rejected parts that the conversation still has."""


class _Rejection(msgspec.Struct):
    time: float
    model: str
    opening: str
    latest: str
    rule: str
    error: str
    """The error, reduced to the words that providers use and the numbers that give a position or a size."""
    subjects: list[str]
    until_next_reply: bool = False
    """No healer stands between the program and the provider, so a new reply shows that the history is accepted."""


def rejections_file() -> Path:
    return state_folder() / _FILE_NAME


class WitnessedRejections:
    def __init__(self) -> None:
        self._file = SaltedFile(_FILE_NAME, "rejections", _MOST_REJECTIONS)
        self._by_opening: dict[str, list[_Rejection]] = {}
        for entry in self._file.entries.values():
            try:
                rejection = msgspec.convert(entry, _Rejection)
            except msgspec.ValidationError:
                continue
            if rejection.rule in rules_by_name() and rejection.time > time.time() - _KEPT_SECONDS:
                self._by_opening.setdefault(rejection.opening, []).append(rejection)

    def add(
        self,
        request: Conversation,
        rule: str,
        error: str,
        subjects: Sequence[Part | Message],
        until_next_reply: bool = False,
    ) -> None:
        """Record that the provider rejected a request for this rule. `error` must already be free of content."""
        replies = list(_reply_parts(request.messages))
        opening = replies[0] if replies else _first_prompt(request)
        if opening is None:
            return

        def entries() -> dict[str, object]:
            first, latest = self._hash(opening), self._hash(replies[-1] if replies else opening)
            marks = [self._hash(subject) for subject in subjects[:_MOST_SUBJECTS]]
            rejection = _Rejection(
                time.time(), request.model or "", first, latest, rule, error, marks, until_next_reply
            )
            key = (first, rule, marks[:1], *([latest] if until_next_reply else []))  # Forks have one opening.
            return {self._file.hash(key): msgspec.to_builtins(rejection)}

        self._file.add(entries)

    def about(self, conversation: Conversation) -> list[Witness]:
        if not self._by_opening:
            return []
        openings = filter(None, [next(_reply_parts(conversation.messages), None), _first_prompt(conversation)])
        rejections = [rejection for part in openings for rejection in self._by_opening.get(self._hash(part), ())]
        rejections = [rejection for rejection in rejections if _may_be_one_model(rejection.model, conversation.model)]
        if not rejections:
            return []
        by_hash: dict[str, list[Part | Message]] = {}
        for message in [*conversation.messages, *(conversation.unhealed or ())]:
            children = [child for part in message.parts for child in part.children]
            for subject in (message, *message.parts, *children):
                by_hash.setdefault(self._hash(subject), []).append(subject)
        newest = [self._hash(part) for part in list(_reply_parts(conversation.messages))[-1:]]
        return [
            _witness(conversation, rejection, by_hash)
            for rejection in rejections
            if rejection.latest in (newest if rejection.until_next_reply else by_hash)
        ]

    def _hash(self, subject: Part | Message) -> str:
        return self._file.hash(_mark(subject))


def _witness(conversation: Conversation, rejection: _Rejection, by_hash: dict[str, list[Part | Message]]) -> Witness:
    """Apply a rejection to a stored conversation.

    The position is looked up again, since agents add messages to requests.
    """
    subjects = [subject for mark in rejection.subjects for subject in by_hash.get(mark, ())]
    position = conversation.position(subjects[0]) if subjects else None
    ids = [str(name) for subject in subjects if (name := _id_of(subject))]
    clue = read_error(rejection.error)._replace(rule=rejection.rule, history=True, position=position, ids=ids)
    return Witness(clue, set(subjects))


def _id_of(subject: Part | Message) -> object:
    return subject.id if isinstance(subject, Part) else (subject.extra or {}).get("id")


def _may_be_one_model(sent: str, stored: str | None) -> bool:
    """A store often has a longer name than the request, with a date or a vendor."""
    return not sent or not stored or sent in stored or stored in sent


def _reply_parts(messages: Sequence[Message]) -> Iterator[Part]:
    """Yield what the model said or called. Unlike the user's turns, agents send that as they stored it."""
    for message in messages:
        if message.role == "assistant":
            yield from (
                part for part in message.parts if part.kind == "call" or (part.kind == "text" and not part.blank)
            )


def _first_prompt(conversation: Conversation) -> Part | None:
    """Agents put context of their own ahead of the prompt, so take the last text before the model's first turn."""
    prompt = None
    for message in conversation.messages:
        if message.role == "assistant":
            break
        prompt = next(reversed(message.of("text")), prompt) if message.role == "user" else prompt
    return prompt


def _mark(subject: Part | Message) -> object:
    """Describe a part or a message by what is the same in a request and in a store."""
    if isinstance(subject, Message):
        return subject.role, [_mark(part) for part in subject.parts[-1:]]
    if subject.kind in MEDIA:
        return subject.kind, subject.url, subject.size
    if subject.id or subject.signature:
        return subject.kind, subject.id or subject.signature
    return subject.kind, subject.text.strip()[:_MARK_LENGTH]
