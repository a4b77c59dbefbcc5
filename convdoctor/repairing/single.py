"""Repairing one history that is in no store, with the same rounds and the same gate."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from convdoctor.checking.evidence import Evidence, GivenEvidence
from convdoctor.dialects.histories import conversation_at
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.json_log import plain_patches, read_document
from convdoctor.model.changes import Change, Patch, ValuePatch, by_record
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath
from convdoctor.options import Options
from convdoctor.reading.discovery import Search, Store
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Policy, StorePlanner
from convdoctor.stores.addresses import STDIN
from convdoctor.stores.source import Source
from convdoctor.stores.view import Mark, View


def about_to_be_sent(conversation: Conversation) -> Conversation:
    """Mark a conversation that was read from a request, or from a list that is about to become one."""
    behaviour = conversation.behaviour
    behaviour.open_call = "sent"
    behaviour.is_being_sent = True
    behaviour.is_verbatim = all(
        slot.shape.name == conversation.dialect for m in conversation.messages[:1] for slot in m.slots
    )
    return conversation


class _ValueView(View):
    """A view whose only store is a value in memory, which each patch replaces."""

    def __init__(self, value: Json) -> None:
        super().__init__()
        self.original = self.value = value

    def patch(self, patches: Iterable[Patch]) -> None:
        for patch in patches:
            assert isinstance(patch, ValuePatch)
            self.value = patch.after

    def reset(self, mark: Mark) -> None:
        self.value = self.original


class _ValueHost(Host):
    name = "request"

    def __init__(self, reader: Callable[[Json], Conversation], options: Options) -> None:
        super().__init__("", options)
        self._reader = reader

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        assert isinstance(view, _ValueView)
        conversation = self._reader(view.value)
        yield about_to_be_sent(conversation)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        entries = by_record(changes).items()
        return [ValuePatch(entry.tree.apply(record.value)) for record, entry in entries]


class _BodyHost(Host):
    """A host for the bytes of a request, so that what a cure does not change keeps its bytes."""

    name = "request"

    def __init__(self, path: JsonPath, options: Options) -> None:
        super().__init__(STDIN, options)
        self.path = path

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        conversation = conversation_at("", read_document(view.file(STDIN), ""), self.path, self.options)
        yield about_to_be_sent(conversation)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(changes)

    def is_stopped(self, conversation: str) -> bool:
        return True


def plan_for_body(body: bytes, path: JsonPath, options: Options, evidence: Evidence, policy: Policy) -> Plan:
    """Plan the repair of a request body. Raises `ConvdoctorError` if the body cannot be read."""
    view = View()
    view.files[STDIN] = Source(STDIN, STDIN, body)
    plan = Plan(view, Search([Store(_BodyHost(path, options), named=True)]), GivenEvidence(evidence), options, policy)
    if plan.failures:
        raise plan.failures[0]
    return plan


def healed(
    value: Json, reader: Callable[[Json], Conversation], options: Options, evidence: Evidence | None, policy: Policy
) -> Json:
    view = _ValueView(value)
    StorePlanner(view, _ValueHost(reader, options), GivenEvidence(evidence), policy, None).plan(None)
    return view.value
