"""Refusing the conversations of a guessed layout one by one, while the others in their store are still read."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from convdoctor.errors import NotUnderstood
from convdoctor.formats.understanding import NOT_CHECKED, RESULTS_NOT_STORED
from convdoctor.hostkit.host import Unchecked
from convdoctor.model.conversation import Conversation


class Refusals(Unchecked):
    def __init__(self, store: str) -> None:
        super().__init__(store)
        self._lacks_results: NotUnderstood | None = None
        self._has_seen_result = False

    def unless_refused(self, name: str, read: Callable[[], Conversation]) -> Iterator[Conversation]:
        """Yield the conversation that `read` returns, or note why it was refused."""
        try:
            conversation = read()
        except NotUnderstood as refusal:
            self.note(name, refusal)
            return
        self._has_seen_result = self._has_seen_result or any(m.of("result") for m in conversation.messages)
        yield conversation

    def note(self, name: str, refusal: NotUnderstood) -> None:
        cause = refusal.cause.removeprefix(NOT_CHECKED) if NOT_CHECKED in refusal.cause else f"it {refusal.cause}"
        self.add(name, cause, refusal.next_step)
        if RESULTS_NOT_STORED in cause:
            self._lacks_results = refusal

    def check_results_are_stored(self) -> None:
        """Refuse everything if the program stores no results at all, since then every call only seems unanswered."""
        if self._lacks_results and not self._has_seen_result:
            raise self._lacks_results
