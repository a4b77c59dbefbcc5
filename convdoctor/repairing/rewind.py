"""The last resort: taking out the turns after the last one that got a real reply."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from convdoctor.checking.evidence import EvidenceFinder, GivenEvidence
from convdoctor.checking.examine import Diagnosis, Examination
from convdoctor.errors import UsageError
from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Fix
from convdoctor.model.lookup import at_place
from convdoctor.model.messages import Message, Part
from convdoctor.model.prompts import is_boilerplate
from convdoctor.options import Options
from convdoctor.reading.conversations import one_conversation
from convdoctor.reading.discovery import Search
from convdoctor.repairing import gate
from convdoctor.repairing.plan import Plan
from convdoctor.repairing.planning import Policy
from convdoctor.rules.fixes import call_as_text
from convdoctor.rules.recorded import SINGLED_OUT
from convdoctor.rules.rule import Hit
from convdoctor.stores.view import View

_NOTE = "[Taken out by convdoctor rewind.]"


class Rewind:
    """A rewind, which the constructor plans. `prompts` are what the user wrote in the turns that are taken out."""

    def __init__(self, view: View, name: str, options: Options, to: str | None) -> None:
        self._to = to
        self.prompts = list[str]()
        options = replace(options, removal_asked=True)
        store, conversation = one_conversation(view, name, options)
        if conversation.behaviour.read_only:
            raise UsageError(conversation.id, f"cannot be rewound: {store.host.only_read()}")
        old_ending = _ending(conversation)
        marks = _SpentByRewind(None)
        self.plan = Plan(view, Search([store]), marks, options, Policy(named=True), self._select)
        if self.plan.failures:
            raise self.plan.failures[0]
        outcome = self.plan.outcomes[0]
        if not any(finding.rule == SINGLED_OUT.name for step in outcome.steps for finding in step.findings):
            reason = "; ".join(outcome.declined) or "this store cannot take them out"
            raise UsageError(conversation.id, f"cannot be rewound: {reason}", "Try --to with another place.")
        rewound = self.plan.conversation(self.plan.cases[0])
        if rewound and _ending(rewound) == old_ending:
            advice = "With a layout, check that where or deleted leaves out the rows that write.remove marks."
            raise UsageError(conversation.id, "cannot be rewound: its turns would still be sent", advice)

    def _select(self, examination: Examination) -> list[Diagnosis]:
        conversation = examination.conversation.uncut
        start = self._start(conversation)
        messages = [message for message in conversation.messages[start:] if message.slots]
        if not messages:
            advice = (
                "If the poison is in that reply or before it, give --to PLACE; `convdoctor show` prints the places."
            )
            raise UsageError(conversation.id, "nothing follows its last reply", advice)
        if not any(message.slots for message in conversation.messages[:start]):
            raise UsageError(conversation.id, "nothing would be left of it", "Start a new conversation instead.")
        self.prompts = _prompts_in(messages)
        where = "after the last reply" if self._to is None else f"from {self._to} on"
        hit = Hit(messages[0], f"the turns {where}", _fixes_removing(conversation, messages))
        return [examination.diagnosis(SINGLED_OUT, hit, "error")._replace(singled_out=True)]

    def _start(self, conversation: Conversation) -> int:
        if self._to is None:
            replies = (
                index for index, message in reversed(list(enumerate(conversation.messages))) if _is_reply(message)
            )
            return next(replies, -1) + 1
        positions = [
            at for subject in at_place(conversation, self._to) if (at := conversation.position(subject)) is not None
        ]
        if not positions:
            advice = "Give a line, a table:key, a JSON pointer or a call's id, as `convdoctor show` prints them."
            raise UsageError(self._to, "there is no record there that is sent", advice)
        return min(positions)


class _SpentByRewind(GivenEvidence, frozen=True):
    """Evidence in which the recorded error leads to no fix, but counts as dealt with afterwards."""

    def marks(self, host: Host, conversation: Conversation) -> list[str]:
        return EvidenceFinder(None).marks(host, conversation)


def _ending(conversation: Conversation) -> tuple[int, list[gate.Fingerprint]]:
    return len(conversation.uncut.messages), gate.fingerprints(conversation)[-1:]


def _prompts_in(messages: list[Message]) -> list[str]:
    typed = (part for message in messages if message.role == "user" for part in message.of("text") if part.slot)
    return [part.text for part in typed if not part.blank and not is_boilerplate(part.text)]


def _fixes_removing(conversation: Conversation, messages: list[Message]) -> list[Fix]:
    parts = [part for message in messages for part in message.parts if part.slot]
    removed = set(parts)
    # A call that stays would be left without its result. As text, it tells the model what it had begun.
    calls = filter(None, map(conversation.pairing.call_of.get, parts))
    as_text = [
        call_as_text(call)
        for call in (*calls, *_open_calls(conversation, messages))
        if call.slot and call not in removed
    ]
    return [
        Fix("move them to the quarantine", [*as_text, *map(Drop, messages)]),
        Fix("move their content to the quarantine, and leave notes", [*as_text, *map(_emptied, parts)]),
    ]


def _open_calls(conversation: Conversation, removed: list[Message]) -> list[Part]:
    """Return the unanswered calls of the reply that becomes the last. The next prompt would be rejected after them."""
    start = conversation.messages.index(removed[0])
    reply = takewhile(lambda message: message.role == "assistant", reversed(conversation.messages[:start]))
    return [call for message in reply for call in message.of("call") if call not in conversation.pairing.result_of]


def _is_reply(message: Message) -> bool:
    """Tell whether this is a real reply: one that is stored, and has text or a call."""
    said = (part for part in message.parts if part.slot and part.kind != "reasoning")
    return message.role == "assistant" and any(part.kind != "text" or not part.blank for part in said)


def _emptied(part: Part) -> Drop | AsText:
    return Drop(part) if part.kind == "reasoning" else AsText(part, _NOTE)
