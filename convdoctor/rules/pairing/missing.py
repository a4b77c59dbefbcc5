"""Every tool call has a result, unless the tool may still be running."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Drop, Edit, Fix, Set
from convdoctor.model.findings import Severity
from convdoctor.model.messages import Part
from convdoctor.model.pairing import Exchange
from convdoctor.model.provider_state import is_item_reference
from convdoctor.model.records import dig
from convdoctor.rules.fixes import call_as_text, call_named, is_in_memory, unused_id
from convdoctor.rules.pairing import misplaced
from convdoctor.rules.pairing.answers import ADD_STAND_IN, LENIENT_TEMPLATES, UNKNOWN_OUTCOME, answer, takes_a_stand_in
from convdoctor.rules.pairing.held_calls import held_call_hits
from convdoctor.rules.pairing.unknown_blocks import UnknownBlocks
from convdoctor.rules.rule import ALWAYS, NEVER, Clue, Hit, Rule, Verdicts
from convdoctor.rules.store import damage_hits

MAY_BE_WAITING = "the store does not show whether the tool was stopped or is waiting"
_VERDICTS = Verdicts(accepts=(*LENIENT_TEMPLATES, "self-hosted+gpt-oss"), otherwise="error", if_accepted="note")


def find(conversation: Conversation) -> Iterator[Hit]:
    yield from damage_hits("answered-calls", conversation)
    pairing = conversation.pairing
    if len(pairing.result_of) == len(conversation.parts("call")):
        return
    unknown_blocks = UnknownBlocks(conversation)
    referred_until = cache(partial(_last_reference_to_an_output, conversation))
    for exchange in pairing.exchanges:
        unanswered = [c for c in exchange.calls if c not in pairing.result_of and not _is_async(conversation, c)]
        if not unanswered:
            continue
        fixes = [
            Fix(_fix_description(conversation, unanswered), partial(_stubs, conversation, exchange, unanswered)),
            Fix("turn the call into text", list(map(call_as_text, unanswered))),
            Fix("move the call to the quarantine", list(map(Drop, unanswered))),
        ]
        if not all(map(takes_a_stand_in, unanswered)):
            del fixes[0]
        age, why = open_call_severity(conversation, unanswered[0]) if exchange.open else (None, "")
        last = (exchange.last_result and conversation.position(exchange.last_result)) or exchange.end
        nearby = (exchange.first if conversation.dialect == "responses" else exchange.end + 1, last + 1)
        for call in unanswered:
            verdicts, caveat = unknown_blocks.verdicts_for(call, *nearby)
            if referred_until() > exchange.first:
                verdicts, caveat = NEVER, ""
            why_warning = None
            if age and verdicts is not NEVER:
                verdicts = _VERDICTS._replace(otherwise=age)
                caveat = why
                why_warning = MAY_BE_WAITING
            elif "answered-calls" in conversation.behaviour.demands:
                verdicts = ALWAYS  # not `Rule.demand`, which would outrank the call's age as well
            yield Hit(call, f"{call_named(call)} has no result{caveat}", fixes, verdicts, why_warning=why_warning)


def suspect(conversation: Conversation, clue: Clue) -> list[Hit]:
    """Find a call that only the provider holds, or else a result that it does not count because of its position."""
    return list(held_call_hits(conversation, clue)) or list(misplaced.suspect(conversation, clue))


def _is_async(conversation: Conversation, call: Part) -> bool:
    """Tell whether a call is asynchronous. The Responses API lets the conversation go on while such a call runs."""
    return conversation.dialect == "responses" and (conversation.message_of(call).extra or {}).get("async") is True


def _last_reference_to_an_output(conversation: Conversation) -> int:
    """Return the index of the last item that may stand for an output which the provider keeps, or -1."""
    references = (
        index
        for index, message in enumerate(conversation.messages if conversation.dialect == "responses" else ())
        if is_item_reference(message) and not str(dig(message.extra, ("id",))).startswith(("rs_", "msg_", "fc_"))
    )
    return max(references, default=-1)


def _stubs(conversation: Conversation, exchange: Exchange, calls: list[Part]) -> list[Edit]:
    """Add stand-in results.

    A call that has lost its id gets one first, because hosts drop a result that names no call.
    """
    nameless = [call for call in calls if not call.id and "json_text" in call.fields and "id" in call.fields]
    taken = {call.id for call in conversation.parts("call")} if nameless else set()
    ids = {call: unused_id(call, taken) for call in nameless}
    results = [(call.sent_as(id=ids[call]) if call in ids else call, UNKNOWN_OUTCOME) for call in calls]
    return [*(Set(call, "id", new) for call, new in ids.items()), answer(conversation, exchange, results)]


def _fix_description(conversation: Conversation, calls: list[Part]) -> str:
    restore = "put back the real result, which the host had set aside"
    kept = sum(map(conversation.behaviour.has_kept_result, calls)) if conversation.behaviour.has_kept_result else 0
    if not kept:
        return ADD_STAND_IN
    return restore if kept == len(calls) else f"{restore}; where there is none, {ADD_STAND_IN}"


def open_call_severity(conversation: Conversation, call: Part) -> tuple[Severity | None, str]:
    """Return a lower severity and its reason for a call that ends the history, or None if the host will send it as it
    is.
    """
    if conversation.behaviour.open_call == "pending":
        return "note", " yet: it awaits approval"
    if running := conversation.is_running():
        return "note", " yet: the tool may still be running"
    # A value in memory has no age. One that is said to be sent is about to be.
    if conversation.behaviour.open_call != "sent" or (running is None and not is_in_memory(call)):
        return "warning", " yet: the history ends there, so it may be running or paused"
    return None, ""


RULE = Rule(
    "missing-tool-result",
    "A tool call has no result.",
    "The host was killed or cancelled while a tool was running, or the result was pruned. Anthropic, OpenAI, Gemini, "
    "Bedrock, Mistral and Kimi reject every request that contains the call. Self-hosted chat templates accept it. If "
    "the call is at the very end, the tool may still be running. It is then an error only if it is older than "
    "--at-rest and the host will send it without a result. An async call of the Responses API needs no result. "
    "If the request has `previous_response_id` or `conversation`, the provider may hold the call, and then only its "
    "error can name it.",
    "An error result is added, which says that the outcome is unknown. If a result cannot be added, the call is "
    "converted to text. Nothing is lost.",
    find,
    _VERDICTS,
    errors=(
        r"without tool_?result blocks?",
        r"must be followed by tool messages",
        r"did not have response messages",
        r"no tool output found",
        r"number of function response parts",
        r"not the same number of function calls",
        r"expected tool_?result blocks?",
        r"insufficient tool messages",
        r"tool_?use (block|id)s? must have a corresponding tool_?result",
        r"did not find \d+ tool_result block",
        r"tool_?calls that do not have a corresponding tool_?message",
        r"tool results? (is|are) missing",
        r"missing (a )?(tool|function) (result|response|output)",
        r"tool_?use ids were found",
        r"tool_?use blocks must begin with a matching",
        r"(tool|function)_? calls?\S{0,60} (without|has no|have no|lacks?) (an? )?"
        r"(matching |corresponding )?(tool_?)?(result|response|output)",
        r"equal to the number of function call parts",
        r"tool_?calls must be followed by",
        r"tool use concurrency issues",
        r"unprocessed tool calls",
        r"no matching tool_?approval_?response",
    ),
    suspect=suspect,
    reported_as=("misplaced-tool-result", "mixed-tool-result-turn"),
)
