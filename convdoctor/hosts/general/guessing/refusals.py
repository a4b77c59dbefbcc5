"""Refusing the conversations of a guessed layout one by one, while the others in their store are still read."""

from __future__ import annotations

from convdoctor.errors import NotUnderstood
from convdoctor.formats.understanding import ResultsNotStored
from convdoctor.hostkit.host import Unchecked
from convdoctor.model.conversation import Conversation


class Refusals(Unchecked):
    """Refuses the whole store if one conversation lacks all its results, and no other has any."""

    def __init__(self, store: str) -> None:
        super().__init__(store)
        self._lacks_results: NotUnderstood | None = None
        self._has_seen_result = False

    def accept(self, conversation: Conversation) -> None:
        self._has_seen_result = self._has_seen_result or any(m.of("result") for m in conversation.messages)

    def refuse(self, conversation: str, refusal: NotUnderstood) -> None:
        super().refuse(conversation, refusal)
        if isinstance(refusal, ResultsNotStored):
            self._lacks_results = refusal

    def raise_if_any(self) -> None:
        if self._lacks_results and not self._has_seen_result:
            raise self._lacks_results
        super().raise_if_any()
