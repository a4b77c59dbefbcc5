"""The base for hosts whose files hold captured requests. They are only read."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, ClassVar

from convdoctor.errors import Declined, UnrecognisedStore
from convdoctor.hostkit.host import Host, Unchecked
from convdoctor.model.conversation import About, Conversation, Damage
from convdoctor.stores.addresses import STDIN
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.support.phrases import count

if TYPE_CHECKING:
    from convdoctor.formats.captured.requests import CapturedRequest

_UNREAD = "unread requests"
_WHY_UNREAD = "the history is left out, cut short, masked or in a layout that is not known"


class CaptureHost(Host[None]):
    read_only = True
    if_empty: ClassVar[str]
    """The next step for a file that holds no history."""
    if_cut: ClassVar[str] = "Record the request with its whole body"
    """The next step for a rejected request whose history cannot be read."""

    @abstractmethod
    def requests(self, source: Source) -> Iterator[CapturedRequest]:
        """The requests to models, in the order in which they were sent."""

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        from convdoctor.formats.captured.threads import threads_of

        unread: list[CapturedRequest] = []

        def readable() -> Iterator[CapturedRequest]:
            for request in self.requests(view.file(self.store)):
                if request.conversation is None:
                    unread.append(request)
                else:
                    yield request

        threads = threads_of(readable())
        if not threads and not unread:
            raise UnrecognisedStore(self.store, f"is a {self.name} that holds no conversation", self.if_empty)
        name = "stdin" if self.store == STDIN else PurePath(self.store).stem
        for number, thread in enumerate(threads, 1):
            id = name if len(threads) == 1 else str(number)
            if only is None or id in only:
                yield thread.as_conversation(id)
        if unread and (only is None or _UNREAD in only):
            _refuse_if_rejected(self.store, unread, self.if_cut)
            yield self._unread(unread)

    def _unread(self, requests: list[CapturedRequest]) -> Conversation:
        record, path = requests[0].place
        which = f"this request and {count(len(requests) - 1, 'later one')} were" if requests[1:] else "this request was"
        damage = Damage("malformed", "harmless", record.locate(path), f"{which} not checked: {_WHY_UNREAD}")
        return Conversation(_UNREAD, [], "chat", damage=[damage], about=About(secondary=True))

    def is_stopped(self, conversation: str) -> bool:
        """Whatever a request holds has been sent, so no tool of it is still running."""
        return True

    def only_read(self) -> Declined:
        return Declined(
            f"a {self.name} is only read; `convdoctor export` prints its request, and that copy can be repaired"
        )


def _refuse_if_rejected(store: str, unread: list[CapturedRequest], next_step: str) -> None:
    """Recorders leave content out by design. That fails the scan only where it hides the cause of a rejection."""
    unchecked = Unchecked(store)
    for record, path in (request.place for request in unread if request.outcome == "rejected"):
        cause = f"its request was rejected, and {_WHY_UNREAD}"
        advice = f"{next_step}, or give its error to `convdoctor explain`."
        unchecked.add(f"at line {record.locate(path).line}", cause, advice)
    unchecked.raise_if_any()
