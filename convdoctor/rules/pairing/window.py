"""A window that cuts between a call and its result, now or in the coming turns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix
from convdoctor.model.messages import Message, Part
from convdoctor.model.window import cut_index
from convdoctor.rules.fixes import call_as_text, call_named, result_as_text
from convdoctor.rules.rule import Hit, Verdicts

TURNS_AHEAD = 10
_FIXED_UPSTREAM = Verdicts(otherwise="warning")


def _uncut(conversation: Conversation) -> Conversation:
    return replace(conversation, messages=conversation.whole)


def cut_off_results(conversation: Conversation) -> set[Part]:
    """The results that are orphans only because of the window."""
    if not conversation.window or not conversation.pairing.orphans:
        return set()
    return set(conversation.pairing.orphans) & _uncut(conversation).pairing.call_of.keys()


def window_hits(conversation: Conversation) -> Iterator[Hit]:
    cut_off = cut_off_results(conversation)
    if not cut_off or not conversation.window:
        return
    whole = _uncut(conversation)
    calls = _calls_to_flatten(whole, conversation.window)
    edits: list[Edit] = []
    for call in calls:
        edits += [call_as_text(call), *result_as_text(whole, whole.pairing.result_of[call])]
    exchanges = "the exchange" if len(calls) == 1 else f"the {len(calls)} exchanges"
    fix = Fix(f"turn {exchanges} that this turn and the next {TURNS_AHEAD} would split into text", edits)
    verdicts = _FIXED_UPSTREAM if conversation.window_cut == "may-split" else None
    for result in conversation.pairing.orphans:
        if result in cut_off:
            message = (
                f"the window of {conversation.window} messages starts at the result of "
                f"{call_named(whole.pairing.call_of[result])} and cuts off the call; the lasting cure is in the host"
            )
            yield Hit(result, message, [fix], verdicts)


def _calls_to_flatten(whole: Conversation, window: int) -> list[Part]:
    """Works from the last turn's cut back to the next one's, since a flattened exchange shifts only what is older."""
    pairing, messages = whole.pairing, list(whole.messages)
    flattened: dict[Part, None] = {}
    for turn in range(TURNS_AHEAD, -1, -1):
        keep = window - 1 - 2 * turn
        while keep > 0 and (split := _split_calls(whole, messages, cut_index(messages, keep), flattened)):
            # Calls of one turn go together: text among their results would part the others from their calls.
            turns = [exchange.calls for exchange in pairing.exchanges if not split.isdisjoint(exchange.calls)]
            calls = [call for turn_calls in turns for call in turn_calls if call in pairing.result_of]
            flattened |= dict.fromkeys(calls)
            folded = [pairing.result_of[call] for call in calls if _share_record(call, pairing.result_of[call])]
            messages = [message for message in messages if not any(part in folded for part in message.parts)]
    return list(flattened)


def _split_calls(whole: Conversation, messages: Sequence[Message], start: int, done: dict[Part, None]) -> set[Part]:
    sent = {part for message in messages[start:] for part in message.parts}
    return {call for part in sent if (call := whole.pairing.call_of.get(part)) and call not in sent} - done.keys()


def _share_record(call: Part, result: Part) -> bool:
    """Then the two become one message when they turn into text."""
    if call.slot is None or result.slot is None:
        return False
    return call.slot.record is result.slot.record and not call.slot.in_list
