"""LangChain's serialised messages in a JSON file, or in JSON lines. Mirrors langchain-core 1.9.8.

That is what `messages_to_dict` and `dumps` write, and what Redis, DynamoDB and LangGraph Server export.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from convdoctor.errors import NotUnderstood, not_understood
from convdoctor.formats.langchain.messages import LangChainMessages
from convdoctor.formats.langchain.sending import INTEGRATION_STEPS, SPEAKS, on_wire, stored_route
from convdoctor.hostkit.files import FileHost
from convdoctor.hostkit.host import Sample, Unchecked, check_mostly_readable
from convdoctor.hostkit.json_log import line_damage, plain_patches, read_document, read_lines
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.hosts.langchain_json.histories import HISTORY_PATHS, History, histories_in
from convdoctor.hosts.langchain_json.wrappers import in_outer_record, unwrapped
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.messages import Message
from convdoctor.model.records import Record
from convdoctor.stores.view import View

_TYPE = re.compile(rb'"type"\s*:\s*"(human|ai)"|"(Human|AI)Message(Chunk)?"')
_OWN_KEYS = ("additional_kwargs", "response_metadata", "tool_calls")


class LangChainJson(FileHost):
    name = "langchain-json"
    speaks = SPEAKS
    sending = INTEGRATION_STEPS

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        if not _TYPE.search(sample.head):
            return False
        keys = {path for path, _ in opening_keys(sample.head)}
        for at in ((), *HISTORY_PATHS):
            inside = {path[len(at) :] for path in keys if path[: len(at)] == at}
            is_wrapped = ("data", "content") in inside or {("lc",), ("kwargs", "content")} <= inside
            # Other programs have a `type` and a `content` too.
            is_own = at == ("values", "messages") or any((key,) in inside for key in _OWN_KEYS)
            if ("type",) in inside and (is_wrapped or (is_own and ("content",) in inside and ("role",) not in inside)):
                return True
        return False

    def ids(self, view: View, prefix: str = "") -> list[str]:
        records, _ = self._records(view)
        return [id for id in histories_in(records, self.conversation_id()) if id.startswith(prefix)]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        records, damage = self._records(view)
        check_mostly_readable(self, unreadable=len(damage), readable=len(records))
        unchecked = Unchecked(self.store)
        for id, history in histories_in(records, self.conversation_id()).items():
            if only is None or id in only:
                try:
                    conversation = self._conversation(id, history)
                except NotUnderstood as refusal:
                    unchecked.refuse(id, refusal)
                    continue
                self.add_damage(conversation, damage)
                yield conversation
            damage = []  # It is reported with the first conversation.
        unchecked.raise_if_any()

    def _records(self, view: View) -> tuple[Sequence[Record], list[Damage]]:
        """Read JSON lines if the first line is a whole value, and otherwise one document."""
        source = view.file(self.store)
        lines = read_lines(source)
        first = next(lines, None)
        if first is None or first[1]:
            return [read_document(source, "Export it again.")], []
        records, damage = list[Record](), list[Damage]()
        for record, broken in chain([first], lines):
            if broken:
                damage.append(line_damage(record, broken, self.bad_record))
            else:
                records.append(record)
        return records, damage

    def _conversation(self, id: str, history: History) -> Conversation:
        records = []
        for outer, at in history.places:
            if (record := unwrapped(outer, at)) is None:
                raise not_understood(self.store, f"{outer.locate(at).place or 'it'} is not a message of LangChain's")
            records.append(record)
        transcript = self.transcript(id)
        route = transcript.goes_to(stored_route([record.value for record in records]))
        transcript.messages = list(map(LangChainMessages(route.dialect).read, records))
        if _is_newest_first(transcript.messages):
            advice = "Redis lists them in that order. Reverse them, and scan the file again."
            raise not_understood(self.store, "its messages seem to be listed newest first", advice)
        if history.is_paused:
            transcript.behaviour.open_call = "pending"
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return on_wire(messages, transcript.route.dialect)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(list(map(in_outer_record, changes)))

    def advice(self, conversation: Conversation) -> str:
        return "If this file is an export, write its messages back to where they came from."


def _is_newest_first(messages: Sequence[Message]) -> bool:
    """Tell whether it ends as a conversation begins, and every result comes before its call."""
    calls = {part.id: index for index, message in enumerate(messages) for part in message.of("call")}
    results = {part.id: index for index, message in enumerate(messages) for part in message.of("result")}
    paired = calls.keys() & results.keys()
    if not paired or messages[-1].role not in ("user", "system"):
        return False
    return all(results[id] < calls[id] for id in paired)
