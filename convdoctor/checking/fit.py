"""Which of several conversations a pasted error is about. It is never applied to the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from convdoctor.checking.evidence import Evidence, EvidenceFinder
from convdoctor.checking.examine import Examination
from convdoctor.errors import ConvdoctorError
from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.model.times import moment
from convdoctor.options import Options
from convdoctor.reading.conversations import conversations
from convdoctor.reading.discovery import Search, Store
from convdoctor.reading.latest import is_of_this_project
from convdoctor.rules.error_text import squashed
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.rule import Clue
from convdoctor.stores.view import View

_ENOUGH_TEXT = 20


class Fit(IntEnum):
    NONE = 0
    COULD_BE = 1
    """It has a record of the kind that the error names, such as a signature, whose fault cannot be seen offline."""
    HAS_FAULT = 2
    RECORDED_ALIKE = 3
    CERTAIN = 4
    """It holds an id that the error quotes, or its host recorded these very words."""


class Candidate(NamedTuple):
    fit: Fit
    unanswered: bool
    here: bool
    updated: float
    secondary: bool
    key: tuple[str, str]


class Shortlist:
    """The candidates of one store.

    Its first conversations stay however badly they fit, since one may be the only one.
    """

    def __init__(self, host: Host, clue: Clue) -> None:
        self._host = host
        self._clue = clue
        self._seen: Counter[bool] = Counter()

    def candidate(self, conversation: Conversation) -> Candidate | None:
        about, last = conversation.about, conversation.messages[-1] if conversation.messages else None
        self._seen[about.secondary] += 1
        if not (fit := _fit(self._host, conversation, self._clue)) and self._seen[about.secondary] > 2:
            return None
        updated = moment(about.updated or (last.time if last else None))
        unanswered = bool(about.rejection or (last and last.role != "assistant"))
        seconds, key = updated.timestamp() if updated else 0, (self._host.store, conversation.id)
        return Candidate(fit, unanswered, is_of_this_project(about.project), seconds, about.secondary, key)


def choose(candidates: Sequence[Candidate], may_choose: bool = False) -> dict[tuple[str, str], bool]:
    """Return the conversations that the error fits, best first, and whether each fit is certain.

    With `may_choose`, if several could be meant, take the likeliest: this folder's, and then the newest.
    """
    main = [c for c in candidates if not c.secondary or len(candidates) == 1]
    best = max((candidate.fit for candidate in candidates), default=Fit.NONE)
    if len(main) == 1 and best < Fit.RECORDED_ALIKE:
        return {main[0].key: True}
    fitting = (c for c in candidates if c.fit and c.fit == best)
    ranked = sorted(fitting, key=lambda c: (not c.here, not c.unanswered, -c.updated))
    if best == Fit.COULD_BE and len(ranked) > 1:
        return {c.key: c is ranked[0] for c in ranked} if may_choose else {}
    return {c.key: best > Fit.HAS_FAULT or len(ranked) == 1 for c in ranked}


def evidence_for(view: View, search: Search, options: Options) -> EvidenceFinder:
    """Find out whose error it is, in a separate pass, because a repair must know that before it plans."""
    if not options.error or (len(search.stores) == 1 and _is_known_to_hold_one(view, search.stores[0])):
        return EvidenceFinder(options.error)
    clue, candidates = read_error(options.error), list[Candidate]()
    for store in search.stores:
        shortlist = Shortlist(store.host, clue)
        with suppress(ConvdoctorError):  # planning reports it
            candidates += filter(None, map(shortlist.candidate, conversations(view, store.host, store.only)))
        view.release()
    return EvidenceFinder(options.error, None if len(candidates) == 1 else choose(candidates))


def _is_known_to_hold_one(view: View, store: Store) -> bool:
    if store.only is not None:
        return len(store.only) == 1
    with suppress(ConvdoctorError):
        lists_without_reading = type(store.host).ids is not Host.ids
        return lists_without_reading and not store.host.tables and len(store.host.ids(view)) == 1
    return False


def _fit(host: Host, conversation: Conversation, clue: Clue) -> Fit:
    if _holds_any(conversation, set(clue.ids)):
        return Fit.CERTAIN
    if rejection := conversation.about.rejection:
        shorter, longer = sorted(map(squashed, (rejection.text, clue.text)), key=len)
        if shorter == longer or (len(shorter) >= _ENOUGH_TEXT and shorter in longer):
            return Fit.CERTAIN
        recorded = read_error(rejection.text)
        if clue.rule and recorded.rule == clue.rule and not (clue.ids and recorded.ids):
            return Fit.RECORDED_ALIKE
    # An error that counts more messages than there are, the user's next one included, is another conversation's.
    if not clue.rule or not clue.history or (clue.position or 0) > len(conversation.messages) + 2:
        return Fit.NONE
    named = [diagnosis for diagnosis in Examination(conversation, host.options).run(Evidence(clue)) if diagnosis.named]
    return Fit.NONE if not named else Fit.COULD_BE if all(d.singled_out for d in named) else Fit.HAS_FAULT


def _holds_any(conversation: Conversation, ids: set[str]) -> bool:
    return bool(ids) and any(
        str((message.extra or {}).get("id")) in ids or any(part.id in ids for part in message.parts)
        for message in conversation.unhealed or conversation.messages
    )
