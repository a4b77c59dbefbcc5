"""A host's window of recent messages keeps the call of every result, now and in the next few turns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.rules.fixes import call_named, exchanges_as_text
from convdoctor.rules.rule import Hit, Verdicts

_TURNS_AHEAD = 5
_FIXED_UPSTREAM = Verdicts(otherwise="warning")


def cut_off_results(conversation: Conversation) -> set[Part]:
    """Return the results that are orphans only because of the window."""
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
    fix = Fix(f"turn {exchanges} that the window would split into text", partial(exchanges_as_text, whole, calls))
    verdicts = _FIXED_UPSTREAM if conversation.behaviour.window_cut == "may-split" else None
    for result in conversation.pairing.orphans:
        if result in cut_off:
            message = (
                f"the window of {conversation.window} messages starts at the result of "
                f"{call_named(whole.pairing.call_of[result])} and cuts off the call; the permanent fix is in the host"
            )
            yield Hit(result, message, [fix], verdicts)


def _calls_to_flatten(whole: Conversation, window: int) -> list[Part]:
    """Return the calls that must become text for the next few turns to pass, if each adds a question and a reply."""
    kept_counts = {window - 1 - 2 * turn for turn in range(_TURNS_AHEAD)}
    # Calls of one turn are flattened together: text among their results would separate the others from their calls.
    exchange_of = {call: exchange for exchange in whole.pairing.exchanges for call in exchange.calls}
    flattened: set[Part] = set()
    while split := _latest_split(whole, kept_counts, flattened):
        flattened.update(exchange_of[split].calls)
    return [call for call in exchange_of if call in flattened and call in whole.pairing.result_of]


def _latest_split(whole: Conversation, kept_counts: set[int], flattened: set[Part]) -> Part | None:
    """Find the latest call that a window would split.

    Flattening it may save a message, which moves every earlier cut.
    """
    pairing = whole.pairing
    count = 0
    most = max(kept_counts)
    awaited: dict[Part, None] = {}
    seen: set[Part] = set()
    for message in reversed(whole.messages):
        calls = [pairing.call_of.get(part) for part in message.parts]
        count += not (calls and all(c and c in flattened and _share_record(c, pairing.result_of[c]) for c in calls))
        awaited.update((call, None) for call in calls if call and call not in flattened and call not in seen)
        for call in message.of("call"):
            seen.add(call)
            awaited.pop(call, None)
        if awaited and count in kept_counts:
            return next(iter(awaited))
        if count >= most:
            break
    return None


def _share_record(call: Part, result: Part) -> bool:
    """Tell whether both are in one record, so that they become one message when they turn into text."""
    if call.slot is None or result.slot is None:
        return False
    return call.slot.record is result.slot.record and not call.slot.in_list
