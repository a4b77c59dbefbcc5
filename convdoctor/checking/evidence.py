"""What providers have said about a conversation, and whether a repair has dealt with it since."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol

from msgspec import Struct

from convdoctor.checking.witnessed import Witness, WitnessedRejections
from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.rule import Clue
from convdoctor.stores.addresses import address_of


class Evidence(Struct, frozen=True):
    clue: Clue
    spent: bool = False
    """A repair in the journal has dealt with this error, and there has been no retry since."""
    own: bool = True
    """It is known to be about this conversation, so it may single out a record that looks sound."""
    witnesses: Sequence[Witness] = ()
    """The rejections of this conversation that `run` has seen."""
    may_be_cured: bool = False
    """The host recorded the error, and the journal has no repair of this conversation.

    It may have been cured elsewhere.
    """


class EvidenceSource(Protocol):
    def evidence(self, host: Host, conversation: Conversation) -> Evidence | None: ...

    def marks(self, host: Host, conversation: Conversation) -> list[str]: ...


class GivenEvidence(Struct, frozen=True):
    """Evidence for a history that is in no store.

    No journal is read, because the caller knows whether the error is new.
    """

    given: Evidence | None

    def evidence(self, host: Host, conversation: Conversation) -> Evidence | None:
        return self.given

    def marks(self, host: Host, conversation: Conversation) -> list[str]:
        return []


class EvidenceFinder:
    """Gives each conversation its evidence: the pasted error if that fits it, else the one that its host recorded."""

    def __init__(self, error: str | None, fitting: Mapping[tuple[str, str], bool] | None = None) -> None:
        """`fitting` has the store and id of each conversation that `error` fits, best first, and whether the fit is
        certain.

        None means that there is only one conversation that the error can be about.
        """
        self._error = error
        self.fitting = fitting
        self._clues: dict[str, Clue] = {}
        """Parsed errors by their text, because many conversations share a pasted error or an outage."""

    @cached_property
    def _spent(self) -> set[tuple[str, str, str]]:
        from convdoctor.journal.history import spent_errors

        return spent_errors()

    @cached_property
    def _repaired(self) -> set[tuple[str, str]]:
        return {(store, id) for store, id, _ in self._spent}

    @cached_property
    def _witnessed(self) -> WitnessedRejections:
        return WitnessedRejections()

    def _pasted(self, host: Host, conversation: Conversation) -> str | None:
        return self._error if self.fitting is None or (host.store, conversation.id) in self.fitting else None

    def evidence(self, host: Host, conversation: Conversation) -> Evidence | None:
        pasted = self._pasted(host, conversation)
        own = not pasted or self.fitting is None or self.fitting[host.store, conversation.id]
        return self.supposing(host, conversation, pasted, own)

    def clue(self, text: str) -> Clue:
        if text not in self._clues:
            self._clues[text] = read_error(text)
        return self._clues[text]

    def supposing(self, host: Host, conversation: Conversation, pasted: str | None, own: bool) -> Evidence | None:
        """Return the evidence if `pasted` should turn out to fit the conversation."""
        rejection = conversation.about.rejection
        witnesses = () if host.read_only else self._witnessed.about(conversation)
        if not (text := pasted or (rejection.text if rejection else None)):
            return Evidence(Clue(""), own=False, witnesses=witnesses) if witnesses else None
        spent = (address_of(host.store), conversation.id, _marks(conversation, pasted)[0]) in self._spent
        may_be_cured = not pasted and (address_of(host.store), conversation.id) not in self._repaired
        return Evidence(self.clue(text), spent, own, witnesses, may_be_cured)

    def marks(self, host: Host, conversation: Conversation) -> list[str]:
        return _marks(conversation, self._pasted(host, conversation))


def _marks(conversation: Conversation, pasted: str | None) -> list[str]:
    """Return digests by which the journal knows these errors again.

    A retry changes them, so its error counts afresh.
    """
    import hashlib

    facts: list[object] = [(pasted, len(conversation.stored_parts))] if pasted else []
    if rejection := conversation.about.rejection:
        facts.append((rejection.text, rejection.failures, str(rejection.since)))
    return [hashlib.sha256(ascii(fact).encode()).hexdigest()[:20] for fact in facts]
