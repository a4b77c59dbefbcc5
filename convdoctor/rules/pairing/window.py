"""A window that cuts between a call and its result, now or in the coming turns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.rules.fixes import call_named, exchanges_as_text
from convdoctor.rules.rule import Hit, Verdicts

_FIXED_UPSTREAM = Verdicts(otherwise="warning")


def cut_off_results(conversation: Conversation) -> set[Part]:
    """The results that are orphans only because of the window."""
    if not conversation.window or not conversation.pairing.orphans:
        return set()
    return set(conversation.pairing.orphans) & conversation.uncut.pairing.call_of.keys()


def window_hits(conversation: Conversation) -> Iterator[Hit]:
    cut_off = cut_off_results(conversation)
    if not cut_off or not conversation.window:
        return
    whole = conversation.uncut
    calls = _calls_to_flatten(whole, conversation.window)
    exchanges = "the exchange" if len(calls) == 1 else f"the {len(calls)} exchanges"
    fix = Fix(f"turn {exchanges} that the window could split into text", partial(exchanges_as_text, whole, calls))
    verdicts = _FIXED_UPSTREAM if conversation.window_cut == "may-split" else None
    for result in conversation.pairing.orphans:
        if result in cut_off:
            message = (
                f"the window of {conversation.window} messages starts at the result of "
                f"{call_named(whole.pairing.call_of[result])} and cuts off the call; the lasting cure is in the host"
            )
            yield Hit(result, message, [fix], verdicts)


def _calls_to_flatten(whole: Conversation, window: int) -> list[Part]:
    """The next turn can shift the cut by any amount, so no exchange inside the window is safe.

    One that is stored as a single record shrinks to one message, which lets an older one in.
    """
    pairing, room = whole.pairing, window - 1
    inside: set[Part] = set()
    for message in reversed(whole.messages):
        if room <= 0:
            break
        calls = [pairing.call_of.get(part) for part in message.parts]
        inside.update(filter(None, calls))
        room -= not (calls and all(call and _share_record(call, pairing.result_of[call]) for call in calls))
    # Calls of one turn go together: text among their results would part the others from their calls.
    turns = [exchange.calls for exchange in pairing.exchanges if not inside.isdisjoint(exchange.calls)]
    return [call for calls in turns for call in calls if call in pairing.result_of]


def _share_record(call: Part, result: Part) -> bool:
    """Then the two become one message when they turn into text."""
    if call.slot is None or result.slot is None:
        return False
    return call.slot.record is result.slot.record and not call.slot.in_list
