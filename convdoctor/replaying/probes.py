"""Well-formed histories made from one conversation: its beginnings, one turn alone, or either with pieces left out.

No probe separates a call from its result, or reasoning from what it led to, and none has an empty turn that the
conversation did not have. So if a probe is rejected, its content is the cause.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Message, Part

USER_TURN = "Reply with OK."
NOTE = "[Removed by convdoctor: the provider rejected this content.]"
"""The text that replaces content, both in a probe and in a repaired store."""


class Piece(NamedTuple):
    """The least that can be left out: a part's or message's content, a message's other keys, or all of either."""

    subject: Part | Message
    aspect: Literal["content", "keys", "all"]


class Probes:
    def __init__(self, conversation: Conversation, prompt_is_stored: bool) -> None:
        self.conversation = conversation
        self.messages = conversation.messages
        self.caveats: list[str] = []
        self._by_item = conversation.dialect == "responses"
        self._partners: dict[Part, Part] = {**conversation.pairing.result_of, **conversation.pairing.call_of}
        server_calls = {call.id: call for call in conversation.parts("server_call")}
        for result in conversation.parts("server_result"):
            if call := server_calls.get(result.id):
                self._partners |= {call: result, result: call}
        binds = "binds-thinking" in conversation.target.tags
        self._bound = frozenset(Piece(part, "all") for part in conversation.parts("reasoning") if binds)
        self.untested = frozenset() if prompt_is_stored else self._bound
        if self.untested:
            self.caveats.append("Thinking was left out: this model ties it to the exact system prompt and tools.")
        self._leave_out_waiting_call()

    def _leave_out_waiting_call(self) -> None:
        conversation = self.conversation
        last = next(reversed(conversation.pairing.exchanges), None)
        if not last or not last.open or all(call in self._partners for call in last.calls):
            return
        if conversation.behaviour.open_call == "pending" or conversation.is_running():
            self.messages = self.messages[: max(cut for cut in self.cuts if cut <= last.first)]
            del self.cuts
            self.caveats.append("The last call was left out: it is still running, or awaits approval.")

    @cached_property
    def cuts(self) -> list[int]:
        """The lengths at which the history can end, from none of it to all."""
        cuts = [0]
        reach = 0
        reasoned = False
        for index, message in enumerate(self.messages):
            from_model = message.role in ("assistant", "other")
            if index and reach < index and not (reasoned and from_model):
                cuts.append(index)
            thinks = bool(message.parts) and message.parts[-1].kind == "reasoning"
            reasoned = thinks or (reasoned and from_model and self._by_item)
            partners = (self._partners[part] for part in message.parts if part in self._partners)
            reach = max([reach, *(self.conversation.position(partner) or 0 for partner in partners)])
        return [*cuts, len(self.messages)] if self.messages else cuts

    def control(self) -> list[Message]:
        return [_said("user", USER_TURN)]

    def whole(self, absent: Collection[Piece] = ()) -> list[Message]:
        messages = self._without(self.messages, absent, edited=bool(absent))
        return messages if messages and messages[-1].role in ("user", "tool") else [*messages, *self.control()]

    def beginning(self, length: int, absent: Collection[Piece]) -> list[Message]:
        return self._closed(self._without(self.messages[:length], absent, edited=bool(absent)))

    def alone(self, start: int, end: int, absent: Collection[Piece]) -> list[Message]:
        messages = self._without(self.messages[start:end], absent, edited=True)
        opens = start == 0 or not messages or (messages[0].role == "user" and not messages[0].of("result"))
        return self._closed(messages if opens else [*self.control(), *messages])

    def _closed(self, messages: list[Message]) -> list[Message]:
        """Finish a turn that is still under way, because providers hold such a turn to stricter rules."""
        if messages and messages[-1].of("result"):
            messages = [*messages, _said("assistant", "OK.")]
        return messages if messages and messages[-1].role == "user" else [*messages, *self.control()]

    def pieces(self, start: int, end: int) -> list[Piece]:
        """List the pieces, each after those that it cannot be sent without.

        Reasoning is last, as it cannot stand alone.
        """
        pieces = [piece for message in self.messages[start:end] for piece in self._pieces_of(message)]
        kept = (piece for piece in pieces if piece not in self._bound)
        return sorted(kept, key=lambda piece: isinstance(piece.subject, Part) and piece.subject.kind == "reasoning")

    def _pieces_of(self, message: Message) -> Iterator[Piece]:
        if not message.parts or message.role not in ("user", "assistant", "tool", "other"):
            yield Piece(message, "all")
        if message.parts and own_keys(message) and not self._is_item(message):
            yield Piece(message, "keys")
        for part in message.parts:
            answers = part.kind in ("result", "server_result") and part in self._partners
            if not answers:
                yield Piece(part, "content" if part.kind == "text" or part.kind in MEDIA else "all")
            elif part.kind == "result" and (part.children or part.size):
                yield from (Piece(item, "content") for item in part.children or [part])

    def _is_item(self, message: Message) -> bool:
        """Tell whether the message is a single item, whose keys are those of its one part."""
        kinds = ("call", "result", "reasoning")
        return message.role == "other" or (self._by_item and any(part.kind in kinds for part in message.parts))

    def _without(self, messages: Sequence[Message], absent: Collection[Piece], edited: bool) -> list[Message]:
        absent = {*absent, *(self._bound if edited else self.untested)}
        if not absent:
            return list(messages)
        gone = self._gone(messages, absent)
        kept: list[Message] = []
        lost_reasoning = False
        for message in messages:
            if message.role not in ("assistant", "other"):
                lost_reasoning = False
            elif not gone.isdisjoint(message.of("reasoning")):
                lost_reasoning = True
            probe = self._what_is_left(message, absent, gone)
            if probe is None:
                continue
            if message in gone or Piece(message, "keys") in absent:
                probe.extra = {key: value for key, value in (message.extra or {}).items() if key == "type"}
            elif lost_reasoning and self._by_item and message.extra:  # An item's id would demand its reasoning.
                probe.extra = {key: value for key, value in message.extra.items() if key != "id"}
            kept.append(probe)
        return kept

    def _what_is_left(self, message: Message, absent: Collection[Piece], gone: set[Part | Message]) -> Message | None:
        parts = [_stand_in(part, absent) for part in message.parts if part not in gone]
        if message in gone or (message.parts and not parts):
            if message.role not in ("user", "assistant") or self._is_item(message):
                return None
            parts = [Part("text", content=NOTE)]  # The turn stays, so that the roles still alternate.
        probe = message.with_parts(parts)
        if message in gone or (probe.form in ("null", "absent") and probe.of("text")):
            probe.form = "string"
        return probe

    def _gone(self, messages: Sequence[Message], absent: Collection[Piece]) -> set[Part | Message]:
        """Return what is left out altogether, with all that cannot be sent without it."""
        gone = {subject for subject, aspect in absent if aspect == "all"}
        gone |= {part for message in gone if isinstance(message, Message) for part in message.parts}
        gone |= {self._partners[part] for part in gone if isinstance(part, Part) and part in self._partners}
        if self._by_item:
            for follower, message in pairwise(reversed(messages)):
                if gone.issuperset(follower.parts) or Piece(follower, "keys") in absent:
                    gone.update(message.of("reasoning"))
        return gone


def own_keys(message: Message) -> list[str]:
    """Return the keys that a message has beyond those that make it one."""
    return [key for key in message.extra or () if key != "type"]


def _stand_in(part: Part, absent: Collection[Piece]) -> Part:
    if Piece(part, "content") in absent:
        return part.sent_as(content=NOTE) if part.kind == "result" else Part("text", content=NOTE)
    children = [_stand_in(child, absent) for child in part.children]
    return part if children == list(part.children) else part.sent_as(children=children)


def _said(role: str, text: str) -> Message:
    message = Message.made_up(role, text)
    message.form = "string"  # the one form that every server takes
    return message
