"""Which fixes may be used when nobody sees a diff. The healer on the wire and the library's `heal` both ask here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from convdoctor.checking.examine import Diagnosis
from convdoctor.errors import Declined
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import MOVED_FROM_RESULT, RESULT_AS_TEXT, Fix
from convdoctor.model.losses import Loss, losses_of
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors.leanings import may_be_overflow, may_be_refusal
from convdoctor.rules.rule import Clue
from convdoctor.rules.size.context import CONTEXT
from convdoctor.rules.size.filtered import is_policy_refusal


class Withheld(Enum):
    """Why a rejection is left to the client. Each value is shown to the user."""

    OVERFLOW = "the conversation is too long, and the program must compact it"
    POLICY = "the provider refused the content"
    EARLIER_TURNS = "the provider no longer has the earlier turns, and the program must send them again"
    MAYBE_OVERFLOW = "the error may mean that the conversation is too long, so no content was removed"
    MAYBE_POLICY = "the error may be a refusal of the content, so no content was removed"
    NEW_INPUT = "the fault is in what the user has just sent"
    TEXT = "the only cure would remove text"


@dataclass(frozen=True)
class LossPolicy:
    bisect: bool = False
    """The user gave `--bisect`, which allows shortening old tool output and searching for refused content."""
    is_last_resort: bool = False
    """Every other cure has failed. With `bisect`, text may now be removed."""
    new_input_was_rejected: bool = False
    """The client has had this rejection and came back with more, so its last message is no longer protected."""
    doubt: Withheld | None = None
    """The error may be one that only the client can act on, so no content is replaced."""

    def after(self, clue: Clue | None) -> LossPolicy:
        """Return the policy for curing this error."""
        if clue is None or self.bisect:
            return self
        if may_be_refusal(clue):
            return replace(self, doubt=Withheld.MAYBE_POLICY)
        return replace(self, doubt=Withheld.MAYBE_OVERFLOW) if may_be_overflow(clue) else self

    def why_not_healed(self, clue: Clue) -> Withheld | None:
        """Tell whether an error is one that only the client can act on, whatever else is wrong with the history."""
        if self.bisect:
            return None
        if clue.rule == CONTEXT.name:
            return Withheld.OVERFLOW
        return Withheld.POLICY if is_policy_refusal(clue) else None

    def why_not_used(self, conversation: Conversation, rule: str, losses: list[Loss]) -> Withheld | None:
        """Decide whether a fix with these losses may be used. This is the only place that does."""
        if rule == CONTEXT.name and not self.bisect:
            return Withheld.OVERFLOW
        protected = set() if self.new_input_was_rejected or not losses else new_input(conversation)
        for loss in losses:
            if loss.kind == "earlier-turns":
                return Withheld.EARLIER_TURNS
            if loss.subject in protected:
                return Withheld.NEW_INPUT
            if loss.kind in ("text", "unknown") and not (self.bisect and self.is_last_resort):
                return Withheld.TEXT
            if self.doubt and loss.kind != "reasoning":
                return self.doubt
            # Cutting tool output to fit a limit on the whole request is compaction, which is the client's job.
            is_compaction = loss.kind == "tool-output" and rules_by_name()[rule].cumulative
            if is_compaction and not (self.bisect and loss.subject and conversation.was_answered(loss.subject)):
                return Withheld.OVERFLOW
        return None

    def sort_fixes(self, conversation: Conversation, diagnosis: Diagnosis) -> SortedFixes:
        """Sort a finding's fixes by what they lose. Those that lose as much stay in the rule's order of preference."""
        fixes, amount_lost = SortedFixes([], []), dict[Fix, int]()
        for fix in diagnosis.fixes:
            try:
                losses = losses_of(conversation, fix)
            except Declined:
                continue
            if reason := self.why_not_used(conversation, diagnosis.finding.rule, losses):
                fixes.withheld = fixes.withheld or reason
            elif all(loss.kind == "reasoning" for loss in losses):
                fixes.keeping.append(fix)
            else:
                fixes.replacing.append(fix)
                amount_lost[fix] = len(losses)
        fixes.replacing.sort(key=amount_lost.__getitem__)
        return fixes

    def allowed_fixes(self, conversation: Conversation, diagnosis: Diagnosis) -> list[Fix]:
        return self.sort_fixes(conversation, diagnosis).allowed

    def keeping_fixes(self, conversation: Conversation, diagnosis: Diagnosis) -> list[Fix]:
        return self.sort_fixes(conversation, diagnosis).keeping


@dataclass
class SortedFixes:
    keeping: list[Fix]
    """The fixes that lose nothing but replayed reasoning."""
    replacing: list[Fix]
    """The fixes that lose content. They are used only if none of the others works."""
    withheld: Withheld | None = None
    """Why the first of the remaining fixes may not be used."""

    @property
    def allowed(self) -> list[Fix]:
        return [*self.keeping, *self.replacing]


def unanswered_prompt(conversation: Conversation) -> Message | None:
    """Find the last user message, unless the model has answered it. Tool results alone are no user message."""
    messages = conversation.messages
    for message in reversed(messages):
        if message.role == "user" and any(part.kind != "result" for part in message.parts):
            return message
        is_prefill = message is messages[-1] and not message.of("call")
        if message.role == "assistant" and not is_prefill:
            return None
    return None


def captioned_attachment(conversation: Conversation, prompt: Message) -> Message | None:
    """Find the message of attachments that a prompt is the caption of. Messengers send the two one after the other."""
    position = conversation.position(prompt)
    before = conversation.messages[position - 1] if position else None
    if before and before.role == "user" and before.parts and all(part.kind in MEDIA for part in before.parts):
        return before
    return None


def new_input(conversation: Conversation) -> set[Part | Message]:
    """Collect what the user has just sent: the unanswered prompt and its parts, without any tool results."""
    prompt = unanswered_prompt(conversation)
    messages = list(filter(None, [prompt, prompt and captioned_attachment(conversation, prompt)]))
    return {*messages, *(part for message in messages for part in _users_own_parts(message))}


def _users_own_parts(message: Message) -> Iterator[Part]:
    """Leave out the results, and the attachments that a remembered cure has moved here from one."""
    is_after_label = False
    for part in message.parts:
        if part.kind == "text":
            is_after_label = part.text.startswith((MOVED_FROM_RESULT, RESULT_AS_TEXT))
        if part.kind != "result" and not (is_after_label and part.kind in MEDIA):
            yield part
